"""Determined's checkpoint metadata (metadata.json, load_data.json) and experiment configs (YAML)."""

import math
import re

from seqtune.errors import UserError
from seqtune.importers import determined_search, shared
from seqtune.importers.determined_search import Hyperparameter
from seqtune.importers.documents import Document
from seqtune.importers.ledger import Ledger

FORMAT = "determined"

# The ProtBert trials of CBMI-HTW/TaxonomicClassification-NGS-NN, whose code is known.
_PROTBERT = {
    "bert_lr": "training.lr",
    "classification_lr": "training.head_lr",
    "classification_feature": "model.head_width",
    "classification_dropout": "model.head_dropout",
    "sequence_length": "data.max_length",
    "bert_freeze": "model.method",
}
# Any other trial's code is not in the record, so its hyperparameters are taken at their names.
_BY_NAME = {
    **dict.fromkeys(("learning_rate", "lr", "base_learning_rate", "initial_lr"), "training.lr"),
    **dict.fromkeys(("weight_decay", "wd"), "training.weight_decay"),
    **dict.fromkeys(("adam_epsilon", "adam_eps"), "optimizer.eps"),
    **dict.fromkeys(("max_grad_norm", "clip_grads_l2_norm"), "training.clip_norm"),
    **dict.fromkeys(("num_warmup_steps", "warmup_steps"), "schedule.warmup_steps"),
    **dict.fromkeys(("max_seq_length", "max_length", "sequence_length"), "data.max_length"),
    **dict.fromkeys(("pretrained_model_name_or_path", "model_name_or_path"), "model.name"),
    "warmup_ratio": "schedule.warmup_ratio",
    "num_training_steps": "schedule.steps",
    "lr_scheduler_type": "schedule.kind",
    "optimizer": "optimizer.name",
    "momentum": "optimizer.momentum",
    "dropout": "model.dropout",
}
_MACHINE = (
    *("bind_mounts", "checkpoint_storage", "data_layer", "debug", "description", "environment", "internal", "labels"),
    *("max_restarts", "name", "optimizations", "pbs", "profiling", "project", "resources", "scheduling_unit", "slurm"),
    *("security", "tensorboard_storage", "workspace", "log_policies", "retention_policy", "integrations"),
    *("data.worker", "data.num_workers", "data.download_data", "searcher.max_concurrent_trials"),
)
_ABOUT_THE_CHECKPOINT = ("determined_version", "experiment_id", "trial_id", "format", "framework", "metadata")


def recognises(document: Document) -> bool:
    keys = document.entries[0].keys()
    if "experiment_config" in keys:
        return "hparams" in keys or document.cut_off
    return "searcher" in keys and bool({"hyperparameters", "entrypoint"} & keys)


def read(document: Document) -> Ledger:
    ledger = Ledger(FORMAT, str(document.path), document.entries[0])
    config = "experiment_config." if ledger.has("experiment_config") else ""
    if config and not ledger.mapping("experiment_config") and not ledger.mapping("hparams"):
        fix = "Import the experiment's YAML config, which `det experiment config ID` prints."
        raise UserError("this Determined checkpoint holds no config.", fix, str(document.path))
    hyperparameters = determined_search.hyperparameters(ledger, config)
    is_protbert = {"bert_lr", "classification_lr"} <= {each.name for each in hyperparameters}
    (_protbert if is_protbert else _unknown_trial)(ledger, config, hyperparameters)
    determined_search.use_searcher(ledger, config, hyperparameters)
    _length(ledger, config)
    _checkpoints(ledger, config)
    ledger.copy({f"{config}reproducibility.experiment_seed": "seed"})
    if metric := ledger.text(f"{config}searcher.metric"):
        keys = (f"{config}searcher.metric", f"{config}searcher.smaller_is_better")
        shared.use_metric(ledger, metric, bool(ledger.get(keys[1], True)), *keys)
    precision = f"{config}optimizations.mixed_precision"
    if is_protbert or ledger.has(precision):
        shared.use_precision(ledger, ledger.get(precision, "O0") != "O0", precision)
    ledger.mark("machine-only", "Where and how it ran, or how it is reported.", *(config + key for key in _MACHINE))
    ledger.mark("machine-only", "About the checkpoint.", *_ABOUT_THE_CHECKPOINT, "trial_type")
    ledger.mark_unset()
    ledger.mark("unsupported", "seqtune cannot fetch it. Pass its weights as --model.", f"{config}searcher.source_*")
    ledger.mark("unsupported", "seqtune first validates after training begins.", f"{config}perform_initial_validation")
    ledger.mark("unsupported", "Only the trial's code knows what it means.", f"{config}data")
    return ledger


