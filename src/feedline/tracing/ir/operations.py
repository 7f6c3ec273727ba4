"""What evaluators and compilers may ask of a step that applies one of feedline's own functions."""

from abc import ABC, abstractmethod

from feedline.data.elements import Array
from feedline.tracing.ir.program import Value
from feedline.tracing.ir.uneven import Uneven


class Operation:
    """The parameter `operation` of such a step. `functions.operation` has the rest."""

    reads_each_once = False
    """Whether it reads each row of an uneven leaf exactly once, so rows may be made on demand."""
    is_row_by_row = False
    """Whether, for a batch, each output row depends only on the matching input row."""


class Streamable(Operation, ABC):
    """It can hand on its results one at a time, each while it is in the CPU's cache."""

    @abstractmethod
    def streamed(self) -> Operation:
        """This operation, with a `RowStream` for its column."""


class Patch(Operation, ABC):
    """Its result is its first leaf, with parts overwritten."""

    @abstractmethod
    def overwrite(self, images: Array | Uneven, keys: Array) -> None:
        """Work in place, which spares the copy."""


def operation_of(step: Value) -> Operation | None:
    operation: Operation | None = dict(step.parameters).get("operation")
    return operation
