"""Saves a session's variables and iterators, as one `.npz` file with a JSON header."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import zipfile
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from feedline.core.arguments import integer
from feedline.core.atomic import replacing
from feedline.core.errors import CheckpointError, InvalidArgumentError, NotFoundError
from feedline.core.mode import eagerly
from feedline.core.stored import decode_leaf, encode_leaf
from feedline.graph.datasets import seeds_of
from feedline.graph.iterators import Slot
from feedline.graph.session import Session, Started
from feedline.graph.tensor import Tensor
from feedline.graph.variables import Variable
from feedline.iteration.checkpoint import sealed, verify

FORMAT = "feedline session"
VERSION = 1
_LATEST = ".latest-checkpoint"


class Saver:
    """Saves and restores every iterator, and the variables given or else all, by their names.

    Of the files that it has written, it keeps the last `max_to_keep`, or all if that is `None`.
    """

    def __init__(
        self,
        var_list: Iterable[Variable] | Mapping[str, Variable] | None = None,
        *,
        max_to_keep: int | None = 5,
    ):
        if var_list is not None and not isinstance(var_list, Mapping):
            var_list = {x.name: x for x in var_list if isinstance(x, Variable)}
        self._variables, self._max_to_keep = var_list, max_to_keep
        self._written: deque[str] = deque()

    def save(self, sess: Session, save_path: Any, global_step: Any = None) -> str:
        """Write the file whole or not at all, and return its path, which ends in the step."""
        path: str = os.fspath(save_path)
        if global_step is not None:
            step = sess.run(global_step) if isinstance(global_step, Tensor) else global_step
            path = f"{path}-{integer('global_step', step)}"
        values = sess.run(dict(self._chosen(sess)))
        arrays = {name: x for name, x in values.items() if np.asarray(x).dtype.kind not in "OSU"}
        states = {slot.name: _state_of(sess, slot) for slot in _slots(sess)}
        header = {
            "format": FORMAT,
            "version": VERSION,
            "arrays": list(arrays),
            "text": {name: encode_leaf(x) for name, x in values.items() if name not in arrays},
            "iterators": states | {name: wait.args[1] for name, wait in sess.waiting.items()},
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
        sess.require_open()
        header, saved = _read(save_path)
        values, states = {}, header["iterators"]
        for name, variable in self._chosen(sess).items():
            if name not in saved:
                raise CheckpointError(f"{save_path} has no variable {name}, only {list(saved)}.")
            try:
                values[variable] = variable.conformed(saved[name])
            except InvalidArgumentError as error:
                raise CheckpointError(f"{name} in {save_path} does not fit. {error}") from None
        slots = {slot.name: slot for slot in _slots(sess) if slot.name in states}
        for name, state in states.items():
            if name not in slots and state["position"] and not name.startswith(Slot.OUTSIDE):
                raise CheckpointError(f"{save_path} has {name}. Build it before restoring.")
        _restore(sess, {slot: states[name] for name, slot in slots.items()})
        sess.values.update(values)
        sess.waiting = {
            name: functools.partial(_restore_one, sess, state)
            for name, state in states.items()
            if name not in slots and name.startswith(Slot.OUTSIDE)
        }

    def _chosen(self, session: Session) -> Mapping[str, Variable]:
        every = {variable.name: variable for variable in session.graph.variables}
        return every if self._variables is None else self._variables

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


def _slots(session: Session) -> list[Slot]:
    slots = [iterator.slot for iterator in session.graph.iterators.values()]
    for slot in slots:
        session.catch_up(slot)
    return slots


@eagerly
def _state_of(session: Session, slot: Slot) -> dict[str, Any]:
    """With the seeds and epochs of all its datasets, since it may go back to another."""
    started = session.iterators.get(slot)
    return {
        "position": started and [started.dataset, started.iterator.state_dict()],
        "seeds": [[[x.seed, x.next_epoch] for x in seeds_of(each)] for each in slot.datasets],
    }


def _restore_one(session: Session, state: Any, slot: Slot) -> None:
    _restore(session, {slot: state})


def _restore(session: Session, states: Mapping[Slot, Any]) -> None:
    new: dict[Slot, Started] = {}
    seeds: list[Any] = []
    for slot, state in states.items():
        ours = list(map(seeds_of, slot.datasets))[: len(state["seeds"])]
        if list(map(len, ours)) != list(map(len, state["seeds"])):
            raise CheckpointError(
                f"{slot.name} was saved with other datasets, or more. Build the same pipelines, "
                "and all of their initializers, before restoring."
            )
        seeds += zip(sum(ours, []), sum(state["seeds"], []), strict=True)  # noqa: RUF017
    with contextlib.ExitStack() as undoing:
        for source, _ in seeds:
            undoing.callback(vars(source).update, vars(source).copy())
        for slot, state in states.items():
            if state["position"]:
                index, position = state["position"]
                new[slot] = session.restored(slot, position, index)
                undoing.callback(new[slot].iterator.close)
        undoing.pop_all()
    for source, (seed, next_epoch) in seeds:
        source.seed, source.next_epoch = seed, next_epoch
    for slot in states:
        if slot in new:
            session.replace(slot, *new[slot])
        elif started := session.iterators.pop(slot, None):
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
