"""Simulate clustered test sets, and count how often a 95% interval holds the true score and the paired test errs.

Rows of a cluster share half the variance of their label and of the model's error. Cluster sizes are geometric, with a
mean of 5. The true score is that of 20,000 clusters.
"""

import argparse
from collections import Counter
from types import SimpleNamespace

import numpy as np
from scipy.special import expit, softmax

from seqtune.verdict import intervals
from seqtune.verdict.scoring import Predictions

# Each task, and the metric of its paired test.
TASKS = {"regression": "spearman", "classification": "mcc", "multilabel": "mcc", "seq2seq": "token_error_rate"}


def simulate(task: str, clusters: int, rng: np.random.Generator) -> tuple[Predictions, Predictions, np.ndarray]:
    """Two models that are equally good, and each row's cluster."""
    groups = np.repeat(np.arange(clusters), rng.geometric(0.2, clusters))
    width = 1 if task in ("regression", "seq2seq") else 3

    def noise() -> np.ndarray:
        return (rng.normal(size=(clusters, width))[groups] + rng.normal(size=(len(groups), width))) / np.sqrt(2)

    signal = noise()
    guesses = [signal + noise(), signal + noise()]
    if task == "regression":
        truth, outputs = signal, [guess / 2 for guess in guesses]
    elif task == "classification":
        truth, outputs = signal.argmax(axis=1)[:, None].astype(float), [softmax(guess, axis=1) for guess in guesses]
    elif task == "multilabel":
        truth, outputs = (signal > 0.5).astype(float), [expit(guess - 1) for guess in guesses]
    else:
        words = rng.integers(100, size=(len(groups), 8))
        wrong = [rng.random(words.shape) < expit(1.5 * guess - 2) for guess in guesses]
        truth, *outputs = ([" ".join(map(str, row)) for row in each] for each in (words, *(words + w for w in wrong)))
    names = SimpleNamespace(names=["a", "b", "c"][:width])
    first, second = (Predictions.of(task, names, truth, each, None) for each in outputs)
    return first, second, groups


def measure(task: str, clusters: int, trials: int, true: dict[str, float]) -> dict[str, tuple[float, float, float]]:
    """For each metric: coverage by clusters, coverage by rows, and how often the first model is said to differ."""
    rng, counts = np.random.default_rng(clusters), Counter()
    for trial in range(trials):
        first, second, groups = simulate(task, clusters, rng)
        for unit, numbers in {"clusters": groups, "rows": np.arange(len(groups))}.items():
            for metric, interval in intervals.intervals_of(first, numbers, trial).items():
                counts[metric, unit] += bool(interval and interval[0] <= true[metric] <= interval[1])
        counts["differs"] += (intervals.difference(first, second, TASKS[task], groups, trial).p or 0) < 0.05
    return {m: tuple(counts[key] / trials for key in ((m, "clusters"), (m, "rows"), "differs")) for m in true}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", action="append", choices=TASKS, help="default: all")
    parser.add_argument("--clusters", type=int, nargs="+", default=[10, 30, 100])
    parser.add_argument("--trials", type=int, default=200)
    arguments = parser.parse_args()
    print("| Task | Clusters | Covered, by clusters | By rows | Equal models differ | Each metric, by clusters |")
    print("|---" * 6 + "|")
    for task in arguments.task or TASKS:
        true = simulate(task, 20_000, np.random.default_rng(0))[0].scores()
        for clusters in arguments.clusters:
            found = measure(task, clusters, arguments.trials, true)
            by_clusters, by_rows, differs = zip(*found.values(), strict=True)
            spans = [f"{min(shares):.0%} to {max(shares):.0%}" for shares in (by_clusters, by_rows)]
            each = ", ".join(f"{metric} {share:.0%}" for metric, share in zip(found, by_clusters, strict=True))
            print(f"| {task} | {clusters} | {' | '.join(spans)} | {differs[0]:.1%} | {each} |", flush=True)


if __name__ == "__main__":
    main()
