"""Lossless JSON encoding of elements, for the few states that hold values, as `scan`'s does."""

import base64
import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from feedline.base.errors import CheckpointError, InvalidArgumentError
from feedline.data import nest
from feedline.data.elements import Element, object_array
from feedline.data.ragged import Ragged


def to_json(element: Element, like: Element, what: str) -> list[Any]:
    """An element's leaves as JSON. A `CheckpointError` unless it has the structure of `like`."""
    try:
        return list(map(encode_leaf, nest.structure_of(like).leaves_of(element)))
    except InvalidArgumentError as error:
        raise CheckpointError(f"The iterator can't be saved with {what}. {error}") from None


def from_json(leaves: list[Any], like: Element) -> Element:
    return nest.structure_of(like).build(map(decode_leaf, leaves))


def encode_leaf(leaf: Any) -> Any:
    if leaf is None or type(leaf) is str:
        return leaf
    if type(leaf) is bytes:
        return {"bytes": base64.b64encode(leaf).decode()}
    if type(leaf) is list:
        return {"list": list(map(_encode_item, leaf))}
    if type(leaf) is Ragged:
        return {"values": encode_leaf(leaf.values), "row_splits": encode_leaf(leaf.row_splits)}
    if not isinstance(leaf, np.ndarray | np.generic) or leaf.dtype.kind == "V":
        raise InvalidArgumentError(f"Expected numbers, dates and text, but got {leaf!r:.80}.")
    if leaf.dtype == object:
        return {"shape": list(leaf.shape), "items": list(map(encode_leaf, leaf.flat))}
    return {"shape": list(leaf.shape), "dtype": leaf.dtype.str, **encode_leaf(leaf.tobytes())}


def _encode_item(item: Any) -> Any:
    """An item of a list, which may also be one of Python's own numbers or containers."""
    if type(item) in (bool, int):
        return item
    if type(item) is float:  # JSON has no NaN.
        return {"python": encode_leaf(np.float64(item))}
    if type(item) is tuple:
        return {"tuple": encode_leaf(list(item))}
    if type(item) is dict:
        return {"keys": encode_leaf(list(item)), "values": encode_leaf(list(item.values()))}
    return encode_leaf(item)


def decode_leaf(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if "list" in value:
        return list(map(decode_leaf, value["list"]))
    if "python" in value:
        return decode_leaf(value["python"]).item()
    if "tuple" in value:
        return tuple(decode_leaf(value["tuple"]))
    if "keys" in value:
        return dict(zip(decode_leaf(value["keys"]), decode_leaf(value["values"]), strict=True))
    if "row_splits" in value:
        return Ragged(decode_leaf(value["values"]), decode_leaf(value["row_splits"]))
    if "items" in value:
        return object_array(list(map(decode_leaf, value["items"]))).reshape(value["shape"])
    data = base64.b64decode(value["bytes"])
    if "dtype" not in value:
        return data
    return np.frombuffer(data, value["dtype"]).reshape(value["shape"]).copy()[()]


def checksum_of(document: Mapping[str, Any]) -> int:
    """The CRC-32 of a JSON object, ignoring its own "checksum" key."""
    contents = {key: value for key, value in document.items() if key != "checksum"}
    return zlib.crc32(json.dumps(contents, sort_keys=True, default=repr).encode())
