"""Commands for run records."""

from typing import Annotated

import typer

from seqtune.api import records
from seqtune.cli import options as o
from seqtune.cli.app import app, emit

Record = Annotated[str, typer.Argument(metavar="RECORD", help="Another tool's run record, or a folder that holds one.")]
OutRecipe = Annotated[str | None, o.option("--out", "FILE", "The recipe to write. Default: standard output.")]


@app.command("import")
def import_record(record: Record, out: OutRecipe = None, as_json: o.Json = False, quiet: o.Quiet = False) -> None:
    """Turn a record of GENA-LM, Determined, simpletransformers, Trainer or t5maru into a recipe."""
    result = records.import_record(record, out=out, quiet=quiet)
    if out is None and not as_json:
        print(result["yaml"], end="")
    emit(result, as_json)
