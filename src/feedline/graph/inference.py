"""What is known of a result before it is run: all that tracing can tell, and no more."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline.base.errors import InvalidTypeError
from feedline.data import nest
from feedline.data.spec import TensorSpec, common_spec, dtype_name, leaf_spec
from feedline.graph.arguments import leaves_of, replaced
from feedline.tracing.ir.builder import ProgramBuilder
from feedline.tracing.ir.program import Form, Type, Value, spec_of_type
from feedline.tracing.tracers.base import kind_of, wrap


class Kind(NamedTuple):
    """What a tensor holds."""

    spec: TensorSpec | None = None
    """`None` if not even the dtype is known."""
    is_weak: bool = False
    """Whether it is one of Python's numbers, and so takes the dtype of what it meets."""
    extreme: int = 1
    """Its value, if it is a weak constant that some integer dtypes can't hold."""

    @classmethod
    def of(cls, value: Any) -> Kind:
        is_weak = type(value) in (int, float)
        extreme = value if type(value) is int and not 0 <= value < 128 else 1
        return cls(leaf_spec(np.asarray(value) if is_weak else value), is_weak, extreme)

    def example(self, size: int) -> Any:
        """Ones, with `size` for each size that is not known."""
        spec: Any = self.spec
        shape = [size if n is None else n for n in spec.shape or ()]
        one = np.array(spec.dtype() if spec.is_text else 1, object if spec.is_text else spec.dtype)
        return one.item() if self.is_weak else np.broadcast_to(one, shape)[()]

    def widened(self, other: Kind) -> Kind:
        """What holds both, with numbers promoted as NumPy would."""
        ours, theirs = self.spec, other.spec
        if ours is None or theirs is None:
            return Kind()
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
        return Kind(spec, self.is_weak and other.is_weak)


class Box:
    """Holds a `Kind` as a leaf, since a named tuple would pass for a nest."""

    def __init__(self, kind: Kind | None = None):
        self.kind = kind or Kind()


def boxes_of(spec: Any) -> Any:
    return nest.map_leaves(lambda leaf: None if leaf is None else Box(Kind(leaf)), spec)


def inferred(compute: Callable[[Sequence[Any]], Any], kinds: Sequence[Kind]) -> Any:
    """A `Box` for each result of some NumPy code."""
    specs = [kind.spec for kind in kinds if kind.spec is not None]
    if len(specs) < len(kinds):
        return Box()
    has_ranks = all(spec.shape is not None for spec in specs)
    with contextlib.suppress(Exception), ProgramBuilder(regular=True).as_current():
        tracers = [wrap(Value(_type_of(kind))) for kind in kinds]
        return replaced(compute(tracers), lambda x: _box_of(kind_of(x), has_ranks))

    def example(size: int) -> Any:
        return compute([kind.example(size) for kind in kinds])

    # Where tracing has no rule, NumPy still says the dtype and rank. Errors wait for real values.
    with contextlib.suppress(Exception), np.errstate(all="ignore"):
        result = example(2)
        with contextlib.suppress(Exception):
            ranks = (list(map(np.ndim, leaves_of(x))) for x in (result, example(1)))
            has_ranks &= operator.eq(*ranks)
        return Box() if type(result) is list else replaced(result, lambda x: _like(x, has_ranks))
    return Box()


def _type_of(kind: Kind) -> Type:
    spec: Any = kind.spec
    if kind.is_weak:
        return Type.python(type(kind.example(1)))
    return Type.of((None,) if spec.shape is None else spec.shape, spec.dtype)


def _box_of(result: Type, has_rank: bool) -> Box:
    spec = spec_of_type(result)
    is_weak = result.form is Form.PYTHON and result.kind in "if"
    return Box(Kind(spec if has_rank else TensorSpec(None, spec.dtype), is_weak))


def _like(result: Any, has_rank: bool) -> Box:
    spec = Kind.of(result).spec
    if spec is None or spec.is_object:
        return Box()
    return Box(Kind(spec.with_shape([None] * np.ndim(result) if has_rank else None)))
