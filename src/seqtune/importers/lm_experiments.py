"""The config.json of lm-experiments-tools, which trains GENA-LM."""

from seqtune.errors import UserError
from seqtune.importers import shared
from seqtune.importers.documents import Document
from seqtune.importers.ledger import Ledger

FORMAT = "lm-experiments-tools"

_OPTIMIZERS = {"AdamW": "adamw", "FusedAdam": "adamw", "Adam": "adam", "Adafactor": "adafactor", "SGD": "sgd"}
_TASKS = {
    "Regression": "regression",
    "TokenClassification": "tokens",
    "MaskedLM": "mlm",
    "ConditionalGeneration": "seq2seq",
}
_RATE_DROP = {
    "lr_drop_factor": "schedule.factor",
    "lr_drop_patience": "schedule.patience",
    "lr_drop_threshold": "schedule.threshold",
    "lr_drop_threshold_mode": "schedule.threshold_mode",
    "lr_drop_cooldown": "schedule.cooldown",
    "lr_drop_min_lr": "schedule.end_lr",
    "lr_drop_eps": "schedule.least_drop",
}
_RESETS = {
    "reset_optimizer": "model.reset_optimizer",
    "reset_lr": "model.reset_schedule",
    "reset_iteration": "model.reset_step",
}
_MEMORY = ("backbone_*", "num_mem_tokens", "input_size", "max_n_segments", "bptt_depth", "segment_*", "memory_*")
_MACHINE = (
    *("model_path", "working_dir", "data_n_workers", "fp16_allreduce", "show_valid_examples", "accelerate"),
    *("ENV", "HVD_INIT", "MACHINE", "COMMIT"),
)


def recognises(document: Document) -> bool:
    keys = document.entries[0].keys()
    if document.cut_off and {"model_path", "valid_interval"} <= keys:
        return True
    return "iters" in keys and bool({"model_cls", "HVD_INIT"} & keys)


def read(document: Document) -> Ledger:
    ledger = Ledger(FORMAT, str(document.path), document.entries[0])
    _model(ledger)
    _data(ledger)
    _training(ledger)
    _optimizer(ledger)
    _schedule(ledger)
    ledger.mark("machine-only", "Where and on what it ran.", *_MACHINE)
    ledger.mark_unset()
    return ledger


def _model(ledger: Ledger) -> None:
    name = ledger.text("model_cls").rpartition(":")[2]
    if any(ledger.get(key) for key in ("num_mem_tokens", "backbone_cls", "memory_cell_cls")):
        ledger.cannot_carry_over("The run wraps its model in recurrent memory, which seqtune does not have.")
        ledger.mark("unsupported", "Recurrent memory is another model.", "model_cls", *_MEMORY)
    if task := next((task for ending, task in _TASKS.items() if name.endswith(ending)), None):
        ledger.use("task", task, "model_cls")
    if "APARENT" in name:
        head = {"model.pooling": "first", "model.head": "pooler", "model.output": "sigmoid"}
        for target, value in (head | {"data.inputs": ["seq", "seq_ext"], "data.targets": ["target"]}).items():
            ledger.use(target, value, "model_cls")
    elif name.endswith("SequenceClassification"):  # which also does regression, so the labels decide the task
        ledger.use("model.pooling", "first", "model_cls")
        ledger.use("model.head", "pooler", "model_cls")

    if ledger.get("init_checkpoint"):
        ledger.copy({"init_checkpoint": "model.name"} | _RESETS)
    elif ledger.get("from_pretrained"):
        ledger.copy({"from_pretrained": "model.name"})
    elif ledger.get("backbone_checkpoint"):
        ledger.assume("model.name", ledger.text("backbone_checkpoint"), "the backbone alone, without its memory")
    elif ledger.get("model_cfg"):
        ledger.use("model.name", "scratch:config", "init_checkpoint", why="there is none, so the model is new")
    ledger.mark("no-effect", "There is no init_checkpoint.", *_RESETS)
    ledger.copy({"model_cfg": "model.config", "tokenizer": "model.tokenizer"})


def _data(ledger: Ledger) -> None:
    ledger.copy(
        {
            "train_csv": "data.train",
            "data_path": "data.train",
            "valid_csv": "data.valid",
            "valid_data_path": "data.valid",
            "test_csv": "data.test",
            "test_data_path": "data.test",
            "input_seq_len": "data.max_length",
            "target_seq_len": "data.max_target_length",
        }
    )
    if ledger.get("test_csv") and not ledger.setting("data.valid"):
        ledger.use("data.valid", ledger.get("test_csv"), "test_csv", why="the original validated on its test file")
    if ledger.setting("data.max_length"):
        ledger.use("data.long", "truncate", "input_seq_len")


