"""The `report` command."""

from typing import Annotated

import typer

from seqtune import api
from seqtune.cli import options as o
from seqtune.cli.app import app, emit

Runs = Annotated[
    list[str], typer.Argument(metavar="RUN_OR_RECORD", help="A run folder, a search or another tool's run record.")
]
OutPage = Annotated[str | None, o.option("--out", "FILE", "Default: the run's report.html, or comparison.html.")]


@app.command()
def report(runs: Runs, out: OutPage = None, as_json: o.Json = False, quiet: o.Quiet = False) -> None:
    """Write one HTML page about a run or record. With several, compare them."""
    emit(api.write_report(runs, out=out, quiet=quiet), as_json)
