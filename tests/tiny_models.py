"""Tiny models of every family, made by Transformers or new, and packs of random tokens for them."""

import numpy as np
import torch
import transformers
from torch.nn.utils.rnn import pad_sequence

from seqtune.hub import ModelFiles, find_model
from seqtune.hub.architectures import new_config
from seqtune.model.backbones import load_backbone
from seqtune.model.batch import PackedBatch

VOCABULARY = 23
SHAPE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 48}
_T5 = {"d_model": 32, "d_kv": 6, "d_ff": 48, "num_layers": 2, "num_heads": 4, "decoder_start_token_id": 0}
_IDS = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2}
_GPT2 = {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 64} | _IDS
MASKED = {
    "bert": ("bert", SHAPE),
    "untied-bert": ("bert", SHAPE | {"tie_word_embeddings": False}),
    "roberta": ("roberta", SHAPE),
    "esm": ("esm", SHAPE | {"position_embedding_type": "rotary", "pad_token_id": 1}),
    "electra": ("electra", SHAPE | {"embedding_size": 16}),
    "modernbert": ("modernbert", SHAPE | _IDS | {"local_attention": 8, "cls_token_id": 2, "sep_token_id": 1}),
    "distilbert": ("distilbert", {"dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 48}),
}
CAUSAL = {"gpt2": ("gpt2", _GPT2), "llama": ("llama", SHAPE | _IDS | {"max_position_embeddings": 64})}
SEQ2SEQ = {
    "t5": ("t5", _T5 | {"relative_attention_max_distance": 20, "num_decoder_layers": 1}),
    "flan-t5": ("t5", _T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}),
    "mt5": ("mt5", _T5),
}
FAMILIES = MASKED | CAUSAL | SEQ2SEQ


def auto_class(family):
    kind = "MaskedLM" if family in MASKED else "CausalLM" if family in CAUSAL else "Seq2SeqLM"
    return getattr(transformers, f"AutoModelFor{kind}")


def shaken(model, scale=0.1):
    """Fresh biases are zero and fresh norms are one, which would hide a swapped pair of them."""
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(torch.randn_like(parameter) * scale)
    return model.eval()


def both_models(family, folder, scale=0.1):
    """Ours and Transformers', with the same weights."""
    torch.manual_seed(0)
    model_type, settings = FAMILIES[family]
    model = auto_class(family).from_config(
        transformers.AutoConfig.for_model(model_type, vocab_size=VOCABULARY, **settings)
    )
    if family in ("flan-t5", "mt5"):  # the published ones are untied
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) * 0.2)
    shaken(model, scale).save_pretrained(folder)
    return loaded(folder), model


def loaded(folder, language_head=True):
    return load_backbone(find_model(str(folder)), None, False, language_head=language_head).eval()


def new_files(size="tiny", kind="encoder", letters=True, stride=1, max_length=None, **overrides):
    config = new_config(
        size,
        kind=kind,
        vocabulary_size=VOCABULARY,
        special_ids={"pad": 0, "eos": 1, "bos": 2},
        letters=letters,
        stride=stride,
        max_length=max_length,
        overrides=overrides,
    )
    return ModelFiles(f"scratch:{size}", config)


def new_model(*arguments, language_head=True, **options):
    torch.manual_seed(0)
    return load_backbone(new_files(*arguments, **options), None, False, language_head=language_head).eval()


def pack(rows):
    return PackedBatch.of_tokens(torch.tensor([token for row in rows for token in row]), np.array([*map(len, rows)]))


def random_pack(lengths, seed=0):
    tokens = torch.randint(3, VOCABULARY, (sum(lengths),), generator=torch.Generator().manual_seed(seed))
    return PackedBatch.of_tokens(tokens, np.array(lengths))


def padded(batch, side="right", filler=0):
    """The tokens and the mask that Transformers takes."""
    return [
        pad_sequence(values.split(batch.lengths.tolist()), True, value, side)
        for values, value in ((batch.tokens, filler), (torch.ones_like(batch.tokens), 0))
    ]


def our_logits(model, source, target):
    return model.target_logits(source, target) if model.kind == "seq2seq" else model.token_logits(source, None)


def their_logits(model, source, target):
    tokens, mask = padded(source)
    if not getattr(model.config, "is_encoder_decoder", False):
        return model(input_ids=tokens, attention_mask=mask).logits[mask.bool()]
    target_tokens, target_mask = padded(target)
    return model(input_ids=tokens, attention_mask=mask, decoder_input_ids=target_tokens).logits[target_mask.bool()]
