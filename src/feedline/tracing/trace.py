"""Calls a function once, on tracers, to learn its program."""

import traceback
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.core import nest
from feedline.core.components import call
from feedline.core.elements import to_element
from feedline.core.errors import is_own_file
from feedline.core.signature import Signature
from feedline.core.spec import UNKNOWN_SPEC, DatasetSpec, Spec, TensorSpec, dtype_name, leaf_spec
from feedline.tracing.bytecode import place_in
from feedline.tracing.comparisons import MixedTextError
from feedline.tracing.elementwise import CAST
from feedline.tracing.inner import Given
from feedline.tracing.ir import Form, Graph, Program, Type, UntraceableError, Value, spec_of_type
from feedline.tracing.sandbox import is_installed, is_plain_record
from feedline.tracing.tracer import CapturedArray, Tracer, graph_of, operands_of


def trace(
    function: Callable[..., Any], spec: Spec, signature: Signature | None, *, regular: bool
) -> Program:
    """The program of `function` for elements of `spec`, or an `UntraceableError`."""
    leaves, structure = nest.flatten(spec)
    for kind in structure.kinds():
        if not (kind is tuple or issubclass(kind, dict) or is_plain_record(kind)):
            raise UntraceableError(f"its element is a {kind.__name__}, which has methods")
    inputs = tuple(None if leaf is None else Value(_input_type(leaf)) for leaf in leaves)
    declared = dict(zip(inputs, leaves, strict=True))

    graph = Graph(regular=regular)
    element = structure.build(_argument(graph, *pair) for pair in zip(inputs, leaves, strict=True))
    given = nest.structure_of(element)
    try:
        with np.errstate(all="ignore"):
            result = call(function, element)
            if signature is None:
                results, structure = nest.flatten(result)
            else:
                results, structure = signature.structure.leaves_of(result), signature.structure
            outputs = [_output(graph, leaf) for leaf in results]
        if signature is not None:
            outputs = [
                _conform(graph, *pair) for pair in zip(outputs, signature.leaves, strict=True)
            ]
        if graph.refusal is not None:
            raise graph.refusal
    except MixedTextError:
        raise
    except Exception as error:
        raise UntraceableError(_reason(graph.refusal or error)) from error
    finally:
        # Its traceback leads back here. That cycle would keep every caller's frame alive, and
        # with them an iterator that should close when it is dropped.
        graph.refusal = None
    specs = structure.build(_spec_of_output(output, declared) for output in outputs)
    after, after_structure = nest.flatten(element)
    intact = after_structure == given and all(
        (leaf._value if isinstance(leaf, Tracer) else leaf) is value
        for leaf, value in zip(after, inputs, strict=True)
    )
    return Program(spec, inputs, graph.steps, tuple(outputs), structure, specs, not intact)


def _argument(graph: Graph, value: Value | None, leaf: TensorSpec | None) -> Any:
    if value is None:
        return None
    return Given(Tracer(graph, value)) if isinstance(leaf, DatasetSpec) else Tracer(graph, value)


def _input_type(leaf: TensorSpec) -> Type:
    if isinstance(leaf, DatasetSpec) and leaf.element_spec is not UNKNOWN_SPEC:
        return Type.of((), leaf.dtype)
    if leaf.shape is None:
        raise UntraceableError("the rank of its input is not known")
    if leaf.is_object or (not leaf.is_text and leaf.dtype.kind == "V"):
        raise UntraceableError("its element holds objects")
    return Type.of(leaf.shape, leaf.dtype)._replace(ragged_rank=leaf.ragged_rank)


def _output(graph: Graph, leaf: Any) -> Any:
    if graph_of([leaf]) is not None:
        if isinstance(leaf, list) and not all(
            isinstance(item, Tracer | int | float) for item in leaf
        ):
            raise UntraceableError("it returns a list of more than numbers and arrays")
        return operands_of(graph, [leaf])[0]
    constant = to_element(_plain(leaf))
    spec = leaf_spec(constant)
    if spec is not None and spec.is_object:
        raise UntraceableError(f"it returns a {type(leaf).__name__}")
    return constant


def _plain(constant: Any) -> Any:
    if type(constant) is list:
        return list(map(_plain, constant))
    return np.asarray(constant) if isinstance(constant, CapturedArray) else constant


def _conform(graph: Graph, output: Any, declared: TensorSpec | None) -> Any:
    if not isinstance(output, Value):
        return Signature(declared).conform(output)
    if declared is None or not declared.admits(output.type.shape):
        raise UntraceableError(f"it may not return the declared {declared}")
    if (declared.ragged_rank or 0) != (output.type.ragged_rank or 0):
        raise UntraceableError(f"it does not return the declared {declared}")
    if dtype_name(declared.dtype) == dtype_name(output.type.dtype):
        return output
    return graph.emit(CAST, output, dtype=np.dtype(declared.dtype), form=Form.SCALAR, exact=True)


def _spec_of_output(output: Any, inputs: dict[Value | None, Any]) -> TensorSpec | None:
    if not isinstance(output, Value):
        return leaf_spec(output)
    return inputs[output] if output in inputs else spec_of_type(output.type)


def _reason(error: Exception) -> str:
    reason = str(error) if isinstance(error, UntraceableError) else f"tracing it raised {error!r}"
    places = [
        place_in(frame.f_code, line)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if not (is_installed(frame.f_code) or is_own_file(frame.f_code.co_filename))
    ]
    return f"{reason} ({places[-1]})" if places else reason
