"""Train with default settings on public data sets, and print each test score beside the published one."""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import machine
from public_data import ready_split, uniprot_origin

import seqtune


@dataclass(frozen=True)
class Case:
    metric: str
    published: str
    arguments: Callable[[Path], dict[str, Any]]


def promoters(name: str) -> Callable[[Path], dict[str, Any]]:
    return lambda data: ready_split(data / name, "train", "dev", "test") | {"target": "label"}


def splice_sites(data: Path) -> dict[str, Any]:
    return {"data": data / "mpsa_splicing" / "mpsa_data.csv.gz", "target": "y", "split": "column:set"}


def sentence_pairs(data: Path) -> dict[str, Any]:
    files = ready_split(data / "stsb", "stsb-en-train", "stsb-en-dev", "stsb-en-test")
    return files | {"input": [1, 2], "target": 3, "model": "google/bert_uncased_L-2_H-128_A-2"}


def protein_origin(data: Path) -> dict[str, Any]:
    short_run = {"epochs": 1, "max_length": 256, "long": "truncate"}
    return {"data": uniprot_origin(data), "target": "label", "split": "column:split", **short_run}


CASES = {
    "mpsa_splicing": Case("pearson", "0.826", splice_sites),
    "gue_prom_300_tata": Case("mcc", "0.716", promoters("gue_prom_300_tata")),
    "gue_prom_core_all": Case("mcc", "0.694", promoters("gue_prom_core_all")),
    "stsb": Case("spearman", "0.736", sentence_pairs),
    "uniprot_origin": Case("accuracy", "none", protein_origin),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds a folder for each data set")
    parser.add_argument("--case", action="append", choices=CASES, help="default: all")
    parser.add_argument("--seeds", type=int, default=1, help="how many, from 0, which is the default seed")
    parser.add_argument("--precision", default="auto")
    arguments = parser.parse_args()
    print(f"{machine.describe()}\n\n| Data | Metric | Test score by seed | Published | Precision | Time, s |")
    print("|---" * 6 + "|", flush=True)
    for name in arguments.case or CASES:
        case = CASES[name]
        settings = case.arguments(arguments.data) | {"precision": arguments.precision, "quiet": True}
        with tempfile.TemporaryDirectory() as folder:
            runs = [seqtune.train(**settings, seed=seed, out=f"{folder}/{seed}") for seed in range(arguments.seeds)]
        scores = ", ".join(f"{run.metrics['test'][case.metric]:.3f}" for run in runs)
        seconds = median(run.result["seconds"]["total"] for run in runs)
        cells = [f"`{name}`", case.metric, scores, case.published, runs[0].result["precision"], f"{seconds:.0f}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
