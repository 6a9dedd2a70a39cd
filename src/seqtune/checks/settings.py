"""Settings that are each valid, but do not go with one another or with the data."""

import numpy as np

from seqtune import registry, splits
from seqtune.dataset import Dataset
from seqtune.errors import UserError, plural, quote
from seqtune.notices import Notice
from seqtune.recipe import Recipe
from seqtune.recipe.model import WEIGHT_SUFFIXES


def refuse_conflicts(recipe: Recipe) -> None:
    task, model = str(recipe.task), recipe.model
    known = dict.fromkeys((*registry.TASKS[task].metrics, "loss"))
    if task == "seq2seq" and not recipe.data.targets:
        known = dict.fromkeys(registry.TASKS["mlm"].metrics)
    if recipe.training.metric not in (None, *known):
        problem = f"training.metric is {quote(recipe.training.metric)}, which {task} does not have."
        raise UserError(problem, f"Use one of {', '.join(known)}.")
    if model.output == "sigmoid" and task != "regression":
        raise UserError(f"model.output is sigmoid, but the task is {task}.", "Add --task regression, or remove it.")
    if model.method == "frozen" and task in ("mlm", "clm", "electra", "seq2seq"):
        problem = f"--method frozen trains only a new head, and {task} has none."
        raise UserError(problem, "Freeze some layers with optimizer.groups instead.")
    takes_state = not (model.reset_optimizer and model.reset_schedule and model.reset_step)
    if takes_state and not str(model.name).endswith(WEIGHT_SUFFIXES):
        problem = "The model.reset_ switches are off, but the model is no training checkpoint."
        raise UserError(problem, "Name a .pth file with --model, or leave the switches on.")


def refuse_unreachable_targets(dataset: Dataset) -> None:
    if dataset.recipe.model.output != "sigmoid":
        return
    if len(outside := np.flatnonzero(((dataset.labels < 0) | (dataset.labels > 1)).any(axis=1))):
        problem = f"a sigmoid head gives 0 to 1, but the target lies outside that in {plural(len(outside), 'row')}."
        raise UserError(problem, "Add --set model.output=standardised.", dataset.targets[0].where(int(outside[0])))


def refuse_all_masked(dataset: Dataset) -> None:
    assert dataset.positions
    for part, name in enumerate(splits.NAMES):
        if len(rows := dataset.rows(part)) and not len(dataset.positions.counted(rows)):
            problem = f"the mask leaves no position in the {name} split."
            raise UserError(problem, "Write 1 for each position that counts.", str(dataset.recipe.data.mask))


def idle_settings(recipe: Recipe, validation_rows: int, rounds: list[int], files: int) -> list[Notice]:
    """Settings that the user gave, and that cannot act."""
    messages = []
    watching = recipe.training.patience is not None or recipe.schedule.kind == "plateau" or recipe.checkpoints.keep_best
    if watching and not validation_rows:
        messages.append("There are no validation rows, so early stopping, plateau drops and keep_best do nothing.")
    if len(rounds) < recipe.training.rounds:
        messages.append(f"The run's steps end in round {len(rounds):,} of {recipe.training.rounds:,}.")
    schedule, longest = recipe.schedule, max(rounds) if recipe.training.reset_each_round else sum(rounds)
    if schedule.kind not in ("constant", "plateau", "inverse_sqrt") and longest > (schedule.steps or longest) + 1:
        messages.append(f"The schedule ends at step {schedule.steps:,}, so up to step {longest:,} the rate is about 0.")
    if 1 < recipe.training.rounds < files:
        messages.append(
            f"Each round takes one file, so the last {plural(files - recipe.training.rounds, 'file')} go unused."
        )
    return [Notice("no-effect", 1, message) for message in messages]
