"""Saves a session's variables and iterators, as one `.npz` file with a JSON header."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import os
import zipfile
from collections import deque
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
from feedline.graph.making import adopted
from feedline.graph.session import Session, Started
from feedline.graph.slots import IteratorSlot
from feedline.graph.tensor import Tensor
from feedline.graph.variables import Variable
from feedline.iteration.checkpoint import sealed, verify
from feedline.iteration.iterator import Iterator

FORMAT = "feedline session"
VERSION = 1
_LATEST = ".latest-checkpoint"


class Saver:
    """Saves and restores the variables and iterators given, or else all, by their names.

    Of the files that it has written, it keeps the last `max_to_keep`, or all if that is `None`.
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
        self._written: deque[str] = deque()

    def save(self, sess: Session, save_path: Any, global_step: Any = None) -> str:
        """Write the file whole or not at all, and return its path, which ends in the step."""
        path: str = os.fspath(save_path)
        if global_step is not None:
            step = sess.run(global_step) if isinstance(global_step, Tensor) else global_step
            path = f"{path}-{integer('global_step', step)}"
        values = sess.run(dict(self._chosen(sess)))
        arrays = {name: x for name, x in values.items() if np.asarray(x).dtype.kind not in "OSU"}
        states = {slot.name: sess._within(_state_of, sess, slot) for slot in self._slots(sess)}
        if self._iterators is None:
            states |= {name: wait.args[1] for name, wait in sess._waiting.items()}
        header = {
            "format": FORMAT,
            "version": VERSION,
            "arrays": list(arrays),
            "text": {name: encode_leaf(x) for name, x in values.items() if name not in arrays},
            "iterators": states,
            "seeds": sess._within(_numbers, self._consumed(sess)),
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
        """Go on from a file. One that does not fit leaves the session as it was."""
        sess._require_open()
        header, saved = _read(save_path)
        values, states = {}, header["iterators"]
        for name, variable in self._chosen(sess).items():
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
            if (
                name not in slots
                and state["position"]
                and not name.startswith(IteratorSlot.OUTSIDE)
            ):
                raise CheckpointError(
                    f"{save_path} has {name}. Build it before restoring, or list what to restore."
                )
        sess._within(_restore, sess, {slot: states[name] for name, slot in slots.items()})
        for seeds, numbers in zip(self._consumed(sess), header["seeds"], strict=False):
            sess._within(_set_numbers, zip(seeds, numbers, strict=False))
        sess._values.update(values)
        sess._waiting = {
            name: functools.partial(_restore_one, sess, state)
            for name, state in states.items()
            if name not in slots and name.startswith(IteratorSlot.OUTSIDE)
        }

    def _chosen(self, session: Session) -> Mapping[str, Variable]:
        every = {variable.name: variable for variable in session.graph._variables}
        return every if self._variables is None else self._variables

    def _slots(self, session: Session) -> list[IteratorSlot]:
        chosen = session.graph._iterators.values() if self._iterators is None else self._iterators
        slots = [adopted(iterator, session.graph)._slot for iterator in list(chosen)]
        for slot in slots:
            session._catch_up(slot)
        return slots

    def _consumed(self, session: Session) -> list[list[Any]]:
        return list(map(seeds_of, session.graph._consumed if self._iterators is None else ()))

    def _forget_oldest(self, newest: str) -> None:
        self._written = deque([*(path for path in self._written if path != newest), newest])
        while self._max_to_keep and len(self._written) > self._max_to_keep:
            with contextlib.suppress(FileNotFoundError):
                os.remove(self._written.popleft())


def latest_checkpoint(checkpoint_dir: Any) -> str | None:
    """The path that a `Saver` last wrote in a folder, if any."""
    try:
        with open(os.path.join(checkpoint_dir, _LATEST), "rb") as file:
            return os.path.join(checkpoint_dir, os.fsdecode(file.read()))
    except FileNotFoundError:
        return None


def _numbers(groups: Iterable[list[Any]]) -> list[Any]:
    return [list(map(_numbers_of, group)) for group in groups]


def _numbers_of(source: Randomness) -> list[Any]:
    shares = {name: counter.next_epoch for name, counter in source.shares.items()}
    return [source.seed, source.next_epoch, {"": source.first_epoch_of_shares, **shares}]


def _set_numbers(pairs: Iterable[tuple[Any, Any]]) -> None:
    for source, (seed, next_epoch, *rest) in pairs:
        source.seed, source.next_epoch = seed, next_epoch
        # In a file that has no counts of shares, shards counted with the source itself.
        shares = dict(*rest)
        source.first_epoch_of_shares = shares.pop("", next_epoch)
        for name in {*shares, *source.shares}:
            source.counter_of(name).next_epoch = shares.get(name, source.first_epoch_of_shares)


def _state_of(session: Session, slot: IteratorSlot) -> dict[str, Any]:
    """With the seeds and epochs of all its datasets, since it may go back to another."""
    started = session._iterators.get(slot)
    return {
        "position": started and [started.dataset, started.iterator.state_dict()],
        "seeds": _numbers(map(seeds_of, slot.datasets)),
    }


def _restore_one(session: Session, state: Any, slot: IteratorSlot) -> None:
    _restore(session, {slot: state})


def _restore(session: Session, states: Mapping[IteratorSlot, Any]) -> None:
    new: dict[IteratorSlot, Started] = {}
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
        undoing.callback(_set_numbers, [(x, _numbers_of(x)) for x, _ in seeds])
        for slot, state in states.items():
            if state["position"]:
                index, position = state["position"]
                new[slot] = session._restored(slot, position, index)
                undoing.callback(new[slot].iterator.close)
        undoing.pop_all()
    _set_numbers(seeds)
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
