"""Each flag, declared once for all the commands that take it."""

from typing import Annotated, Any

import typer

_DATA, _MODEL, _TRAINING, _RUNTIME = "Data", "Model", "Training", "Hardware"
_SWITCH = " "  # in place of a value, for which the help would otherwise show <bool>


def _option(name: str, metavar: str, help: str, panel: str | None = None) -> Any:
    return typer.Option(name, metavar=metavar, help=help, rich_help_panel=panel, show_default=False)


Files = Annotated[
    list[str] | None,
    typer.Argument(metavar="FILE", help="CSV, TSV, JSON Lines or FASTA, gzipped or not.", show_default=False),
]
File = Annotated[str, typer.Argument(metavar="FILE", help="CSV, TSV, JSON Lines or FASTA, gzipped or not.")]
RunPath = Annotated[str, typer.Argument(metavar="RUN", help="A run folder.")]

Target = Annotated[
    list[str] | None,
    _option(
        "--target", "COL", "What to predict; repeat for several. For FASTA: header:KEY, header:last or file.", _DATA
    ),
]
Input = Annotated[
    list[str] | None,
    _option("--input", "COL", "The sequence or text column, by name or number from 1. Twice for a pair.", _DATA),
]
Id = Annotated[str | None, _option("--id", "COL", "A column of row names.", _DATA)]
Valid = Annotated[list[str] | None, _option("--valid", "FILE", "Ready-made validation rows.", _DATA)]
Test = Annotated[list[str] | None, _option("--test", "FILE", "Ready-made test rows.", _DATA)]
Split = Annotated[
    str | None, _option("--split", "HOW", "auto (default), random, group:COL, column:COL or none.", _DATA)
]
Header = Annotated[
    bool | None, _option("--header/--no-header", _SWITCH, "Whether the first line names the columns.", _DATA)
]
Alphabet = Annotated[str | None, _option("--alphabet", "NAME", "dna, rna, protein or text.", _DATA)]
MaxLength = Annotated[
    int | None, _option("--max-length", "N", "In tokens, special ones included. Default: what the model allows.", _DATA)
]
Long = Annotated[str | None, _option("--long", "HOW", "For longer input: window (default) or truncate.", _DATA)]

Task = Annotated[str | None, _option("--task", "NAME", "regression, classification or multilabel.", _MODEL)]
Model = Annotated[
    str | None, _option("--model", "NAME", "A hub name, model folder, run folder or scratch:tiny|small|base.", _MODEL)
]
Dropout = Annotated[float | None, _option("--dropout", "RATE", "Replaces every dropout rate of the model.", _MODEL)]
Trust = Annotated[bool, _option("--trust-remote-code", _SWITCH, "Run the Python code that comes with a model.", _MODEL)]

Epochs = Annotated[float | None, _option("--epochs", "N", "Passes over the training rows.", _TRAINING)]
Steps = Annotated[int | None, _option("--steps", "N", "Updates in all, in place of --epochs.", _TRAINING)]
BatchSize = Annotated[int | None, _option("--batch-size", "N", "Rows in each update.", _TRAINING)]
Rate = Annotated[float | None, _option("--lr", "RATE", "The peak learning rate.", _TRAINING)]
Seed = Annotated[
    int | None, _option("--seed", "N", "Decides the split, order, new weights and dropout. Default: 0.", _TRAINING)
]
EvalEvery = Annotated[int | None, _option("--eval-every", "N", "Steps between validations.", _TRAINING)]
LogEvery = Annotated[
    int | None, _option("--log-every", "N", "Steps between lines of events.jsonl. Default: 10.", _TRAINING)
]
Recipe = Annotated[str | None, _option("--recipe", "FILE", "Settings from a YAML file. Flags override it.", _TRAINING)]
Set = Annotated[
    list[str] | None, _option("--set", "KEY=VALUE", "Any recipe key, as in training.schedule=cosine.", _TRAINING)
]

Device = Annotated[str | None, _option("--device", "NAME", "auto (default), cpu, cuda, cuda:N or mps.", _RUNTIME)]
Precision = Annotated[str | None, _option("--precision", "NAME", "auto (default), fp32, bf16 or fp16.", _RUNTIME)]

OutFolder = Annotated[
    str | None, _option("--out", "FOLDER", "The run folder. Default: runs/ and the data file's name.")
]
OutFile = Annotated[
    str | None, _option("--out", "FILE", "A .csv, .tsv, .json or .jsonl file. Default: CSV on standard output.")
]
Json = Annotated[bool, _option("--json", _SWITCH, "Print the result as one JSON object.")]
Quiet = Annotated[bool, _option("--quiet", _SWITCH, "Print no progress and no notes.")]
