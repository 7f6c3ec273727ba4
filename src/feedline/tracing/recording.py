"""Calls a function on tracers, once for each path through it, to learn its program."""

import contextlib
import functools
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedline.data import nest
from feedline.data.components import call
from feedline.data.elements import to_arrays
from feedline.data.signature import Signature
from feedline.data.spec import (
    UNKNOWN_SPEC,
    DatasetSpec,
    ListSpec,
    Spec,
    TensorSpec,
    dtype_name,
    leaf_spec,
)
from feedline.tracing.inspection.attributes import is_plain_record
from feedline.tracing.inspection.bytecode import is_users_file, place_in
from feedline.tracing.ir.builder import ProgramBuilder, emit, identity
from feedline.tracing.ir.program import (
    Form,
    Program,
    Type,
    UntraceableError,
    Value,
    spec_of_type,
    type_of,
)
from feedline.tracing.list_results import Classes, classes_in, item_classes
from feedline.tracing.primitives.branches import CodePaths, Raises, TooManyPathsError
from feedline.tracing.primitives.comparisons import MixedTypesError
from feedline.tracing.primitives.elementwise import CAST, retyped
from feedline.tracing.primitives.promotion import common_type, converted
from feedline.tracing.tracers.arrays import CapturedArray
from feedline.tracing.tracers.base import (
    Mixed,
    Traced,
    as_type,
    is_traced,
    kind_of,
    operand_of,
    options_of,
    unsealed,
    wrap,
)
from feedline.tracing.tracers.inner_datasets import Inner, WindowInput
from feedline.tracing.tracers.merging import merging
from feedline.tracing.tracers.objects import (
    USES_OBJECTS,
    Untouched,
    is_object,
    outline,
    with_objects_missing,
)


class _Result(NamedTuple):
    structure: nest.Structure
    leaves: list[Any]
    """Operands, or a `Mixed`."""
    lists: list[list[Classes | None]]
    """For each leaf, what `classes_in` gives."""
    changes_input: bool


def trace(
    function: Callable[..., Any],
    spec: Spec,
    signature: Signature | None,
    builder: ProgramBuilder,
    *,
    exhaustive: bool,
) -> Program:
    """Trace `function` on elements of `spec`. Raises `UntraceableError` if that is impossible."""
    variants = list(with_objects_missing(spec))
    program = _record(function, spec, signature, builder, exhaustive)
    for variant, missing in variants:
        twin = ProgramBuilder(
            regular=builder.regular, rewritten=builder.rewritten, merges=builder.merges
        )
        other = _record(function, variant, signature, twin, exhaustive)
        if outline(other, missing) != outline(program, missing):
            raise UntraceableError(USES_OBJECTS)
    return program


def _record(
    function: Callable[..., Any],
    spec: Spec,
    signature: Signature | None,
    builder: ProgramBuilder,
    exhaustive: bool,
) -> Program:
    inputs = inputs_of(spec, objects=True)
    with explaining(builder, function):
        run = functools.partial(_run, function, spec, inputs, signature)
        paths = CodePaths(run, exhaustive=exhaustive)
        outputs = _joined(paths)
        declared = dict(zip(inputs, nest.flatten(spec)[0], strict=True))
        versions = zip(*(result.lists for result in paths.results), strict=True)
        specs = [_spec_of_output(*pair, declared) for pair in zip(outputs, versions, strict=True)]
    structure = paths.results[0].structure
    return Program(
        steps=tuple(builder.path.segments[0]),
        outputs=tuple(outputs),
        input_spec=spec,
        inputs=inputs,
        structure=structure,
        spec=structure.build(specs),
        changes_input=any(result.changes_input for result in paths.results),
        draws=frozenset(builder.draws),
        retypes=builder.retypes,
    )


def inputs_of(spec: Spec, *, objects: bool = False) -> tuple[Value | None, ...]:
    """An input value for each leaf of a spec. A leaf may be an object only with `objects`."""
    leaves, structure = nest.flatten(spec)
    for kind in structure.kinds():
        if not (kind is tuple or issubclass(kind, dict) or is_plain_record(kind)):
            raise UntraceableError(f"its element is a {kind.__name__}, which has methods")
    return tuple(None if leaf is None else Value(_input_type(leaf, objects)) for leaf in leaves)


