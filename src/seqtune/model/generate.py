"""Greedy and beam decoding. Both choose what Transformers chooses."""

import numpy as np
import torch

from seqtune.model.backbones.base import Backbone, Decoding
from seqtune.model.batch import PackedBatch
from seqtune.model.linear import fixed_weights


def generate(
    backbone: Backbone, batch: PackedBatch, *, max_tokens: int, beams: int = 1, length_penalty: float = 1.0
) -> list[list[int]]:
    """The new tokens for each source or prompt, without the end token. A prompt that fills the model gets none."""
    if not batch.lengths.all():
        raise ValueError("Every source or prompt needs at least one token.")
    budgets = np.full(len(batch.lengths), max_tokens)
    if backbone.position_limit is not None:
        budgets = np.minimum(budgets, backbone.position_limit - (batch.lengths if backbone.kind == "causal" else 0))
    if not (budgets > 0).any():
        return [[] for _ in budgets]
    modes = {module: module.training for module in backbone.modules()}
    try:
        with torch.no_grad(), fixed_weights():
            decoding = backbone.eval().start_decoding(batch)
            if beams == 1:
                return _greedy(decoding, budgets, backbone.end_id)
            return _beam_search(decoding, budgets, backbone.end_id, beams, length_penalty)
    finally:
        for module, training in modes.items():
            module.training = training


def _greedy(decoding: Decoding, budgets: np.ndarray, end: int | None) -> list[list[int]]:
    outputs: list[list[int]] = [[] for _ in budgets]
    sources = list(range(len(budgets)))
    while True:
        tokens, going = decoding.logits.argmax(-1), []
        for row, (source, token) in enumerate(zip(sources, tokens.tolist(), strict=True)):
            if token != end and budgets[source] > 0:
                outputs[source].append(token)
                if len(outputs[source]) < budgets[source]:
                    going.append(row)
        if not going:
            return outputs
        sources = [sources[row] for row in going]
        decoding.advance(np.array(going), tokens[going], 1)


class _Search:
    """The beams of one source."""

    def __init__(self, beams: int, budget: int, end: int | None, length_penalty: float) -> None:
        self.beams, self.budget, self.end, self.length_penalty = beams, budget, end, length_penalty
        self.running: list[list[int]] = [[]]
        self.finished: list[tuple[float, list[int]]] = []  # the best first

    def extend(self, candidates: list[tuple[float, int, int]]) -> list[tuple[float, int, int]]:
        """Take (log-probability, beam, token), the best first, and return those that go on: none once it is over."""
        length = len(self.running[0]) + 1
        if length > self.budget:
            return []
        divisor, going = length**self.length_penalty, []
        for rank, (score, beam, token) in enumerate(candidates):
            if token != self.end and length < self.budget:
                going.append((score, beam, token))
            elif rank < self.beams:
                self.finished.append((score / divisor, self.running[beam] + ([] if token == self.end else [token])))
        self.finished = sorted(self.finished, key=lambda found: -found[0])[: self.beams]
        if not going or (len(self.finished) == self.beams and going[0][0] / divisor <= self.finished[-1][0]):
            return []
        # A vocabulary smaller than the beam leaves places over, which are filled with beams that cannot win.
        going = (going + [(-np.inf, *going[0][1:])] * self.beams)[: self.beams]
        self.running = [[*self.running[beam], token] for _, beam, token in going]
        return going


def _beam_search(
    decoding: Decoding, budgets: np.ndarray, end: int | None, beams: int, length_penalty: float
) -> list[list[int]]:
    searches = [_Search(beams, budget, end, length_penalty) for budget in budgets.tolist()]
    active, device = searches, decoding.logits.device
    scores = torch.zeros(len(active), device=device)
    while True:
        vocabulary, rows_each = decoding.logits.shape[1], len(scores) // len(active)
        totals = (decoding.logits.float().log_softmax(-1) + scores[:, None]).view(len(active), -1)
        # Twice the beam leaves enough to go on with, even if every beam may end here.
        best, places = (part.tolist() for part in totals.topk(min(2 * beams, totals.shape[1])))
        going, still_active = [], []
        for number, search in enumerate(active):
            ranked = zip(best[number], places[number], strict=True)
            if chosen := search.extend([(score, *divmod(place, vocabulary)) for score, place in ranked]):
                going += [(score, number * rows_each + beam, token) for score, beam, token in chosen]
                still_active.append(search)
        if not going:
            return [search.finished[0][1] if search.finished else [] for search in searches]
        new_scores, rows, tokens = zip(*going, strict=True)
        active, scores = still_active, torch.tensor(new_scores, device=device)
        decoding.advance(np.array(rows), torch.tensor(tokens, device=device), beams)
