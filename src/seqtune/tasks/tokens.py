"""Choose a label for each residue, base or word, by cross-entropy."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from seqtune.data.examples import Encoded, Examples, PositionRows
from seqtune.data.labels.positions import UNCOUNTED, Positions, as_objects
from seqtune.model.backbones import Backbone
from seqtune.model.batch import PackedBatch
from seqtune.model.heads import make_head
from seqtune.model.network import Network, Tagger
from seqtune.runtime.device import to_device
from seqtune.tasks.base import Batch, Call, Evaluation
from seqtune.tasks.headed import LOSS, HeadedTask


class Tokens(HeadedTask):
    """A row's output is one object: (positions, labels) probabilities."""

    labels: Positions

    def build(self, backbone: Backbone, generator: Backbone | None) -> Network:
        return Tagger(backbone, make_head(backbone, self.labels.width, self.recipe.model))

    def read(self, encoded: Encoded, rows: np.ndarray, device: torch.device) -> tuple[Any, ...]:
        assert isinstance(encoded, PositionRows)
        batch = PackedBatch.from_pack(encoded.pack(rows), device)
        return batch, batch.index(encoded.tokens(rows))

    def vector_counts(self, encoded: Encoded, rows: np.ndarray) -> np.ndarray:
        assert isinstance(encoded, PositionRows)
        return encoded.positions[rows]

    def batch(self, examples: Examples, rows: np.ndarray, step: int, device: torch.device) -> Batch:
        assert examples.positions
        truth = examples.positions.truth(rows)
        targets = self._learnable(np.concatenate(list(truth)))
        counts, terms = {LOSS: float((targets != UNCOUNTED).sum())}, np.array([len(row) for row in truth])
        return Batch(self.inputs(examples.encoded, rows, device), to_device(targets.numpy(), device), counts, terms)

    def loss_sums(self, outputs: Tensor, batch: Batch) -> dict[str, Tensor]:
        return {LOSS: functional.cross_entropy(outputs, batch.targets, ignore_index=UNCOUNTED, reduction="sum")}

    def assess(self, outputs: Tensor, batch: Batch) -> np.ndarray:
        assert batch.terms is not None
        return _by_row(outputs.cpu(), batch.terms)

    def evaluate(self, assessed: np.ndarray, examples: Examples, rows: np.ndarray) -> Evaluation:
        assert examples.positions
        logits = torch.from_numpy(np.concatenate(list(assessed))).double()
        probabilities = logits.softmax(dim=1)
        outputs = _by_row(probabilities, np.array([len(row) for row in assessed]))
        if not logits.isfinite().all():
            return Evaluation(outputs, None)
        ids = np.concatenate(list(examples.positions.truth(rows)))
        targets, counted = self._learnable(ids), ids != UNCOUNTED
        loss = functional.cross_entropy(logits, targets, ignore_index=UNCOUNTED)
        scores = self.labels.score(ids[counted], probabilities.numpy()[counted])
        return Evaluation(outputs, scores | {LOSS: float(loss) if loss.isfinite() else None})

    def predict_rows(self, network: Call, encoded: Encoded, rows: np.ndarray, device: torch.device) -> np.ndarray:
        logits = network(*self.read(encoded, rows, device)).cpu().double()
        return _by_row(logits.softmax(dim=1), self.vector_counts(encoded, rows))

    def _learnable(self, ids: np.ndarray) -> Tensor:
        """A label that training never saw has no loss."""
        return torch.from_numpy(np.where(ids < self.labels.width, ids, UNCOUNTED).astype(np.int64))


def _by_row(values: Tensor, counts: np.ndarray) -> np.ndarray:
    return as_objects(np.split(values.numpy(), np.cumsum(counts)[:-1]))
