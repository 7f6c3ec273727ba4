"""The type of what a pure function returns: as it was declared, or as examples show."""

import contextvars
import reprlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data import nest
from feedline.data.column import Column
from feedline.data.signature import Signature
from feedline.data.spec import TensorSpec
from feedline.tracing.ir.program import Type
from feedline.tracing.primitives.opaque_calls import OBJECT, OtherTypeError, to_column
from feedline.tracing.tracers.opaque import is_plain_nest

_PYTHON = (bool, int, float, str, bytes)
_DECLARABLE: dict[Any, Type] = {
    **{cls: Type.python(cls) for cls in _PYTHON},
    **{list[cls]: Type.python(cls).listed() for cls in _PYTHON},  # type: ignore[valid-type]
}
_NUMERIC = "biufc"


class _Example(NamedTuple):
    text: str
    number: float
    size: int


_EXAMPLES = (
    _Example("One example, made of 2 parts. It is short!", 1.5, 32),
    _Example("another", 7.25, 5),
    _Example("The third\tone", 2.0, 16),
)


class ResultType(NamedTuple):
    structure: nest.Structure
    kinds: tuple[Type, ...]

    def columns(self, results: Sequence[Any]) -> list[Column]:
        """A column for each leaf. Raises `OtherTypeError` unless all results have this type."""
        if self is UNKNOWN_RESULT:
            return [to_column(results, OBJECT)]
        try:
            leaves = self.structure.columns_of(results, exact=True)
        except InvalidArgumentError:
            raise OtherTypeError from None
        return list(map(to_column, leaves, self.kinds))


UNKNOWN_RESULT = ResultType(nest.LEAF, (OBJECT,))


class DeclaredResult:
    """The `output_signature` of a pure function."""

    def __init__(self, signature: Any):
        self.signature = signature
        self._leaves, self._structure = nest.flatten(signature)
        for leaf in self._leaves:
            if not (isinstance(leaf, TensorSpec) or any(leaf == known for known in _DECLARABLE)):
                raise InvalidTypeError(
                    "Each leaf of output_signature must be a TensorSpec, one of bool, int, float, "
                    f"str and bytes, or a list of one of those, as in list[int]. Got {leaf!r}."
                )
        self._signatures = [isinstance(x, TensorSpec) and Signature(x) for x in self._leaves]

    @property
    def type(self) -> ResultType:
        kinds: Any = tuple(map(_declared_type, self._leaves))
        is_known = all(kinds) and is_plain_nest(self._structure)
        return ResultType(self._structure, kinds) if is_known else UNKNOWN_RESULT

    def conform(self, result: Any) -> Any:
        """The result with its leaves converted to their specs. Raises if it does not fit."""
        parts = zip(self._structure.leaves_of(result), self._leaves, self._signatures, strict=True)
        return self._structure.build(
            signature.conform(leaf) if signature else _checked(leaf, declared)
            for leaf, declared, signature in parts
        )


def _declared_type(leaf: Any) -> Type | None:
    if not isinstance(leaf, TensorSpec):
        return _DECLARABLE[leaf]
    if leaf.shape is None or leaf.ragged_rank:
        return None
    if not (leaf.shape == () if leaf.is_text else leaf.dtype.kind in _NUMERIC):
        return None
    return Type.of(leaf.shape, leaf.dtype)._replace(ragged_rank=leaf.ragged_rank)


def _checked(leaf: Any, declared: Any) -> Any:
    if declared in _PYTHON:
        fits = type(leaf) is declared
    else:
        fits = type(leaf) is list and set(map(type, leaf)).issubset(declared.__args__)
    if not fits:
        name = declared.__name__ if declared in _PYTHON else declared
        raise InvalidArgumentError(f"Expected {name}, as declared, but got {reprlib.repr(leaf)}.")
    return leaf


def learnt_type(call: Callable[[list[list[Any]]], Any], arguments: Sequence[Type]) -> ResultType:
    """The type that a function's results have for all of a few made-up arguments, if any.

    `call` takes a list of objects for each argument, and gives the result for each row. Sizes are
    left open, since they may depend on the values.
    """

    def results() -> list[Any]:
        with np.errstate(all="ignore"):
            return list(call([[_made_up(kind, x) for x in _EXAMPLES] for kind in arguments]))

    try:
        examples = contextvars.Context().run(results)  # Outside the trace that is in progress.
        structure = nest.structure_of(examples[0])
        kinds: Any = tuple(map(_type_shown, structure.columns_of(examples, exact=True)))
        if not (all(kinds) and is_plain_nest(structure)):
            return UNKNOWN_RESULT
        (learnt := ResultType(structure, kinds)).columns(examples)
    except Exception:  # A function may well reject made-up arguments.
        return UNKNOWN_RESULT
    return learnt


def _made_up(kind: Type, example: _Example) -> Any:
    if kind is OBJECT or kind.ragged_rank:
        raise OtherTypeError
    shape = [example.size if size is None else size for size in kind.shape]
    if kind.is_list:
        return [_made_up(kind.item, example) for _ in range(shape[0])]
    if kind.is_text:
        text = example.text if kind.dtype is str else example.text.encode()
        return np.full(shape, text, object) if shape else text
    if not shape:
        return type(kind.example())(example.number)
    steps = np.arange(np.prod(shape)) % 3
    return (steps + example.number).reshape(shape).astype(kind.dtype)


def _type_shown(leaves: Sequence[Any]) -> Type | None:
    """The type of the first leaf that shows one, which an empty list does not."""
    first = next((leaf for leaf in leaves if type(leaf) is not list or leaf), None)
    if type(first) is list:
        item = _type_shown(first)
        return None if item is None or item.rank else item.listed()
    if type(first) in _PYTHON:
        return Type.python(type(first))
    if isinstance(first, np.ndarray | np.generic) and first.dtype.kind in _NUMERIC:
        return Type.of([None] * first.ndim, first.dtype) if first.dtype.isnative else None
    return None
