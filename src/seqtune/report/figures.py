"""Which charts a page has."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from seqtune.errors import plural
from seqtune.importers.history import Curve
from seqtune.importers.shared import metric_name
from seqtune.report.charts import Axis, Figure, Series, chart
from seqtune.report.subject import Subject
from seqtune.report.text import metric_title, setting

_STEP = Axis("Step", whole=True)
_MOST_SCORES = 3
_DIAGONAL = [(0, 0), (1, 1)]


def present(figures: Iterable[Figure | None]) -> list[Figure]:
    return [figure for figure in figures if figure]


def curves(subjects: Sequence[Subject]) -> Iterator[Figure | None]:
    """One run has its two losses in one chart. Several are told apart by colour, so each loss has its own."""
    scores = [{metric_name(name): curve for name, curve in each.history.scores.items()} for each in subjects]

    def lines(found: Iterable[Curve]) -> list[Series]:
        names = [each.name if len(subjects) > 1 else "" for each in subjects]
        return [Series(names[place], curve, place) for place, curve in enumerate(found)]

    training, validation = lines(each.history.loss for each in subjects), lines(each.get("loss", []) for each in scores)
    if len(subjects) == 1:
        both = [Series("training", training[0].points, 0, marked=False), Series("validation", validation[0].points, 1)]
        yield _by_step("Loss", "Loss", both, may_be_log=True)
    else:
        yield _by_step("Training loss", "Loss", training, may_be_log=True)
        yield _by_step("Validation loss", "Loss", validation, may_be_log=True)
    names = [
        name for each, own in zip(subjects, scores, strict=True) if (name := each.metric) in own and name != "loss"
    ]
    common = Counter(name for each in scores for name in each if name != "loss")
    for name in list(dict.fromkeys(names or [name for name, _ in common.most_common()]))[:_MOST_SCORES]:
        found, best = lines(each.get(str(name), []) for each in scores), subjects[0].result.get("best_step")
        note = f"The model from step {best:,} was kept." if best and len(subjects) == 1 else ""
        title = metric_title(str(name))
        yield _by_step(f"Validation {title}", _capital(title), found, may_be_log=name == "perplexity", note=note)
    rates = [each.history.lr for each in subjects]
    peaks = [max(point.value for point in curve) for curve in rates if curve]
    if log := bool(peaks) and 0 < 10 * min(peaks) < max(peaks):  # the lower rates would lie flat on the axis
        rates = [[point for point in curve if point.value > min(peaks) / 100] for curve in rates]
    yield chart("Learning rate", _STEP, Axis("Rate", log=log), lines(rates))


def _by_step(title: str, y: str, series: list[Series], *, may_be_log: bool = False, note: str = "") -> Figure | None:
    values = [point[1] for each in series for point in each.points if math.isfinite(point[1])]
    log = may_be_log and bool(values) and 0 < 30 * min(values) < max(values)
    return chart(title, _STEP, Axis(y, log=log), series, note)


def _capital(text: str) -> str:
    return text if text == "chrF" else text[:1].upper() + text[1:]


def predictions(evidence: dict[str, Any]) -> Iterator[Figure | None]:
    for fit in evidence.get("fits", []):
        if values := [value for point in fit["points"] for value in point]:
            span, shown = (min(values), max(values)), len(fit["points"])
            notes = [f"A sample of {shown:,} of {fit['count']:,} rows."] * (shown < fit["count"])
            notes += [f"One of {fit['of']:,} targets."] * (fit["of"] > len(evidence["fits"]))
            series = [
                Series("", fit["points"], kind="dots"),
                Series("perfect", [(end, end) for end in span], 0, "guide"),
            ]
            axes = (Axis(f"{side} {fit['target']}", span=span) for side in ("Measured", "Predicted"))
            yield chart("Predicted against measured", next(axes), next(axes), series, " ".join(notes))
    if "calibration" not in evidence:
        return
    found, classes = evidence["curves"], evidence["classes"]
    note = "Each class against the rest." if classes > 1 else ""
    note += f" These are the commonest {len(found)} of {classes:,}." * (classes > max(1, len(found)))

    def lines(kind: str) -> list[Series]:
        prefix = "class " * (classes == 1)
        return [Series(prefix + each["name"], each[kind], style, marked=False) for style, each in enumerate(found)]

    def shares(title: str, x: str, y: str, series: list[Series], note: str) -> Figure | None:
        return chart(title, Axis(x, span=(0, 1)), Axis(y, span=(0, 1)), series, note)

    chance = Series("chance", _DIAGONAL, kind="guide")
    yield shares("ROC", "False positive rate", "True positive rate", [*lines("roc"), chance], note)
    flat = [Series("chance", [(0, each["share"]), (1, each["share"])], kind="guide") for each in found * (classes == 1)]
    yield shares("Precision and recall", "Recall", "Precision", lines("precision") + flat, note)
    bins = evidence["calibration"]
    series = [Series("model", [each[:2] for each in bins]), Series("perfect", _DIAGONAL, kind="guide")]
    sizes = (
        f"Each point is a tenth of the scale, with {min(b[2] for b in bins):,} to {max(b[2] for b in bins):,} cases."
    )
    yield shares("Calibration", "Predicted probability", "Share that came true", series, sizes)


def bands(evidence: dict[str, Any], overall: float | None) -> Iterator[Figure | None]:
    """With one band there is nothing to compare, and the page says so in words."""
    for key, title, x, factor in (
        ("by_length", "By length", f"Length ({evidence.get('unit')})", 1),
        ("by_similarity", "By similarity to the training set", "Identity to the nearest training row (%)", 100),
    ):
        if len(found := evidence.get(key, [])) < 2:
            continue
        ends = [dict.fromkeys(f"{each[end] * factor:.0f}" for end in ("low", "high")) for each in found]
        names = ["\u2013".join(each) for each in ends]
        names = names if max(map(len, names)) <= 44 // len(names) else [f"\u2264{list(each)[-1]}" for each in ends]
        names[0] = "none found" if factor == 100 and names[0] == "0" else names[0]
        # From zero, or noise would look like a trend.
        scores = [0, overall or 0, *(each["score"] or 0 for each in found)]
        y = Axis(_capital(metric_title(evidence["metric"])), span=(min(scores), max(scores)))
        series = [Series("", [(place, each["score"]) for place, each in enumerate(found)])]
        series += [Series("all rows", [(-0.5, overall), (len(found) - 0.5, overall)], kind="guide")]
        counts = [each["count"] for each in found]
        note = f"Rows in each band: {'; '.join(f'{count:,}' for count in counts)}."
        note += f" They are a sample of {plural(evidence['count'], 'row')}." * (sum(counts) < evidence["count"])
        yield chart(title, Axis(x, names=names), y, series, note)


def settings_tried(trials: list[dict[str, Any]], search: dict[str, Any]) -> Iterator[Figure | None]:
    """By the score at the first rung, which all trials reach."""
    scored = [trial for trial in trials if trial["rung_scores"]]
    for key, each in search["space"].items():
        choices = each.get("values", [])
        x = Axis(key, log=each.get("log", False), names=list(map(setting, choices)), whole=each.get("integer", False))
        places = [choices.index(trial["params"][key]) if choices else trial["params"][key] for trial in scored]
        points = {
            trial["number"]: (place, trial["rung_scores"][0]) for trial, place in zip(scored, places, strict=True)
        }
        winner = Series("winner", [points.pop(search["winner"])], 1, "dots")
        series = [Series("other trials", list(points.values()), 0, "dots"), winner]
        yield chart(key, x, Axis(f"Validation {metric_title(search['metric'])}"), series)
