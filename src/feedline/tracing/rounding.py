"""Tells whether a program is sure to give the very bits that its function gives.

A matrix product may not. Nor may a sum or a transcendental function of a view, whose items NumPy
takes in another order or through another loop. So this follows the layout of each array.
"""

import enum

import numpy as np

from feedline.tracing.ir.program import Region, Value, values_among

_CORRECTLY_ROUNDED = frozenset(
    """absolute add ceil clip copysign divide divmod fabs floor floor_divide fmax fmin fmod maximum
    minimum multiply negative positive reciprocal remainder rint sign sqrt square subtract trunc
    where max min argmax argmin amax amin sort nan_to_num""".split()
)
_ALL = slice(None)


class _Layout(enum.IntEnum):
    """How an array may lie in memory, from the most regular layout to the least."""

    OWN = 0
    """Newly allocated, and C-contiguous."""
    RUN = 1
    """A contiguous part of another array. Its column has gaps between the rows."""
    STRIDED = 2
    """A view with gaps, or a reversed one. What NumPy computes from it is contiguous again."""
    PERMUTED = 3
    """Its axes may lie in any order, and so may those of all that is computed from it."""


def may_round_differently(program: Region) -> bool:
    layouts: dict[Value, _Layout] = {}
    for step in program.steps:
        given = [layouts.get(value, _Layout.OWN) for value in values_among(step.operands)]
        layout = max(given, default=_Layout.OWN)
        regions = [x for _, x in step.parameters if isinstance(x, Region)]
        within = [step, *(inner for region in regions for inner in region.walk())]
        if any(part.name == "matrix product" for part in within):
            return True
        if regions:  # Each step within may get any of the views.
            layout = max(layout, *map(_layout_made_by, within))
            layouts[step] = layout
        else:
            layout = max(layout, _layout_made_by(step))
            is_new = step.name in ("elementwise", "reduce", "sum") and layout < _Layout.PERMUTED
            layouts[step] = _Layout.OWN if is_new else layout
        if any(layout > _safe_layout(part) for part in within):
            return True
    return False


def _layout_made_by(step: Value) -> _Layout:
    """The layout of a step's result if its operands are newly made, or that of its constants."""
    constants = (x for x in step.operands if isinstance(x, np.ndarray))
    if step.name == "rearrange" or not all(x.flags.c_contiguous for x in constants):
        return _Layout.PERMUTED
    parameters = dict(step.parameters)
    if step.name in ("slice", "window"):
        first, *others = [item for item in parameters["key"] if item is not None] or [_ALL]
        is_run = getattr(first, "step", None) is None and all(item == _ALL for item in others)
        return _Layout.RUN if is_run else _Layout.STRIDED
    if step.name == "take" and parameters["axis"]:
        indices = step.operands[1]
        has_axes = indices.type.rank if isinstance(indices, Value) else np.ndim(indices)
        return _Layout.PERMUTED if has_axes else _Layout.STRIDED
    return _Layout.RUN if step.name == "take" else _Layout.OWN


def _safe_layout(step: Value) -> _Layout:
    """The least regular layout of its operands on which a step rounds as it does on new arrays."""
    name = getattr(dict(step.parameters).get("function"), "__name__", "")
    if step.type.kind not in "fc" or name in _CORRECTLY_ROUNDED:
        return _Layout.PERMUTED
    if step.name in ("reduce", "sum"):
        # Their kernels close the gaps between rows. A vector is added in one order, except by BLAS.
        is_vector = step.operands[0].type.rank == 1 and name != "norm"
        return _Layout.STRIDED if is_vector else _Layout.RUN
    return _Layout.OWN if step.name in ("along", "elementwise") else _Layout.PERMUTED
