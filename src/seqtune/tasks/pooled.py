"""Tasks with one answer for each row."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor

from seqtune.data.examples import Examples
from seqtune.data.labels import Labels
from seqtune.model.backbones import Backbone
from seqtune.model.batch import PackedBatch
from seqtune.model.heads import make_head
from seqtune.model.network import Network, Pooled
from seqtune.tasks.base import Batch, Call, Evaluation, Task

LOSS = "loss"


class PooledTask(Task):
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
        settings = self.recipe.model
        return Pooled(backbone, make_head(backbone, self.labels.width, settings), str(settings.pooling))

    def batch(self, examples: Examples, rows: np.ndarray, step: int, device: torch.device) -> Batch:
        assert examples.labels is not None
        targets, count = self.targets(examples.labels[rows])
        inputs = PackedBatch.from_pack(examples.encoded.pack(rows), device)
        return Batch((inputs,), targets.to(device, non_blocking=True), {LOSS: count})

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
