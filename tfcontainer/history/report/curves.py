"""Draws one metric of all a sweep's elements in one plot."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from tfcontainer.history.report.markup import add
from tfcontainer.history.report.table import Point, Table

COLOURS = ("#2a78d6", "#e08a00", "#1a9e6e", "#a05fd6", "#d6559c", "#22aec4", "#8a6d3b", "#8f9a00")
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 600, 380, 64, 14, 10, 40
_POINTS_IN_A_PLOT, _FEWEST_POINTS, _MOST_POINTS = 12_000, 12, 300
_WIDE_RANGE = 10
"""The axis is logarithmic if the largest value is this many times the least."""


def styles(table: Table) -> dict[str, str]:
    """Returns each element's CSS class. The best few have a colour of their own."""
    classes = {row.name: "failed" if row.element.has_failed else "rest" for row in table.rows}
    sound = [row for row in table.rows if row.curves and not row.element.has_failed]
    return classes | {row.name: f"c{at}" for at, row in enumerate(sound[: len(COLOURS)])}


@dataclass(frozen=True)
class _Axis:
    low: float
    high: float
    is_logarithmic: bool = False

    @classmethod
    def around(cls, values: Sequence[float]) -> "_Axis":
        low, high = min(values), max(values)
        if low > 0 and high > _WIDE_RANGE * low:
            return cls(math.log10(low), math.log10(high), is_logarithmic=True)
        return (
            cls(low, high)
            if low < high
            else cls(low - abs(low) / 2 - 0.5, high + abs(low) / 2 + 0.5)
        )

    def share(self, value: float) -> float:
        """Returns a value's place, from 0 to 1. One that is off the axis is just past its end."""
        if self.is_logarithmic:
            value = math.log10(value) if value > 0 else -math.inf
        return min(max((value - self.low) / (self.high - self.low), -0.02), 1.02)

    def ticks(self, least_step: float = 0) -> list[float]:
        span = self.high - self.low
        if self.is_logarithmic and span < 3:
            powers = range(math.floor(self.low), math.ceil(self.high))
            marks = [digit * 10.0**power for power in powers for digit in (1, 2, 5)]
            return [mark for mark in marks if 0 <= self.share(mark) <= 1]
        unit = 10.0 ** math.floor(math.log10(span / 6))
        step = next(unit * digit for digit in (1, 2, 5, 10) if unit * digit >= span / 6)
        step = max(step, 1 if self.is_logarithmic else least_step)
        counts = range(math.ceil(self.low / step), math.floor(self.high / step) + 1)
        return [10.0 ** (n * step) if self.is_logarithmic else n * step for n in counts]


def draw(parent: Element, table: Table, metric: str) -> None:
    """The axis fits the runs that did not fail, so one that diverged does not flatten them."""
    curves = {}
    for row in table.rows:
        if points := [each for each in row.curves.get(metric, []) if math.isfinite(each.value)]:
            curves[row] = points
    if not curves:
        return
    sound = [points for row, points in curves.items() if not row.element.has_failed]
    values = _Axis.around([point.value for points in sound or curves.values() for point in points])
    epochs = _Axis(1, max(2, *(points[-1].epoch for points in curves.values())))

    def x(epoch: float) -> int:
        return round(_LEFT + (_WIDTH - _LEFT - _RIGHT) * epochs.share(epoch))

    def y(value: float) -> int:
        return round(_HEIGHT - _BOTTOM - (_HEIGHT - _BOTTOM - _TOP) * values.share(value))

    caption = metric + (", on a logarithmic scale" if values.is_logarithmic else "")
    figure = add(parent, "figure")
    add(figure, "figcaption", caption)
    svg = add(figure, "svg", viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=caption)
    for tick in values.ticks():
        add(svg, "line", kind="grid", x1=_LEFT, x2=_WIDTH - _RIGHT, y1=y(tick), y2=y(tick))
        add(svg, "text", f"{tick:.6g}", x=_LEFT - 8, y=y(tick) + 4, text_anchor="end")
    for tick in epochs.ticks(least_step=1):
        add(svg, "text", f"{tick:.0f}", x=x(tick), y=_HEIGHT - 20, text_anchor="middle")
    add(svg, "text", "Epoch", x=(_LEFT + _WIDTH) // 2, y=_HEIGHT - 3, text_anchor="middle")

    classes = styles(table)
    share = min(max(_POINTS_IN_A_PLOT // len(curves), _FEWEST_POINTS), _MOST_POINTS)

    layers = {row: {"rest": 2, "failed": 1}.get(classes[row.name], 0) for row in curves}
    front_to_back = sorted(curves, key=layers.__getitem__)
    for row in reversed(front_to_back):
        points = _thinned(curves[row], share if layers[row] else _MOST_POINTS)
        path = "M" + " ".join(f"{x(point.epoch)},{y(point.value)}" for point in points)
        kind = f"curve {classes[row.name]}" + (" dot" if len(points) == 1 else "")
        add(add(svg, "path", kind=kind, d=f"{path}h0"), "title", f"{row.label}: {row.verdict}")


def _thinned(points: list[Point], most: int) -> list[Point]:
    """Keeps the ends and the extremes. It keeps more of the start, where a curve bends most."""
    if len(points) <= most:
        return points
    kept = {points[round((len(points) - 1) * (at / most) ** 1.5)] for at in range(most + 1)}
    by_value = sorted(points, key=lambda point: point.value)
    return sorted({*kept, by_value[0], by_value[-1]})
