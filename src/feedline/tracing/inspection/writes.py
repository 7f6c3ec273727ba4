"""Reads from a function's bytecode what it may change in place, and which keys it looks up."""

import contextlib
import enum
import functools
import inspect
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType

import numpy as np

from feedline.tracing.inspection.bytecode import ESCAPES, MUTATORS
from feedline.tracing.inspection.expressions import Expression, expressions
from feedline.tracing.inspection.instructions import nested, why_unreadable


class Writes(enum.IntEnum):
    """The furthest that a write can reach."""

    OWN = 0
    """Objects that the call itself has made."""
    ARGUMENTS = 1
    """Its arguments too, but not the objects within them."""
    DATA = 2
    """Any container or array that it can get at."""
    ANYTHING = 3
    """Variables, attributes and modules."""


MAKERS = frozenset(
    """arange array astype concatenate copy dict empty empty_like float full full_like int len list
    ones ones_like pad set sorted split stack str tolist where zeros zeros_like Counter
    deepcopy lower lstrip rstrip strip upper""".split()
)
"""Names of functions and methods that return a new object. `conduct.py` gives up on a user's own
function that has one of these names."""
CHANGING_METHODS = MUTATORS | {
    *("byteswap", "move_to_end", "resize", "setfield", "shuffle", "subtract"),
    *("difference_update", "intersection_update", "symmetric_difference_update"),
}

_NEW = ("LOAD_CONST", "BUILD_", "FORMAT_", "COMPARE_OP", "CONTAINS_OP", "IS_OP", "UNARY_")
_OUTSIDE = frozenset(
    """DELETE_ATTR DELETE_GLOBAL IMPORT_NAME LOAD_BUILD_CLASS STORE_ATTR STORE_GLOBAL
    YIELD_VALUE""".split()
)
_KEYWORDS = frozenset({"copy", "out", "overwrite_input"})
_PLACES_IN_C = {"accumulate": 4, "concatenate": 2, "dot": 2, "reduce": 4, "reduceat": 5}
"""The position of `out` in the functions that have no signature to inspect, counting `self`."""


@functools.lru_cache(maxsize=1024)
def writes_of(code: CodeType) -> Writes:
    """What `code` and the code within it may change, provided that its callees change nothing."""
    if why_unreadable(code):
        return Writes.ANYTHING
    return max((x for part in nested(code) for x in _writes(part, code)), default=Writes.OWN)


def _writes(code: CodeType, outermost: CodeType) -> Iterator[Writes]:
    steps = expressions(code)
    stored = defaultdict(list)
    for step in steps:
        if step.name in ("STORE_FAST", "STORE_DEREF"):
            stored[step.argument].append(step.operands[0])
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    calls = {step.operands[0]: step for step in steps if step.name == "CALL" and step.operands}

    def reach(target: Expression, seen: frozenset[str] = frozenset()) -> Writes:
        """How far a write to the object that an expression gives can reach."""
        name, variable = target.name, target.argument
        if name in ("LOAD_FAST", "LOAD_DEREF") and variable not in code.co_freevars:
            values = () if variable in seen else stored[variable]
            found = [reach(value, seen | {variable}) for value in values]
            if variable in parameters:
                found.append(Writes.ARGUMENTS if code is outermost else Writes.DATA)
            return max(found, default=Writes.OWN)
        if name in ("EITHER", "BRANCH"):
            return max(reach(option, seen) for option in target.operands)
        if (whole := _viewed(target)) is not None:
            return Writes.OWN if reach(whole, seen) is Writes.OWN else Writes.DATA
        if name == "BINARY_OP":
            return reach(target.operands[0], seen) if variable.endswith("=") else Writes.OWN
        return Writes.OWN if name.startswith(_NEW) or _makes_an_object(target) else Writes.DATA

    for step in steps:
        name, argument = step.name, step.argument
        is_generator_expression = name == "YIELD_VALUE" and code.co_name == "<genexpr>"
        if (name in _OUTSIDE and not is_generator_expression) or (
            name in ("STORE_DEREF", "DELETE_DEREF") and argument in code.co_freevars
        ):
            # A comprehension's `:=` assigns to a variable of the function around it.
            yield (
                Writes.ANYTHING
                if argument in outermost.co_freevars or name in _OUTSIDE
                else Writes.DATA
            )
        elif name == "LOAD_ATTR" and (argument in ESCAPES or argument.startswith("__")):
            yield Writes.ANYTHING
        elif name in ("LOAD_ATTR", "LOAD_GLOBAL", "LOAD_DEREF") and argument == "shuffle":
            given = calls[step].operands[1:2] if step in calls else ()
            yield reach(given[0]) if given else Writes.DATA
        elif name == "LOAD_ATTR" and argument == "partition":
            # An array's method works in place. A string's takes a separator.
            given = calls[step].operands[1:2] if step in calls else ()
            is_on_text = bool(given) and _is_text(given[0])
            yield (
                Writes.OWN if is_on_text or _is_numpy(step.operands[0]) else reach(step.operands[0])
            )
        elif name == "LOAD_ATTR" and argument in CHANGING_METHODS:
            yield (
                Writes.OWN
                if _is_numpy(step.operands[0]) and argument != "put"
                else reach(step.operands[0])
            )
        elif name == "DELETE_SUBSCR" or (name == "BINARY_OP" and argument.endswith("=")):
            yield reach(step.operands[0])
        elif name == "STORE_SUBSCR":
            yield reach(step.operands[1])
        elif name == "CALL_FUNCTION_EX" and len(step.operands) > 2:
            yield Writes.OWN if step.operands[0].argument == "format" else Writes.DATA
        elif name.startswith("CALL") and step.operands and _may_give_out(step):
            yield Writes.DATA


