"""What fingerprints need to know of Python's library and of popular packages, unimported."""

import collections
import datetime
import io
import os
import random
import re
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

UNKEYABLE = {
    *"builtins.eval builtins.exec builtins.globals builtins.locals builtins.input".split(),
    *"builtins.__import__ importlib.import_module sys._getframe".split(),
    *"inspect.currentframe inspect.stack posixpath.expandvars ntpath.expandvars".split(),
    *"os.getenv os.getenvb urllib.request.urlopen urllib.request.urlretrieve".split(),
    *"builtins importlib os sys".split(),
}
"""Functions, and modules that are used whole, through which code reaches what it does not name."""

CLIENTS = frozenset(
    "aiohttp boto3 botocore duckdb grpc httpx MySQLdb multiprocessing.managers openai psycopg "
    "multiprocessing.shared_memory psycopg2 pymongo pymysql pyodbc ray.actor redis requests "
    "sqlalchemy urllib3".split()
)
"""Packages and modules whose results come from a server or from another process."""

TRANSPARENT = frozenset(
    "jax jaxlib loguru nltk numpy omegaconf pandas PIL pydantic regex scipy simplejpeg sklearn "
    "tiktoken tokenizers torch tqdm transformers yaml".split()
)
"""Packages that read data files through Python's `open`, and never call `fl.random`."""

NATIVE_READERS = re.compile(r"read_(?!csv|json)|from_file|from_pretrained|HDFStore|truetype")
"""The functions of the `TRANSPARENT` packages that do open files in C."""

INTROSPECTION = frozenset("__closure__ __globals__ __subclasses__ f_back f_globals".split())
"""The attributes through which code reaches what it does not name."""

ADDRESSES = frozenset({"_stop_words_id", "cls_ref"})
"""The attributes in which scikit-learn and Pydantic keep an `id`, which differs in each process."""

UNWATCHED_MODULES = frozenset("asyncio concurrent ctypes multiprocessing subprocess".split())
UNWATCHED_NAMES = frozenset(
    "Thread access exists getmtime getsize is_dir is_file isdir isfile popen stat system".split()
)
"""The standard library's ways to look at a file that a pass can't observe."""

_HIDDEN_INPUTS: dict[str, Callable[[], Any]] = {
    **dict.fromkeys("posix.getcwd nt.getcwd posixpath.abspath ntpath.abspath".split(), os.getcwd),
    **dict.fromkeys("posixpath.realpath ntpath.realpath pathlib.Path.cwd".split(), os.getcwd),
    **dict.fromkeys("posixpath.expanduser ntpath.expanduser pathlib.Path.home".split(), Path.home),
    **dict.fromkeys("datetime.date.today datetime.datetime.today".split(), datetime.date.today),
    **dict.fromkeys("datetime.datetime.now datetime.datetime.utcnow".split(), datetime.date.today),
}
"""For functions that depend on more than their arguments, a function that gives that input."""
_PROCESS_QUERIES = {
    *(f"torch.distributed.distributed_c10d.{name}" for name in ("get_rank", "get_world_size")),
    *(f"jax._src.xla_bridge.{name}" for name in ("process_index", "process_count")),
    *("_socket.gethostname", "platform.node"),
}
"""Functions with no arguments that ask about this process."""
_SINKS = {
    *"logging.Logger logging.LoggerAdapter logging.Handler loguru.Logger".split(),
    *"rich.Console rich.Progress torch.SummaryWriter _csv.writer".split(),
}
_LOCKS = (type(threading.Lock()), type(threading.RLock()), threading.Semaphore)
_TENSORS = {"torch.Tensor", "jax.Array", "jaxlib.ArrayImpl", "tensorflow.Variable"}
_TENSORS |= {"tensorflow.EagerTensor", "keras.Variable"}
_WRAPPED = {
    "functools._lru_cache_wrapper": "__wrapped__",
    "numba.Dispatcher": "py_func",
    "jaxlib.PjitFunction": "__wrapped__",
    "tensorflow.Function": "python_function",
    "tqdm.tqdm": "iterable",
}


def kinds_of(value: Any) -> set[str]:
    """The value's class and its bases, each as its package and its name."""
    return {f"{str(x.__module__).partition('.')[0]}.{x.__name__}" for x in type(value).__mro__}


def is_lock(value: Any) -> bool:
    return isinstance(value, _LOCKS)


def is_global_generator(value: Any) -> bool:
    """Whether the value is the global generator behind `random.random` or `np.random.rand`."""
    return value is random.random.__self__ or value is np.random.rand.__self__  # type: ignore[attr-defined]


def is_opaque(value: Any) -> bool:
    """Whether the value's pickle fails to describe it. A Keras layer's has a time, and no code."""
    return value is os.environ or "keras.Layer" in kinds_of(value)


def is_sink(value: Any) -> bool:
    """Whether code can only write to the value, as to a logger."""
    if value is sys.stdout or value is sys.stderr or not _SINKS.isdisjoint(kinds_of(value)):
        return True
    if not isinstance(value, io.IOBase):
        return False
    mode = getattr(value, "mode", None)  # A file keeps this once it is closed.
    return isinstance(mode, str) and not set("r+") & set(mode)


def is_log(value: Any, method: str) -> bool:
    """Whether a method adds to a container, and tells nothing of what that holds."""
    if type(value) in (list, set, dict, collections.deque, collections.Counter):
        return method in ("add", "append", "extend", "update")
    return method == "put" and not kinds_of(value).isdisjoint({"queue.Queue", "_queue.SimpleQueue"})


def has_computed_settings(value: Any) -> bool:
    """Whether the value is a configuration object whose computed attributes are safe to read."""
    return not kinds_of(value).isdisjoint({"absl.FlagValues", "omegaconf.DictConfig"})


def hidden_input_of(name: str, function: Callable[[], Any]) -> Any:
    """The present value of what a function depends on, such as the rank or the date, or `None`."""
    try:
        if name == "torch.utils.data._utils.worker.get_worker_info":
            return (worker := function()) and (worker.id, worker.num_workers)
        if (answer := _HIDDEN_INPUTS.get(name.replace("pathlib._local.", "pathlib."))) is not None:
            return answer()
        return function() if name in _PROCESS_QUERIES else None
    except (RuntimeError, ValueError):  # No process group has been started.
        return None


def essence_of(value: Any) -> list[Any] | None:
    """The state that decides an object's behaviour, if its pickle has more or varies, or `None`."""
    kinds = kinds_of(value)
    if wrappers := kinds & _WRAPPED.keys():
        return [getattr(value, _WRAPPED[wrappers.pop()], None)]
    if "torch.Tensor" in kinds and not value.is_sparse:
        flat = value.detach().cpu().contiguous().reshape(-1).view(sys.modules["torch"].uint8)
        return [str(value.dtype), tuple(value.shape), flat.numpy()]
    if kinds & _TENSORS and "key" not in str(value.dtype):
        return [np.asarray(value)]
    if "functools.singledispatchmethod" in kinds:
        return [value.dispatcher]
    if "pyarrow.Buffer" in kinds:
        return [memoryview(value)]
    if "itertools.count" in kinds:
        return [repr(value).encode()]
    if "transformers.PreTrainedTokenizerBase" in kinds:
        # A call fills caches, and sets the truncation and padding that its own arguments ask for.
        state = {k: v for k, v in vars(value).items() if k not in ("cache", "deprecation_warnings")}
        if hasattr(backend := state.get("_tokenizer"), "to_str"):
            state["_tokenizer"] = backend.to_str().partition('"added_tokens"')[2].encode()  # type: ignore[union-attr]
        return [sorted(state.items())]
    return None
