"""Commands for run records."""

from typing import Annotated

import typer

from seqtune.api import records
from seqtune.cli import options as o
from seqtune.cli.app import app, emit

Record = Annotated[str, typer.Argument(metavar="RECORD", help="Another tool's run record, or a folder that holds one.")]
RunOrRecord = Annotated[
    str, typer.Argument(metavar="RUN_OR_RECORD", help="A run folder, live or finished, or another tool's run record.")
]
OutRecipe = Annotated[str | None, o.option("--out", "FILE", "The recipe to write. Default: standard output.")]


@app.command("import")
def import_record(record: Record, out: OutRecipe = None, as_json: o.Json = False, quiet: o.Quiet = False) -> None:
    """Turn a record of GENA-LM, Determined, simpletransformers, Trainer or t5maru into a recipe."""
    result = records.import_record(record, out=out, quiet=quiet)
    if out is None and not as_json:
        print(result["yaml"], end="")
    emit(result, as_json)


@app.command()
def inspect(run: RunOrRecord, as_json: o.Json = False) -> None:
    """Say how far a run got and what went wrong, for a run folder or another tool's record."""
    from seqtune.diagnosis import describe

    result = records.inspect(run)
    if not as_json:
        print(describe(result))
    emit(result, as_json)
