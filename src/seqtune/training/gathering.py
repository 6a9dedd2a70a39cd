"""Gather the members of a cross-validation or an ensemble into one model and one result."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from seqtune import splits
from seqtune.checks import Prepared
from seqtune.console import Console
from seqtune.data.labels.base import Choices
from seqtune.data.writers import write_table
from seqtune.dataset import Dataset
from seqtune.infer import ensemble
from seqtune.infer.answers import Answers
from seqtune.infer.saved import Card
from seqtune.notices import Notice, as_json
from seqtune.runs import RunFolder, storage
from seqtune.runtime.group import Group
from seqtune.training import reporting, scoring
from seqtune.training.opening import Opened
from seqtune.training.request import Request
from seqtune.verdict import Verdict, judge, pooling
from seqtune.verdict.scoring import Predictions, truth_of

# What is said of the whole, in place of what was said of each member.
_JUDGED = ("few-clusters", "baseline-sampled", "baseline-not-beaten")


class Gathering:
    """Every process adds each member, since all share in running it. The leader alone keeps what it said."""

    def __init__(self, request: Request, prepared: Prepared, group: Group, console: Console) -> None:
        self._request, self._prepared, self._group, self._console = request, prepared, group, console
        recipe, self._whole = prepared.recipe, prepared.dataset
        self._kind = "seeds" if recipe.data.seeds > 1 else "folds"
        self._metric = str(recipe.training.metric)
        if self._whole:
            self._whole = replace(self._whole, recipe=recipe)
            if self._kind == "folds":
                self._whole = pooling.with_all_labels(self._whole)
        self._members: list[RunFolder] = []
        self._cards: list[Card] = []
        self._folds: list[pooling.Fold] = []
        self._answers: dict[str, list[Answers]] = {}

    def add(self, request: Request, run: Opened) -> None:
        predictor = scoring.saved_predictor(request, run, self._group, self._console)
        card, prepared = predictor.trained, run.prepared
        self._members.append(run.folder)
        self._cards.append(card)
        dataset, whole = prepared.dataset, self._whole
        if dataset is None or whole is None:
            return
        if self._kind == "folds":
            outputs = predictor.score(prepared.examples, dataset.rows(splits.TEST)).outputs
            self._group.lead(
                lambda: self._folds.append(pooling.Fold.of(dataset, whole, outputs, card.calibration, self._metric))
            )
            return
        for part in (splits.VALID, splits.TEST):
            if len(rows := dataset.rows(part)):
                answers = Answers(card, predictor.score(prepared.examples, rows).outputs)
                self._answers.setdefault(splits.NAMES[part], []).append(answers)

    def conclude(self, folder: RunFolder) -> None:
        results = {member.path.name: member.result() for member in self._members}
        each, whole = list(results.values()), self._whole
        mean, spread = {}, {}
        for part in each[0]["metrics"]:
            mean[part], spread[part] = pooling.summary([result["metrics"].get(part, {}) for result in each])
        card = ensemble.shared_card(self._cards, whole.label_map if whole else None)
        held_out: dict[str, Predictions] = {}
        with folder.new_model() as path:
            own = ensemble.write(path, [member.model for member in self._members], card)
            if whole is None:  # language models have no mean, but their scores do
                verdict, scores, split = Verdict(self._metric), mean, scoring.split_table(self._prepared)
            elif self._kind == "folds":
                whole = pooling.tested(whole, self._folds)
                verdict, said = pooling.judge_folds(whole, self._folds, self._metric), pooling.pooled(self._folds)
                scores, split = mean | {"test": verdict.scores}, {"id": whole.ids, **whole.assignment.columns()}
                self._write_out_of_fold(folder, whole, said)
                held_out = {"test": said}
                # Every row that was tested has trained some member, the first one's validation rows included.
                first = replace(whole, assignment=self._folds[0].assignment)
                scoring.write_trust(own, first, said, whole.rows(splits.TEST))
            else:
                verdict, scores, held_out = self._judge_seeds(folder, whole, card)
                split = scoring.split_table(self._prepared)
                scoring.write_trust(own, whole, held_out.get("valid"), whole.rows(splits.TRAIN))
        scoring.tell(verdict, self._console)

        facts = {key: value for key, value in each[0].items() if key not in verdict.as_json()}
        if self._folds:
            facts["rows"] = facts["rows"] | {"test": sum(len(fold.rows) for fold in self._folds)}
        keys = ("rows", "steps", "best_step", "metrics")
        members = [{"name": name, **{key: result[key] for key in keys}} for name, result in results.items()]
        summed = {
            "run": str(folder.path),
            "tokens": sum(result["tokens"] for result in each),
            "resumed_from": next((result["resumed_from"] for result in each if result["resumed_from"]), None),
            "metrics": scores,
            self._kind: {"members": members, "mean": mean, "spread": spread},
            "warnings": as_json([*self._request.notices, *_notices_of(results), *verdict.notices]),
            "seconds": {key: round(sum(result["seconds"][key] for result in each), 3) for key in ("train", "total")},
        }
        write_table(split, folder.path / "split.tsv")
        storage.copy_whole(self._members[0].path / "events.jsonl", folder.path / "events.jsonl")
        result = facts | verdict.as_json() | summed
        reporting.finish(folder, result, whole or self._prepared.data, lambda: held_out, self._console)

    def _judge_seeds(
        self, folder: RunFolder, dataset: Dataset, card: Card
    ) -> tuple[Verdict, dict[str, Any], dict[str, Predictions]]:
        """Also returns the scores, and what the ensemble says of the held-out rows."""
        recipe, said, outputs = dataset.recipe, {}, {}
        for name, members in self._answers.items():
            rows, answers = dataset.rows(splits.NAMES.index(name)), ensemble.combine(card, members)
            outputs[name] = answers.raw
            said[name] = Predictions.of(
                card.task, dataset.label_map, truth_of(dataset)[rows], answers.raw, card.calibration
            )
            ids = {"id": [dataset.ids[row] for row in rows]}
            folder.write_predictions(name, ids | answers.columns() | answers.doubts(np.zeros(0)))
        baselines = recipe.training.baselines
        verdict = judge(
            dataset, outputs, metric=self._metric, calibration=card.calibration, baselines=baselines, seed=recipe.seed
        )
        return verdict, {name: each.scores() for name, each in said.items()}, said

    def _write_out_of_fold(self, folder: RunFolder, dataset: Dataset, said: Predictions) -> None:
        rows, labels = dataset.rows(splits.TEST), dataset.label_map
        assert dataset.assignment.folds is not None
        columns = (
            labels.columns(said.values, said.decisions) if isinstance(labels, Choices) else labels.columns(said.values)
        )
        ids, folds = [dataset.ids[row] for row in rows], dataset.assignment.folds[rows].tolist()
        folder.write_predictions("test", {"id": ids, **columns, "fold": folds})


def _notices_of(results: dict[str, dict[str, Any]]) -> Sequence[Notice]:
    """What all the members said is said once, and the rest with the member's name."""
    said = {name: [Notice(**notice) for notice in result["warnings"]] for name, result in results.items()}
    notices = [
        notice
        if all(notice in others for others in said.values())
        else replace(notice, message=f"In {name}: {notice.message}")
        for name, own in said.items()
        for notice in own
        if notice.code not in _JUDGED
    ]
    return list(dict.fromkeys(notices))
