"""Mixing each image of a batch, and its label, with the one before it."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from feedline.base import buffers
from feedline.base.arguments import integer
from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data import column
from feedline.data.elements import Array
from feedline.data.spec import TensorSpec, dtype_name
from feedline.functions.distributions import beta_of
from feedline.functions.image.augmenting.augmentation import bounded, require_layout, words
from feedline.functions.image.geometry import image_shape
from feedline.functions.image.packed import for_kernels, from_kernels
from feedline.functions.operation import ColumnOperation, as_array, traceable
from feedline.functions.random import below, random_bits
from feedline.kernels.mixing import mix_with_previous
from feedline.tracing.ir.program import Type


@traceable
def mixup(
    images: Any,
    labels: Any,
    *,
    alpha: float = 1.0,
    num_classes: int | None = None,
    seed: int | None = None,
) -> tuple[Any, Any]:
    """A batch in which each image, and its label, is a weighted mean with the one before it.

    One weight is drawn for the batch, from the beta distribution with both parameters `alpha`.
    `labels` are class ids, which need `num_classes`, or a vector of probabilities for each image.
    They come back as such vectors. The images keep their dtype, and may have any layout.

    >>> import feedline as fl
    >>> rows = fl.Dataset.from_tensor_slices((np.zeros((2, 8, 8, 3), np.uint8), [0, 2]))
    >>> mixed = rows.batch(2).map(lambda x, y: fl.image.mixup(x, y, num_classes=3), seed=0)
    >>> mixed.get_single_element()[1].round(2)
    array([[0.84, 0.  , 0.16],
           [0.16, 0.  , 0.84]], dtype=float32)
    """
    return _MixUp(*_settings(alpha, num_classes)).of(images, labels, seed)


@traceable
def cutmix(
    images: Any,
    labels: Any,
    *,
    alpha: float = 1.0,
    num_classes: int | None = None,
    channels_first: bool | None = None,
    seed: int | None = None,
) -> tuple[Any, Any]:
    """A batch in which each image has a rectangle of the one before it, and its label that share.

    One rectangle is drawn for the batch. Pass `channels_first` for images that are transposed. The
    rest is as for `mixup`.
    """
    return _CutMix(*_settings(alpha, num_classes), channels_first).of(images, labels, seed)


def _settings(alpha: Any, num_classes: Any) -> tuple[float, int | None]:
    if (concentration := bounded("alpha", alpha, 1)[0]) <= 0:
        raise InvalidArgumentError(f"alpha must be above 0, but is {alpha}.")
    return concentration, None if num_classes is None else integer("num_classes", num_classes, 1)


@dataclass(frozen=True)
class _Mix(ColumnOperation):
    """Its leaves are a batch's images, its labels and a key. So a column has several batches."""

    name: ClassVar[str]

    alpha: float
    classes: int | None

    @abstractmethod
    def _mix(self, batches: Array, shares: Array, bits: Array) -> tuple[Array, Array]:
        """The mixed batches, and the share of its own that each image has really kept."""

    def of(self, images: Any, labels: Any, seed: int | None) -> tuple[Any, Any]:
        images, labels = self(as_array(images), as_array(labels), random_bits([], seed))
        return images, labels

    def types(self, *specs: TensorSpec) -> Any:
        images, labels = specs[:2]
        if (rank := len(images.shape or ())) != 4:
            raise InvalidArgumentError(
                f"{self.name} expected a batch of images, with 4 axes, but got {rank}. Call it in "
                "a map after batch, and give grey images an axis for their channel."
            )
        shape, kind = image_shape(self.name, images), self._type_of_labels(labels)
        if len({shape[0], kind.shape[0]} - {None}) > 1:
            raise InvalidArgumentError(
                f"{self.name} got {shape[0]} images, but {kind.shape[0]} labels."
            )
        return Type.of(shape, images.dtype), kind

    def _type_of_labels(self, labels: TensorSpec) -> Type:
        shape, kind = labels.shape or (), "O" if labels.is_text else labels.dtype.kind
        if len(shape) == 1 and kind in "iu":
            if self.classes is None:
                raise InvalidArgumentError(f"{self.name} needs num_classes to mix class ids.")
            return Type.of((shape[0], self.classes), np.dtype(np.float32))
        if len(shape) != 2 or kind not in "biuf":
            raise InvalidTypeError(
                f"{self.name} expected an integer or a vector of numbers for each image, but got "
                f"{dtype_name(labels.dtype)} of shape {shape}. To mix one target, pass "
                "labels[:, None]."
            )
        if len({shape[1], self.classes} - {None}) > 1:
            raise InvalidArgumentError(
                f"num_classes is {self.classes}, but each label has {shape[1]} numbers. Class ids "
                "must have one axis."
            )
        return Type.of(shape, labels.dtype if kind == "f" else np.dtype(np.float32))

    def columns(self, *leaves: Any) -> Any:
        dtype = self.types(*map(column.spec, leaves))[1].dtype
        batches, labels, keys = leaves
        vectors = (self._one_hot(labels) if labels.ndim == 2 else labels).astype(dtype)
        bits, alpha = words(self.name, keys, 3), np.full(len(keys), float(self.alpha))
        results, shares = self._mix(batches, beta_of(bits[:, 0], alpha, alpha), bits[:, 1:])
        own, other = (x.astype(dtype)[:, None, None] for x in (shares, 1 - shares))
        return results, np.roll(vectors, 1, axis=1) * other + vectors * own

    def _one_hot(self, ids: Array) -> Array:
        assert self.classes is not None
        if (wrong := ids[(ids < 0) | (ids >= self.classes)]).size:
            raise InvalidArgumentError(
                f"{self.name} expected class ids from 0 to {self.classes - 1}, but got {wrong[0]}."
            )
        vectors: Array = ids[..., None] == np.arange(self.classes)
        return vectors


class _MixUp(_Mix):
    name = "mixup"

    def _mix(self, batches: Array, shares: Array, bits: Array) -> tuple[Array, Array]:
        values = np.ascontiguousarray(for_kernels(batches))
        values = values.reshape(*batches.shape[:2], math.prod(batches.shape[2:]))
        results = buffers.empty(values.shape, values.dtype)
        for batch, share, result in zip(values, shares, results, strict=True):
            mix_with_previous(batch, np.float32(share), np.float32(1 - share), result)
        return from_kernels(results, batches.dtype).reshape(batches.shape), shares


@dataclass(frozen=True)
class _CutMix(_Mix):
    name = "cutmix"

    channels_first: bool | None

    def types(self, *specs: TensorSpec) -> Any:
        kinds = super().types(*specs)
        require_layout(self.name, kinds[0].shape, self.channels_first)
        return kinds

    def _mix(self, batches: Array, shares: Array, bits: Array) -> tuple[Array, Array]:
        size = np.array(batches.shape[3:] if self.channels_first else batches.shape[2:4])
        centres = below(bits, np.maximum(size, 1))
        reach = (np.sqrt(1 - shares)[:, None] / 2 * size).astype(np.int64)
        starts, stops = np.maximum(centres - reach, 0), np.minimum(centres + reach, size)
        np.copyto(results := buffers.empty(batches.shape, batches.dtype), batches)
        for batch, result, start, stop in zip(batches, results, starts, stops, strict=True):
            box = (*[slice(None)] * bool(self.channels_first), *map(slice, start, stop))
            result[1:, *box], result[:1, *box] = batch[:-1, *box], batch[-1:, *box]
        return results, 1 - (stops - starts).prod(axis=1) / max(size.prod(), 1)
