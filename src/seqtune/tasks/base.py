"""The contract between a task and the training loop."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from seqtune.data.examples import Encoded, Examples
from seqtune.data.labels import Labels
from seqtune.data.tokenize import Tokenizer
from seqtune.errors import UserError
from seqtune.metrics import Scores
from seqtune.model.backbones import Backbone
from seqtune.model.batch import PackedBatch
from seqtune.model.network import Network
from seqtune.recipe import Recipe

# Calls a network, on whatever processes it lies.
Call = Callable[..., Any]


@dataclass(frozen=True)
class Batch:
    inputs: tuple[Any, ...]  # what the network is called with
    targets: Tensor
    counts: dict[str, float]  # how many terms each loss sum has
    terms: np.ndarray | None = None  # how many of `targets` each row has, where that is not one


@dataclass(frozen=True)
class Evaluation:
    outputs: np.ndarray  # for each row: its prediction, or for a language model its sums
    scores: Scores | None  # None if any output is not finite


class Task(ABC):
    """A loss is a set of named sums, each with a count. The loop divides once, by the count of the whole step."""

    language_head: ClassVar[bool] = False  # whether the backbone must be able to name tokens
    generates: ClassVar[bool] = False  # whether `predict` takes a number of passes that depends on the input

    def __init__(self, recipe: Recipe, labels: Labels | None, tokenizer: Tokenizer) -> None:
        self.recipe, self.labels, self.tokenizer = recipe, labels, tokenizer

    @abstractmethod
    def build(self, backbone: Backbone, generator: Backbone | None) -> Network: ...

    @abstractmethod
    def batch(self, examples: Examples, rows: np.ndarray, step: int, device: torch.device) -> Batch:
        """Anything random depends only on the seed, the step and the row. Evaluation is step 0."""

    @abstractmethod
    def loss_sums(self, outputs: Any, batch: Batch) -> dict[str, Tensor]: ...

    @abstractmethod
    def assess(self, outputs: Any, batch: Batch) -> np.ndarray:
        """(rows, ...): what `evaluate` needs to know of each row."""

    @abstractmethod
    def evaluate(self, assessed: np.ndarray, examples: Examples, rows: np.ndarray) -> Evaluation: ...

    def predict_rows(self, network: Call, encoded: Encoded, rows: np.ndarray, device: torch.device) -> np.ndarray:
        return self.predict(network, PackedBatch.from_pack(encoded.pack(rows), device))

    def predict(self, network: Call, batch: PackedBatch) -> np.ndarray:
        """For each row: numbers in the user's units, probabilities, or text."""
        problem = f"A model trained with --task {self.recipe.task} has nothing to predict."
        raise UserError(problem, "Use embed, variants or evaluate, or fine-tune it by passing it to train as --model.")
