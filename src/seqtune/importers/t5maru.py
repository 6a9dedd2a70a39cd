"""The t5marulog.jsonl of t5maru, which has a line for each run."""

import re
from datetime import datetime
from itertools import pairwise
from pathlib import PurePosixPath

from seqtune.errors import UserError, listing, plural, quote
from seqtune.importers import shared
from seqtune.importers.documents import Document
from seqtune.importers.ledger import Ledger
from seqtune.notices import Notice

FORMAT = "t5maru"

_LEAST_SCHEDULE = 100_000
_COPIED = {
    "max_length": "data.max_length",
    "target_max_length": "data.max_target_length",
    "lr": "training.lr",
    "weight_decay": "training.weight_decay",
    "adam_epsilon": "optimizer.eps",
    "warmup_steps": "schedule.warmup_steps",
}
_SETTINGS = (*_COPIED, "batch_size", "gradient_accumulation_steps", "gradient_clip_val", "solver")


def recognises(document: Document) -> bool:
    return any(entry.get("log") in ("trained", "failed_train") for entry in document.entries)


def read(document: Document) -> Ledger:
    source = str(document.path)
    lines = [Ledger(FORMAT, f"{source}, entry {n}", entry) for n, entry in enumerate(document.entries, 1)]
    trained = [line for line in lines if line.get("log") == "trained"]
    failed = [line for line in lines if line.get("log") == "failed_train"]
    chain = _last_chain(trained) or failed[-1:]
    # Every key of any line is accounted for. The values are those of the chain's first round.
    keys = {key: value for entry in document.entries for key, value in entry.items()}
    first = document.entries[lines.index(chain[0])]
    ledger = Ledger(FORMAT, source, dict.fromkeys(keys) | first)
    _settings(ledger)
    _rounds(ledger, chain)
    _timings(ledger, chain)
    if others := len(lines) - len({*chain, *failed}):
        message = (
            f"Only the log's last chain of {plural(len(chain), 'round')} is read, which leaves out "
            f"{plural(others, 'line')}. To read another run, copy its lines to a file of their own."
        )
        ledger.notices.append(Notice("other-runs", others, message))
    if failed:
        last = quote(failed[-1].get("error", "no message"), 200)
        message = f"{plural(len(failed), 'run')} failed, the last with {last}. Remove the cause, and train again."
        ledger.found("failed-rounds", message, len(failed))
    ledger.mark("used", "Tells finished runs from failed ones.", "log", "error")
    machine = ("date", "elapsed", "accelerator", "devices", "strategy", "compile")
    ledger.mark("machine-only", "When and on what it ran.", *machine)
    ledger.mark("no-effect", "Not part of the rounds that are imported.", *(keys.keys() - first.keys()))
    ledger.mark_unset()
    return ledger


def _last_chain(lines: list[Ledger]) -> list[Ledger]:
    """A line goes on from the one before if it starts from the folder which that one saved."""
    start = len(lines) - 1
    while start > 0 and _continues(lines[start], lines[start - 1]):
        start -= 1
    return lines[max(start, 0) :]


def _continues(line: Ledger, before: Ledger) -> bool:
    return PurePosixPath(line.text("model")) == PurePosixPath(before.text("saved"))


def _settings(ledger: Ledger) -> None:
    ledger.use("task", "seq2seq", "log", why="t5maru trains nothing else")
    ledger.assume("seed", 42, "t5maru's default")
    if name := ledger.text("model"):
        # A model that is saved over is a folder, however much its name looks like a hub's.
        is_bare_folder = _continues(ledger, ledger) and re.match(r"\w[^:]*$", name)
        ledger.use("model.name", f"./{name}" if is_bare_folder else name, "model")
    ledger.copy(_COPIED)
    devices = ledger.get("devices")
    batch = ["batch_size", "gradient_accumulation_steps"]
    if str(devices).isdecimal():
        ledger.mark("machine-only", "The number of devices. The batch over all of them is kept.", "devices")
        batch.append("devices")
    if (size := ledger.product(*batch)) is not None:
        why = "their product" if "devices" in batch else "their product, if it ran on one device"
        ledger.use("training.batch_size", size, *batch, why=why)
    ledger.use("training.drop_last", True, why="t5maru leaves out a short last batch")
    ledger.use("training.clip_norm", ledger.number("gradient_clip_val") or None, "gradient_clip_val")
    ledger.use("optimizer.name", "adamw", "solver", why="t5maru uses AdamW, whatever the solver's name")
    if ledger.number("weight_decay"):
        ledger.use("optimizer.no_decay", shared.UNDECAYED, "weight_decay", why="T5's layer_norm weights do decay")
    if ledger.text("solver") == "deepspeed":
        ledger.copy({"training_steps": "schedule.steps"})
        ledger.mark("no-effect", "Only an estimate of the run's length.", "train_steps")
    else:
        length = max(ledger.whole("train_steps") or 0, _LEAST_SCHEDULE)
        why = "the schedule's length, not the run's"
        ledger.use("schedule.steps", length, "training_steps", "train_steps", why=why)
    shared.use_precision(ledger, "16" in ledger.text("precision"), "precision")
    ledger.differs("Given several files, t5maru trained on the last alone. seqtune uses them all, in turn over rounds.")


def _rounds(ledger: Ledger, chain: list[Ledger]) -> None:
    counts = [line.whole("step") or 0 for line in chain]
    if min(counts) < 0:
        raise UserError("a round has a negative step.", "Correct the record.", ledger.history.source)
    history = ledger.history
    history.steps, history.rounds, history.process_per_round = sum(counts), len(chain), True
    history.planned_steps = ledger.summary["steps"] = sum(counts) or ledger.whole("train_steps")
    ledger.use("training.rounds", len(chain), "model", "saved", why="each line starts from the last one's weights")
    if len(chain) == 1:
        ledger.use("training.steps", history.planned_steps, "step")
        # Lightning stops at the third failure, and seqtune after more than `patience`.
        ledger.use("training.patience", 2, why="t5maru stops at the third validation with no lower loss")
    else:
        ledger.use("training.reset_each_round", True, why="only the weights carried over")
        if len(set(counts)) == 1:
            ledger.use("training.round_steps", counts[0], "step")
        else:
            ledger.use("training.steps", sum(counts), "step", why="the sum over all rounds")
            ledger.differs(f"The rounds had {min(counts):,} to {max(counts):,} updates. seqtune shares them evenly.")
    ledger.mark("no-effect", "What was done, not a setting. The length is taken from step.", "epoch")
    if changed := [key for key in _SETTINGS if any(line.get(key) != chain[0].get(key) for line in chain)]:
        ledger.differs(f"{listing(changed)} changed between rounds. The recipe has the first round's values.")


def _timings(ledger: Ledger, chain: list[Ledger]) -> None:
    clocks = [re.fullmatch(r"(\d{1,9}):(\d\d):(\d\d)", str(line.get("elapsed"))) for line in chain]
    seconds = [int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3]) for clock in clocks if clock]
    if len(seconds) < len(chain):
        return
    try:
        dates = [datetime.fromisoformat(str(line.get("date"))).timestamp() for line in chain]
    except (ValueError, OverflowError):
        dates = []
    # The gap from one line to the next also holds the start of Python. A long one is a pause, and does not count.
    gaps = [later - earlier for earlier, later in pairwise(dates)]
    starts = [gap - took for gap, took in zip(gaps, seconds, strict=False) if 0 < gap - took < 300]
    ledger.history.timings.total = sum(seconds) + sum(starts)
