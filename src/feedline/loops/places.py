"""Where a loop keeps what it carries: in variables, attributes and items."""

import ast
import collections
import types
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from feedline.tracing.inspection.attributes import MISSING, Address, address_of, inherited, locate

UNBOUND: Any = type("Unbound", (), {"__repr__": lambda _: "undefined"})()

_CONTAINERS = (dict, list, collections.defaultdict, collections.Counter, collections.OrderedDict)


@dataclass(frozen=True, eq=False)
class AssignmentTarget:
    """An attribute of `owner`, or an item. A local variable is the contents of its cell."""

    owner: Any
    key: Any
    is_item: bool = False

    @property
    def address(self) -> Address:
        return (id(self.owner), self.key) if self.is_item else address_of(self.owner, self.key)

    def get(self) -> Any:
        if self.is_item:
            keys = range(len(self.owner)) if type(self.owner) is list else self.owner
            return self.owner[self.key] if self.key in keys else UNBOUND
        try:
            return getattr(self.owner, self.key)
        except (AttributeError, ValueError):
            return UNBOUND

    def set(self, value: Any) -> None:
        if self.is_item:
            self.owner[self.key] = value
        else:
            setattr(self.owner, self.key, value)


class Scope:
    """Access to a loop's variables, through the closure of a lambda that mentions them all."""

    def __init__(self, probe: Any):
        self.code: types.CodeType = probe.__code__
        self.globals: dict[str, Any] = probe.__globals__
        cells = probe.__closure__ or ()
        self.cells: Mapping[str, Any] = dict(zip(self.code.co_freevars, cells, strict=True))

    def place_of(self, node: ast.AST, varying: Collection[Any] = ()) -> AssignmentTarget | None:
        """What an expression such as `self.stats["n"]` names, if finding that runs no code."""
        if isinstance(node, ast.Name):
            if node.id in self.cells:
                return AssignmentTarget(self.cells[node.id], "cell_contents")
            return AssignmentTarget(self.globals, node.id, is_item=True)
        if not isinstance(node, ast.Attribute | ast.Subscript):
            return None
        if (owner := self.value_of(node.value, varying)) is UNBOUND:
            return None
        if isinstance(node, ast.Attribute):
            is_plain = _is_plain_attribute(owner, node.attr)
            return AssignmentTarget(owner, node.attr) if is_plain else None
        key = self.value_of(node.slice, varying)
        if type(owner) not in _CONTAINERS or type(key) not in (int, str):
            return None
        if type(owner) is list and type(key) is int and key < 0:
            key += len(owner)
        return AssignmentTarget(owner, key, is_item=True)

    def value_of(self, node: ast.AST, varying: Collection[Any] = ()) -> Any:
        """An expression's value, or `UNBOUND` if it depends on a name or address in `varying`."""
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            number = self.value_of(node.operand, varying)
            return -number if type(number) is int else UNBOUND
        place = None if getattr(node, "id", None) in varying else self.place_of(node, varying)
        return UNBOUND if place is None or place.address in varying else place.get()


def _is_plain_attribute(owner: Any, name: str) -> bool:
    """Whether neither getting nor setting an attribute runs any code of the owner's class."""
    kind = type(owner)
    hooks = (inherited(kind, hook) for hook in ("__getattribute__", "__getattr__", "__setattr__"))
    if any(hook is not MISSING and type(hook) is not types.WrapperDescriptorType for hook in hooks):
        return False
    of_class = inherited(kind, name)
    is_computed = locate(owner, name)[1] or inherited(type(of_class), "__set__") is not MISSING
    return not is_computed or type(of_class) is types.MemberDescriptorType
