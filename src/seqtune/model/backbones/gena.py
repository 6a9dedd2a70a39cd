"""GENA-LM: BERT that may have norms before each block, rotary positions and BigBird's block-sparse attention."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqtune.model import rotary
from seqtune.model.attention import plan_attention
from seqtune.model.backbones.bert import Bert
from seqtune.model.backbones.native import in_layers
from seqtune.model.batch import PackedBatch
from seqtune.model.layer import LayerConfig, Sight
from seqtune.model.stack import Stack

_LAYOUT = "encoder.layer.{}.attention.self.sparse_self_attention.master_layout"
_NORMS_FIRST = {"attention_norm": "pre_attention_ln", "feed_forward_norm": "post_attention_ln"}
# DeepSpeed's defaults.
_BIGBIRD = {
    "block": 16,
    "different_layout_per_head": False,
    "num_random_blocks": 1,
    "num_sliding_window_blocks": 3,
    "num_global_blocks": 1,
}


class Gena(Bert):
    """A file holds a layout for each layer, but the original runs every layer with the first one's. So does this."""

    frequencies: Tensor
    layout: Tensor | None
    _host_copy: tuple[Tensor, np.ndarray] | None = None

    def __init__(self, config: dict[str, Any]) -> None:
        norm_first, sparse = bool(config.get("pre_layer_norm")), bool(config.get("sparse_config_cls"))
        layers = LayerConfig.from_config(config, norm_first=norm_first)
        if config.get("position_embedding_type") == "rotary":
            layers = replace(layers, rotary_size=config.get("rotary_dim") or layers.head_size)
        if sparse:  # the original's sparse kernel has no dropout
            layers = replace(layers, attention_dropout=0.0)
        last_norm = config.get("last_layer_norm", norm_first)
        super().__init__(config, Stack(layers, config["num_hidden_layers"], last_norm=last_norm))
        self.names = {
            **Bert.names,
            **in_layers("encoder", "encoder.layer", _NORMS_FIRST if norm_first else {}),
            "encoder.norm": "encoder.last_layer_ln",
            "layout": _LAYOUT.format(0),
        }
        frequencies = rotary.frequencies(layers.rotary_size, config.get("rotary_base", 10_000))
        self.register_buffer("frequencies", frequencies, persistent=False)
        self.bigbird = _BIGBIRD | (config.get("sparse_attention") or {})
        self.register_buffer("layout", self._new_layout() if sparse else None)

    @classmethod
    def supports(cls, config: Mapping[str, Any]) -> bool:
        sparsity = config.get("sparse_config_cls")
        both_ways = (config.get("sparse_attention") or {}).get("attention", "bidirectional") == "bidirectional"
        if sparsity and not (str(sparsity).endswith("BigBirdSparsityConfig") and both_ways):
            return False
        rotates = config.get("position_embedding_type") == "rotary"
        return super().supports({**config, "position_embedding_type": "absolute"} if rotates else config)

    def sights(self, batch: PackedBatch) -> list[Sight]:
        layers, turns = self.encoder.config, None
        dense = self.encoder.pattern(batch.lengths, batch.device)
        attention = plan_attention(replace(dense, layout=self._layout_on_host(), block=self.bigbird["block"]))
        if layers.rotary_size:
            turns = rotary.rotation_table(batch.positions, self.frequencies, layers.heads, layers.head_size)
        return [Sight(attention, turns)] * self.depth

    def _layout_on_host(self) -> np.ndarray | None:
        """Fetched from a GPU only once, since fetching waits for it."""
        if (layout := self.layout) is None:
            return None
        if layout.is_cpu or self._host_copy is None or self._host_copy[0] is not layout:
            self._host_copy = layout, layout.cpu().numpy() != 0
        return self._host_copy[1]

    def lengthened(self, name: str, tensor: Tensor) -> Tensor:
        if name != "layout" or self.layout is None or len(tensor) != len(self.layout):
            return super().lengthened(name, tensor)
        layout, old = self.layout.clone(), min(tensor.shape[1], self.layout.shape[1])
        layout[:, :old, :old] = tensor[:, :old, :old]
        return layout

    def to_published(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        published = super().to_published(tensors)
        if "layout" in tensors:
            name = ("" if self.head is None else self.prefix) + _LAYOUT
            published |= {name.format(layer): tensors["layout"].clone() for layer in range(1, self.depth)}
        return published

    def _new_layout(self) -> Tensor:
        """(heads, blocks, blocks): the first blocks, a band, and some random blocks in each row.

        The draw is always the same, so that a model that grows has one layout however often it is loaded.
        """
        settings, heads = self.bigbird, self.encoder.config.heads
        count = -(-self.config["max_position_embeddings"] // settings["block"])
        rows, columns = torch.arange(count)[:, None], torch.arange(count)
        band = (rows - columns).abs() <= settings["num_sliding_window_blocks"] // 2
        fixed = band | (torch.minimum(rows, columns) < settings["num_global_blocks"])
        shape = (heads if settings["different_layout_per_head"] else 1, count, count)
        ranks = torch.rand(shape, generator=torch.Generator().manual_seed(0)).argsort(-1)
        return (fixed | (ranks < settings["num_random_blocks"])).expand(heads, -1, -1).long().contiguous()
