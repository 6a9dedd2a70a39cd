"""The settings that seqtune chooses, by rules about the data's size and length and the model's size."""

import math
import operator
from collections.abc import Sequence
from itertools import accumulate, takewhile

import numpy as np

from seqtune.data.examples import Examples, Translations
from seqtune.data.plan import Rows, steps_per_epoch
from seqtune.errors import UserError
from seqtune.recipe import SCRATCH, Recipe

_PRETRAINED = {"protein": "facebook/esm2_t6_8M_UR50D", "text": "sentence-transformers/all-MiniLM-L6-v2"}
_GENERATING = {"clm": {"text": "distilbert/distilgpt2"}, "seq2seq": {"text": "google-t5/t5-small"}}
_PRETRAINING = ("mlm", "clm", "electra")
_MOST_USUAL_STEPS = 30_000
CONTINUATION_TOKENS = 64


def choose_model(recipe: Recipe, training_letters: int) -> str:
    """A pretrained model has its own tokenizer, so asking for another means a new model."""
    published = _GENERATING.get(str(recipe.task), _PRETRAINED).get(str(recipe.data.alphabet))
    if published and not (recipe.model.tokenizer or recipe.model.config or recipe.tokenizer.kind):
        return published
    return SCRATCH + ("config" if recipe.model.config else "tiny" if training_letters < 50_000_000 else "small")


