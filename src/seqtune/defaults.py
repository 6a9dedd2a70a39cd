"""The settings that seqtune chooses, by rules about the data's size and length and the model's size."""

import math
import operator
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np

from seqtune.errors import UserError, quote
from seqtune.recipe import SCRATCH, Recipe

SCRATCH_TYPE = "seqtune-scratch"

_PRETRAINED = {"protein": "facebook/esm2_t6_8M_UR50D", "text": "sentence-transformers/all-MiniLM-L6-v2"}
# width, layers, heads
_SCRATCH_SIZES = {"tiny": (64, 2, 4), "small": (256, 4, 8), "base": (768, 12, 12)}
_SCRATCH_POSITIONS = 512
_MOST_USUAL_STEPS = 30_000


def choose_model(alphabet: str, training_letters: int) -> str:
    return _PRETRAINED.get(alphabet) or SCRATCH + ("tiny" if training_letters < 50_000_000 else "small")


def choose_pooling(recipe: Recipe, inputs: Sequence[Sequence[str]], training_rows: np.ndarray) -> Recipe:
    """Pairs of a sequence and its variant are compared. Read end to end, their few differences would be lost."""
    pooling = recipe.model.pooling
    if pooling is None and len(inputs) == 2 and recipe.data.alphabet != "text":
        sample = training_rows[:: max(1, len(training_rows) // 500)]
        pooling = "difference" if np.mean([_are_variants(inputs[0][r], inputs[1][r]) for r in sample]) >= 0.9 else None
    if pooling != "difference":
        return recipe.replace({"model.pooling": pooling or "mean"})
    if len(inputs) != 2:
        raise UserError("model.pooling is difference, which compares the halves of a pair.", "Give --input twice.")
    # Dropout would make the halves differ by more than the variant does.
    return recipe.replace({"model.pooling": pooling, "model.dropout": recipe.model.dropout or 0.0})


def _are_variants(first: str, second: str) -> bool:
    """Whether nine letters in ten agree, counting from the start or, past an insertion or deletion, from the end."""
    if len(first) == len(second):
        same = sum(map(operator.eq, first, second))
    else:
        ends = (map(operator.eq, first, second), map(operator.eq, reversed(first), reversed(second)))
        same = sum(sum(takewhile(bool, matches)) for matches in ends)
    return same >= 0.9 * max(len(first), len(second))


def scratch_config(recipe: Recipe, vocabulary_size: int, lengths: np.ndarray) -> dict[str, Any]:
    """The config of a new model for training rows of these lengths, in tokens."""
    size = str(recipe.model.name).removeprefix(SCRATCH)
    if size not in _SCRATCH_SIZES:
        raise UserError(
            f"There is no model {quote(recipe.model.name)}.", "Use scratch:tiny, scratch:small or scratch:base."
        )
    width, layers, heads = _SCRATCH_SIZES[size]
    stem = recipe.data.alphabet != "text"
    stride = (recipe.model.stride or _stride(float(np.median(lengths)))) if stem else 1
    return {
        "model_type": SCRATCH_TYPE,
        "vocab_size": vocabulary_size,
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "intermediate_size": (2 if size == "tiny" else 4) * width,
        "max_position_embeddings": max(_SCRATCH_POSITIONS * stride, recipe.data.max_length or 0),
        "hidden_dropout_prob": 0.1,
        "attention_probs_dropout_prob": 0.0,
        "stem_kernels": [9, 5] if stem else None,
        "stem_stride": stride,
    }


def _stride(median_length: float) -> int:
    """Pool letters into blocks as sequences grow: attention gets cheaper, and a motif may shift a little."""
    return 1 if median_length < 24 else 2 if median_length < 256 else 4 if median_length < 1024 else 8


def choose_training(recipe: Recipe, lengths: np.ndarray, width: int) -> Recipe:
    """Fill in the training settings that the user left open, for training rows of these lengths in tokens."""
    given, rows = recipe.training, len(lengths)
    scratch = str(recipe.model.name).startswith(SCRATCH)
    # With very short rows, a step's fixed costs outweigh its work unless it has more of them.
    most = 32 if not scratch else 128 if np.median(lengths) < 24 else 64
    batch_size = given.batch_size or _batch_size(rows, most, given.epochs)
    steps_per_epoch = math.ceil(rows / batch_size)
    epochs = None if given.steps else given.epochs or _epochs(steps_per_epoch, scratch)
    rate = given.lr or _rate(width, scratch)
    chosen = {
        "training.batch_size": batch_size,
        "training.epochs": epochs,
        "training.lr": rate,
        "training.head_lr": given.head_lr or rate * (1 if scratch else _head_factor(rate)),
        "training.weight_decay": (0.3 if scratch else 0.01) if given.weight_decay is None else given.weight_decay,
    }
    return recipe.replace(chosen)


def total_steps(recipe: Recipe, rows: int) -> int:
    training = recipe.training
    assert training.batch_size
    return training.steps or math.ceil((training.epochs or 0) * math.ceil(rows / training.batch_size) - 1e-9) or 1


def validation_interval(recipe: Recipe, rows: int) -> int:
    """Once an epoch, unless that would be fewer than 4 or more than 20 times."""
    assert recipe.training.batch_size
    steps, epoch = total_steps(recipe, rows), math.ceil(rows / recipe.training.batch_size)
    interval = (
        epoch * math.ceil(steps / epoch / 20) if steps >= 4 * epoch else max(math.ceil(steps / 4), min(epoch, 200))
    )
    return recipe.training.eval_every or interval


def _batch_size(rows: int, most: int, epochs: float | None) -> int:
    """The largest power of two that gives an epoch 64 steps, and a run of few epochs 128."""
    largest = min(rows / 64, rows * epochs / 128) if epochs else rows / 64
    return int(np.clip(2 ** math.floor(math.log2(max(1, largest))), 8, most))


def _epochs(steps_per_epoch: int, scratch: bool) -> int:
    """Small data sets get more passes, and large ones fewer."""
    fewest_steps, usual, most = (1500, 10, 40) if scratch else (500, 4, 10)
    if usual * steps_per_epoch > _MOST_USUAL_STEPS:
        return max(2, round(_MOST_USUAL_STEPS / steps_per_epoch))
    return int(np.clip(round(fewest_steps / steps_per_epoch), usual, most))


def _rate(width: int, scratch: bool) -> float:
    """Wider models want lower rates."""
    return float(f"{(0.128 / width if scratch else 3e-5 * (768 / width) ** 1.3):.1g}")


def _head_factor(rate: float) -> float:
    """A new head must learn faster than a pretrained backbone, or the backbone is bent to suit a random one."""
    return float(np.clip(round(3e-3 / rate), 1, 30))
