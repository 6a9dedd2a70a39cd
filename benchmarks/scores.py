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
from seqtune.data.readers import read_table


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


def gb1_fitness(data: Path) -> dict[str, Any]:
    path = data / "flip_gb1" / "three_vs_rest.csv.gz"
    return {"data": path, "input": "sequence", "target": "target", "split": "column:set", "epochs": 5}


def amyloid_nucleation(data: Path) -> dict[str, Any]:
    return {"data": data / "amyloid_dms" / "amyloid_data.csv.gz", "input": "x", "target": "y", "split": "column:set"}


def secondary_structure(data: Path) -> dict[str, Any]:
    """The first 2,000 training chains, and all those for validation and test."""
    folder = data / "flip_secondary_structure"
    sequences, labels = (read_table(str(folder / f"{name}.fasta.gz")) for name in ("sequences", "sampled"))
    by_name, names = dict(zip(sequences.text("id"), sequences.text("sequence"), strict=True)), labels.text("id")
    parts = [
        "test" if "SET=test" in header else "valid" if "VALIDATION=True" in header else "train"
        for header in labels.text("header")
    ]
    left_out = set([row for row, part in enumerate(parts) if part == "train"][2000:])
    rows = [row for row in range(len(names)) if row not in left_out]
    columns = {"id": names, "sequence": [by_name[name] for name in names], "set": parts}
    table = {name: [column[row] for row in rows] for name, column in columns.items()}
    files = {"labels": folder / "sampled.fasta.gz", "mask": folder / "mask.fasta.gz"}
    return {"data": table, "id": "id", "input": "sequence", "split": "column:set", "method": "frozen", **files}


def pronunciation(data: Path) -> dict[str, Any]:
    files = ready_split(data / "cmudict_g2p", "train", "valid", "test")
    return files | {"input": "word", "target": "phonemes", "model": "scratch:tiny"}


CASES = {
    "mpsa_splicing": Case("pearson", "0.826", splice_sites),
    "gue_prom_300_tata": Case("mcc", "0.716", promoters("gue_prom_300_tata")),
    "gue_prom_core_all": Case("mcc", "0.694", promoters("gue_prom_core_all")),
    "stsb": Case("spearman", "0.736", sentence_pairs),
    "uniprot_origin": Case("accuracy", "none", protein_origin),
    "flip_gb1": Case("spearman", "0.883", gb1_fitness),
    "amyloid_dms": Case("spearman", "none", amyloid_nucleation),
    "flip_secondary_structure": Case("accuracy", "0.753", secondary_structure),
    "cmudict_g2p": Case("exact_match", "none", pronunciation),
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
