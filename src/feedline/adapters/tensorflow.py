"""`to_tf`: wraps a dataset as a `tf.data.Dataset`."""

import dataclasses
import itertools
from typing import Any

import numpy as np

from feedline.adapters.feed import Feed
from feedline.base.errors import InvalidTypeError
from feedline.base.extras import from_extra
from feedline.data import nest
from feedline.data.delivery import batchable
from feedline.data.elements import Element, preview
from feedline.data.ragged import Ragged
from feedline.data.sparse import Sparse
from feedline.data.spec import UNKNOWN_CARDINALITY, SparseSpec, TensorSpec, dtype_name
from feedline.engine.node import Node
from feedline.ops.passthrough.convert import Convert
from feedline.rewrite.sampling import sampled_spec

with from_extra("tensorflow", "feed TensorFlow"):
    import tensorflow as tf


def to_tf(node: Node) -> Any:
    specs, structure = nest.flatten(sampled_spec(node))
    paths, form = structure.paths(), _with_dicts(structure)

    def convert(element: Element) -> Element:
        return form.build(map(_value, structure.leaves_of(element), specs, paths))

    feed = Feed(Convert(node, lambda: convert, name="to_tf"))
    signature = form.build(map(_spec, specs, paths))
    # A chain starts no epoch before it is read, and Keras makes iterators that it never reads.
    dataset = tf.data.Dataset.from_generator(
        lambda: itertools.chain(feed), output_signature=signature
    )
    # TensorFlow would read ahead unasked. If its thread enters Python during the exit, it hangs.
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    dataset = dataset.with_options(options)
    if node.cardinality == UNKNOWN_CARDINALITY:
        return dataset
    return dataset.apply(tf.data.experimental.assert_cardinality(node.cardinality))


def _with_dicts(structure: nest.Structure) -> nest.Structure:
    """Replace dataclasses with dicts, since TensorFlow does not treat them as nests."""
    kind = dict if dataclasses.is_dataclass(structure.kind) else structure.kind
    return nest.Structure(kind, structure.keys, tuple(map(_with_dicts, structure.children)))


def _spec(spec: TensorSpec | None, path: str) -> Any:
    if spec is None:
        return tf.type_spec_from_value(None)
    if not spec.is_text and spec.dtype.kind in "OMm":
        raise InvalidTypeError(
            f"TensorFlow has no dtype for {path}, which is {dtype_name(spec.dtype)}. "
            "Map it to numbers or text, or leave it out."
        )
    dtype = tf.string if spec.is_text else spec.dtype
    if isinstance(spec, SparseSpec):
        return tf.SparseTensorSpec(spec.shape, dtype)
    if spec.ragged_rank:
        return tf.RaggedTensorSpec(spec.shape, dtype, spec.ragged_rank)
    return tf.TensorSpec(spec.shape, dtype)


def _value(leaf: Any, spec: TensorSpec | None, path: str) -> Any:
    if spec is None:
        return leaf
    if not hasattr(leaf := batchable(leaf), "dtype") and not isinstance(leaf, str | bytes):
        raise InvalidTypeError(
            f"Expected {path} to be {spec}, as in the first element, but got {preview(leaf)}."
        )
    if not spec.is_text and not np.can_cast(leaf.dtype, spec.dtype):
        raise InvalidTypeError(
            f"TensorFlow would make {path} into {spec.dtype}, as it was in the first element, but "
            f"here it is {leaf.dtype}. Declare an output_signature."
        )
    if isinstance(leaf, Ragged):
        values = _value(leaf.values, spec, path)
        return tf.RaggedTensor.from_row_splits(values, leaf.row_splits.astype(np.int64))
    if isinstance(leaf, Sparse):
        return tf.SparseTensor(leaf.indices, _value(leaf.values, spec, path), leaf.dense_shape)
    return tf.convert_to_tensor(leaf, tf.string if spec.is_text else spec.dtype)
