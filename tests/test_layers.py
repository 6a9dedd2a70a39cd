"""The packed building blocks against plain, dense references."""

import numpy as np
import pytest
import torch
from helpers import CPU, batch_of, sequences
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from seqtune import defaults
from seqtune.data.vocabularies import new_tokenizer
from seqtune.model import linear
from seqtune.model.attention import attend, group_sequences
from seqtune.model.backbones.scratch import Scratch
from seqtune.model.dropout import add_dropped, dropout
from seqtune.model.stem import ConvolutionStem
from seqtune.recipe import Recipe

DNA = new_tokenizer("dna", [])


@given(st.lists(st.integers(1, 90), min_size=1, max_size=12), st.integers(0, 5), st.sampled_from([0.0, 1e-9]))
def test_attention_equals_dense_attention_under_a_block_mask(lengths, filler, rate):
    # The tiny rate drops nothing, but takes the path that dropout takes.
    torch.manual_seed(0)
    tokens, heads = sum(lengths), 2
    qkv = torch.randn(tokens + filler, 3 * 8, requires_grad=True)
    query, key, value = qkv[:tokens].view(tokens, 3, heads, 4).permute(1, 2, 0, 3)
    same_sequence = torch.block_diag(*(torch.ones(length, length) for length in lengths))
    dense = ((query @ key.mT / 2 + same_sequence.log()).softmax(-1) @ value).transpose(0, 1).flatten(1)
    packed = attend(qkv, group_sequences(np.array(lengths), CPU), heads, rate)
    torch.testing.assert_close(packed, functional.pad(dense, (0, 0, 0, filler)), atol=1e-5, rtol=0)
    gradients = [torch.autograd.grad(output.sin().sum(), qkv)[0] for output in (packed, dense)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)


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
    batch = batch_of(DNA, [["A" * length for length in lengths]], "dna")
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
    torch.manual_seed(0)
    recipe = Recipe().replace({"model.name": "scratch:tiny", "data.alphabet": "dna", "model.stride": stride})
    model = Scratch(defaults.scratch_config(recipe, len(DNA.vocabulary), np.array([30]))).eval()
    batch = batch_of(DNA, [sequences(5, shortest=1, longest=30)], "dna")
    embedded = []
    model.words.register_forward_hook(lambda module, inputs, output: embedded.append(output))
    states = model(batch)
    for sequence in range(5):
        own = batch.sequence_of_token == sequence
        [gradient] = torch.autograd.grad(states[own].sin().sum(), embedded, retain_graph=True)
        assert gradient[own].abs().sum() > 0
        assert gradient[~own].abs().sum() == 0
