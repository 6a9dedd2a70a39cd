"""GENA-LM against the outputs of its own code, and against its description written out as dense attention."""

import csv
import json
from pathlib import Path

import pytest
import tokenizers
import torch
from safetensors.torch import load_file, save_file
from tiny_models import SHAPE, VOCABULARY, loaded, pack, random_pack, shaken
from torch.nn import functional

from seqtune.hub import ModelFiles, find_model
from seqtune.model.attention.blocks import GatheredBlocks
from seqtune.model.backbones import load_backbone

LAYOUT = "bert.encoder.layer.{}.attention.self.sparse_self_attention.master_layout"
CONFIG = SHAPE | {
    "model_type": "bert",
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 256,
    "pre_layer_norm": True,
    "position_embedding_type": "rotary",
    "rotary_dim": 4,
    "sparse_config_cls": "deepspeed.ops.sparse_attention:BigBirdSparsityConfig",
    "sparse_attention": {"block": 4, "num_global_blocks": 2, "num_random_blocks": 3, "different_layout_per_head": True},
    "auto_map": {"AutoModel": "modeling_bert.BertForMaskedLM"},
}


@pytest.fixture
def reference():
    folder = Path(__file__).parents[2] / "shared" / "gena"
    if not folder.is_dir():
        pytest.skip("GENA-LM's reference outputs are not in ../shared/gena")
    return folder


@pytest.fixture
def sparse(tmp_path):
    torch.manual_seed(0)
    shaken(load_backbone(ModelFiles("new", CONFIG), None, False, language_head=True)).save(tmp_path)
    return tmp_path


@pytest.mark.parametrize("name", ["dense", "sparse-rope"])
def test_states_match_the_original(reference, name):
    records = json.loads((reference / name / "expected.json").read_text()).values()
    model, batch = loaded(reference / name), pack([record["input_ids"] for record in records])
    assert not model.notices
    for record, states in zip(records, model(batch).split(batch.lengths.tolist()), strict=True):
        assert states[0].tolist() == pytest.approx(record["first_token"], abs=1e-4)
        assert states[1:-1].mean(0).tolist() == pytest.approx(record["mean_without_specials"], abs=1e-4)


def test_a_training_checkpoint_gives_the_original_predictions(reference):
    files = find_model(str(reference / "aparent"), str(reference / "sparse-rope" / "config.json"))
    model = load_backbone(files, None, False).eval()
    tokenizer = tokenizers.Tokenizer.from_file(str(files.folder / "tokenizer.json"))
    rows = csv.DictReader((reference / "aparent" / "sample.csv").read_text().splitlines())
    pairs = [tokenizer.encode(row["seq"], row["seq_ext"]) for row in rows]
    batch = pack([pair.ids for pair in pairs])
    batch.segments[:] = torch.tensor([segment for pair in pairs for segment in pair.type_ids])
    pooled = linear(model.extras, "pooler.dense", model(batch, batch.index(batch.offsets[:-1]))).tanh()
    expected = json.loads((reference / "aparent" / "expected.json").read_text())["predictions"]
    assert linear(model.extras, "classifier", pooled).sigmoid()[:, 0].tolist() == pytest.approx(expected, abs=1e-4)


def linear(weights, name, rows):
    return functional.linear(rows, weights[f"{name}.weight"], weights[f"{name}.bias"])


def described_states(weights, tokens):
    def norm(name, rows):
        return functional.layer_norm(rows, [32], weights[f"{name}.weight"], weights[f"{name}.bias"], 1e-12)

    def turned(heads):
        angles = torch.arange(len(tokens))[:, None] * 10_000 ** (-torch.arange(2) / 2)
        u, w, rest = heads.split([2, 2, 4], dim=-1)
        return torch.cat([u * angles.cos() - w * angles.sin(), w * angles.cos() + u * angles.sin(), rest], dim=-1)

    blocks = torch.arange(len(tokens)) // 4
    closed = weights[LAYOUT.format(0)][:, blocks[:, None], blocks] == 0
    words, types = (weights[f"bert.embeddings.{table}_embeddings.weight"] for table in ("word", "token_type"))
    x = norm("bert.embeddings.LayerNorm", words[tokens] + types[0])
    for layer in ("bert.encoder.layer.0", "bert.encoder.layer.1"):
        a = norm(f"{layer}.pre_attention_ln", x)
        q, k, v = (
            linear(weights, f"{layer}.attention.self.{part}", a).view(-1, 4, 8).transpose(0, 1)
            for part in ("query", "key", "value")
        )
        mixed = (turned(q) @ turned(k).mT / 8**0.5).masked_fill(closed, -torch.inf).softmax(-1) @ v
        x = x + linear(weights, f"{layer}.attention.output.dense", mixed.transpose(0, 1).flatten(1))
        inner = linear(weights, f"{layer}.intermediate.dense", norm(f"{layer}.post_attention_ln", x))
        x = x + linear(weights, f"{layer}.output.dense", functional.gelu(inner))
    return norm("bert.encoder.last_layer_ln", x)


@pytest.mark.parametrize("recompute", [False, True])
def test_sparse_attention_equals_dense_attention_under_the_first_layers_layout(sparse, recompute):
    weights = load_file(sparse / "model.safetensors")
    assert torch.equal(weights[LAYOUT.format(1)], weights[LAYOUT.format(0)])
    weights[LAYOUT.format(0)] = weights[LAYOUT.format(0)].transpose(1, 2).contiguous()  # not the one that we would draw
    save_file(weights, sparse / "model.safetensors")
    assert not find_model(str(sparse)).has_own_code

    model, batch = loaded(sparse), random_pack([256, 253, 130, 37, 30, 1])
    model.recompute = recompute
    gathers = [isinstance(kernel, GatheredBlocks) for kernel in model.sights(batch)[0].attention.kernels]
    assert gathers[0] and not gathers[-1]
    weights = {name: weight.requires_grad_(weight.is_floating_point()) for name, weight in weights.items()}
    states = model(batch), torch.cat([described_states(weights, row) for row in batch.tokens.split([*batch.lengths])])
    torch.testing.assert_close(*states, atol=1e-4, rtol=0)
    for each in states:
        each.sin().sum(1).mean().backward()
    expected = model.from_published({name: weight.grad for name, weight in weights.items() if weight.grad is not None})
    found = {name: parameter.grad for name, parameter in model.named_parameters() if parameter.grad is not None}
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def test_a_grown_layout_keeps_its_corner_and_is_bigbird_beyond_it(sparse):
    before = loaded(sparse)
    grown = load_backbone(find_model(str(sparse)).grown(401), None, False).eval()
    assert torch.equal(grown.layout[:, :64, :64], before.layout)
    assert grown.layout[:, :2].all() and grown.layout[:, :, :2].all()
    assert all(grown.layout.diagonal(offset, 1, 2).all() for offset in (-1, 0, 1))
    assert set(grown.layout[:, 64:-1].sum(-1).flatten().tolist()) <= {5, 6, 7, 8}
    assert not torch.equal(grown.layout[0], grown.layout[1])
    assert torch.equal(grown(random_pack([200])), before(random_pack([200])))
    assert grown(random_pack([401])).isfinite().all()
