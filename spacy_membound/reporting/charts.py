"""Charts as inline SVG, whose size doesn't grow with the length of the run."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from html import escape
from statistics import fmean

from ..units import GiB, MiB

MAX_POINTS = 240
Point = tuple[float, float]


def short_number(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.4g}{suffix}"
    return f"{value:.3g}"


def round_step(span: float, n: int = 6) -> float:
    """1, 2 or 5 times a power of ten, cutting `span` into at most `n` parts."""
    rough = max(span, 1e-12) / n
    power = 10 ** math.floor(math.log10(rough))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)


class Axis:
    """From `low` to `high`, with round ticks counted in `unit`s."""

    def __init__(
        self,
        high: float,
        *,
        low: float = 0.0,
        unit: float = 1.0,
        label: Callable[[float], str] = short_number,
        min_step: float = 0.0,
    ) -> None:
        self.low, self.high = low, high if high > low else low + unit
        step = max(round_step((self.high - low) / unit), min_step)
        first, last = math.ceil(low / unit / step), math.floor(self.high / unit / step + 1e-9)
        self.ticks = [(i * step * unit, label(i * step)) for i in range(first, last + 1)]

    def share(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)


def time_axis(seconds: float) -> Axis:
    unit, name = (3600, "h") if seconds > 10800 else (60, "min") if seconds > 180 else (1, "s")
    return Axis(seconds, unit=unit, label=lambda value: f"{value:g} {name}")


def bytes_axis(n_bytes: float) -> Axis:
    unit, name = (GiB, "GiB") if n_bytes >= 4 * GiB else (MiB, "MiB")
    return Axis(n_bytes, unit=unit, label=lambda value: f"{value:,g} {name}")


class Chart:
    """Shapes are given in the axes' units, and styled by their CSS class."""

    LEFT, RIGHT, TOP, BOTTOM = 72, 22, 10, 26

    def __init__(self, x: Axis, y: Axis, *, width: int, height: int) -> None:
        self._x, self._y, self._width, self._height = x, y, width, height
        self._parts: list[str] = []
        for value, label in y.ticks:
            self.line([(x.low, value), (x.high, value)], "grid")
            self._text(self.LEFT - 8, self._down(value) + 4, label, "end")
        for value, label in x.ticks:
            self._text(self._across(value), height - 7, label, "middle")

    def line(self, points: Iterable[Point], style: str) -> None:
        path = " ".join(f"{self._across(x):.1f},{self._down(y):.1f}" for x, y in points)
        self._parts.append(f'<polyline class="{style}" points="{path}"/>')

    def dot(self, point: Point, style: str, tip: str) -> None:
        place = f'cx="{self._across(point[0]):.1f}" cy="{self._down(point[1]):.1f}"'
        self._parts.append(
            f'<circle class="{style}" {place} r="3"><title>{escape(tip)}</title></circle>'
        )

    def bars(self, bars: Iterable[tuple[float, float, float]], style: str) -> None:
        """(start, end, height) each. Even the briefest is wide enough to see."""
        base = self._down(self._y.low)
        path = "".join(
            f"M{self._across(start):.1f} {base:.0f}V{self._down(height):.1f}"
            f"H{max(self._across(end), self._across(start) + 1):.1f}V{base:.0f}z"
            for start, end, height in bars
        )
        self._parts.append(f'<path class="bars {style}" d="{path}"/>')

    def svg(self, description: str) -> str:
        box = f'viewBox="0 0 {self._width} {self._height}"'
        return (
            f'<svg {box} role="img" aria-label="{escape(description)}">{"".join(self._parts)}</svg>'
        )

    def _text(self, x: float, y: float, text: str, anchor: str) -> None:
        self._parts.append(
            f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'
        )

    def _across(self, x: float) -> float:
        return self.LEFT + self._x.share(x) * (self._width - self.LEFT - self.RIGHT)

    def _down(self, y: float) -> float:
        return self.TOP + (1 - self._y.share(y)) * (self._height - self.TOP - self.BOTTOM)


def line_chart(series: Mapping[str, Sequence[Point]], description: str, last_step: int) -> str:
    """Values by step. The nth series has the class "c<n>"."""
    thinned = {name: thin(points) for name, points in series.items()}
    values = [y for points in thinned.values() for _, y in points]
    y_axis = Axis(max(values, default=1) * 1.08, low=min([0, *values]))
    chart = Chart(Axis(last_step, min_step=1), y_axis, width=480, height=210)
    for i, (name, points) in enumerate(thinned.items()):
        chart.line(points, f"series c{i}")
        for x, y in points if len(points) <= 40 else ():
            chart.dot((x, y), f"c{i}", f"{name}: {short_number(y)} at step {x:,.0f}")
    return chart.svg(description)


def thin(points: Sequence[Point]) -> list[Point]:
    """At most `MAX_POINTS`, each the mean of its neighbours."""
    size = max(math.ceil(len(points) / MAX_POINTS), 1)
    groups = (points[i : i + size] for i in range(0, len(points), size))
    return [(fmean(x for x, _ in group), fmean(y for _, y in group)) for group in groups]


def legend(entries: Iterable[tuple[str, str]]) -> str:
    """(CSS class, text) each."""
    items = "".join(f'<li><i class="{style}"></i>{escape(text)}</li>' for style, text in entries)
    return f'<ul class="legend">{items}</ul>'
