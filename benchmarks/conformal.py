"""How many held-out true values the intervals of `predict` hold, on public data."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import seqtune
from seqtune.data.readers import read_table

FILES = {"mpsa_splicing": "mpsa_data.csv.gz", "amyloid_dms": "amyloid_data.csv.gz"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of public data sets")
    parser.add_argument("--steps", type=int, default=300)
    arguments = parser.parse_args()
    print("| Data | Test rows | Pearson | Asked | Covered | Width | Covered, highest tenth of predictions |")
    print("|---|---|---|---|---|---|---|")
    for name, file in FILES.items():
        path = arguments.data / name / file
        table = read_table(str(path))
        tested = np.array(table.text("set")) == "test"
        sequences, truth = np.array(table.text("x"))[tested], np.array(table.text("y"), dtype=float)[tested]
        with tempfile.TemporaryDirectory() as folder:
            flags = {"input": "x", "target": "y", "split": "column:set", "model": "scratch:tiny", "baselines": False}
            run = seqtune.train(path, steps=arguments.steps, out=folder, quiet=True, **flags)
            for coverage in (0.8, 0.9, 0.95):
                rows = seqtune.predict(run, sequences, coverage=coverage, similarity=False, quiet=True)["predictions"]
                lower, upper = (np.array([row[end] for row in rows]) for end in ("lower", "upper"))
                covered, highest = (lower <= truth) & (truth <= upper), upper >= np.quantile(upper, 0.9)
                print(
                    f"| `{name}` | {len(truth):,} | {run.metrics['test']['pearson']:.2f} | {coverage:.0%} | "
                    f"{covered.mean():.1%} | {np.mean(upper - lower):.2f} | {covered[highest].mean():.0%} |"
                )


if __name__ == "__main__":
    main()
