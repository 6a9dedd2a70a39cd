"""Charts as inline SVG. They are drawn about as wide as a phone, so that their text is never shrunk by much."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from markupsafe import Markup

from seqtune.report.text import safe, short

# Okabe and Ito's colours, without the yellow. Lines also differ in their dashes, for print.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_DASHES = ("none", "6 3", "2 2", "8 2 2 2", "4 4", "10 3")
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 340, 250, 62, 328, 8, 208
_MOST_POINTS, _MOST_MARKED = 270, 24
_LARGEST = 1e150  # a value past this has diverged, and would overflow in the drawing


@dataclass(frozen=True)
class Series:
    name: str
    points: Any  # pairs of x and y; None and NaN leave a gap
    style: int = 0
    kind: Literal["line", "dots", "guide"] = "line"
    marked: bool = True  # whether the points of a short line are shown

    @property
    def stroke(self) -> Markup:
        if self.kind == "guide":
            return Markup('stroke="#767676" stroke-width="1" stroke-dasharray="3 3"')
        return Markup('stroke="{}" stroke-dasharray="{}"').format(self.colour, _DASHES[self.style % len(_DASHES)])

    @property
    def colour(self) -> str:
        return _COLOURS[self.style % len(_COLOURS)]


@dataclass(frozen=True)
class Axis:
    title: str
    log: bool = False
    span: tuple[float, float] | None = None
    names: Sequence[str] = ()  # for the places 0, 1, ...
    whole: bool = False


@dataclass(frozen=True)
class Figure:
    title: str
    svg: Markup
    legend: list[Series] = field(default_factory=list)
    note: str = ""


class _Scale:
    def __init__(self, axis: Axis, values: np.ndarray, start: float, end: float) -> None:
        self.axis, self._start, self._end = axis, start, end
        low, high = axis.span or (values.min(), values.max())
        if axis.names:
            low, high = -0.5, len(axis.names) - 0.5
        low, high = self._warp(np.array([low, high], dtype=float))
        if high - low <= 1e-9 * abs(high):
            margin = 1 if axis.whole else abs(high) / 10 or 1
        else:
            margin = 0 if axis.names else (high - low) * 0.03
        self._low, self._high = low - margin, high + margin

    def _warp(self, values: np.ndarray) -> np.ndarray:
        return np.log10(values) if self.axis.log else values

    def __call__(self, values: Any) -> np.ndarray:
        share = (self._warp(np.asarray(values, dtype=float)) - self._low) / (self._high - self._low)
        return self._start + share * (self._end - self._start)

    def ticks(self) -> list[tuple[float, str]]:
        if self.axis.names:
            return [(float(self(place)), name) for place, name in enumerate(self.axis.names)]
        low, high, values = self._low, self._high, []
        if self.axis.log:
            every = math.ceil((high - low) / 5)
            factors = (1,) if high - low > 2.2 else (1, 3) if high - low > 1.5 else (1, 2, 5)
            values = [f * 10.0**power for power in range(math.floor(low), math.ceil(high) + 1, every) for f in factors]
            low, high = 10**low, 10**high
            values = [value for value in values if low <= value <= high]
        if len(values) < 2:
            power = 10.0 ** math.floor(math.log10((high - low) / 5.5))
            step = max(next(f * power for f in (1, 2, 5, 10) if f * power >= (high - low) / 5.5), self.axis.whole)
            values = [count * step for count in range(math.ceil(low / step), math.floor(high / step) + 1)]
        return [(float(self(value)), _tick(value, max(map(abs, values)))) for value in values]


def _tick(value: float, largest: float) -> str:
    if value == 0:
        return "0"
    if 1e4 <= largest < 1e9 and abs(value) >= 1e3:
        text = f"{value / 1e6:.6g}M" if abs(value) >= 1e6 else f"{value / 1e3:.6g}k"
    elif largest >= 1e9 or largest < 1e-3 or abs(value) < 1e-4:
        digits, _, exponent = f"{value:.3e}".partition("e")
        text = f"{float(digits):g}e{int(exponent)}"
    else:
        text = f"{value:,.6g}"
    return text.replace("-", "\u2212")


def chart(title: str, x: Axis, y: Axis, series: Sequence[Series], note: str = "") -> Figure | None:
    """None if there is nothing to draw."""
    arrays = [np.array(each.points, dtype=float).reshape(-1, 2) for each in series]
    for array in arrays:
        array[~(np.abs(array) < _LARGEST).all(axis=1), 1] = np.nan
    drawn = [(each, array) for each, array in zip(series, arrays, strict=True) if np.isfinite(array[:, 1]).any()]
    if all(each.kind == "guide" for each, _ in drawn):
        return None
    points = np.concatenate([array for _, array in drawn])
    gaps, points = np.isnan(points[:, 1]).any(), points[np.isfinite(points[:, 1])]
    across, up = _Scale(x, points[:, 0], _LEFT, _RIGHT), _Scale(y, points[:, 1], _BOTTOM, _TOP)
    marks = [_mark(each, array[np.isfinite(array[:, 0])], across, up) for each, array in drawn]
    long = any(each.kind == "line" and len(array) > _MOST_POINTS for each, array in drawn)
    notes = [note, "The line is a local mean, and the band its range." * long, "Gaps are undefined values." * int(gaps)]
    label = safe(f"{title}: {y.title} against {x.title}")
    svg = Markup('<svg viewBox="0 0 {} {}" role="img" aria-label="{}">{}{}</svg>')
    svg = svg.format(_WIDTH, _HEIGHT, label, _frame(across, up), Markup().join(marks))
    return Figure(title, svg, [each for each, _ in drawn if each.name], " ".join(filter(None, notes)))


def _frame(across: _Scale, up: _Scale) -> Markup:
    def text(kind: str, x: float, y: float, words: str) -> Markup:
        return Markup('<text class="{}" x="{:.1f}" y="{:.1f}">{}</text>').format(kind, x, y, safe(words))

    def title(axis: Axis, limit: int) -> str:
        return short(axis.title, limit) + " (log scale)" * axis.log

    grid = "".join(f"M{_LEFT} {y:.1f}H{_RIGHT}" for y, _ in up.ticks())
    stubs = "".join(f"M{x:.1f} {_BOTTOM}v4" for x, _ in across.ticks())
    letters = 44 // max(1, len(across.axis.names))
    parts = [
        Markup('<path class="grid" d="{}"/>').format(grid),
        Markup('<path class="axis" d="M{} {}H{}{}"/>').format(_LEFT, _BOTTOM, _RIGHT, stubs),
        *(text("y", _LEFT - 5, y + 4, words) for y, words in up.ticks()),
        *(text("x", x, _BOTTOM + 17, short(words, max(letters, 3))) for x, words in across.ticks()),
        text("title", (_LEFT + _RIGHT) / 2, _HEIGHT - 6, title(across.axis, 40)),
        Markup('<g transform="rotate(-90)">{}</g>').format(
            text("title", -(_TOP + _BOTTOM) / 2, 11, title(up.axis, 30))
        ),
    ]
    return Markup().join(parts)


def _mark(series: Series, points: np.ndarray, across: _Scale, up: _Scale) -> Markup:
    xs, ys, parts = across(points[:, 0]), points[:, 1], []
    if series.kind == "line" and len(xs) > _MOST_POINTS:
        starts = np.linspace(0, len(xs), _MOST_POINTS, endpoint=False).astype(int)
        low, high = np.fmin.reduceat(ys, starts), np.fmax.reduceat(ys, starts)
        counts = np.add.reduceat(np.isfinite(ys), starts, dtype=float)
        ys = np.add.reduceat(np.nan_to_num(ys), starts) / np.where(counts, counts, np.nan)
        xs, known = np.add.reduceat(xs, starts) / np.diff([*starts, len(xs)]), counts > 0
        outline = _path(np.append(xs[known], xs[known][::-1]), up(np.append(low[known], high[known][::-1])))
        parts.append(Markup('<path class="band" stroke="{0}" fill="{0}" d="{1}"/>').format(series.colour, outline))
    ys = up(ys)
    if series.kind != "dots":
        parts.append(Markup('<path class="line" {} d="{}"/>').format(series.stroke, _path(xs, ys)))
    if series.kind == "dots" or (series.kind == "line" and len(xs) <= (_MOST_MARKED if series.marked else 1)):
        radius, opacity = (3.5, 0.9) if len(xs) <= 60 else (2.4, 0.5) if len(xs) <= 400 else (1.8, 0.35)
        dots = "".join(
            f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{radius}"/>' for x, y in zip(xs, ys, strict=True) if y == y
        )
        parts.append(Markup('<g fill="{}" fill-opacity="{}">{}</g>').format(series.colour, opacity, Markup(dots)))
    return Markup().join(parts)


def _path(xs: np.ndarray, ys: np.ndarray) -> str:
    known = np.isfinite(ys)
    joined = np.append(False, known[:-1])
    return "".join(f"{'L' if joined[i] else 'M'}{xs[i]:.1f} {ys[i]:.1f}" for i in np.flatnonzero(known))
