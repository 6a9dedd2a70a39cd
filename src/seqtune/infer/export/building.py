"""Rebuild a trained network as a Transformers model: a stock class where one fits, and else the modelling file's."""

import inspect
import re
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from seqtune.data import alphabets
from seqtune.data.labels.numbers import Numbers
from seqtune.data.stretch import Stretch
from seqtune.errors import UserError
from seqtune.infer.export import modeling_seqtune as own
from seqtune.infer.predictor import Predictor
from seqtune.model.backbones.gena import Gena
from seqtune.model.backbones.scratch import Scratch
from seqtune.model.network import REACH_OF_A_CHANGE

POOLED = {
    "regression": "regression",
    "classification": "single_label_classification",
    "multilabel": "multi_label_classification",
}
# What follows AutoModel in the name of each task's class.
CLASSES = dict.fromkeys(POOLED, "ForSequenceClassification") | {
    "tokens": "ForTokenClassification",
    "mlm": "ForMaskedLM",
    "clm": "ForCausalLM",
    "seq2seq": "ForSeq2SeqLM",
    "electra": "",
}
# The families whose stock heads are the same as ours, with their names for its layers.
_ROBERTA = {"dense": "classifier.dense", "out": "classifier.out_proj"}
_POOLERS = {"bert": {"dense": "bert.pooler.dense", "out": "classifier"}}
_POOLERS |= dict.fromkeys(("roberta", "xlm-roberta", "esm"), _ROBERTA)
_TAGGERS = dict.fromkeys(("bert", "roberta", "xlm-roberta", "electra", "esm", "distilbert"), {"out": "classifier"})  # noqa: RUF024
_PLAIN_NAMES = {r"^encoder\.norm\.": "last_norm.", r"^(encoder|stem)\.": ""}


def build(predictor: Predictor) -> Any:
    """Its `logits` are what `predict` gives: in the target's units, or those of the calibrated probabilities."""
    task, is_plain = predictor.trained.task, isinstance(predictor.backbone, Scratch | Gena)
    if predictor.files.has_own_code:
        problem = "This model runs Python code of its own, which seqtune does not copy."
        raise UserError(problem, "The run's model folder holds the tuned weights under their published names.")
    if is_plain and task == "seq2seq":
        raise UserError("A scratch seq2seq model cannot be exported.", "Train with --model scratch:t5, or from T5.")
    if is_plain or (task in (*POOLED, "tokens") and not _stock_names(predictor)):
        return _own_class(predictor, is_plain).eval()
    auto = getattr(transformers, f"AutoModel{CLASSES[task]}")
    model = auto.from_pretrained(predictor.files.folder, dtype=torch.float32, **_labelling(predictor))
    if names := _stock_names(predictor):
        head = _head_weights(predictor)
        scale, shift = (torch.tensor(each) for each in scaling(predictor))
        head |= {"out.weight": head["out.weight"] * scale[:, None], "out.bias": head["out.bias"] * scale + shift}
        for ours, theirs in names.items():
            model.get_submodule(theirs).load_state_dict({kind: head[f"{ours}.{kind}"] for kind in ("weight", "bias")})
    return model.eval()


def scaling(predictor: Predictor) -> tuple[list[float], list[float]]:
    """What multiplies each output of the head, and what is then added: the target's units, or the calibration."""
    card = predictor.trained
    assert card.labels
    width = card.labels.width
    if isinstance(card.labels, Numbers) and card.recipe.model.output == "standardised":
        return card.labels.scale, card.labels.mean
    if (calibration := card.calibration) is None:
        return [1.0] * width, [0.0] * width
    if card.task == "classification":
        return calibration.slopes * width, [0.0, *calibration.shifts, *[0.0] * (width - 2)]
    return calibration.slopes, calibration.shifts


def _stock_names(predictor: Predictor) -> dict[str, str] | None:
    recipe, family = predictor.trained.recipe, predictor.files.config["model_type"]
    model = recipe.model
    if model.standardise or predictor.strands == "both":
        return None
    if recipe.task == "tokens":
        return _TAGGERS.get(family) if model.head == "linear" else None
    fits = recipe.task in POOLED and (model.pooling, model.head) == ("first", "pooler") and model.output != "sigmoid"
    return _POOLERS.get(family) if fits else None


def _labelling(predictor: Predictor) -> dict[str, Any]:
    card = predictor.trained
    if card.task not in (*POOLED, "tokens") or card.labels is None:
        return {}
    names = card.labels.names
    settings = {"id2label": dict(enumerate(names)), "label2id": {name: place for place, name in enumerate(names)}}
    return settings | {"problem_type": POOLED.get(card.task)}


