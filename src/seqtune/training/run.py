"""A run: follow the loop's records to log, validate, save and stop; then score the best model."""

import time
from collections import deque
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from seqtune import defaults, metrics, registry, splits
from seqtune.console import Console, StepProgress
from seqtune.errors import Interrupted, TrainingError, plural
from seqtune.infer.forward import Abandoned, Scorer
from seqtune.notices import Notice, as_json
from seqtune.runtime import signals
from seqtune.runtime.group import Group
from seqtune.training import foreign, reporting, scoring
from seqtune.training.job import build_job
from seqtune.training.loop import OutOfMemoryMidExchange, StepRecord, training_steps
from seqtune.training.opening import Opened
from seqtune.training.progress import Progress
from seqtune.training.request import Request
from seqtune.training.saving import Saver, load_checkpoint, reporting_write_errors
from seqtune.training.tracking import Followers

# Enough for fp16's loss scale to halve its way down to one that fits.
_MOST_SKIPS_IN_A_ROW = 20
# On a GPU a step's numbers are read this many steps later, when they have long arrived.
_STEPS_AHEAD = 2
# The scores that need no generated text.
_OF_TOKENS = registry.TASKS["mlm"].metrics


class Training:
    """Every process of the job runs this, and takes the same decisions."""

    def __init__(self, request: Request, run: Opened, group: Group, console: Console) -> None:
        self.request, self.run, self.group, self.console = request, run, group, console
        self.folder, self.prepared, self.recipe = run.folder, run.prepared, run.prepared.recipe
        self.stop = signals.StopRequest()
        self.followers = Followers(request.callbacks, self.recipe, self.folder, partial(self._notify, again=True))
        self._stopping = False  # every process has heard of a signal
        checkpoint, rounds = run.past.checkpoint, self.prepared.rounds
        if checkpoint:
            state = checkpoint.state()
            rounds = defaults.extended_rounds(state["rounds"], rounds, checkpoint.step)
        self.job = build_job(
            self.prepared, request.trust_remote_code, group, resuming=bool(checkpoint), rounds=rounds, console=console
        )
        if checkpoint:
            self.progress = load_checkpoint(self.job, checkpoint, state)
        else:
            self.progress = Progress(step=foreign.take_over(self.job), validation_due=not self.job.plan.steps)
            for notice in scoring.model_notices(self.prepared, self.job):
                self._notify(notice)
        self.job.token_budget = min(self.job.token_budget, self.folder.token_budget or self.job.token_budget)
        self._earlier_seconds, self._saved_at = self.progress.elapsed, time.monotonic()
        self._saved: dict[str, Any] | None = None if checkpoint is None else self._standing()

    def execute(self) -> None:
        job, folder = self.job, self.folder
        parameters = sum(parameter.numel() for parameter in job.network.parameters())
        self.console.hardware(job.runtime.describe(), parameters, folder.path)
        with signals.handled(self.stop), reporting_write_errors(folder), closing(self.followers):
            self.saver = Saver(self.prepared, folder, self.run.mirror, self._notify)
            try:
                with closing(self.saver), job.runtime.active():
                    self.group.lead(self._begin)
                    with self.console.training(self.progress.step, job.plan.steps) as show:
                        self._train(show)
                self.group.lead(lambda: None)  # the others must not read the model before it is in place
                if self.request.pause_at is None:
                    self._finish()
            except Abandoned:
                raise self._interrupted() from None
            except OutOfMemoryMidExchange:
                folder.limit_token_budget(job.token_budget // 2)
                raise

    def _begin(self) -> None:
        checkpoint, job = self.run.past.checkpoint, self.job
        if checkpoint:
            checkpoint.restore(self.folder, self.progress.best_step)
            self.folder.reopen(self.run.origin)
            self.console.say(f"Resuming from step {checkpoint.step:,}.")
        else:
            self.folder.begin(self.run.origin, scoring.split_table(self.prepared))
        if self.run.mirror:
            self.run.mirror.push_origin(self.folder)
        details = {"steps": job.plan.steps, "device": job.runtime.describe(), "time": round(time.time(), 3)}
        self._log("resume", resumed_from=checkpoint.step, **details) if checkpoint else self._log("start", **details)

    def _train(self, show: StepProgress) -> None:
        job, progress, settings = self.job, self.progress, self.recipe.checkpoints
        waiting: deque[StepRecord] = deque()
        self._review(saves=False)
        for record in () if progress.stopped_early else training_steps(job, progress.step):
            waiting.append(record)
            late = time.monotonic() - self._saved_at >= 60 * settings.minutes
            self._stopping, late = map(bool, self.group.most([self.stop.number, late]))
            validates = record.step == job.plan.steps or record.step % (self.recipe.training.eval_every or 1) == 0
            saves = late or (settings.every is not None and record.step % settings.every == 0)
            ahead = _STEPS_AHEAD if record.arrival is not None and not (validates or saves or self._stopping) else 0
            while len(waiting) > ahead:
                self._account(waiting.popleft(), show)
            progress.validation_due = validates
            self._review(saves)
            pause_at = self.request.pause_at
            if progress.stopped_early or (validates and pause_at is not None and record.step >= pause_at):
                break
        if progress.best_step is None or progress.skipped == progress.step > 0:
            raise self._diverged("Training gave no model with finite outputs.")
        job.gradient_store.clear()
        self._checkpoint()

    def _review(self, saves: bool) -> None:
        """What follows a step. A signal puts the checkpoint before a validation, which may be long."""
        try:
            if self._stopping:
                raise Abandoned
            if self.progress.validation_due:
                saves = self._validate() or saves
        except Abandoned:
            self._checkpoint()
            raise
        self.saver.checkpoints.poll()
        if saves and not self.progress.skipped_in_a_row:  # bad checkpoints would push out the good ones
            self._checkpoint()

    def _account(self, record: StepRecord, show: StepProgress) -> None:
        progress, skipped = self.progress, record.skipped
        progress.step = record.step
        progress.tokens += record.tokens
        progress.train_seconds += record.seconds
        progress.skipped_in_a_row = progress.skipped_in_a_row + 1 if skipped else 0
        show(record.step, record.loss, progress.tokens / progress.train_seconds)
        if skipped:
            self._skip(record)
        else:
            progress.unlogged_loss += record.loss
            progress.unlogged_steps += 1
            progress.latest = {"lr": record.lr, "grad_norm": record.grad_norm}
        if record.step % self.recipe.training.log_every == 0 or record.step == self.job.plan.steps:
            self._log_training()
        if self.job.token_budget < self.job.runtime.micro_batch_tokens:
            message = f"Memory ran out, so passes now take {self.job.token_budget:,} tokens. The batch is the same."
            self._notify(Notice("out-of-memory", 1, message))

    def _log_training(self) -> None:
        """The loss is the mean since the last line."""
        progress, plan = self.progress, self.job.plan
        if progress.unlogged_steps:
            self._log(
                "train",
                step=progress.step,
                epoch=round(plan.epochs(progress.step), 4),
                round=plan.locate(progress.step)[0] + 1,
                loss=progress.unlogged_loss / progress.unlogged_steps,
                **progress.latest,
                tokens=progress.tokens,
                seconds=round(progress.train_seconds, 3),
                elapsed=round(self._elapsed(), 3),
            )
        progress.unlogged_loss, progress.unlogged_steps = 0.0, 0

    def _skip(self, record: StepRecord) -> None:
        self.progress.skipped += 1
        self._log("skip", step=record.step, reason="non-finite loss or gradient")
        if self.progress.skipped == 1:
            self.console.say(f"Step {record.step:,}: the loss or gradient is not finite, so the step is skipped.")
        if (in_a_row := self.progress.skipped_in_a_row) >= _MOST_SKIPS_IN_A_ROW:
            raise self._diverged(
                f"The loss or gradient was not finite in {in_a_row} steps in a row, up to step {record.step:,}."
            )

    def _validate(self) -> bool:
        """Save the model if it is the best so far, and say whether this step should have a checkpoint."""
        job, progress, recipe, metric = self.job, self.progress, self.recipe, str(self.recipe.training.metric)
        rows, started = self.prepared.held_out(splits.VALID), time.perf_counter()
        # With no validation rows the latest model is the best, provided that it works at all.
        tried = rows if len(rows) else np.asarray(self.prepared.sources[0][:8])
        runtime = replace(job.runtime, micro_batch_tokens=job.token_budget)
        scorer = Scorer(job.network, job.task, runtime, abandon=lambda: bool(self.stop.number))
        scores = scorer.evaluate(job.examples, tried, write=len(rows) > 0 and metric not in _OF_TOKENS).scores
        progress.validation_due = False
        if scores is None:
            message = f"The outputs at step {progress.step:,} are not finite; those weights are not kept."
            self._notify(Notice("non-finite-loss", 1, message))
            return False
        place = progress.rank(scores, recipe) if len(rows) else 0
        if place == 0:
            self.saver.best_model(job)
            progress.best_step = progress.step
        if not len(rows):
            return False
        seconds = round(time.perf_counter() - started, 3)
        progress.stopped_early = progress.stopped_early and progress.step < job.plan.steps
        if progress.stopped_early:
            self._log_training()
        self._log("valid", step=progress.step, metrics=scores, best=place == 0, seconds=seconds)
        self.console.validated(progress.step, job.plan.epochs(progress.step), metric, scores, place == 0)
        lower_is_better = metric in metrics.LOWER_IS_BETTER
        if recipe.schedule.kind == "plateau" and job.plateau.observe(scores[metric], lower_is_better, recipe.schedule):
            self.console.say(f"Validation has stopped improving, so the rate drops by {recipe.schedule.factor:g}.")
        if progress.stopped_early:
            self._log("stop", step=progress.step, reason="early stopping")
            self.console.say(f"Stopping early: {plural(progress.failures, 'validation')} brought no improvement.")
        return recipe.checkpoints.on_validation or place < recipe.checkpoints.keep_best

    def _standing(self) -> dict[str, Any]:
        return {"step": self.progress.step, "due": self.progress.validation_due}

    def _checkpoint(self) -> None:
        if self._saved != self._standing():
            self.progress.elapsed = self._elapsed()
            self.saver.checkpoint(self.job, self.progress)
            self._saved, self._saved_at = self._standing(), time.monotonic()

    def _finish(self) -> None:
        job, progress, recipe = self.job, self.progress, self.recipe
        if progress.skipped:
            message = (
                f"The loss or gradient was not finite in {plural(progress.skipped, 'step')}, which changed no weight."
            )
            self._notify(Notice("non-finite-loss", progress.skipped, message), again=True)
        facts = {
            "run": str(self.folder.path),
            "task": recipe.task,
            "model": recipe.model.name,
            "steps": progress.step,
            "planned_steps": job.plan.steps,
            "rounds": job.plan.locate(max(1, progress.step))[0] + 1 if progress.step else 0,
            "best_step": progress.best_step,
            "resumed_from": self.run.past.checkpoint and self.run.past.checkpoint.step,
            "device": job.runtime.device.type,
            "devices": self.group.size,
            "precision": job.runtime.precision,
            "rows": self.prepared.data.counts(),
            "tokens": progress.tokens,
        }
        budget = job.token_budget if job.token_budget < job.runtime.micro_batch_tokens else None
        del job, self.job  # frees the weights that were trained
        evaluations = scoring.evaluate_saved(self.request, self.run, self.group, self.console, self.stop, budget)

        def conclude() -> None:
            verdict, found = scoring.conclude(self.prepared, self.folder, evaluations, self.console)
            self._log("end", best_step=progress.best_step, metrics=verdict["metrics"])
            self.followers.close()
            notices = [*self.request.notices, *self.prepared.notices, *self.run.past.notices]
            warnings = [*as_json(notices), *progress.notices, *as_json(found)]
            seconds = {"train": round(progress.train_seconds, 3), "total": round(self._elapsed(), 3)}
            result = facts | verdict | {"warnings": warnings, "seconds": seconds}
            said = partial(reporting.predictions, self.prepared, self.folder, evaluations)
            reporting.finish(self.folder, result, self.prepared.data, said, self.console)
            self.saver.send(lambda mirror: mirror.push_finished(self.folder))

        self.group.lead(conclude)

    def _elapsed(self) -> float:
        return self._earlier_seconds + time.time() - self.request.started

    def _log(self, event: str, **fields: Any) -> None:
        if self.group.leads:
            self.folder.log({"event": event, **fields})
            self.followers({"event": event, **fields})

    def _notify(self, notice: Notice, *, again: bool = False) -> None:
        """Each kind of notice is given once."""
        if again or all(earlier["code"] != notice.code for earlier in self.progress.notices):
            self.progress.notices.append(asdict(notice))
            self.console.notices([notice])

    def _interrupted(self) -> Interrupted:
        number = int(self.group.most([self.stop.number])[0])
        message = f"Stopped after step {self.progress.step:,}, which is saved in {self.folder.path}."
        return Interrupted(f"{message}\nRun the same command again to go on.", number)

    def _diverged(self, problem: str) -> TrainingError:
        self._log("diverged", message=problem)
        self.saver.checkpoints.wait()
        kept = [f" The last good checkpoint is {each.path}." for each in self.saver.checkpoints.all()[-1:]]
        if best := self.progress.best_step:
            kept.append(f" The best model so far, from step {best:,}, is in {self.folder.model}.")
        advice = "a lower --lr" if self.job.runtime.precision == "fp32" else "a lower --lr, or --precision fp32"
        return TrainingError(f"{problem}{''.join(kept)}\nTry {advice}.")
