"""The stage that gives a lane its part of a source that divides itself."""

from typing import Any

from feedline.data.spec import Spec
from feedline.engine.capabilities import ExternalState
from feedline.engine.context import Context
from feedline.engine.cursor import Cursor, State
from feedline.engine.traits import SOURCE
from feedline.formats.divisible import Divisible
from feedline.lanes.parts import LanePart


class SourcePart(LanePart):
    kind = "source_part"
    traits = SOURCE

    source: Divisible

    @property
    def spec(self) -> Spec:
        return self.source.spec

    @property
    def pure(self) -> bool:
        return self.source.pure

    @property
    def reads_files(self) -> bool:
        return self.source.reads_files

    @property
    def row_bytes(self) -> int:
        return self.source.row_bytes

    def external_state(self) -> ExternalState | None:
        return self.source.external_state()

    def arguments(self) -> dict[str, Any]:
        return {"source": self.source.signature()}

    def title(self) -> str:
        return f"{self.source.title()}, {super().title()}"

    def open(self, context: Context, position: int = 0, state: State = None) -> Cursor:
        return self.source.part(self.number(context), self.count).open(context, position, state)
