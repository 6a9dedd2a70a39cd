"""A model exported by seqtune. This file needs only torch and Transformers.

`config.body` describes the backbone: one of Transformers' own, or else the plain encoder below. `config.readout`
describes what turns its states into a prediction. Rows are padded on the right.
"""

from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional
from transformers import modeling_outputs

ACTIVATIONS: dict[str, Any] = {
    "gelu": functional.gelu,
    "gelu_new": partial(functional.gelu, approximate="tanh"),
    "gelu_pytorch_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
    "silu": functional.silu,
    "tanh": torch.tanh,
}


class SeqtuneConfig(transformers.PretrainedConfig):
    model_type = "seqtune"


class Layer(nn.Module):
    def __init__(self, shape: Any) -> None:
        super().__init__()
        self.shape, width = shape, shape.width
        self.query, self.key, self.value, self.attention_out = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, shape.feed_forward), nn.Linear(shape.feed_forward, width)
        self.attention_norm, self.feed_forward_norm = (nn.LayerNorm(width, shape.norm_eps) for _ in range(2))

    def forward(self, hidden: Tensor, closed: Tensor) -> Tensor:
        if self.shape.norm_first:
            hidden = hidden + self.attend(self.attention_norm(hidden), closed)
            return hidden + self.feed(self.feed_forward_norm(hidden))
        hidden = self.attention_norm(hidden + self.attend(hidden, closed))
        return self.feed_forward_norm(hidden + self.feed(hidden))

    def attend(self, hidden: Tensor, closed: Tensor) -> Tensor:
        parts = (self.query, self.key, self.value)
        query, key, value = (part(hidden).unflatten(2, (self.shape.heads, -1)).transpose(1, 2) for part in parts)
        mixed = functional.scaled_dot_product_attention(self.turn(query), self.turn(key), value, closed)
        return self.attention_out(mixed.transpose(1, 2).flatten(2))

    def feed(self, hidden: Tensor) -> Tensor:
        return self.down(ACTIVATIONS[self.shape.activation](self.up(hidden)))

    def turn(self, heads: Tensor) -> Tensor:
        """Rotary positions, on the first `rotary_size` dimensions of each head."""
        if not (size := self.shape.rotary_size):
            return heads
        frequencies = 1 / self.shape.rotary_base ** (torch.arange(0, size, 2, device=heads.device) / size)
        angles = torch.arange(heads.shape[2], device=heads.device)[:, None] * frequencies
        cos, sin = angles.cos().to(heads.dtype), angles.sin().to(heads.dtype)
        first, second = heads[..., : size // 2], heads[..., size // 2 : size]
        return torch.cat([first * cos - second * sin, second * cos + first * sin, heads[..., size:]], dim=-1)


class PlainEncoder(nn.Module):
    """seqtune's scratch model, which may have a convolution stem, or GENA-LM, which may have block-sparse attention."""

    layout: Tensor

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__()
        self.shape = shape = SimpleNamespace(**settings)
        self.words = nn.Embedding(shape.vocabulary, shape.word_width)
        self.segments = nn.Embedding(shape.segments, shape.word_width) if shape.segments else None
        self.positions = nn.Embedding(shape.positions, shape.width) if shape.positions else None
        self.norm = nn.LayerNorm(shape.width, shape.norm_eps) if shape.first_norm else nn.Identity()
        if shape.kernels:
            self.motifs = nn.Conv1d(shape.word_width, shape.width, shape.kernels[0])
            self.context = nn.Conv1d(shape.width, shape.width, shape.kernels[1])
        self.layers = nn.ModuleList(Layer(shape) for _ in range(shape.depth))
        self.last_norm = nn.LayerNorm(shape.width, shape.norm_eps) if shape.last_norm else nn.Identity()
        if shape.layout:
            self.register_buffer("layout", torch.ones(shape.layout, dtype=torch.int64))

    def forward(self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None) -> Any:
        """Each token's state, and the motifs around it where `stride` tokens share one state."""
        shape, hidden, motifs = self.shape, self.words(input_ids), None
        if self.segments is not None:
            types = torch.zeros_like(input_ids) if token_type_ids is None else token_type_ids
            hidden = hidden + self.segments(types.clamp(max=shape.segments - 1))
        real = attention_mask[:, None].to(hidden.dtype)
        if shape.kernels:
            motifs = self.convolve(self.motifs, hidden.transpose(1, 2) * real).relu() * real
            pooled, real = self.pool(motifs), self.pool(real)
            hidden = (pooled + functional.gelu(self.convolve(self.context, pooled))).transpose(1, 2)
        if self.positions is not None:
            hidden = hidden + self.positions((real[:, 0].long().cumsum(1) - 1).clamp(min=0))
        hidden, places = self.norm(hidden), torch.arange(hidden.shape[1], device=hidden.device)
        seen = real[:, None] > 0
        if shape.causal:
            seen = seen & (places[:, None] >= places)
        if shape.layout:
            seen = seen & (self.layout[:, places // shape.block][:, :, places // shape.block] != 0)
        closed = (~seen).to(hidden.dtype) * (torch.finfo(hidden.dtype).min / 2)
        for layer in self.layers:
            hidden = layer(hidden, closed)
        hidden = self.last_norm(hidden)
        if shape.stride == 1 or motifs is None:
            return hidden, None
        return hidden[:, torch.arange(input_ids.shape[1], device=hidden.device) // shape.stride], motifs.transpose(1, 2)

    def convolve(self, layer: nn.Conv1d, channels: Tensor) -> Tensor:
        reach = layer.kernel_size[0] - 1
        return layer(functional.pad(channels, (reach, 0) if self.shape.causal else (reach // 2, reach // 2)))

    def pool(self, channels: Tensor) -> Tensor:
        """As an image, since exporting max_pool1d would fix the length."""
        stride = self.shape.stride
        return functional.max_pool2d(functional.pad(channels, (0, stride - 1))[:, :, None], (1, stride))[:, :, 0]


class Head(nn.Module):
    centre: Tensor
    spread: Tensor

    def __init__(self, settings: Any) -> None:
        super().__init__()
        self.activation, inner = settings.activation, settings.inner_width or settings.width
        self.register_buffer("centre", torch.zeros(settings.width))
        self.register_buffer("spread", torch.ones(settings.width))
        self.dense = nn.Linear(settings.width, inner) if settings.inner_width else None
        self.norm = nn.LayerNorm(inner, settings.norm_eps) if settings.norm_eps else nn.Identity()
        self.out = nn.Linear(inner, settings.outputs)

    def forward(self, vectors: Tensor) -> Tensor:
        vectors = (vectors - self.centre) / self.spread
        return self.out(vectors if self.dense is None else self.norm(ACTIVATIONS[self.activation](self.dense(vectors))))


class SeqtuneModel(transformers.PreTrainedModel):
    config_class = SeqtuneConfig
    base_model_prefix = "seqtune"
    _supports_sdpa = True

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        self.readout = SimpleNamespace(**config.readout)
        self.body: Any
        if "model_type" in config.body:
            own = transformers.AutoConfig.for_model(**config.body)
            auto: Any = transformers.AutoModelForTextEncoding if "t5" in own.model_type else transformers.AutoModel
            self.body = auto.from_config(own)
            if getattr(self.body, "pooler", None) is not None:
                self.body.pooler = None
        else:
            self.body = PlainEncoder(config.body)
        self.head: Any = Head(self.readout) if self.readout.outputs else None
        self.post_init()

    def encode(self, ids: Tensor, mask: Tensor | None, types: Tensor | None = None) -> Any:
        if not torch.compiler.is_compiling() and ids.shape[1] > self.config.max_tokens:
            raise ValueError(f"A row has {ids.shape[1]} tokens, and the model reads {self.config.max_tokens} at most.")
        segments = {"token_type_ids": types} if types is not None and self.config.reads_segments else {}
        return self.body(input_ids=ids, attention_mask=torch.ones_like(ids) if mask is None else mask, **segments)

    def forward(self, input_ids: Tensor, attention_mask: Any = None, token_type_ids: Any = None, **_: Any) -> Any:
        return modeling_outputs.BaseModelOutput(self.encode(input_ids, attention_mask, token_type_ids)[0])


class SeqtuneForSequenceClassification(SeqtuneModel):
    """`logits` are in the target's units for regression. Otherwise they are those of calibrated probabilities."""

    def forward(self, input_ids: Tensor, attention_mask: Any = None, token_type_ids: Any = None, **_: Any) -> Any:
        readout, mask = self.readout, torch.ones_like(input_ids) if attention_mask is None else attention_mask
        readings = [input_ids, self.other_strand(input_ids, mask)] if readout.complement else [input_ids]
        pooled = [self.pooled(ids, mask, token_type_ids) for ids in readings]
        each = torch.stack([self.head(vectors) for vectors, _ in pooled])
        if self.config.problem_type == "regression":
            logits = (each.sigmoid() if readout.sigmoid else each).mean(0)
        elif len(readings) == 1:
            logits = each[0]
        elif self.config.problem_type == "single_label_classification":  # the strands' probabilities are averaged
            logits = each.log_softmax(-1).logsumexp(0)
        else:
            logits = functional.logsigmoid(each).logsumexp(0) - functional.logsigmoid(-each).logsumexp(0)
        logits = logits * logits.new_tensor(readout.scale) + logits.new_tensor(readout.shift)
        if (fits := pooled[0][1]) is not None:  # last of all, since a quantised layer would spread NaN over the batch
            logits = torch.where(fits, logits, torch.nan)
        return modeling_outputs.SequenceClassifierOutput(logits=logits)

    def pooled(self, ids: Tensor, mask: Tensor, types: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Each row's vector and, where some rows cannot be read, which can."""
        readout = self.readout
        if readout.pooling == "difference":
            return self.difference(ids, mask)
        if readout.pooling in ("first", "mean"):
            states = self.encode(ids, mask, types)[0]
            return states[:, 0] if readout.pooling == "first" else mean(states, mask), None
        # A variant of one parent. One of another length would have to be aligned to it first, so it gets NaN.
        fits = mask.sum(1, keepdim=True) == readout.whole
        if readout.read:  # only the special tokens, and the stretch that holds the library's sites
            read = ids.new_tensor(readout.read).clamp(max=ids.shape[1] - 1)
            ids, mask, types = ids[:, read], mask[:, read], None if types is None else types[:, read]
        states = self.encode(ids, mask, types)[0]
        places = torch.arange(ids.shape[1], device=ids.device).clamp(max=len(readout.parent) - 1)
        if readout.pooling == "variable":
            vectors = mean(states, torch.where(fits, ids.new_tensor(readout.varying)[places] * mask, mask))
        else:
            vectors = (states * ((ids != ids.new_tensor(readout.parent)[places]) * mask)[..., None]).sum(1)
        return vectors, fits

    def difference(self, ids: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The two halves of a pair are read apart, each between a start and an end token."""
        places = torch.arange(ids.shape[1], device=ids.device)[None]
        length = (((ids == self.readout.end_id) & (places > 0)).long().cumsum(1) == 0).sum(1, keepdim=True) + 1
        places = places[:, : self.config.max_tokens]
        shifted = places + length + self.readout.between - 2
        second = ids.gather(1, torch.where(places == 0, 0, shifted.clamp(max=ids.shape[1] - 1)))
        second_length = mask.sum(1, keepdim=True) - shifted[:, :1]
        halves = ((ids[:, : self.config.max_tokens], places < length), (second, places < second_length))
        before, after = (mean(self.encode(half, real.long())[0], real) for half, real in halves)
        fits = torch.maximum(length, second_length) <= self.config.max_tokens
        return (after - before) * length / self.readout.reach, fits

    def other_strand(self, ids: Tensor, mask: Tensor) -> Tensor:
        places, last = torch.arange(ids.shape[1], device=ids.device)[None], mask.sum(1, keepdim=True) - 1
        mirrored = ids.gather(1, torch.where((places > 0) & (places < last), last - places, places))
        return ids.new_tensor(self.readout.complement)[mirrored]


class SeqtuneForTokenClassification(SeqtuneModel):
    def forward(self, input_ids: Tensor, attention_mask: Any = None, token_type_ids: Any = None, **_: Any) -> Any:
        states = self.encode(input_ids, attention_mask, token_type_ids)[0]
        return modeling_outputs.TokenClassifierOutput(logits=self.head(states))


class SeqtuneForMaskedLM(SeqtuneModel):
    def forward(self, input_ids: Tensor, attention_mask: Any = None, token_type_ids: Any = None, **_: Any) -> Any:
        states, motifs = self.encode(input_ids, attention_mask, token_type_ids)
        return modeling_outputs.MaskedLMOutput(logits=self.head(states if motifs is None else states + motifs))


class SeqtuneForCausalLM(SeqtuneModel, transformers.GenerationMixin):
    """It keeps no cache, so each new token reads the whole row again."""

    def forward(self, input_ids: Tensor, attention_mask: Any = None, token_type_ids: Any = None, **_: Any) -> Any:
        return modeling_outputs.CausalLMOutput(logits=self.head(self.encode(input_ids, attention_mask)[0]))

    def prepare_inputs_for_generation(self, input_ids: Any, attention_mask: Any = None, **_: Any) -> Any:
        return {"input_ids": input_ids, "attention_mask": attention_mask}


def mean(states: Tensor, mask: Tensor) -> Tensor:
    weights = mask[..., None].to(states.dtype)
    return (states * weights).sum(1) / weights.sum(1)
