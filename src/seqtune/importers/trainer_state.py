"""The trainer_state.json of Hugging Face Trainer. It holds a log, but hardly any settings."""

import math
from collections import Counter
from itertools import pairwise
from typing import Any

from seqtune.errors import UserError
from seqtune.importers import shared
from seqtune.importers.documents import Document
from seqtune.importers.history import Curve, History, Point, Schedule
from seqtune.importers.ledger import Ledger, as_number
from seqtune.importers.rates import Fit, fit_schedule
from seqtune.notices import Notice

FORMAT = "trainer-state"

Row = dict[str, Any]

_NOT_SCORES = ("runtime", "_per_second", "preparation_time", "compilation_time", "num_tokens", "gen_len")
# Accuracy and F1 are not here: token tagging and language models report them too.
_TASK_SIGNS = {
    "regression": {"mse", "rmse", "mae", "pearson", "spearman", "r2"},
    "classification": {"mcc"},
    "seq2seq": {"rouge1", "rougel", "bleu", "chrf"},
}
_STOPPING = "stateful_callbacks.EarlyStoppingCallback"


def recognises(document: Document) -> bool:
    return {"log_history", "global_step"} <= document.entries[0].keys()


def read(document: Document) -> Ledger:
    ledger = Ledger(FORMAT, str(document.path), document.entries[0])
    log = ledger.get("log_history", [])
    if not isinstance(log, list):
        raise UserError("log_history should be a list.", "Correct the record.", str(document.path))
    rows = [row for row in log if isinstance(row, dict) and isinstance(row.get("step"), int)]
    rows = [row for row in rows if 0 <= row["step"] < 2**53]
    _curves(ledger.history, rows)
    _task(ledger)
    _schedule(ledger)
    _length(ledger)
    _batch(ledger, rows)
    _validation(ledger)
    _stopping(ledger)
    defaults = {"seed": 42, "optimizer.name": "adamw", "training.weight_decay": 0.0, "training.clip_norm": 1.0}
    for target, value in defaults.items():
        ledger.assume(target, value, "Trainer's default")
    ledger.mark("used", "The curves.", "log_history")
    ledger.mark("no-effect", "Progress, not a setting.", "global_step", "epoch", "total_flos", "num_input_tokens_seen")
    ledger.mark("no-effect", "Trainer's own state.", "best_*", "trial_*", "is_*", "stateful_callbacks.TrainerControl")
    ledger.mark_unset()
    return ledger


def _curves(history: History, rows: list[Row]) -> None:
    curves = {"loss": history.loss, "learning_rate": history.lr, "grad_norm": history.grad_norm}
    evaluations: dict[int, float] = {}
    for row in rows:
        for name, logged in row.items():
            if (value := as_number(logged)) is None:
                continue
            if name in curves:
                curves[name].append(Point(row["step"], value))
            elif name == "train_runtime" and 0 < value < 1e12:
                history.timings.total = value
            elif name.startswith("eval_") and name.endswith("runtime") and 0 <= value < 1e12:
                evaluations[row["step"]] = evaluations.get(row["step"], 0) + value
            elif name.startswith("eval_") and not name.endswith(_NOT_SCORES):
                history.scores.setdefault(shared.metric_name(name), []).append(Point(row["step"], value))
    history.timings.evaluations = list(evaluations.values())


def _task(ledger: Ledger) -> None:
    scores = ledger.history.scores
    medium = "speech" if {"wer", "cer"} & scores.keys() else None
    if medium := shared.other_medium(ledger.text("best_model_checkpoint"), *scores) or medium:
        ledger.cannot_carry_over(f"This looks like a run on {medium} data, whose model and data seqtune cannot use.")
        return
    for task, signs in _TASK_SIGNS.items():
        if found := sorted(signs & scores.keys()):
            ledger.use("task", task, "log_history", why=f"it was scored by {', '.join(found)}")
            break
    if ledger.setting("task") == "regression" and "loss" in scores and "mse" in scores:
        pairs = zip(scores["loss"], scores["mse"], strict=False)
        if all(math.isclose(loss.value, mse.value, rel_tol=0.01) for loss, mse in pairs):
            ledger.use("model.output", "plain", "log_history", why="eval_loss equals eval_mse")


def _schedule(ledger: Ledger) -> None:
    history, total = ledger.history, max(ledger.whole("max_steps") or 0, 0) or None
    history.planned_steps = total
    fit = fit_schedule(history.lr, total)
    if fit is None:
        ledger.assume("training.lr", 5e-5, "Trainer's default")
        ledger.assume("schedule.warmup_steps", 0, "Trainer's default")
        message = "No learning rate was logged, so the rate and schedule are a guess: Trainer's defaults."
        ledger.notices.append(Notice("schedule-guessed", 1, message))
        shared.use_one_rate(ledger)
        return
    shape, note = fit.shape, _describe(fit, len(history.lr))
    if total is None and fit.exact and not fit.doubt and shape.kind not in ("constant", "inverse_sqrt"):
        history.planned_steps = fit.total
    history.schedule = Schedule(shape.kind, fit.peak, fit.warmup, history.planned_steps, note, bool(fit.doubt))
    if fit.doubt:
        ledger.notices.append(Notice("schedule-guessed", 1, f"The rate and schedule are {note}."))
    values: dict[str, Any] = {"training.lr": fit.peak, "schedule.kind": shape.kind}
    values |= {"schedule.warmup_ratio": fit.ratio} if fit.ratio else {"schedule.warmup_steps": fit.warmup}
    values |= {"schedule.cycles": shape.cycles, "schedule.factor": shape.factor}
    if shape.kind == "polynomial":
        values |= {"schedule.power": shape.power, "schedule.end_lr": shape.end_lr}
    for target, value in values.items():
        why = f"{fit.warmup:,} steps" if target == "schedule.warmup_ratio" else note if target == "training.lr" else ""
        if value is not None:
            ledger.use(target, value, "log_history", why=why, assumed=bool(fit.doubt))
    ledger.summary["lr"] = fit.peak
    shared.use_one_rate(ledger)


