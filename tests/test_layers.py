"""The packed building blocks against plain, dense references."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tiny_models import new_model, random_pack
from torch.nn import functional

from seqtune.kernels import calling
from seqtune.model import cross_entropy, linear
from seqtune.model.attention import Heads, Pattern, plan_attention
from seqtune.model.attention.blocks import GatheredBlocks
from seqtune.model.dropout import add_dropped, dropout
from seqtune.model.stem import ConvolutionStem

CPU = torch.device("cpu")


@pytest.fixture(autouse=True, scope="module")
def _plain_path():
    """test_kernels.py has the other."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(calling, "library", lambda: "switched off")
        yield


def dense_attention(query, key, value, seen):
    """Each of (tokens, heads, 4), and `seen` of (heads or 1, queries, keys)."""
    scores = torch.einsum("qhd,khd->hqk", query, key) / 2
    return torch.einsum("hqk,khd->qhd", scores.masked_fill(~seen, -torch.inf).softmax(-1), value).flatten(1)


def assert_same_with_gradients(packed, dense, inputs):
    torch.testing.assert_close(packed, functional.pad(dense, (0, 0, 0, len(packed) - len(dense))), atol=1e-5, rtol=0)
    gradients = [torch.autograd.grad(output.sin().sum(), inputs) for output in (packed, dense)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)


# The tiny rate drops nothing, but takes the path that dropout takes.
RATES = st.sampled_from([0.0, 1e-9])


@pytest.mark.parametrize("kind", ["plain", "causal", "window", "layout"])
@settings(max_examples=25)
@given(st.lists(st.integers(1, 40) | st.integers(125, 150), min_size=1, max_size=5), st.integers(0, 5), RATES)
def test_attention_equals_dense_attention_under_a_mask(kind, lengths, filler, rate):
    torch.manual_seed(0)
    tokens, layout = sum(lengths), (torch.rand(2, 38, 38) < 0.05) | torch.eye(38, dtype=torch.bool)
    layout[:, : filler % 3] = layout[:, :, : filler % 3] = True
    places = torch.cat([torch.arange(length) for length in lengths])
    options, rule = {
        "plain": ({}, True),
        "causal": ({"causal": True}, places <= places[:, None]),
        "window": ({"window": 13 + filler % 4}, (places - places[:, None]).abs() <= 13 + filler % 4),
        "layout": ({"layout": layout.numpy(), "block": 4}, layout[:, places[:, None] // 4, places // 4]),
    }[kind]
    seen = torch.block_diag(*(torch.ones(length, length) for length in lengths)).bool() & rule
    qkv = torch.randn(tokens + filler, 3 * 8, requires_grad=True)
    attention = plan_attention(Pattern(np.array(lengths), CPU, **options))
    if kind in ("window", "layout") and max(lengths) > 120:
        assert any(isinstance(kernel, GatheredBlocks) for kernel in attention.kernels)
    dense = dense_attention(*qkv[:tokens].view(tokens, 3, 2, 4).unbind(1), seen)
    assert_same_with_gradients(attention(qkv, Heads(2, 0.5, rate)), dense, qkv)


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(1, 70), st.integers(1, 70)), min_size=1, max_size=8), RATES)
def test_cross_attention_sees_only_its_own_source(shapes, rate):
    torch.manual_seed(0)
    lengths, key_lengths = np.array(shapes).T
    query = torch.randn(lengths.sum() + 2, 8, requires_grad=True)
    key_value = torch.randn(key_lengths.sum() + 3, 16, requires_grad=True)
    seen = torch.block_diag(*(torch.ones(shape) for shape in shapes)).bool()
    dense = dense_attention(query[:-2].view(-1, 2, 4), *key_value[:-3].view(-1, 2, 2, 4).unbind(1), seen)
    packed = plan_attention(Pattern(lengths, CPU, key_lengths))(query, Heads(2, 0.5, rate), key_value)
    assert_same_with_gradients(packed, dense, [query, key_value])


