"""Turns the tree in `features.json` into a description of each leaf, and of how it is stored."""

import dataclasses
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from feedline.base.errors import InvalidArgumentError

Shape = tuple[int | None, ...]
_STRINGS = ("string", "str", "object")


@dataclass(frozen=True)
class Leaf:
    path: tuple[str, ...]
    dtype: Any
    shape: Shape = ()
    """The shape of one item, without the axes of the sequences that it lies in."""
    lengths: Shape = ()
    """The lengths of the sequences that the item lies in, outermost first."""
    encoding: Literal["bytes", "zlib", "image", "audio"] | None = None
    """How an item was made into one string, if it was."""
    optional: bool = False
    classes: int | None = None
    """The number of classes, if the values are class labels."""

    @property
    def key(self) -> str:
        """The leaf's name in a tf.Example."""
        return "/".join(self.path)

    @property
    def stores_shape(self) -> bool:
        """Whether each item's shape is stored beside it, since its size does not tell."""
        return self.encoding in ("bytes", "zlib") and self.shape.count(None) > 1


def leaves_of(root: dict[str, Any], columns: Collection[str] | None = None) -> list[Leaf]:
    """The leaves in the order of their names. `columns` picks among the outermost features."""
    if columns is not None:
        features = root.get("featuresDict", {}).get("features", {})
        if missing := [name for name in columns if name not in features]:
            raise InvalidArgumentError(
                f"There is no feature {missing[0]!r}. The features are {sorted(features)}."
            )
        root = {"featuresDict": {"features": {name: features[name] for name in columns}}}
    leaves = list(_leaves(root, (), ()))
    if not leaves or not leaves[0].path:
        raise InvalidArgumentError("Expected a dict of features, but the dataset has none.")
    return leaves


def left_encoded(leaves: list[Leaf], keys: Collection[str]) -> list[Leaf]:
    """The leaves, with those that `keys` name given as the bytes that are stored."""
    encoded = [x.key for x in leaves if x.dtype is str or (x.encoding and not x.stores_shape)]
    if others := [key for key in keys if key not in encoded]:
        raise InvalidArgumentError(
            f"skip_decoding has {others[0]!r}, but the features that are decoded are {encoded}."
        )
    as_stored: dict[str, Any] = {"dtype": bytes, "shape": (), "encoding": None}
    return [dataclasses.replace(x, **as_stored) if x.key in keys else x for x in leaves]


def _leaves(feature: dict[str, Any], path: tuple[str, ...], lengths: Shape) -> Iterator[Leaf]:
    match feature:
        case {"featuresDict": content}:
            for name, child in sorted(content.get("features", {}).items()):
                yield from _leaves(child, (*path, name), lengths)
        case {"sequence": content}:
            length = _size(content.get("length", -1))
            yield from _leaves(content["feature"], path, (*lengths, length))
        case {"translation": {"variableLanguagesPerExample": True}}:
            for name in ("language", "translation"):
                yield Leaf((*path, name), str, (), (*lengths, None))
        case {"translation": content}:
            yield from (Leaf((*path, x), str, (), lengths) for x in sorted(content["languages"]))
        case {"text": content}:
            yield Leaf(path, str, (), lengths, optional=content.get("optional", False))
        case {"classLabel": content}:
            yield Leaf(path, np.dtype(np.int64), (), lengths, classes=_classes(content))
        case {"image": content}:
            classes = _classes(content["label"]) if "label" in content else None
            yield Leaf(
                path, _dtype(content, path), _shape(content), lengths, "image", False, classes
            )
        case {"video": content}:
            frames, *shape = _shape(content) or (None, None, None, 3)
            yield Leaf(path, _dtype(content, path), tuple(shape), (*lengths, frames), "image")
        case {"tensor": content} | {"audio": content} | {"boundingBox": content}:
            encoding: Any = content.get("encoding", "").lower()
            encoding = "audio" if content.get("lazyDecode") else encoding
            if encoding not in ("", "none", "bytes", "zlib", "audio"):
                raise unsupported(path, f"has the encoding {encoding!r}")
            dtype, optional = _dtype(content, path), content.get("optional", False)
            encoding = None if encoding in ("", "none") else encoding
            yield Leaf(path, dtype, _shape(content), lengths, encoding, optional)
        case _:
            name = feature.get("pythonClassName", "feature of an unknown kind")
            raise unsupported(path, f"is a {name} that only its own code can decode")


def unsupported(path: tuple[str, ...], problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"The feature {'/'.join(path)!r} {problem}, which is not supported. "
        "Name the other features with columns=."
    )


def _size(size: str | int) -> int | None:
    return None if int(size) < 0 else int(size)


def _shape(content: dict[str, Any]) -> Shape:
    return tuple(map(_size, content.get("shape", {}).get("dimensions", ())))


def _classes(content: dict[str, Any]) -> int:
    return int(content.get("numClasses", 0))


def _dtype(content: dict[str, Any], path: tuple[str, ...]) -> Any:
    if (name := content.get("dtype")) in _STRINGS:
        return bytes
    if name not in np.sctypeDict or np.dtype(name).kind not in "biuf":
        raise unsupported(path, f"holds {name}")
    return np.dtype(name)
