"""A profile, as a table and as a page."""

import os
from dataclasses import dataclass
from html import escape

from feedline.engine.node import Node
from feedline.profiling.advice import advice
from feedline.profiling.picture import picture
from feedline.profiling.stages import Stage
from feedline.rewrite.explain import indented
from feedline.rewrite.repeated_work import advice_on_lanes

_WORTH_SHARING = 0.1
_HEADS = ("stage", "where", "time", "share", "elements", "per second", "parallel", "queue")
_STYLE = """
.feedline { font: 14px/1.5 system-ui, sans-serif; max-width: 62em; }
.feedline p { margin: .5em 0; }
.feedline .verdict { border-left: 4px solid #d9480f; padding: .2em .8em; background: #d9480f14; }
.feedline .wide { overflow-x: auto; margin: 1em 0; }
.feedline table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
.feedline th, .feedline td { padding: .3em .7em; text-align: right; vertical-align: top;
  border-bottom: 1px solid #8884; white-space: nowrap; }
.feedline tr > :nth-child(-n+2) { text-align: left; }
.feedline tr > :first-child { white-space: normal; min-width: 14em; }
.feedline small { display: block; opacity: .7; font-weight: normal; }
.feedline .slowest { font-weight: 600; background: #d9480f14; }
"""
_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta name="color-scheme" content="light dark"><title>Pipeline profile</title>
<body style="margin: 1.5em"><h1 style="font: 600 22px system-ui, sans-serif">Pipeline profile</h1>
{}</body></html>
"""


@dataclass(frozen=True, repr=False)
class Profile:
    """What `Dataset.profile` found. Print it, or see `to_html`.

    The table has a row for each stage, or dashes if another stage has taken over its work:

    - `time` is the stage's own, on all of its threads, without its inputs' time or waiting for
      them.
    - `share` is that time, per thread, out of the whole pass. The largest is the bottleneck.
    - `per second` is the stage's rate if it never had to wait.
    - `queue` is how much of its queue was ready when its consumer came. Near 0%, the stage or its
      input is too slow.
    """

    _last: Stage
    steps: int
    """How many elements came out."""
    seconds: float
    """The wall-clock time of the whole measurement."""
    seconds_to_first: float
    """The time until the first element came out."""
    _cores: int
    _processor_seconds: float
    _repeated: list[Node]
    """The heavy stages that every rank or worker runs in full."""

    @property
    def stages(self) -> list[Stage]:
        """What was measured of each stage, in the order that elements pass through them."""
        return list(self._last.walk())

    @property
    def bottleneck(self) -> Stage:
        """The stage that takes the most time per thread."""
        return max(self.stages, key=lambda stage: stage.load)

    @property
    def advice(self) -> str:
        """The one change that is most likely to help."""
        histories = {id(node.history) for node in self._repeated}
        repeated = sum(x.seconds for x in self.stages if id(x._node.history) in histories)
        if repeated > _WORTH_SHARING * sum(stage.seconds for stage in self.stages):
            return advice_on_lanes(self._repeated)
        busy = self._processor_seconds / self.seconds
        return advice(self.bottleneck, self._last, self._cores, busy)

    def to_html(self, path: str | os.PathLike[str] | None = None) -> str:
        """The report as a self-contained HTML page, which is also written to `path` if given."""
        page = _PAGE.format(self._repr_html_())
        if path is not None:
            with open(path, "w", encoding="utf-8") as file:
                file.write(page)
        return page

    def __repr__(self) -> str:
        rows = [_HEADS, *(self._cells(*pair) for pair in indented(self._last))]
        widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
        lines = (
            "  ".join(
                cell.ljust(width) if index < 2 else cell.rjust(width)
                for index, (cell, width) in enumerate(zip(row, widths, strict=True))
            ).rstrip()
            for row in rows
        )
        return "\n".join([self._summary(), "", *lines, "", self._verdict(), self.advice])

    def _repr_html_(self) -> str:
        def row(stage: Stage) -> str:
            name, *cells = map(escape, self._cells(stage, ""))
            cells.insert(0, f"{name}<small>{escape(stage.remark)}</small>")
            mark = ' class="slowest"' * (stage is self.bottleneck)
            return f"<tr{mark}>{''.join(f'<td>{cell}</td>' for cell in cells)}</tr>"

        heads = "".join(f"<th>{head}</th>" for head in _HEADS)
        return (
            f'<div class="feedline"><style>{_STYLE}</style><p>{self._summary()}</p>'
            f'<p class="verdict"><b>{escape(self._verdict())}</b><br>{escape(self.advice)}</p>'
            f'<div class="wide">{picture(self._last, self.bottleneck, self.seconds)}</div>'
            f'<div class="wide"><table><tr>{heads}</tr>{"".join(map(row, self.stages))}</table>'
            "</div><p><small>Time is a stage's own, on all of its threads. Share is that, per "
            "thread, out of the whole pass. Per second is its rate if it never had to wait. An "
            "empty queue means that the stage or its input is too slow.</small></p></div>"
        )

    def _summary(self) -> str:
        return (
            f"{self.steps:,} elements in {_duration(self.seconds)}: "
            f"{self.steps / self.seconds:,.0f} a second. "
            f"The first took {_duration(self.seconds_to_first)}."
        )

    def _verdict(self) -> str:
        return f"The bottleneck is {self.bottleneck.name} at {self.bottleneck.site}."

    def _cells(self, stage: Stage, indent: str) -> tuple[str, ...]:
        names = indent + stage.name, stage.site
        if not stage.elements:  # Another stage has done its work.
            return *names, *["-"] * 4, "", ""
        return (
            *names,
            _duration(stage.seconds),
            f"{min(1, stage.load / self.seconds):.0%}",
            f"{stage.elements:,}",
            f"{float(f'{stage.elements / stage.load:.3g}'):,.0f}",
            str(stage.parallelism),
            "" if stage.queue_fill is None else f"{stage.queue_fill:.0%}",
        )


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.1f} ms"
