"""Names of tasks, backbones and file formats, and where their code lives. Nothing is imported until it is needed."""

from dataclasses import dataclass
from importlib import import_module
from typing import Any


@dataclass(frozen=True)
class TaskEntry:
    task: str
    labels: str
    metrics: tuple[str, ...]
    default_metric: str


_CLASS_METRICS = ("accuracy", "mcc", "f1_macro", "auroc", "auprc")

TASKS = {
    "regression": TaskEntry(
        task="seqtune.tasks.regression:Regression",
        labels="seqtune.data.labels.numbers:Numbers",
        metrics=("pearson", "spearman", "pearson_r2", "r2", "mse", "mae"),
        default_metric="pearson",
    ),
    "classification": TaskEntry(
        task="seqtune.tasks.classification:Classification",
        labels="seqtune.data.labels.classes:Classes",
        metrics=_CLASS_METRICS,
        default_metric="mcc",
    ),
    "multilabel": TaskEntry(
        task="seqtune.tasks.multilabel:Multilabel",
        labels="seqtune.data.labels.tags:Tags",
        metrics=_CLASS_METRICS,
        default_metric="auprc",
    ),
}

# Keyed by `model_type` in a model's config.json.
BACKBONES = {
    "bert": "seqtune.model.backbones.bert:Bert",
    "roberta": "seqtune.model.backbones.bert:Roberta",
    "xlm-roberta": "seqtune.model.backbones.bert:Roberta",
    "esm": "seqtune.model.backbones.esm:Esm",
    "seqtune-scratch": "seqtune.model.backbones.scratch:Scratch",
}

READERS = {
    "delimited": "seqtune.data.readers.delimited:read",
    "jsonl": "seqtune.data.readers.jsonl:read",
    "fasta": "seqtune.data.readers.fasta:read",
}

EXTENSIONS = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), "delimited"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl"),
    **dict.fromkeys((".fasta", ".fa", ".fas", ".faa", ".fna", ".ffn", ".pep"), "fasta"),
}


def resolve(reference: str) -> Any:
    module, _, name = reference.partition(":")
    return getattr(import_module(module), name)
