"""Build a native backbone and fill it from a checkpoint."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from typing import Any

import torch
from torch import Tensor

from seqtune.errors import UserError, listing, quote
from seqtune.hub import ModelFiles
from seqtune.model.backbones.base import EXTRAS, new_head_notice
from seqtune.model.backbones.native import NativeBackbone
from seqtune.model.weights import read_weights
from seqtune.notices import Notice


def load_native(
    family: type[NativeBackbone], files: ModelFiles, dropout: float | None, language_head: bool
) -> NativeBackbone:
    config = files.config | ({} if dropout is None else dict.fromkeys(family.dropout_keys, dropout))
    weights = None if files.folder is None else read_weights(files.weight_files())
    build: Callable[[dict[str, Any]], NativeBackbone] = family  # each family takes only a config
    with _building(files):
        backbone = build(config)
        if language_head:
            backbone.add_language_head(_is_tied(backbone, weights or {}))
    if backbone.head is not None:
        backbone.config["tie_word_embeddings"] = backbone.head.output is None
    if weights is None:
        backbone.draw_weights()
    else:
        _fill(backbone, weights, files)
    return backbone


@contextmanager
def _building(files: ModelFiles) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise UserError(f"config.json has no {quote(error.args[0])}.", "Restore the file.", files.name) from None
    except (TypeError, ValueError, RuntimeError) as error:
        problem = f"no model can be built from this config: {str(error).splitlines()[0]}."
        raise UserError(problem, "Check config.json and model.overrides.", files.name) from None


def _is_tied(backbone: NativeBackbone, weights: Mapping[str, Tensor]) -> bool:
    """Transformers writes "tied" into the config of every T5, so the weights have the last word."""
    bare = backbone.with_bare_names(weights)
    output, words = (bare.get(backbone.bare_name(name)) for name in ("head.output.weight", "words.weight"))
    differ = output is not None and words is not None and not torch.equal(output, words)
    return backbone.config.get("tie_word_embeddings", True) and not differ


def _fill(backbone: NativeBackbone, weights: Mapping[str, Tensor], files: ModelFiles) -> None:
    """Outside a head that is absent as a whole, a weight that is missing or has another shape is an error."""
    own, found = backbone.state_dict(), backbone.optional_weights() | backbone.from_published(weights)
    head = [name for name in own if name.startswith("head.")]
    if head and not any(name in found for name in head):
        backbone.draw_weights("head.")
        backbone.notices.append(new_head_notice(files.name))
        own = {name: tensor for name, tensor in own.items() if name not in head}
    if missing := [name for name in own if name not in found]:
        if all(name.startswith(("decoder.", "target_")) for name in missing):
            raise UserError("these weights have no decoder.", "Start from the whole seq2seq model.", files.name)
        problem = f"the weights lack {listing(dict.fromkeys(map(backbone.bare_name, missing)), 3)}."
        raise UserError(problem, "Check that they belong to this config.json.", files.name)
    for name, target in own.items():
        tensor = backbone.lengthened(name, found[name]) if files.grows else found[name]
        if tensor.shape != target.shape:
            published = quote(backbone.bare_name(name), 200)
            problem = f"{published} has shape {tuple(tensor.shape)}, but config.json implies {tuple(target.shape)}."
            raise UserError(problem, "Check that the weights belong to this config.json.", files.name)
        target.copy_(tensor)
    bare = backbone.with_bare_names(weights)
    layers = next(number for number in count() if backbone.bare_name(f"encoder.layers.{number}.up.weight") not in bare)
    if layers > backbone.depth:
        message = f"{quote(files.name, 200)} has {layers} layers, and the config uses only the first {backbone.depth}."
        backbone.notices.append(Notice("unused-layers", layers - backbone.depth, message))
    backbone.extras = {name: bare[name].to(torch.float32, copy=True) for name in bare if name.startswith(EXTRAS)}