def _own_class(predictor: Predictor, is_plain: bool) -> Any:
    backbone: Any = predictor.backbone
    recipe, head = predictor.trained.recipe, _head_weights(predictor)
    if is_plain:
        body, segments = _plain_shape(backbone), backbone.segments is not None
        weights = {
            _plain_name(name): each for name, each in backbone.state_dict().items() if not name.startswith("head.")
        }
    else:
        auto: Any = transformers.AutoModelForTextEncoding if backbone.kind == "seq2seq" else transformers.AutoModel
        stock = auto.from_pretrained(predictor.files.folder, dtype=torch.float32)
        body = {key: value for key, value in stock.config.to_dict().items() if not key.startswith("_")}
        segments = (
            "token_type_ids" in inspect.signature(stock.forward).parameters and body.get("type_vocab_size", 0) > 1
        )
        weights = {name: each for name, each in stock.state_dict().items() if not name.startswith("pooler.")}
    readout: dict[str, Any] = {
        "width": backbone.width,
        "inner_width": len(head.get("dense.bias", ())),
        "outputs": len(head.get("out.bias", ())),
        "activation": {"pooler": "tanh", "mlp": "gelu"}.get(str(recipe.model.head)),
        "norm_eps": None,
    }
    if "norm.weight" in head:
        readout |= {"activation": backbone.head.activation, "norm_eps": backbone.head.norm.eps}
    if recipe.task in POOLED:
        readout |= _pooling(predictor)
    settings: dict[str, Any] = {
        "body": body,
        "readout": readout,
        "max_tokens": recipe.data.max_length,
        "reads_segments": segments,
    }
    settings |= {f"{role}_token_id": predictor.tokenizer.special_ids.get(role) for role in ("pad", "bos", "eos")}
    settings |= {"vocab_size": backbone.vocabulary_size, "hidden_size": backbone.width, "use_cache": False}
    config = own.SeqtuneConfig(**settings, **_labelling(predictor))
    model = getattr(own, f"Seqtune{CLASSES[str(recipe.task)] or 'Model'}")(config)
    model.body.load_state_dict(weights)
    if head:
        model.head.load_state_dict(model.head.state_dict() | head)
    return model


def _head_weights(predictor: Predictor) -> dict[str, Tensor]:
    """Under the names of the modelling file's `Head`."""
    network: Any = predictor.network
    if predictor.trained.task == "electra":
        return {}
    if network.head is not None:
        return {name.removeprefix("standardiser."): each for name, each in network.head.state_dict().items()}
    weights = dict(network.backbone.head.state_dict())
    output = weights.pop("output.weight", network.backbone.words.weight.detach())
    bias = weights.pop("bias")
    return weights | {"out.weight": output, "out.bias": bias}


def _plain_name(name: str) -> str:
    for pattern, replacement in _PLAIN_NAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


def _plain_shape(backbone: Any) -> dict[str, Any]:
    layers, config, layout = backbone.encoder.config, backbone.config, getattr(backbone, "layout", None)
    shared = ("width", "heads", "feed_forward", "activation", "norm_eps", "norm_first", "rotary_size")
    tables = {name: getattr(backbone, name) for name in ("segments", "positions")}
    return {
        **{key: getattr(layers, key) for key in shared},
        **{name: 0 if table is None else table.num_embeddings for name, table in tables.items()},
        "depth": backbone.depth,
        "causal": backbone.encoder.causal,
        "vocabulary": backbone.vocabulary_size,
        "word_width": backbone.words.embedding_dim,
        "first_norm": isinstance(backbone, Gena),
        "last_norm": not isinstance(backbone.encoder.norm, nn.Identity),
        "kernels": config.get("stem_kernels") or [],
        "stride": config.get("stem_stride", 1),
        "rotary_base": config.get("rotary_base", 10_000),
        "layout": None if layout is None else list(layout.shape),
        "block": None if layout is None else backbone.bigbird["block"],
    }


def _pooling(predictor: Predictor) -> dict[str, Any]:
    recipe, tokenizer = predictor.trained.recipe, predictor.tokenizer
    pooling, (scale, shift), single = recipe.model.pooling, scaling(predictor), tokenizer.template(1).specials
    settings: dict[str, Any] = {
        "pooling": pooling,
        "scale": scale,
        "shift": shift,
        "sigmoid": recipe.model.output == "sigmoid",
    }
    settings["complement"] = None
    is_wrapped = [len(part) for part in single] == [1, 1]
    if predictor.strands == "both":
        if not (tokenizer.by_letter and is_wrapped and len(predictor.trained.inputs) == 1):
            problem = "This model averages both strands, which an export can do only for one input and a token a base."
            raise UserError(problem, "Add --strands forward, and average the two strands' predictions yourself.")
        bases, table = alphabets.BASES + "RYKMBDHV", np.arange(tokenizer.size)
        ours, theirs = (
            tokenizer.encode([text], "dna").ids for text in (bases, alphabets.reverse_complement(bases)[::-1])
        )
        table[ours] = theirs
        settings["complement"] = table.tolist()
    if pooling == "difference":
        start, between, end = tokenizer.template(2).specials
        if not (is_wrapped and len(start) == len(end) == 1 and between[:1].tolist() == end.tolist()):
            problem = "This model compares the halves of a pair, and its tokenizer does not mark where they meet."
            raise UserError(problem, "Train from a masked language model, or with --set model.pooling=mean.")
        settings |= {"end_id": int(end[0]), "between": len(between), "reach": REACH_OF_A_CHANGE}
    if (parent := getattr(predictor.network, "parent", None)) is not None:
        if len(parent.tokens) > (recipe.data.max_length or 0) or not tokenizer.word_length:
            problem = f"The pooling {pooling} can be exported only for a parent within one window, with no BPE tokens."
            raise UserError(problem, "Train with --set model.pooling=mean.")
        varying = np.isin(np.arange(len(parent.tokens)), parent.varying).astype(int)
        settings |= {
            "parent": parent.tokens.tolist(),
            "varying": varying.tolist(),
            "whole": len(parent.tokens),
            "read": None,
        }
        if stretch := Stretch.of(recipe):
            before, whole = len(single[0]), len(stretch.parent) + tokenizer.template(1).size
            own_tokens = range(before + stretch.start, before + stretch.end)
            settings |= {"whole": whole, "read": [*range(before), *own_tokens, *range(whole - len(single[1]), whole)]}
    return settings
