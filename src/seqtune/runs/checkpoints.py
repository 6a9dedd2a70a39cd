"""Checkpoints. Each holds all that a run needs to go on, so any one whole checkpoint can rebuild its folder."""

import re
import shutil
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqtune.errors import TrainingError
from seqtune.hub import read_json
from seqtune.notices import Notice
from seqtune.runs import storage
from seqtune.runs.folder import RECORDS, RunFolder

NAME = re.compile(r"step-(\d+)")


@dataclass(frozen=True)
class Checkpoint:
    path: Path

    @property
    def step(self) -> int:
        return int(self.path.name.removeprefix("step-"))

    @property
    def model(self) -> Path:
        """The weights at this step, as a model that can predict."""
        return self.path / "model"

    @property
    def best(self) -> Path:
        """The best model so far, where that is an earlier one."""
        return self.path / "best"

    @property
    def optimizer(self) -> Path:
        return self.path / "optimizer.safetensors"

    @property
    def records(self) -> RunFolder:
        return RunFolder(self.path / "run")

    def state(self) -> dict[str, Any]:
        return read_json(self.path / "state.json")

    def restore(self, folder: RunFolder, best_step: int | None) -> None:
        """Take the folder back to this step. What came later will come again."""
        folder.unfinish()
        for name in RECORDS:
            storage.copy_whole(self.records.path / name, folder.path / name)
        if best_step is not None:
            with folder.new_model() as path:
                shutil.copytree(self.model if best_step == self.step else self.best, path, dirs_exist_ok=True)


class Checkpoints:
    """A run's checkpoints. Only the holder of the run's lock may use it."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.path = folder, folder.path / "checkpoints"
        self._sealing: Future[None] | None = None

    def all(self) -> list[Checkpoint]:
        """Oldest first."""
        found = [Checkpoint(path) for path in self.path.glob("step-*") if NAME.fullmatch(path.name)]
        return sorted(found, key=lambda checkpoint: checkpoint.step)

    def newest_whole(self, notices: list[Notice]) -> Checkpoint | None:
        """Damaged ones are named, and moved to damaged/ so that they never count among those kept."""
        for checkpoint in reversed(self.all()):
            if (problem := storage.damage(checkpoint.path)) is None:
                return checkpoint
            aside = self.folder.path / "damaged" / checkpoint.path.name
            storage.move_in(checkpoint.path, aside, self._spare)
            message = (
                f"The checkpoint {checkpoint.path} is damaged ({problem}), so it is passed over. It is in {aside}."
            )
            notices.append(Notice("damaged-checkpoint", 1, message))
        return None

    @contextmanager
    def new(
        self, state: dict[str, Any], keep: Callable[[list[int]], Collection[int]], then: Callable[[], None]
    ) -> Iterator[Checkpoint]:
        """A checkpoint to put weights in. While training goes on, it is sealed and moved into place.

        Only then are the older ones that `keep` does not pick removed, and `then` is called.
        """
        self.wait()
        step, incoming = state["step"], storage.empty_folder(self.folder.path / ".incoming")
        new = Checkpoint(incoming / f"step-{step:08d}")
        try:
            new.records.path.mkdir(parents=True)
            new.model.mkdir()
            for name in RECORDS:
                shutil.copyfile(self.folder.path / name, new.records.path / name)
            if state["best_step"] not in (None, step):
                shutil.copytree(self.folder.model, new.best)
            (new.path / "state.json").write_text(storage.as_json(state), encoding="utf-8")
            yield new
        except BaseException:
            shutil.rmtree(incoming, ignore_errors=True)
            raise
        worker = ThreadPoolExecutor(1)
        self._sealing = worker.submit(self._commit, new, keep, then)
        worker.shutdown(wait=False)

    def wait(self) -> None:
        """Until the last checkpoint is safe. Raises what went wrong with it."""
        sealing, self._sealing = self._sealing, None
        if sealing:
            sealing.result()

    def poll(self) -> None:
        if self._sealing and self._sealing.done():
            self.wait()

    def adopt(self, path: Path) -> None:
        storage.move_in(path, self.path / path.name, self._spare)

    def _commit(self, new: Checkpoint, keep: Callable[[list[int]], Collection[int]], then: Callable[[], None]) -> None:
        try:
            if new.best.exists() and (problem := storage.damage(new.best)):
                raise TrainingError(
                    f"{self.folder.model} was damaged during the run ({problem}).\n"
                    "Run the same command again, which rebuilds it from a checkpoint."
                )
            storage.seal(new.path)
            self.adopt(new.path)
        finally:
            shutil.rmtree(new.path.parent, ignore_errors=True)
        kept = keep([checkpoint.step for checkpoint in self.all()])
        for checkpoint in self.all():
            if checkpoint.step not in kept:
                # It leaves in one move, so that a kill cannot leave half of it among the others.
                shutil.rmtree(self._spare, ignore_errors=True)
                shutil.rmtree(checkpoint.path.rename(self._spare), ignore_errors=True)
        then()

    @property
    def _spare(self) -> Path:
        return self.folder.path / ".outgoing"
