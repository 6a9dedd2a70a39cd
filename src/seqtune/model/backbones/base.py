"""The Backbone interface."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from torch import Tensor, nn

from seqtune.errors import UserError, quote
from seqtune.hub.configs import kind_of
from seqtune.model.batch import PackedBatch
from seqtune.notices import Notice

# Small heads that a checkpoint may hold, and a task may want.
EXTRAS = ("pooler.dense.", "classifier.", "discriminator_predictions.")


class Decoding(Protocol):
    """Sequences that grow a token at a time."""

    logits: Tensor  # (rows, vocabulary), for each row's next token

    def advance(self, rows: np.ndarray, tokens: Tensor, beams: int) -> None:
        """Go on with these rows, each with one more token. Every `beams` consecutive ones come from one source."""


class Backbone(nn.Module, ABC):
    width: int
    depth: int
    dropout: float  # the rate between its layers, which a head also takes
    words: nn.Embedding
    position_limit: int | None = None  # the longest sequence that it can decode, if there is one
    recompute: bool = False  # whether each block is run again for the backward pass, to save memory

    def __init__(self, config: Mapping[str, Any]) -> None:
        super().__init__()
        self.kind = kind_of(config)
        self.notices: list[Notice] = []
        self.extras: dict[str, Tensor] = {}
        starts = ("decoder_start_token_id", "pad_token_id") if self.kind == "seq2seq" else ("bos_token_id",)
        self.start_id: int | None = next((config[key] for key in starts if config.get(key) is not None), None)
        end = config.get("eos_token_id")
        self.end_id: int | None = end[0] if isinstance(end, list) else end

    @property
    def vocabulary_size(self) -> int:
        return self.words.num_embeddings

    @property
    @abstractmethod
    def logit_count(self) -> int:
        """How many logits it gives for a token: none without its language head."""

    @abstractmethod
    def forward(self, batch: PackedBatch, wanted: Tensor | None = None, layer: int | None = None) -> Tensor:
        """The states after `layer`, (tokens, width), or those of the `wanted` tokens. Layer 0 is the embeddings."""

    @abstractmethod
    def token_logits(self, batch: PackedBatch, wanted: Tensor | None = None) -> Tensor:
        """(wanted tokens, vocabulary): a masked model's scores for each token, or a causal model's for the next."""

    def target_logits(self, source: PackedBatch, target: PackedBatch) -> Tensor:
        """(target tokens, vocabulary). `target` holds the decoder's inputs, which begin with `start_id`."""
        raise TypeError("Only a seq2seq model that was loaded with its language head has a decoder.")

    @abstractmethod
    def start_decoding(self, batch: PackedBatch) -> Decoding:
        """Read the sources of a seq2seq model, or the prompts of a causal one."""

    @abstractmethod
    def blocks(self) -> list[nn.Module]:
        """The layers, in the order in which they are called."""

    @abstractmethod
    def published_name(self, name: str) -> str:
        """A parameter's name in Transformers' model for a task."""

    @abstractmethod
    def to_published(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Tensors named and shaped like our weights, as `save` would write them."""

    @abstractmethod
    def from_published(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Undo `to_published`, for those that are present. Tensors that match no weight are left out."""

    @abstractmethod
    def save(self, folder: Path, weights: Mapping[str, Tensor] | None = None) -> None:
        """Write config.json and the weights, so that `load_backbone` reads them back. `weights` replace its own."""

    def check_layer(self, layer: int | None) -> None:
        if layer is not None and not 0 <= layer <= self.depth:
            raise UserError(f"The model has no layer {layer}.", f"Choose from 0, the embeddings, to {self.depth}.")


def new_head_notice(name: str) -> Notice:
    message = f"{quote(name, 200)} has no language-model head, so a new one starts from random weights."
    return Notice("new-language-head", 1, message)
