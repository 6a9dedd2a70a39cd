"""What people read while seqtune works. All of it goes to standard error, and none of it is read as markup."""

import math
import shlex
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

import rich.console
from rich import progress
from rich.text import Text

from seqtune.checks import Prepared
from seqtune.data.corpus import Corpus
from seqtune.errors import plural, printable
from seqtune.findings import describe
from seqtune.metrics import Scores
from seqtune.notices import Notice

# Told the step, its loss and the tokens a second so far.
StepProgress = Callable[[int, float, float], None]

# A log file gets a line this often, in place of the bar.
_SECONDS_BETWEEN_LINES = 15


class Console:
    def __init__(self, quiet: bool = False) -> None:
        self.quiet = quiet
        self._rich = rich.console.Console(stderr=True, quiet=quiet, highlight=False, markup=False, emoji=False)

    def say(self, message: str, style: str = "") -> None:
        self._rich.print(Text(printable(message), style), soft_wrap=True)

    def notices(self, notices: Iterable[Notice]) -> None:
        for notice in notices:
            self._rich.print(Text.assemble(("Note: ", "yellow"), printable(notice.message)), soft_wrap=True)

    def fields(self, lines: Mapping[str, str]) -> None:
        for name, value in lines.items():
            self._field(name, value)

    def plan(self, prepared: Prepared) -> None:
        """What was understood, and what will be done."""
        self.fields(prepared.data.describe() if isinstance(prepared.data, Corpus) else describe(prepared.data))
        recipe, training = prepared.recipe, prepared.recipe.training
        length = plural(prepared.steps, "step")
        epochs = f"{training.epochs:g} epoch{'s' * (training.epochs != 1)}" if training.epochs else ""
        rounds = plural(len(prepared.rounds), "round") if len(prepared.rounds) > 1 else ""
        length = f"{' of '.join(filter(None, (rounds, epochs)))} ({length})" if rounds or epochs else length
        compares = ", comparing each sequence with its variant" if recipe.model.pooling == "difference" else ""
        self._field("Model", f"{recipe.model.name}, up to {recipe.data.max_length:,} tokens{compares}")
        self._field("Training", f"{length}, batch size {training.batch_size}, rate {training.lr:g}, seed {recipe.seed}")

    def hardware(self, description: str, parameters: int, folder: Path) -> None:
        self._field("Device", f"{description}; {parameters:,} parameters")
        self._field("Folder", str(folder))

    def validated(self, step: int, epoch: float, metric: str, scores: Scores, best: bool) -> None:
        shown = ", ".join(f"{name} {_number(scores[name])}" for name in dict.fromkeys((metric, "loss")))
        self.say(
            f"Step {step:,} (epoch {epoch:.3g}): validation {shown}{'; best so far' if best else ''}",
            "" if best else "dim",
        )

    @contextmanager
    def training(self, done: int, steps: int) -> Iterator[StepProgress]:
        started = time.monotonic()
        printed, smoothed = started - _SECONDS_BETWEEN_LINES + 2, math.nan
        with self._bar(progress.TextColumn("{task.fields[status]}")) as bar:
            task = bar.add_task("Training", completed=done, total=steps, status="")

            def update(step: int, loss: float, speed: float) -> None:
                nonlocal printed, smoothed
                if math.isfinite(loss):
                    smoothed = loss if math.isnan(smoothed) else smoothed + (loss - smoothed) / min(step - done, 20)
                now = time.monotonic()
                left = timedelta(seconds=round((now - started) / (step - done) * (steps - step)))
                status = f"loss {smoothed:.4f}, {speed:,.0f} tokens/s, {left} left"
                bar.update(task, completed=step, status=status)
                if bar.disable and (now - printed >= _SECONDS_BETWEEN_LINES or step == steps):
                    printed = now
                    self.say(f"Step {step:,} of {steps:,}: {status}")

            yield update

    @contextmanager
    def counting(self, verb: str, rows: int | None) -> Iterator[Callable[[int], None]]:
        with self._bar(progress.TimeRemainingColumn()) as bar:
            task = bar.add_task(verb, total=rows)
            yield lambda done: bar.advance(task, done)

    def _bar(self, last: progress.ProgressColumn) -> progress.Progress:
        return progress.Progress(
            progress.TextColumn("{task.description}"),
            progress.BarColumn(14),
            progress.MofNCompleteColumn(),
            last,
            console=self._rich,
            transient=True,
            refresh_per_second=4,
            redirect_stdout=False,
            disable=self.quiet or not (self._rich.is_interactive or self._rich.is_jupyter),
        )

    def _field(self, name: str, value: str) -> None:
        self._rich.print(Text.assemble((f"{name:<10}", "bold"), printable(value)), soft_wrap=True)


def score_table(scores: Mapping[str, Scores]) -> str:
    """A line for each metric, and a column for each split."""
    names = list(dict.fromkeys(name for each in scores.values() for name in each))
    # A language model is judged by its loss. Any other's is in units that mean little.
    names = [name for name in names if name != "loss" or "perplexity" in names]
    # With many targets, the means are enough for a glance.
    names = [name for name in names if "/" not in name] if len(names) > 30 else names
    width = max(map(len, names), default=0)
    lines = [" " * width + "".join(f"{part:>11}" for part in scores)]
    lines += [
        f"{name:<{width}}" + "".join(f"{_number(each.get(name)):>11}" for each in scores.values()) for name in names
    ]
    return printable("\n".join(lines))


def run_summary(result: Mapping[str, Any], trust_remote_code: bool) -> str:
    folder = f"./{result['run']}" if result["run"].startswith("-") else result["run"]
    command = ["seqtune", "predict", folder, "NEW_DATA.csv", "--out", "predictions.csv"]
    command += ["--trust-remote-code"] * trust_remote_code
    table = score_table(result["metrics"]) if result["metrics"] else "No rows were held out, so there are no scores."
    took = timedelta(seconds=round(result["seconds"]["total"]))
    why = "best by validation" if "valid" in result["metrics"] else "the last"
    kept = f"Kept the model from step {result['best_step']:,} ({why})"
    return f"\n{table}\n\nTook {took}. {kept}. To predict:\n  {shlex.join(command)}"


def _number(value: float | None) -> str:
    return (
        "undefined" if value is None else f"{value:.3f}" if value == 0 or 0.01 <= abs(value) < 1e5 else f"{value:.2e}"
    )
