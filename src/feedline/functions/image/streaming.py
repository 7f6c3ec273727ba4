"""The base of the operations that make their results one image at a time."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from feedline.base import buffers
from feedline.compiling.lookup_tables import RowStream
from feedline.data.elements import Array
from feedline.data.spec import TensorSpec
from feedline.functions.operation import ColumnOperation
from feedline.tracing.ir.operations import Streamable
from feedline.tracing.ir.uneven import Uneven


class StreamingOperation(ColumnOperation, Streamable):
    """The next step may take each image while it is in the CPU's cache, with no column between."""

    takes_uneven = reads_each_once = True

    @abstractmethod
    def rows(self, *leaves: Any) -> Iterator[Array]:
        """Each row's result, which may be a view."""

    def columns(self, *leaves: Any) -> Any:
        rows = self.rows(*leaves)
        first = next(rows)
        results = buffers.empty((len(leaves[0]), *first.shape), first.dtype)
        results[0] = first
        for index, row in enumerate(rows, 1):
            if row.shape != first.shape:
                return Uneven([*results[:index], row.copy(), *(x.copy() for x in rows)])
            results[index] = row
        return results

    def streamed(self) -> ColumnOperation:
        return _Streamed(self)


@dataclass(frozen=True)
class _Streamed(ColumnOperation):
    reads_each_once = True

    operation: StreamingOperation

    def types(self, *specs: TensorSpec) -> Any:
        return self.operation.types(*specs)

    def columns(self, *leaves: Any) -> Any:
        return RowStream(len(leaves[0]), self.operation.rows(*leaves))
