"""Each task: its code, its kind of label and its scores."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TaskEntry:
    task: str
    labels: str | None  # None for a language model, which learns from its input alone
    metrics: tuple[str, ...]
    default_metric: str


_CLASS_METRICS = ("accuracy", "mcc", "f1_macro", "auroc", "auprc")
_LANGUAGE_METRICS = ("loss", "accuracy", "perplexity")

TASKS = {
    "regression": TaskEntry(
        task="seqtune.tasks.regression:Regression",
        labels="seqtune.data.labels.numbers:Numbers",
        metrics=("pearson", "spearman", "pearson_r2", "r2", "mse", "mae"),
        default_metric="pearson",
    ),
    "classification": TaskEntry(
        task="seqtune.tasks.classification:Classification",
        labels="seqtune.data.labels.classes:Classes",
        metrics=_CLASS_METRICS,
        default_metric="mcc",
    ),
    "multilabel": TaskEntry(
        task="seqtune.tasks.multilabel:Multilabel",
        labels="seqtune.data.labels.tags:Tags",
        metrics=_CLASS_METRICS,
        default_metric="auprc",
    ),
    "tokens": TaskEntry(
        task="seqtune.tasks.tokens:Tokens",
        labels="seqtune.data.labels.positions:Positions",
        metrics=_CLASS_METRICS,
        default_metric="accuracy",
    ),
    "mlm": TaskEntry("seqtune.tasks.masked:MaskedLanguageModel", None, _LANGUAGE_METRICS, "loss"),
    "clm": TaskEntry("seqtune.tasks.causal:CausalLanguageModel", None, _LANGUAGE_METRICS, "loss"),
    "electra": TaskEntry("seqtune.tasks.electra:Electra", None, _LANGUAGE_METRICS, "loss"),
    "seq2seq": TaskEntry(
        task="seqtune.tasks.seq2seq:Seq2Seq",
        labels="seqtune.data.labels.texts:Texts",
        metrics=("exact_match", "token_error_rate", "bleu", "chrf", *_LANGUAGE_METRICS),
        default_metric="loss",
    ),
}
