"""A function for each command. Heavy modules are imported inside them, so that `import seqtune` is instant."""

from seqtune.api.models import Model, evaluate, load, predict
from seqtune.api.runs import Run, check, demo, train

__all__ = ["Model", "Run", "check", "demo", "evaluate", "load", "predict", "train"]
