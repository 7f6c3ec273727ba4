"""The decorators that compile kernels with Numba."""

import contextlib
import functools
import pkgutil
import time
from collections.abc import Callable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar, cast

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import typeof_impl

from feedline.kernels import background, cache
from feedline.kernels.cache_file import CacheFile
from feedline.kernels.signatures import Signature, accepts, parse

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")
R = TypeVar("R")

# No memory management: counting references on each inner call made tf.Example four times slower.
_jit = functools.partial(numba.njit, nogil=True, _nrt=False, no_cfunc_wrapper=True)
_POLL_INTERVAL = 0.05


class Kernel(Generic[P, R]):
    """A function that Python calls, compiled for its declared signatures and for no others."""

    def __init__(self, function: Callable[P, R], signatures: Sequence[Signature], **options: Any):
        self.function, self.signatures = function, signatures
        # Calls have a dispatcher of their own, which may never compile, even while the other does.
        self._compiler, self._dispatcher = _jit(**options)(function), _jit(function)
        self._cache = None if numba.config.DISABLE_JIT else cache.attach(self._compiler)
        self._loaded: dict[Signature, Callable[..., R]] = {}
        self._next_poll = 0.0

    def __call__(self, *arguments: P.args, **_: P.kwargs) -> R:
        """Run it. The first call in each signature loads that code, or waits for it to compile."""
        if self._loaded:
            try:
                return cast(R, self._dispatcher(*arguments))
            except TypeError:
                pass
        return self.compile(self._signature_for(arguments))(*arguments)

    def is_ready(self) -> bool:
        """Whether a call would start at once. If not, a child process compiles the kernel.

        Ask this before each call, wherever a slower way gives the same bits.
        """
        if len(self._loaded) == len(self.signatures):
            return True
        if time.monotonic() < self._next_poll:
            return False
        if background.is_enabled() and background.is_under_way(self, self.files()):
            self._next_poll = time.monotonic() + _POLL_INTERVAL
            return False
        for signature in self.signatures:
            self.compile(signature)
        return True

    def compile(self, signature: Signature) -> Callable[..., R]:
        """The code for one signature: from the cache, or else compiled in this thread."""
        with global_compiler_lock:
            if signature not in self._loaded:
                is_off = numba.config.DISABLE_JIT
                self._loaded[signature] = self.function if is_off else self._compiled(signature)
            return self._loaded[signature]

    def export(self) -> dict[str, bytes | None]:
        """Compile every signature, and return the code by the names of its files in the cache."""
        for signature in self.signatures:
            self.compile(signature)
        return {file.path.name: file.read() for file in self.files()}

    def files(self, *signatures: Signature) -> list[CacheFile]:
        """The cache's files for these signatures, or else for all. Empty if there is no cache."""
        return self._cache.files(signatures or self.signatures) if self._cache else []

    def _compiled(self, signature: Signature) -> Any:
        files = self.files(signature)
        try:
            with files[0].turn() if files else contextlib.nullcontext():
                entry = self._compiler.compile(signature)
        except (OSError, ValueError) as error:  # Readers would blame these on the data.
            raise RuntimeError(
                f"Numba could not compile feedline's kernel {self.function.__name__}, whatever "
                f"the data: {error!r}."
            ) from error
        self._dispatcher.add_overload(self._compiler.overloads[signature])
        self._dispatcher.disable_compile()
        return entry

    def _signature_for(self, arguments: tuple[Any, ...]) -> Signature:
        given = tuple(map(numba.typeof, arguments))
        for signature in self.signatures:
            if len(signature) == len(given) and all(map(accepts, signature, given)):
                return signature
        raise TypeError(f"The kernel {self.function.__name__} has no signature for {given}.")

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"{self.function.__module__}:{self.function.__name__}",)


def kernel(*signatures: str, **options: Any) -> Callable[[Callable[P, R]], Kernel[P, R]]:
    """Make a function a kernel with these signatures: cached on disk, and run without the GIL.

    Indices are unchecked unless `NUMBA_BOUNDSCHECK=1`, so a kernel has to check its own. A kernel
    can't allocate: reference counting is off, since it makes each call several times slower.
    """
    parsed = list(map(parse, signatures))
    return lambda function: Kernel(function, parsed, **options)


class _Helper:
    """A function that kernels call. It gets no compiled entry for Python, which runs its source."""

    def __init__(self, function: Callable[..., Any], **options: Any):
        functools.update_wrapper(self, function)
        self._function = function
        self.dispatcher = _jit(no_cpython_wrapper=True, **options)(function)

    def __call__(self, *arguments: Any) -> Any:
        return self._function(*arguments)


typeof_impl.register(_Helper, lambda helper, _: numba.typeof(helper.dispatcher))


def subroutine(function: F) -> F:
    """Compile a helper that only kernels call, once for whatever constants they pass."""
    helper = _Helper(function)
    if not numba.config.DISABLE_JIT:
        compile_for, general = helper.dispatcher.compile, numba.types.unliteral
        helper.dispatcher.compile = lambda types: compile_for(tuple(map(general, types)))
    return cast(F, helper)


def inlined(function: F) -> F:
    """Compile a small helper that is inlined into its callers, anew for each constant argument."""
    return cast(F, _Helper(function, forceinline=True))
