"""The datasets of an interleave, read by processes or by Ray's workers."""

from __future__ import annotations

import functools
import time
from typing import Any

from feedline.base.errors import WorkerDiedError
from feedline.data.block import Block, Rows
from feedline.data.elements import Element, preview
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.landmarks import ON_WORKER, Landmarks
from feedline.ops.calling.remote import Landmark, Reading, detached, job_of, repeated_failure
from feedline.runtime.shipping import UnpicklableError
from feedline.runtime.tuning import Sizer
from feedline.runtime.worker_pool import ATTEMPTS, crew_of


class RemoteDatasets:
    """Shares an interleave's datasets out among workers."""

    def __init__(self, node: Any, context: Context, width: int):
        opening = functools.partial(_open_inner, detached(node), context)
        self.node, self.crew = node, crew_of(context, node.parallel)
        self.job = job_of(node, Reading(opening, context))
        self.loads = [0] * width

    def cursor(
        self, source: int, element: Element, position: int, state: State, sizer: Sizer
    ) -> Cursor:
        return _RemoteCursor(self, source, element, position, state, sizer)


def _open_inner(node: Any, context: Context, subject: Any, position: int, state: State) -> Cursor:
    source, element = subject
    return node.open_inner(context.within(source), element, position, state)  # type: ignore[no-any-return]


class _RemoteCursor(Cursor):
    def __init__(
        self,
        remote: RemoteDatasets,
        source: int,
        element: Element,
        position: int,
        state: State,
        sizer: Sizer,
    ):
        super().__init__(position=position, pure=True)
        self._remote, self._subject, self._sizer = remote, (source, element), sizer
        self._landmarks = Landmarks(position, state)
        self._seat = remote.loads.index(min(remote.loads))
        remote.loads[self._seat] += 1
        self._has_ended = False

    def state(self, position: int) -> State:
        return ON_WORKER.state_at(position, *self._landmarks.before(position))

    def _produce(self, wanted: int) -> Block | None:
        remote, sizer, deaths = self._remote, self._sizer, 0
        while not self._has_ended:
            landmark, start = Landmark(*self._landmarks.before(self.position)), time.perf_counter()
            request = self._subject[0], self._subject, landmark, self.position, sizer.size
            try:
                block, landmark = remote.crew.call(remote.job, *request, seat=self._seat)
            except (WorkerDiedError, UnpicklableError) as error:
                deaths, sizer.size = deaths + (sizer.size == 1), 1
                if deaths < ATTEMPTS:
                    continue
                self._has_ended, (source, element) = True, self._subject
                place = f"item {self.position} of element {source}'s dataset: {preview(element)}"
                return Rows(
                    [repeated_failure(error, f"In {remote.node}, on {place}", truncates=True)]
                )
            self._has_ended = block is None or len(block) < sizer.size
            self._landmarks.add(*landmark)
            if block is not None:
                sizer.observe(block, time.perf_counter() - start)
            return block  # type: ignore[no-any-return]
        return None

    def _release(self) -> None:
        self._remote.loads[self._seat] -= 1
        del self._subject
