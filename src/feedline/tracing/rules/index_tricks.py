"""What a trace uses in place of `np.r_` and `np.c_`, which join the arrays in their brackets."""

from typing import Any

import numpy as np

from feedline.tracing.ir.builder import refuse
from feedline.tracing.ir.program import example_of, type_of
from feedline.tracing.rules.numpy_families import as_tracer
from feedline.tracing.tracers.arrays import FUNCTION_RULES, Tracer, made
from feedline.tracing.tracers.base import Sealed, is_traced, operand_of, resolved, unsealed


class _Joiner(Sealed):
    def __init__(self, name: str):
        self._name, self._original = name, getattr(np, name)

    def __getitem__(self, key: Any) -> Any:
        key = unsealed(resolved(key))
        parts = tuple(map(resolved, key if type(key) is tuple else (key,)))
        if any(isinstance(part, str) for part in parts):
            refuse(f"it passes np.{self._name} a string")
        if not is_traced(parts):
            return made(np.asarray(self._original[parts]))
        if any(type(x) is slice or type_of(operand_of(x)).kind not in "biuf" for x in parts):
            refuse(f"it passes np.{self._name} something other than real numbers")
        # Python's numbers are weakly typed here, so NumPy is asked for the dtype.
        examples = (example_of(operand_of(part)) for part in parts)
        dtype = np.r_[tuple(np.ravel(x) if np.ndim(x) else x for x in examples)].dtype
        arrays = [_as_array(part, dtype) for part in parts]
        if self._original is np.r_:
            return FUNCTION_RULES[np.concatenate](arrays)
        columns = [array if array.ndim > 1 else array[:, None] for array in arrays]
        return FUNCTION_RULES[np.concatenate](columns, axis=-1)


def _as_array(part: Any, dtype: np.dtype[Any]) -> Any:
    array = as_tracer(part)
    if array.ndim:
        return array.astype(dtype)
    if not isinstance(part, Tracer):
        return as_tracer(np.array([part], dtype))
    if dtype.kind != "f" and not np.can_cast(array.dtype, dtype):
        refuse("it joins an integer to an array that may not hold it")
    return array.astype(dtype)[None]


STAND_INS = {id(getattr(np, name)): _Joiner(name) for name in ("r_", "c_")}
