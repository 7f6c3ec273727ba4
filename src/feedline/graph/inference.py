"""Infers the dtypes and shapes of tensors while a graph is built, by tracing."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline.base.errors import InvalidTypeError
from feedline.data import nest
from feedline.data.spec import TensorSpec, common_spec, dtype_name, leaf_spec
from feedline.graph.arguments import leaves_of, replaced
from feedline.tracing.ir.builder import ProgramBuilder
from feedline.tracing.ir.program import Form, Type, Value, spec_of_type
from feedline.tracing.tracers.base import kind_of, wrap


class TensorType:
    """What is known of a tensor's value. It is no tuple or dataclass, so it is a leaf of a nest."""

    def __init__(self, spec: TensorSpec | None = None, is_weak: bool = False, extreme: int = 1):
        self.spec = spec
        """`None` if not even the dtype is known."""
        self.is_weak = is_weak
        """Whether the value is a Python number, which takes the dtype of the other operand."""
        self.extreme = extreme
        """The value of a weak constant that some integer dtypes can't hold, or else 1."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorType) and vars(self) == vars(other)

    @classmethod
    def of(cls, value: Any) -> TensorType:
        is_weak = type(value) in (int, float)
        extreme = value if type(value) is int and not 0 <= value < 128 else 1
        return cls(leaf_spec(np.asarray(value) if is_weak else value), is_weak, extreme)

    def example(self, size: int) -> Any:
        """A dummy value of this type, with `size` for each axis of unknown size."""
        spec: Any = self.spec
        shape = [size if n is None else n for n in spec.shape or ()]
        one = np.array(spec.dtype() if spec.is_text else 1, object if spec.is_text else spec.dtype)
        return one.item() if self.is_weak else np.broadcast_to(one, shape)[()]

    def widened(self, other: TensorType) -> TensorType:
        """The type that holds the values of both types, with numbers promoted as NumPy would."""
        ours, theirs = self.spec, other.spec
        if ours is None or theirs is None:
            return TensorType()
        if dtype_name(ours.dtype) != dtype_name(theirs.dtype):
            if any(x.is_text or x.is_object for x in (ours, theirs)):
                raise InvalidTypeError(f"Expected like dtypes, but got {ours} and {theirs}.")
            pairs = (self, ours), (other, theirs)
            dtype = np.result_type(*(x.example(1) if x.is_weak else y.dtype for x, y in pairs))
            extremes = [x.extreme for x in (self, other)] if dtype.kind in "iu" else []
            if not all(np.iinfo(dtype).min <= x <= np.iinfo(dtype).max for x in extremes):
                dtype = np.result_type(ours.dtype, theirs.dtype)
            ours, theirs = TensorSpec(ours.shape, dtype), TensorSpec(theirs.shape, dtype)
        spec: Any = common_spec(ours, theirs)
        return TensorType(spec, self.is_weak and other.is_weak)


def types_of(spec: Any) -> Any:
    return nest.map_leaves(lambda leaf: None if leaf is None else TensorType(leaf), spec)


def inferred(compute: Callable[[Sequence[Any]], Any], types: Sequence[TensorType]) -> Any:
    """The nest of types that NumPy code returns for operands of `types`. It never raises."""
    specs = [kind.spec for kind in types if kind.spec is not None]
    if len(specs) < len(types):
        return TensorType()
    has_ranks = all(spec.shape is not None for spec in specs)
    with contextlib.suppress(Exception), ProgramBuilder(regular=True).as_current():
        tracers = [wrap(Value(_traced_type(kind))) for kind in types]
        return replaced(compute(tracers), lambda x: _from_traced(kind_of(x), has_ranks))

    def example(size: int) -> Any:
        return compute([kind.example(size) for kind in types])

    # Where tracing has no rule, NumPy still says the dtype and rank. Errors wait for real values.
    with contextlib.suppress(Exception), np.errstate(all="ignore"):
        result = example(2)
        with contextlib.suppress(Exception):
            ranks = (list(map(np.ndim, leaves_of(x))) for x in (result, example(1)))
            has_ranks &= operator.eq(*ranks)
        if type(result) is not list:
            return replaced(result, lambda x: _from_example(x, has_ranks))
    return TensorType()


def _traced_type(kind: TensorType) -> Type:
    spec: Any = kind.spec
    if kind.is_weak:
        return Type.python(type(kind.example(1)))
    return Type.of((None,) if spec.shape is None else spec.shape, spec.dtype)


def _from_traced(result: Type, has_rank: bool) -> TensorType:
    spec = spec_of_type(result)
    is_weak = result.form is Form.PYTHON and result.kind in "if"
    return TensorType(spec if has_rank else TensorSpec(None, spec.dtype), is_weak)


def _from_example(result: Any, has_rank: bool) -> TensorType:
    spec = TensorType.of(result).spec
    if spec is None or spec.is_object:
        return TensorType()
    return TensorType(spec.with_shape([None] * np.ndim(result) if has_rank else None))
