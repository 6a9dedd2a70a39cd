"""Whether `explain` finds a planted motif: python benchmarks/motif.py

Random DNA, half of it with one 8-base motif at a random place. A model is trained with defaults, and explains new
positives. Time is CPU time.
"""

import argparse
import tempfile
import time

import numpy as np

import seqtune

MOTIF = "TGACGTCA"


def planted(random: np.random.Generator, count: int, length: int, motif: str) -> tuple[list[str], np.ndarray]:
    starts = random.integers(0, length - len(motif) + 1, count)
    rows = ["".join(row) for row in random.choice(list("ACGT"), (count, length))]
    return [row[:at] + motif + row[at + len(motif) :] for row, at in zip(rows, starts, strict=True)], starts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=100)
    parser.add_argument("--motif", default=MOTIF)
    parser.add_argument("--figure", help="draw each method's first rows to METHOD-FIGURE")
    arguments = parser.parse_args()
    random, length, motif = np.random.default_rng(0), arguments.length, arguments.motif
    rows = planted(random, 2000, length, motif)[0] + planted(random, 2000, length, "")[0]
    positives, starts = planted(random, 200, length, motif)
    with tempfile.TemporaryDirectory() as folder:
        data = {"sequence": rows, "label": [1] * 2000 + [0] * 2000}
        run = seqtune.train(data, target="label", baselines=False, out=f"{folder}/run", quiet=True)
        print(f"Test accuracy {run.metrics['test']['accuracy']:.3f}\n")
        print("| Method | Largest effect inside the motif | Seconds |\n|---|---|---|")
        for method in ("mutagenesis", "gradient"):
            start = time.process_time()
            found = seqtune.explain(run.path, positives, method=method, quiet=True)["effects"]
            took = time.process_time() - start
            peaks = np.abs([row["effect"] for row in found]).reshape(-1, length).argmax(axis=1) - starts
            print(f"| `{method}` | {np.mean((peaks >= 0) & (peaks < len(motif))):.1%} | {took:.1f} |", flush=True)
            if arguments.figure:
                figure = f"{method}-{arguments.figure}"
                seqtune.explain(run.path, positives[:2], method=method, figure=figure, quiet=True)


if __name__ == "__main__":
    main()
