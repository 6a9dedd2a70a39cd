"""A run in the words of a paper's methods section. It says only what the run's records show."""

from collections.abc import Iterator

from seqtune.errors import plural
from seqtune.recipe import SCRATCH
from seqtune.report.subject import Subject
from seqtune.report.text import metric_title, number
from seqtune.verdict.comparison import PARTS, TITLES

_GOALS = {
    "regression": "for regression",
    "classification": "for classification",
    "multilabel": "for multilabel classification",
    "tokens": "to label each position",
    "mlm": "as a masked language model",
    "clm": "as a causal language model",
    "electra": "with the ELECTRA objective",
    "seq2seq": "as a sequence-to-sequence model",
}
_OPTIMIZERS = {"adamw": "AdamW", "adam": "Adam", "lamb": "LAMB", "adafactor": "Adafactor", "sgd": "SGD"}
_SCHEDULES = {
    "linear": "linear decay",
    "cosine": "cosine decay",
    "constant": "a constant rate",
    "restarts": "cosine decay with restarts",
    "polynomial": "polynomial decay",
    "inverse_sqrt": "inverse square root decay",
    "plateau": "a rate that dropped when validation stopped improving",
}


def paragraph(subject: Subject) -> str:
    return " ".join([*_model(subject), *_training(subject), *_outcome(subject)])


def _model(subject: Subject) -> Iterator[str]:
    recipe, result = subject.history.settings, subject.result
    name, method, version = (
        str(recipe.model.name),
        recipe.model.method,
        subject.origin.get("versions", {}).get("seqtune"),
    )
    if name.startswith(SCRATCH):
        what = f"We trained a transformer ({name}) from random weights"
    elif method == "frozen":
        what = f"We trained a new head on the frozen weights of {name}"
    else:
        what = f"We fine-tuned {name}" + " with low-rank adapters (LoRA)" * (str(method) == "lora")
    yield f"{what} {_GOALS.get(str(recipe.task), '')} with seqtune{f' {version}' if version else ''}."
    rows, how = result.get("rows", {}), subject.evidence.get("method")
    counts = [f"{count:,} {PARTS.get(part, 'training')}" for part, count in rows.items() if count]
    unit = "examples" if how else "blocks of tokens" if subject.evidence else "rows"
    if folds := result.get("folds"):
        yield f"We used {len(folds['members'])}-fold cross-validation, and pooled the out-of-fold predictions."
    elif counts:
        yield f"The data comprised {_joined(counts)} {unit}" + (f" (split: {how})." if how else ".")
    if seeds := result.get("seeds"):
        yield f"Predictions are those of an ensemble of {len(seeds['members'])} models that differ in their seed."


def _training(subject: Subject) -> Iterator[str]:
    recipe, result, schedule = subject.history.settings, subject.result, subject.history.schedule
    training = recipe.training
    rates = [f"peak learning rate {training.lr:g}"] if training.lr is not None else []
    rates += [f"{training.head_lr:g} for the head"] if training.head_lr not in (None, training.lr) else []
    rates += [f"weight decay {training.weight_decay:g}"] if training.weight_decay else []
    rates += ["other values for some groups of weights"] * bool(recipe.optimizer.groups)
    warmup = f"{plural(schedule.warmup_steps, 'warm-up step')} and then " if schedule and schedule.warmup_steps else ""
    whole = training.epochs and subject.history.outcome == "finished" and training.rounds == 1
    epochs = f" ({training.epochs:g} epoch{'s' * (training.epochs != 1)})" if whole else ""
    early = ", until early stopping" * (subject.history.outcome == "stopped-early")
    first = " of the first model" * subject.has_members
    yield f"Training{first} ran for {plural(result['steps'], 'step')}{epochs}{early}."
    yield (
        f"It used {_OPTIMIZERS[recipe.optimizer.name]} ({'; '.join(rates)}), with {warmup}"
        f"{_SCHEDULES[recipe.schedule.kind]}, in batches of {training.batch_size}, "
        f"with {result.get('precision', recipe.runtime.precision)} precision and seed {recipe.seed}."
    )
    if search := subject.trials.get("search"):
        how = {"tpe": "a tree-structured Parzen estimator", "random": "random search", "grid": "grid search"}
        halving = " and successive halving" * (len(search["rungs"]) > 1)
        yield (
            f"These settings had the best validation {metric_title(search['metric'])} among "
            f"{plural(len(subject.trials['trials']), 'trial')} (Optuna, with {how[search['sampler']]}{halving})."
        )
    if result["metrics"].get("valid") and result.get("best_step") is not None:
        when = "" if subject.has_members else f", from step {result['best_step']:,}"
        yield f"We kept the weights with the best validation {metric_title(str(training.metric))}{when}."


def _outcome(subject: Subject) -> Iterator[str]:
    result, split, metric = subject.result, subject.split, str(subject.metric)
    if split is None or (score := result["metrics"][split].get(metric)) is None:
        return
    ends = result.get("intervals", {}).get(split, {}).get(metric)
    drawn = "groups of related rows" if subject.evidence.get("method") else "the held-out data"
    span = f" (95% interval {number(ends[0])} to {number(ends[1])}, by a bootstrap over {drawn})" if ends else ""
    caveat = "; there was no separate test set" * (split == "valid")
    yield f"On the {PARTS[split]} set, {metric_title(metric)} was {number(score)}{span}{caveat}."
    if comparison := result.get("comparison"):
        rival = result["baselines"][comparison["baseline"]][split].get(comparison["metric"])
        if rival is not None:
            p = comparison["p"]
            test = "" if p is None else f" (paired bootstrap, {'p < 0.001' if p < 0.001 else f'p = {p:.2g}'})"
            name = TITLES.get(comparison["baseline"], comparison["baseline"])
            yield f"The {name} baseline reached {number(rival)}{test}."


def _joined(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))
