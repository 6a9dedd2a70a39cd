"""Each finding gives its evidence and a next step. The rules see a History, and never ask which tool wrote it."""

import math
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from seqtune.diagnosis.curves import curve_findings
from seqtune.errors import plural, quote
from seqtune.importers.history import History
from seqtune.notices import Notice
from seqtune.recipe.schema import default_values

# Time that is not worth a finding, whatever share of the run it is.
_NEGLIGIBLE_SECONDS = 120
_LONG_EVALUATION_SECONDS = 30 * 60
_FEW_UPDATES = 100
_ADAFACTOR = ("clip_threshold", "decay_rate", "scale_parameter", "scale_floor", "relative_step", "warmup_init")
_PLATEAU = ("factor", "patience", "threshold", "threshold_mode", "cooldown", "least_drop")
# A recipe key, and the values of another under which it has an effect.
_NEEDS = {
    **{f"optimizer.{name}": ("optimizer.name", {"adafactor"}) for name in _ADAFACTOR},
    **{f"schedule.{name}": ("schedule.kind", {"plateau"}) for name in _PLATEAU},
    "optimizer.betas": ("optimizer.name", {"adamw", "adam", "lamb"}),
    "optimizer.momentum": ("optimizer.name", {"sgd", "adafactor"}),
    "schedule.power": ("schedule.kind", {"polynomial"}),
    "schedule.end_lr": ("schedule.kind", {"polynomial", "plateau"}),
    "schedule.cycles": ("schedule.kind", {"cosine", "restarts"}),
    "model.head_width": ("model.head", {"mlp"}),
    "model.frozen_dropout": ("model.method", {"frozen"}),
}


def diagnose(history: History) -> list[Notice]:
    rules = (_unfinished, curve_findings, _warmup, _resets, _evaluation_time, _startup_time, _length, _idle_settings)
    return [*(finding for rule in rules for finding in rule(history)), *history.findings]


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.2g} seconds" if seconds < 10 else f"{seconds:.0f} seconds"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.1f} hours"


def _unfinished(history: History) -> Iterator[Notice]:
    if history.outcome not in ("unfinished", "running"):
        return
    done, planned = history.steps or 0, history.planned_steps
    place = f"step {done:,}" + (f" of {planned:,} ({done / planned:.0%})" if planned else "")
    if history.outcome == "running":
        message = f"The run is still training, at {place}. Inspect it again when it has ended."
    elif history.format == "seqtune":
        message = f"The run stopped at {place}. Run the same command again to resume it."
    else:
        message = f"The record ends at {place}, so its scores are not final. Look for a later one, or resume the run."
    yield Notice("unfinished", max((planned or 0) - done, 1), message)


def _warmup(history: History) -> Iterator[Notice]:
    schedule, length = history.schedule, _updates_between_resets(history)
    if not schedule or not schedule.warmup_steps or not length:
        return
    if schedule.guessed:
        # The warm-up's length is not known then, only that the rate was still rising.
        rising = len(history.lr) > 1 and history.lr[-1].value > history.lr[-2].value
        if not rising or history.lr[-1].step < 0.9 * length:
            return
        evidence = f"The rate was still rising at step {history.lr[-1].step:,} of {length:,}"
    elif schedule.warmup_steps >= length:
        evidence = (
            f"The warm-up takes {plural(schedule.warmup_steps, 'step')} and the "
            f"{'run' if length == history.planned_steps else 'round'} only {length:,}, so the rate stays below "
            f"{100 * length / schedule.warmup_steps:.3g}% of its peak"
        )
    else:
        return
    message = f"{evidence}: the schedule never leaves its warm-up. Shorten the warm-up to about 6% of the steps."
    yield Notice("never-leaves-warmup", 1, message)


def _updates_between_resets(history: History) -> int | None:
    planned, training = history.planned_steps, history.settings.training
    if planned and training.reset_each_round:
        return min(training.round_steps or math.ceil(planned / history.rounds), planned)
    return planned