def _describe(fit: Fit, count: int) -> str:
    if fit.doubt:
        return f"a guess: {fit.doubt}"
    if not fit.exact:
        return f"fits the {count:,} logged rates to within {max(fit.error, 1e-4):.2%} of the peak"
    least, most = fit.lags
    late = "one step" if least == most == 1 else f"{most} steps" if least == most else f"{least} to {most} steps"
    return f"fits the {count:,} logged rates exactly" + (f", each logged {late} late" if most else "")


def _length(ledger: Ledger) -> None:
    history = ledger.history
    history.steps, total = ledger.whole("global_step"), history.planned_steps
    if total:
        ledger.use("training.steps", total, "max_steps" if ledger.has("max_steps") else "log_history")
    ledger.mark("no-effect", "Not set.", "max_steps")
    epochs, done = ledger.number("num_train_epochs"), ledger.number("epoch")
    # A run that was given steps has its epochs rounded up, and then they do not add up to its steps.
    if total and epochs and done and history.steps and abs(done * total / history.steps - epochs) < 0.02 * epochs**0.5:
        ledger.summary["epochs"] = ledger.get("num_train_epochs")
        ledger.mark("used", "The same length as max_steps. On other data, pass it as --epochs.", "num_train_epochs")
    ledger.mark("no-effect", "Worked out from max_steps, and rounded up.", "num_train_epochs")


def _batch(ledger: Ledger, rows: list[Row]) -> None:
    """The closing row's throughput shows the whole batch, which train_batch_size does not."""
    stated, steps = ledger.whole("train_batch_size"), ledger.history.planned_steps
    speeds = [as_number(row.get("train_samples_per_second")) for row in rows if "train_steps_per_second" in row]
    seconds = ledger.history.timings.total
    measured = speeds[-1] * seconds / steps if speeds and speeds[-1] and seconds and steps else 0
    if not 0.9 < measured < 1e9:
        if stated:
            why = "for one process, before any accumulation"
            ledger.use("training.batch_size", stated, "train_batch_size", why=why)
    elif stated:
        whole = stated * max(round(measured / stated), 1)
        ledger.use("training.batch_size", whole, "train_batch_size", "log_history", why="as the throughput shows")
    else:
        ledger.assume("training.batch_size", round(measured), "rows a second over steps a second")


def _validation(ledger: Ledger) -> None:
    history = ledger.history
    for key, target, curve in (
        ("logging_steps", "training.log_every", history.loss),
        ("eval_steps", "training.eval_every", next(iter(history.scores.values()), [])),
    ):
        if every := _interval(curve, ledger.number(key)):
            ledger.use(target, every, key if every == ledger.number(key) else "log_history")
        ledger.mark("no-effect", "The log shows that this interval was not in use.", key)
    saves = ledger.number("save_steps")
    if saves and saves >= 1 and history.steps and history.steps % saves == 0:
        ledger.use("checkpoints.every", saves, "save_steps")
    ledger.mark("no-effect", "Written even when unused, and this state was not saved on that interval.", "save_steps")

    best = as_number(ledger.get("best_metric"))
    for name, curve in history.scores.items():
        values = [point.value for point in curve]
        if best in values and best == (min if shared.lower_is_better(name) else max)(values):
            shared.use_metric(ledger, name, shared.lower_is_better(name), "best_metric")
            if ledger.setting("training.metric"):
                break


def _stopping(ledger: Ledger) -> None:
    history, key = ledger.history, f"{_STOPPING}.args.early_stopping_patience"
    ended = ledger.get("stateful_callbacks.TrainerControl.args.should_training_stop") or history.timings.total
    if patience := ledger.whole(key):
        ledger.use("training.patience", patience - 1, key, why="Trainer stops at that many failures, seqtune after")
        ledger.copy({f"{_STOPPING}.args.early_stopping_threshold": "training.min_delta"})
        failures = ledger.whole(f"{_STOPPING}.attributes.early_stopping_patience_counter") or 0
        ended = ended or failures >= patience
    ledger.mark("no-effect", "Progress, not a setting.", f"{_STOPPING}.attributes")
    if ended and history.outcome == "unfinished":
        # With epochs that do not divide into whole updates, Trainer ends a few updates short of its plan.
        history.state = "finished" if (history.steps or 0) > 0.98 * (history.planned_steps or 0) else "stopped-early"


def _interval(curve: Curve, stated: float | None) -> int | None:
    steps = sorted({0, *(point.step for point in curve)})
    gaps = Counter(later - earlier for earlier, later in pairwise(steps))
    if stated and stated in gaps:
        return int(stated)
    return gaps.most_common(1)[0][0] if len(steps) > 2 else None
