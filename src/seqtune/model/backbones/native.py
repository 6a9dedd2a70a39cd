"""What the padding-free backbones share. A family adds its embeddings, its head and its published names."""

import json
import re
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from seqtune import kernels
from seqtune.hub import SAFE_WEIGHTS
from seqtune.model.attention import Pattern, plan_attention
from seqtune.model.backbones.base import Backbone, Decoding
from seqtune.model.batch import PackedBatch
from seqtune.model.decoding import CachedDecoding
from seqtune.model.language_head import LanguageHead
from seqtune.model.layer import ACTIVATIONS, Sight
from seqtune.model.stack import Stack
from seqtune.model.weights import write_weights

_LAYER_NUMBER = re.compile(r"(?<=\.)\d+(?=\.)")
_LARGE_TABLE = 2**18


class Embedding(nn.Embedding):
    def forward(self, input: Tensor) -> Tensor:
        large = self.num_embeddings * self.embedding_dim >= _LARGE_TABLE and self.padding_idx is None
        return kernels.look_up(self.weight, input) if large and kernels.suits(self.weight) else super().forward(input)

    def reset_parameters(self) -> None:
        """Every table is loaded or drawn by its model, so torch's own draw would only cost time."""


def in_layers(ours: str, theirs: str, names: Mapping[str, str]) -> dict[str, str]:
    """Names for the parts of every layer of a stack."""
    return {f"{ours}.layers.{{}}.{part}": f"{theirs}.{{}}.{name}" for part, name in names.items()}


