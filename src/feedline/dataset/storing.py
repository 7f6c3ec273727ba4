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

        **What tells pipelines apart.** The data's subfolder is named by a digest of:

        - the stages, their arguments and their data, and the seeds that you chose;
        - your functions' code and all that they can reach: variables, attributes, classes and their
          bases, and your modules;
        - libraries' objects, such as a tokenizer, a fitted scaler or a model's weights;
        - the release of each package that your code calls, and Python's bytecode;
        - the environment variables that your code names, and the date if it calls `today` or `now`.

        It leaves out names, `prefetch`, workers, `Options`, seeds that were drawn by chance,
        comments, line numbers, logs or counters that are only written to, the release of feedline,
        and the credentials and signatures of URLs. It also leaves out a library's global settings
        and generators, as after `np.random.seed` or `torch.set_default_dtype`: put those in `key`.

        **What needs a `key`.** A server, a database other than an SQLite file, an open file or
        generator, a Keras layer, `eval`, and an environment variable whose name is computed all do.

        **Input files** are checked as each pass starts, and the data is made again if one has been
        written to, replaced, added or removed. They are the files that readers or Python opened,
        and those whose names the pipeline holds. Where a function may open files in C or in another
        process, all files in the folders that it names count too. If such a function works out the
        folder's name as well, its files are not seen.

        **Incomplete passes.** Nothing is stored if a captured value was changed from outside during
        the pass. If `ignore_errors` dropped elements, each pass that reads the shorter data warns
        again, and names the folder to remove. If a missing file was the cause, the data is made
        again once that file is back.

        **Secrets.** Digests, manifests and stored warnings hold no password or signature of a URL,
        and no value of an environment variable that your code reads. Elements are stored as they
        are, so read a signed URL before the cache, not after it.

        `save` says which leaves a folder can hold.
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

        Numbers, dates, text, arrays of them, `Ragged`, `Sparse` and `None` come back as they were.
        A list comes back as the same list for the next function, with the classes of its items. It
        may hold dicts, tuples, other lists, `Decimal`s, `datetime`'s values and any of those
        leaves. An array of JAX or TensorFlow, or a PyTorch tensor on the CPU, comes back as
        NumPy's, and a cache on disk hands that on in the pass that fills it too. Any other object
        is refused, by its path in the element.

        Elements may differ in structure, dtype and rank, in up to 200 ways. For `compression`,
        `"GZIP"` stands for Zstandard and `"SNAPPY"` for LZ4, which Arrow's files have.
        `checkpoint_args` is refused, since a save writes all or nothing.
        """
        from feedline.storage import folder, saved

        if checkpoint_args is not None:
            raise InvalidArgumentError("save takes no checkpoint_args: it writes all or nothing.")
        if self._node.cardinality == INFINITE_CARDINALITY:
            raise InvalidArgumentError(f"It can't be saved, since {why_no_length(self._node)}.")
        target, codec, node = folder.folder_of(path), saved.codec_of(compression), self._node
        if shard_func is not None:
            require_callable("shard_func", shard_func)
            node = Keyed.of(node, shard_func, "shard_func")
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

        `path` may be any subfolder of a cache or snapshot, or its folder if that holds just one. A
        named tuple or dataclass loads as its own class if the program has imported that, and
        otherwise as one with the same fields. Loading imports nothing and runs no code.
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
