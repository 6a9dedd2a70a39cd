"""The configs of new models."""

from collections.abc import Mapping
from typing import Any

from seqtune.errors import UserError, quote
from seqtune.hub.configs import SCRATCH_TYPE, is_gena, kind_of, overridden, with_length_limit

# width, layers, heads, feed-forward width
_SIZES = {"tiny": (64, 2, 4, 128), "small": (256, 4, 8, 1024), "base": (768, 12, 12, 3072)}
# A decoder must spell its output as well as read its input, and 64 dimensions are too few for both.
_TINY_SEQ2SEQ = (128, 2, 4, 256)
_POSITIONS = 512

_BERT = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "hidden_act": "gelu",
    "hidden_dropout_prob": 0.1,
    "attention_probs_dropout_prob": 0.1,
    "type_vocab_size": 2,
    "initializer_range": 0.02,
    "layer_norm_eps": 1e-12,
    "pad_token_id": 0,
}
# Transformers' defaults.
FAMILIES: dict[str, dict[str, Any]] = {
    "bert": _BERT,
    "roberta": _BERT | {"pad_token_id": 1},
    "electra": _BERT | {"embedding_size": 128, "hidden_size": 256, "num_attention_heads": 4, "intermediate_size": 1024},
    "gpt2": {
        "n_embd": 768,
        "n_layer": 12,
        "n_head": 12,
        "n_inner": None,
        "activation_function": "gelu_new",
        "resid_pdrop": 0.1,
        "embd_pdrop": 0.1,
        "attn_pdrop": 0.1,
        "layer_norm_epsilon": 1e-5,
        "initializer_range": 0.02,
        "bos_token_id": None,
        "eos_token_id": None,
    },
    "t5": {
        "d_model": 512,
        "d_kv": 64,
        "d_ff": 2048,
        "num_layers": 6,
        "num_decoder_layers": None,
        "num_heads": 8,
        "relative_attention_num_buckets": 32,
        "relative_attention_max_distance": 128,
        "dropout_rate": 0.1,
        "layer_norm_epsilon": 1e-6,
        "initializer_factor": 1.0,
        "feed_forward_proj": "relu",
        "is_encoder_decoder": True,
        "pad_token_id": 0,
        "eos_token_id": 1,
    },
}


def new_config(
    size: str,
    *,
    kind: str,
    vocabulary_size: int,
    special_ids: Mapping[str, int],
    letters: bool,
    stride: int,
    max_length: int | None,
    overrides: Mapping[str, Any],
) -> dict[str, Any]:
    """`size` is what follows "scratch:". `letters` says that each token is one letter, which calls for the stem."""
    if size in _SIZES:
        config = _scratch(size, kind, letters, stride)
    elif size in FAMILIES:
        config = {"model_type": size, **FAMILIES[size]}
        if kind not in ("encoder", kind_of(config)):  # any model can serve as an encoder
            fitting = "gpt2" if kind == "causal" else "t5"
            raise UserError(f"scratch:{size} is not a {kind} model.", f"Use scratch:{fitting} or scratch:tiny.")
    else:
        known = ", ".join(f"scratch:{name}" for name in (*_SIZES, *FAMILIES))
        raise UserError(f"There is no model {quote('scratch:' + size)}.", f"Use one of {known}.")
    config["vocab_size"] = vocabulary_size
    config |= {f"{name}_token_id": token for name, token in special_ids.items()}
    if kind_of(config) == "seq2seq":
        config["decoder_start_token_id"] = config.get("pad_token_id", 0)
    usual = (1024 if size == "gpt2" else _POSITIONS) * config.get("stem_stride", 1)
    return overridden(with_length_limit(config, max(usual, max_length or 0)), overrides)


def _scratch(size: str, kind: str, letters: bool, stride: int) -> dict[str, Any]:
    width, layers, heads, feed_forward = _TINY_SEQ2SEQ if (size, kind) == ("tiny", "seq2seq") else _SIZES[size]
    stem = letters and kind != "seq2seq"
    config = {
        "model_type": SCRATCH_TYPE,
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "intermediate_size": feed_forward,
        "hidden_dropout_prob": 0.1,
        "attention_probs_dropout_prob": 0.0,
        "stem_kernels": [9, 5] if stem else None,
        # In a causal model, pooling would show a letter the ones after it.
        "stem_stride": stride if stem and kind == "encoder" else 1,
    }
    return config | {"encoder": {}, "causal": {"is_decoder": True}, "seq2seq": {"is_encoder_decoder": True}}[kind]


def stride_for(median_length: float) -> int:
    """Pool letters into blocks as sequences grow: attention gets cheaper, and a motif may shift a little."""
    return 1 if median_length < 24 else 2 if median_length < 256 else 4 if median_length < 1024 else 8


def generator_config(config: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """ELECTRA's generator: a shallower model whose word embeddings have the discriminator's shape."""
    if kind_of(config) != "encoder" or "num_hidden_layers" not in config:
        raise UserError(f"ELECTRA cannot train a {quote(config['model_type'])} model.", "Choose an encoder like BERT.")
    generator = {key: value for key, value in config.items() if key != "architectures"}
    generator["num_hidden_layers"] = max(1, round(config["num_hidden_layers"] / 3))
    if config["model_type"] == "bert" and not is_gena(config) and "hidden_size" in overrides:
        # ELECTRA is BERT with embeddings of a width of their own.
        generator |= {"model_type": "electra", "embedding_size": config["hidden_size"]}
    generator = overridden(generator, overrides)
    if "layer_types" in generator and "layer_types" not in overrides:
        types = generator["layer_types"]
        generator["layer_types"] = [types[index % len(types)] for index in range(generator["num_hidden_layers"])]
    if _word_table(generator) != _word_table(config):
        fix = "Leave the width and the vocabulary out of model.generator_overrides."
        raise UserError("The generator's word embeddings must have the shape of the discriminator's.", fix)
    return generator


def _word_table(config: Mapping[str, Any]) -> tuple[int, int | None]:
    """A stem's letters have one width, whatever the model's."""
    width = config.get("embedding_size", 128) if config["model_type"] == "electra" else config["hidden_size"]
    return config["vocab_size"], None if config.get("stem_kernels") else width