class NativeBackbone(Backbone):
    """Files hold the weights under their published names, so Transformers opens what seqtune saves."""

    prefix: ClassVar[str] = ""  # on every name outside the head, in a checkpoint that has a head
    architectures: ClassVar[tuple[str, str] | None] = None  # Transformers' classes, without and with the head
    dropout_keys: ClassVar[tuple[str, ...]] = ("hidden_dropout_prob", "attention_probs_dropout_prob")
    # Our name for a module or tensor -> the published one. Those that share a published name are joined, in order.
    names: Mapping[str, str] = {}
    reach = 1  # how many tokens, up to its own, a decoder's embedding of a token depends on

    head: LanguageHead | None
    decoder: Stack | None

    def __init__(self, config: dict[str, Any], encoder: Stack) -> None:
        super().__init__(config)
        self.config, self.encoder = config, encoder
        self.width, self.depth = encoder.config.width, len(encoder.layers)
        self.dropout = encoder.config.feed_forward_dropout
        self.head = self.decoder = None

    @classmethod
    def supports(cls, config: Mapping[str, Any]) -> bool:
        plain_encoder = not config.get("is_decoder") and not config.get("add_cross_attention")
        return plain_encoder and config.get("hidden_act", "gelu") in ACTIVATIONS

    @abstractmethod
    def add_language_head(self, tied: bool) -> None:
        """Set `head`, and `decoder` in a seq2seq model."""

    @abstractmethod
    def embed(self, batch: PackedBatch, positions: Tensor) -> Tensor: ...

    @property
    def logit_count(self) -> int:
        return 0 if self.head is None else self.vocabulary_size

    def embed_target(self, batch: PackedBatch, positions: Tensor) -> Tensor:
        return self.embed(batch, positions)

    def sights(self, batch: PackedBatch) -> list[Sight]:
        return [Sight(plan_attention(self.encoder.pattern(batch.lengths, batch.device)))] * self.depth

    def forward(self, batch: PackedBatch, wanted: Tensor | None = None, layer: int | None = None) -> Tensor:
        self.check_layer(layer)
        hidden = self.embed(batch, batch.positions)
        return self.encoder(hidden, self.sights(batch), wanted, layer=layer, recompute=self.recompute)

    def word_logits(self, states: Tensor) -> Tensor:
        if self.head is None:
            raise TypeError("This backbone was loaded without its language head.")
        return self.head(states, self.words.weight)

    def token_logits(self, batch: PackedBatch, wanted: Tensor | None = None) -> Tensor:
        if self.kind == "seq2seq":
            raise TypeError("A seq2seq model scores only the tokens of a target.")
        return self.word_logits(self(batch, wanted))

    def target_logits(self, source: PackedBatch, target: PackedBatch) -> Tensor:
        if self.decoder is None:
            return super().target_logits(source, target)
        own = plan_attention(self.decoder.pattern(target.lengths, target.device))
        cross = plan_attention(Pattern(target.lengths, target.device, key_lengths=source.lengths))
        sights = [Sight(own, None, cross)] * len(self.decoder.layers)
        hidden = self.embed_target(target, target.positions)
        return self.word_logits(self.decoder(hidden, sights, memory=self(source), recompute=self.recompute))

    def start_decoding(self, batch: PackedBatch) -> Decoding:
        if self.kind == "encoder" or self.head is None:
            raise TypeError("Only a causal or seq2seq model that was loaded with its language head can generate.")
        return CachedDecoding(self, batch)

    def blocks(self) -> list[nn.Module]:
        return [*self.encoder.layers, *(self.decoder.layers if self.decoder else [])]

    def draw_weights(self, within: str = "") -> None:
        """Give random weights to the modules whose names start with `within`."""
        for name, module in self.named_modules():
            if isinstance(module, nn.Linear | nn.Embedding) and name.startswith(within):
                nn.init.normal_(module.weight, std=self.weight_scale(name))
                if isinstance(module, nn.Linear) and module.bias is not None:
                    nn.init.zeros_(module.bias)

    def weight_scale(self, module: str) -> float:
        return self.config.get("initializer_range", 0.02)

    def lengthened(self, name: str, tensor: Tensor) -> Tensor:
        """A checkpoint's tensor, fitted to a config with more positions. A position table is repeated."""
        if not name.endswith("positions.weight") or len(tensor) >= (rows := len(self.get_parameter(name))):
            return tensor
        first = self.first_position
        return torch.cat([tensor[:first], tensor[first + torch.arange(rows - first) % (len(tensor) - first)]])

    @property
    def first_position(self) -> int:
        return 0

    def save(self, folder: Path, weights: Mapping[str, Tensor] | None = None) -> None:
        config = {key: value for key, value in self.config.items() if key not in ("torch_dtype", "_name_or_path")}
        if self.architectures:
            config.update(architectures=[self.architectures[self.head is not None]], dtype="float32")
        (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
        tensors = self.state_dict()
        if weights is not None:
            buffers = dict(self.named_buffers())
            tensors = {name: weights.get(name, buffers[name]) if name in buffers else weights[name] for name in tensors}
        write_weights(self.to_published(tensors), folder / SAFE_WEIGHTS[0])

    def published_name(self, name: str) -> str:
        return ("" if name.startswith("head.") else self.prefix) + self.bare_name(name)

    def bare_name(self, name: str) -> str:
        """The published name without the prefix."""
        numbers, general = _LAYER_NUMBER.findall(name), _LAYER_NUMBER.sub("{}", name)
        module, _, kind = general.rpartition(".")
        found = self.names.get(general) or (f"{self.names[module]}.{kind}" if module in self.names else general)
        return found.format(*numbers)

    def to_published(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        published = {}
        for names in self._by_bare_name(name for name in self.state_dict() if name in tensors).values():
            joined = torch.cat([tensors[name] for name in names]) if len(names) > 1 else tensors[names[0]]
            name = self.bare_name(names[0]) if self.head is None else self.published_name(names[0])
            published[name] = joined.t() if self.is_transposed(names[0]) else joined
        return published

    def from_published(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        present = self.with_bare_names(tensors)
        found: dict[str, Tensor] = {}
        for published, names in self._by_bare_name(self.state_dict()).items():
            if published in present:
                joined = present[published].t() if self.is_transposed(names[0]) else present[published]
                found.update(zip(names, joined.tensor_split(len(names)) if len(names) > 1 else [joined], strict=True))
        return found

    def with_bare_names(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A checkpoint's tensors without the prefix, and under today's names if it is an old one."""
        bare = {name.removeprefix(self.prefix): tensor for name, tensor in tensors.items()}
        return {
            name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("LayerNorm.beta", "LayerNorm.bias"): tensor
            for name, tensor in bare.items()
        }

    def is_transposed(self, name: str) -> bool:
        return False

    def optional_weights(self) -> dict[str, Tensor]:
        """Values, by our names, for what a checkpoint may leave out."""
        return {}

    def _by_bare_name(self, names: Iterable[str]) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for name in names:
            groups[self.bare_name(name)].append(name)
        return groups
