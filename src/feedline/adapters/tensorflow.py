"""`to_tf`: wraps a dataset as a `tf.data.Dataset`."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from feedline.adapters.feed import Feed
from feedline.adapters.shares import is_shared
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
    convert, signature = conversion(node)
    dataset = from_passes(Feed(Convert(node, lambda: convert, name="to_tf")), signature)
    if is_shared(node):
        # A strategy would shard it a second time, and most rows would reach no worker.
        options = tf.data.Options()
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
        dataset = dataset.with_options(options)
    if node.cardinality == UNKNOWN_CARDINALITY:
        return dataset
    return dataset.apply(tf.data.experimental.assert_cardinality(node.cardinality))


def conversion(node: Node) -> tuple[Callable[[Element], Element], Any]:
    """A function that makes a plan's elements into TensorFlow's values, and their signature."""
    specs, structure = nest.flatten(sampled_spec(node))
    paths, form = structure.paths(), _with_dicts(structure)

    def convert(element: Element) -> Element:
        return form.build(map(_value, structure.leaves_of(element), specs, paths))

    return convert, form.build(map(_spec, specs, paths))


def from_passes(
    passes: Iterable[Element], signature: Any, convert: Callable[[Element], Element] = lambda x: x
) -> Any:
    """A `tf.data.Dataset`, each of whose iterators is one loop over `passes`."""
    # A chain starts no epoch before it is read, and Keras makes iterators that it never reads.
    dataset = tf.data.Dataset.from_generator(
        lambda: map(convert, itertools.chain(passes)), output_signature=signature
    )
    # TensorFlow would read ahead unasked. If its thread enters Python during the exit, it hangs.
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    return dataset.with_options(options)


def split_batches(dataset: Any, count: int) -> Any:
    """Cut each batch into `count` consecutive ones, whose sizes differ by at most a row."""

    def pieces(*components: Any) -> Any:
        batch = components if isinstance(dataset.element_spec, tuple) else components[0]
        first = next(leaf for leaf in tf.nest.flatten(batch) if leaf is not None)
        size = tf.cast(tf.shape(first)[0], tf.int64)

        def piece(index: Any) -> Any:
            rows = slice(size * index // count, size * (index + 1) // count)
            return tf.nest.map_structure(lambda x: x if x is None else x[rows], batch)

        return tf.data.Dataset.range(count).map(piece)

    return dataset if count == 1 else dataset.flat_map(pieces)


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
