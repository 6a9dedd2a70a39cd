"""Simple models that a trained one should beat."""

from collections.abc import Callable

from seqtune.verdict.baselines import texts, whole, window
from seqtune.verdict.baselines.problem import Baseline, Problem

__all__ = ["Baseline", "Problem", "fit"]

_Makers = dict[str, Callable[[Problem], Baseline | None]]

_WHOLE: _Makers = {"constant": whole.constant, "kmer": whole.kmer, "onehot": whole.onehot}
# Each task's baselines, simplest first. One that does not suit the data gives None.
_BY_TASK: dict[str, _Makers] = {
    "regression": _WHOLE,
    "classification": _WHOLE,
    "multilabel": _WHOLE,
    "tokens": {"constant": window.constant, "window": window.window},
    "seq2seq": {"constant": texts.constant, "nearest": texts.nearest},
}


def fit(problem: Problem) -> dict[str, Baseline]:
    return {name: baseline for name, make in _BY_TASK[problem.task].items() if (baseline := make(problem))}