def _resets(history: History) -> Iterator[Notice]:
    updates, optimizer = _updates_between_resets(history), history.settings.optimizer
    memory = round(1 / (1 - optimizer.betas[1]))
    resets = history.rounds > 1 and history.settings.training.reset_each_round
    if resets and optimizer.name in ("adamw", "adam", "lamb") and updates and updates < memory:
        yield Notice(
            "optimizer-reset",
            history.rounds,
            f"Adam's state and the schedule were reset in each of {history.rounds:,} rounds, after {updates:,} of the "
            f"{history.planned_steps:,} updates in all, though its averages span about {memory:,}. Keep them with "
            "--set training.reset_each_round=false.",
        )


def _evaluation_time(history: History) -> Iterator[Notice]:
    times, total = history.timings.evaluations, history.timings.total
    if total and sum(times) > max(0.3 * total, _NEGLIGIBLE_SECONDS):
        share = min(sum(times) / total, 1)
        evidence = f"{plural(len(times), 'evaluation')} took {duration(sum(times))}, {share:.0%} of the run"
    elif not total and max(times, default=0) > _LONG_EVALUATION_SECONDS:
        evidence = f"One evaluation took {duration(max(times))}"
    else:
        return
    message = f"{evidence}. Validate on a sample of the rows, or less often, and score all of them once at the end."
    yield Notice("slow-evaluation", len(times), message)


def _startup_time(history: History) -> Iterator[Notice]:
    timings, steps, rounds = history.timings, history.steps, history.rounds
    if not timings.total or not steps or timings.total < _NEGLIGIBLE_SECONDS:
        return
    if timings.updates is not None:
        rest = timings.total - timings.updates - sum(timings.evaluations)
        if rest > max(0.5 * timings.total, _NEGLIGIBLE_SECONDS):
            yield Notice(
                "slow-startup",
                1,
                f"Of {duration(timings.total)}, {duration(rest)} went to starting up, saving and final scoring, and "
                f"{duration(timings.updates)} to updates. Save less often, or try --no-baselines.",
            )
    elif history.process_per_round and rounds > 1 and steps / rounds < _FEW_UPDATES:
        yield Notice(
            "slow-startup",
            rounds,
            f"Each of {rounds:,} rounds started a new process and loaded the model for only {steps / rounds:,.0f} "
            f"updates, and took {duration(timings.total / rounds)}. The log does not time the updates alone, but with "
            f"so few, most of the {duration(timings.total)} is likely start-up. --rounds runs them in one process.",
        )


def _length(history: History) -> Iterator[Notice]:
    """A large power of two in a model's name is its context, unless it is marked as a width, batch or the like."""
    name, used = history.settings.model.name or "", history.settings.data.max_length
    if history.format == "seqtune" or not used:
        return  # a finished recipe's limit may follow the data's longest row
    label = "/".join(PurePosixPath(name).parts[-2:])
    sizes = [
        int(size)
        for size in re.findall(r"(?<![a-zA-Z\d])(?<![-_][hHdD][-_])(?<!checkpoint-)\d{4,6}(?![a-zA-Z\d])", label)
    ]
    if named := next((size for size in sizes if size.bit_count() == 1 and size >= 2 * used), None):
        yield Notice(
            "shorter-than-named",
            1,
            f"The model's name, {quote(label, 120)}, says {named:,} tokens, but it was trained here on at most "
            f"{used:,}. If the whole context matters, pass --max-length {named}.",
        )


def _idle_settings(history: History) -> Iterator[Notice]:
    values, searched = history.settings.flat(), history.settings.search.space
    idle = [
        f"{key} (since {other} is {values[other]})"
        for key, (other, allowed) in _NEEDS.items()
        if values[key] != default_values()[key] and values[other] not in allowed and other not in searched
    ]
    if values["training.patience"] is not None and values["data.split"] == "none" and not values["data.valid"]:
        idle.append("training.patience (since there are no validation rows)")
    if idle:
        message = f"These did nothing: {', '.join(idle)}. Remove them, or change what they depend on."
        yield Notice("ignored-settings", len(idle), message)
