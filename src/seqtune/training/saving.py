"""Write a job's best model and its checkpoints, and read a checkpoint back into a job."""

import errno
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, fields
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from seqtune.checks import Prepared
from seqtune.errors import TrainingError, UserError, listing
from seqtune.infer import saved
from seqtune.model.weights import read_weights, write_weights
from seqtune.notices import Notice
from seqtune.runs import Checkpoint, Checkpoints, RunFolder
from seqtune.runs.mirror import Mirror, MirrorError
from seqtune.runtime.parallel import gathered_weights, local, share_of
from seqtune.training.job import Job
from seqtune.training.progress import Progress, kept_steps
from seqtune.training.schedule import Plateau

# Beside a checkpoint's merged model: the adapters, and the weights that they were merged into.
_UNMERGED = "unmerged.safetensors"


class Saver:
    """Every process calls it, since sharded weights must be gathered. The leader alone writes."""

    def __init__(
        self, prepared: Prepared, folder: RunFolder, mirror: Mirror | None, notify: Callable[[Notice], None]
    ) -> None:
        self.folder, self.checkpoints, self._mirror, self._notify = folder, Checkpoints(folder), mirror, notify
        self._card = saved.Card.of(prepared.recipe, prepared.read.cleaner, prepared.labels)
        # The files that the tokenizer came from may be in a checkpoint, which will be removed.
        self._tokenizer = tempfile.TemporaryDirectory()
        prepared.tokenizer.save(Path(self._tokenizer.name))

    def best_model(self, job: Job) -> None:
        weights = gathered_weights(job.network, keep=job.runtime.group.leads)
        if job.runtime.group.leads:
            with self.folder.new_model() as path:
                self._write_model(path, job, weights)

    def checkpoint(self, job: Job, progress: Progress) -> None:
        leads = job.runtime.group.leads
        [budget] = job.runtime.group.most([-job.token_budget])
        weights = gathered_weights(job.network, keep=leads)
        moments = {name: tensor.cpu() for name, tensor in job.optimizer.saved_state() if leads}
        if not leads:
            return
        state = asdict(progress) | {
            "rounds": job.plan.rounds,
            "plateau": asdict(job.plateau),
            "schedule_shift": job.schedule_shift,
            "loss_scale": job.loss_scale.saved(),
            # What memory allowed, out of what was tried.
            "token_budget": [int(-budget), job.runtime.micro_batch_tokens],
        }
        keep = partial(kept_steps, job.recipe, progress.best_steps(job.recipe))
        with self.checkpoints.new(
            state, keep, lambda: self.send(lambda to: to.push_checkpoints(self.checkpoints, keep))
        ) as new:
            self._write_model(new.model, job, weights)
            write_weights(moments, new.optimizer)
            if (adapters := job.network.adapters) is not None:
                write_weights({name: weights[name] for name in adapters.unmerged_names()}, new.path / _UNMERGED)

    def send(self, push: Callable[[Mirror], None]) -> None:
        """A mirror that fails does not stop training. What it missed goes with the next checkpoint."""
        try:
            if self._mirror:
                push(self._mirror)
        except MirrorError as error:
            self._notify(Notice("mirror-failed", 1, str(error).splitlines()[0]))

    def close(self) -> None:
        self._tokenizer.cleanup()
        self.checkpoints.wait()

    def _write_model(self, path: Path, job: Job, weights: dict[str, Any]) -> None:
        shutil.copytree(self._tokenizer.name, path, dirs_exist_ok=True, copy_function=shutil.copyfile)
        path.chmod(path.parent.stat().st_mode)  # it has taken the temporary folder's, which is private
        saved.save_model(path, job.network, weights, self._card)


def load_checkpoint(job: Job, checkpoint: Checkpoint, state: dict[str, Any]) -> Progress:
    """The job must have been built from the checkpoint's model."""
    if job.network.adapters is not None:
        _unmerge(job, job.network.adapters.unmerged_names(), checkpoint.path / _UNMERGED)
    job.optimizer.load_state(read_weights([checkpoint.optimizer]))
    job.plateau, job.schedule_shift = Plateau(**state["plateau"]), state["schedule_shift"]
    job.loss_scale.load(state["loss_scale"])
    allowed, tried = state["token_budget"]
    if tried == job.token_budget:  # otherwise the hardware or the setting is another
        job.token_budget = allowed
    return Progress(**{each.name: state[each.name] for each in fields(Progress) if each.name in state})


@torch.no_grad()
def _unmerge(job: Job, names: list[str], path: Path) -> None:
    """Subtracting the adapters again would not give back the same bits."""
    found, own = read_weights([path]), job.network.state_dict()
    shapes = {(name, tuple(tensor.shape)) for name, tensor in found.items()}
    if misfits := shapes ^ {(name, tuple(own[name].shape)) for name in names}:
        problem = f"it does not fit the model's adapters, as in {listing(sorted({name for name, _ in misfits}), 3)}."
        raise UserError(problem, "Restore it from a copy of the run.", str(path))
    for name in names:
        local(own[name]).copy_(share_of(found[name], own[name]))


@contextmanager
def reporting_write_errors(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        full = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]
        reason = next((f"the disk is full ({text})" for text in full if text in str(error)), str(error))
        raise TrainingError(
            f"Cannot write to {folder.path}: {reason}. Everything saved before is unharmed.\n"
            "Make room, or mend what is wrong, and run the same command again to go on."
        ) from error
