"""Check data, and train on it."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seqtune.api.models import Location, Model, load
from seqtune.api.reading import read_settings
from seqtune.errors import UserError

if TYPE_CHECKING:
    from seqtune.training.request import Request


class Run:
    """A finished run."""

    def __init__(self, result: dict[str, Any]) -> None:
        self.result = result
        """What `seqtune train --json` prints."""
        self.path = Path(result["run"])
        self.metrics: dict[str, dict[str, float | None]] = result["metrics"]
        """Scores by split, as in `run.metrics["test"]["pearson"]`."""
        self.warnings: list[dict[str, Any]] = result["warnings"]

    def load(self, **options: Any) -> Model:
        """The run's best model. Takes the options of `seqtune.load`."""
        return load(self.path, **options)

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, metrics={self.metrics})"


def train(
    data: Any = None,
    *,
    out: Location | None = None,
    recipe: Location | None = None,
    set: Mapping[str, Any] | None = None,
    trust_remote_code: bool = False,
    quiet: bool = False,
    callback: Callable[[dict[str, Any]], object] | None = None,
    **flags: Any,
) -> Run:
    """Train on a file, a list of files or a DataFrame, and score the best model.

    `flags` are those of `seqtune train`, with underscores: `target="y"`, `batch_size=16`, `input=["a", "b"]`.
    `set` maps dotted recipe keys to values. If `out` holds this same run, it goes on from its last checkpoint; a
    finished one is returned as it is. A signal raises `Interrupted`, once the step in hand is saved.
    `callback` gets each event as it is added to events.jsonl.
    """
    if callback is not None and not callable(callback):
        raise UserError("callback is not a function.", "Give one that takes an event, such as print.")
    request = _request(data, out, recipe, set, trust_remote_code, quiet, flags)
    from seqtune.training.start import carry_out

    return Run(carry_out(replace(request, callbacks=[] if callback is None else [callback])))


def tune(
    data: Any = None,
    *,
    trials: int | None = None,
    out: Location | None = None,
    recipe: Location | None = None,
    set: Mapping[str, Any] | None = None,
    trust_remote_code: bool = False,
    quiet: bool = False,
    **flags: Any,
) -> Run:
    """Search hyperparameters, and return the winner. Its `result` also has `trials` and `search`.

    It takes the arguments of `train`. A setting that is given here is not searched. If `out` holds this same search,
    it goes on.
    """
    from seqtune.data.extras import require

    require("tune", "optuna")
    sets = {**({} if trials is None else {"search.trials": trials}), **(set or {})}
    request = _request(data, out, recipe, sets, trust_remote_code, quiet, flags)
    from seqtune.recipe import FLAGS
    from seqtune.search import tuning

    return Run(tuning.tune(request, [*sets, *(FLAGS[flag] for flag, value in flags.items() if value is not None)]))


def _request(
    data: Any,
    out: Location | None,
    recipe: Location | None,
    sets: Mapping[str, Any] | None,
    trust_remote_code: bool,
    quiet: bool,
    flags: dict[str, Any],
) -> Request:
    started = time.time()
    from seqtune.data.extras import require
    from seqtune.training.request import Request

    if out is not None and "://" in os.fspath(out):
        raise UserError("a run needs a folder on a disk.", "Give this URL to --mirror instead.", os.fspath(out))
    settings, in_memory, notices = read_settings(data, recipe, flags, sets)
    for tracker in settings.tracking.to:
        require(tracker, tracker)
    folder = None if out is None else Path(out).expanduser()
    return Request(settings, in_memory, notices, folder, trust_remote_code, quiet, started)


def check(
    data: Any = None,
    *,
    recipe: Location | None = None,
    set: Mapping[str, Any] | None = None,
    trust_remote_code: bool = False,
    quiet: bool = False,
    **flags: Any,
) -> dict[str, Any]:
    """Read the data as `train` would, and return what `seqtune check --json` prints. Trains nothing."""
    from seqtune import checks
    from seqtune.console import Console
    from seqtune.dataset import Dataset
    from seqtune.findings import describe, examine
    from seqtune.notices import as_json

    console = Console(quiet)
    settings, in_memory, notices = read_settings(data, recipe, flags, set)
    read = checks.read_data(settings, in_memory)
    findings = examine(read, trust_remote_code)
    if findings.prepared:
        console.plan(findings.prepared)
    elif isinstance(read, Dataset):
        console.fields(describe(read))
    console.fields(findings.lines)
    console.notices(notices + findings.notices)
    console.say("The data is ready to train on.")
    return findings.json | {"warnings": as_json(notices) + findings.json["warnings"]}


def demo(*, out: Location | None = None, quiet: bool = False, **flags: Any) -> Run:
    """Train on the splice sites that come with the package. Needs no network."""
    from seqtune.console import Console

    Console(quiet).say(
        "Demo: how strongly is a 5' splice site used, given its nine bases?\n"
        "Data from Wong, Kinney and Krainer (2018), as packaged in MAVE-NN (MIT licence).\n"
        "On your own file, run: seqtune train data.csv --target COLUMN\n"
    )
    data = Path(__file__).parent.parent / "demo_data" / "mpsa_data.csv.gz"
    return train(data, out=out, quiet=quiet, **{"target": "y", "split": "column:set", **flags})
