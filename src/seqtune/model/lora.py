"""Low-rank adapters. They live beside a backbone, whose own weights keep their names and never change."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from seqtune.errors import UserError, listing, quote
from seqtune.model import rotary
from seqtune.model.backbones import Backbone
from seqtune.model.dropout import dropout
from seqtune.model.layer import Layer
from seqtune.model.linear import project
from seqtune.recipe.model import ModelSettings

# A native decoder reads these weights without calling their layers.
_OUT_OF_REACH = ("cross_key", "cross_value")


class Adapter(nn.Module):
    """Adds `scale * up @ down` to a linear layer's weight, without ever forming it in training."""

    def __init__(self, layer: nn.Module, settings: ModelSettings) -> None:
        super().__init__()
        self.transposed = not isinstance(layer, nn.Linear)  # GPT-2's Conv1D
        outputs, inputs = layer.get_parameter("weight").shape[:: -1 if self.transposed else 1]
        self.scale, self.rate = settings.lora_alpha / settings.lora_rank, settings.lora_dropout
        self.down = nn.Parameter(nn.init.kaiming_uniform_(torch.empty(settings.lora_rank, inputs), a=math.sqrt(5)))
        self.up = nn.Parameter(torch.zeros(outputs, settings.lora_rank))

    def reduced(self, rows: Tensor) -> Tensor:
        return project(dropout(rows, self.rate if self.training else 0.0), [self.down], [None]) * self.scale

    def add_to(self, layer: nn.Module, inputs: tuple[Any, ...], outputs: Tensor) -> Tensor:
        return outputs + project(self.reduced(inputs[0]), [self.up], [None])


class Adapters(nn.ModuleDict):
    """By the name of the backbone's layer, with a slash for each dot."""

    def __init__(self, backbone: Backbone, settings: ModelSettings) -> None:
        layers = _targets(backbone, settings.lora_targets)
        adapters = {layer: Adapter(layer, settings) for layer in layers.values()}
        super().__init__({name.replace(".", "/"): adapters[layer] for name, layer in layers.items()})
        for layer, adapter in adapters.items():
            layer.register_forward_hook(adapter.add_to)
        for block in backbone.blocks():
            if isinstance(block, Layer):
                joined = [adapters.get(layer) for layer in (block.query, block.key, block.value)]
                if any(joined):
                    block.before_attention = partial(_before_attention, block, joined)  # type: ignore[method-assign]

    def merged(self, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """From a network's whole state to that of the same network with no adapters."""
        plain = {name: tensor for name, tensor in weights.items() if not name.startswith("adapters.")}
        for key, adapter in self.items():
            assert isinstance(adapter, Adapter)
            # On the CPU, so that a GPU never holds the weights twice.
            change = adapter.scale * weights[f"adapters.{key}.up"].cpu() @ weights[f"adapters.{key}.down"].cpu()
            plain[_weight_name(key)] = plain[_weight_name(key)].cpu() + (change.t() if adapter.transposed else change)
        return plain

    def unmerged_names(self) -> list[str]:
        """The parts of a network's state that merging loses."""
        return [name for key in self for name in (_weight_name(key), f"adapters.{key}.down", f"adapters.{key}.up")]


def _weight_name(key: str) -> str:
    return f"backbone.{key.replace('/', '.')}.weight"


def _targets(backbone: Backbone, parts: tuple[str, ...]) -> dict[str, nn.Module]:
    """The linear layers inside the backbone's blocks. Where no blocks can be told, all that share no weight."""
    inside = {module for block in backbone.blocks() or [backbone] for module in block.modules()}
    layers = {
        name: module
        for name, module in backbone.named_modules()
        if module in inside and (isinstance(module, nn.Linear) or type(module).__name__ == "Conv1D")
        if module.weight is not backbone.words.weight and not name.endswith(_OUT_OF_REACH)
    }
    published = {name: backbone.published_name(f"{name}.weight").removesuffix(".weight") for name in layers}
    for part in parts or ("",):
        if not any(part in name for name in published.values()):
            fix = f"Give parts of names such as {listing(dict.fromkeys(published.values()), 6)}."
            raise UserError(f"No layer that can be adapted matches {quote(part)} of model.lora_targets.", fix)
    return {name: layers[name] for name in layers if any(part in published[name] for part in parts or ("",))}


def _before_attention(block: Layer, adapters: list[Adapter | None], hidden: Tensor, turns: Tensor | None) -> Tensor:
    """A native layer takes query, key and value as one product, which passes by their hooks. So do the adapters."""
    config, layers = block.config, (block.query, block.key, block.value)
    rows = block.attention_norm(hidden, for_product=True) if config.norm_first else hidden
    join = None if turns is None else partial(rotary.join_in_pairs, heads=config.heads, size=config.rotary_size)
    joined = project(rows, [layer.weight for layer in layers], [layer.bias for layer in layers], join)
    nothing = block.query.weight.new_zeros(block.query.out_features, 0)
    ups = torch.block_diag(*(adapter.up if adapter else nothing for adapter in adapters))
    reduced = torch.cat([adapter.reduced(rows) for adapter in adapters if adapter], dim=1)
    joined = joined + project(reduced, [join(ups.chunk(3)) if join else ups], [None])
    return joined if turns is None else rotary.rotate(joined, turns)
