"""A run: build the network, follow the loop's records to log, validate and save, then score the best model."""

import math
import time
from statistics import fmean

import numpy as np
import torch

from seqtune import metrics, splits
from seqtune.checks import Prepared
from seqtune.console import Console, StepProgress
from seqtune.data.plan import Plan
from seqtune.errors import TrainingError, plural, quote
from seqtune.infer import saved
from seqtune.infer.forward import evaluate_rows
from seqtune.infer.predictor import Predictor
from seqtune.model.backbones import load_backbone, native_class
from seqtune.notices import Notice, as_json
from seqtune.runs import Identity, RunFolder
from seqtune.runtime.device import choose_device, choose_runtime
from seqtune.runtime.random import seeded
from seqtune.tasks import make_task
from seqtune.training.loop import Job, StepRecord, training_steps

# Enough for fp16's loss scale to halve its way down to one that fits.
_MOST_SKIPS_IN_A_ROW = 20
_CPU = torch.device("cpu")


def build_job(prepared: Prepared, trust_remote_code: bool) -> Job:
    recipe, dataset = prepared.recipe, prepared.dataset
    assert recipe.task and recipe.training.batch_size and recipe.model.pooling
    choose_device(recipe.runtime.device)  # a wrong one fails before any download
    task = make_task(recipe.task, dataset.label_map)
    # New weights are drawn on the CPU, so that every device starts from the same ones.
    with seeded(_CPU, recipe.seed, "weights"):
        backbone = load_backbone(prepared.files, recipe.model.dropout, trust_remote_code)
        network = task.build(backbone, recipe.model.pooling)
    runtime = choose_runtime(recipe.runtime, backbone.width, backbone.depth, training=True)
    plan = Plan(dataset.rows(splits.TRAIN), recipe.training.batch_size, recipe.seed)
    network.to(runtime.device).train()
    return Job(
        network, task, prepared.encoded, dataset.labels, plan, recipe.training, prepared.steps, recipe.seed, runtime
    )


