"""Commands that check data and train on it."""

from typing import Annotated, Any

from seqtune import api
from seqtune.cli import options as o
from seqtune.cli.app import app, emit
from seqtune.cli.flags import takes_training_flags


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
    emit(run.result, as_json)


@app.command()
@takes_training_flags
def check(files: o.Files = None, out: o.OutFolder = None, as_json: o.Json = False, **flags: Any) -> None:
    """Read the data as train would, and say what was understood and what is wrong. Trains nothing."""
    emit(api.check(files, **flags), as_json)


@app.command()
@takes_training_flags
def train(files: o.Files = None, out: o.OutFolder = None, as_json: o.Json = False, **flags: Any) -> None:
    """Train a model, keep the best by validation, and score it. The same command again resumes."""
    emit(api.train(files, out=out, **flags).result, as_json)


@app.command()
@takes_training_flags
def tune(
    files: o.Files = None,
    trials: Annotated[int | None, o.option("--trials", "N", "How many settings to try. Default: 12.")] = None,
    out: Annotated[str | None, o.option("--out", "FOLDER", "The search's folder. Default: runs/NAME-search.")] = None,
    as_json: o.Json = False,
    **flags: Any,
) -> None:
    """Search hyperparameters, and score the winner. The same command again resumes."""
    emit(api.tune(files, trials=trials, out=out, **flags).result, as_json)
