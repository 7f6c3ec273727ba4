"""Draws a pipeline as SVG: a box for each stage, filled by its share of the time."""

from collections.abc import Iterator
from html import escape

from feedline.profiling.stages import Stage

_WIDTH, _HEIGHT, _GAP, _LETTERS = 300, 40, 18, 34
_PLAIN, _SLOWEST = "#1c7ed6", "#d9480f"


def picture(last: Stage, slowest: Stage, seconds: float) -> str:
    def drawn(stage: Stage, left: int, top: int) -> Iterator[str]:
        share, colour = min(1, stage.load / seconds), _SLOWEST if stage is slowest else _PLAIN
        name = stage.name if len(stage.name) <= _LETTERS else f"{stage.name[: _LETTERS - 1]}…"
        details = [stage.site, *[f"{stage.parallelism} at once"] * (stage.parallelism > 1)]
        yield (
            f'<g transform="translate({left},{top})"><title>{escape(stage.name)}</title>'
            f'<rect width="{share * _WIDTH:.0f}" height="{_HEIGHT}" fill="{colour}" opacity=".3"/>'
            f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="none" stroke="{colour}"/>'
            f'<text x="8" y="17" font-weight="600">{escape(name)}</text>'
            f'<text x="8" y="33" font-size="11">{escape(", ".join(details))}</text>'
            f'<text x="{_WIDTH - 8}" y="33" text-anchor="end">{share:.0%}</text></g>'
        )
        end = left + _WIDTH // 2
        for source in stage.inputs:
            yield (
                f'<path d="M{left + _WIDTH // 2} {top - _GAP}v{_GAP // 3}H{end}V{top - 1}'
                'm-4 -5l4 5l4 -5" fill="none" stroke="#888"/>'
            )
            yield from drawn(source, left, top - _HEIGHT - _GAP)
            left += _columns(source) * (_WIDTH + _GAP)

    width, height = _columns(last) * (_WIDTH + _GAP), _rows(last) * (_HEIGHT + _GAP) - _GAP + 2
    return (
        f'<svg width="{width}" height="{height}" role="img" aria-label="The pipeline" '
        f'font-size="13" fill="currentColor">{"".join(drawn(last, 1, height - _HEIGHT - 1))}</svg>'
    )


def _columns(stage: Stage) -> int:
    return sum(map(_columns, stage.inputs)) or 1


def _rows(stage: Stage) -> int:
    return 1 + max(map(_rows, stage.inputs), default=0)
