"""A function for each command. Heavy modules are imported inside them, so that `import seqtune` is instant."""

from seqtune.api.embedding import embed
from seqtune.api.explaining import explain
from seqtune.api.exporting import export
from seqtune.api.models import Model, load
from seqtune.api.mutants import variants
from seqtune.api.predicting import evaluate, predict
from seqtune.api.records import import_record, inspect
from seqtune.api.reports import write_report
from seqtune.api.runs import Run, check, demo, train, tune
from seqtune.api.splitting import split
from seqtune.api.tokenizers import tokenizer

__all__ = [
    "Model",
    "Run",
    "check",
    "demo",
    "embed",
    "evaluate",
    "explain",
    "export",
    "import_record",
    "inspect",
    "load",
    "predict",
    "split",
    "tokenizer",
    "train",
    "tune",
    "variants",
    "write_report",
]
