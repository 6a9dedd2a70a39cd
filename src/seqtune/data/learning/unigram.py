"""Fit a unigram model by Viterbi EM, pruning a larger set of pieces.

The library's own trainer sums in the order of a hash map, so two runs on the same data give different tokenizers.
"""

import math
from collections import Counter
from collections.abc import Mapping

from tokenizers import models

_KEPT_EACH_ROUND = 0.8


def prune(pieces: list[str], words: Mapping[str, int], size: int) -> list[tuple[str, float]]:
    """At most `size` of the pieces with their log probabilities, likeliest first. Single letters always stay."""
    counts = _uses(dict.fromkeys(pieces, -1.0), words)  # equal scores cut each word into the fewest pieces
    while True:
        counts = _uses(_scores(pieces, counts), words)
        scores = _scores(pieces, counts)
        if len(pieces) <= size:
            return sorted(scores.items(), key=lambda item: (-item[1], item[0]))
        # What the data's log likelihood would lose if a piece had to be spelled with others.
        loss = {p: counts[p] * (scores[p] - _best_without(p, scores)) if len(p) > 1 else math.inf for p in pieces}
        pieces = sorted(pieces, key=lambda p: (-loss[p], p))[: max(size, int(_KEPT_EACH_ROUND * len(pieces)))]


def _uses(scores: Mapping[str, float], words: Mapping[str, int]) -> Counter[str]:
    model = models.Unigram([("", 0.0), *scores.items()], 0)
    counts = Counter[str]()
    for word, count in words.items():
        for token in model.tokenize(word):
            counts[token.value] += count
    return counts


def _scores(pieces: list[str], counts: Counter[str]) -> dict[str, float]:
    total = sum(counts[piece] + 0.5 for piece in pieces)
    # Rounded, so that a score is the same after being written as JSON and read again.
    return {piece: round(math.log((counts[piece] + 0.5) / total), 6) for piece in pieces}


def _best_without(piece: str, scores: Mapping[str, float]) -> float:
    best = [0.0]
    for end in range(1, len(piece) + 1):
        starts = range(int(end == len(piece)), end)
        best.append(max(best[start] + scores.get(piece[start:end], -math.inf) for start in starts))
    return best[-1]