def _protbert(ledger: Ledger, config: str, hyperparameters: list[Hyperparameter]) -> None:
    entrypoint, data = f"{config}entrypoint", f"{config}data."
    for target, value in {
        "task": "classification",
        "data.targets": ["header:last"],
        "data.long": "truncate",
        "model.pooling": "mean",
        "model.head": "mlp",
        "training.weight_decay": 0.0,
        "training.clip_norm": None,
        "optimizer.name": "lamb",
        "schedule.kind": "constant",
        "schedule.warmup_steps": 0,
    }.items():
        ledger.use(target, value, entrypoint, why="the trial's code")
    ledger.mark("used", "Names the trial's code.", "trial_cls_spec")
    ledger.copy({f"{data}train_data": "data.train", f"{data}val_data": "data.valid"})
    ledger.copy({f"{data}pretrained_path": "model.name"})
    if ledger.text(f"{data}voc_path") == f"{ledger.text(f'{data}pretrained_path').rstrip('/')}/vocab.txt":
        ledger.mark("used", "The model folder's own vocabulary.", f"{data}voc_path")
    else:
        ledger.copy({f"{data}voc_path": "model.tokenizer"})
    ledger.mark("no-effect", "The trial never reads it. Pass it as --test to have it scored.", f"{data}test_data")
    if ledger.get(f"{data}test_data"):
        ledger.found("ignored-settings", "The trial never reads data.test_data. Pass it as --test to have it scored.")
    for each in hyperparameters:
        if each.name == "bert_freeze":
            each.use(ledger, "model.method", lambda frozen: "frozen" if frozen else "full")
            if each.value or each.range:
                ledger.use("model.frozen_dropout", True, each.key, why="the frozen encoder's dropout stays on")
        elif each.name == "reduce_to_binary_problem" and "FrameClassification" in ledger.text(entrypoint):
            each.use(ledger, "data.positive_class", lambda binary: "0" if binary else None)
        elif each.name in _PROTBERT:
            each.use(ledger, _PROTBERT[each.name])
        elif each.name == "global_batch_size":
            _batch(ledger, config, each)
        elif each.name == "reduce_to_binary_problem":
            ledger.mark("no-effect", "Only FrameClassification reads it.", *each.keys)
    ledger.differs(
        "The original fused the two residues at each FASTA line break into one unknown word, and gave val_acc as a "
        "percentage averaged over batches. seqtune joins the lines, and gives accuracy as a share of all rows."
    )


def _unknown_trial(ledger: Ledger, config: str, hyperparameters: list[Hyperparameter]) -> None:
    names = (ledger.text(config + key) for key in ("name", "description"))
    command = ledger.get(f"{config}entrypoint")
    words = command if isinstance(command, list) else [command]
    entrypoint = " ".join(str(word) for word in words if isinstance(word, str | int))
    if medium := shared.other_medium(entrypoint, *names):
        ledger.cannot_carry_over(f"This looks like a run on {medium} data, whose model and data seqtune cannot use.")
    else:
        ledger.cannot_carry_over("The task, model and loss live in the trial's code, which the record does not hold.")
    ledger.mark("unsupported", "seqtune never runs a trial's code.", f"{config}entrypoint", "trial_cls_spec")
    if epochs := re.search(r"--(?:num[_-]train[_-]|max[_-])?epochs[ =](\d+)", entrypoint):
        ledger.use("training.epochs", epochs[1], f"{config}entrypoint")
    ledger.copy({f"{config}data.pretrained_model_name": "model.name"})
    for each in hyperparameters:
        target = _BY_NAME.get(each.name.rpartition(".")[2])
        if each.name == "global_batch_size":
            _batch(ledger, config, each)
        elif target is None or target in ledger.settings:
            ledger.mark("unsupported", "Only the trial's code knows what it means.", *each.keys)
        elif target == "optimizer.name":
            each.use(ledger, target, lambda name: str(name).lower(), why="going by its name")
        elif target == "schedule.kind":
            each.use(ledger, target, lambda name: shared.schedule_kind(str(name)), why="going by its name")
        else:
            each.use(ledger, target, why="going by its name")
    if "optimizer.momentum" in ledger.settings and "optimizer.name" not in ledger.settings:
        ledger.assume("optimizer.name", "sgd", "the usual optimizer with a momentum")
    if not any(target.startswith("schedule.") for target in ledger.settings):
        ledger.assume("schedule.kind", "constant", "no hyperparameter speaks of a schedule")
        ledger.assume("schedule.warmup_steps", 0, "no hyperparameter speaks of a warm-up")
    elif "schedule.kind" not in ledger.settings:
        ledger.assume("schedule.kind", "linear", "the usual schedule with these hyperparameters")


