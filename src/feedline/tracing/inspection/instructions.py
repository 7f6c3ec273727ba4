"""The opcodes that feedline knows, and a function's instructions in one spelling for each Python.

To support a new Python, read the changes to its `dis` module, add its opcodes to `_ADDED` and to
the tables below it, and run `make test-tracer` on it.
"""

import dis
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

_ADDED = {
    (3, 11): """
        ASYNC_GEN_WRAP BEFORE_ASYNC_WITH BEFORE_WITH BINARY_OP BINARY_SUBSCR BUILD_CONST_KEY_MAP
        BUILD_LIST BUILD_MAP BUILD_SET BUILD_SLICE BUILD_STRING BUILD_TUPLE CALL CALL_FUNCTION_EX
        CHECK_EG_MATCH CHECK_EXC_MATCH COMPARE_OP CONTAINS_OP COPY COPY_FREE_VARS DELETE_ATTR
        DELETE_DEREF DELETE_FAST DELETE_GLOBAL DELETE_NAME DELETE_SUBSCR DICT_MERGE DICT_UPDATE
        END_ASYNC_FOR EXTENDED_ARG FORMAT_VALUE FOR_ITER GET_AITER GET_ANEXT GET_AWAITABLE GET_ITER
        GET_LEN GET_YIELD_FROM_ITER IMPORT_FROM IMPORT_NAME IS_OP JUMP_BACKWARD
        JUMP_BACKWARD_NO_INTERRUPT JUMP_FORWARD JUMP_IF_FALSE_OR_POP JUMP_IF_TRUE_OR_POP KW_NAMES
        LIST_APPEND LIST_EXTEND LIST_TO_TUPLE LOAD_ASSERTION_ERROR LOAD_ATTR LOAD_BUILD_CLASS
        LOAD_CLASSDEREF LOAD_CLOSURE LOAD_CONST LOAD_DEREF LOAD_FAST LOAD_GLOBAL LOAD_METHOD
        LOAD_NAME MAKE_CELL MAKE_FUNCTION MAP_ADD MATCH_CLASS MATCH_KEYS MATCH_MAPPING
        MATCH_SEQUENCE NOP POP_EXCEPT POP_JUMP_BACKWARD_IF_FALSE POP_JUMP_BACKWARD_IF_NONE
        POP_JUMP_BACKWARD_IF_NOT_NONE POP_JUMP_BACKWARD_IF_TRUE POP_JUMP_FORWARD_IF_FALSE
        POP_JUMP_FORWARD_IF_NONE POP_JUMP_FORWARD_IF_NOT_NONE POP_JUMP_FORWARD_IF_TRUE POP_TOP
        PRECALL PREP_RERAISE_STAR PUSH_EXC_INFO PUSH_NULL RAISE_VARARGS RERAISE RESUME
        RETURN_GENERATOR RETURN_VALUE SEND SETUP_ANNOTATIONS SET_ADD SET_UPDATE STORE_ATTR
        STORE_DEREF STORE_FAST STORE_GLOBAL STORE_NAME STORE_SUBSCR SWAP UNARY_INVERT
        UNARY_NEGATIVE UNARY_NOT UNARY_POSITIVE UNPACK_EX UNPACK_SEQUENCE WITH_EXCEPT_START
        YIELD_VALUE
    """,
    (3, 12): """
        BINARY_SLICE CALL_INTRINSIC_1 CALL_INTRINSIC_2 CLEANUP_THROW END_FOR END_SEND
        LOAD_FAST_AND_CLEAR LOAD_FAST_CHECK LOAD_FROM_DICT_OR_DEREF LOAD_FROM_DICT_OR_GLOBALS
        LOAD_LOCALS LOAD_SUPER_ATTR POP_JUMP_IF_FALSE POP_JUMP_IF_NONE POP_JUMP_IF_NOT_NONE
        POP_JUMP_IF_TRUE RETURN_CONST STORE_SLICE
    """,
    (3, 13): """
        CALL_KW CONVERT_VALUE FORMAT_SIMPLE FORMAT_WITH_SPEC LOAD_FAST_LOAD_FAST
        SET_FUNCTION_ATTRIBUTE STORE_FAST_LOAD_FAST STORE_FAST_STORE_FAST TO_BOOL
    """,
    (3, 14): """
        BUILD_INTERPOLATION BUILD_TEMPLATE LOAD_COMMON_CONSTANT LOAD_FAST_BORROW
        LOAD_FAST_BORROW_LOAD_FAST_BORROW LOAD_SMALL_INT LOAD_SPECIAL NOT_TAKEN POP_ITER
    """,
}
"""The opcodes that came with each version of CPython."""

