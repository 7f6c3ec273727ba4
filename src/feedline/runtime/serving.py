"""The worker's side of a request, for both our own processes and Ray's actors."""

import pickle
import warnings
from typing import Any, NamedTuple

import numpy as np

from feedline.runtime.shipping import pickle_error


class WorkerRequest(NamedTuple):
    forgotten: list[int]
    """The numbers of the jobs that the worker may close and drop."""
    job: int | None = None
    definition: bytes | None = None
    """The pickled job, if this worker does not have it yet."""
    arguments: tuple[Any, ...] = ()
    numpy_errors: Any = None


class Reply(NamedTuple):
    result: Any = None
    error: tuple[bytes, str] | None = None
    warned: tuple[tuple[str, type[Warning]], ...] = ()


class Server:
    """Keeps a worker's jobs, and calls them. Errors and warnings go back in the reply."""

    def __init__(self) -> None:
        self._jobs: dict[int, Any] = {}

    def answer(self, request: WorkerRequest) -> Reply:
        with warnings.catch_warnings(record=True) as caught:
            try:
                reply = Reply(self._result(request))
            except Exception as error:
                reply = error_reply(error)
        return reply._replace(warned=tuple((str(x.message), x.category) for x in caught))

    def close(self) -> None:
        self._result(WorkerRequest(list(self._jobs)))

    def _result(self, request: WorkerRequest) -> Any:
        for number in request.forgotten:
            if (job := self._jobs.pop(number, None)) is not None:
                job.close()
        if request.job is None:
            return None
        if request.definition is not None and request.job not in self._jobs:
            self._jobs[request.job] = pickle.loads(request.definition)
        with np.errstate(**request.numpy_errors):
            return self._jobs[request.job](*request.arguments)


def error_reply(error: Exception) -> Reply:
    return Reply(error=pickle_error(error))
