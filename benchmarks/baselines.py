"""Fit the baselines on public data sets, and print each test score beside a scikit-learn one, with the CPU time."""

import argparse
import gzip
import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from public_data import ready_split, uniprot_origin

from seqtune import registry, splits
from seqtune.data.readers import read_table
from seqtune.data.readers.memory import from_memory
from seqtune.dataset import Dataset, load_dataset
from seqtune.recipe import compose
from seqtune.verdict import judge
from seqtune.verdict.scoring import truth_of

Arguments = Callable[[Path], dict[str, Any]]


@dataclass(frozen=True)
class Case:
    arguments: Arguments  # from the data set's folder
    references: dict[str, float]  # by "baseline metric"


def files(*starts: str, **flags: Any) -> Arguments:
    return lambda folder: ready_split(folder, *starts) | flags


def one_file(name: str, **flags: Any) -> Arguments:
    return lambda folder: {"data": folder / name, **flags}


def gb1(folder: Path) -> dict[str, Any]:
    table = read_table(str(folder / "three_vs_rest.csv.gz"))
    parts = zip(table.text("set"), table.text("validation"), strict=True)
    columns = {name: table.text(name) for name in ("sequence", "target")}
    columns["set"] = ["valid" if held == "True" else part for part, held in parts]
    return {"data": columns, "target": "target", "split": "column:set"}


def proteins(folder: Path) -> dict[str, Any]:
    return {"data": uniprot_origin(folder.parent), "target": "label", "split": "column:split"}


def conala(folder: Path) -> dict[str, Any]:
    train = json.loads(gzip.decompress((folder / "conala-train.json.gz").read_bytes()))
    test = json.loads((folder / "conala-test.json").read_bytes())
    columns = {
        "intent": [row["rewritten_intent"] or row["intent"] for row in train + test],
        "snippet": [row["snippet"] for row in train + test],
        "set": ["train"] * len(train) + ["test"] * len(test),
    }
    return {"data": columns, "input": "intent", "target": "snippet", "split": "column:set", "task": "seq2seq"}


CASES = {
    "mpsa_splicing": Case(
        one_file("mpsa_data.csv.gz", target="y", split="column:set"),
        {"kmer pearson": 0.738, "kmer r2": 0.543, "kmer spearman": 0.330},
    ),
    "aparent_clinvar_snv": Case(
        files(*splits.NAMES, input=["wt_seq", "master_seq"], target="delta_logodds_true"),
        {"kmer pearson": 0.485, "kmer spearman": 0.199},
    ),
    "optimus_5utr": Case(
        files(*splits.NAMES, input="utr", target="rl"),
        {"kmer spearman": 0.408, "onehot spearman": 0.492, "onehot pearson": 0.489},
    ),
    "gue_prom_300_tata": Case(
        files("train", "dev", "test", target="label"),
        {"kmer mcc": 0.429, "kmer accuracy": 0.715, "onehot mcc": 0.664, "onehot accuracy": 0.832},
    ),
    "gue_prom_core_all": Case(files("train", "dev", "test", target="label"), {"kmer mcc": 0.58, "kmer accuracy": 0.79}),
    "uniprot_origin": Case(proteins, {"kmer accuracy": 0.724, "kmer f1_macro": 0.715, "constant accuracy": 0.408}),
    "flip_gb1": Case(gb1, {"kmer spearman": 0.760, "onehot spearman": 0.750}),
    "amyloid_dms": Case(
        one_file("amyloid_data.csv.gz", input="x", target="y", split="column:set"),
        {"kmer spearman": 0.861, "onehot spearman": 0.878, "onehot r2": 0.747},
    ),
    "stsb": Case(
        files("stsb-en-train", "stsb-en-dev", "stsb-en-test", input=[1, 2], target=3),
        {"kmer spearman": 0.703, "kmer pearson": 0.719},
    ),
    "cmudict_g2p": Case(
        files(*splits.NAMES, input="word", target="phonemes", task="seq2seq"),
        {"nearest token_error_rate": 0.492, "nearest exact_match": 0.019},
    ),
    "conala": Case(conala, {"nearest bleu": 14.2}),
}


def read(arguments: dict[str, Any]) -> Dataset:
    flags = {name: str(value) if isinstance(value, Path) else value for name, value in arguments.items()}
    data = flags.pop("data")
    in_memory = {"train": from_memory(data)} if isinstance(data, dict) else {}
    return load_dataset(compose(None, ["<data>" if in_memory else data], flags, {}), in_memory)


def true_outputs(dataset: Dataset, part: int) -> np.ndarray:
    """Stands in for a model, so that the time includes its intervals and the comparison."""
    truth = truth_of(dataset)[dataset.rows(part)]
    return (
        np.eye(dataset.label_map.width)[truth[:, 0].astype(int)] if dataset.recipe.task == "classification" else truth
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds a folder for each data set")
    parser.add_argument("--case", action="append", choices=CASES, help="default: all")
    arguments = parser.parse_args()
    print("| Data | Baseline | Metric | seqtune | Reference | CPU, s |\n" + "|---" * 6 + "|")
    for name in arguments.case or CASES:
        dataset = read(CASES[name].arguments(arguments.data / name))
        outputs = {splits.NAMES[part]: true_outputs(dataset, part) for part in (splits.VALID, splits.TEST)}
        metric, start = registry.TASKS[str(dataset.recipe.task)].default_metric, time.process_time()
        verdict = judge(dataset, outputs, metric=metric, calibration=None, baselines=True, seed=0)
        seconds = time.process_time() - start
        for key, reference in CASES[name].references.items():
            baseline, metric = key.split()
            score = verdict.baselines[baseline]["test"][metric]
            cells = [
                f"`{name}`",
                verdict.methods[baseline],
                metric,
                f"{score:.3f}",
                f"{reference:.3f}",
                f"{seconds:.1f}",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
