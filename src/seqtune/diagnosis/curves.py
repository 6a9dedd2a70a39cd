"""Findings that lie in the loss and the validation scores.

A logged loss is noisy, so levels are medians, and a change counts only if it is large beside both the level and the
fall since the start.
"""

import math
from collections.abc import Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from seqtune.errors import plural, quote
from seqtune.importers.history import Curve, History
from seqtune.importers.shared import lower_is_better
from seqtune.notices import Notice

Floats = NDArray[np.float64]

_MOST_LEVELS = 400
_FLAT_SHARE = 0.6
_SPIKE_CONTEXT = 8
_LOWER_THE_RATE = "Lower the rate, lengthen the warm-up, or clip the gradient."


def curve_findings(history: History) -> Iterator[Notice]:
    steps, losses = _finite(history.loss)
    if diverged := not_finite(history) or _climbed(steps, losses):
        yield diverged
        return
    found = (_spikes(history, steps, losses), _overfit(history, steps, losses) or _plateau(history, steps, losses))
    yield from filter(None, found)


def not_finite(history: History) -> Notice | None:
    def broken_since(curve: Curve) -> int | None:
        sound = max((place for place, point in enumerate(curve) if math.isfinite(point.value)), default=-1)
        return curve[sound + 1].step if sound + 1 < len(curve) else None

    step, what = broken_since(history.loss), "training loss"
    if step is None:
        step, what = broken_since(history.scores.get("loss", [])), "validation loss"
    # Trainer logs a loss that is not finite as 0, and then only the gradient shows it.
    if step is None and history.loss and history.loss[-1].value == 0:
        step, what = broken_since(history.grad_norm), "gradient"
    if step is None and history.state == "diverged":
        step, what = history.steps, "loss or gradient"
    if step is None:
        return None
    message = f"The {what} is not finite from step {step:,} on. {_LOWER_THE_RATE} Under fp16, try bf16 or fp32."
    return Notice("diverged", 1, message)


def _climbed(steps: Floats, losses: Floats) -> Notice | None:
    if len(losses) < 3:
        return None
    middles, levels = _levels(steps, losses)
    lowest = int(levels.argmin())
    rise, fall = levels[-1] - levels[lowest], max(losses[0], levels[0]) - levels[lowest]
    noise = _noise(losses) if len(losses) >= 8 else abs(levels[lowest]) / 4
    if rise <= max(0.5 * abs(levels[lowest]), 0.4 * fall, 3 * noise):
        return None
    message = f"The loss was {levels[lowest]:.3g} near step {middles[lowest]:,.0f}, and has risen to {levels[-1]:.3g}."
    return Notice("diverged", 1, f"{message} {_LOWER_THE_RATE}")


def _spikes(history: History, steps: Floats, losses: Floats) -> Notice | None:
    broken = max(history.skipped_steps, len(history.loss) - len(losses))
    # Loss scaling skips a few updates in any fp16 run.
    if broken > (0 if broken > history.skipped_steps else max(5, 0.01 * (history.steps or 0))):
        message = f"The loss or gradient was not finite at {plural(broken, 'step')}, and recovered."
        return Notice("loss-spikes", broken, f"{message} {_LOWER_THE_RATE}")
    if len(losses) <= _SPIKE_CONTEXT:
        return None
    before, values = sliding_window_view(losses[:-1], _SPIKE_CONTEXT), losses[_SPIKE_CONTEXT:]
    level, spread = np.median(before, axis=1), before.std(axis=1)
    # Near a loss of zero, one hard batch is many times the level, and harmless.
    harmful = (values > 2 * losses[:3].max()) | ((spread < 0.25 * level) & (values > 0.5 * losses[0]))
    found = np.flatnonzero(harmful & (values > 2 * level) & (values > level + 8 * np.maximum(spread, _noise(losses))))
    if not len(found):
        return None
    worst = found[(values - level)[found].argmax()]
    message = (
        f"The loss spiked {'once' if len(found) == 1 else f'{len(found):,} times'}, at worst from {level[worst]:.3g} "
        f"to {values[worst]:.3g} at step {steps[worst + _SPIKE_CONTEXT]:,.0f}. Look for wrong labels or odd rows. "
    )
    return Notice("loss-spikes", len(found), message + _LOWER_THE_RATE)


