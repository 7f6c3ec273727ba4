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
        """An `IterableDataset` of tensors, which on the CPU share memory with the arrays.

        Loop over it, or give it to a `DataLoader` with `batch_size=None`, whose workers then
        divide the work. It has a state, and a `len` if the dataset has one.

        Numbers keep their dtype. A `Ragged` with one ragged axis becomes a jagged nested tensor,
        and a `Sparse` becomes a COO tensor. In a list that forms no array, the arrays become
        tensors. Text, dates and other objects are unchanged.

        For a CUDA `device`, a thread pins the next two elements and copies them on a stream of its
        own. Other devices get each element when it is asked for.

        - `"cuda"` is the current device as each loop starts, so `set_device` may follow this call.
        - The copy waits for tensors that are already on the GPU: those that your stream was writing
          as the loop started, and those that the pipeline's functions make. A function that uses a
          stream of its own has to synchronise it.
        - By default, capturing a CUDA graph fails if another thread allocates or synchronises, as
          the copying thread does. Within a loop, pass `capture_error_mode="thread_local"` to
          `torch.cuda.graph`. `torch.compile(mode="reduce-overhead")` does so itself.
          `make_graphed_callables` has no such argument, so call it while no iterator is open.

        Within the pipeline, a tensor is copied wherever an array would be, so a map may change it
        in place and a source may reuse a buffer. Gradients flow through the copy. A leaf tensor
        that requires a gradient is not copied.
        """
        from feedline.adapters.torch.dataset import TorchDataset

        return TorchDataset(self._node, device)

    def to_jax(self, sharding: Any = None) -> Feed:
        """An iterable of JAX arrays, which a thread puts on their devices two elements ahead.

        `sharding` is a `Sharding` or a device, or a nest with one for each part of an element.
        Numbers have 32 bits unless JAX is set to 64, and an integer that doesn't fit is an error.
        Text, other objects, `Sparse` and `Ragged` are unchanged, so pad first.

        If the sharding spans several processes, each gives its own rows and gets the global array.
        Select them with `for_rank(*rank_in(sharding))`, from `feedline.adapters.jax`. Any other
        share is a `LeakError` that names the right one. No process communicates to check this.

        - Only the first axis is shared out. A process gives whole rows, and its devices take their
          columns. If its rows aren't adjacent on the mesh, the global array has the global batch's
          rows in another order.
        - Processes that hold the same rows have to make the same values, so every random stage
          needs a seed. They also have to be in the same epoch: with no `for_rank` or `shard`, a
          peek in one of them counts as a pass.
        - `shard(world_size, rank)` may take the place of `for_rank`. It is then up to you that all
          shards have equally many batches, of equal sizes. `remainder="uneven"` is refused.
        - If each process has its own data in a way that the pipeline doesn't show, such as its own
          list of files, loop over the dataset and call `jax.make_array_from_process_local_data`.
        """
        from feedline.adapters.jax import to_jax

        return to_jax(self._node, sharding)

    def to_keras(self) -> KerasInput:
        """The `x` or `validation_data` of a Keras 3 model, with any backend.

        Elements are batches of `inputs`, `(inputs, targets)` or `(inputs, targets, weights)`.
        `fit` refuses `y=`, `sample_weight=` and `class_weight=` beside it. For weights by class,
        use `map(lambda x, y: (x, y, weights[y]))`. Each epoch runs to its end even if its length
        varies, as after `pack`, though the progress bar keeps the first epoch's total.

        **Resuming.** A fit with `initial_epoch`, or one that `BackupAndRestore` resumes, gets the
        training and validation batches that the uninterrupted fit would have. In a new process,
        that takes a seed. A fit from epoch 0 goes on to orders that the dataset has not given yet.

        - With `steps_per_epoch`, a pass may last several epochs, and a resume skips to its place
          in that pass. If the length is unknown, it reads the earlier batches again to get there.
        - Keras reads ahead, so a backup from the middle of an epoch starts that epoch again.
        - A new process knows nothing of the fits before the one that it resumes. Give each phase
          of training its own seed, or number the epochs on with `initial_epoch`.

        **Several processes.** Batch to the global size, and add `for_rank()` before this call. A
        share that is not the process's own is a `LeakError` that names the right one.

        - Under `keras.distribution`, the rank is the place along the mesh's batch axis, as for
          `to_jax`. Data with no `for_rank` or `shard` is an error, unless
          `auto_shard_dataset=False` says that each process has its own.
        - Under `torch.distributed` alone, the rank is the group's. Unshared data is an error,
          except in `predict`.
        - Under TensorFlow's multi-worker strategy, pass the worker's rank to `for_rank`. Without
          that TensorFlow shards each batch, so the order needs a seed. Keras 3.16's own `fit`
          fails under this strategy whatever the data, so the tests override the two steps at fault.
        """
        from feedline.adapters.keras.dataset import KerasInput

        return KerasInput(self._node)

    def to_tf(self) -> Any:
        """A `tf.data.Dataset` that runs this one, with its spec and, if known, its length.

        Text becomes `tf.string`, `Ragged` and `Sparse` become TensorFlow's tensors of those kinds,
        and a dataclass becomes a dict. Dates, other objects and lists that form no array are
        errors. The result runs Python through `from_generator`, so it can't be saved in a graph.

        After `for_rank` or `shard`, TensorFlow's auto-sharding is turned off. Give the result to a
        strategy through `distribute_datasets_from_function`, and give Keras `to_keras()` instead,
        or the data would be sharded a second time.
        """
        from feedline.adapters.tensorflow import to_tf

        return to_tf(self._node)
