"""Makes a function of a loop's body, from the element and its variables to their new values.

It is only ever traced. A branch that leaves the loop, or can't be traced, becomes a `raise`: the
turns that take it are left to Python.
"""

import ast
import copy
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from feedline.compiling.stepping import Step, Stepper, is_number
from feedline.data import nest
from feedline.iteration.forwarding import LoopBody
from feedline.loops.liveness import assigned_names, stores, temporaries
from feedline.loops.places import UNBOUND, AssignmentTarget, Scope
from feedline.loops.verifying import are_alike
from feedline.tracing.inspection.attributes import Address
from feedline.tracing.inspection.bytecode import place_in
from feedline.tracing.inspection.source import compiled, keep_definition, parsed_at
from feedline.tracing.ir.builder import refuse
from feedline.tracing.ir.program import UntraceableError
from feedline.tracing.sandbox import Sandbox

_TEMPLATE = """
def turn(__element__, __variables__):
    [{names}] = __variables__
    for __target__ in (__element__,):
        pass
    return [{names}]
"""
_UNFOLLOWED = (
    *(ast.Yield, ast.YieldFrom, ast.Await, ast.Delete, ast.Global, ast.Nonlocal),
    *(ast.FunctionDef, ast.Import, ast.ImportFrom, ast.ClassDef, ast.Return, ast.Match),
)


class Body(LoopBody):
    """The body of a `for`, with the values that its variables have now."""

    def __init__(self, loop: ast.For, scope: Scope, *, strict: bool):
        self._scope, self._strict = scope, strict
        self._loop = loop = copy.deepcopy(loop)
        self._varying: set[Any] = assigned_names(loop.target, *loop.body)
        self._temporaries = temporaries(loop)
        self._left: list[int] = []
        """The first line of each untraceable branch that is left to Python, exits aside."""
        if not all(isinstance(node, ast.Name) for node in stores(loop.target)):
            raise UntraceableError("its target is more than names")

        loop.body = self._without_exits(loop.body, breaks_leave=True)
        if self._obstacle(loop.body):
            self._leave_branches(loop.body)
            if obstacle := self._obstacle(loop.body):
                raise UntraceableError(obstacle)
        self._function, self._places = self._function_of(loop.body)
        self._structure = nest.structure_of(self._values())
        lines = ", ".join(map(str, sorted(self._left)))
        self.remark = f", but for the turns that reach line {lines}" if lines else ""

    def read(self) -> list[Any] | None:
        values = self._values()
        leaves, structure = nest.flatten(values)
        return leaves if structure == self._structure and all(map(_is_carried, values)) else None

    def write(self, leaves: list[Any]) -> None:
        for place, value in zip(self._places, self._structure.build(leaves), strict=True):
            if place.get() is not value:
                place.set(value)

    def step(self, sandboxed: Callable[[Any], Any]) -> Step:
        function = sandboxed(self._function)

        def step(element: Any, leaves: list[Any]) -> list[Any]:
            results = function(element, self._structure.build(leaves))
            leaves, structure = nest.flatten(tuple(results))
            if structure != self._structure:
                refuse("a variable changes structure")
            return leaves

        return step

    def check(self, stepper: Stepper, sandboxes: Sequence[Sandbox]) -> None:
        (sandbox,), leaves = sandboxes, nest.flatten(self._values())[0]
        own = [self._scope.place_of(ast.Name(name)) for name in self._temporaries]
        for place in filter(None, (*self._places, *own)):
            if not sandbox.reached.isdisjoint([place.address, (place.address[0], ...)]):
                raise UntraceableError("it reaches one of its variables under a second name")
        for index, (variable, leaf) in enumerate(zip(stepper.variables, leaves, strict=True)):
            others = [*sandbox.arrays, *leaves[:index], *leaves[index + 1 :]]
            is_shared = any(np.may_share_memory(leaf, x) for x in others if type(x) is np.ndarray)
            if variable.is_changed_in_place and (is_shared or not leaf.flags.writeable):
                raise UntraceableError("it changes an array in place that has another name")
            examples = [kind.zeros() if kind.rank else kind.example() for kind in variable.kinds]
            if self._strict and not all(are_alike(a, b) for a in examples for b in examples):
                raise UntraceableError("a variable may change its type, which strict looks for")

    def _values(self) -> tuple[Any, ...]:
        return tuple(place.get() for place in self._places)

    def _without_exits(self, statements: list[ast.stmt], *, breaks_leave: bool) -> list[ast.stmt]:
        """Replace each block of statements that leaves the loop with a `raise`."""
        exits = (ast.Return, ast.Raise, ast.Break) if breaks_leave else (ast.Return, ast.Raise)
        if any(type(node) in exits for node in statements):
            return _leaving(statements)
        for node in statements:
            if isinstance(node, ast.If | ast.For | ast.While):
                is_ours = breaks_leave and isinstance(node, ast.If)
                node.body = self._without_exits(node.body, breaks_leave=is_ours)
                node.orelse = self._without_exits(node.orelse, breaks_leave=breaks_leave)
        return statements

    def _leave_branches(self, statements: list[ast.stmt]) -> None:
        """Leave the innermost branches that can't be traced to Python."""
        for node in statements:
            for branch in (node.body, node.orelse) if isinstance(node, ast.If | ast.For) else ():
                self._leave_branches(branch)
                if isinstance(node, ast.If) and branch and self._obstacle(branch):
                    self._left.append(branch[0].lineno)
                    branch[:] = _leaving(branch)

    def _obstacle(self, statements: list[ast.stmt]) -> str | None:
        """Why some statements of the body can't be traced, as far as that shows without trying."""
        for node in (part for statement in statements for part in ast.walk(statement)):
            if isinstance(node, _UNFOLLOWED):
                return self._at(f"it uses {ast.unparse(node).split()[0].strip('(')}", node)
        try:
            finding = Sandbox(self._function_of(statements)[0]).finding
        except UntraceableError as error:
            return str(error)
        return finding and finding.reason

    def _function_of(self, statements: list[ast.stmt]) -> tuple[Any, list[AssignmentTarget]]:
        """The statements as a function, and the places that it takes as its variables."""
        statements, scope = copy.deepcopy(statements), self._scope
        targets = list(stores(*statements))
        self._varying |= {x.address for x in map(scope.place_of, targets) if x is not None}
        places = {x.address: x for x in map(self._place_written, targets) if x is not None}
        renaming = _Renaming(scope, self._varying, places)
        body = list(map(renaming.visit, statements))
        (tree,) = parsed_at(_TEMPLATE.format(names=", ".join(renaming.names.values())), self._loop)
        tree.body[1].target, tree.body[1].body = self._loop.target, body
        # Tried alone, a branch does not assign all the temporaries.
        tree.args.kwonlyargs = [ast.arg(name) for name in sorted(self._temporaries)]
        tree.args.kw_defaults = [None] * len(self._temporaries)

        code = compiled(tree, scope.code)
        cells = tuple(scope.cells[name] for name in code.co_freevars)
        function = types.FunctionType(code, scope.globals, None, None, cells)
        function.__kwdefaults__ = dict.fromkeys(self._temporaries)
        keep_definition(function, tree)
        return function, [places[address] for address in renaming.names]

    def _place_written(self, node: ast.expr) -> AssignmentTarget | None:
        """The variable that an assignment changes. `None` for a temporary."""
        root, scope = node, self._scope
        while isinstance(root, ast.Attribute | ast.Subscript):
            root = root.value
        if (name := getattr(root, "id", None)) in self._temporaries:
            return None
        target: Any = root if name in self._varying else node
        while isinstance(target, ast.Subscript) and not scope.place_of(target, self._varying):
            target = target.value  # A part of an array, perhaps.
        place = scope.place_of(target, self._varying)
        value = UNBOUND if place is None else place.get()
        if not _is_carried(value) or (target is not node and type(value) is not np.ndarray):
            reason = f"it assigns to {ast.unparse(node)}, which holds no plain number"
            raise UntraceableError(self._at(reason, node))
        return place

    def _at(self, reason: str, node: Any) -> str:
        return f"{reason} ({place_in(self._scope.code, node.lineno)})"


