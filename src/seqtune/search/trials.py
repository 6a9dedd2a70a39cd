"""A worker: take the next piece of a search, train it, and enter its score, until none is left."""

import math
import time
from dataclasses import replace

from filelock import BaseFileLock, Timeout

from seqtune.console import Console
from seqtune.errors import Interrupted, TrainingError, UserError, plural
from seqtune.hub import ModelUnavailable
from seqtune.runs import Checkpoints
from seqtune.runtime.group import ALONE
from seqtune.search import asha, space
from seqtune.search.asha import Trial
from seqtune.search.study import Study
from seqtune.training.opening import Opened, opened

POLL_SECONDS = 0.5


def stopped(study: Study, signal_number: int) -> Interrupted:
    message = f"The search is stopped, and saved in {study.search.folder}.\nRun the same command again to go on."
    return Interrupted(message, signal_number)


def tried(study: Study, trial: Trial) -> space.Tried:
    score = trial.scores[0] if trial.scores else None
    return trial.params or {}, None if score is None else study.search.sign * score


def describe(trial: Trial) -> str:
    return ", ".join(f"{key} {'default' if value is None else value}" for key, value in (trial.params or {}).items())


class Worker:
    def __init__(self, study: Study, device: str, *, alone: bool) -> None:
        self.study, self.search, self.device = study, study.search, device
        self.console = Console(self.search.request.quiet)
        self._details = self.console if alone else Console(quiet=True)  # several progress bars would garble each other

    def work(self) -> None:
        while True:
            with self.search.lock("choice"):
                trials = self.study.trials()
                if len(trials) < self.search.plan.trials and not any(map(self._unclaimed, trials)):
                    self.study.add()
                    trials = self.study.trials()
                waiting = [trial for trial in trials if trial.due] + self._promotable(trials)
                if not waiting and len(trials) == self.search.plan.trials:
                    return
                claim = next(filter(None, map(self._claim, waiting)), None)
            if claim is None:
                time.sleep(POLL_SECONDS)
                continue
            try:
                self._advance(claim[0])
            finally:
                claim[1].release()

    def _promotable(self, trials: list[Trial]) -> list[Trial]:
        """New trials come first. A promotion made before they report might be one that they would have denied."""
        search = self.search
        if len(trials) < search.plan.trials:
            return []
        return asha.promotable(trials, len(search.plan.shares), search.settings.divisor, search.sign)

    def _unclaimed(self, trial: Trial) -> bool:
        """Whether a worker left it half done."""
        lock = self._lock(trial) if trial.due else None
        if lock:
            lock.release()
        return lock is not None

    def _lock(self, trial: Trial) -> BaseFileLock | None:
        if trial.home != self.study.home:
            return None
        lock = self.search.lock(trial.number)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            return None
        return lock

    def _claim(self, trial: Trial) -> tuple[Trial, BaseFileLock] | None:
        if not (lock := self._lock(trial)):
            return None
        trials, search = self.study.trials(), self.search
        if trials[trial.number - 1] != trial:  # its worker reported a moment ago
            lock.release()
            return None
        if trial.params is None:
            trial.reference = trial.number == 1 and search.plan.reference is not None
            earlier = [tried(self.study, each) for each in trials[: trial.number - 1]]
            seed, sampler = search.request.recipe.seed, search.settings.sampler
            trial.params = (
                search.plan.reference if trial.reference else space.draw(search.space, sampler, seed, earlier)
            )
            trial.rung = len(search.plan.shares) - 1 if trial.reference else 0
        elif not trial.due:
            trial.rung += 1
        saved = max((each.step for each in Checkpoints(search.run_folder(trial.number)).all()), default=0)
        trial.attempts = (saved, 1 + (trial.attempts[1] if trial.attempts[0] == saved else 0))
        self.study.save(trial)
        return trial, lock

    def _advance(self, trial: Trial) -> None:
        plan, title = self.search.plan, f"Trial {trial.number} of {self.search.plan.trials}"
        self._details.say(f"\n{title}{' goes on' if trial.scores else ''}: {describe(trial)}", "bold")
        try:
            if (lost := trial.attempts[1] - 1) > self.search.request.recipe.runtime.max_restarts:
                raise TrainingError(f"Its process died {plural(lost, 'time')} in a row (runtime.max_restarts).")
            signal_number = self._train(trial)
        except Interrupted as error:
            signal_number = error.signal_number
        except Exception as error:
            if _is_no_fault_of(trial, error):
                self.study.save(replace(trial, attempts=(0, 0)))
                raise
            expected = isinstance(error, UserError | TrainingError)
            reason = f"{'' if expected else type(error).__name__ + ': '}{error}".partition("\n")[0]
            trial.state, trial.error, signal_number = "failed", reason, 0
        self._enter(trial, arrived=trial.state == "open" and not signal_number)
        if signal_number:
            raise stopped(self.study, signal_number)
        if trial.error:
            self.console.say(f"{title} failed: {trial.error}", "yellow")
        else:
            score = "undefined" if trial.scores[-1] is None else f"{trial.scores[-1]:.4g}"
            place = "is complete" if trial.state == "complete" else f"pauses at step {trial.steps:,}"
            settings = "" if self._details is self.console else f" ({describe(trial)})"
            self.console.say(f"{title} {place}: validation {plan.metric} {score}{settings}")

    def _train(self, trial: Trial) -> int:
        """Up to the end of its rung, without a look at the test rows. Returns any signal that came too late to heed."""
        from seqtune.training.run import Training

        request = replace(self.search.request_for(trial, self.device), started=time.time())
        with opened(request, ALONE, self._details) as run:
            trial.planned_steps = run.prepared.steps
            goal = self._goal(trial, trial.rung)
            saved = run.past.checkpoint.step if run.past.checkpoint else -1
            if run.nothing_to_do or any(goal <= step <= saved for step, _ in self._validations(trial)):
                return 0  # validations are so far apart that the last pause was already past this rung
            if trial.rung < len(self.search.plan.shares) - 1 and saved < 0 and not request.recipe.training.eval_every:
                run = _validating_at(goal, run)
            training = Training(replace(request, pause_at=goal), run, ALONE, self._details)
            training.execute()
            return training.stop.number

    def _goal(self, trial: Trial, rung: int) -> int:
        return math.ceil(self.search.plan.shares[rung] * trial.planned_steps)

    def _validations(self, trial: Trial) -> list[tuple[int, float | None]]:
        """Each one's step, and the score of the model that was kept by then."""
        found, best = [], None
        for event in self.search.run_folder(trial.number).events():
            if event["event"] == "valid":
                best = event["metrics"].get(self.search.plan.metric) if event["best"] else best
                found.append((event["step"], best))
        return found

    def _enter(self, trial: Trial, *, arrived: bool) -> None:
        events = self.search.run_folder(trial.number).events()
        trial.steps, trial.attempts = max((event.get("step", 0) for event in events), default=0), (0, 0)
        if arrived:
            scores = self._validations(trial)
            trial.scores = [
                next((best for step, best in scores if step >= self._goal(trial, rung)), scores[-1][1])
                for rung in range(trial.rung + 1)
            ]
            trial.state = "complete" if len(trial.scores) == len(self.search.plan.shares) else "open"
        self.study.save(trial)


def _validating_at(step: int, run: Opened) -> Opened:
    """A run pauses only where it validates. If the usual interval would carry it well past `step`, shorten it."""
    usual = run.prepared.recipe.training.eval_every or 1
    times = math.ceil(step / usual)
    if times * usual <= 1.1 * step:
        return run
    recipe = run.prepared.recipe.replace({"training.eval_every": math.ceil(step / times)})
    return replace(run, prepared=replace(run.prepared, recipe=recipe), origin=replace(run.origin, recipe=recipe))


def _is_no_fault_of(trial: Trial, error: Exception) -> bool:
    """A full disk, a model that cannot be fetched or the user's own settings would fail every trial in turn."""
    if isinstance(error, ModelUnavailable):
        return "model.name" not in (trial.params or {})
    disk = isinstance(error, OSError) or isinstance(error.__cause__, OSError)
    return disk or (trial.reference and isinstance(error, UserError))
