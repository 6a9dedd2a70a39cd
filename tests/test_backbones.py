"""Backbones against Transformers."""

import json
import shutil
from pathlib import Path

import pytest
import torch
import transformers
from helpers import RESIDUES, batch_of, sentences, sequences
from safetensors.torch import load_file, save_file

from seqtune import UserError
from seqtune.hub import find_model
from seqtune.infer.saved import load_tokenizer
from seqtune.model.backbones import load_backbone, native_class

TEXT = [sentences(9, 1, 14), sentences(9, 1, 14, seed=1)]
PROTEINS = [sequences(9, RESIDUES, 1, 100)]
CASES = {
    "bert": ("text", TEXT),
    "roberta": ("text", TEXT),
    "protbert": ("protein", PROTEINS),
    "esm": ("protein", PROTEINS),
}


def reference_inputs(name, alphabet, inputs):
    spaced = [[" ".join(row) if alphabet == "protein" else row for row in column] for column in inputs]
    return transformers.AutoTokenizer.from_pretrained(name)(*spaced, padding=True, return_tensors="pt")


def both_states(name, alphabet, inputs):
    files = find_model(name)
    ours, theirs = load_backbone(files, None, False).eval(), transformers.AutoModel.from_pretrained(name).eval()
    batch = batch_of(load_tokenizer(files, False), inputs, alphabet)
    padded = reference_inputs(name, alphabet, inputs)
    real = padded["attention_mask"].bool()
    assert batch.tokens.tolist() == padded["input_ids"][real].tolist()
    return ours, theirs, ours(batch), theirs(**padded).last_hidden_state[real]


