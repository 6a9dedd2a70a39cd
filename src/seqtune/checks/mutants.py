"""Recognise training rows that are variants of one parent, and choose how to pool them."""

from collections.abc import Sequence

import numpy as np

from seqtune import splits
from seqtune.data.tokenize import Tokenizer
from seqtune.dataset import Dataset
from seqtune.errors import UserError, plural
from seqtune.notices import Notice
from seqtune.recipe import SCRATCH, Recipe
from seqtune.splits import positions

# A library varies in a few chosen sites if they are at most this share of the parent. Otherwise it is a scan.
_FEW_SITES = 0.25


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
    # Dropout would move the vectors by more than a mutation does.
    return recipe.replace(chosen | {"model.dropout": model.dropout or 0.0})


def unpooled_mutations(recipe: Recipe, sequences: Sequence[str], rows: np.ndarray) -> list[Notice]:
    model = recipe.model
    if model.pooling != "variable" or not model.parent:
        return []
    owners, sites = _mutations([sequences[row] for row in rows.tolist()], model.parent)
    outside = ~np.isin(sites, model.positions)
    if not (count := len(np.unique(owners[outside]))):
        return []
    message = (
        f"The model reads {plural(len(model.positions), 'position')} of its parent, but {plural(count, 'row')} "
        f"changed others, such as {sites[outside][0]:,}. It sees those changes only faintly."
    )
    return [Notice("unpooled-mutations", count, message)]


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


def _mutations(sequences: list[str], parent: str) -> tuple[np.ndarray, np.ndarray]:
    """The row of each, and its position from 1. Letters added at the end count as a change of the last."""
    rows, places = positions.mutated(sequences, parent)
    return rows, np.minimum(places + 1, len(parent))
