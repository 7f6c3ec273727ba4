"""`as_string`: numbers as text, in the formats of C's `printf`."""

import math
from dataclasses import dataclass
from typing import Any

import pyarrow

from feedline.base.arguments import integer, one_of
from feedline.base.errors import InvalidArgumentError, InvalidTypeError
from feedline.data import column
from feedline.data.arrow_strings import arrow_type
from feedline.data.column import Column
from feedline.data.elements import object_array
from feedline.data.spec import dtype_name
from feedline.data.text import Text
from feedline.functions.operation import PerValueOperation, traceable
from feedline.tracing.ir.program import Type


@traceable
def as_string(
    input: Any,
    precision: int = -1,
    scientific: bool = False,
    shortest: bool = False,
    width: int = -1,
    fill: str = "",
    name: str | None = None,
) -> Any:
    """Each number as a `str`. Floats get six decimals, and booleans are "true" and "false".

    `precision`, `scientific` and `shortest` are for floats. Text that is shorter than `width` is
    padded on the left, with zeros if `fill="0"`. Strings stay as they are, but for that padding.

    >>> import feedline as fl
    >>> fl.strings.as_string([7, 42], width=3, fill="0")
    array(['007', '042'], dtype=object)
    """
    if scientific and shortest:
        raise InvalidArgumentError("Choose scientific or shortest, but not both.")
    flag = one_of("fill", fill, ("", " ", "0", "+", "-", "#"))
    notation = "e" if scientific else "g" if shortest else "f"
    return _AsString(flag, integer("width", width), integer("precision", precision), notation)(
        input
    )


@dataclass(frozen=True)
class _AsString(PerValueOperation):
    flag: str
    width: int
    precision: int
    notation: str

    def value_type(self, dtype: Any) -> Type:
        kind = "text" if dtype in (str, bytes) else dtype.kind
        if kind not in ("text", "b", "i", "u", "f"):
            raise InvalidTypeError(f"as_string expected real numbers or text, but got {dtype}.")
        if kind != "f" and (self.precision >= 0 or self.notation != "f"):
            raise InvalidTypeError(
                f"precision, scientific and shortest are for floats, but got {dtype_name(dtype)}."
            )
        return Type.of((), dtype if kind == "text" else str)

    def of_values(self, values: Any) -> Column:
        dtype = self.value_type(column.spec(values).dtype).dtype
        if isinstance(values, Text):
            justify = dtype.ljust if self.flag == "-" else dtype.rjust
            return Text(object_array([justify(x, self.width) for x in values.leaves()]), dtype)
        kind = values.dtype.kind
        if kind == "b" or (kind != "f" and self.width < 0 and not self.flag):
            return Text(pyarrow.array(values).cast(arrow_type(str)), str)
        decimals = f".{self.precision}" if self.precision >= 0 else ""
        rest = f"{max(self.width, 0) or ''}{decimals}{self.notation if kind == 'f' else 'd'}"
        # Python would pad "inf" and "nan" with zeros, which C does not.
        finite, other = f"%{self.flag}{rest}", f"%{self.flag.strip('0')}{rest}"
        texts = [(finite if math.isfinite(x) else other) % x for x in values.tolist()]
        return Text(object_array(texts), str)
