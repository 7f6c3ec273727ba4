"""`fl.pure`, which marks a function as one that a trace may hold as a single step."""

import functools
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar, overload

from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data.components import name_of
from feedline.tracing.effects import Effects
from feedline.tracing.inspection.attributes import MISSING, inherited
from feedline.tracing.inspection.findings import Effect
from feedline.tracing.rules import library
from feedline.tracing.rules.pure_calls import PureFunction
from feedline.tracing.rules.result_types import DeclaredResult

F = TypeVar("F", bound=Callable[..., Any])


@overload
def pure(fn: F, batched: Callable[..., Any] | None = None, output_signature: Any = None) -> F: ...
@overload
def pure(
    *, batched: Callable[..., Any] | None = None, output_signature: Any = None
) -> Callable[[F], F]: ...
def pure(
    fn: Any = None, batched: Callable[..., Any] | None = None, output_signature: Any = None
) -> Any:
    """Promise that `fn` has no effects, gives equal results for equal arguments, and is
    thread-safe. A function that calls it can then be traced, whatever `fn` does inside.

    `batched` takes a list for each argument, and returns the list of the results that `fn` would
    give. `output_signature` is a nest whose leaves are `TensorSpec`s, to which each result is
    converted as in `map`, or Python's own types, such as `str` or `list[int]`, which are checked.
    Without it, `fn` is called on a few made-up arguments to learn the type of its results.

    >>> import hashlib
    >>> @pure
    ... def digest(text):
    ...     return hashlib.md5(text.encode()).hexdigest()
    >>> names = Dataset.from_tensor_slices(["ada", "alan"])
    >>> list(names.map(lambda name: digest(name)[:4], vectorize=True))
    ['8c8d', '0255']

    `fn` may be a function, a method or a callable object, and has to leave its arguments alone.

    - `batched` gets lists for keywords and constants too, and for a method gets `self` first. A
      cache's key covers `fn` and its signature, but not `batched`.
    - Without a signature, a row whose result has an unexpected type goes through the whole calling
      function, so readers can't skip unused columns.
    - If the made-up arguments raise, as they would for a parser, the result can still be indexed,
      compared, converted by `int`, `float` or `str`, or used as a string. Any other use needs a
      signature to trace. The same holds for what `json.loads` returns.
    - A row that raises fails alone. The other rows of its block may be called again.
    - Drawing a random number or reading a clock in `fn`'s own code is an error, though what a
      library draws is not seen. Draw outside it with `fl.random`, and pass the numbers in.
    """
    if fn is None:
        return functools.partial(pure, batched=batched, output_signature=output_signature)
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(pure(fn.__func__, batched, output_signature))
    if not callable(fn) or not (batched is None or callable(batched)):
        found = batched if callable(fn) else fn
        raise InvalidTypeError(f"fl.pure expected a function, but got {found!r}.")
    if isinstance(fn, type) and inherited(fn, "__call__") is not MISSING:
        raise InvalidTypeError(
            f"fl.pure expected a function, but got the class {fn.__name__}. "
            "Decorate its __call__ method, or pass an instance."
        )
    declared = None if output_signature is None else DeclaredResult(output_signature)
    _refuse_draws(fn)
    marked = functools.update_wrapper(_marked(_Mark(fn, batched, declared)), fn, updated=())
    marked.__name__ = name_of(fn)
    return marked


@dataclass
class _Mark:
    function: Any
    batched: Any
    declared: DeclaredResult | None
    checked_for: int | None = None
    """The `id` of the method's object, or of `None`, with which it was last found not to draw."""


def _marked(mark: _Mark) -> Any:
    """A real function, so that it binds as a method and is pickled as the user's own would be."""

    def marked(*arguments: Any, **options: Any) -> Any:
        result = mark.function(*arguments, **options)
        return result if mark.declared is None else mark.declared.conform(result)

    return marked


_CODE = _marked(_Mark(None, None, None)).__code__
"""Identifies a marked function. An attribute would be copied to other decorators' wrappers."""


def _mark_of(value: Any) -> Any:
    function = value.__func__ if type(value) is types.MethodType else value
    if type(function) is not types.FunctionType or function.__code__ != _CODE:
        return None
    assert function.__closure__ is not None
    return function.__closure__[0].cell_contents


def _bound_as(value: Any, function: Any) -> Any:
    """The function, bound to the same object if `value` is a method."""
    is_method = type(value) is types.MethodType and function is not None
    return types.MethodType(function, value.__self__) if is_method else function


def unmarked(value: Any) -> tuple[Any, Any] | None:
    """What a function or method from `fl.pure` wraps, and its `output_signature`. Else `None`."""
    if (mark := _mark_of(value)) is None:
        return None
    return _bound_as(value, mark.function), mark.declared and mark.declared.signature


def _stand_in(value: Any) -> PureFunction | None:
    if (mark := _mark_of(value)) is None:
        return None
    function, batched = _bound_as(value, mark.function), _bound_as(value, mark.batched)
    # Checked again here, since the function's globals and `self` may not exist at decoration.
    if mark.checked_for != (owner := id(getattr(value, "__self__", None))):
        mark.checked_for = owner  # Set first, since the function may refer to itself.
        try:
            for form in filter(callable, (function, batched)):
                _refuse_draws(form)
        except BaseException:
            mark.checked_for = None
            raise
    return PureFunction(value, function, batched, mark.declared)


def _refuse_draws(function: Any) -> None:
    # A library's code may hold draws that no call reaches, as Jinja's does.
    effects = Effects(function, in_libraries=False)
    finding = effects.finding
    if finding is not None and finding.effect is Effect.DRAWS:
        reason = finding.reason
    elif effects.reaches_keyed_draws:
        reason = "it calls one of feedline's random functions"
    else:
        return
    raise InvalidArgumentError(
        f"{name_of(function)} is marked with fl.pure, but {reason}. "
        "Draw outside it, and pass the numbers in."
    )


library.allow_recognised(_stand_in)
