"""seqtune's own model, for data that has no pretrained one: learned positions, and a stem for DNA and protein."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from seqtune.model.attention import plan_attention
from seqtune.model.backbones.native import Embedding, NativeBackbone, in_layers
from seqtune.model.batch import PackedBatch
from seqtune.model.language_head import LanguageHead
from seqtune.model.layer import LayerConfig, Sight
from seqtune.model.linear import Linear
from seqtune.model.stack import Stack
from seqtune.model.stem import Blocks, ConvolutionStem

_LETTER_WIDTH = 16
# Positions start about as strong as the stem's output. At the usual 0.02 they are drowned, and are learned late.
_POSITION_SCALE = 0.3
_WEIGHT_SCALE = 0.02
_JOINED = dict.fromkeys(("query", "key", "value"), "qkv")


class Scratch(NativeBackbone):
    """An encoder, a causal model or an encoder-decoder, as its config says."""

    names: Mapping[str, str] = {
        "encoder.norm": "norm",
        **in_layers("encoder", "encoder.layers", _JOINED),
        **in_layers("decoder", "decoder.layers", _JOINED),
    }

    def __init__(self, config: dict[str, Any]) -> None:
        layers = LayerConfig.from_config({"layer_norm_eps": 1e-5} | config, norm_first=True)
        causal = bool(config.get("is_decoder"))
        super().__init__(config, _stack(layers, config["num_hidden_layers"], causal))
        kernels, stride = config["stem_kernels"], config["stem_stride"]
        if stride != 1 and (not kernels or self.kind != "encoder"):
            raise ValueError("only an encoder with a stem can have a stride other than 1")
        token_width = _LETTER_WIDTH if kernels else self.width
        self.words = nn.Embedding(config["vocab_size"], token_width)
        self.segments = None if causal else nn.Embedding(2, token_width)
        self.stem = ConvolutionStem(token_width, self.width, kernels, stride, causal) if kernels else None
        self.positions = nn.Embedding(-(-config["max_position_embeddings"] // stride), self.width)
        self.position_limit = config["max_position_embeddings"]
        self.reach = sum(kernels) - 1 if kernels and causal else 1

    @classmethod
    def supports(cls, config: Mapping[str, Any]) -> bool:
        return True  # nothing else could run it

    def add_language_head(self, tied: bool) -> None:
        layers, transform = self.encoder.config, None
        if self.kind == "seq2seq":
            depth = self.config.get("num_decoder_layers") or self.depth
            self.decoder = _stack(replace(layers, cross_attention=True), depth, causal=True)
            self.target_positions = Embedding(self.positions.num_embeddings, self.width)
        elif self.kind == "encoder":
            transform = (Linear(self.width, self.width), "gelu", layers.new_norm())
        tied = tied and self.stem is None and self.kind != "seq2seq"
        self.head = LanguageHead(self.vocabulary_size, self.width, tied=tied, bias=True, transform=transform)

    def draw_weights(self, within: str = "") -> None:
        """The stem keeps torch's own draw."""
        if not within:
            if self.segments is not None:
                nn.init.zeros_(self.segments.weight)
            for table in ("words", "positions"):
                nn.init.normal_(self.get_parameter(f"{table}.weight"), std=self.weight_scale(table))
        for part in [within] if within else ["encoder.", "decoder.", "target_positions", "head."]:
            super().draw_weights(part)

    def weight_scale(self, module: str) -> float:
        if self.kind == "seq2seq":
            # Cross-attention must find its place in the source, which it does late if every score starts near zero.
            return _POSITION_SCALE if module.endswith(("words", "positions")) else (3 * self.width) ** -0.5
        with_stem = {"words": 1.0, "positions": _POSITION_SCALE} if self.stem else {}
        return with_stem.get(module, _WEIGHT_SCALE)

    def embed(self, batch: PackedBatch, positions: Tensor) -> Tensor:
        """For a stride of 1."""
        letters = self._letters(batch)
        return (letters if self.stem is None else self.stem(letters, batch).states) + self.positions(positions)

    def embed_target(self, batch: PackedBatch, positions: Tensor) -> Tensor:
        if self.decoder is None:
            return self.embed(batch, positions)
        return self.words(batch.tokens) + self.target_positions(positions)

    def forward(self, batch: PackedBatch, wanted: Tensor | None = None, layer: int | None = None) -> Tensor:
        if self.config["stem_stride"] == 1:
            return super().forward(batch, wanted, layer)
        self.check_layer(layer)
        return self._through_blocks(batch, wanted, layer)[0]

    def token_logits(self, batch: PackedBatch, wanted: Tensor | None = None) -> Tensor:
        if self.config["stem_stride"] == 1:
            return super().token_logits(batch, wanted)
        states, blocks = self._through_blocks(batch, wanted, None)
        # The letters of a block share one state, and only the motifs around each tell them apart.
        slots = blocks.token_slots if wanted is None else blocks.token_slots[wanted]
        return self.word_logits(states + blocks.motifs.index_select(0, slots))

    def _through_blocks(self, batch: PackedBatch, wanted: Tensor | None, layer: int | None) -> tuple[Tensor, Blocks]:
        """Each token takes the state of its block."""
        assert self.stem is not None
        blocks = self.stem(self._letters(batch), batch)
        sights = [Sight(plan_attention(self.encoder.pattern(blocks.lengths, batch.device)))] * self.depth
        hidden = blocks.states + self.positions(blocks.positions)
        states = self.encoder(hidden, sights, layer=layer, recompute=self.recompute)
        owners = blocks.block_of_token if wanted is None else blocks.block_of_token[wanted]
        return states.index_select(0, owners), blocks

    def _letters(self, batch: PackedBatch) -> Tensor:
        words: Tensor = self.words(batch.tokens)
        return words if self.segments is None else words + self.segments(batch.segments)


def _stack(layers: LayerConfig, depth: int, causal: bool) -> Stack:
    return Stack(layers, depth, causal=causal, last_norm=True, first_dropout=layers.feed_forward_dropout)
