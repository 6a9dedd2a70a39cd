"""What the tasks that name tokens share."""

import math

import numpy as np
import torch
from torch import Tensor

from seqtune.data.examples import Examples
from seqtune.metrics import Scores
from seqtune.model.backbones import Backbone
from seqtune.model.batch import PackedBatch, owners
from seqtune.model.cross_entropy import cross_entropies, cross_entropy_sum
from seqtune.model.generate import generate
from seqtune.model.network import Network
from seqtune.recipe.model import GenerationSettings
from seqtune.tasks.base import Batch, Call, Evaluation, Task

TOKENS = "tokens"
_LARGEST_EXPONENT = 700


class LanguageModel(Network):
    def forward(self, batch: PackedBatch, asked: Tensor | PackedBatch | GenerationSettings) -> Tensor | list[list[int]]:
        """Logits for some of the batch's own tokens or for a decoder's, or else generated tokens."""
        if isinstance(asked, GenerationSettings):
            assert asked.max_tokens
            options = {"beams": asked.beams, "length_penalty": asked.length_penalty}
            return generate(self.backbone, batch, max_tokens=asked.max_tokens, **options)  # type: ignore[arg-type]
        if isinstance(asked, PackedBatch):
            return self.backbone.target_logits(batch, asked)
        return self.backbone.token_logits(batch, asked)


class LanguageTask(Task):
    """The network gives a row of logits for each target token. `assess` gives each row's loss, hits and count."""

    language_head = True

    def build(self, backbone: Backbone, generator: Backbone | None) -> Network:
        return LanguageModel(backbone)

    def loss_sums(self, outputs: Tensor, batch: Batch) -> dict[str, Tensor]:
        return {TOKENS: cross_entropy_sum(outputs, batch.targets)}

    def assess(self, outputs: Tensor, batch: Batch) -> np.ndarray:
        assert batch.terms is not None
        losses = cross_entropies(outputs, batch.targets)
        return row_sums(losses, outputs.argmax(dim=1) == batch.targets, batch.terms)

    def evaluate(self, assessed: np.ndarray, examples: Examples, rows: np.ndarray) -> Evaluation:
        return Evaluation(assessed, token_scores(assessed) if np.isfinite(assessed).all() else None)

    def write(self, network: Call, batch: PackedBatch) -> np.ndarray:
        texts = self.tokenizer.decode(network(batch, self.recipe.generation))
        return np.array(texts, dtype=object)


def row_sums(losses: Tensor, hits: Tensor, terms: np.ndarray) -> np.ndarray:
    each = torch.stack([losses, hits.float()]).cpu().numpy()
    return np.stack([*(np.bincount(owners(terms), values, len(terms)) for values in each), terms], axis=1)


def perplexity(loss: float) -> float:
    return math.exp(min(loss, _LARGEST_EXPONENT))


def token_scores(sums: np.ndarray) -> Scores:
    loss, hits, count = sums.sum(axis=0).tolist()
    if not count:
        return dict.fromkeys(("loss", "accuracy", "perplexity"))
    return {"loss": loss / count, "accuracy": hits / count, "perplexity": perplexity(loss / count)}
