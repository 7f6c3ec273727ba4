"""Finds what a function that is not traced draws from, and what it may change."""

import dataclasses
import types
from collections.abc import Iterable
from typing import Any

import numpy as np

from feedline.base.errors import is_own_file
from feedline.data.components import name_of
from feedline.engine.handle import Handle
from feedline.tracing.inspection import hidden_state as known
from feedline.tracing.inspection import libraries
from feedline.tracing.inspection.attributes import (
    CONSTANTS,
    MISSING,
    Address,
    address_of,
    attribute,
    inherited,
    is_constant,
    memory_of,
    variables_of,
)
from feedline.tracing.inspection.bytecode import (
    MUTATORS,
    is_installed,
    is_users_file,
    names_in,
    place_in,
)
from feedline.tracing.inspection.call_frames import (
    UNKNOWN,
    Arguments,
    Candidates,
    Closure,
    NewObject,
    Option,
    derived,
)
from feedline.tracing.inspection.findings import Effect, Finding, most_severe
from feedline.tracing.inspection.following import AbstractInterpreter, class_of, imported
from feedline.tracing.inspection.instructions import why_unreadable
from feedline.tracing.inspection.libraries import is_given
from feedline.tracing.rules import library

_MAX_DEPTH = 40
_MAX_LIBRARY_DEPTH = 8
_MAX_LIBRARY_CALLS = 300
_WRITING_METHODS = MUTATORS | {"move_to_end", "partition", "resize", "subtract"}
_INSPECTING = {id(f) for f in (callable, hasattr, id, isinstance, print, repr, str, type)}
_READING = {id(f) for f in (iter, next)}


@dataclasses.dataclass(eq=False)
class _Generator(NewObject):
    """A random number generator that the function makes."""

    unseeded: Finding | None


