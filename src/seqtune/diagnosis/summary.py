"""What `seqtune inspect` says, as JSON and for people."""

import math
import textwrap
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from seqtune.diagnosis.rules import diagnose, duration
from seqtune.errors import plural, printable
from seqtune.importers.history import Curve, History
from seqtune.importers.shared import lower_is_better
from seqtune.notices import as_json

_MOST_SCORES = 8
_SETTINGS = {
    "task": "task",
    "model": "model.name",
    "optimizer": "optimizer.name",
    "batch_size": "training.batch_size",
    "max_length": "data.max_length",
    "epochs": "training.epochs",
}


def summarise(history: History) -> dict[str, Any]:
    timings, values = history.timings, history.settings.flat()
    steps, planned, seconds = history.steps, history.planned_steps, timings.updates or timings.total
    left = None
    if history.outcome in ("running", "unfinished") and steps and planned and timings.total:
        left = max(planned - steps, 0) * timings.total / steps
    scores = {name: _ends(curve, lower_is_better(name)) for name, curve in history.scores.items()}
    return {
        "format": history.format,
        "state": history.outcome,
        **{name: values[key] if key in history.stated else None for name, key in _SETTINGS.items()},
        "data": values["data.train"],
        "steps": steps,
        "planned_steps": planned,
        "rounds": history.rounds,
        "schedule": asdict(history.schedule) if history.schedule else None,
        "loss": _ends(history.loss, True),
        "scores": {name: ends for name, ends in scores.items() if ends},
        "seconds": {
            "total": _finite(timings.total),
            "train": _finite(timings.updates),
            "evaluation": _finite(sum(timings.evaluations)) if timings.evaluations else None,
            "left": _finite(left),
        },
        "speed": {
            "steps_per_second": _finite(steps / seconds) if steps and seconds else None,
            "tokens_per_second": _finite(timings.tokens / seconds) if timings.tokens and seconds else None,
        },
        "findings": as_json(diagnose(history)),
    }


def _ends(curve: Curve, lower: bool) -> dict[str, Any] | None:
    finite = [point for point in curve if math.isfinite(point.value)]
    if not finite:
        return None
    best = (min if lower else max)(finite, key=lambda point: point.value)
    return {"first": finite[0].value, "last": _finite(curve[-1].value), "best": best.value, "best_step": best.step}


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def describe(result: Mapping[str, Any]) -> str:
    """`result` is what `summarise` gave, with its warnings."""
    trained = [result["task"] or "task not recorded", result["model"], *result["data"][:3]]
    batch, length = result["batch_size"], result["max_length"]
    settings = [result["optimizer"], batch and f"batch size {batch:,}", length and f"up to {length:,} tokens"]
    loss = result["loss"]
    fields = [
        ("Format", result["format"]),
        ("Trained", ", ".join(filter(None, trained))),
        ("Settings", ", ".join(filter(None, settings))),
        ("Progress", _progress(result)),
        ("Schedule", _schedule(result["schedule"])),
        ("Time", _time(result["seconds"], result["speed"])),
        ("Loss", loss and f"{loss['first']:.4g} at first, {_number(loss['last'])} at last"),
    ]
    for place, (name, score) in enumerate(list(result["scores"].items())[:_MOST_SCORES]):
        best = "" if score["best"] == score["last"] else f" (best {score['best']:.4g}, at step {score['best_step']:,})"
        fields.append(("" if place else "Validated", f"{name} {_number(score['last'])}{best}"))
    if len(result["scores"]) > _MOST_SCORES:
        fields.append(("", f"and {len(result['scores']) - _MOST_SCORES:,} more, which --json shows"))
    lines = [f"{name:<10}{' '.join(value.split())}" for name, value in fields if value]
    lines += [f"Note: {warning['message']}" for warning in result["warnings"]]
    lines += ["", f"{plural(len(result['findings']), 'finding')}:" if result["findings"] else "No findings."]
    for finding in result["findings"]:
        text = f"{finding['code']}: {finding['message']}"
        lines += textwrap.wrap(text, 100, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False)
    return printable("\n".join(lines))


def _progress(result: Mapping[str, Any]) -> str:
    steps, planned, epochs = result["steps"], result["planned_steps"], result["epochs"]
    rounds = f" in {result['rounds']:,} rounds" if result["rounds"] > 1 else ""
    if steps is None:
        plan = plural(planned, "step") if planned else epochs and f"{epochs:g} epoch{'s' * (epochs != 1)}"
        return (f"{plan}{rounds} planned; " if plan else "") + "the record does not say how far it got"
    state = f", {result['state'].replace('-', ' ')}" if result["state"] else ""
    return (f"{steps:,} of {plural(planned, 'step')}" if planned else plural(steps, "step")) + rounds + state


def _schedule(schedule: Mapping[str, Any] | None) -> str:
    if schedule is None:
        return "no rate was logged"
    peak, warmup, steps = schedule["peak_lr"], schedule["warmup_steps"], schedule["steps"]
    decays = steps and schedule["kind"] not in ("constant", "plateau", "inverse_sqrt")
    parts = [
        schedule["kind"] + (f" to step {steps:,}" if decays else ""),
        "" if peak is None else f"peak rate {peak:g}",
        "" if warmup is None else plural(warmup, "warm-up step") if warmup else "no warm-up",
    ]
    return ", ".join(filter(None, parts)) + (f" ({schedule['note']})" if schedule["note"] else "")


def _time(seconds: Mapping[str, float | None], speed: Mapping[str, float | None]) -> str:
    names = {"total": "in all", "train": "in updates", "evaluation": "in evaluation", "left": "left"}
    parts = [f"{duration(value)} {names[name]}" for name, value in seconds.items() if value]
    if steps := speed["steps_per_second"]:
        parts.append(f"{steps:,.1f} steps a second" if steps >= 1 else f"{1 / steps:,.1f} seconds a step")
    if tokens := speed["tokens_per_second"]:
        parts.append(f"{tokens:,.0f} tokens a second")
    return ", ".join(parts)


def _number(value: float | None) -> str:
    return "not finite" if value is None else f"{value:.4g}"
