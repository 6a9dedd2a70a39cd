"""Commands that use a model."""

import sys
from typing import Annotated, Any

import typer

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
    beams: o.Beams = None,
    trust_remote_code: o.Trust = False,
    device: o.Device = None,
    precision: o.Precision = None,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Write the input's columns and a prediction for each row, in input order."""
    options: dict[str, Any] = {"device": device or "auto", "precision": precision or "auto", "beams": beams}
    result = api.predict(
        run, file, out=out, input=input, header=header, trust_remote_code=trust_remote_code, quiet=quiet, **options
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
    labels: o.Labels = None,
    mask: o.Mask = None,
    id: o.Id = None,
    header: o.Header = None,
    beams: o.Beams = None,
    trust_remote_code: o.Trust = False,
    device: o.Device = None,
    precision: o.Precision = None,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Score a run on labelled data."""
    from seqtune.console import score_table

    options: dict[str, Any] = {"device": device or "auto", "precision": precision or "auto", "beams": beams}
    result = api.evaluate(
        run,
        file,
        target=target,
        labels=labels,
        mask=mask,
        id=id,
        input=input,
        header=header,
        trust_remote_code=trust_remote_code,
        quiet=quiet,
        **options,
    )
    if not as_json:
        print(score_table({f"{result['rows']:,} rows": result["metrics"]}))
    emit(result, as_json)


@app.command()
def embed(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A hub name, model folder or run folder.")],
    file: o.File,
    out: Annotated[str, o.option("--out", "FILE", "An .npz file. Default: embeddings.npz.")] = "embeddings.npz",
    pool: Annotated[str, o.option("--pool", "HOW", "mean (default; without special tokens) or first.")] = "mean",
    input: o.Input = None,
    id: o.Id = None,
    header: o.Header = None,
    model_config: o.ModelConfig = None,
    tokenizer: o.Tokenizer = None,
    trust_remote_code: o.Trust = False,
    device: o.Device = None,
    precision: o.Precision = None,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Write a vector for each sequence."""
    options: dict[str, Any] = {"device": device or "auto", "precision": precision or "auto", "quiet": quiet}
    options |= {"model_config": model_config, "tokenizer": tokenizer, "trust_remote_code": trust_remote_code}
    emit(api.embed(model, file, out=out, pool=pool, input=input, id=id, header=header, **options), as_json)
