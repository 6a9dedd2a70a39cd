"""The Backbone interface, and the loading and saving that native backbones share."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn

from seqtune.errors import UserError, listing, quote
from seqtune.hub import SAFE_WEIGHTS, ModelFiles
from seqtune.model.batch import PackedBatch
from seqtune.model.encoder import ACTIVATIONS, Encoder
from seqtune.model.weights import read_weights, write_weights


class Backbone(nn.Module, ABC):
    width: int
    depth: int
    dropout: float  # the rate between its layers, which a head also takes

    @abstractmethod
    def forward(self, batch: PackedBatch, wanted: Tensor | None = None) -> Tensor:
        """The last states, (tokens, width), or only those of the `wanted` tokens."""

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Write config.json and the weights, so that `load_backbone` reads them back."""


class Embedding(nn.Embedding):
    def reset_parameters(self) -> None:
        """Every table is loaded or drawn by its model, so torch's own draw would only cost time."""


class NativeBackbone(Backbone):
    """Files hold the weights under their published names, so Transformers opens what seqtune saves."""

    prefix: ClassVar[str] = ""  # on every name in a checkpoint that also has a head
    architecture: ClassVar[str | None] = None
    # Our names for modules and buffers -> the published names. `qkv` stands for three, joined.
    names: ClassVar[Mapping[str, str]] = {}
    layer_names: ClassVar[Mapping[str, str]] = {}

    def __init__(self, config: dict[str, Any], encoder: Encoder) -> None:
        super().__init__()
        self.config, self.encoder = config, encoder
        self.width, self.depth, self.dropout = encoder.config.width, encoder.config.layers, encoder.config.dropout

    @classmethod
    @abstractmethod
    def build(cls, config: dict[str, Any]) -> Self: ...

    @classmethod
    def supports(cls, config: Mapping[str, Any]) -> bool:
        plain_encoder = not config.get("is_decoder") and not config.get("add_cross_attention")
        return plain_encoder and config.get("hidden_act", "gelu") in ACTIVATIONS

    @classmethod
    def load(cls, files: ModelFiles, dropout: float | None) -> Self:
        config = dict(files.config)
        if dropout is not None:
            config.update(hidden_dropout_prob=dropout, attention_probs_dropout_prob=dropout)
        try:
            backbone = cls.build(config)
        except KeyError as error:
            raise UserError(f"config.json has no {quote(error.args[0])}.", "Restore the file.", files.name) from None
        if files.folder is not None:
            backbone.load_published(read_weights(files.weight_files()), files.name)
        return backbone

    def save(self, folder: Path) -> None:
        config = {key: value for key, value in self.config.items() if key not in ("torch_dtype", "_name_or_path")}
        if self.architecture:
            config.update(architectures=[self.architecture], dtype="float32")
        (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
        write_weights(self.to_published(self.state_dict()), folder / SAFE_WEIGHTS[0])

    def to_published(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Rename and unfuse tensors that are named and shaped like ours: weights, or their gradients."""
        published: dict[str, Tensor] = {}
        for name, tensor in tensors.items():
            names = self._published_names(name)
            published.update(zip(names, self.unfuse(tensor) if len(names) > 1 else [tensor], strict=True))
        return published

    def load_published(self, weights: Mapping[str, Tensor], source: str) -> None:
        """A weight that is absent or has another shape is an error, never left random."""
        weights = {self.current_name(name.removeprefix(self.prefix)): tensor for name, tensor in weights.items()}
        own = self.state_dict()
        weights = self.optional_weights() | weights
        if missing := [wanted for name in own for wanted in self._published_names(name) if wanted not in weights]:
            raise UserError(
                f"the weights lack {listing(missing, 3)}.", "Check that they belong to this config.json.", source
            )
        for name, target in own.items():
            names = self._published_names(name)
            parts = [weights[published] for published in names]
            expected = (len(target) // len(parts), *target.shape[1:])
            if any(part.shape != expected for part in parts):
                problem = (
                    f"{quote(names[0], 200)} has shape {tuple(parts[0].shape)}, but config.json implies {expected}."
                )
                raise UserError(problem, "Check that the weights belong to this config.json.", source)
            target.copy_(self.fuse(parts) if len(parts) > 1 else parts[0])

    def fuse(self, parts: list[Tensor]) -> Tensor:
        return torch.cat(parts)

    def unfuse(self, tensor: Tensor) -> list[Tensor]:
        return [part.clone() for part in tensor.chunk(3)]

    def current_name(self, name: str) -> str:
        """Today's name for a weight in an older checkpoint."""
        return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias")

    def optional_weights(self) -> dict[str, Tensor]:
        """Values, by published name, for what a checkpoint may leave out."""
        return {}

    def _published_names(self, name: str) -> list[str]:
        if not self.names:
            return [name]
        if name in self.names:
            return [self.names[name]]
        module, _, kind = name.rpartition(".")
        if module in self.names:
            return [f"{self.names[module]}.{kind}"]
        index, _, part = module.removeprefix("encoder.layers.").partition(".")
        parts = (
            [f"attention.self.{each}" for each in ("query", "key", "value")]
            if part == "qkv"
            else [self.layer_names[part]]
        )
        return [f"encoder.layer.{index}.{each}.{kind}" for each in parts]
