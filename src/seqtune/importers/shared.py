"""Names and habits that several tools share."""

import re

from seqtune import registry
from seqtune.importers.ledger import Ledger
from seqtune.metrics import LOWER_IS_BETTER

# The rule that Transformers' examples made common. It does not match T5's layer_norm.
UNDECAYED = ["bias", "LayerNorm.weight"]

_SCHEDULES = {
    "constant": "constant",
    "linear": "linear",
    "cosine": "cosine",
    "cosine_with_restarts": "restarts",
    "cosine_with_hard_restarts": "restarts",
    "polynomial": "polynomial",
    "polynomial_decay": "polynomial",
    "inverse_sqrt": "inverse_sqrt",
}
_METRICS = {
    "acc": "accuracy",
    "categorical_accuracy": "accuracy",
    "matthews_correlation": "mcc",
    "macro_f1": "f1_macro",
    "auc": "auroc",
    "roc_auc": "auroc",
    "pr_auc": "auprc",
    "pearsonr": "pearson",
    "pearsonr2": "pearson_r2",
    "spearmanr": "spearman",
    "sacrebleu": "bleu",
}
_LOWER_IS_BETTER = LOWER_IS_BETTER | {"rmse", "ppl", "error", "wer", "cer"}
_OTHER_MEDIA = {
    "speech": r"whisper|wav2vec2?|hubert|librispeech|asr|speech|audio",
    "image": r"mnist|cifar\d*|imagenet|coco|resnet\d*|vit|swin|convnext|detr|segformer|unet|yolo\w*|image|iou",
}


def schedule_kind(name: str) -> str:
    """From the name of a Transformers schedule. An unknown name comes back as it is."""
    return _SCHEDULES.get(re.sub(r"(_schedule)?(_with_warmup)?$", "", name), name)


def metric_name(name: str) -> str:
    name = re.sub(r"^(eval|val|valid|validation|test)_", "", name.lower())
    return _METRICS.get(name, name)


def lower_is_better(metric: str) -> bool:
    return bool(_LOWER_IS_BETTER & set(re.split(r"[_/ ]", metric.lower())))


def use_metric(ledger: Ledger, name: str, minimised: bool, *keys: str) -> None:
    """The score that picks the best model, if the task has it and the original ranked it the same way up."""
    metric, task = metric_name(name), registry.TASKS.get(ledger.setting("task"))
    known = task.metrics if task else [each for entry in registry.TASKS.values() for each in entry.metrics]
    if metric != "loss" and metric not in known:
        ledger.mark("unsupported", "seqtune has no such score, and picks the best model by its default one.", *keys)
    elif ledger.use("training.metric", metric, *keys) and minimised != lower_is_better(metric):
        kept, best = ("lowest", "highest") if minimised else ("highest", "lowest")
        message = f"The original took the {kept} {metric} for the best."
        ledger.differs(f"{message} seqtune takes the {best}.")
        ledger.found("metric-upside-down", f"{message} Rank by the {best}, and train again.")


def use_precision(ledger: Ledger, mixed: bool, *keys: str) -> None:
    why = "mixed precision, of the kind that suits the hardware" if mixed else "full precision"
    ledger.use("runtime.precision", "auto" if mixed else "fp32", *keys, why=why)


def use_one_rate(ledger: Ledger) -> None:
    """seqtune would otherwise train a new head faster than its backbone."""
    rate = ledger.settings.get("training.lr")
    if rate and ledger.setting("task") not in ("mlm", "clm", "electra", "seq2seq"):
        ledger.use("training.head_lr", rate.value, why="one rate for all weights", assumed=rate.assumed)


def other_medium(*names: str) -> str | None:
    """`speech` or `image`, if the names of a run's model, data or scores show that it did not train on sequences."""
    words = re.split(r"[^a-z0-9]+", " ".join(names).lower())
    found = (medium for medium, signs in _OTHER_MEDIA.items() if any(re.fullmatch(signs, word) for word in words))
    return next(found, None)
