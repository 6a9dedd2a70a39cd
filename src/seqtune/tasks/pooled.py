"""Tasks with one answer for each row."""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqtune.data import strands
from seqtune.data.examples import Encoded, Examples
from seqtune.data.labels import Labels
from seqtune.data.stretch import parent_as_read
from seqtune.model.backbones import Backbone
from seqtune.model.batch import PackedBatch
from seqtune.model.heads import make_head
from seqtune.model.network import Network, Pooled
from seqtune.model.parent import Parent
from seqtune.runtime.device import to_device
from seqtune.tasks.base import Batch, Call, Evaluation
from seqtune.tasks.headed import LOSS, HeadedTask


class PooledTask(HeadedTask):
    labels: Labels

    @abstractmethod
    def targets(self, labels: np.ndarray) -> tuple[Tensor, float]:
        """Targets made from some rows' encoded labels, and how many terms their loss has."""

    @abstractmethod
    def loss_sum(self, outputs: Tensor, targets: Tensor) -> Tensor: ...

    @abstractmethod
    def predictions(self, outputs: Tensor) -> np.ndarray:
        """The network's outputs, in double precision on the CPU, in the user's units or as probabilities."""

    def build(self, backbone: Backbone, generator: Backbone | None) -> Network:
        settings, data, parent = self.recipe.model, self.recipe.data, None
        if settings.pooling in ("variable", "mutated"):
            assert settings.parent and data.alphabet and data.max_length
            parent = Parent(*parent_as_read(self.recipe), self.tokenizer, data.alphabet, data.max_length)
        return Pooled(backbone, make_head(backbone, self.labels.width, settings), str(settings.pooling), parent)

    def read(self, encoded: Encoded, rows: np.ndarray, device: torch.device) -> tuple[Any, ...]:
        return (PackedBatch.from_pack(encoded.pack(rows), device),)

    def batch(self, examples: Examples, rows: np.ndarray, step: int, device: torch.device) -> Batch:
        assert examples.labels is not None
        targets, count = self.targets(examples.labels[rows])
        inputs = self.inputs(strands.at_step(examples.encoded, step), rows, device)
        return Batch(inputs, to_device(targets.numpy(), device), {LOSS: count})

    def loss_sums(self, outputs: Tensor, batch: Batch) -> dict[str, Tensor]:
        return {LOSS: self.loss_sum(outputs, batch.targets)}

    def assess(self, outputs: Tensor, batch: Batch) -> np.ndarray:
        return outputs.cpu().double().numpy()

    def evaluate(self, assessed: np.ndarray, examples: Examples, rows: np.ndarray) -> Evaluation:
        assert examples.labels is not None
        outputs, labels = torch.from_numpy(assessed), examples.labels[rows]
        predictions = self.predictions(outputs)
        if not outputs.isfinite().all():
            return Evaluation(predictions, None)
        targets, count = self.targets(labels)
        loss = float(self.loss_sum(outputs, targets.double() if targets.is_floating_point() else targets))
        return Evaluation(predictions, self.labels.score(labels, predictions) | {LOSS: loss / count if count else None})

    def predict(self, network: Call, batch: PackedBatch) -> np.ndarray:
        return self.predictions(network(batch).cpu().double())
