"""The history of a run folder, or of another tool's record."""

import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from seqtune.errors import UserError
from seqtune.importers import read_record
from seqtune.importers.history import Curve, History, Point
from seqtune.importers.ledger import as_number
from seqtune.importers.records import stated_schedule
from seqtune.notices import Notice
from seqtune.runs import RunFolder

Event = dict[str, Any]

# Of a finished run's warnings, those that bear on its scores. The others only say what seqtune chose.
_LASTING = (
    *("duplicates", "near-duplicates", "truncated", "unknown-letters", "missing-target"),
    *("baseline-not-beaten", "test-used-for-validation"),
)
# Of a record's notices, those about the record and not about the recipe made from it.
_ABOUT_THE_RECORD = ("cut-off", "other-runs")


def read_history(path: str | Path) -> tuple[History, list[Notice]]:
    """With it, what could not be read."""
    path = Path(path)
    if path.name in ("events.jsonl", "metrics.json", "run.json") and os.path.isfile(path.with_name("recipe.yaml")):
        path = path.parent
    record = read_record(path)
    history, notices = record.history, [notice for notice in record.notices if notice.code in _ABOUT_THE_RECORD]
    if history.format == "seqtune" and record.path.name == "recipe.yaml":
        folder = RunFolder(record.path.parent)
        if folder.started:
            history.source = str(folder.path)
            _follow_events(history, folder.events())
            notices += _add_outcome(history, folder)
    return history, notices


def _follow_events(history: History, events: Iterable[Event]) -> None:
    # By step, because a resumed run does again the steps after its checkpoint.
    trained: dict[int, Event] = {}
    validated: dict[int, Event] = {}
    skipped: dict[int, Event] = {}
    by_kind = {"train": trained, "valid": validated, "skip": skipped}
    for event in events:
        kind, step = str(event["event"]), event.get("step")
        if kind in by_kind and isinstance(step, int):
            by_kind[kind][step] = event
        elif kind in ("start", "resume"):
            history.state = None
            if isinstance(event.get("steps"), int):
                history.planned_steps = event["steps"]
        elif kind in ("stop", "diverged"):
            history.state = "stopped-early" if kind == "stop" else "diverged"
    history.steps = max([0, *trained, *validated, *skipped])
    history.skipped_steps = len(skipped)
    training = history.settings.training
    history.rounds = training.rounds
    if training.round_steps and history.planned_steps:  # a total of steps may end the run in an earlier round
        history.rounds = min(training.rounds, math.ceil(history.planned_steps / training.round_steps))
    history.schedule = stated_schedule(history.settings, history.planned_steps)
    history.loss, history.lr, history.grad_norm = (_curve(trained, name) for name in ("loss", "lr", "grad_norm"))
    scores = {step: event["metrics"] for step, event in validated.items() if isinstance(event.get("metrics"), dict)}
    names = dict.fromkeys(name for each in scores.values() for name in each)
    history.scores = {name: _curve(scores, name) for name in names}
    last, timings = trained[max(trained)] if trained else {}, history.timings
    timings.updates, timings.total = as_number(last.get("seconds")), as_number(last.get("elapsed"))
    timings.tokens = last.get("tokens") if isinstance(last.get("tokens"), int) else None
    timings.evaluations = [as_number(event.get("seconds")) or 0.0 for event in validated.values()]


def _curve(events: dict[int, Event], name: str) -> Curve:
    """JSON has no NaN, so a value that was not finite is logged as null."""
    values = ((step, as_number(event[name])) for step, event in sorted(events.items()) if name in event)
    return [Point(step, math.nan if value is None else value) for step, value in values]


def _add_outcome(history: History, folder: RunFolder) -> list[Notice]:
    if not folder.finished:
        history.state = "running" if folder.live else "diverged" if history.state == "diverged" else "unfinished"
        return []
    history.state = "stopped-early" if history.state == "stopped-early" else "finished"
    try:
        result = folder.result()
        known = {finding.code for finding in history.findings}
        warnings = [each for each in result["warnings"] if each["code"] in _LASTING and each["code"] not in known]
        history.findings += [Notice(each["code"], each["count"], each["message"]) for each in warnings]
        history.timings.total = float(result["seconds"]["total"])
        history.steps = int(result["steps"])
    except (UserError, KeyError, TypeError, ValueError):
        return [Notice("cut-off", 1, "metrics.json is damaged, so only events.jsonl was read.")]
    return []
