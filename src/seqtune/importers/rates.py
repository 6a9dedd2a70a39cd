"""Recover a schedule from logged learning rates.

Many schedules may pass through the same rates, and a rate may be logged a few updates late. So each shape is fitted
roughly first, and then the round numbers nearby are tried: of those that fit, the simplest is what a person typed.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from seqtune.importers.history import Curve

Floats = NDArray[np.float64]

_POINTS = 48
_LAGS = np.arange(24.0)  # one if the rate is logged before the schedule's step, and one for each skipped fp16 update
_EXACT = 2e-7  # of the peak; some rates are logged in single precision
_CLOSE = 0.01
_RATIOS = (0.005, 0.01, 0.02, 0.025, 0.03, 0.04, 0.05, 0.06, 0.07, 0.08, 0.1, 0.12, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5)
_ROUND = [0, *(int(digits * 10**power) for power in range(6) for digits in (1, 1.5, 2, 2.5, 3, 4, 5, 6, 7, 7.5, 8, 9))]
_USUAL_RATE = 5e-5


@dataclass(frozen=True)
class Shape:
    kind: str
    cycles: float | None = None
    power: float = 1.0
    end_lr: float = 0.0
    factor: float | None = None  # of each drop on a plateau

    def parts(self, done: Floats, warmup: Floats, total: float) -> tuple[Floats, Floats]:
        """After `done` updates, the rate is the first times the peak plus the second times `end_lr`."""
        progress = np.clip((done - warmup) / np.maximum(total - warmup, 1), 0, 1)
        match self.kind:
            case "linear" | "polynomial":
                decay = (1 - progress) ** self.power
            case "cosine":
                decay = (1 + np.cos(2 * np.pi * (self.cycles or 0.5) * progress)) / 2
            case "restarts":
                decay = (progress < 1) * (1 + np.cos(np.pi * ((self.cycles or 1) * progress % 1))) / 2
            case "inverse_sqrt":
                decay = np.sqrt(np.maximum(warmup, 1) / np.maximum(done, 1))
            case _:
                decay = np.ones_like(progress)
        warming = done < warmup
        return np.where(warming, done / np.maximum(warmup, 1), decay), np.where(warming, 0, 1 - decay)


_COMMON = (Shape("linear"), Shape("constant"), Shape("cosine"))
_RARE = (
    Shape("inverse_sqrt"),
    *(Shape("polynomial", power=power) for power in (1, 2, 0.5, 0.9, 1.5, 2.5, 3, 4, 5)),
    *(Shape("restarts", cycles) for cycles in range(2, 11)),
    *(Shape("cosine", cycles) for cycles in (0.25, 0.4, 1, 1.5, 2, 2.5, 3)),
)


@dataclass(frozen=True)
class Fit:
    shape: Shape
    peak: float
    warmup: int
    total: int
    error: float  # the root mean square, as a share of the largest rate
    lags: tuple[int, int] = (0, 0)  # the least and the most
    doubt: str = ""  # why it is only a guess

    @property
    def exact(self) -> bool:
        return self.error < _EXACT

    @property
    def ratio(self) -> float | None:
        """The share that the warm-up was worked out from, unless it is a round number itself."""
        shares = (ratio for ratio in _RATIOS if math.ceil(ratio * self.total) == self.warmup)
        return None if self.warmup in _ROUND else next(shares, None)


def fit_schedule(logged: Curve, total: int | None) -> Fit | None:
    """None if no rate above zero was logged. With no `total`, the schedule's length is fitted too."""
    points = [point for point in logged if 0 <= point.value < 1e6]
    if not any(point.value > 1e-30 for point in points):
        return None
    steps, rates = (np.array(column, dtype=np.float64) for column in zip(*_sample(points), strict=True))
    fit = _simplest(list(_fits(_COMMON, steps, rates, total)))
    if not fit.exact:
        if plateau := _plateau(points, total or int(steps[-1])):
            return plateau
        rare = _simplest(list(_fits(_RARE if total else _RARE[:3], steps, rates, total)))
        fit = rare if rare.exact or rare.error < fit.error / 4 - _CLOSE / 100 else fit
    return replace(fit, doubt=_doubt(fit, steps))


