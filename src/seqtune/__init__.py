"""Fine-tune transformers on DNA, protein and text.

The names in `__all__` are the public interface. Everything else in the package may change.
"""

from seqtune.api import Model, Run, check, demo, evaluate, load, predict, train
from seqtune.errors import TrainingError, UserError
from seqtune.notices import DataWarning

__version__ = "0.1.0"

__all__ = [
    "DataWarning",
    "Model",
    "Run",
    "TrainingError",
    "UserError",
    "check",
    "demo",
    "evaluate",
    "load",
    "predict",
    "train",
]