@pytest.mark.parametrize("rate", [0.02, 0.1, 0.5])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    ones = torch.ones(1001, 999)
    for result in (dropout(ones, rate), add_dropped(ones * 0, ones, rate)):
        dropped = (result == 0).flatten().float()
        assert float(dropped.mean()) == pytest.approx(rate, abs=0.002)
        assert float(result.mean()) == pytest.approx(1, abs=0.004)
        assert float((dropped[1:] * dropped[:-1]).mean()) == pytest.approx(rate**2, abs=0.002)


@pytest.mark.skipif(not linear.onednn_works(), reason="this torch has no oneDNN")
@pytest.mark.parametrize(("inputs", "outputs"), [(128, 384), (384, 128), (16, 48)])
def test_onednn_linear_equals_the_default(inputs, outputs):
    torch.manual_seed(0)
    arguments = [torch.randn(shape, requires_grad=True) for shape in [(160, inputs), (outputs, inputs), (outputs,)]]
    results = [function(*arguments) for function in (linear.OneDnnLinear.apply, functional.linear)]
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-5)
    direction = torch.randn(160, outputs)
    gradients = [torch.autograd.grad(result, arguments, direction) for result in results]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-5)


def test_onednn_is_given_up_when_its_operator_fails(monkeypatch):
    def broken(*arguments):
        raise RuntimeError("no such operator")

    monkeypatch.setattr(linear, "_product", broken)
    assert not linear.onednn_is_faster.__wrapped__()


@given(st.lists(st.integers(1, 40), min_size=1, max_size=6), st.sampled_from([1, 2, 3, 4, 8]))
def test_stem_gives_each_sequence_what_a_plain_convolution_gives_it_alone(lengths, stride):
    torch.manual_seed(0)
    stem = ConvolutionStem(6, 10, [9, 5], stride)
    batch = random_pack(lengths)
    letters = torch.randn(len(batch.tokens), 6)
    expected = []
    for alone in letters.split(batch.lengths.tolist()):
        motifs = functional.conv1d(alone.T, stem.motifs.weight, stem.motifs.bias, padding="same").relu()
        motifs = functional.max_pool1d(motifs, stride, ceil_mode=True)
        context = functional.conv1d(motifs, stem.context.weight, stem.context.bias, padding="same")
        expected.append((motifs + functional.gelu(context)).T)
    torch.testing.assert_close(stem(letters, batch).states, torch.cat(expected), atol=1e-5, rtol=0)


@pytest.mark.parametrize("stride", [1, 2, 4, 8])
def test_scratch_model_never_looks_across_packed_sequences(stride):
    model, batch = new_model(stride=stride, language_head=False), random_pack([30, 3, 17, 8, 21])
    embedded = []
    model.words.register_forward_hook(lambda module, inputs, output: embedded.append(output))
    states = model(batch)
    for sequence in range(5):
        own = batch.sequence_of_token == sequence
        [gradient] = torch.autograd.grad(states[own].sin().sum(), embedded, retain_graph=True)
        assert gradient[own].abs().sum() > 0
        assert gradient[~own].abs().sum() == 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_cross_entropy_in_pieces_is_exact_even_for_huge_or_certain_logits(monkeypatch, dtype):
    monkeypatch.setattr(cross_entropy, "_PIECE", 100)
    torch.manual_seed(0)
    logits, targets = torch.randn(11, 30) * 3, torch.randint(30, (11,))
    logits[0] *= 1e3
    logits[1, targets[1]] = 15
    ours, exact = logits.to(dtype).requires_grad_(), logits.to(dtype).detach().double().requires_grad_()
    found, expected = (
        cross_entropy.InPieces.apply(ours, targets),
        functional.cross_entropy(exact, targets, reduction="none"),
    )
    (found / 7 + expected.sum() / 7).backward()
    assert found.item() == pytest.approx(expected.sum().item(), rel=1e-6)
    torch.testing.assert_close(cross_entropy.cross_entropies(ours, targets).double(), expected, atol=1e-6, rtol=1e-6)
    torch.testing.assert_close(ours.grad.double(), exact.grad, atol=1e-7, rtol=0.01)


@given(st.integers(1, 10**6))
def test_a_coarse_size_adds_under_a_quarter(count):
    size = linear.coarse_size(count, 1)
    assert count <= size < 1.25 * count
    assert size // (size & -size) < 8
