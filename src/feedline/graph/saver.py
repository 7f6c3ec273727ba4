"""Saves a session's variables and iterators, as one `.npz` file with a JSON header."""

import contextlib
import functools
import itertools
import json
import os
import zipfile
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from feedline.base.arguments import integer
from feedline.base.atomic import replacing
from feedline.base.errors import (
    CheckpointError,
    InvalidArgumentError,
    InvalidTypeError,
    NotFoundError,
)
from feedline.data.json_values import decode_leaf, encode_leaf
from feedline.engine.seeds import Randomness
from feedline.graph.datasets import seeds_of
from feedline.graph.factories import adopted
from feedline.graph.session import ActiveIterator, Session
from feedline.graph.slots import IteratorSlot
from feedline.graph.tensor import Tensor
from feedline.graph.variables import Variable
from feedline.iteration.checkpoint import sealed, verify
from feedline.iteration.iterator import Iterator

FORMAT = "feedline session"
VERSION = 1
_LATEST = ".latest-checkpoint"


class Saver:
    """Saves and restores the given variables and iterators, or else all of them, by name.

    It keeps the last `max_to_keep` files that it has written, or all files if that is `None`.

    Each is one `.npz` file, with seeds, epochs and a format version, and no pickle. Iterators are
    named in the order that they were made. Feeds are not saved, so run an initializer that needs
    them before restoring.
    """

    def __init__(
        self,
        var_list: Iterable[Any] | Mapping[str, Any] | None = None,
        *,
        max_to_keep: int | None = 5,
    ):
        self._variables: dict[str, Variable] | None = None
        self._iterators: list[Any] | None = None
        if var_list is not None:
            pairs = list(
                var_list.items() if isinstance(var_list, Mapping) else ((None, x) for x in var_list)
            )
            self._variables = {name or x.name: x for name, x in pairs if isinstance(x, Variable)}
            self._iterators = [x for _, x in pairs if not isinstance(x, Variable)]
            if odd := [x for x in self._iterators if not isinstance(x, Iterator)]:
                raise InvalidTypeError(f"Expected variables and iterators, but got {odd[0]!r:.80}.")
        self._max_to_keep = max_to_keep
        self._written: list[str] = []

    def save(self, sess: Session, save_path: Any, global_step: Any = None) -> str:
        """Write a checkpoint atomically, and return its path, which ends in any `global_step`."""
        path: str = os.fspath(save_path)
        if global_step is not None:
            step = sess.run(global_step) if isinstance(global_step, Tensor) else global_step
            path = f"{path}-{integer('global_step', step)}"
        values = sess.run(dict(self._variables_in(sess)))
        arrays = {name: x for name, x in values.items() if np.asarray(x).dtype.kind not in "OSU"}
        states = {slot.name: sess._call(_state_of, sess, slot) for slot in self._slots(sess)}
        if self._iterators is None:
            states |= {name: wait.args[1] for name, wait in sess._unrestored.items()}
        header = {
            "format": FORMAT,
            "version": VERSION,
            "arrays": list(arrays),
            "text": {name: encode_leaf(x) for name, x in values.items() if name not in arrays},
            "iterators": states,
            "seeds": sess._call(_seed_states, self._consumed(sess)),
        }
        folder, name = os.path.split(path)
        os.makedirs(folder or ".", exist_ok=True)
        with replacing(path) as file:
            text = np.frombuffer(json.dumps(sealed(header)).encode(), np.uint8)
            np.savez(file, *arrays.values(), header=text)
        with replacing(os.path.join(folder, _LATEST)) as file:
            file.write(os.fsencode(name))
        self._forget_oldest(path)
        return path

    def restore(self, sess: Session, save_path: Any) -> None:
        """Load a checkpoint. A file that does not fit raises, and leaves the session as it was."""
        sess._require_open()
        header, saved = _read(save_path)
        values, states = {}, header["iterators"]
        for name, variable in self._variables_in(sess).items():
            if name not in saved:
                raise CheckpointError(f"{save_path} has no variable {name}, only {list(saved)}.")
            try:
                values[variable] = variable._conformed(saved[name])
            except InvalidArgumentError as error:
                raise CheckpointError(f"{name} in {save_path} does not fit. {error}") from None
        slots = {slot.name: slot for slot in self._slots(sess) if slot.name in states}
        if self._iterators is not None:
            states = {name: states[name] for name in slots}
        for name, state in states.items():
            is_missing = name not in slots and not name.startswith(IteratorSlot.OUTSIDE)
            if is_missing and state["position"]:
                raise CheckpointError(
                    f"{save_path} has {name}. Build it before restoring, or list what to restore."
                )
        sess._call(_restore, sess, {slot: states[name] for name, slot in slots.items()})
        for seeds, numbers in zip(self._consumed(sess), header["seeds"], strict=False):
            sess._call(_set_seed_states, zip(seeds, numbers, strict=False))
        sess._values.update(values)
        sess._unrestored = {
            name: functools.partial(_restore_one, sess, state)
            for name, state in states.items()
            if name not in slots and name.startswith(IteratorSlot.OUTSIDE)
        }

    def _variables_in(self, session: Session) -> Mapping[str, Variable]:
        every = {variable.name: variable for variable in session.graph._variables}
        return every if self._variables is None else self._variables

    def _slots(self, session: Session) -> list[IteratorSlot]:
        chosen = session.graph._iterators.values() if self._iterators is None else self._iterators
        slots = [adopted(iterator, session.graph)._slot for iterator in list(chosen)]
        for slot in slots:
            session._restore_if_due(slot)
        return slots

    def _consumed(self, session: Session) -> list[list[Any]]:
        return list(map(seeds_of, session.graph._consumed if self._iterators is None else ()))

    def _forget_oldest(self, newest: str) -> None:
        self._written = [*(path for path in self._written if path != newest), newest]
        while self._max_to_keep and len(self._written) > self._max_to_keep:
            with contextlib.suppress(FileNotFoundError):
                os.remove(self._written.pop(0))