def assert_same_outputs_and_gradients(name, alphabet, inputs):
    ours, theirs, our_states, their_states = both_states(name, alphabet, inputs)
    torch.testing.assert_close(our_states, their_states, atol=1e-4, rtol=0)
    direction = torch.randn(their_states.shape, generator=torch.Generator().manual_seed(0)) / len(their_states)
    for states in (our_states, their_states):
        (states * direction).sum().backward()
    gradients = ours.to_published({name: parameter.grad for name, parameter in ours.named_parameters()})
    expected = {name: parameter.grad for name, parameter in theirs.named_parameters() if parameter.grad is not None}
    assert max(float(gradient.abs().max()) for gradient in expected.values()) > 0.01
    torch.testing.assert_close(gradients, expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", CASES)
def test_outputs_and_gradients_match_transformers(models, family):
    assert native_class(find_model(models[family]))
    assert_same_outputs_and_gradients(models[family], *CASES[family])


@pytest.mark.parametrize(
    ("name", "case"),
    [
        ("facebook/esm2_t6_8M_UR50D", ("protein", [sequences(5, RESIDUES, 30, 500)])),
        ("google/bert_uncased_L-2_H-128_A-2", ("text", TEXT)),
        ("sentence-transformers/all-MiniLM-L6-v2", ("text", TEXT)),
    ],
)
def test_published_weights_match_transformers(published, name, case):
    assert_same_outputs_and_gradients(str(published(name).folder), *case)


def test_esm_rescales_for_masked_tokens_as_transformers_does(models):
    files = find_model(models["esm"])
    batch = batch_of(load_tokenizer(files, False), [["MKTAYIAKQR", "GGS"]], "protein")
    batch.tokens[[2, 3, 7]] = 32
    theirs = transformers.AutoModel.from_pretrained(models["esm"]).eval()
    alone = [theirs(ids[None]).last_hidden_state[0] for ids in batch.tokens.split([12, 5])]
    torch.testing.assert_close(load_backbone(files, None, False).eval()(batch), torch.cat(alone), atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", [*CASES, "distilbert"])
def test_asking_for_some_tokens_gives_those_rows_of_the_whole(models, family):
    files = find_model(models[family])
    alphabet, inputs = CASES.get(family, CASES["bert"])
    backbone, batch = load_backbone(files, None, False).eval(), batch_of(load_tokenizer(files, False), inputs, alphabet)
    wanted = torch.tensor([40, 0, 7])
    torch.testing.assert_close(backbone(batch, wanted), backbone(batch)[wanted], atol=1e-5, rtol=0)


@pytest.mark.parametrize("family", CASES)
def test_transformers_opens_what_we_save(models, family, tmp_path):
    files = find_model(models[family])
    load_backbone(files, None, False).save(tmp_path)
    load_tokenizer(files, False).save(tmp_path)
    *_, before = both_states(models[family], *CASES[family])
    *_, ours, theirs = both_states(str(tmp_path), *CASES[family])
    assert torch.equal(theirs, before)
    torch.testing.assert_close(ours, before, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("family", "like"), [("distilbert", "bert"), ("esm1b", "esm")])
def test_other_encoders_run_padded_with_the_same_outputs(models, family, like):
    assert native_class(find_model(models[family])) is None
    *_, ours, theirs = both_states(models[family], *CASES[like])
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)


def edited_copy(source, tmp_path, config=None, weights=None):
    folder = Path(shutil.copytree(source, tmp_path / "model"))
    if config:
        (folder / "config.json").write_text(json.dumps(config(json.loads((folder / "config.json").read_text()))))
    if weights:
        save_file(weights(load_file(Path(source) / "model.safetensors")), folder / "model.safetensors")
    return folder


def test_protbert_as_published_has_no_model_type_and_pickled_weights_with_old_names(models, tmp_path):
    folder = edited_copy(models["protbert"], tmp_path, lambda c: {k: v for k, v in c.items() if k != "model_type"})
    weights = load_file(Path(models["protbert"]) / "model.safetensors")
    old = {k.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): v for k, v in weights.items()}
    torch.save(old, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    loaded, expected = (load_backbone(find_model(str(path)), None, False) for path in (folder, models["protbert"]))
    torch.testing.assert_close(loaded.state_dict(), expected.state_dict(), atol=0, rtol=0)


def test_sharded_weights_load(models, tmp_path):
    transformers.AutoModel.from_pretrained(models["bert"]).save_pretrained(tmp_path, max_shard_size="20KB")
    assert len(find_model(str(tmp_path)).weight_files()) > 1
    loaded, expected = (load_backbone(find_model(str(path)), None, False) for path in (tmp_path, models["bert"]))
    torch.testing.assert_close(loaded.state_dict(), expected.state_dict(), atol=0, rtol=0)


class TouchesAFile:
    def __reduce__(self):
        return (Path.touch, (Path("ran"),))


def test_code_in_a_pickled_checkpoint_is_refused_and_never_runs(models, tmp_path):
    folder = edited_copy(models["bert"], tmp_path)
    (folder / "model.safetensors").unlink()
    torch.save({"weight": TouchesAFile()}, folder / "pytorch_model.bin")
    with pytest.raises(UserError, match="other than plain weights"):
        load_backbone(find_model(str(folder)), None, False)
    assert not Path("ran").exists()


@pytest.mark.parametrize("family", ["bert", "distilbert"])
def test_a_missing_weight_is_an_error(models, family, tmp_path):
    folder = edited_copy(models[family], tmp_path, weights=lambda w: {k: v for k, v in w.items() if ".1." not in k})
    with pytest.raises(UserError, match=r"weights lack .*layer\.1"):
        load_backbone(find_model(str(folder)), None, False)


def test_a_weight_of_another_shape_is_an_error(models, tmp_path):
    folder = edited_copy(models["bert"], tmp_path, lambda config: config | {"intermediate_size": 64})
    with pytest.raises(UserError, match=r"has shape \(48, 32\)"):
        load_backbone(find_model(str(folder)), None, False)


def test_a_gena_model_that_we_cannot_run_is_not_mistaken_for_bert(models, tmp_path):
    folder = edited_copy(
        models["bert"], tmp_path, lambda config: config | {"sparse_config_cls": "x:FixedSparsityConfig"}
    )
    with pytest.raises(UserError, match="GENA-LM model of a kind"):
        load_backbone(find_model(str(folder)), None, False)


@pytest.mark.parametrize("family", ["bert", "distilbert"])
def test_dropout_flag_replaces_every_rate(models, family):
    files = find_model(models[family])
    batch = batch_of(load_tokenizer(files, False), TEXT, "text")
    usual, without = (load_backbone(files, rate, False).train() for rate in (None, 0.0))
    assert not torch.equal(usual(batch), usual(batch))
    assert torch.equal(without(batch), without(batch))
