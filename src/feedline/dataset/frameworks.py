"""The methods that hand a dataset to a framework, which is imported only then."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from feedline.engine.handle import Handle

if TYPE_CHECKING:
    from feedline.adapters.feed import Feed
    from feedline.adapters.keras.dataset import KerasInput
    from feedline.adapters.torch.dataset import TorchDataset


class Frameworks(Handle):
    def to_torch(self, device: Any = None) -> TorchDataset:
        """An `IterableDataset` of tensors, which share memory with the arrays. It has a state.

        Loop over it, or give it to a `DataLoader` with `batch_size=None`, whose workers then
        divide the work. For a CUDA `device`, a thread pins and copies elements ahead of the loop.
        """
        from feedline.adapters.torch.dataset import TorchDataset

        return TorchDataset(self._node, device)

    def to_jax(self, sharding: Any = None) -> Feed:
        """An iterable of JAX arrays, which a thread puts on their devices ahead of the loop.

        `sharding` is a `Sharding` or a device, or a nest with one for each part of an element.
        If it spans several processes, each gives its own rows, as from `for_rank`. Where some
        processes need the same rows, `feedline.adapters.jax.rank_in` gives that call's arguments.
        """
        from feedline.adapters.jax import to_jax

        return to_jax(self._node, sharding)

    def to_keras(self) -> KerasInput:
        """The `x` or `validation_data` of a Keras 3 model, with any backend.

        Elements are batches of `inputs`, `(inputs, targets)` or `(inputs, targets, weights)`.
        """
        from feedline.adapters.keras.dataset import KerasInput

        return KerasInput(self._node)

    def to_tf(self) -> Any:
        """A `tf.data.Dataset` that runs this one, with its spec and, if known, its length."""
        from feedline.adapters.tensorflow import to_tf

        return to_tf(self._node)
