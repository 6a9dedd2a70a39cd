"""Write one sequence from another. With no targets, restore the spans that were cut out of plain text."""

from typing import Any

import numpy as np
import torch

from seqtune import seeds
from seqtune.data.examples import Examples, Translations
from seqtune.data.windows import Pack
from seqtune.model.backbones import Backbone
from seqtune.model.batch import PackedBatch, places
from seqtune.model.network import Network
from seqtune.tasks.base import Batch, Call
from seqtune.tasks.language import TOKENS, LanguageTask


class Seq2Seq(LanguageTask):
    generates = True

    def build(self, backbone: Backbone, generator: Backbone | None) -> Network:
        self._start = backbone.start_id or 0
        return super().build(backbone, generator)

    def batch(self, examples: Examples, rows: np.ndarray, step: int, device: torch.device) -> Batch:
        encoded = examples.encoded
        if isinstance(encoded, Translations):
            source, target = encoded.pack(rows), encoded.targets.pack(rows)
        else:
            source, target = self._corrupt(encoded.pack(rows), rows, step)
        shifted = np.where(places(target.lengths) == 0, self._start, np.roll(target.tokens, 1))
        inputs = PackedBatch.from_pack(source, device)
        decoder_inputs = PackedBatch.from_pack(_pack([shifted], target.lengths), device)
        return Batch((inputs, decoder_inputs), inputs.index(target.tokens), {TOKENS: len(shifted)}, target.lengths)

    def predict(self, network: Call, batch: PackedBatch) -> np.ndarray:
        return np.array([text.strip() for text in self.write(network, batch)], dtype=object)

    def _corrupt(self, pack: Pack, rows: np.ndarray, step: int) -> tuple[Pack, Pack]:
        objective, end = self.recipe.objective, [self.tokenizer.special_ids["eos"]]
        sources, targets = [], []
        for row, block in zip(rows.tolist(), np.split(pack.tokens, np.cumsum(pack.lengths)[:-1]), strict=True):
            random = seeds.generator(self.recipe.seed, "spans", step, row)
            plain = block[:-1] if block[-1] == end[0] and len(block) > 1 else block
            source, target = corrupt_spans(
                plain, objective.mask_rate, objective.span_length, self.tokenizer.sentinel_ids, random
            )
            sources.append(np.concatenate([source, end]))
            targets.append(np.concatenate([target, end]))
        return _pack(sources), _pack(targets)


def corrupt_spans(
    tokens: np.ndarray, rate: float, span_length: float, sentinels: list[int], random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The tokens with a sentinel in place of each span; and each sentinel, followed by its span."""
    hidden = min(max(1, round(len(tokens) * rate)), max(1, len(tokens) - 1))
    spans = max(1, min(round(hidden / span_length), len(tokens) - hidden, len(sentinels)))
    lengths = _divide(hidden, spans, random)
    # The gaps between spans are never empty. Those before the first and after the last may be.
    gaps = _divide(len(tokens) - hidden + 2, spans + 1, random)
    gaps[0] -= 1
    source, target, place = list[Any](), list[Any](), 0
    for sentinel, gap, length in zip(sentinels, gaps.tolist(), lengths.tolist(), strict=False):
        source += [tokens[place : place + gap], [sentinel]]
        target += [[sentinel], tokens[place + gap : place + gap + length]]
        place += gap + length
    return np.concatenate([*source, tokens[place:]]), np.concatenate(target)


def _divide(total: int, parts: int, random: np.random.Generator) -> np.ndarray:
    """Random positive numbers with this sum."""
    return np.diff([0, *np.sort(random.permutation(total - 1)[: parts - 1] + 1), total])


def _pack(pieces: list[np.ndarray], lengths: np.ndarray | None = None) -> Pack:
    tokens = np.concatenate(pieces).astype(np.int64)
    lengths = np.array([len(piece) for piece in pieces]) if lengths is None else lengths
    return Pack(tokens, np.zeros_like(tokens), np.zeros(len(tokens), dtype=bool), lengths, np.ones_like(lengths))
