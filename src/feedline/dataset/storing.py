"""The methods that keep elements in memory or on disk. The ones for disk import Arrow."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from feedline.base.arguments import require_callable
from feedline.base.errors import InvalidArgumentError
from feedline.data.signature import Signature
from feedline.data.spec import INFINITE_CARDINALITY, UNKNOWN_SPEC, Spec, are_compatible
from feedline.dataset.base import why_no_length, wrap
from feedline.engine.handle import Handle, node_of
from feedline.engine.mode import eagerly, recorded
from feedline.iteration.plan import Plan
from feedline.iteration.run import Run
from feedline.ops.elementwise.keyed import Keyed
from feedline.ops.passthrough.cache import Cache
from feedline.ops.sources.sequence import FromSequence

if TYPE_CHECKING:
    from feedline.dataset import Dataset


class Storing(Handle):
    @recorded("build")
    def cache(
        self, filename: Any = "", name: str | None = None, *, key: str | None = None
    ) -> Dataset:
        """Keep the elements, once a pass has reached the end with no error.

        They stay in memory or, given a `filename`, in that folder. Each pipeline, rank and shard
        has its own data there, which is made anew when code, captured values or files change.
        Everything upstream runs its first epoch, so shuffle and augment after it.

        A pipeline that uses something whose changes can't be seen, such as a database, needs a
        `key`. The key stands for that thing alone: give another when it has changed.

        >>> numbers = Dataset.range(4)
        >>> [int(sum(numbers.shard(2, index).cache(folder / "shards"))) for index in (0, 1)]
        [2, 4]
        """
        if filename in ("", b"", None):
            if key is not None:
                raise InvalidArgumentError("A key is for a cache on disk. Pass a filename too.")
            return wrap(Cache(self._node, name=name))
        from feedline.storage import disk_cache, folder

        node = disk_cache.FileCache(self._node, folder.folder_of(filename), key=key, name=name)
        return wrap(node.checked())

    @recorded("build")
    def snapshot(
        self,
        path: Any,
        compression: str | None = "AUTO",
        reader_func: None = None,
        shard_func: Callable[..., Any] | None = None,
        name: str | None = None,
        *,
        key: str | None = None,
    ) -> Dataset:
        """As `cache` with a filename, with a choice of compression.

        Elements always come in their order, so `shard_func` has no effect.
        """
        from feedline.storage import disk_cache, folder, saved

        if reader_func is not None:
            raise InvalidArgumentError(
                "snapshot takes no reader_func, which would give the pass that reads another order "
                "than the one that writes. Shuffle after it, or use save and load."
            )
        codec = saved.codec_of(compression)
        node = disk_cache.Snapshot(self._node, folder.folder_of(path), codec, key=key, name=name)
        return wrap(node.checked())

    @eagerly
    def save(
        self,
        path: Any,
        compression: str | None = None,
        shard_func: Callable[..., Any] | None = None,
        checkpoint_args: None = None,
    ) -> None:
        """Write the elements to a folder. Its old contents stay until the write is complete.

        `shard_func` gives each element the number of a shard, for `load`'s `reader_func`.

        >>> Dataset.range(5).save(folder / "numbers")
        >>> Dataset.load(folder / "numbers")[3]
        np.int64(3)
        """
        from feedline.storage import folder, saved

        if checkpoint_args is not None:
            raise InvalidArgumentError("save takes no checkpoint_args: it writes all or nothing.")
        if self._node.cardinality == INFINITE_CARDINALITY:
            raise InvalidArgumentError(f"It can't be saved, since {why_no_length(self._node)}.")
        target, codec, node = folder.folder_of(path), saved.codec_of(compression), self._node
        if shard_func is not None:
            require_callable("shard_func", shard_func)
            node = Keyed.of(node, shard_func)
        with contextlib.closing(Run.start(plan := Plan(node, keeps_lists=True))) as run:
            spec = plan.written.spec if shard_func is None else plan.written.inputs[0].spec
            blocks = iter(run.cursor.read_ready, None)
            saved.save(blocks, spec, target, codec, shard_func is not None)

    @staticmethod
    @recorded("build")
    def load(
        path: Any,
        element_spec: Spec = None,
        compression: str | None = None,
        reader_func: Callable[[Dataset], Dataset] | None = None,
        wait: bool = False,
    ) -> Dataset:
        """What `save` wrote, or a cache of one pipeline, memory-mapped and with random access.

        The folder says what its spec and compression are; an `element_spec` is checked against it.
        `reader_func` gets a dataset of the shards. With `wait`, the folder need not be there yet.
        """
        from feedline.storage import folder, saved

        node = saved.load(folder.folder_of(path), wait=bool(wait))
        checked = element_spec is not None and node.spec is not UNKNOWN_SPEC
        if checked and not are_compatible(Signature(element_spec).spec, node.spec):
            raise InvalidArgumentError(f"Expected {element_spec}, but {path} holds {node.spec}.")
        if reader_func is None:
            return wrap(node)
        shards = list(map(wrap, node.shards()))
        return wrap(node_of("reader_func", reader_func(wrap(FromSequence(shards, len(shards))))))
