"""A search's trials, kept in an Optuna storage that all its workers share."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import optuna
from filelock import BaseFileLock
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.study import StudyDirection
from optuna.trial import TrialState, create_trial

from seqtune.errors import UserError, quote
from seqtune.search import space
from seqtune.search.asha import Trial
from seqtune.search.plan import Search

_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


class Study:
    """Only the holder of a trial's lock changes it. Hosts with folders of their own change only their own trials."""

    def __init__(self, search: Search) -> None:
        self.search, self.home = search, search.plan.home
        self._heard: dict[str, tuple[Any, float]] = {}
        with space.hushed(), search.lock("plan"):
            url = search.settings.storage
            self._storage = _database(url) if url else _journal(search.folder / "journal.log", search.lock("journal"))
            way = StudyDirection.MAXIMIZE if search.sign > 0 else StudyDirection.MINIMIZE
            optuna.create_study(storage=self._storage, study_name=search.study_name, direction=way, load_if_exists=True)
        self._id = self._storage.get_study_id_from_name(search.study_name)

    def trials(self) -> list[Trial]:
        """Two hosts may add the last trial at once. The one too many is left out."""
        stored = self._storage.get_all_trials(self._id)[: self.search.plan.trials]
        found = [Trial(each.number + 1, **each.user_attrs.get("seqtune", {"home": ""})) for each in stored]
        for trial, each in zip(found, stored, strict=True):
            if trial.state == "open" and not each.state.is_finished() and self.silent(trial.home):
                trial.state, trial.error = "failed", "Its host has stopped answering."
        return found

    def add(self) -> None:
        template = create_trial(state=TrialState.RUNNING, user_attrs={"seqtune": {"home": self.home}})
        self._storage.create_new_trial(self._id, template)

    def save(self, trial: Trial) -> None:
        """All that seqtune reads is in one attribute, and so is written at once. The rest is for Optuna's tools."""
        key = self._storage.get_trial_id_from_study_id_trial_number(self._id, trial.number - 1)
        stored = self._storage.get_trial(key)
        for name, value, distribution in space.for_optuna(self.search.space, trial.params) if trial.params else ():
            if name not in stored.params:
                self._storage.set_trial_param(key, name, value, distribution)
        score = trial.scores[-1] if trial.scores else None
        if score is not None and len(trial.scores) - 1 not in stored.intermediate_values:
            self._storage.set_trial_intermediate_value(key, len(trial.scores) - 1, score)
        content = {name: value for name, value in asdict(trial).items() if name != "number"}
        self._storage.set_trial_user_attr(key, "seqtune", content)
        if trial.state != "open":
            state = TrialState.FAIL if score is None else _STATES[trial.state]
            self._storage.set_trial_state_values(key, state, None if score is None or trial.error else [score])

    def note(self, name: str) -> Any:
        return self._storage.get_study_user_attrs(self._id).get(name)

    def set_note(self, name: str, value: Any) -> None:
        self._storage.set_study_user_attr(self._id, name, value)

    def silent(self, home: str) -> bool:
        """Whether another host has given no sign of life for too long. Clocks differ, so only this one counts."""
        if home == self.home:
            return False
        beat = self.note(f"alive {home}")
        if home not in self._heard or self._heard[home][0] != beat:
            self._heard[home] = (beat, time.monotonic())
        return time.monotonic() - self._heard[home][1] > self.search.request.recipe.runtime.timeout

    @contextmanager
    def beating(self) -> Iterator[None]:
        """On a shared disk, locks tell who is alive. Through a database, this does."""
        done, pause = threading.Event(), min(30.0, self.search.request.recipe.runtime.timeout / 10)

        def beat() -> None:
            while self.search.plan.shared and not done.wait(pause):
                with suppress(optuna.exceptions.StorageInternalError):
                    self.set_note(f"alive {self.home}", time.time())

        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()


def _journal(path: Path, lock: BaseFileLock) -> optuna.storages.BaseStorage:
    with lock, path.open("ab+") as stream:
        stream.seek(0)
        stream.truncate(stream.read().rfind(b"\n") + 1)  # a line that a crash cut short would spoil the next
    # Optuna's own lock is a file, which outlives a process that is killed.
    return JournalStorage(JournalFileBackend(str(path), lock_obj=lock))  # type: ignore[arg-type]


def _database(url: str) -> optuna.storages.BaseStorage:
    # Hosts that start together race to make the tables.
    for pause in (0.2, 0.4, 0.8, 1.6, 0):
        try:
            return optuna.storages.RDBStorage(url)
        except Exception as error:  # each driver has errors of its own
            reason = str(error.__cause__ or error).replace(url, "the URL").partition("\n")[0]
            time.sleep(pause)
    fix = "Give a URL such as postgresql://user@host/database or sqlite:///search.db, and install its driver."
    raise UserError(f"Cannot use search.storage: {quote(reason, 200)}.", fix)