class Training:
    def __init__(self, prepared: Prepared, folder: RunFolder, console: Console, trust_remote_code: bool) -> None:
        self.prepared, self.folder, self.console, self.trust_remote_code = prepared, folder, console, trust_remote_code
        self.job = build_job(prepared, trust_remote_code)
        self.notices = list(prepared.notices)
        self.best_step: int | None = None
        self.best_rank = (-math.inf, -math.inf)
        self.train_seconds, self.tokens, self.skipped = 0.0, 0, 0
        if native_class(prepared.files) is None:
            name = quote(prepared.files.name, 200)
            message = f"{name} has no padding-free path, so it runs padded through Transformers, which is slower."
            self._notify(Notice("padded-fallback", 1, message))

    def execute(self, identity: Identity, started: float) -> None:
        """`started` is when the command began, by `time.perf_counter`."""
        job, dataset = self.job, self.prepared.dataset
        self.console.hardware(
            job.runtime.describe(), sum(p.numel() for p in job.network.parameters()), self.folder.path
        )
        self.folder.begin(identity, dataset)
        self.folder.log("start", steps=job.steps, device=job.runtime.describe())
        with self.console.training(job.steps) as progress, job.runtime.limit_threads():
            self._train(progress)
        if self.skipped:
            message = f"The loss or gradient was not finite in {plural(self.skipped, 'step')}, which changed no weight."
            self._notify(Notice("non-finite-loss", self.skipped, message))
        scores = self._score_saved_model()
        self.folder.log("end", best_step=self.best_step, metrics=scores)
        self.folder.finish(
            {
                "run": str(self.folder.path),
                "task": self.prepared.recipe.task,
                "model": self.prepared.recipe.model.name,
                "steps": job.steps,
                "best_step": self.best_step,
                "resumed_from": None,
                "device": job.runtime.device.type,
                "precision": job.runtime.precision,
                "rows": dataset.counts(),
                "tokens": self.tokens,
                "metrics": scores,
                "warnings": as_json(self.notices),
                "seconds": {"train": round(self.train_seconds, 3), "total": round(time.perf_counter() - started, 3)},
            }
        )

    def _train(self, progress: StepProgress) -> None:
        settings, last = self.job.settings, self.job.steps
        unlogged: list[StepRecord] = []
        in_a_row = 0
        for record in training_steps(self.job):
            self.train_seconds += record.seconds
            self.tokens += record.tokens
            progress(record.step, record.loss, self.tokens / self.train_seconds)
            in_a_row = in_a_row + 1 if record.skipped else 0
            if record.skipped:
                self._skip(record, in_a_row)
            else:
                unlogged.append(record)
            if unlogged and (record.step % settings.log_every == 0 or record.step == last):
                self._log(record.step, unlogged)
                unlogged = []
            if record.step == last or (settings.eval_every and record.step % settings.eval_every == 0):
                self._validate(record.step)
        if self.best_step is None or self.skipped == last:
            raise self._diverged("Training gave no model with finite outputs.")

    def _log(self, step: int, records: list[StepRecord]) -> None:
        """The loss is the mean since the last line."""
        latest = records[-1]
        self.folder.log(
            "train",
            step=step,
            epoch=round(step / self.job.plan.steps_per_epoch, 4),
            loss=fmean(record.loss for record in records),
            lr=latest.lr,
            grad_norm=latest.grad_norm,
            tokens=self.tokens,
            seconds=round(self.train_seconds, 3),
        )

    def _skip(self, record: StepRecord, in_a_row: int) -> None:
        self.skipped += 1
        self.folder.log("skip", step=record.step, reason="non-finite loss or gradient")
        if self.skipped == 1:
            self.console.say(f"Step {record.step:,}: the loss or gradient is not finite, so the step is skipped.")
        if in_a_row == _MOST_SKIPS_IN_A_ROW:
            raise self._diverged(
                f"The loss or gradient was not finite in {in_a_row} steps in a row, up to step {record.step:,}."
            )

    def _validate(self, step: int) -> None:
        """Save the model if it is the best so far. With no validation rows, the latest is the best."""
        rows = self.prepared.dataset.rows(splits.VALID)
        if not len(rows):
            if self._score(np.sort(self.job.plan.rows_at(step)[:8])) is not None:
                self._save(step)
            return
        scores = self._score(rows)
        if scores is None:
            self._notify(
                Notice(
                    "non-finite-loss", 1, f"The outputs at step {step:,} are not finite; those weights are not kept."
                )
            )
            return
        metric = str(self.job.settings.metric)
        # The loss breaks ties, and decides where the metric is undefined.
        rank = (_goodness(metric, scores[metric]), _goodness("loss", scores["loss"]))
        best = self.best_step is None or rank > self.best_rank
        if best:
            self.best_rank = rank
            self._save(step)
        self.folder.log("valid", step=step, metrics=scores, best=best)
        self.console.validated(step, step / self.job.plan.steps_per_epoch, metric, scores, best)

    def _save(self, step: int) -> None:
        recipe, dataset = self.prepared.recipe, self.prepared.dataset
        data = recipe.data
        assert recipe.task and data.max_length and recipe.model.pooling
        card = saved.Card(
            recipe.task,
            list(data.inputs),
            dataset.cleaner,
            dataset.label_map,
            data.max_length,
            data.long,
            recipe.model.pooling,
        )
        with self.folder.new_model() as path:
            saved.save_model(path, self.job.network, self.prepared.tokenizer, card)
        self.best_step = step

    def _score_saved_model(self) -> dict[str, metrics.Scores]:
        """The final scores come from the files on disk, so they are the ones that `evaluate` gives."""
        dataset, scores = self.prepared.dataset, {}
        self.job.network.to("meta")  # frees the weights that were trained
        predictor = Predictor(
            str(self.folder.model), self.prepared.recipe.runtime, self.trust_remote_code, self.console
        )
        for part in (splits.VALID, splits.TEST):
            if len(rows := dataset.rows(part)):
                name = splits.NAMES[part]
                predictions, scores[name] = predictor.score(self.job.encoded, dataset.labels, rows)
                columns = {"id": [dataset.ids[row] for row in rows]}
                self.folder.write_predictions(name, columns | dataset.label_map.columns(predictions))
        return scores

    def _score(self, rows: np.ndarray) -> metrics.Scores | None:
        job = self.job
        return evaluate_rows(
            job.network, job.task, job.encoded, job.labels, rows, job.runtime, lambda rows: None
        ).scores

    def _notify(self, notice: Notice) -> None:
        self.notices.append(notice)
        self.console.notices([notice])

    def _diverged(self, problem: str) -> TrainingError:
        self.folder.log("diverged", message=problem)
        kept = (
            f" The best model so far, from step {self.best_step:,}, is in {self.folder.model}."
            if self.best_step
            else ""
        )
        advice = "a lower --lr" if self.job.runtime.precision == "fp32" else "a lower --lr, or --precision fp32"
        return TrainingError(f"{problem}{kept}\nTry {advice}.")


def _goodness(metric: str, value: float | None) -> float:
    return -math.inf if value is None else -value if metric in metrics.LOWER_IS_BETTER else value
