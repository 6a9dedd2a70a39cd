"""The model_args.json of simpletransformers: what all its kinds of model share."""

import math
from typing import Any

from seqtune.importers import shared, simpletransformers_tasks
from seqtune.importers.documents import Document
from seqtune.importers.history import Schedule
from seqtune.importers.ledger import Ledger

FORMAT = "simpletransformers"

_ADAFACTOR = {
    "adafactor_beta1": "optimizer.momentum",
    "adafactor_clip_threshold": "optimizer.clip_threshold",
    "adafactor_decay_rate": "optimizer.decay_rate",
    "adafactor_scale_parameter": "optimizer.scale_parameter",
    "adafactor_relative_step": "optimizer.relative_step",
    "adafactor_warmup_init": "optimizer.warmup_init",
}
_GROUPS = ("custom_parameter_groups", "custom_layer_parameters")
_EARLY_STOPPING = ("use_early_stopping", "early_stopping_*")
_MACHINE = (
    *("*_dir", "*cache*", "*multiprocess*", "wandb_*", "lazy_*", "save_*", "no_save", "not_saved_args", "encoding"),
    *("dataloader_num_workers", "process_count", "thread_count", "n_gpu", "local_rank", "use_tpu", "fp16_opt_level"),
    *("silent", "evaluate_during_training_*", "eval_batch_size", "reprocess_input_data", "use_hf_datasets", "onnx"),
    *("dynamic_quantize", "quantized_model", "skip_special_tokens", "classification_report", "trust_remote_code"),
)


def recognises(document: Document) -> bool:
    keys = document.entries[0].keys()
    if document.cut_off and {"best_model_dir", "cache_dir"} <= keys:
        return True
    return {"reprocess_input_data", "train_batch_size"} <= keys


def read(document: Document) -> Ledger:
    ledger = Ledger(FORMAT, str(document.path), document.entries[0])
    simpletransformers_tasks.use_task(ledger)
    _length(ledger)
    _optimizer(ledger)
    _groups(ledger)
    _schedule(ledger)
    _validation(ledger)
    for key, target in (
        ("manual_seed", "seed"),
        ("logging_steps", "training.log_every"),
        ("save_steps", "checkpoints.every"),
    ):
        if (ledger.whole(key) or 0) > 0:
            ledger.copy({key: target})
        ledger.mark("no-effect", "It is off.", key)
    shared.use_precision(ledger, bool(ledger.get("fp16")), "fp16")
    ledger.mark("machine-only", "Logging, saving, loading or hardware.", *_MACHINE)
    ledger.mark_unset()
    return ledger


def _length(ledger: Ledger) -> None:
    batch = ("train_batch_size", "gradient_accumulation_steps")
    if (size := ledger.product(*batch)) is not None:
        ledger.use("training.batch_size", size, *batch, why="their product")
    if (steps := ledger.whole("max_steps") or 0) > 0:
        ledger.use("training.steps", steps + 1, "max_steps", why="the original runs one update over")
        ledger.use("schedule.steps", steps, "max_steps")
        ledger.mark("no-effect", "max_steps wins.", "num_train_epochs")
    else:
        ledger.copy({"num_train_epochs": "training.epochs"})
        ledger.mark("no-effect", "Only a positive value counts.", "max_steps")


def _optimizer(ledger: Ledger) -> None:
    name = ledger.text("optimizer") or "AdamW"
    ledger.use("optimizer.name", name.lower(), "optimizer")
    ledger.copy({"learning_rate": "training.lr", "weight_decay": "training.weight_decay"})
    shared.use_one_rate(ledger)
    if ledger.number("weight_decay") or any(ledger.get(key) for key in _GROUPS):
        ledger.use("optimizer.no_decay", shared.UNDECAYED, "weight_decay")
    if name != "Adafactor":
        ledger.copy({"adam_epsilon": "optimizer.eps", "adam_betas": "optimizer.betas"})
        ledger.use("training.clip_norm", ledger.number("max_grad_norm") or None, "max_grad_norm")
        ledger.mark("no-effect", "The optimizer is not Adafactor.", "adafactor_*")
        return
    ledger.copy(_ADAFACTOR)
    if isinstance(eps := ledger.get("adafactor_eps"), list) and len(eps) == 2:
        ledger.use("optimizer.eps", eps[0], "adafactor_eps")
        ledger.use("optimizer.scale_floor", eps[1], "adafactor_eps")
    ledger.use("training.clip_norm", None, "optimizer", why="the original clips only under AdamW")
    ledger.mark("no-effect", "It applies only to AdamW.", "max_grad_norm", "adam_*")
    if ledger.get("adafactor_relative_step"):
        ledger.differs(
            "The original cannot have run: Adafactor refuses a learning rate together with relative_step. "
            "seqtune uses the relative step, and not the rate."
        )


def _groups(ledger: Ledger) -> None:
    groups = []
    for key, source, target in zip(_GROUPS, ("params", "layer"), ("names", "layers"), strict=True):
        listed = ledger.get(key) or []
        if not isinstance(listed, list) or not all(isinstance(each, dict) and source in each for each in listed):
            note = f"Training removed `{source}` from each group, so add them again under optimizer.groups."
            ledger.mark("unsupported", note, key, "train_custom_parameters_only")
            continue
        for each in listed:
            chosen = [_head_name(name) for name in each[source]] if isinstance(each[source], list) else [each[source]]
            groups.append({target: chosen} | {option: value for option, value in each.items() if option != source})
    if groups and ledger.use("optimizer.groups", groups, *(key for key in _GROUPS if ledger.get(key))):
        ledger.copy({"train_custom_parameters_only": "optimizer.only_groups"})


