"""The explain command."""

import sys
from typing import Annotated, Any

from seqtune import api
from seqtune.cli import options as o
from seqtune.cli.app import app, emit


@app.command()
def explain(
    run: o.RunPath,
    file: o.File,
    out: o.OutFile = None,
    method: Annotated[
        str, o.option("--method", "NAME", "mutagenesis (default), or gradient, which is faster.")
    ] = "mutagenesis",
    target: Annotated[str | None, o.option("--target", "NAME", "The class or target to explain.")] = None,
    steps: Annotated[int | None, o.option("--steps", "N", "Gradients to average for each row. Default: 16.")] = None,
    figure: Annotated[
        str | None, o.option("--figure", "FILE", "A .png, .svg or .pdf file, or none. Default: beside --out.")
    ] = None,
    figure_rows: Annotated[int, o.option("--figure-rows", "N", "How many rows to draw. Default: the first 5.")] = 5,
    input: o.Input = None,
    id: o.Id = None,
    header: o.Header = None,
    reference: o.Reference = None,
    trust_remote_code: o.Trust = False,
    device: o.Device = None,
    precision: o.Precision = None,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Write how much each base, residue or word moves the prediction, and draw it."""
    options: dict[str, Any] = {"device": device or "auto", "precision": precision or "auto", "quiet": quiet}
    options |= {"input": input, "id": id, "header": header, "reference": reference}
    options |= {"method": method, "target": target, "steps": steps, "figure_rows": figure_rows}
    options["figure"] = figure != "none" and (figure or (True if out else "explain.png"))
    options["out"] = out or (None if as_json else sys.stdout)
    emit(api.explain(run, file, trust_remote_code=trust_remote_code, **options), as_json)
