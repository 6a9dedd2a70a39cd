"""DNA whose label is the same on both strands."""

import copy
from collections.abc import Sequence

import numpy as np

from seqtune import seeds
from seqtune.data import alphabets
from seqtune.data.examples import Encoded, Examples
from seqtune.data.tokenize import Tokenizer
from seqtune.data.windows import EncodedRows, Pack, encode_rows
from seqtune.errors import UserError
from seqtune.recipe import Recipe

_TASKS = ("regression", "classification", "multilabel")


class BothStrands:
    """Rows that are each read on one strand, drawn from the seed, the step and the row."""

    def __init__(self, forward: EncodedRows, reverse: EncodedRows, seed: int) -> None:
        self.forward, self.reverse, self._seed, self.step = forward, reverse, seed, 0
        self.lengths, self.sizes = forward.lengths, np.maximum(forward.sizes, reverse.sizes)
        self._both = forward.followed_by(reverse)

    def pack(self, rows: np.ndarray) -> Pack:
        flipped = seeds.uniform(rows, np.zeros_like(rows), self._seed, "strand", self.step) < 0.5
        return self._both.pack(rows + flipped * len(self.lengths))


def at_step(encoded: Encoded, step: int) -> Encoded:
    if isinstance(encoded, BothStrands):
        encoded = copy.copy(encoded)
        encoded.step = step
    return encoded


def other_strand(inputs: Sequence[Sequence[str]]) -> list[list[str]]:
    return [list(map(alphabets.reverse_complement, column)) for column in inputs]


def refuse_unsuited(recipe: Recipe) -> None:
    task, alphabet = recipe.task, str(recipe.data.alphabet or "text")
    if alphabet != "dna":
        problem = f"--strands both is for DNA, and this is {alphabets.NAMES[alphabet]}."
        raise UserError(problem, "Leave it out." + " If it is DNA, train with --alphabet dna." * (alphabet == "rna"))
    if task not in _TASKS:
        raise UserError(f"--strands both is for {', '.join(_TASKS)}, not {task}.", "Leave it out.")
    if recipe.model.parent:
        problem = f"model.pooling is {recipe.model.pooling}, which follows the positions of one strand."
        raise UserError(problem, "Leave out --strands both, or train with --set model.pooling=mean.")


def on_strands(examples: Examples, inputs: Sequence[Sequence[str]], recipe: Recipe, tokenizer: Tokenizer) -> Examples:
    """The examples as the recipe's `data.strands` wants them read."""
    data, forward = recipe.data, examples.encoded
    if data.strands == "forward":
        return examples
    refuse_unsuited(recipe)
    assert isinstance(forward, EncodedRows)
    pooling = str(recipe.model.pooling)
    reverse = encode_rows(tokenizer, other_strand(inputs), "dna", forward.max_length, data.long, pooling)
    return Examples(BothStrands(forward, reverse, recipe.seed), examples.labels)
