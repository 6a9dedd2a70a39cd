"""Recognise training rows that are variants of one parent, and choose what to read and pool."""

from collections.abc import Sequence

import numpy as np

from seqtune import splits
from seqtune.data.stretch import Stretch, as_read, parent_as_read
from seqtune.data.tokenize import Tokenizer
from seqtune.dataset import Dataset
from seqtune.errors import UserError, plural
from seqtune.notices import Notice
from seqtune.recipe import SCRATCH, Recipe
from seqtune.splits import positions

# A library varies in a few chosen sites if they are at most this share of the parent. Otherwise it is a scan.
_FEW_SITES = 0.25
# Residues read on each side of the sites: two turns of a helix, or a whole strand.
_MARGIN = 8
# A stretch that is more than this share of the parent saves too little to be worth being blind to the rest.
_SHORT_STRETCH = 0.5
_POOLED_TASKS = ("regression", "classification", "multilabel")


def choose_pooling(recipe: Recipe, dataset: Dataset, tokenizer: Tokenizer) -> Recipe:
    """Fill in the pooling if the user left it open, and the parent and its sites where the pooling needs them."""
    model, data = recipe.model, recipe.data
    asked = model.pooling in ("variable", "mutated")
    suits = len(dataset.inputs) == 1 and data.alphabet != "text" and data.long == "window" and data.strands != "both"
    if asked and not suits:
        problem = f"model.pooling is {model.pooling}, which reads one strand of one whole DNA, RNA or protein sequence."
        raise UserError(problem, "Leave it out.")
    is_open = dataset.recipe.model.pooling is None and model.pooling == "mean"
    if not (asked or (suits and is_open and tokenizer.by_letter and not str(model.name).startswith(SCRATCH))):
        return recipe
    training = _distinct(dataset, splits.TRAIN)
    if not (parent := _parent(recipe, dataset, training)):
        if asked:
            problem = f"model.pooling is {model.pooling}, but the training rows are not variants of one parent."
            raise UserError(problem, "Leave it out, or give the sequence as model.parent.")
        return recipe
    sites = model.positions or np.unique(_mutations(training, parent)[1]).tolist()
    pooling = (
        model.pooling if asked else "variable" if model.positions or _are_few(sites, parent, dataset) else "mutated"
    )
    if pooling == "variable" and not 0 < max(sites, default=0) <= len(parent):
        raise UserError(f"model.positions must name some of the parent's {len(parent):,} letters.", "Count from 1.")
    chosen: dict[str, object] = {
        "model.pooling": pooling,
        "model.parent": parent,
        "model.positions": sites if pooling == "variable" else [],
    }
    # A recipe that names its pooling, as every saved one does, reads what it always has.
    if pooling == "variable" and not asked and model.margin is None:
        chosen["model.margin"] = _margin(parent, sites, dataset)
    # Dropout would move the vectors by more than a mutation does.
    return recipe.replace(chosen | {"model.dropout": model.dropout or 0.0})


def refuse_idle_margin(recipe: Recipe, tokenizer: Tokenizer) -> None:
    if not isinstance(recipe.model.margin, int):
        return
    if recipe.task not in _POOLED_TASKS or recipe.model.pooling != "variable":
        problem = "model.margin is for variants of one parent whose model pools a few positions, and this one does not."
        raise UserError(problem, "Add --set model.margin=whole.")
    if not tokenizer.by_letter:
        raise UserError("model.margin needs a tokenizer with one token a letter.", "Leave it out.")


def refuse_foreign_stretch(recipe: Recipe, dataset: Dataset) -> None:
    """As when a recipe that was saved for one library is given another."""
    if not (stretch := Stretch.of(recipe)):
        return
    training = _distinct(dataset, splits.TRAIN)
    if sum(map(stretch.misses, training)) > len(training) / 2:
        raise UserError(
            f"The model would read only {stretch}, but most training rows differ from model.parent elsewhere.",
            "Take model.pooling, parent, positions and margin out of the recipe, or add --set model.margin=whole.",
        )


def what_is_read(recipe: Recipe) -> list[Notice]:
    if not (stretch := Stretch.of(recipe)):
        return []
    message = (
        f"The model reads only {stretch}: the library's {plural(len(recipe.model.positions), 'site')}, with a margin "
        f"of {recipe.model.margin:,}. To read whole rows, train with --set model.margin=whole."
    )
    return [Notice("stretch-read", 1, message)]


def unread_mutations(recipe: Recipe, sequences: Sequence[str], rows: np.ndarray) -> list[Notice]:
    stretch = Stretch.of(recipe)
    if not stretch or not (count := sum(stretch.misses(sequences[row]) for row in rows.tolist())):
        return []
    message = (
        f"The model reads only {stretch}, but {plural(count, 'row')} changed others. It cannot see those changes, "
        "and answers as if they were not there."
    )
    return [Notice("unread-mutations", count, message)]


def unpooled_mutations(recipe: Recipe, sequences: Sequence[str], rows: np.ndarray) -> list[Notice]:
    """Changes that the model reads, but not at a pooled position."""
    if recipe.model.pooling != "variable" or not recipe.model.parent:
        return []
    parent, pooled = parent_as_read(recipe)
    [read] = as_read(recipe, [[sequences[row] for row in rows.tolist()]])
    owners, sites = _mutations(read, parent)
    outside = ~np.isin(sites, pooled)
    if not (count := len(np.unique(owners[outside]))):
        return []
    first = sites[outside][0] + (stretch.start if (stretch := Stretch.of(recipe)) else 0)
    message = (
        f"The model pools {plural(len(pooled), 'position')} of its parent, but {plural(count, 'row')} "
        f"changed others, such as {first:,}. It sees those changes only faintly."
    )
    return [Notice("unpooled-mutations", count, message)]


def _margin(parent: str, sites: Sequence[int], dataset: Dataset) -> int | None:
    """The usual one, if it leaves out much of the parent and no change in training or validation."""
    stretch = Stretch.around(parent, sites, _MARGIN)
    if dataset.cleaner.alphabet != "protein" or len(stretch) > _SHORT_STRETCH * len(parent):
        return None
    rows = _distinct(dataset, splits.TRAIN) + _distinct(dataset, splits.VALID)
    return None if any(map(stretch.misses, rows)) else _MARGIN


def _parent(recipe: Recipe, dataset: Dataset, training: list[str]) -> str | None:
    if recipe.model.parent:
        return dataset.cleaner.clean([recipe.model.parent], lambda _: "model.parent")[0][0]
    found = positions.find_parent(training)
    return found.sequence if found else None


def _are_few(sites: Sequence[int], parent: str, dataset: Dataset) -> bool:
    """If validation changes other positions, so will the rows to come."""
    held_out = _mutations(_distinct(dataset, splits.VALID), parent)[1]
    return len(sites) <= _FEW_SITES * len(parent) and bool(np.isin(held_out, sites).all())


def _distinct(dataset: Dataset, part: int) -> list[str]:
    return list(dict.fromkeys(dataset.inputs[0][row] for row in dataset.rows(part).tolist()))


def _mutations(sequences: Sequence[str], parent: str) -> tuple[np.ndarray, np.ndarray]:
    """The row of each, and its position from 1. Letters added at the end count as a change of the last."""
    rows, places = positions.mutated(sequences, parent)
    return rows, np.minimum(places + 1, len(parent))