def keys_read(code: CodeType) -> tuple[str, ...] | None:
    """The keys, if all that code does with its first parameter is to look up constant strings."""
    if not code.co_argcount or (name := code.co_varnames[0]) in code.co_cellvars:
        return None
    steps, keys = expressions(code), []
    for step in steps:
        if step.argument == name and step.name in ("STORE_FAST", "DELETE_FAST"):
            return None
        if any(x.name == "LOAD_FAST" and x.argument == name for x in step.operands):
            key = step.operands[-1]
            is_constant = key.name == "LOAD_CONST" and type(key.argument) is str
            if step.name != "BINARY_SUBSCR" or len(step.operands) != 2 or not is_constant:
                return None
            keys.append(key.argument)
    return tuple(dict.fromkeys(keys))


def _may_give_out(call: Expression) -> bool:
    """Whether a call may tell one of NumPy's functions or methods to write into an argument."""
    callee, keywords = call.operands[0], call.argument if call.name == "CALL" else ()
    if _KEYWORDS.intersection(keywords):
        return True
    if callee.name not in ("LOAD_ATTR", "LOAD_GLOBAL", "LOAD_DEREF"):
        return False
    name, is_method = (
        callee.argument,
        callee.name == "LOAD_ATTR" and not _is_numpy(callee.operands[0]),
    )
    if is_method and not (hasattr(np.ndarray, name) or hasattr(np.ufunc, name)):
        return False
    if (place := _place_of_out(name)) is None:
        return False
    return call.name != "CALL" or len(call.operands) - 1 - len(keywords) + is_method > place


@functools.cache
def _place_of_out(name: str) -> int | None:
    """The index of the first parameter by which NumPy's function of this name may write."""
    function = vars(np).get(name)
    if isinstance(function, np.ufunc):
        return function.nin
    if name in _PLACES_IN_C or isinstance(function, type) or not callable(function):
        return _PLACES_IN_C.get(name)
    with contextlib.suppress(ValueError):
        parameters = enumerate(inspect.signature(function).parameters.values())
        positional = (x for x in parameters if x[1].kind is not inspect.Parameter.KEYWORD_ONLY)
        return next((index for index, x in positional if x.name in _KEYWORDS), None)
    return None


def _is_numpy(owner: Expression) -> bool:
    """`np.append`, `np.sort` and their like return new arrays, unlike the methods so named."""
    return owner.name == "LOAD_GLOBAL" and owner.argument in ("np", "numpy")


def _is_text(step: Expression) -> bool:
    return step.name == "LOAD_CONST" and type(step.argument) in (str, bytes)


def _viewed(step: Expression) -> Expression | None:
    """The array that a step gives a view of, by slicing or reshaping. A list's slice is a copy."""
    if step.name == "CALL" and step.operands and step.operands[0].name == "LOAD_ATTR":
        method = step.operands[0]
        is_view = method.argument in ("ravel", "reshape") and not _is_numpy(method.operands[0])
        return method.operands[0] if is_view else None
    if step.name != "BINARY_SUBSCR":
        return None
    whole, *key = step.operands
    return whole if len(key) > 1 or _has_slice(key[0]) else None


def _has_slice(key: Expression) -> bool:
    if key.name == "LOAD_CONST":  # From Python 3.14, a slice may be a constant.
        parts = key.argument if type(key.argument) is tuple else [key.argument]
        return slice in map(type, parts)
    return key.name == "BUILD_SLICE" or (
        key.name == "BUILD_TUPLE" and any(map(_has_slice, key.operands))
    )


def _makes_an_object(step: Expression) -> bool:
    if step.name != "CALL" or not step.operands or "copy" in step.argument:
        return False
    callee = step.operands[0]
    if callee.name == "MAKE_FUNCTION":  # Python 3.11 calls a comprehension.
        return bool(callee.operands[-1].argument.co_name.endswith("comp>"))
    return callee.name in ("LOAD_ATTR", "LOAD_GLOBAL") and callee.argument in MAKERS
