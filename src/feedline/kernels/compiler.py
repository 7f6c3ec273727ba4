"""The decorators that compile kernels with Numba."""

import functools
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar, cast, overload

import numba
from numba.core.compiler_lock import global_compiler_lock

from feedline.kernels import cache
from feedline.kernels.signatures import accepts, parse

F = TypeVar("F", bound=Callable[..., Any])
P = ParamSpec("P")
R = TypeVar("R")

_jit = functools.partial(numba.njit, nogil=True, _nrt=False)


class Kernel(Generic[P, R]):
    """A function that Python calls, compiled for its declared signatures and for no others."""

    def __init__(self, function: Callable[P, R], signatures: tuple[str, ...], **options: Any):
        self.function, self.signatures = function, signatures
        self._dispatcher = _cached(function, **options)

    def __call__(self, *arguments: P.args, **_: P.kwargs) -> R:
        """Run it. The first call in each signature loads that code, or waits for it to compile."""
        if self._dispatcher.overloads:
            try:
                return cast(R, self._dispatcher(*arguments))
            except TypeError:
                pass
        self.compile(self._signature_for(arguments))
        return cast(R, self._dispatcher(*arguments))

    def is_ready(self) -> bool:
        """Whether a call would start at once. Ask this where there is a slower way."""
        for signature in self.signatures:
            self.compile(signature)
        return True

    def compile(self, signature: str) -> None:
        with global_compiler_lock:
            self._dispatcher.disable_compile(False)
            self._dispatcher.compile(parse(signature))
            self._dispatcher.disable_compile()

    def _signature_for(self, arguments: tuple[Any, ...]) -> str:
        given = tuple(map(numba.typeof, arguments))
        for signature in self.signatures:
            declared = parse(signature)
            if len(declared) == len(given) and all(map(accepts, declared, given)):
                return signature
        raise TypeError(f"The kernel {self.function.__name__} has no signature for {given}.")


@overload
def kernel(
    first: str, /, *others: str, **options: Any
) -> Callable[[Callable[P, R]], Kernel[P, R]]: ...
@overload
def kernel(first: F, /, **options: Any) -> F: ...
def kernel(first: Any, /, *others: str, **options: Any) -> Any:
    """Make a function a kernel with these signatures: cached on disk, and run without the GIL.

    Indices are unchecked unless `NUMBA_BOUNDSCHECK=1`, so a kernel has to check its own. A kernel
    can't allocate: reference counting is off, since it makes each call several times slower.
    """
    if callable(first):
        return _cached(first, **options)
    return lambda function: Kernel(function, (first, *others), **options)


def _cached(function: Callable[..., Any], **options: Any) -> Any:
    dispatcher = _jit(**options)(function)
    if not numba.config.DISABLE_JIT:
        cache.attach(dispatcher)
        dispatcher.compile = functools.partial(_compile, function.__name__, dispatcher.compile)
    return dispatcher


def _compile(name: str, compile_for: Callable[[Any], Any], signature: Any) -> Any:
    """Compile, raising `RuntimeError`: readers blame an `OSError` or `ValueError` on the data."""
    try:
        return compile_for(signature)
    except (OSError, ValueError) as error:
        raise RuntimeError(
            f"Numba could not compile feedline's kernel {name}, whatever the data: {error!r}."
        ) from error


def subroutine(function: F) -> F:
    """Compile a helper that only kernels call."""
    return cast(F, _jit(no_cpython_wrapper=True, no_cfunc_wrapper=True)(function))


def inlined(function: F) -> F:
    """Compile a small helper that is inlined into the kernels that call it."""
    return cast(F, _jit(forceinline=True)(function))
