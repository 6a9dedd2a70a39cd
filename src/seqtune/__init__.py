"""Fine-tune transformers on DNA, protein and text.

The names in `__all__` are the public interface. Everything else in the package may change.
"""

from seqtune.api import (
    Model,
    Run,
    check,
    demo,
    embed,
    evaluate,
    explain,
    export,
    import_record,
    inspect,
    load,
    predict,
    split,
    tokenizer,
    train,
    tune,
    variants,
    write_report,
)
from seqtune.errors import Interrupted, TrainingError, UserError
from seqtune.notices import DataWarning

__version__ = "0.1.0"

__all__ = [
    "DataWarning",
    "Interrupted",
    "Model",
    "Run",
    "TrainingError",
    "UserError",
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
