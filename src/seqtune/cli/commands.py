"""The commands."""

import json
import sys
from typing import Annotated, Any

import typer

import seqtune
from seqtune import api
from seqtune.cli import options as o

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"seqtune {seqtune.__version__}")
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", metavar=" ", callback=_show_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Fine-tune transformers on DNA, protein and text. Start with: seqtune train data.csv --target y"""


@app.command()
def demo(
    out: o.OutFolder = None,
    epochs: o.Epochs = None,
    steps: o.Steps = None,
    seed: o.Seed = None,
    device: o.Device = None,
    precision: o.Precision = None,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """Train and score a model on splice sites that come with the package. Needs no network."""
    run = api.demo(out=out, epochs=epochs, steps=steps, seed=seed, device=device, precision=precision, quiet=quiet)
    _print(run.result, as_json)


@app.command(
    "check", help="Read the data as train would, and say what was understood and what is wrong. Trains nothing."
)
@app.command(
    "train", help="Train a model, keep the best by validation, and score it. Only FILE and --target are needed."
)
def _train_or_check(
    context: typer.Context,
    files: o.Files = None,
    target: o.Target = None,
    input: o.Input = None,
    id: o.Id = None,
    valid: o.Valid = None,
    test: o.Test = None,
    split: o.Split = None,
    header: o.Header = None,
    alphabet: o.Alphabet = None,
    max_length: o.MaxLength = None,
    long: o.Long = None,
    task: o.Task = None,
    model: o.Model = None,
    dropout: o.Dropout = None,
    trust_remote_code: o.Trust = False,
    epochs: o.Epochs = None,
    steps: o.Steps = None,
    batch_size: o.BatchSize = None,
    lr: o.Rate = None,
    seed: o.Seed = None,
    eval_every: o.EvalEvery = None,
    log_every: o.LogEvery = None,
    recipe: o.Recipe = None,
    assignments: o.Set = None,
    device: o.Device = None,
    precision: o.Precision = None,
    out: o.OutFolder = None,
    as_json: o.Json = False,
    quiet: o.Quiet = False,
) -> None:
    """The two share their flags, so that any `train` command line can be checked by changing one word."""
    from seqtune.recipe import FLAGS, parse_assignments

    flags: dict[str, Any] = {name: None if context.params[name] in ((), []) else context.params[name] for name in FLAGS}
    flags |= {
        "recipe": recipe,
        "set": parse_assignments(assignments or []),
        "trust_remote_code": trust_remote_code,
        "quiet": quiet,
    }
    checking = context.info_name == "check"
    _print(api.check(files, **flags) if checking else api.train(files, out=out, **flags).result, as_json)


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
    _print(result, as_json)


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
    _print(result, as_json)


def _print(result: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print(json.dumps(result, allow_nan=False))