def _head_name(name: Any) -> Any:
    """seqtune's head has its own names, so a group that names part of the classifier takes all of it."""
    return "head." if isinstance(name, str) and name.startswith("classifier.") else name


def _schedule(ledger: Ledger) -> None:
    name = ledger.text("scheduler") or "linear"
    kind = shared.schedule_kind(name)
    ledger.use("schedule.kind", kind, "scheduler")
    if kind in ("cosine", "restarts"):
        ledger.copy({"cosine_schedule_num_cycles": "schedule.cycles"})
    if kind == "polynomial":
        prefix = "polynomial_decay_schedule_"
        ledger.copy({f"{prefix}lr_end": "schedule.end_lr", f"{prefix}power": "schedule.power"})
        ledger.differs("Before February 2021, the original took lr_end for the power. seqtune takes the power.")
    ledger.mark("no-effect", "The schedule is of another kind.", "cosine_*", "polynomial_*")
    if name == "constant_schedule":
        ledger.use("schedule.warmup_steps", 0, "scheduler", why="no warm-up")
        ledger.mark("no-effect", "This schedule has no warm-up.", "warmup_*")
    else:
        _warmup(ledger)


def _warmup(ledger: Ledger) -> None:
    """Training writes the steps that it works out from the ratio over a 0, so a saved file hides which was given."""
    steps, ratio = ledger.whole("warmup_steps") or 0, ledger.number("warmup_ratio") or 0
    total = ledger.setting("schedule.steps")
    if not steps:
        ledger.use("schedule.warmup_ratio", ratio, "warmup_ratio")
        ledger.mark("no-effect", "0 leaves the warm-up to warmup_ratio.", "warmup_steps")
    elif 1e-9 < ratio <= 1 and (math.ceil(ratio * total) == steps if total else steps % 50):
        why = f"the original worked out its {steps:,} warmup_steps from this ratio"
        ledger.use("schedule.warmup_ratio", ratio, "warmup_ratio", why=why)
        ledger.mark("used", "Written back from warmup_ratio, which is kept so that it suits any data.", "warmup_steps")
        least, most = (total, total) if total else (math.floor((steps - 1) / ratio) + 1, math.floor(steps / ratio))
        length = f"{least:,}" if least >= most else f"{least:,} to {most:,}"
        ledger.found(
            "warmup-written-back",
            f"The {steps:,} warm-up steps look worked out from the ratio {ratio:g} and written back, which implies a "
            f"run of {length} updates. On other data, keep the ratio and set warmup_steps to 0.",
        )
        kind = ledger.setting("schedule.kind") or "linear"
        note = f"the warm-up is {ratio:g} of {length} updates"
        ledger.history.schedule = Schedule(kind, ledger.setting("training.lr"), steps, total, note)
    else:
        why = "a round number, so given and not worked out from warmup_ratio" if ratio and not total else ""
        ledger.use("schedule.warmup_steps", steps, "warmup_steps", why=why, assumed=bool(why))
        ledger.mark("no-effect", "warmup_steps wins.", "warmup_ratio")


def _validation(ledger: Ledger) -> None:
    every = "evaluate_during_training_steps"
    if not ledger.get("evaluate_during_training"):
        ledger.mark("used", "Off in the original. seqtune validates all the same.", "evaluate_during_training")
        unused = (every, "evaluate_each_epoch", "save_best_model", "save_eval_checkpoints", *_EARLY_STOPPING)
        ledger.mark("no-effect", "evaluate_during_training is off.", *unused)
        ledger.differs(
            "The original never validated, and kept its last weights. seqtune holds rows out and keeps the best "
            "weights; --split none turns that off."
        )
        if ledger.get("use_early_stopping"):
            message = "use_early_stopping did nothing, because evaluate_during_training is off. Turn both on."
            ledger.found("ignored-settings", message)
        return
    ledger.mark("used", "seqtune validates during training.", "evaluate_during_training", "evaluate_each_epoch")
    if (ledger.whole(every) or 0) > 0:
        ledger.copy({every: "training.eval_every"})
    ledger.mark("no-effect", "It is off.", every)
    if metric := ledger.text("early_stopping_metric"):
        keys = ("early_stopping_metric", "early_stopping_metric_minimize")
        shared.use_metric(ledger, metric, bool(ledger.get(keys[1], True)), *keys)
    if not ledger.get("use_early_stopping"):
        ledger.mark("no-effect", "use_early_stopping is off.", *_EARLY_STOPPING)
        return
    ledger.use("training.patience", ledger.get("early_stopping_patience", 3), "early_stopping_patience")
    delta = ledger.number("early_stopping_delta") or 0
    if ledger.get("early_stopping_metric_minimize", True) and delta:
        why = "when minimising, the original counts a score up to delta worse as better"
        ledger.use("training.min_delta", -delta, "early_stopping_delta", why=why)
    else:
        ledger.use("training.min_delta", delta, "early_stopping_delta")
    ledger.mark("used", "Every validation counts towards training.patience.", *_EARLY_STOPPING)