def _training(ledger: Ledger) -> None:
    processes = "accelerate.num_processes" if ledger.get("accelerate.num_processes") else "HVD_SIZE"
    ledger.mark("machine-only", "The number of processes. The batch over all of them is kept.", processes, "HVD_SIZE")
    batch = ("batch_size", "gradient_accumulation_steps", processes)
    if (size := ledger.product(*batch)) is not None:
        ledger.use("training.batch_size", size, *batch, why="their product")
    if (iters := ledger.whole("iters")) is not None:
        ledger.use("training.steps", iters + 1, "iters", why="the original counts from 0 to iters inclusive")
    ledger.copy(
        {
            "seed": "seed",
            "log_interval": "training.log_every",
            "valid_interval": "training.eval_every",
            "save_interval": "checkpoints.every",
            "early_stopping_patience": "training.patience",
        }
    )
    if metric := ledger.text("optimize_metric"):
        minimised = ledger.text("optimize_mode") != "max"
        shared.use_metric(ledger, metric, minimised, "optimize_metric", "optimize_mode")
    if ledger.setting("training.metric") == "pearson_r2":
        ledger.found(
            "squared-correlation",
            "pearsonr2 is Pearson's r squared, not R²: it forgives any offset, scale or sign of the predictions, and "
            "is never the lower of the two. Report r2 beside it.",
        )
    ledger.mark("used", "seqtune always keeps the best model by validation.", "save_best")
    if ledger.get("save_best") is False:
        ledger.differs("The original scored its last weights. seqtune keeps and scores the best by validation.")
    if ledger.get("init_checkpoint") and not ledger.get("reset_iteration"):
        ledger.mark("used", "A run that goes on from a step always goes on with that step's rows.", "skip_used_data")
    ledger.mark("no-effect", "It matters only when a run goes on from a checkpoint's step.", "skip_used_data")
    ledger.mark("used", "seqtune generates text to validate seq2seq, and no other task.", "use_generate_on_valid")
    mixed = bool(ledger.get("fp16")) or ledger.get("accelerate.mixed_precision", "no") != "no"
    shared.use_precision(ledger, mixed, "fp16", "accelerate.mixed_precision")
    ledger.mark("machine-only", "How Apex mixes precisions.", "apex_opt_lvl", "*_loss_scale")
    ledger.differs(
        "The original seeded only the order of the rows, and validated one update later in each interval. "
        "seqtune also seeds the new head and dropout."
    )


def _optimizer(ledger: Ledger) -> None:
    ledger.copy({"lr": "training.lr", "weight_decay": "training.weight_decay"})
    shared.use_one_rate(ledger)
    rate, multiplier = ledger.number("lr"), ledger.number("body_lr_multiplier")
    if rate is not None and multiplier is not None:
        ledger.use("training.lr", rate * multiplier, "lr", "body_lr_multiplier", why="their product")
    if name := ledger.text("optimizer"):
        ledger.use("optimizer.name", _OPTIMIZERS.get(name, name), "optimizer")
    adafactor = ("scale_parameter", "relative_step", "warmup_init")
    if name == "Adafactor":
        ledger.copy({key: f"optimizer.{key}" for key in adafactor})
    ledger.mark("no-effect", "The optimizer is not Adafactor.", *adafactor)
    ledger.use("optimizer.no_decay", [], "weight_decay", why="the original decays biases and norms too")
    norm, value = ledger.number("clip_grad_norm"), ledger.number("clip_grad_value")
    if norm and value:
        raise _contradiction(ledger, "clip_grad_norm", "clip_grad_value")
    ledger.use("training.clip_norm", norm or None, "clip_grad_norm", why="" if norm else "no clipping by norm")
    ledger.use("training.clip_value", value or None, "clip_grad_value")


def _schedule(ledger: Ledger) -> None:
    name = ledger.text("lr_scheduler")
    if ledger.get("use_lr_drop"):
        if name:
            raise _contradiction(ledger, "use_lr_drop", "lr_scheduler")
        ledger.use("schedule.kind", "plateau", "use_lr_drop")
        ledger.copy(_RATE_DROP)
    else:
        ledger.use("schedule.kind", shared.schedule_kind(name or "constant"), "lr_scheduler")
        ledger.mark("no-effect", "use_lr_drop is off.", "use_lr_drop", *_RATE_DROP)
    if name in ("", "constant"):
        ledger.use("schedule.warmup_steps", 0, "lr_scheduler", why="no warm-up")
        ledger.mark("no-effect", "This schedule has no warm-up.", "num_warmup_steps")
        if warmup := ledger.whole("num_warmup_steps"):
            ledger.found(
                "ignored-settings",
                f"num_warmup_steps is {warmup:,}, but lr_scheduler has no warm-up. Use constant_with_warmup.",
            )
    else:
        ledger.use("schedule.warmup_steps", ledger.whole("num_warmup_steps") or 0, "num_warmup_steps")
    if ledger.setting("schedule.kind") in ("linear", "cosine", "restarts", "polynomial"):
        length = "num_training_steps" if ledger.get("num_training_steps") else "iters"
        ledger.use("schedule.steps", ledger.whole(length), length)
    if ledger.setting("schedule.kind") == "polynomial":
        ledger.use("schedule.end_lr", 1e-7, "lr_scheduler", why="Transformers' default")
    ledger.mark("no-effect", "The schedule takes no length from it.", "num_training_steps")


def _contradiction(ledger: Ledger, first: str, second: str) -> UserError:
    problem = f"it sets both {first} and {second}, which lm-experiments-tools refuses too."
    return UserError(problem, "Remove the one that you do not want.", ledger.history.source)