def _sample(points: Curve) -> Curve:
    """Evenly spread, and closer together at the start, where the warm-up is."""
    last = len(points) - 1
    places = np.r_[np.linspace(0, last, _POINTS * 2 // 3), np.geomspace(1, last + 1, _POINTS // 3) - 1]
    return [points[place] for place in np.unique(places.round().astype(int))]


def _fits(shapes: tuple[Shape, ...], steps: Floats, rates: Floats, total: int | None) -> Iterator[Fit]:
    rough = [min((_rough(s, steps - lag, rates, total) for lag in (0, 1)), key=lambda fit: fit.error) for s in shapes]
    for fit in sorted(rough, key=lambda fit: fit.error)[:3]:
        yield from _rounded(fit, steps, rates)


def _rough(shape: Shape, done: Floats, rates: Floats, total: int | None) -> Fit:
    """The least-squares fit, whether or not its numbers are round."""
    if total is None:

        def errors(totals: Floats) -> Floats:
            return np.array([_rough(shape, done, rates, int(each)).error for each in totals])

        last = max(done.max(), 1)
        total = int(last) + 1 if shape.kind in ("constant", "inverse_sqrt") else _least(errors, last, 1000 * last, 8)
    warmup = _least(lambda warmups: _solve(shape, done, rates, warmups, total)[2], 0, max(done.max(), 1), 32)
    peak, end, error = (float(each[0]) for each in _solve(shape, done, rates, np.array([warmup], float), total))
    return Fit(replace(shape, end_lr=_to_digits(end, 2) if end > 1e-6 * peak else 0.0), peak, warmup, total, error)


def _least(errors: Callable[[Floats], Floats], low: float, high: float, tries: int) -> int:
    """The whole number with the least error, on ever finer grids."""
    while True:
        grid = np.unique((np.geomspace(low + 1, high + 1, tries) - 1).round())
        best = int(errors(grid).argmin())
        narrower = grid[max(best - 1, 0)], grid[min(best + 1, len(grid) - 1)]
        if len(grid) > high - low or narrower == (low, high):
            return int(grid[best])
        low, high = narrower


def _solve(shape: Shape, done: Floats, rates: Floats, warmups: Floats, total: int) -> tuple[Floats, Floats, Floats]:
    """For each warm-up: the best peak, the best end rate and their error."""
    first, second = shape.parts(np.maximum(done, 0), warmups[:, None], total)
    if shape.kind == "polynomial":
        peak, end = (np.linalg.pinv(np.stack([first, second], axis=-1)) @ rates).T
        end = np.maximum(end, 0)
    else:
        peak, end = first @ rates / np.maximum((first**2).sum(axis=1), 1e-30), np.zeros(len(warmups))
    misses = first * peak[:, None] + second * end[:, None] - rates
    return peak, end, np.sqrt((misses**2).mean(axis=1)) / rates.max()


def _rounded(rough: Fit, steps: Floats, rates: Floats) -> Iterator[Fit]:
    """The fits with round warm-ups and peaks, and those next to the rough one, when each rate may be logged late."""
    shape, total = rough.shape, rough.total
    nearby = range(max(rough.warmup - 12, 0), rough.warmup + 4)
    shares = (math.ceil(ratio * total) for ratio in _RATIOS)
    warmups = np.array(sorted({*nearby, *shares, *(each for each in _ROUND if each < 50 * total)}), dtype=np.float64)
    first, second = shape.parts(np.maximum(steps[:, None] - _LAGS, 0), warmups[:, None, None], total)
    rest = rates[:, None] - second * shape.end_lr
    solved = [_solve(shape, steps - lag, rates, warmups, total)[0] for lag in (0, 1, 4)]
    rounded = [np.array([_to_digits(peak, digits) for peak in peaks]) for peaks in solved for digits in (1, 2, 3, 7)]
    for peaks in np.unique(rounded, axis=0):
        misses = np.abs(first * peaks[:, None, None] - rest) / rates.max()  # (warm-ups, points, lags)
        steady = np.sqrt((misses[:, :, :2] ** 2).mean(axis=1))
        drifting = np.sqrt((misses.min(axis=2) ** 2).mean(axis=1))
        for row in np.flatnonzero(peaks > 0):
            lag = int(steady[row].argmin())
            fit = Fit(shape, float(peaks[row]), int(warmups[row]), total, float(steady[row, lag]), (lag, lag))
            if not fit.exact and drifting[row] < _EXACT:
                telling = np.ptp(misses[row], axis=1) > _EXACT
                lags = misses[row].argmin(axis=1)[telling & (rates > 0)]
                if len(lags) > 2 and (np.diff(lags) >= 0).all():  # a skipped update is never made up for
                    fit = replace(fit, error=float(drifting[row]), lags=(int(lags[0]), int(lags[-1])))
            yield fit


def _simplest(fits: list[Fit]) -> Fit:
    least = min(fit.error for fit in fits)
    limit = _EXACT if least < _EXACT else 2 * least + _CLOSE / 100
    return min((fit for fit in fits if fit.error <= limit), key=_oddness)


def _oddness(fit: Fit) -> tuple[float, float]:
    digits = next((digits for digits in (1, 2, 3) if _to_digits(fit.peak, digits) == fit.peak), 6)
    warmup = 0 if fit.warmup == 0 else 1 if fit.ratio or (fit.warmup in _ROUND and fit.warmup >= 10) else 3
    shape = _COMMON.index(fit.shape) / 4 if fit.shape in _COMMON else 1
    oddness = digits + warmup + shape + (fit.lags[1] > 1) + (fit.warmup > fit.total) / 2
    return oddness, abs(math.log(fit.peak / _USUAL_RATE)) if fit.exact else fit.error


def _plateau(points: Curve, total: int) -> Fit | None:
    """A rate that stands still, and now and then drops by one factor."""
    rates = [point.value for point in points]
    drops = {round(after / before, 3) for before, after in pairwise(rates) if after != before and before}
    if len(drops) != 1 or not 0 < min(drops) < 1 or len(set(rates)) > len(rates) / 2:
        return None
    doubt = "the log does not show how long the rate waits before it drops"
    return Fit(Shape("plateau", factor=min(drops)), rates[0], 0, total, 0.0, doubt=doubt)


def _doubt(fit: Fit, steps: Floats) -> str:
    if len(steps) < 3:
        return "too few rates were logged"
    if fit.error > _CLOSE:
        return f"no schedule of seqtune's fits the logged rates; this one is off by {fit.error:.0%} of the peak"
    if (steps > fit.warmup + 1).sum() < 2:
        return "the log ends in or just after the warm-up, so the peak and what follows are not seen"
    return ""


def _to_digits(value: float, digits: int) -> float:
    return float(f"{value:.{digits - 1}e}")
