"""Recognise training rows that are variants of one parent, and choose how to pool them."""

import numpy as np

from seqtune import splits
from seqtune.dataset import Dataset
from seqtune.errors import UserError
from seqtune.recipe import Recipe
from seqtune.splits import positions

POOLINGS = ("variable", "mutated")


def with_parent(recipe: Recipe, dataset: Dataset) -> Recipe:
    """Fill in the parent and the positions that vary, where the pooling needs them."""
    model = recipe.model
    if model.pooling not in POOLINGS:
        return recipe
    if len(dataset.inputs) > 1 or recipe.data.alphabet == "text":
        problem = f"model.pooling is {model.pooling}, which is for one column of DNA, RNA or protein."
        raise UserError(problem, "Leave it out.")
    sequences = list(dict.fromkeys(dataset.inputs[0][row] for row in dataset.rows(splits.TRAIN).tolist()))
    found = None if model.parent else positions.find_parent(sequences)
    if not (parent := found.sequence if found else model.parent):
        problem = f"model.pooling is {model.pooling}, but the training rows are not variants of one parent."
        raise UserError(problem, "Leave it out, or give the sequence as model.parent.")
    [parent], _ = dataset.cleaner.clean([parent], lambda _: "model.parent")
    varying = model.positions or (varying_positions(sequences, parent) if model.pooling == "variable" else ())
    if model.pooling == "variable" and not 0 < max(varying, default=0) <= len(parent):
        raise UserError(f"model.positions must name some of the parent's {len(parent):,} letters.", "Count from 1.")
    return recipe.replace({"model.parent": parent, "model.positions": list(varying), "data.long": "window"})


def varying_positions(sequences: list[str], parent: str) -> tuple[int, ...]:
    return tuple(np.unique(np.minimum(positions.mutated(sequences, parent)[1] + 1, len(parent))).tolist())
