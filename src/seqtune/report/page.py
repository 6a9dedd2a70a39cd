"""Fill the templates: for one run, or for several side by side."""

import json
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from seqtune import diagnosis
from seqtune.diagnosis.rules import duration
from seqtune.errors import plural
from seqtune.recipe import Recipe
from seqtune.report import figures, methods, text
from seqtune.report.subject import Subject
from seqtune.verdict.comparison import PARTS, TITLES

_MOST_METRICS = 30


def render(subjects: Sequence[Subject]) -> str:
    if len(subjects) == 1:
        return _templates().get_template("run.html").render(_of_one(subjects[0]))
    return _templates().get_template("comparison.html").render(_of_several(_told_apart(subjects)))


@cache
def _templates() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        finalize=lambda value: text.safe(value) if isinstance(value, str) and not isinstance(value, Markup) else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": text.number, "metric": text.metric_title, "setting": text.setting}
    environment.filters |= {"short": text.short, "duration": duration, "plural": plural, "count": "{:,}".format}
    environment.globals["PARTS"] = {"train": "training", **PARTS}
    return environment


def _of_one(subject: Subject) -> dict[str, Any]:
    result, evidence, history, members = subject.result, subject.evidence, subject.history, subject.members()
    scores = {part: each for part, each in result.get("metrics", {}).items() if each}
    names = list(dict.fromkeys(name for each in scores.values() for name in each))
    overall = scores.get(subject.split, {}).get(subject.metric)
    search = subject.trials.get("search")
    recipe = str(subject.folder / "recipe.yaml") if subject.folder else history.source
    return {
        "subject": subject,
        "title": subject.name,
        **_standing(subject),
        "rivals": _rivals(subject),
        "scores": scores,
        "metrics": [name for name in names if "/" not in name] if len(names) > _MOST_METRICS else names,
        "members": [{"subject": each, **_standing(each)} for each in members],
        "curves": figures.present(figures.curves(members or [subject])),
        "predictions": figures.present(figures.predictions(evidence)),
        "bands": figures.present(figures.bands(evidence, overall)),
        "search": search,
        "tried": figures.present(figures.settings_tried(subject.trials["trials"], search)) if search else [],
        "settings": _chosen(subject),
        "yaml": history.settings.to_yaml(),
        "command": shlex.join(["seqtune", "train", "--recipe", recipe, "--out", "NEW_FOLDER"]),
        "methods": methods.paragraph(subject) if result else "",
    }


def _standing(subject: Subject) -> dict[str, Any]:
    """The final score, or failing that the best validation so far."""
    summary, split, metric = diagnosis.summarise(subject.history), subject.split, subject.metric
    headline = None
    if split and metric:
        interval = subject.result.get("intervals", {}).get(split, {}).get(metric)
        value = subject.result["metrics"][split].get(metric)
        headline = {"of": PARTS[split].capitalize(), "metric": metric, "value": value, "interval": interval}
    elif found := summary["scores"]:
        name = metric if metric in found else next(iter(found))
        headline = {
            "of": "Best validation",
            "metric": name,
            "value": found[name]["best"],
            "at": found[name]["best_step"],
        }
    steps, planned = summary["steps"], summary["planned_steps"]
    progress = f"{steps:,} of {planned:,} steps" if steps and planned and steps != planned else ""
    facts = [
        summary["task"],
        summary["model"] and "/".join(summary["model"].rstrip("/").split("/")[-2:]),
        progress or (steps and plural(steps, "step")),
    ]
    facts += [(summary["state"] or "").replace("-", " "), f"{summary['format']} record" * (subject.folder is None)]
    return {
        "summary": summary,
        "headline": headline,
        "facts": list(filter(None, facts)),
        "warnings": subject.warnings(),
    }


def _rivals(subject: Subject) -> dict[str, Any] | None:
    """The model and the baselines on one scale, each with its place on it in percent."""
    result, split, metric = subject.result, subject.split, subject.metric
    if not (split and result.get("baselines")):
        return None
    scores = {"This model": result["metrics"][split]}
    if kept := result.get("without_duplicates"):
        scores[f"Without {plural(kept['removed'], 'leaked row')}"] = kept["test"]
    own = len(scores)
    scores |= {f"Baseline: {TITLES.get(name, name)}": each.get(split, {}) for name, each in result["baselines"].items()}
    interval = result.get("intervals", {}).get(split, {}).get(metric) or []
    values = [0, *interval, *(each[metric] for each in scores.values() if each.get(metric) is not None)]

    def place(value: float) -> float:
        return round(100 * (value - min(values)) / (max(values) - min(values) or 1), 1)

    rows = [
        {
            "name": name,
            "value": each.get(metric),
            "own": row < own,
            "ends": sorted(map(place, (0, each.get(metric) or 0))),
        }
        for row, (name, each) in enumerate(scores.items())
    ]
    return {"rows": rows, "interval": list(map(place, interval))}


def _known(subject: Subject) -> dict[str, Any]:
    """Of another tool's record, only what it states."""
    history = subject.history
    return {key: value for key, value in history.settings.flat().items() if subject.folder or key in history.stated}


def _chosen(subject: Subject) -> dict[str, Any]:
    usual = Recipe().flat()
    ours = subject.history.format == "seqtune"
    return {key: value for key, value in _known(subject).items() if not ours or value != usual[key]}


def _of_several(subjects: Sequence[Subject]) -> dict[str, Any]:
    known = [_known(each) for each in subjects]
    differing = [key for key in Recipe().flat() if len({json.dumps(each[key]) for each in known if key in each}) > 1]
    return {
        "title": f"{len(subjects):,} runs compared",
        "entries": [{"subject": each, **_standing(each)} for each in subjects],
        "other_data": len({each.origin.get("fingerprint") for each in subjects} - {None}) > 1,
        "curves": figures.present(figures.curves(subjects)),
        "differing": differing,
        "known": known,
    }


def _told_apart(subjects: Sequence[Subject]) -> list[Subject]:
    """Each is named by as much of the end of its path as is needed."""
    paths, names = [Path(each.history.source).resolve().parts for each in subjects], [each.name for each in subjects]
    for depth in range(2, max(map(len, paths))):
        uses = Counter(names)
        names = [
            "/".join(path[1:][-depth:]) if uses[name] > 1 else name for name, path in zip(names, paths, strict=True)
        ]
    return [replace(each, name=name) for each, name in zip(subjects, names, strict=True)]
