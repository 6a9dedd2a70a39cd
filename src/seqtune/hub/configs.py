"""What a config.json says about its model, and changes to one."""

import difflib
import re
from collections.abc import Mapping
from typing import Any, Literal

from seqtune.errors import UserError, quote

Kind = Literal["encoder", "causal", "seq2seq"]

SCRATCH_TYPE = "seqtune-scratch"

# These families number their positions from the padding token's id plus one. MPNet takes that id to be 1.
_OFFSET_POSITIONS = re.compile(r"roberta|camembert|esm$|mpnet|longformer|data2vec-text|luke|^ibert|xmod|markuplm|lilt")
_CAUSAL_FAMILIES = re.compile(r"gpt|llama|mistral|mixtral|qwen|gemma|^opt$|bloom|falcon|^phi|olmo|mamba|progen")
_CAUSAL_CLASSES = re.compile(r"ForCausalLM$|(?<!With)LMHeadModel$")
_GENA_CLASS = re.compile(r"(.*--)?modeling_bert\.Bert\w+")
_T5_KEYS = {
    "hidden_size": "d_model",
    "num_hidden_layers": "num_layers",
    "num_attention_heads": "num_heads",
    "intermediate_size": "d_ff",
    "max_position_embeddings": "n_positions",
}
# BERT's names for the sizes -> a family's own.
_OWN_KEYS = {
    "t5": _T5_KEYS,
    "mt5": _T5_KEYS,
    "gpt2": {
        "hidden_size": "n_embd",
        "num_hidden_layers": "n_layer",
        "num_attention_heads": "n_head",
        "intermediate_size": "n_inner",
        "max_position_embeddings": "n_positions",
    },
}


def kind_of(config: Mapping[str, Any]) -> Kind:
    family, classes = config["model_type"], config.get("architectures") or []
    if config.get("is_encoder_decoder") or family.endswith("t5"):
        return "seq2seq"
    if config.get("is_decoder") or _CAUSAL_FAMILIES.search(family) or any(map(_CAUSAL_CLASSES.search, classes)):
        return "causal"
    return "encoder"


def is_gena(config: Mapping[str, Any]) -> bool:
    """GENA-LM calls itself BERT, and would load as BERT, but with wrong results."""
    if config["model_type"] != "bert":
        return False
    rotary = config.get("position_embedding_type") == "rotary"
    differs = bool(config.get("pre_layer_norm") or config.get("sparse_config_cls") or rotary)
    if not (code := [str(reference) for reference in (config.get("auto_map") or {}).values()]):
        return differs
    named = "pre_layer_norm" in config or any("gena" in reference.lower() for reference in code)
    return (differs or named) and all(map(_GENA_CLASS.fullmatch, code))


def needs_own_code(config: Mapping[str, Any]) -> bool:
    return "auto_map" in config and not is_gena(config)


def reserved_positions(config: Mapping[str, Any]) -> int:
    """How many rows at the start of the position table no token takes."""
    return max(1, config.get("pad_token_id") or 0) + 1 if _OFFSET_POSITIONS.search(config["model_type"]) else 0


def with_length_limit(config: Mapping[str, Any], max_length: int) -> dict[str, Any]:
    key = "n_positions" if "n_positions" in config else own_key(config, "max_position_embeddings")
    return {**config, key: max_length + reserved_positions(config)}


def own_key(config: Mapping[str, Any], key: str) -> str:
    return _OWN_KEYS.get(config["model_type"], {}).get(key, key)


def overridden(config: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A config may leave keys out, so a new key is refused only when it looks like a slip of the pen."""
    changes = {own_key(config, key): value for key, value in overrides.items()}
    for key in sorted(changes.keys() - config.keys()):
        near = difflib.get_close_matches(key, list(config), n=1, cutoff=0.92)
        if near and not key.endswith("_token_id"):
            raise UserError(f"The model's config has no {quote(key)}.", f"Did you mean {quote(near[0])}?")
    return {**config, **changes}