def _overfit(history: History, steps: Floats, losses: Floats) -> Notice | None:
    if _metric_still_rises(history):
        return None
    for name, curve in history.scores.items():
        at, values = _finite(curve)
        if not (name == "loss" or name.endswith("_loss")) or len(values) < 3:
            continue
        best = int(values.argmin())
        later = values[best + 1 :]
        rise = later[-2:].min() - values[best] if len(later) else 0
        if rise <= max((0.1 if len(later) > 1 else 0.25) * abs(values[best]), 0.05 * np.median(values[:3])):
            continue
        before, after = losses[steps <= at[best]], losses[steps > at[best]]
        if not len(after):
            continue
        then = np.median(before[-max(len(before) // 5, 1) :]) if len(before) else after[0]
        now = np.median(after[-max(len(after) // 5, 1) :])
        if now < 0.95 * then:
            return Notice(
                "overfit",
                1,
                f"The validation {'loss' if name == 'loss' else quote(name)} was lowest at step {at[best]:,.0f} "
                f"({values[best]:.3g}) and has risen to {values[-1]:.3g}, while the training loss fell from {then:.3g} "
                f"to {now:.3g}. Use that step's weights. Stop early, add data, or raise dropout or weight decay.",
            )
    return None


def _metric_still_rises(history: History) -> bool:
    """A classifier's loss often worsens while the score that it is judged by gets better."""
    metric = history.settings.training.metric or "loss"
    _, values = _finite(history.scores.get(metric, []))
    if metric == "loss" or not len(values):
        return False
    values = -values if lower_is_better(metric) else values
    return bool(values[-max(len(values) // 4, 1) :].max() >= values.max() - 0.01 * abs(values.max()))


def _plateau(history: History, steps: Floats, losses: Floats) -> Notice | None:
    if len(losses) < 12 or steps[-1] < 100:
        return None
    middles, levels = _levels(steps, losses)
    final = float(np.median(losses[-len(losses) // 5 :]))
    fall = max(float(losses[0]), float(levels[0])) - final
    if abs(final) < 0.02 * fall:
        return None  # there is nothing left to learn
    reached = np.flatnonzero(levels <= final + min(0.03 * abs(final), 0.1 * max(fall, 0)))
    since = middles[reached[0]] if len(reached) else steps[-1]
    if since > (1 - _FLAT_SHARE) * steps[-1]:
        return None
    flat = losses[steps >= since]
    third = max(len(flat) // 3, 1)
    gain = np.median(flat[:third]) - np.median(flat[-third:])
    by_chance = 3 * _noise(flat) / math.sqrt(third)
    if gain > 0.08 * abs(final) or gain > max(0.05 * fall, by_chance) or _validation_improves(history, since):
        return None
    advice = (
        "Score an early checkpoint: a much shorter run may do as well. To get further, change the rate or the model."
        if fall > 0.1 * abs(final)
        else "It has hardly fallen at all: check the labels, and try a higher and a lower rate."
    )
    message = f"The loss has stayed near {final:.3g} since about step {since:,.0f}"
    return Notice("plateau", 1, f"{message}, {1 - since / steps[-1]:.0%} of the steps so far. {advice}")


def _validation_improves(history: History, since: float) -> bool:
    for name in {history.settings.training.metric or "loss", "loss"}:
        at, values = _finite(history.scores.get(name, []))
        values = (values if lower_is_better(name) else -values)[at >= since]
        if len(values) > 1 and values[len(values) // 2 :].min() < values[0] - 0.02 * abs(values[0]):
            return True
    return False


def _finite(curve: Curve) -> tuple[Floats, Floats]:
    points = np.array(curve, dtype=np.float64).reshape(-1, 2)
    points = points[np.abs(points[:, 1]) < 1e100]
    return points[:, 0], points[:, 1]


def _levels(steps: Floats, losses: Floats) -> tuple[Floats, Floats]:
    """Medians over a twentieth of the log, the last at its very end, and the step in the middle of each."""
    width = max(len(losses) // 20, 3 if len(losses) >= 12 else 1)
    places = np.unique(np.linspace(0, len(losses) - width, _MOST_LEVELS).astype(int))
    return steps[places + width // 2], np.array([np.median(losses[place : place + width]) for place in places])


def _noise(losses: Floats) -> float:
    """The standard deviation from one logged value to the next, which a trend or a few outliers do not sway."""
    return float(np.median(np.abs(np.diff(losses)))) * 1.05 if len(losses) > 1 else 0.0
