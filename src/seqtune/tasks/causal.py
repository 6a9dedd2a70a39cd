"""Causal language modelling: name each next token."""

import numpy as np
import torch

from seqtune.data.examples import Examples
from seqtune.model.batch import PackedBatch, places
from seqtune.tasks.base import Batch, Call
from seqtune.tasks.language import TOKENS, LanguageTask


class CausalLanguageModel(LanguageTask):
    generates = True

    def batch(self, examples: Examples, rows: np.ndarray, step: int, device: torch.device) -> Batch:
        pack = examples.encoded.pack(rows)
        following = np.flatnonzero(places(pack.lengths))
        inputs = PackedBatch.from_pack(pack, device)
        targets = inputs.index(pack.tokens[following])
        return Batch((inputs, inputs.index(following - 1)), targets, {TOKENS: len(following)}, pack.lengths - 1)

    def predict(self, network: Call, batch: PackedBatch) -> np.ndarray:
        """How each prompt goes on."""
        return self.write(network, batch)
