"""Integrated gradients, from the average of the alphabet's letters to the letters that are there."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqtune.data import strands
from seqtune.data.stitching import NOWHERE, Stitching
from seqtune.errors import UserError
from seqtune.infer import letters
from seqtune.infer.answers import Answers
from seqtune.infer.forward import Advance, map_rows
from seqtune.infer.predictor import Predictor
from seqtune.infer.readout import Readout
from seqtune.model.batch import PackedBatch

STEPS = 16
_NUDGE = 1e-4


def effects(readout: Readout, inputs: list[list[str]], before: np.ndarray, steps: int) -> list[list[np.ndarray]]:
    """For each input and row, each unit's share of the prediction's distance from that of the average letters."""
    if readout.pooling == "mutated":
        raise UserError("This model pools only mutated positions, which a gradient cannot see.", "Leave out --method.")
    names, predictor = [readout.names[column] for column in readout.columns(before)], readout.predictor
    turns = (False, True) if predictor.strands == "both" else (False,)
    found = []
    with predictor.console.counting("Following gradients", len(names) * len(turns) * len(predictor.members)) as advance:
        for member in predictor.members:
            for turned in turns:
                each = _of_model(
                    readout, member, strands.other_strand(inputs) if turned else inputs, names, steps, advance
                )
                found.append([[row[::-1] for row in rows] for rows in each] if turned else each)
    return [[np.mean(row, axis=0) for row in zip(*rows, strict=True)] for rows in zip(*found, strict=True)]


def _of_model(
    readout: Readout, model: Predictor, inputs: list[list[str]], names: list[str], steps: int, advance: Advance
) -> list[list[np.ndarray]]:
    encoded, network, alphabet = readout.encode(model, inputs, []), model.network, letters.alphabet_of(model)
    if any((tokens.lengths != encoded.full[:, which]).any() for which, tokens in enumerate(encoded.inputs)):
        raise UserError("A gradient cannot follow pairs that are longer than the model's limit.", "Leave out --method.")
    network.requires_grad_(False)
    blend = _Blend(model, alphabet)

    def by_token(rows: np.ndarray) -> np.ndarray:
        batch, stitching = PackedBatch.from_pack(encoded.pack(rows), model.runtime.device), Stitching(encoded, rows)
        total = np.zeros(len(batch.tokens))
        with torch.enable_grad(), network.backbone.words.register_forward_hook(blend):
            for step in range(steps):
                blend.share, blend.shares = (step + 0.5) / steps, []
                outputs = network(batch)
                shares = list(blend.shares)  # a long row's parts are run again for the backward pass
                slopes = _slopes(model, outputs.detach().cpu().double().numpy(), [names[row] for row in rows])
                gradients = torch.autograd.grad(outputs, shares, torch.from_numpy(slopes).to(outputs))
                total += _unpadded(gradients, batch.lengths)
        if not np.isfinite(total).all():
            raise model.not_finite()
        own = stitching.places != NOWHERE
        return letters.ragged(
            stitching.by_row(np.bincount(stitching.places[own], total[own], stitching.offsets[-1]) / steps)
        )

    found = map_rows(by_token, encoded, np.arange(len(names)), model.runtime, advance)
    halves = [np.split(row, kept[:-1]) for row, kept in zip(found, encoded.kept, strict=True)]
    return [
        [
            letters.by_unit(row[which], spans, text, alphabet, shared=True)
            for row, spans, text in zip(halves, model.spans(texts), texts, strict=True)
        ]
        for which, texts in enumerate(inputs)
    ]


class _Blend:
    """A hook on the table of words. Each token becomes `share` of itself, and for the rest the average token."""

    def __init__(self, model: Predictor, alphabet: str) -> None:
        tokenizer, words = model.tokenizer, model.network.backbone.words
        usual = tokenizer.ordinary_ids
        if tokenizer.by_letter:
            usual = tokenizer.encode([letters.substitutes(alphabet)], alphabet).ids
        device = model.runtime.device
        with torch.no_grad():
            self._average = words(torch.as_tensor(usual[usual < words.num_embeddings], device=device).long()).mean(
                dim=0
            )
        special = [token for role, token in tokenizer.special_ids.items() if role != "unk"]
        self._special = torch.tensor(special, dtype=torch.int64, device=device)
        self.share, self.shares = 1.0, list[Tensor]()

    def __call__(self, module: Any, arguments: tuple[Tensor, ...], embedded: Tensor) -> Tensor:
        [tokens] = arguments
        self.shares.append(torch.full(tokens.shape, self.share, device=tokens.device, requires_grad=True))
        blended = self._average + self.shares[-1][..., None] * (embedded - self._average)
        return torch.where(torch.isin(tokens, self._special)[..., None], embedded, blended)


def _slopes(model: Predictor, outputs: np.ndarray, names: list[str]) -> np.ndarray:
    """How each row's value changes with each output of the head. Differences serve every task and calibration."""
    card, slopes = model.trained, np.zeros_like(outputs)
    assert card.labels
    chosen = np.array(names)[:, None] == np.array(card.labels.names)

    def values(nudged: np.ndarray) -> np.ndarray:
        raw = model.task.predictions(torch.from_numpy(nudged))  # type: ignore[attr-defined]
        return (Answers(card, raw).values * chosen).sum(axis=1)

    for column, nudge in enumerate(np.eye(outputs.shape[1]) * _NUDGE):
        slopes[:, column] = (values(outputs + nudge) - values(outputs - nudge)) / (2 * _NUDGE)
    return slopes


def _unpadded(gradients: tuple[Tensor, ...], lengths: np.ndarray) -> np.ndarray:
    """A Transformers model looks its words up in padded rows."""
    arrays = [gradient.float().cpu().numpy() for gradient in gradients]
    if arrays[0].ndim == 1:
        return np.concatenate(arrays)
    rows = (row for array in arrays for row in array)
    return np.concatenate([row[:length] for row, length in zip(rows, lengths, strict=True)])