@contextlib.contextmanager
def explaining(builder: ProgramBuilder, function: Any = None) -> Iterator[None]:
    """Make the builder current. Any error becomes an `UntraceableError` with the user's line."""
    try:
        with builder.as_current():
            yield
        if any(now.tobytes() != before.tobytes() for now, before in builder.viewed):
            raise UntraceableError("it changes an array in place that may share its memory")
    except (MixedTypesError, TooManyPathsError):
        raise
    except Exception as error:
        raise UntraceableError(_reason(error, function)) from error
    finally:
        builder.path.refusal = None


def _run(
    function: Callable[..., Any],
    spec: Spec,
    inputs: Sequence[Value | None],
    signature: Signature | None,
) -> _Result:
    specs, structure = nest.flatten(spec)
    element = structure.build(map(_argument, inputs, specs))
    given = nest.structure_of(element)
    result = unsealed(call(function, element))
    if signature is None:
        leaves, structure = nest.flatten(result)
        # The stand-in of a dataset holds lists only to make arrays of them.
        is_dataset = any(issubclass(kind, Inner) for kind in structure.kinds())
        leaves = [x._held if type(x) is Untouched and not is_dataset else x for x in leaves]
        lists = [[] if is_dataset else classes_in(leaf) for leaf in leaves]
        leaves = [
            x if isinstance(x, Mixed | Value) else _output(x, as_list=not is_dataset)
            for x in leaves
        ]
    else:
        structure = signature.structure
        leaves = list(map(merging(_conformed), structure.leaves_of(result), signature.leaves))
        leaves, lists = list(map(_output, leaves)), [[]] * len(leaves)
    after, after_structure = nest.flatten(element)
    intact = after_structure == given and all(
        _value_of(leaf) is value for leaf, value in zip(after, inputs, strict=True)
    )
    return _Result(structure, leaves, lists, not intact)


def _value_of(leaf: Any) -> Any:
    if type(leaf) is Untouched:
        return leaf._held
    return leaf._value if isinstance(leaf, Traced) else leaf


def _joined(paths: CodePaths[_Result]) -> list[Any]:
    """Merge the paths' outputs, converting each leaf to the type common to all paths."""
    results = paths.results
    if len({result.structure for result in results}) > 1:
        raise UntraceableError("its branches return different structures")
    versions = list(zip(*(result.leaves for result in results), strict=True))
    kinds = list(map(_common_type, versions))
    differing = [index for index, kind in enumerate(kinds) if kind is not None]

    def outputs(path: int) -> list[Any]:
        pairs = ((versions[index][path], kinds[index]) for index in differing)
        return [(as_type if isinstance(x, Mixed) else converted)(x, kind) for x, kind in pairs]

    joined = dict(zip(differing, paths.join([kinds[i] for i in differing], outputs), strict=True))
    leaves = [joined.get(index, same[0]) for index, same in enumerate(versions)]
    return [leaf if isinstance(leaf, Value) else to_arrays(leaf) for leaf in leaves]


def _common_type(versions: Sequence[Any]) -> Any:
    """The common type of a leaf's versions, or `None` if all are the same constant or input."""
    first = versions[0]
    is_computed = isinstance(first, Mixed) or getattr(first, "primitive", None) is not None
    if not is_computed and all(identity(x) == identity(first) for x in versions):
        return None
    if any(version is None for version in versions):
        raise UntraceableError("only some of its branches return None")
    if any(isinstance(x, Value) and x.type.kind == "O" and not x.type.is_text for x in versions):
        raise UntraceableError(USES_OBJECTS)
    options = (option for version in versions for option in options_of(version))
    return common_type([x._value if isinstance(x, Traced) else x for x in options])


def _argument(value: Value | None, leaf: TensorSpec | None) -> Any:
    if value is not None and is_object(leaf):
        return Untouched(value)
    return WindowInput(wrap(value)) if isinstance(leaf, DatasetSpec) else wrap(value)


