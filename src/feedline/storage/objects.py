"""Stores a leaf that forms no array, such as a list of dicts. Reading one runs no code.

A leaf is a line of JSON, followed by the raw bytes of the arrays and `bytes` in it. A value that
JSON lacks is the object `{"$": [tag, *arguments]}`.
"""

import datetime
import decimal
import functools
import json
import math
import zoneinfo
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from feedline.base.errors import InvalidTypeError
from feedline.data import nest
from feedline.data.elements import object_array
from feedline.data.ragged import Ragged
from feedline.data.sparse import Sparse
from feedline.storage.descriptions import (
    describe_dtype,
    describe_structure,
    dtype_from,
    structure_from,
)

_TAG = "$"
_SCALARS = {bool, int, float, str, type(None)}
_dumps = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode
_loads = json.JSONDecoder().raw_decode


def encode_object(leaf: Any, path: str) -> bytes:
    encoder = _Encoder(path)
    return b"%s\n%s" % (_dumps(encoder.encode(leaf)).encode(errors="surrogatepass"), encoder.raw)


def decode_objects(encoded: Iterable[bytes]) -> list[Any]:
    structure_of = functools.cache(lambda text: structure_from(json.loads(text)))

    def decode(data: bytes) -> Any:
        line, _, raw = data.partition(b"\n")
        text = line.decode(errors="surrogatepass")
        if f'{{"{_TAG}":' not in text:
            return _loads(text)[0]
        return json.loads(text, object_hook=functools.partial(_untagged, raw, structure_of))

    return list(map(decode, encoded))


def parts_of(value: Ragged | Sparse) -> tuple[list[Any], nest.Structure]:
    """The attributes of a `Ragged` or a `Sparse`, as the leaves of a nest."""
    leaves = [getattr(value, name) for name in value.__slots__]
    return leaves, nest.Structure(type(value), value.__slots__, (nest.LEAF,) * len(leaves))


class _Encoder:
    def __init__(self, path: str):
        self._path = path
        self.raw = bytearray()

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if kind in _SCALARS:
            return value
        if kind is list:
            return value if _SCALARS.issuperset(map(type, value)) else list(map(self.encode, value))
        if kind is dict and _TAG not in value and {str}.issuperset(map(type, value)):
            if _SCALARS.issuperset(map(type, value.values())):
                return value
            return {key: self.encode(item) for key, item in value.items()}
        return {_TAG: self._tagged(value)}

    def _tagged(self, value: Any) -> list[Any]:
        kind = type(value)
        if kind is bytes:
            return ["bytes", self._append(value), len(value)]
        if kind is np.ndarray and value.dtype == object:
            return ["objects", value.shape, self.encode(list(value.flat))]
        if (kind is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
            return [
                "array",
                self._append(value.tobytes()),
                describe_dtype(value.dtype),
                value.shape,
            ]
        if kind is tuple:
            return ["tuple", self.encode(list(value))]
        if nest.container_kind(value.__class__) is dict:
            return ["dict", self.encode(list(value)), self.encode(list(value.values()))]
        if nest.container_kind(value.__class__) or kind in (Ragged, Sparse):
            leaves, structure = (parts_of if kind in (Ragged, Sparse) else nest.flatten)(value)
            return ["nest", _dumps(describe_structure(structure)), self.encode(leaves)]
        if (arguments := _arguments_of(value)) is not None:
            return [kind.__name__, *arguments]
        raise InvalidTypeError(
            f"Only numbers, dates, text and containers of those can be stored, but {self._path} "
            f"holds other objects: a {kind.__name__}. Convert it to an array or to bytes first."
        )

    def _append(self, data: bytes) -> int:
        start = len(self.raw)
        self.raw += data
        return start


def _arguments_of(value: Any) -> list[Any] | None:
    """What `_CONSTRUCTORS` needs to make one of the standard library's values again."""
    kind = type(value)
    if kind is complex:
        return [value.real, value.imag]
    if kind is datetime.timedelta:
        return [value.days, value.seconds, value.microseconds]
    if kind is datetime.datetime and getattr(value.tzinfo, "key", None):
        return [value.isoformat(), value.tzinfo.key]
    return [str(value)] if _CONSTRUCTORS.get(kind.__name__, [None])[0] is kind else None


def _datetime(text: str, zone: str | None = None) -> datetime.datetime:
    value = datetime.datetime.fromisoformat(text)
    return value if zone is None else value.astimezone(zoneinfo.ZoneInfo(zone))


_CONSTRUCTORS: dict[str, tuple[type, Callable[..., Any]]] = {
    "complex": (complex, complex),
    "date": (datetime.date, datetime.date.fromisoformat),
    "time": (datetime.time, datetime.time.fromisoformat),
    "datetime": (datetime.datetime, _datetime),
    "timedelta": (datetime.timedelta, datetime.timedelta),
    "Decimal": (decimal.Decimal, decimal.Decimal),
}


def _untagged(raw: bytes, structure_of: Callable[[str], nest.Structure], value: Any) -> Any:
    match value.get(_TAG):
        case None:
            return value
        case ["bytes", start, size]:
            return raw[start : start + size]
        case ["objects", shape, items]:
            return object_array(items).reshape(shape)
        case ["array", start, dtype, shape]:
            flat = np.frombuffer(raw, dtype_from(dtype), math.prod(shape), start)
            return flat.reshape(shape).copy()[()]
        case ["tuple", items]:
            return tuple(items)
        case ["dict", keys, items]:
            return dict(zip(keys, items, strict=True))
        case ["nest", description, leaves]:
            return structure_of(description).build(leaves)
        case [name, *arguments]:
            return _CONSTRUCTORS[name][1](*arguments)