class Effects(AbstractInterpreter):
    """What calling a function may do, apart from giving its result.

    The function gets `count` arguments, or more unless `is_exact`. Only with `in_libraries`, which
    takes longer, is the code of installed packages followed, and then just for random draws.
    """

    def __init__(
        self, function: Any, count: int = 0, *, is_exact: bool = False, in_libraries: bool = True
    ):
        super().__init__()
        self.changed: dict[Address, str] = {}
        """The addresses that the function may write to, each with its name in the user's code."""
        self.reaches_keyed_draws = False
        """Whether the function may call `fl.random` or another of feedline's random functions."""
        self.private_generators: list[tuple[Any, Finding]] = []
        """The existing generators, global ones aside, that the function draws from."""
        self._finding: Finding | None = None
        self._besides_generators: Finding | None = None
        self._library_calls = _MAX_LIBRARY_CALLS if in_libraries else 0
        self._escaped: set[tuple[int, bool]] = set()
        self._generators: list[_Generator] = []
        self._seeds: list[tuple[Option, Finding]] = []
        """Each seed, and the finding that applies if the function changes the seed's source."""
        self._written: set[Address] = set()

        root = Option(function, name_of(function))
        arguments = Arguments([[UNKNOWN]] * count, {}, [] if is_exact else [UNKNOWN])
        # A result is used too: it may be an iterator, or an object to iterate over.
        self.escape(self.call([root], arguments) if callable(function) else [root])

    @property
    def finding(self) -> Finding | None:
        """The first draw, or else the first write, or `None` if the analysis found neither."""
        return most_severe(self._finding, self.finding_besides_generators)

    @property
    def finding_besides_generators(self) -> Finding | None:
        """As `finding`, without the draws from global generators and `private_generators`."""
        unseeded = (generator.unseeded for generator in self._generators)
        counted = (found for seed, found in self._seeds if seed.origins & self._written)
        return most_severe(self._besides_generators, *unseeded, *counted)

    def call_other(self, callee: Option, arguments: Arguments) -> Candidates | None:
        value, name = callee.value, callee.label.rpartition(".")[2]
        if type(value) is _Generator:
            return self._call_generator(callee, name, arguments)
        if value is MISSING or not (callable(value) or issubclass(type(value), NewObject)):
            if value is MISSING and libraries.method_draws(name, arguments):
                is_global = libraries.method_uses_global_generator(name)
                (self._draw_from if is_global else self._draw)(callee.label.lstrip("."))
            return self._call_opaque(arguments)
        if known.uses_generator(value):
            if not is_given(arguments.keywords.get("generator")):
                self._draw_from(callee.label, getattr(value, "__self__", None))
            return self._call_opaque(arguments)
        if known.asks_the_system(value, has_arguments=bool(arguments.positional)):
            self._draw(callee.label, is_random=False)
            return [UNKNOWN]
        if known.makes_generator(value):
            return self._make_generator(callee, arguments)
        if libraries.seeds_itself(value):
            return self._make_transform(callee, arguments)
        if type(value) is types.FunctionType:
            return self._call_function(callee, arguments)
        if type(value) is types.MethodType:
            return None
        return self._call_object(callee, arguments)

    def escape(self, options: Iterable[Option], *, may_change: bool = False) -> None:
        for option in list(options):
            value, kind = option.value, type(option.value)
            if value is MISSING or kind in CONSTANTS:
                continue
            if may_change:
                self.change(option, ..., is_assigned=False)
            if (key := (id(value), may_change)) in self._escaped:
                continue
            self._escaped.add(key)
            self._kept.append(value)
            if known.is_generator(value):
                self._draw_from(option.label, value)
            elif issubclass(kind, Handle):
                self._read_dataset(option)
            elif kind is not _Generator and not issubclass(kind, type | np.ndarray):
                self.escape(self._parts_of(option), may_change=may_change)
                if kind is Closure or inherited(class_of(value), "__call__") is not MISSING:
                    self.escape(self.call([option], Arguments(others=[UNKNOWN])))

    def touch(self, owner: Option, method: str) -> Candidates | None:
        value, label = owner.value, f"{owner.label}.{method}".rstrip(".")
        if value is MISSING or type(value) in (_Generator, *CONSTANTS):
            made = value if type(value) is _Generator else MISSING
            return [owner._replace(value=made, label=label)]
        if type(value) is not types.ModuleType and known.is_generator(value):
            self._draw_from(label, value)
            return [UNKNOWN]
        if known.is_stream(value, method):
            self._draw(label, is_random=False)
        elif not method and issubclass(type(value), Handle):
            self._read_dataset(owner)
        elif not method and "torch.DataLoader" in known.ancestors(type(value)):
            self.escape(self._parts_of(owner))
        is_container = issubclass(type(value), known.CONTAINERS) or known.is_queue(value)
        if is_container and (method in _WRITING_METHODS or method.endswith("_update")):
            self.change(owner, ...)
        return None

    def change(self, target: Option, key: Any, *, is_assigned: bool = True) -> None:
        value = target.value
        if value is MISSING or issubclass(type(value), NewObject) or is_constant(value):
            return
        addresses = {address_of(value, key), (id(value), key)}
        if issubclass(type(value), np.ndarray):
            addresses.add(memory_of(value))
        self.changed.update(dict.fromkeys(addresses - self.changed.keys(), target.label))
        if is_assigned and target.is_exact and not self._is_in_library:
            self._written |= addresses
            is_variable = type(value) in (dict, types.CellType) and key is not ...
            verb = "assigns to" if is_variable else "changes"
            self._find(Effect.WRITES, f"it {verb} {target.label}")

    def assign(self, address: Address, options: Candidates) -> None:
        # A generator that is created on first use and stored keeps its state between calls.
        is_kept = address in self._written and not self.is_certain
        if is_kept and any(type(option.value) is _Generator for option in options):
            self._draw(self.changed[address] + f".{address[1]}" * self._is_at("STORE_ATTR"))
        super().assign(address, options)

    def _call_function(self, callee: Option, arguments: Arguments) -> Candidates | None:
        function = callee.value
        file = function.__code__.co_filename
        if is_own_file(file):
            self.reaches_keyed_draws |= known.has_keyed_draws(function)
        elif len(self.frames) < _MAX_DEPTH and (
            not is_installed(file) or self._may_enter(function)
        ):
            self._library_calls -= is_installed(file)
            if not why_unreadable(function.__code__):
                return None
            self._guess_by_names(function, arguments)
        elif libraries.function_draws(function, arguments):
            is_global = libraries.function_uses_global_generator(function)
            (self._draw_from if is_global else self._draw)(callee.label)
        elif function.__qualname__ == "Module._wrapped_call_impl" and arguments.positional:
            return self._call_torch_module(arguments)
        return self._call_wrapped(callee, arguments)

    def _call_object(self, callee: Option, arguments: Arguments) -> Candidates | None:
        """A call of a class, of a function that is written in C, or of any other object."""
        value, given = callee.value, arguments.positional
        if id(value) in _INSPECTING:
            return [Option(class_of(x.value)) for x in arguments] if value is type else [UNKNOWN]
        if value is len:
            return derived(x for one in arguments for x in self.call_special(one, "__len__"))
        if value is super and self.frames:
            return self.super_of(arguments)
        if value is getattr and len(given) > 1:
            names = [x.value for x in given[1] if type(x.value) is str]
            found = [x for one in given[0] for name in names for x in self.attribute(one, name)]
            if len(names) == len(given[1]):
                return found + [x for default in given[2:] for x in default]
        if value is __import__:
            return [module for x in _texts(arguments) for module in imported(x.value)] or [UNKNOWN]
        if value is np.datetime64 and any(x.value in ("now", "today") for x in _texts(arguments)):
            self._find(Effect.DRAWS, "it reads the clock")
        owner = value.__self__ if type(value) is types.BuiltinMethodType else None
        if issubclass(type(owner), known.CONTAINERS):
            label = callee.label.rpartition(".")[0] or callee.label
            self.touch(container := callee._replace(value=owner, label=label), value.__name__)
            return derived([*self._call_opaque(arguments), *self.items(container, [UNKNOWN])])
        if known.short_name(value) == "torch.DataLoader":
            shuffles = any(x.value is not False for x in arguments.keywords.get("shuffle", ()))
            if shuffles and not is_given(arguments.keywords.get("generator")):
                self._draw_from(callee.label)
            return self._call_opaque(arguments)
        if issubclass(type(value), type):
            members = (x for base in value.__mro__ for x in vars(base).values())
            if any(_is_users(x) or self._may_enter(x) for x in members):
                return None
        elif type(value) is not Closure and _has_python_call(value):
            return self._call_own_record(callee, arguments)
        is_reader = id(value) in _READING or library.stand_in(value) is not None
        return self._call_wrapped(callee, arguments, may_change=not is_reader)

    def _call_own_record(self, callee: Option, arguments: Arguments) -> Candidates | None:
        """feedline's callable records, such as a `Wrapper`, call the functions that they hold."""
        if not _is_ours(class_of(callee.value)):
            return None
        self.escape(self._parts_of(callee))
        return self._call_opaque(arguments, may_change=False)

    def _call_torch_module(self, arguments: Arguments) -> Candidates:
        """A model in evaluation mode draws nothing, whatever its code does for training."""
        modules, *rest = arguments.positional
        given = Arguments(rest, arguments.keywords, arguments.others)
        results = self._call_opaque(given)
        for module in modules:
            forward = self.attribute(module, "forward")
            kinds = known.ancestors(class_of(module.value))
            is_fixed = libraries.is_model_in_evaluation(module.value)
            if "torch.Sequential" in kinds:
                layers = self.attribute(module, "_modules")
                results += self.call([x for one in layers for x in _contents(one)], given)
            if "torch._DropoutNd" in kinds and not is_fixed:
                self._draw_from(module.label)
            if not is_fixed or any(_is_users(getattr(x.value, "__func__", None)) for x in forward):
                results += self.call(forward, given)
        return results

    def _call_wrapped(
        self, callee: Option, arguments: Arguments, *, may_change: bool = True
    ) -> Candidates:
        """Call a function that is not followed. If it wraps another function, follow that one."""
        if (wrapped := attribute(callee.value, "__wrapped__")) is not MISSING:
            return derived(self.call([callee._replace(value=wrapped)], arguments))
        if type(callee.value) is types.FunctionType:
            may_change &= library.stand_in(callee.value) is None
        is_ufunc = type(callee.value) is np.ufunc
        outputs = arguments.positional[callee.value.nin :] if is_ufunc else []
        for options in (*outputs, arguments.keywords.get("out", [])):
            self.escape(options, may_change=True)
        return self._call_opaque(arguments, may_change=may_change)

    def _call_opaque(self, arguments: Arguments, *, may_change: bool = True) -> Candidates:
        self.escape(arguments, may_change=may_change)
        return derived([*arguments, *(x for one in arguments for x in _contents(one))])

    def _make_generator(self, callee: Option, arguments: Arguments) -> Candidates:
        self.escape(arguments)
        # PyTorch gives each new generator the same seed.
        is_torch = known.short_name(callee.value) == "torch.Generator"
        is_seeded = is_torch or is_given(list(arguments))
        generator = _Generator(None)
        if not self._is_in_library:
            self._generators.append(generator)
            self._seed(generator, callee.label, arguments, is_seeded)
        return [Option(generator, callee.label)]

    def _make_transform(self, callee: Option, arguments: Arguments) -> Candidates:
        """A new albumentations transform counts as a generator, until a `Compose` reseeds it."""
        for part in arguments:
            if type(part.value) is _Generator:
                part.value.unseeded = None
        self.escape(arguments)
        self._generators.append(generator := _Generator(None))
        seed = arguments.keywords.get("seed", [])
        self._seed(generator, callee.label, Arguments([seed]), is_given(seed))
        return [Option(generator, callee.label)]

    def _call_generator(self, callee: Option, method: str, arguments: Arguments) -> Candidates:
        if method in ("seed", "manual_seed"):
            self._seed(callee.value, callee.label, arguments, is_given(list(arguments)))
        results = self._call_opaque(arguments)
        return [callee] if method in ("manual_seed", "jumped") else results

    def _seed(self, generator: _Generator, label: str, seeds: Arguments, is_seeded: bool) -> None:
        place = self._place
        unseeded = Finding.at(place, Effect.DRAWS, f"it draws from {label}")
        generator.unseeded = None if is_seeded else unseeded
        counted = Finding.at(place, Effect.DRAWS, f"it seeds {label} with a value that it changes")
        self._seeds += [(seed, counted) for seed in seeds]

    def _read_dataset(self, dataset: Option) -> None:
        if (node := (variables_of(dataset.value) or {}).get("_node")) is not None:
            states = (stage.external_state() for stage in node.walk())
            if state := next((state for state in states if state and state.draws), None):
                self._find(Effect.DRAWS, f"it reads {dataset.label}, in which {state.reason}")

    def _parts_of(self, option: Option) -> Candidates:
        """The objects that unknown code could reach by iterating over or indexing this object."""
        value, kind = option.value, type(option.value)
        parts: list[Any] = []
        if "torch.DataLoader" in known.ancestors(kind):
            parts = [attribute(value, name) for name in ("sampler", "dataset", "collate_fn")]
        elif _is_own_record(kind):
            parts = [attribute(value, field.name) for field in dataclasses.fields(kind)]
        if parts:
            return [option._replace(value=part) for part in parts]
        if "torch.RandomSampler" in known.ancestors(kind):
            self._draw_from(option.label, attribute(value, "generator"))
        return [*self.items(option), *self.call_special(option, "__getitem__", "__array__")]

    def _guess_by_names(self, function: Any, arguments: Arguments) -> None:
        """The fallback for unreadable bytecode: assume the worst that the code's names allow."""
        place = place_in(function.__code__, None)
        roots = function, *(option.value for option in arguments)
        for name, value in known.reachable_by_name(roots, is_users_file):
            if type(value) is types.FunctionType and is_own_file(value.__code__.co_filename):
                self.reaches_keyed_draws |= known.has_keyed_draws(value)
            used = names_in(value.__code__) if _is_users(value) else []
            sources = [x for x in used if x in libraries.DRAWING_METHODS]
            sources += [name] if known.is_source(value) else []
            if sources:
                reason = f"it may draw from {sources[0]}, and {why_unreadable(function.__code__)}"
                self._find(Effect.DRAWS, reason, place)

    def _may_enter(self, function: Any) -> bool:
        """Whether to follow a function of an installed package."""
        if type(function) is not types.FunctionType or not self._library_calls:
            return False
        if libraries.is_opaque(function):
            return False
        if sum(is_installed(frame.code) for frame in self.frames) >= _MAX_LIBRARY_DEPTH:
            return False
        return not why_unreadable(function.__code__)

    @property
    def _is_in_library(self) -> bool:
        return bool(self.frames) and is_installed(self.frames[-1].code)

    @property
    def _place(self) -> str:
        return place_in(self.frames[-1].code, self.step.line) if self.step else ""

    def _is_at(self, name: str) -> bool:
        return self.step is not None and self.step.name == name

    def _draw(self, label: str, *, is_random: bool = True) -> None:
        """Record a draw. A library's reads of clocks and streams, as for logs, don't count."""
        if is_random or not self._is_in_library:
            self._find(Effect.DRAWS, f"it draws from {label}")

    def _draw_from(self, label: str, generator: Any = None) -> None:
        """Record a draw from an existing generator, which by default is a global one."""
        finding = Finding.at(self._place, Effect.DRAWS, f"it draws from {label}")
        self._finding = most_severe(self._finding, finding)
        if known.is_private_generator(generator):
            self.private_generators.append((generator, finding))

    def _find(self, effect: Effect, reason: str, place: str | None = None) -> None:
        finding = Finding.at(self._place if place is None else place, effect, reason)
        self._besides_generators = most_severe(self._besides_generators, finding)
        self._finding = most_severe(self._finding, finding)


def _contents(option: Option) -> Candidates:
    return [option._replace(value=item) for item in known.contents_of(option.value)]


def _texts(arguments: Arguments) -> Candidates:
    return [option for option in arguments if type(option.value) is str]


def _is_own_record(cls: type) -> bool:
    is_own = _is_ours(cls) and not issubclass(cls, NewObject)
    return is_own and dataclasses.is_dataclass(cls)


def _is_users(function: Any) -> bool:
    return type(function) is types.FunctionType and is_users_file(function.__code__.co_filename)


def _has_python_call(value: Any) -> bool:
    return type(inherited(class_of(value), "__call__")) is types.FunctionType


def _is_ours(cls: type) -> bool:
    """A class that `type()` has made under `exec` may have no module."""
    return getattr(cls, "__module__", "").startswith("feedline.")