def _input_type(leaf: TensorSpec, objects: bool) -> Type:
    if objects and is_object(leaf):
        return Type.of(leaf.shape or (), leaf.dtype)
    if isinstance(leaf, DatasetSpec) and leaf.element_spec is not UNKNOWN_SPEC:
        return Type.of((), leaf.dtype)
    if leaf.shape is None:
        raise UntraceableError("the rank of its input is not known")
    if leaf.is_object or (not leaf.is_text and leaf.dtype.kind == "V"):
        raise UntraceableError("its element holds objects")
    kind = Type.of(leaf.shape, leaf.dtype)
    if not isinstance(leaf, ListSpec):
        return kind._replace(ragged_rank=leaf.ragged_rank)
    if len(leaf.items) != 1 or leaf.items == (list,):
        raise UntraceableError("its element holds a list that is nested, or of several types")
    is_pythons = leaf.items[0].__module__ == "builtins"
    return kind._replace(form=Form.LIST if is_pythons else Form.NUMPY_LIST)


def _output(leaf: Any, *, as_list: bool = False) -> Any:
    if as_list and isinstance(leaf, Traced) and (kind := kind_of(leaf)).is_list:
        # Unlike `operand_of`, this leaves the dtype of an empty list open.
        return retyped(leaf._value, kind._replace(form=Form.ARRAY))
    if is_traced(leaf):
        operand = operand_of(leaf)
        if isinstance(leaf, list) and type_of(operand).kind == "f" and not _has_floats(operand):
            raise UntraceableError("it returns a list of integers that no one type holds")
        return operand
    leaf = _plain(unsealed(leaf))
    spec = leaf_spec(constant := to_arrays(leaf))
    if spec is not None and (spec.is_object or spec.ragged_rank is not None):
        raise UntraceableError(f"it returns a {type(leaf).__name__}")
    return leaf if type(leaf) in (int, float) else constant  # These stay weakly typed.


def _has_floats(stacked: Any) -> bool:
    items = stacked.operands if isinstance(stacked, Value) else [stacked]
    return any(type_of(item).kind == "f" for item in items)


def _plain(constant: Any) -> Any:
    if type(constant) is list:
        return list(map(_plain, constant))
    return np.asarray(constant) if isinstance(constant, CapturedArray) else constant


def _conformed(leaf: Any, declared: TensorSpec | None) -> Any:
    if not isinstance(output := _output(leaf), Value):
        return Signature(declared).conform(output)
    if declared is None or not declared.admits(output.type.shape):
        raise UntraceableError(f"it may not return the declared {declared}")
    if (declared.ragged_rank or 0) != (output.type.ragged_rank or 0):
        raise UntraceableError(f"it does not return the declared {declared}")
    if dtype_name(declared.dtype) == dtype_name(output.type.dtype):
        return wrap(output)
    return wrap(emit(CAST, output, dtype=np.dtype(declared.dtype), form=Form.SCALAR, exact=True))


def _spec_of_output(
    output: Any, lists: Sequence[list[Classes | None]], inputs: dict[Value | None, Any]
) -> TensorSpec | None:
    if not isinstance(output, Value):
        spec = leaf_spec(output)
    else:
        spec = inputs[output] if output in inputs else spec_of_type(output.type)
    if spec is None or (items := item_classes([x for y in lists for x in y], spec.dtype)) is None:
        return spec
    if None in (spec.shape or ())[1:]:
        raise UntraceableError("it returns a list of arrays that may differ in shape")
    return ListSpec(spec.shape, spec.dtype, items)


def _reason(error: Exception, function: Any) -> str:
    reason = str(error) if isinstance(error, UntraceableError) else f"tracing it raised {error!r}"
    reason = "it raises for every element" if isinstance(error, Raises) else reason
    lines = [(frame.f_code, line) for frame, line in traceback.walk_tb(error.__traceback__)]
    places = [
        place_in(code, line)
        for code, line in [(getattr(function, "__code__", None), 0), *lines]
        if code and is_users_file(code.co_filename)
    ]
    return f"{reason} ({places[-1]})" if places else reason