KNOWN = {
    version: frozenset(" ".join(_ADDED[older] for older in _ADDED if older <= version).split())
    for version in _ADDED
}

_WITHOUT_MEANING = frozenset(
    "COPY_FREE_VARS EXTENDED_ARG MAKE_CELL NOP NOT_TAKEN PRECALL RESUME SETUP_ANNOTATIONS".split()
)
_SYNONYMS = {
    **dict.fromkeys(("LOAD_FAST_BORROW", "LOAD_FAST_CHECK"), "LOAD_FAST"),
    **dict.fromkeys(("LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"), "LOAD_DEREF"),
    **dict.fromkeys(("LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"), "LOAD_GLOBAL"),
    **dict.fromkeys(("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"), "JUMP"),
    **{
        f"POP_JUMP_{direction}_IF_{test}": f"POP_JUMP_IF_{test}"
        for direction in ("FORWARD", "BACKWARD")
        for test in ("TRUE", "FALSE", "NONE", "NOT_NONE")
    },
    "BINARY_SLICE": "BINARY_SUBSCR",
    "LOAD_METHOD": "LOAD_ATTR",
    "LOAD_SMALL_INT": "LOAD_CONST",
    "STORE_SLICE": "STORE_SUBSCR",
}
_PAIRS = {
    "LOAD_FAST_BORROW_LOAD_FAST_BORROW": ("LOAD_FAST", "LOAD_FAST"),
    "LOAD_FAST_LOAD_FAST": ("LOAD_FAST", "LOAD_FAST"),
    "STORE_FAST_LOAD_FAST": ("STORE_FAST", "LOAD_FAST"),
    "STORE_FAST_STORE_FAST": ("STORE_FAST", "STORE_FAST"),
}
"""From Python 3.13, one instruction may move two variables."""


class Instruction(NamedTuple):
    name: str
    argument: Any
    """A name, a constant, an operator's symbol, a count, or the offset that it jumps to."""
    offset: int
    line: int | None
    growth: int
    """By how many values the stack grows if the instruction does not jump."""
    growth_on_jump: int | None = None
    """The growth if it jumps. `None` for an instruction that never jumps."""


def why_unreadable(code: CodeType) -> str | None:
    """Why feedline can't tell what `code`, or any code within it, does. `None` if it can."""
    major, minor = sys.version_info[:2]
    if sys.implementation.name != "cpython" or (known := KNOWN.get((major, minor))) is None:
        return f"this version of feedline does not know the bytecode of Python {major}.{minor}"
    for part in nested(code):
        # Every other byte is an opcode, or the 0 that fills an inline cache.
        if unknown := {dis.opname[opcode] for opcode in set(part.co_code[::2]) if opcode} - known:
            return f"it uses the opcode {min(unknown)}, which feedline does not know"
    return None


def nested(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of the functions, classes and comprehensions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def instructions(code: CodeType) -> Iterator[Instruction]:
    """The normalised instructions of readable code: no no-ops, and at most one variable each."""
    for given in dis.get_instructions(code):
        where = given.offset, given.positions.lineno if given.positions else None
        if given.opname in _PAIRS:
            for name, variable in zip(_PAIRS[given.opname], given.argval, strict=True):
                growth = 1 if name == "LOAD_FAST" else -1
                yield Instruction(_load_of(name, variable, code), variable, *where, growth)
        elif given.opname not in _WITHOUT_MEANING:
            name, argument = _SYNONYMS.get(given.opname, given.opname), given.argval
            growth = dis.stack_effect(given.opcode, given.arg, jump=False)
            if name == "BINARY_OP":
                name, argument = "BINARY_SUBSCR" if given.argrepr == "[]" else name, given.argrepr
            elif name == "KW_NAMES":
                argument = code.co_consts[given.arg or 0]
            elif name == "CALL":
                growth = -1 - argument  # Python 3.11 counts a part of this under PRECALL.
            elif name == "RETURN_VALUE":
                growth = -1  # Python 3.14 counts the value as left on the stack.
            jumps = given.opcode in dis.hasjrel
            on_jump = dis.stack_effect(given.opcode, given.arg, jump=True) if jumps else None
            yield Instruction(_load_of(name, argument, code), argument, *where, growth, on_jump)


def _load_of(name: str, variable: Any, code: CodeType) -> str:
    """From Python 3.13, `LOAD_FAST` also loads the cells for a closure, and reads none of them."""
    is_cell = name == "LOAD_FAST" and variable in code.co_cellvars + code.co_freevars
    return "LOAD_CLOSURE" if is_cell else name
