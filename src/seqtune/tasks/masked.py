"""Masked language modelling: name the tokens that were hidden."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from seqtune import seeds
from seqtune.data.examples import Examples
from seqtune.data.windows import Pack
from seqtune.model.batch import PackedBatch, owners, places
from seqtune.tasks.base import Batch
from seqtune.tasks.language import TOKENS, LanguageTask


class MaskedLanguageModel(LanguageTask):
    def batch(self, examples: Examples, rows: np.ndarray, step: int, device: torch.device) -> Batch:
        pack = examples.encoded.pack(rows)
        chosen, terms, draw = self.choose(pack, rows, step)
        masked, ordinary = self.recipe.objective.mask_share, self.tokenizer.ordinary_ids
        fate, tokens = draw("fate"), pack.tokens.astype(np.int64)
        random = ordinary[(draw("token") * len(ordinary)).astype(np.int64)]
        shown = np.where(fate < (1 + masked) / 2, random, tokens[chosen])
        tokens[chosen] = np.where(fate < masked, self.tokenizer.special_ids["mask"], shown)
        inputs = PackedBatch.from_pack(replace(pack, tokens=tokens), device)
        return Batch((inputs, inputs.index(chosen)), inputs.index(pack.tokens[chosen]), {TOKENS: len(chosen)}, terms)

    def choose(
        self, pack: Pack, rows: np.ndarray, step: int
    ) -> tuple[np.ndarray, np.ndarray, Callable[[str], np.ndarray]]:
        """The tokens to predict, how many of them each row has, and a way to draw a number for each."""
        owner, position = owners(pack.lengths), places(pack.lengths)
        picked = seeds.uniform(rows[owner], position, self.recipe.seed, "mask", step) < self.recipe.objective.mask_rate
        chosen = np.flatnonzero(picked & ~pack.special & (pack.tokens != self.tokenizer.unknown_id))

        def draw(purpose: str) -> np.ndarray:
            return seeds.uniform(rows[owner[chosen]], position[chosen], self.recipe.seed, purpose, step)

        return chosen, np.bincount(owner[chosen], minlength=len(rows)), draw
