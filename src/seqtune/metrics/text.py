"""Scores of generated text. Each is a function of counts summed over rows, so a row is read only once."""

from collections.abc import Sequence

import numpy as np

from seqtune.metrics.weighted import Draws, Scorer, ratio


def texts(truth: Sequence[str], predicted: Sequence[str]) -> Scorer:
    """Tokens are words, or letters if no reference has a space in it, as with DNA and proteins."""
    from sacrebleu.metrics.bleu import BLEU
    from sacrebleu.metrics.chrf import CHRF

    spaced = any(len(text.split(maxsplit=1)) > 1 for text in truth)
    counts = []
    for pair in zip(truth, predicted, strict=True):
        wanted, given = (text.split() if spaced else list("".join(text.split())) for text in pair)
        counts.append((1, wanted == given, edit_distance(wanted, given), len(wanted)))
    edits = np.array(counts, dtype=np.float64)
    # `force` silences advice about text that looks tokenized already.
    corpus = {"bleu": BLEU(tokenize="13a" if spaced else "char", force=True), "chrf": CHRF()}
    # These two methods are how sacrebleu's own bootstrap reaches the counts of each row.
    matches = {
        name: np.array(metric._extract_corpus_statistics(list(predicted), [list(truth)]), dtype=np.float64)
        for name, metric in corpus.items()
    }

    def score(weights: np.ndarray) -> Draws:
        rows, exact, errors, tokens = (weights @ edits).T
        draws = {"exact_match": ratio(exact, rows), "token_error_rate": ratio(errors, tokens)}
        for name, metric in corpus.items():
            sums = (weights @ matches[name]).astype(np.int64).tolist()
            draws[name] = np.minimum([metric._compute_score_from_stats(each).score for each in sums], 100)
        return draws

    return score


def edit_distance(first: Sequence[str], second: Sequence[str]) -> int:
    """Insertions, deletions and substitutions, by Myers' method, which holds a column of the table in two integers."""
    places: dict[str, int] = {}
    for place, token in enumerate(first):
        places[token] = places.get(token, 0) | 1 << place
    column = (1 << len(first)) - 1
    rises, falls = column, 0  # the cells that are one more, and one less, than the cell above
    for token in second:
        equal = places.get(token, 0) | falls
        free = (((equal & rises) + rises) ^ rises) | equal
        grew, shrank = (falls | ~(free | rises)) << 1 | 1, (rises & free) << 1
        rises, falls = (shrank | ~(free | grew)) & column, grew & free & column
    return len(second) + rises.bit_count() - falls.bit_count()