class _Renaming(ast.NodeTransformer):
    """Puts a plain name in the place of each expression that names a variable."""

    def __init__(self, scope: Scope, varying: set[Any], places: dict[Address, AssignmentTarget]):
        self._scope, self._varying, self._places = scope, varying, places
        self._containers = {id(place.owner) for place in places.values() if place.is_item}
        self.names: dict[Address, str] = {}

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Lambda) or hasattr(node, "generators"):
            return self._within_scope(node)
        if (place := self._scope.place_of(node, self._varying)) is None:
            return self.generic_visit(node)
        # The container itself stays out of the trace, so its other numbers are variables too.
        is_neighbour = isinstance(node, ast.Subscript) and id(place.owner) in self._containers
        if is_neighbour and _is_carried(place.get()):
            self._places.setdefault(place.address, place)
        if place.address not in self._places:
            return self.generic_visit(node)
        name = self.names.setdefault(place.address, f"__variable{len(self.names)}__")
        return ast.copy_location(ast.Name(name, node.ctx), node)  # type: ignore[attr-defined]

    def _within_scope(self, node: Any) -> Any:
        """Visit a lambda or comprehension, unless one of its names shadows a name of the loop's."""
        own = assigned_names(*(x.target for x in getattr(node, "generators", ())))
        own |= {x.arg for x in ast.walk(node) if isinstance(x, ast.arg)}
        hides = any(self._scope.value_of(ast.Name(name)) is not UNBOUND for name in own)
        return node if hides else self.generic_visit(node)


def _is_carried(value: Any) -> bool:
    return all(map(_is_carried, value)) if type(value) is tuple else is_number(value)


def _leaving(statements: list[ast.stmt]) -> list[ast.stmt]:
    return parsed_at("raise Exception", statements[0])
