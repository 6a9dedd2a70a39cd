"""Find the folder for a request, and what it holds of this run: nothing, a checkpoint, or the finished run."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from seqtune import checks
from seqtune.checks import Prepared
from seqtune.console import Console
from seqtune.data.tokenize import Tokenizer
from seqtune.errors import UserError
from seqtune.hub import ModelFiles
from seqtune.importers import refuse_missing_paths
from seqtune.notices import Notice
from seqtune.recipe import Recipe
from seqtune.runs import Checkpoint, Checkpoints, Origin, RunFolder
from seqtune.runs.folder import NewerFormat
from seqtune.runs.mirror import Mirror
from seqtune.runs.origin import starting_files
from seqtune.runtime.group import Group
from seqtune.training.request import Request


class OtherRun(UserError):
    """A folder holds something else. Where the user named no folder, the next one is tried."""


@dataclass(frozen=True)
class Past:
    origin: Origin | None = None
    checkpoint: Checkpoint | None = None
    finished: bool = False  # and whole
    split: tuple[np.ndarray, np.ndarray] | None = None
    mirrored: str | None = None  # the fingerprint of the mirror's run
    notices: list[Notice] = field(default_factory=list)
    in_members: bool = False  # its work lies in runs inside it

    @property
    def goes_on(self) -> bool:
        """Whether what was chosen then still holds. A run that has saved nothing simply starts again."""
        return bool(self.checkpoint or self.finished or self.in_members)


@dataclass(frozen=True)
class Opened:
    folder: RunFolder
    prepared: Prepared
    origin: Origin
    past: Past
    mirror: Mirror | None  # only the leader has it
    nothing_to_do: bool


class Opening:
    """One attempt on one folder. The leader looks and locks, and every process reads the data."""

    def __init__(self, request: Request, folder: RunFolder, group: Group, console: Console, lock: ExitStack) -> None:
        self.request, self.folder, self.group, self.console = request, folder, group, console
        self._stack, self._locked = lock, False
        self.mirror: Mirror | None = None

    def open(self) -> Opened:
        request, past = self.request, self.group.lead(self._look)
        made: list[Prepared] = []
        fingerprints = self.group.each(partial(self._prepare, past, made))
        if len(set(fingerprints)) > 1:
            raise UserError("The processes of this job read different data.", "Give every host the same files.")
        [prepared], earlier, fingerprint = made, past.origin, fingerprints[0]
        if past.mirrored not in (None, fingerprint):
            raise UserError("it holds a run on other data.", "Change --mirror.", str(request.recipe.checkpoints.mirror))
        sizes = [len(rows) for rows in prepared.sources]
        if earlier:
            self._refuse(earlier.differences_in_data(prepared.recipe, sizes, fingerprint))
        nothing_to_do = past.finished and not (earlier and earlier.is_extended_by(prepared.recipe, sizes))
        if not nothing_to_do:
            if past.finished and not (past.checkpoint or past.in_members):
                problem = "it has no whole checkpoint, so it cannot be extended."
                raise UserError(problem, "Start another run from it, with it as --model.", str(self.folder.path))
            self.group.lead(partial(self._claim, past))
        if earlier and past.goes_on:
            origin = earlier.continued_as(request.recipe, prepared.recipe)
        else:
            revision = prepared.files.revision if prepared.files.on_hub else None
            files = self.group.lead(lambda: self._files)
            origin = Origin(Origin.given(request.recipe), prepared.recipe, fingerprint, revision, files)
        return Opened(self.folder, prepared, origin, past, self.mirror, nothing_to_do)

    @cached_property
    def _files(self) -> dict[str, str]:
        return starting_files(self.request.recipe)

    def _look(self) -> Past:
        folder, asked = self.folder, self.request.recipe
        remote = self._look_at_mirror()
        mirrored = remote.fingerprint if remote else None
        if folder.empty and not remote:
            return Past()
        self._refuse_other_files()

        origin, problem = self._readable_origin(), folder.damage() if folder.finished else None
        finished = folder.finished and not problem
        if origin and (finished or not self.request.out):  # there may be no need to disturb it
            self._refuse(origin.differences(asked, self._files))
            if finished and not origin.length_changes(origin.continued(asked)):
                return Past(origin, None, True, folder.saved_split(), mirrored)
            if not finished and folder.live:  # only its data can tell whether it is this run
                return Past(origin, mirrored=mirrored)

        self._lock()
        notices = list[Notice]()
        checkpoint = self._newest_checkpoint(origin, mirrored, notices)
        if problem:
            if not checkpoint and origin is None:
                problem = f"this finished run is damaged ({problem}), and has no checkpoint to be rebuilt from."
                raise OtherRun(problem, "Choose another folder with --out.", str(folder.path))
            finished = not checkpoint and folder.has_whole_result()
            outcome = "its model and result are whole" if finished else "it is rebuilt"
            notices.append(Notice("damaged-checkpoint", 1, f"{folder.path} is damaged ({problem}); {outcome}."))
        records = checkpoint.records if checkpoint and not finished else folder
        origin = records.origin() if checkpoint else origin
        if origin is None or not (checkpoint or folder.finished or folder.model.exists()):
            return Past(mirrored=mirrored, notices=notices)  # nothing of worth is here
        self._refuse(origin.differences(asked, self._files))
        split = records.saved_split() if checkpoint or (finished and not problem) else None
        return Past(origin, checkpoint, finished, split, mirrored, notices)

    def _refuse_other_files(self) -> None:
        if not self.folder.empty and not self.folder.started:
            fix = "Choose a new or empty folder with --out."
            raise OtherRun("this exists and is not a seqtune run.", fix, str(self.folder.path))

    def _look_at_mirror(self) -> Origin | None:
        if not (url := self.request.recipe.checkpoints.mirror):
            return None
        self.mirror = Mirror(url)
        if (remote := self.mirror.origin()) and (differences := remote.differences(self.request.recipe, self._files)):
            raise UserError("\n  ".join(["it holds a run with other settings.", *differences]), "Change --mirror.", url)
        return remote

    def _newest_checkpoint(
        self, origin: Origin | None, mirrored: str | None, notices: list[Notice]
    ) -> Checkpoint | None:
        """Here, or else at the mirror."""
        checkpoints = Checkpoints(self.folder)
        checkpoint = checkpoints.newest_whole(notices)
        own = checkpoint.records.origin() if checkpoint else origin
        same_run = self.mirror and mirrored and (own is None or own.fingerprint == mirrored)
        if self.mirror and same_run and self.mirror.pull(checkpoints, checkpoint.step if checkpoint else -1, notices):
            return checkpoints.all()[-1]
        return checkpoint

    def _readable_origin(self) -> Origin | None:
        try:
            return self.folder.origin()
        except NewerFormat:
            if self.folder.damage() is None or not Checkpoints(self.folder).all():
                raise
        except UserError:
            pass
        return None

    def _prepare(self, past: Past, made: list[Prepared]) -> str:
        request = self.request

        def transformers_tokenizer(files: ModelFiles) -> Tokenizer:
            from seqtune.infer.saved import load_tokenizer

            return load_tokenizer(files, request.trust_remote_code)

        resumed = past.checkpoint.model if past.checkpoint else self.folder.model if past.finished else None
        recipe = past.origin.continued(request.recipe) if past.origin and past.goes_on else request.recipe
        if not resumed:
            refuse_missing_paths(Recipe(model=recipe.model))
        try:
            read = checks.read_data(recipe, request.in_memory, past.split)
        except UserError:
            if past.goes_on:  # the data may be sound, and only not that run's
                checks.read_data(request.recipe, request.in_memory)
                self._refuse(["the data has changed"])
            raise
        with self.console.counting("Tokenizing", None) as advance:
            made.append(checks.prepare(read, transformers_tokenizer, request.trust_remote_code, resumed, advance))
        return made[0].data.fingerprint()

    def _claim(self, past: Past) -> None:
        if not self._locked:
            self._lock()
            if past.origin or not self.folder.empty:
                raise self._overtaken()

    def _overtaken(self) -> UserError:
        return UserError("another seqtune has trained here meanwhile.", "Run the command again.", str(self.folder.path))

    def _lock(self) -> None:
        self._stack.enter_context(self.folder.locked())
        self._locked = True

    def _refuse(self, differences: list[str]) -> None:
        if differences:
            state = "a finished" if self.folder.finished else "an unfinished"
            problem = f"this holds {state} run with other data or settings, which is never overwritten."
            fix = "Choose another folder with --out."
            raise OtherRun("\n  ".join([problem, *differences]), fix, str(self.folder.path))


@contextmanager
def opened(request: Request, group: Group, console: Console, kind: type[Opening] = Opening) -> Iterator[Opened]:
    """Unless there is nothing to do, the folder is locked for as long as this lasts."""
    recipe = request.recipe
    if not recipe.data.train:
        raise UserError("There is no data to train on.", "Name a file: seqtune train data.csv --target y")
    for folder in [RunFolder(request.out)] if request.out else RunFolder.candidates(recipe.data.train[0]):
        with ExitStack() as lock:
            try:
                found = kind(request, folder, group, console, lock).open()
            except OtherRun:
                if request.out:
                    raise
                continue
            yield found
            return
