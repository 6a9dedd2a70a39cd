"""Check data, and train on it."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seqtune.api.models import Location, Model, load

if TYPE_CHECKING:
    from seqtune.data.tokenize import Tokenizer
    from seqtune.dataset import Dataset
    from seqtune.hub import ModelFiles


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
    **flags: Any,
) -> Run:
    """Train on a file, a list of files or a DataFrame, and score the best model.

    `flags` are those of `seqtune train`, with underscores: `target="y"`, `batch_size=16`, `input=["a", "b"]`.
    `set` maps dotted recipe keys to values. If `out` holds this same run, finished, that run is returned.
    """
    started = time.perf_counter()
    from seqtune import checks
    from seqtune.console import Console, run_summary
    from seqtune.findings import describe
    from seqtune.runs import Identity, RunFolder

    def transformers_tokenizer(files: ModelFiles) -> Tokenizer:
        from seqtune.infer.saved import load_tokenizer

        return load_tokenizer(files, trust_remote_code)

    console = Console(quiet)
    dataset = _read(data, recipe, flags, set)
    console.fields(describe(dataset))
    prepared = checks.prepare(dataset, transformers_tokenizer, trust_remote_code)
    console.plan(prepared)
    console.notices(prepared.notices)

    identity = Identity(prepared.recipe, dataset.fingerprint(), prepared.files.revision)
    folder = RunFolder.choose(
        None if out is None else Path(out), Path(prepared.recipe.data.train[0]).name.split(".")[0], identity
    )
    folder.refuse_other_content(identity)
    if folder.finished:
        console.say(f"{folder.path} holds this run, finished. Nothing is trained again.")
    else:
        from seqtune.training.run import Training

        training = Training(prepared, folder, console, trust_remote_code)
        with folder.locked():
            folder.refuse_other_content(identity)  # another process may have come and gone while the model loaded
            if not folder.finished:
                training.execute(identity, started)
    result = folder.result()
    console.say(run_summary(result, prepared.files.has_own_code))
    return Run(result)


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
    from seqtune.console import Console
    from seqtune.findings import check, describe
    from seqtune.notices import Notice

    console = Console(quiet)
    dataset = _read(data, recipe, flags, set)
    console.fields(describe(dataset))
    prepared, findings = check(dataset, trust_remote_code)
    if prepared:
        console.plan(prepared)
    console.notices(Notice(**notice) for notice in findings["warnings"])
    console.say("The data is ready to train on.")
    return findings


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


def _read(data: Any, recipe: Location | None, flags: dict[str, Any], sets: Mapping[str, Any] | None) -> Dataset:
    from seqtune import checks
    from seqtune.data.sources import training_source
    from seqtune.recipe import compose, read_recipe

    sources = {"train": training_source(data)} | {part: training_source(flags.get(part)) for part in ("valid", "test")}
    flags = flags | {part: sources[part][0] or None for part in ("valid", "test")}
    flags = {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in flags.items()}
    settings = compose(None if recipe is None else read_recipe(Path(recipe)), sources["train"][0], flags, sets or {})
    return checks.read_data(settings, {part: table for part, (_, table) in sources.items() if table is not None})
