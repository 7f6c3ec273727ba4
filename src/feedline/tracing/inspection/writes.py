"""Reads from a function's bytecode which objects it may change in place."""

import enum
import functools
from collections import defaultdict
from collections.abc import Iterator
from types import CodeType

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
    ones ones_like pad set sorted split stack str tolist where zeros zeros_like Counter""".split()
)
"""Names of functions and methods that return a new object. A user's may not be so named."""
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
        elif name == "CALL" and _KEYWORDS.intersection(argument):
            yield Writes.DATA


def _is_numpy(owner: Expression) -> bool:
    """`np.append`, `np.sort` and their like return new arrays, unlike the methods so named."""
    return owner.name == "LOAD_GLOBAL" and owner.argument in ("np", "numpy")


def _makes_an_object(step: Expression) -> bool:
    if step.name != "CALL" or not step.operands or "copy" in step.argument:
        return False
    callee = step.operands[0]
    if callee.name == "MAKE_FUNCTION":  # Python 3.11 calls a comprehension.
        return bool(callee.operands[-1].argument.co_name.endswith("comp>"))
    return callee.name in ("LOAD_ATTR", "LOAD_GLOBAL") and callee.argument in MAKERS
