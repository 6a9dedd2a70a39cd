"""A GPU's kernels against plain references, and every family of model against the CPU."""

import copy

import numpy as np
import pytest
import torch
from gpu_jobs import GPU, needs_gpu
from test_gena import CONFIG
from tiny_models import CAUSAL, FAMILIES, SEQ2SEQ, both_models, new_model, our_logits, random_pack, shaken
from torch.nn import functional

from seqtune.hub import ModelFiles
from seqtune.model import attention
from seqtune.model.attention import Heads, Pattern, flex, plan_attention
from seqtune.model.backbones import load_backbone
from seqtune.model.batch import PackedBatch
from seqtune.model.generate import generate
from seqtune.model.linear import project

pytestmark = needs_gpu


def error(found, expected):
    return float((found.detach().cpu().double() - expected.detach().cpu()).norm() / expected.detach().norm().cpu())


def on_gpu(batch):
    return PackedBatch.of_tokens(batch.tokens.to(GPU), batch.lengths)


def assert_attends(pattern, seen, dtype, size=32):
    """`seen` is (2 heads or 1, queries, keys). Three filler rows follow the queries."""
    queries, keys = seen.shape[1:]
    shapes = [(queries + 3, 6 * size)] if pattern.key_lengths is None else [(queries + 3, 2 * size), (keys, 4 * size)]
    inputs = [torch.randn(shape, device=GPU).to(dtype).requires_grad_() for shape in shapes]
    plan = plan_attention(pattern)
    found = plan(inputs[0], Heads(2, 0.2, 0.0), *inputs[1:])

    query = inputs[0][:queries, : 2 * size].double().view(-1, 2, size)
    key, value = inputs[-1][:keys, -4 * size :].double().view(-1, 2, 2, size).unbind(1)
    weights = (0.2 * torch.einsum("qhd,khd->hqk", query, key)).masked_fill(~seen.to(GPU), -torch.inf).softmax(-1)
    expected = functional.pad(torch.einsum("hqk,khd->qhd", weights, value).flatten(1), (0, 0, 0, 3))
    direction = torch.randn_like(found)
    results = [(each, *torch.autograd.grad(each, inputs, direction.to(each.dtype))) for each in (found, expected)]
    assert max(map(error, *results)) < (1e-5 if dtype == torch.float32 else 0.01)
    return plan


def within_sequences(lengths, key_lengths=None):
    shapes = zip(lengths, lengths if key_lengths is None else key_lengths, strict=True)
    return torch.block_diag(*map(torch.ones, shapes)).bool()[None]


@pytest.mark.parametrize("kind", ["plain", "causal", "window", "cross"])
@pytest.mark.parametrize(
    ("dtype", "size", "padded"),
    [(torch.bfloat16, 64, False), (torch.float16, 16, False), (torch.float32, 32, True), (torch.bfloat16, 26, True)],
)
def test_attention_equals_dense_attention_under_a_mask(kind, dtype, size, padded):
    lengths, others = np.array([300, 1, 129, 128, 7]), np.array([2, 200, 1, 140, 33])
    places = torch.cat([torch.arange(length) for length in lengths])
    options, rule = {
        "plain": ({}, True),
        "causal": ({"causal": True}, places <= places[:, None]),
        "window": ({"window": 20}, (places - places[:, None]).abs() <= 20),
        "cross": ({"key_lengths": others}, True),
    }[kind]
    seen = within_sequences(lengths, options.get("key_lengths")) & rule
    plan = assert_attends(Pattern(lengths, torch.device(GPU), **options), seen, dtype, size)
    if torch.cuda.get_device_capability() >= (8, 0):
        assert isinstance(plan, attention.VarlenAttention)
        assert ("_padded" in vars(plan)) == padded


def test_attention_dropout_keeps_the_mean():
    rows = torch.cat([torch.randn(4000, 128), torch.ones(4000, 64)], dim=1).to(GPU, torch.bfloat16)
    found = plan_attention(Pattern(np.array([10, 30] * 100), torch.device(GPU)))(rows, Heads(2, 0.1, 0.3)).float()
    assert found.mean().item() == pytest.approx(1, abs=0.02)
    assert found.std() > 0.1


