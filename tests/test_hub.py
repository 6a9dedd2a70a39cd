"""Finding models, reading their configs, and opening training checkpoints."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from tiny_models import both_models, new_files, random_pack

from seqtune import UserError
from seqtune.hub import ModelFiles, find_model
from seqtune.hub.architectures import generator_config
from seqtune.model.backbones import load_backbone
from seqtune.model.weights import read_training_state


@pytest.mark.parametrize("family", ["bert", "distilbert"])
def test_a_training_checkpoint_loads_with_a_config_from_elsewhere(family, tmp_path):
    ours, theirs = both_models(family, tmp_path / "base")
    weights = {f"module.{name}": weight for name, weight in theirs.state_dict().items()}
    Path("saved").mkdir()
    torch.save({"model_state_dict": weights, "iteration": 7, "metrics": {"r2": np.float64(0.5)}}, "saved/best.pth")
    assert read_training_state(Path("saved/best.pth"))["metrics"] == {"r2": 0.5}
    batch = random_pack([9, 4])
    for name, config in (("saved/best.pth", "base/config.json"), ("saved", "base")):
        with pytest.raises(UserError, match=r"--model-config.*--tokenizer"):
            find_model(name)
        model = load_backbone(find_model(name, config), None, False, language_head=True).eval()
        assert torch.equal(model.token_logits(batch, None), ours.token_logits(batch, None))


def test_numpy_1_scalars_are_read_too():
    torch.save({"score": np.float64(0.25)}, "new.pth", _use_new_zipfile_serialization=False)
    Path("old.pth").write_bytes(Path("new.pth").read_bytes().replace(b"numpy._core.", b"numpy.core."))
    assert b"numpy.core.multiarray" in Path("old.pth").read_bytes()
    assert read_training_state(Path("old.pth")) == {"score": 0.25}


class TouchesAFile:
    def __reduce__(self):
        return (Path.touch, (Path("ran"),))


def test_code_in_a_training_checkpoint_is_refused_and_never_runs():
    torch.save({"model_state_dict": {"weight": torch.ones(2)}, "metrics": TouchesAFile()}, "model.pth")
    with pytest.raises(UserError, match="other than plain weights"):
        read_training_state(Path("model.pth"))
    assert not Path("ran").exists()


@pytest.mark.parametrize(
    ("name", "config", "message"),
    [
        ("runs/absent.pth", None, "no such model"),
        ("two", None, "several checkpoints"),
        ("two/a.pth", "absent.json", "no config.json here"),
        ("scratch:config", None, "--model-config"),
    ],
)
def test_a_name_that_gives_no_one_model_is_refused(name, config, message):
    Path("two").mkdir()
    for file in ("a.pth", "b.pth"):
        Path("two", file).touch()
    with pytest.raises(UserError, match=message):
        find_model(name, config)


@pytest.mark.parametrize("family", ["gpt2", "t5", "modernbert", "llama"])
def test_a_config_alone_gives_a_new_model_that_takes_overrides(family, tmp_path):
    both_models(family, tmp_path)
    files = find_model("scratch:config", str(tmp_path), {"num_hidden_layers": 1})
    model = load_backbone(files, None, False, language_head=True)
    assert files.folder is None
    assert model.depth == 1
    assert 0 < model(random_pack([9, 4])).std() < 2


@pytest.mark.parametrize(
    ("config", "kind"),
    [
        ({"model_type": "bert", "architectures": ["BertForMaskedLM"]}, "encoder"),
        ({"model_type": "xlm", "architectures": ["XLMWithLMHeadModel"]}, "encoder"),
        ({"model_type": "llama", "architectures": ["LlamaModel"]}, "causal"),
        ({"model_type": "novel", "architectures": ["NovelForCausalLM"]}, "causal"),
        ({"model_type": "mt5"}, "seq2seq"),
    ],
)
def test_the_kind_is_read_from_the_config(config, kind):
    assert ModelFiles("model", config).kind == kind


def test_only_genas_own_code_is_waived():
    Path("config.json").write_text(json.dumps({"model_type": "bert", "pre_layer_norm": True}))
    for code, is_own in (("modeling_bert.BertModel", False), ("modeling_bert.OtherModel", True), ("x.BertModel", True)):
        assert find_model(".", None, {"auto_map": {"AutoModel": code}}).has_own_code == is_own


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": "huge"}, "scratch:base"),
        ({"size": "bert", "kind": "causal"}, "scratch:gpt2"),
        ({"num_hiden_layers": 3}, 'Did you mean "num_hidden_layers"'),
        ({"hidden_size": 30}, "cannot be split among 4 heads"),
        ({"num_hidden_layers": 0}, "0 layers"),
        ({"hidden_size": "wide"}, "no model can be built"),
        ({"hidden_act": "step"}, "gelu"),
        ({"kind": "causal", "stem_stride": 2}, "stride other than 1"),
    ],
)
def test_a_new_model_that_cannot_be_built_is_refused(options, message):
    with pytest.raises(UserError, match=message):
        load_backbone(new_files(**options), None, False)


def test_a_generator_whose_words_would_not_fit_is_refused():
    assert generator_config(new_files("base").config, {"hidden_size": 48})["num_hidden_layers"] == 4
    with pytest.raises(UserError, match="word embeddings"):
        generator_config(new_files("roberta").config, {"hidden_size": 48})


def test_layers_that_the_config_leaves_out_are_counted(tmp_path):
    whole = both_models("bert", tmp_path)[0]
    model = load_backbone(find_model(str(tmp_path), None, {"num_hidden_layers": 1}), None, False).eval()
    assert [(notice.code, notice.count) for notice in model.notices] == [("unused-layers", 1)]
    assert torch.equal(model(random_pack([9])), whole(random_pack([9]), None, 1))


def test_of_other_models_only_rotary_ones_grow(tmp_path):
    for family in ("llama", "distilbert"):
        both_models(family, tmp_path / family)
    assert load_backbone(find_model("llama").grown(600), None, False).position_limit == 600
    with pytest.raises(UserError, match="cannot add positions"):
        load_backbone(find_model("distilbert").grown(600), None, False)