def _aggregation(ledger: Ledger, config: str) -> int:
    return max(ledger.whole(f"{config}optimizations.aggregation_frequency") or 1, 1)


def _batch(ledger: Ledger, config: str, size: Hyperparameter) -> None:
    batches = _aggregation(ledger, config)
    why = "already the total over all slots" if batches == 1 else f"times {batches} batches in an update"
    size.use(ledger, "training.batch_size", lambda rows: rows * batches if isinstance(rows, int) else rows, why=why)
    ledger.mark("used", "Batches in an update.", f"{config}optimizations.aggregation_frequency")
    averaged = f"{config}optimizations.average_aggregated_gradients"
    if batches > 1 and not ledger.get(averaged, True):
        ledger.mark("unsupported", "seqtune always averages the gradient over an update's rows.", averaged)
    ledger.mark("no-effect" if batches == 1 else "used", "seqtune averages over an update's rows.", averaged)


def _length(ledger: Ledger, config: str) -> None:
    searcher = f"{config}searcher."
    length = searcher + ("max_time" if ledger.has(f"{searcher}max_time") else "max_length")
    unit = ledger.text(f"{searcher}time_metric") or "batches"
    if steps := _updates(ledger, config, length, unit):
        ledger.use("training.steps", steps, length, f"{searcher}time_metric")
        ledger.summary["epochs"] = ledger.get(f"{length}.epochs")
    elif ledger.has(f"{length}.epochs") or (unit.startswith("epoch") and ledger.has(length)):
        ledger.use("training.epochs", ledger.get(f"{length}.epochs", ledger.get(length)), length)
    for key, target in (
        ("min_validation_period", "training.eval_every"),
        ("min_checkpoint_period", "checkpoints.every"),
    ):
        if every := _updates(ledger, config, config + key):
            ledger.use(target, every, config + key)
        elif key == "min_validation_period" and ledger.get(f"{config}{key}.epochs") == 1:
            ledger.mark("used", "seqtune validates after each epoch by default.", config + key)
        elif not any(ledger.mapping(config + key).values()):
            ledger.mark("no-effect", "0 turns it off.", config + key)
    ledger.mark("no-effect", "No length is given in epochs.", f"{config}records_per_epoch")


def _updates(ledger: Ledger, config: str, key: str, unit: str = "batches") -> int | None:
    """A length in batches, records or epochs, as updates. None if the record does not say enough."""
    if isinstance(ledger.get(key), dict):
        unit = str(next(iter(ledger.get(key)), unit))
        key = f"{key}.{unit}"
    count = ledger.number(key)
    if not count:
        return None
    if unit.startswith(("batch", "step")):
        return math.ceil(count / _aggregation(ledger, config))
    rows = 1 if unit == "records" else ledger.whole(f"{config}records_per_epoch") if unit.startswith("epoch") else None
    if not rows or not (batch := ledger.setting("training.batch_size")):
        return None
    if unit != "records":
        ledger.mark("used", "Turns epochs into updates.", f"{config}records_per_epoch")
    return math.ceil(count * rows / batch)


def _checkpoints(ledger: Ledger, config: str) -> None:
    policy, storage = f"{config}checkpoint_policy", f"{config}checkpoint_storage."
    ledger.use("checkpoints.on_validation", ledger.get(policy) == "all", policy)
    if ledger.get(policy) == "none":
        ledger.mark("no-effect", "checkpoint_policy saves none at validations.", f"{storage}save_trial_best")
    else:
        ledger.copy({f"{storage}save_trial_best": "checkpoints.keep_best"})
    ledger.copy({f"{storage}save_trial_latest": "checkpoints.keep_latest"}, why="seqtune keeps at least 2, to resume")
    ledger.mark("machine-only", "Each trial keeps its own best model.", f"{storage}save_experiment_best")
