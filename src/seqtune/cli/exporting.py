"""The export command."""

from typing import Annotated, Any

from seqtune import api
from seqtune.cli import options as o
from seqtune.cli.app import app, emit


@app.command()
def export(
    run: o.RunPath,
    format: Annotated[str, o.option("--format", "NAME", "hf (default), a folder for Transformers; or onnx.")] = "hf",
    out: Annotated[
        str | None, o.option("--out", "FOLDER", "Default: the run's name and the format. Or one .onnx file.")
    ] = None,
    int8: Annotated[bool, o.option("--int8", o.SWITCH, "Store ONNX weights in 8 bits, and report the cost.")] = False,
    data: Annotated[
        str | None, o.option("--data", "FILE", "Labelled rows for that report. Default: the run's validation rows.")
    ] = None,
    member: Annotated[int | None, o.option("--member", "N", "Which model of an ensemble, from 1.")] = None,
    strands: Annotated[str | None, o.option("--strands", "HOW", "forward or both. Default: as in training.")] = None,
    trust_remote_code: o.Trust = False,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Write a model that works without seqtune."""
    options: dict[str, Any] = {"int8": int8, "data": data, "member": member, "strands": strands, "quiet": quiet}
    emit(api.export(run, format=format, out=out, trust_remote_code=trust_remote_code, **options), as_json)
