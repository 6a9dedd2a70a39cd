"""The end of a run: score the saved model on the held-out rows, and say how far to trust the score."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from seqtune import splits
from seqtune.checks import Prepared
from seqtune.console import Console
from seqtune.data.writers import Columns
from seqtune.dataset import Dataset
from seqtune.errors import quote
from seqtune.infer import saved, trust
from seqtune.infer.answers import Answers
from seqtune.infer.evaluation import token_intervals
from seqtune.infer.predictor import Predictor
from seqtune.model.backbones import native_class
from seqtune.notices import Notice
from seqtune.runs import RunFolder, storage
from seqtune.runtime.group import Group
from seqtune.runtime.signals import StopRequest
from seqtune.tasks import Evaluation
from seqtune.training.job import Job
from seqtune.training.opening import Opened
from seqtune.training.request import Request
from seqtune.verdict import Verdict, judge
from seqtune.verdict.calibration import Calibration
from seqtune.verdict.scoring import Predictions, truth_of


def model_notices(prepared: Prepared, job: Job) -> list[Notice]:
    notices = [notice for backbone in job.network.backbones for notice in backbone.notices]
    if native_class(prepared.files) is None:
        name = quote(prepared.files.name, 200)
        message = f"{name} has no padding-free path, so it runs padded through Transformers, which is slower."
        notices.append(Notice("padded-fallback", 1, message))
    return notices


def split_table(prepared: Prepared) -> Columns:
    """A line for each row. A corpus has too many blocks for that, and gets a line for each split."""
    if dataset := prepared.dataset:
        names = ["" if part == splits.UNLABELLED else splits.NAMES[part] for part in dataset.split.tolist()]
        return {"id": dataset.ids, "split": names, "cluster": dataset.groups.tolist()}
    counts = prepared.data.counts()
    return {"split": list(counts), "blocks": list(counts.values())}


def saved_predictor(
    request: Request, run: Opened, group: Group, console: Console, token_budget: int | None = None
) -> Predictor:
    settings = run.prepared.recipe.runtime
    settings = settings.model_copy(update={"micro_batch_tokens": token_budget or settings.micro_batch_tokens})
    return Predictor(str(run.folder.model), settings, request.trust_remote_code, console, group)


def evaluate_saved(
    request: Request, run: Opened, group: Group, console: Console, stop: StopRequest, token_budget: int | None
) -> dict[str, Evaluation]:
    """The final scores come from the files on disk, so they are the ones that `evaluate` gives."""
    prepared = run.prepared
    held_out = {splits.NAMES[part]: prepared.held_out(part) for part in (splits.VALID, splits.TEST)}
    if not any(map(len, held_out.values())):
        return {}
    predictor = saved_predictor(request, run, group, console, token_budget)
    predictor.abandon = lambda: bool(stop.number)
    return {name: predictor.score(prepared.examples, rows) for name, rows in held_out.items() if len(rows)}


def conclude(
    prepared: Prepared, folder: RunFolder, evaluations: dict[str, Evaluation], console: Console
) -> tuple[dict[str, Any], list[Notice]]:
    """Write the predictions, and return the result's scores, intervals and baselines."""
    recipe, dataset = prepared.recipe, prepared.dataset
    scores = {name: evaluation.scores or {} for name, evaluation in evaluations.items()}
    if dataset is None:
        judged = list(evaluations.items())[-1:]
        intervals = {name: token_intervals(each.outputs, recipe.seed) for name, each in judged}
        return {"metrics": scores, "intervals": intervals, "baselines": {}}, []

    task, labels = str(recipe.task), dataset.label_map
    rows = {name: dataset.rows(splits.NAMES.index(name)) for name in evaluations}
    outputs = {name: evaluation.outputs for name, evaluation in evaluations.items()}
    card = saved.Card.of(recipe, dataset.cleaner, labels)
    if "valid" in outputs:
        seen = dataset.labels[dataset.rows(splits.TRAIN)]
        card = replace(card, calibration=Calibration.fit(task, dataset.labels[rows["valid"]], outputs["valid"], seen))
    said = {
        name: Predictions.of(task, labels, truth_of(dataset)[rows[name]], raw, card.calibration)
        for name, raw in outputs.items()
    }
    with folder.new_model() as path:
        shutil.copytree(folder.model, path, dirs_exist_ok=True, copy_function=storage.link_or_copy)
        card.write(path)
        write_trust(path, dataset, said.get("valid"), dataset.rows(splits.TRAIN))
    for name, raw in outputs.items():
        if card.calibration:
            scores[name] |= said[name].scores()
        ids = {"id": [dataset.ids[row] for row in rows[name]]}
        folder.write_predictions(name, ids | Answers(card, raw).columns())
    metric, baselines = str(recipe.training.metric), recipe.training.baselines
    verdict = judge(
        dataset, outputs, metric=metric, calibration=card.calibration, baselines=baselines, seed=recipe.seed
    )
    tell(verdict, console)
    return {"metrics": scores} | verdict.as_json(), verdict.notices


def tell(verdict: Verdict, console: Console) -> None:
    if lines := verdict.lines():
        console.say("\n" + "\n".join(lines))
    console.notices(verdict.notices)


def write_trust(model: Path, dataset: Dataset, held_out: Predictions | None, training: np.ndarray) -> None:
    data, errors = dataset.recipe.data, []
    if held_out is not None and held_out.task == "regression":
        errors = trust.residuals(held_out.truth, held_out.values)
    trust.Trust(data.strands, errors).write(model)
    if data.similarity:
        trust.write_rows(model, dataset.inputs, training, dataset.rows(splits.VALID))