def latest_checkpoint(checkpoint_dir: Any) -> str | None:
    """The path that a `Saver` last wrote in a folder, if any."""
    try:
        with open(os.path.join(checkpoint_dir, _LATEST), "rb") as file:
            return os.path.join(checkpoint_dir, os.fsdecode(file.read()))
    except FileNotFoundError:
        return None


def _seed_states(groups: Iterable[list[Any]]) -> list[Any]:
    return [list(map(_seed_state, group)) for group in groups]


def _seed_state(source: Randomness) -> list[Any]:
    shares = {name: counter.next_epoch for name, counter in source.shares.items()}
    return [source.seed, source.next_epoch, {"": source.first_epoch_of_shares, **shares}]


def _set_seed_states(pairs: Iterable[tuple[Any, Any]]) -> None:
    for source, (seed, next_epoch, *rest) in pairs:
        source.seed, source.next_epoch = seed, next_epoch
        # In a file without a counter for each shard, the shards used the source's own counter.
        shares = dict(*rest)
        source.first_epoch_of_shares = shares.pop("", next_epoch)
        for name in {*shares, *source.shares}:
            source.counter_of(name).next_epoch = shares.get(name, source.first_epoch_of_shares)


def _state_of(session: Session, slot: IteratorSlot) -> dict[str, Any]:
    """An iterator's position, and the seeds and epochs of every dataset that it may switch to."""
    started = session._iterators.get(slot)
    return {
        "position": started and [started.dataset, started.iterator.state_dict()],
        "seeds": _seed_states(map(seeds_of, slot.datasets)),
    }


def _restore_one(session: Session, state: Any, slot: IteratorSlot) -> None:
    _restore(session, {slot: state})


def _restore(session: Session, states: Mapping[IteratorSlot, Any]) -> None:
    new: dict[IteratorSlot, ActiveIterator] = {}
    seeds: list[Any] = []
    for slot, state in states.items():
        ours = list(map(seeds_of, slot.datasets))[: len(state["seeds"])]
        pairs = itertools.zip_longest(ours, state["seeds"], fillvalue=())
        if any(len(sources) != len(saved) for sources, saved in pairs):
            raise CheckpointError(
                f"{slot.name} was saved with other datasets, or more. Build the same pipelines, "
                "and all of their initializers, before restoring."
            )
        seeds += zip(sum(ours, []), sum(state["seeds"], []), strict=True)  # noqa: RUF017
    with contextlib.ExitStack() as undoing:
        undoing.callback(_set_seed_states, [(x, _seed_state(x)) for x, _ in seeds])
        for slot, state in states.items():
            if state["position"]:
                index, position = state["position"]
                new[slot] = session._restored(slot, position, index)
                undoing.callback(new[slot].iterator.close)
        undoing.pop_all()
    _set_seed_states(seeds)
    for slot in states:
        if slot in new:
            session._replace(slot, *new[slot])
        elif started := session._iterators.pop(slot, None):
            started.iterator.close()


def _read(path: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    if path is None or not os.path.isfile(path):
        raise NotFoundError(f"There is no saved session at {path}.")
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as archive:
            verify(header := json.loads(archive["header"].tobytes()), FORMAT, VERSION)
            values = {name: archive[f"arr_{n}"][()] for n, name in enumerate(header["arrays"])}
    except (zipfile.BadZipFile, KeyError, ValueError, EOFError) as error:
        raise CheckpointError(f"{path} is damaged, or no saved session: {error}") from None
    return header, values | {name: decode_leaf(x) for name, x in header["text"].items()}
