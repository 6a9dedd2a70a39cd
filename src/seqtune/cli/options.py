"""Each flag, declared once for all the commands that take it."""

from typing import Annotated, Any

import typer

_DATA, _MODEL, _TRAINING, _RUNTIME = "Data", "Model", "Training", "Hardware"
SWITCH = " "  # in place of a value, for which the help would otherwise show <bool>


def option(name: str, metavar: str, help: str, panel: str | None = None) -> Any:
    return typer.Option(name, metavar=metavar, help=help, rich_help_panel=panel, show_default=False)


Files = Annotated[
    list[str] | None,
    typer.Argument(metavar="FILE", help="A table, FASTA, BED or text file, or an fsspec URL.", show_default=False),
]
File = Annotated[str, typer.Argument(metavar="FILE", help="A table, FASTA, BED or text file, or an fsspec URL.")]
RunPath = Annotated[str, typer.Argument(metavar="RUN", help="A run folder.")]

Target = Annotated[
    list[str] | None,
    option(
        "--target", "COL", "What to predict; repeat for several. For FASTA: header:KEY, header:last or file.", _DATA
    ),
]
Input = Annotated[
    list[str] | None,
    option("--input", "COL", "The sequence or text column, by name or number from 1. Twice for a pair.", _DATA),
]
Id = Annotated[str | None, option("--id", "COL", "A column of row names.", _DATA)]
Valid = Annotated[list[str] | None, option("--valid", "FILE", "Ready-made validation rows.", _DATA)]
Test = Annotated[list[str] | None, option("--test", "FILE", "Ready-made test rows.", _DATA)]
Split = Annotated[
    str | None,
    option("--split", "HOW", "auto (default), similarity, position, random, group:COL, column:COL or none.", _DATA),
]
Header = Annotated[
    bool | None, option("--header/--no-header", SWITCH, "Whether the first line names the columns.", _DATA)
]
Alphabet = Annotated[str | None, option("--alphabet", "NAME", "dna, rna, protein or text.", _DATA)]
MaxLength = Annotated[
    int | None, option("--max-length", "N", "In tokens, special ones included. Default: what the model allows.", _DATA)
]
Long = Annotated[str | None, option("--long", "HOW", "For longer input: window (default) or truncate.", _DATA)]
Labels = Annotated[str | None, option("--labels", "FILE", "A label for each residue, as FASTA.", _DATA)]
Mask = Annotated[str | None, option("--mask", "FILE", "Which residues count, as FASTA of 0 and 1.", _DATA)]
Reference = Annotated[str | None, option("--reference", "FASTA", "The genome that BED intervals refer to.", _DATA)]
Folds = Annotated[int | None, option("--folds", "K", "Cross-validate over K folds.", _DATA)]
Strands = Annotated[
    str | None, option("--strands", "HOW", "For DNA: forward or both. A trained model keeps its own choice.", _DATA)
]

Task = Annotated[
    str | None,
    option("--task", "NAME", "regression, classification, multilabel, tokens, mlm, clm, electra or seq2seq.", _MODEL),
]
Model = Annotated[
    str | None, option("--model", "NAME", "A hub name, model folder, run folder or scratch:tiny|small|base.", _MODEL)
]
ModelConfig = Annotated[str | None, option("--model-config", "FILE", "The config.json for a weights file.", _MODEL)]
Tokenizer = Annotated[str | None, option("--tokenizer", "PATH", "A tokenizer in place of the model's own.", _MODEL)]
Method = Annotated[str | None, option("--method", "NAME", "full (default), lora or frozen.", _MODEL)]
Beams = Annotated[int | None, option("--beams", "N", "Beam search for generated text. Default: greedy.", _MODEL)]
Dropout = Annotated[float | None, option("--dropout", "RATE", "Replaces every dropout rate of the model.", _MODEL)]
Trust = Annotated[bool, option("--trust-remote-code", SWITCH, "Run the Python code that comes with a model.", _MODEL)]

Epochs = Annotated[float | None, option("--epochs", "N", "Passes over the training rows.", _TRAINING)]
Steps = Annotated[int | None, option("--steps", "N", "Updates in all, in place of --epochs.", _TRAINING)]
BatchSize = Annotated[int | None, option("--batch-size", "N", "Rows in each update.", _TRAINING)]
Rate = Annotated[float | None, option("--lr", "RATE", "The peak learning rate.", _TRAINING)]
Seed = Annotated[
    int | None, option("--seed", "N", "Decides the split, order, new weights and dropout. Default: 0.", _TRAINING)
]
Seeds = Annotated[int | None, option("--seeds", "N", "Train an ensemble of N seeds on one split.", _TRAINING)]
KeepRows = Annotated[
    bool | None,
    option("--similarity/--no-similarity", SWITCH, "Store training sequences in the model, for predict.", _TRAINING),
]
EvalEvery = Annotated[int | None, option("--eval-every", "N", "Steps between validations.", _TRAINING)]
LogEvery = Annotated[
    int | None, option("--log-every", "N", "Steps between lines of events.jsonl. Default: 10.", _TRAINING)
]
Rounds = Annotated[int | None, option("--rounds", "N", "Chained rounds, each on the next file in turn.", _TRAINING)]
SaveEvery = Annotated[
    int | None, option("--save-every", "N", "Steps between checkpoints. Default: every 10 minutes.", _TRAINING)
]
Mirror = Annotated[str | None, option("--mirror", "URL", "Keep a copy of the run here, and resume from it.", _TRAINING)]
Baselines = Annotated[
    bool | None, option("--baselines/--no-baselines", SWITCH, "Fit the simple reference models.", _TRAINING)
]
Recipe = Annotated[
    str | None, option("--recipe", "FILE", "A recipe, or another tool's run record. Flags override it.", _TRAINING)
]
Set = Annotated[
    list[str] | None, option("--set", "KEY=VALUE", "Any recipe key, as in schedule.kind=cosine.", _TRAINING)
]

Device = Annotated[str | None, option("--device", "NAME", "auto (default), cpu, cuda, cuda:N or mps.", _RUNTIME)]
Devices = Annotated[int | None, option("--devices", "N", "GPUs to train on, or else CPU processes.", _RUNTIME)]
Precision = Annotated[str | None, option("--precision", "NAME", "auto (default), fp32, bf16 or fp16.", _RUNTIME)]

OutFolder = Annotated[str | None, option("--out", "FOLDER", "The run folder. Default: runs/ and the data file's name.")]
OutFile = Annotated[
    str | None, option("--out", "FILE", "A .csv, .tsv, .json(l), .parquet or .xlsx file. Default: standard output.")
]
Coverage = Annotated[
    float, option("--coverage", "SHARE", "How many true values a regression's intervals should hold. Default: 0.9.")
]
Similarity = Annotated[
    bool, option("--similarity/--no-similarity", SWITCH, "Compare each row with the training sequences (default).")
]
Json = Annotated[bool, option("--json", SWITCH, "Print the result as one JSON object.")]
Quiet = Annotated[bool, option("--quiet", SWITCH, "Print no progress and no notes.")]