def choose_pooling(recipe: Recipe, inputs: Sequence[Sequence[str]], training_rows: np.ndarray) -> Recipe:
    """Pairs of a sequence and its variant are compared. Read end to end, their few differences would be lost."""
    pooling = recipe.model.pooling or ("first" if recipe.model.head == "pooler" else None)
    if pooling is None and len(inputs) == 2 and recipe.data.alphabet != "text":
        sample = training_rows[:: max(1, len(training_rows) // 500)]
        pooling = "difference" if np.mean([_are_variants(inputs[0][r], inputs[1][r]) for r in sample]) >= 0.9 else None
    if pooling != "difference":
        return recipe.replace({"model.pooling": pooling or "mean"})
    if len(inputs) != 2:
        raise UserError("model.pooling is difference, which compares the halves of a pair.", "Give --input twice.")
    # Dropout would make the halves differ by more than the variant does.
    return recipe.replace({"model.pooling": pooling, "model.dropout": recipe.model.dropout or 0.0})


def choose_head(recipe: Recipe) -> Recipe:
    """A head gets a hidden layer if it learns alone, or if it combines a library's sites, whose effects do not add up.

    A head on few changes, or on fixed vectors, gets them to scale.
    """
    model = recipe.model
    alone = model.method == "frozen" and not model.frozen_dropout
    standardise = (alone and model.head != "pooler") or model.pooling in ("variable", "mutated")
    chosen = {"model.head": model.head or ("mlp" if alone or model.pooling == "variable" else "linear")}
    return recipe.replace(
        chosen | {"model.standardise": standardise if model.standardise is None else model.standardise}
    )


def _are_variants(first: str, second: str) -> bool:
    """Whether nine letters in ten agree, counting from the start or, past an insertion or deletion, from the end."""
    if len(first) == len(second):
        same = sum(map(operator.eq, first, second))
    else:
        ends = (map(operator.eq, first, second), map(operator.eq, reversed(first), reversed(second)))
        same = sum(sum(takewhile(bool, matches)) for matches in ends)
    return same >= 0.9 * max(len(first), len(second))


def choose_training(recipe: Recipe, rows: int, median_length: float, width: int) -> Recipe:
    """Fill in the training settings that the user left open, for this many training rows of this length in tokens."""
    given, scratch = recipe.training, str(recipe.model.name).startswith(SCRATCH)
    names_tokens = recipe.task in (*_PRETRAINING, "seq2seq")
    # With very short rows, a step's fixed costs outweigh its work unless it has more of them.
    most = 32 if not scratch or recipe.task in _PRETRAINING else 128 if median_length < 24 else 64
    if recipe.model.parent and not scratch and recipe.model.method != "frozen":
        # Variants are alike, so more steps tell more than larger ones, and the more so where few sites vary.
        most = 8 if recipe.model.pooling == "variable" else 16
    batch_size = given.batch_size or _batch_size(rows, most, given.epochs)
    alone = recipe.model.method == "frozen"
    epochs = given.epochs or (1 if given.rounds > 1 else _epochs(math.ceil(rows / batch_size), scratch, recipe))
    rate = _rate(width, scratch, recipe) if given.lr is None else given.lr
    head_rate = rate * (1 if alone or scratch or names_tokens or not rate else _head_factor(rate, recipe))
    decay = 0.3 if scratch and not names_tokens else 0.01
    chosen = {
        "training.batch_size": batch_size,
        "training.epochs": None if given.steps is not None or given.round_steps else epochs,
        "training.lr": rate,
        "training.head_lr": float(f"{head_rate:.6g}") if given.head_lr is None else given.head_lr,
        "training.weight_decay": decay if given.weight_decay is None else given.weight_decay,
    }
    return recipe.replace(chosen)


def round_lengths(recipe: Recipe, sizes: Sequence[int]) -> list[int]:
    """The steps of each round, where the rounds take turns on sources with these numbers of rows."""
    training, rounds = recipe.training, recipe.training.rounds
    assert training.batch_size
    if training.steps is not None and training.round_steps:
        whole, rest = divmod(training.steps, training.round_steps)
        return [training.round_steps] * whole + [rest] * (rest > 0) or [0]
    if training.steps is not None:
        each, rest = divmod(training.steps, rounds)
        return [each + (index < rest) for index in range(min(rounds, training.steps))] or [0]
    if training.round_steps:
        return [training.round_steps] * rounds
    epoch_steps = [steps_per_epoch(size, training.batch_size, training.drop_last) for size in sizes]
    return [math.ceil((training.epochs or 0) * epoch_steps[index % len(sizes)] - 1e-9) or 1 for index in range(rounds)]


def extended_rounds(before: list[int], now: list[int], done: int) -> list[int]:
    """The rounds of a run that goes on after `done` steps. Those that are over keep their lengths."""
    over = sum(end < done for end in accumulate(before))
    rounds = [*before[:over], *now[over:]]
    rounds[-1] += sum(now) - sum(rounds)
    return rounds if min(rounds) > 0 else now


def validation_interval(recipe: Recipe, sizes: Sequence[int]) -> int:
    """Once an epoch, unless that would be fewer than 4 or more than 20 times."""
    assert recipe.training.batch_size
    steps = max(1, sum(round_lengths(recipe, sizes)))
    epoch = steps_per_epoch(sum(sizes), recipe.training.batch_size, recipe.training.drop_last)
    interval = (
        epoch * math.ceil(steps / epoch / 20) if steps >= 4 * epoch else max(math.ceil(steps / 4), min(epoch, 200))
    )
    return recipe.training.eval_every or interval


def generated_tokens(recipe: Recipe, examples: Examples, training_rows: Rows) -> int | None:
    """A quarter more than the longest training target, so that a model which never stops costs little."""
    if isinstance(examples.encoded, Translations):
        longest = int(examples.encoded.targets.lengths[training_rows].max())
        return min(math.ceil(1.25 * longest), examples.encoded.targets.max_length)
    return CONTINUATION_TOKENS if recipe.task in _GENERATING else None


def _batch_size(rows: int, most: int, epochs: float | None) -> int:
    """The largest power of two that gives an epoch 64 steps, and a run of few epochs 128."""
    largest = min(rows / 64, rows * epochs / 128) if epochs else rows / 64
    return int(np.clip(2 ** math.floor(math.log2(max(1, largest))), 8, most))


def _epochs(epoch_steps: int, scratch: bool, recipe: Recipe) -> int:
    """Small data sets get more passes, and large ones fewer."""
    fewest_steps, usual, most = (1500, 10, 40) if scratch else (500, 4, 10)
    if scratch and _translates(recipe):
        fewest_steps = 3000  # it must learn to align its output with its input, as well as what to write
    if recipe.model.method == "frozen" and not recipe.model.frozen_dropout:
        fewest_steps, usual, most = 1000, 10, 100  # from the cache, an epoch costs almost nothing
    if usual * epoch_steps > _MOST_USUAL_STEPS:
        return max(1 if recipe.task in _PRETRAINING else 2, round(_MOST_USUAL_STEPS / epoch_steps))
    return int(np.clip(round(fewest_steps / epoch_steps), usual, most))


def _rate(width: int, scratch: bool, recipe: Recipe) -> float:
    """Wider models want lower rates. T5's weights are far larger than BERT's, and want higher ones."""
    if recipe.model.method == "frozen":
        return 1e-3
    pretrained = (2e-4 if recipe.task == "seq2seq" else 3e-5) * (768 / width) ** 1.3
    if recipe.model.method == "lora":  # adapters start from zero, and have few ways to move
        pretrained = min(10 * pretrained, 2e-3)
    return float(f"{((0.256 if _translates(recipe) else 0.128) / width if scratch else pretrained):.1g}")


def _translates(recipe: Recipe) -> bool:
    return recipe.task == "seq2seq" and bool(recipe.data.targets)


def _head_factor(rate: float, recipe: Recipe) -> float:
    """A new head must learn faster than a pretrained backbone, or the backbone is bent to suit a random one.

    On standardised vectors, a step of the same size moves its output about ten times as far.
    """
    return float(np.clip(round((3e-4 if recipe.model.standardise else 3e-3) / rate), 1, 30))
