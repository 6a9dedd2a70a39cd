"""ELECTRA: a small generator fills in hidden tokens, and the backbone learns to tell which it replaced."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from seqtune.data.examples import Examples
from seqtune.errors import UserError
from seqtune.model.backbones import Backbone
from seqtune.model.batch import PackedBatch
from seqtune.model.heads import discriminator_head
from seqtune.model.network import Network
from seqtune.runtime.device import to_device
from seqtune.tasks.base import Batch, Evaluation
from seqtune.tasks.language import TOKENS, row_sums, token_scores
from seqtune.tasks.masked import MaskedLanguageModel

_REPLACED = "replaced"


class ElectraPair(Network):
    head: nn.Module
    generator: Backbone

    def forward(self, masked: PackedBatch, chosen: Tensor, originals: Tensor, draws: Tensor) -> tuple[Tensor, ...]:
        """The generator's logits; then for every token the discriminator's logit, and whether it was replaced."""
        logits = self.generator.token_logits(masked, chosen)
        with torch.no_grad():
            cumulative = logits.float().softmax(dim=1).cumsum(dim=1)
            samples = torch.searchsorted(cumulative, draws[:, None])[:, 0].clamp(max=logits.shape[1] - 1)
        replaced = torch.zeros_like(masked.special).index_put((chosen,), samples != originals)
        states = self.backbone(replace(masked, tokens=masked.tokens.index_put((chosen,), samples)))
        return logits, self.head(states)[:, 0].to(torch.float32, copy=True), replaced  # FSDP takes no view


class Electra(MaskedLanguageModel):
    """`loss` is the weighted total, `accuracy` the discriminator's, and `perplexity` the generator's."""

    language_head = False

    def build(self, backbone: Backbone, generator: Backbone | None) -> Network:
        assert generator is not None
        if self.recipe.objective.tie_embeddings:
            if generator.words.weight.shape != backbone.words.weight.shape:
                problem = "ELECTRA's generator and discriminator have word embeddings of different shapes."
                raise UserError(problem, "Give them one width, or add --set objective.tie_embeddings=false.")
            generator.words.weight = backbone.words.weight
        return ElectraPair(backbone, discriminator_head(backbone), generator)

    def batch(self, examples: Examples, rows: np.ndarray, step: int, device: torch.device) -> Batch:
        pack = examples.encoded.pack(rows)
        chosen, terms, draw = self.choose(pack, rows, step)
        tokens = pack.tokens.astype(np.int64)
        tokens[chosen] = self.tokenizer.special_ids["mask"]
        masked = PackedBatch.from_pack(replace(pack, tokens=tokens), device)
        originals = masked.index(pack.tokens[chosen])
        draws = to_device(draw("sample"), device, torch.float32)
        counts = {TOKENS: float(len(chosen)), _REPLACED: float(len(tokens))}
        return Batch((masked, masked.index(chosen), originals, draws), originals, counts, terms)

    def loss_sums(self, outputs: Any, batch: Batch) -> dict[str, Tensor]:
        logits, verdicts, replaced = outputs
        loss = functional.binary_cross_entropy_with_logits(verdicts, replaced.float(), reduction="sum")
        return super().loss_sums(logits, batch) | {_REPLACED: self.recipe.objective.discriminator_weight * loss}

    def assess(self, outputs: Any, batch: Batch) -> np.ndarray:
        logits, verdicts, replaced = outputs
        losses = functional.binary_cross_entropy_with_logits(verdicts, replaced.float(), reduction="none")
        judged = row_sums(losses, (verdicts > 0) == replaced, batch.inputs[0].lengths)
        return np.hstack([super().assess(logits, batch), judged])

    def evaluate(self, assessed: np.ndarray, examples: Examples, rows: np.ndarray) -> Evaluation:
        if not np.isfinite(assessed).all():
            return Evaluation(assessed, None)
        generator, discriminator = token_scores(assessed[:, :3]), token_scores(assessed[:, 3:])
        weighted = self.recipe.objective.discriminator_weight * (discriminator["loss"] or 0.0)
        scores = {
            "loss": (generator["loss"] or 0.0) + weighted,
            "accuracy": discriminator["accuracy"],
            "perplexity": generator["perplexity"],
            "generator_loss": generator["loss"],
            "discriminator_loss": discriminator["loss"],
        }
        return Evaluation(assessed, scores)
