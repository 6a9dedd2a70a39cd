"""DNA whose label is the same on both strands."""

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
    """Rows that are read on a strand drawn anew for each step. `pack` alone gives them as they are written."""

    def __init__(self, forward: EncodedRows, reverse: EncodedRows, seed: int) -> None:
        self.forward, self.reverse, self._seed = forward, reverse, seed
        self.lengths, self.sizes = forward.lengths, np.maximum(forward.sizes, reverse.sizes)
        self.pack, self._both = forward.pack, forward.followed_by(reverse)

    def pack_at(self, rows: np.ndarray, step: int) -> Pack:
        flipped = seeds.uniform(rows, np.zeros_like(rows), self._seed, "strand", step) < 0.5
        return self._both.pack(rows + flipped * len(self.lengths))


def pack_at(encoded: Encoded, rows: np.ndarray, step: int) -> Pack:
    return encoded.pack_at(rows, step) if isinstance(encoded, BothStrands) else encoded.pack(rows)


def other_strand(inputs: Sequence[Sequence[str]]) -> list[list[str]]:
    return [list(map(alphabets.reverse_complement, column)) for column in inputs]


def refuse_unsuited(task: str, alphabet: str) -> None:
    if alphabet != "dna":
        problem = f"--strands both is for DNA, and this is {alphabets.NAMES[alphabet]}."
        raise UserError(problem, "Leave it out." + " If it is DNA, train with --alphabet dna." * (alphabet == "rna"))
    if task not in _TASKS:
        raise UserError(f"--strands both is for {', '.join(_TASKS)}, not {task}.", "Leave it out.")


def on_strands(examples: Examples, inputs: Sequence[Sequence[str]], recipe: Recipe, tokenizer: Tokenizer) -> Examples:
    """The examples as the recipe's `data.strands` wants them read."""
    data, forward = recipe.data, examples.encoded
    if data.strands == "forward":
        return examples
    refuse_unsuited(str(recipe.task), str(data.alphabet))
    assert isinstance(forward, EncodedRows)
    pooling = str(recipe.model.pooling)
    reverse = encode_rows(tokenizer, other_strand(inputs), "dna", forward.max_length, data.long, pooling)
    return Examples(BothStrands(forward, reverse, recipe.seed), examples.labels)
