"""Commands that use a model."""

import sys

from seqtune import api
from seqtune.cli import options as o
from seqtune.cli.app import app, emit


@app.command()
def predict(
    run: o.RunPath,
    file: o.File,
    out: o.OutFile = None,
    input: o.Input = None,
    header: o.Header = None,
    trust_remote_code: o.Trust = False,
    device: o.Device = None,
    precision: o.Precision = None,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Write the input's columns and a prediction for each row, in input order."""
    hardware = {"device": device or "auto", "precision": precision or "auto"}
    result = api.predict(
        run, file, out=out, input=input, header=header, trust_remote_code=trust_remote_code, quiet=quiet, **hardware
    )
    if out is None and not as_json:
        from seqtune.console import Console
        from seqtune.data.writers import write_stream

        records = result["predictions"]
        Console(quiet).notices(write_stream({name: [row[name] for row in records] for name in records[0]}, sys.stdout))
    emit(result, as_json)


@app.command()
def evaluate(
    run: o.RunPath,
    file: o.File,
    target: o.Target = None,
    input: o.Input = None,
    header: o.Header = None,
    trust_remote_code: o.Trust = False,
    device: o.Device = None,
    precision: o.Precision = None,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Score a run on labelled data."""
    from seqtune.console import score_table

    hardware = {"device": device or "auto", "precision": precision or "auto"}
    result = api.evaluate(
        run,
        file,
        target=target,
        input=input,
        header=header,
        trust_remote_code=trust_remote_code,
        quiet=quiet,
        **hardware,
    )
    if not as_json:
        print(score_table({f"{result['rows']:,} rows": result["metrics"]}))
    emit(result, as_json)
