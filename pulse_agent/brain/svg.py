"""Curves as inline SVG, which needs no script and takes its text colour from the page."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape

from pulse_agent.brain.report import Curve
from pulse_agent.brain.roles import Role

COLORS = ("#2f7ed8", "#e8710a", "#1e9e62", "#b04fc9", "#8a8a8a")
_FAULT = "#d93025"
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 14, 26, 26
_LOG_RATIO = 200
_LARGEST = 1e300


@dataclass(frozen=True)
class _Axis:
    low: float
    high: float
    start: float
    end: float
    logarithmic: bool = False

    def place(self, value: float) -> float:
        low, high, at = (self._scaled(number) for number in (self.low, self.high, value))
        return round(self.start + (self.end - self.start) * ((at - low) / (high - low) if high > low else 0.5), 1)

    def ticks(self) -> list[float]:
        """Round values where the range has some."""
        low, high = self._scaled(self.low), self._scaled(self.high)
        if high - low <= 1e-9 * abs(high) or high - low < 1 / _LARGEST:
            return [self.low]
        power = 10.0 ** math.floor(math.log10((high - low) / 5))
        gap = next(power * factor for factor in (1, 2, 5, 10) if (high - low) / (power * factor) <= 5.001)
        gap = max(gap, 1) if self.logarithmic else gap
        ticks = [index * gap for index in range(math.ceil(low / gap), math.floor(high / gap) + 1)]
        return [10**tick for tick in ticks] if self.logarithmic else ticks

    def _scaled(self, value: float) -> float:
        value = min(max(value, -_LARGEST), _LARGEST)
        return math.log10(value) if self.logarithmic else value


def svg_plot(curves: Sequence[Curve], width: int = 520, height: int = 240) -> str:
    """Each curve's mean as a line, and its range as a band. Red marks are NaN or infinity. All text is escaped."""
    buckets = [bucket for curve in curves for bucket in curve.buckets]
    low = min((bucket.min for bucket in buckets if bucket.count), default=0.0)
    high = max((bucket.max for bucket in buckets if bucket.count), default=1.0)
    if curves and curves[0].role in (Role.MEMORY, Role.PACE):
        low = min(low, 0.0)  # Or a few kilobytes would look like a leak.
    steps = [bucket.last_step for bucket in buckets] or [0.0]
    x = _Axis(min(steps), max(steps), _LEFT, width - _RIGHT)
    y = _Axis(low, high, height - _BOTTOM, _TOP, logarithmic=low > 0 and high > _LOG_RATIO * low)
    parts = list(_grid(x, y))
    legend = ""
    for index, curve in enumerate(curves):
        color = COLORS[index % len(COLORS)]
        parts += _marks(curve, x, y, color)
        legend += f'<tspan fill="{color}">● {escape(curve.name)}</tspan>  '
    remarks = f"by {curves[0].unit}" + ", log scale" * y.logarithmic if curves else ""
    if any(bucket.non_finite for bucket in buckets):
        legend += f'<tspan fill="{_FAULT}">■ NaN or infinite</tspan>  '
    label = escape(", ".join(curve.name for curve in curves))
    return (
        f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="{label}" font-size="12" fill="currentColor">'
        f'<text x="{_LEFT}" y="14">{legend}<tspan opacity=".6">{remarks}</tspan></text>{"".join(parts)}</svg>'
    )


def _grid(x: _Axis, y: _Axis) -> Iterator[str]:
    for tick in y.ticks():
        at = y.place(tick)
        yield f'<path d="M{x.start} {at}H{x.end}" stroke="currentColor" opacity=".15"/>'
        yield f'<text x="{x.start - 6}" y="{at + 4}" text-anchor="end" opacity=".7">{tick:.5g}</text>'
    for tick in x.ticks():
        yield f'<text x="{x.place(tick)}" y="{y.start + 18}" text-anchor="middle" opacity=".7">{tick:.8g}</text>'


def _marks(curve: Curve, x: _Axis, y: _Axis, color: str) -> Iterator[str]:
    finite = [bucket for bucket in curve.buckets if bucket.count]
    highs, means, lows = (
        [f"{x.place(bucket.last_step)},{y.place(getattr(bucket, side))}" for bucket in finite]
        for side in ("max", "mean", "min")
    )
    if highs != lows:
        yield f'<polygon points="{" ".join([*highs, *reversed(lows)])}" fill="{color}" opacity=".2"/>'
    if len(finite) == 1:
        yield f'<circle cx="{x.place(finite[0].last_step)}" cy="{y.place(finite[0].mean)}" r="3" fill="{color}"/>'
    yield f'<polyline points="{" ".join(means)}" fill="none" stroke="{color}" stroke-width="1.5"/>'
    if faults := "".join(f"M{x.place(bucket.last_step)} {y.end}v8" for bucket in curve.buckets if bucket.non_finite):
        yield f'<path d="{faults}" stroke="{_FAULT}" stroke-width="3"><title>NaN or infinite</title></path>'