@pytest.mark.parametrize(("block", "heads"), [(64, 2), (16, 1)])
def test_flex_attention_follows_its_layout_and_compiles_once(block, heads):
    count = 1600 // block
    layout = (torch.rand(heads, count, count) < 0.02) | torch.eye(count, dtype=torch.bool)
    layout[:, :1] = layout[:, :, :1] = True
    torch.compiler.reset()
    for number, lengths in enumerate([[1600, 70, 1025], [1024], [3, 1500, 128, 900]]):
        places = torch.cat([torch.arange(length) for length in lengths]) // block
        pattern = Pattern(np.array(lengths), torch.device(GPU), layout=layout.numpy(), block=block, flex=True)
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            plan = assert_attends(
                pattern, within_sequences(lengths) & layout[:, places[:, None], places], torch.bfloat16, 64
            )
        assert isinstance(plan, flex.FlexAttention)
        assert "_gathered" not in vars(plan)


def test_a_product_with_an_odd_number_of_outputs_is_the_plain_one():
    inputs = [torch.randn(shape, device=GPU, requires_grad=True) for shape in [(200, 32), (1003, 32), (1003,)]]
    with torch.autocast(GPU, torch.bfloat16):
        found = project(inputs[0], inputs[1:2], inputs[2:])
    results = [
        (each, *torch.autograd.grad(each.square().sum(), inputs)) for each in (found, functional.linear(*inputs))
    ]
    assert max(map(error, *results)) < 0.01


def model_of(family, folder):
    torch.manual_seed(0)
    if family == "gena":
        return shaken(load_backbone(ModelFiles("new", CONFIG), None, False, language_head=True))
    if family.startswith("scratch-"):
        kind = family.removeprefix("scratch-")
        return shaken(new_model(kind=kind, letters=kind != "seq2seq", stride=2 if kind == "encoder" else 1))
    return both_models(family, folder)[0]


@pytest.mark.parametrize("family", [*FAMILIES, "gena", "scratch-encoder", "scratch-causal", "scratch-seq2seq"])
def test_every_family_gives_the_logits_and_gradients_of_the_cpu(family, tmp_path):
    def results(model, source, target):
        logits = our_logits(model, source, target).float()
        gradients = torch.autograd.grad(logits.square().mean(), list(model.parameters()), materialize_grads=True)
        return logits, torch.cat([gradient.flatten() for gradient in gradients])

    model = model_of(family, tmp_path)
    source, target = random_pack([250 if family == "gena" else 50, 17, 3, 30]), random_pack([4, 20, 1, 9], seed=1)
    expected, model = results(model, source, target), model.to(GPU)
    for dtype, tolerance in ((None, 2e-3), (torch.float16, 0.03), (torch.bfloat16, 0.1)):
        with torch.autocast(GPU, dtype, enabled=dtype is not None):
            assert max(map(error, results(model, on_gpu(source), on_gpu(target)), expected)) < tolerance


@pytest.mark.parametrize("family", [*CAUSAL, *SEQ2SEQ, "scratch-causal", "scratch-seq2seq"])
@pytest.mark.parametrize("beams", [1, 3])
def test_generation_writes_what_the_cpu_writes(family, beams, tmp_path):
    model, batch = model_of(family, tmp_path), random_pack([12, 3, 7, 1, 20, 5, 9, 2])
    expected, model = generate(model, batch, max_tokens=6, beams=beams), copy.deepcopy(model).to(GPU)
    assert generate(model, on_gpu(batch), max_tokens=6, beams=beams) == expected
    with torch.autocast(GPU, torch.float16):  # rounding may settle a near tie the other way
        found = generate(model, on_gpu(batch), max_tokens=6, beams=beams)
    assert sum(ours == theirs for ours, theirs in zip(found, expected, strict=True)) >= 6
