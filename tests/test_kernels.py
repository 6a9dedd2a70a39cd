"""The compiled kernels, in each build that this processor can run, against torch in fp64 and against the plain path."""

import shutil
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import gc_table, write_csv
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from tiny_models import FAMILIES, both_models, our_logits, random_pack
from torch.nn import functional

from seqtune import kernels
from seqtune.kernels import build, calling
from seqtune.model import rotary
from seqtune.model.attention import FusedAttention, Heads, Pattern, plan_attention
from seqtune.model.cross_entropy import cross_entropy_sum
from seqtune.model.layer import ACTIVATIONS

CPU = torch.device("cpu")
CAPABILITY = torch.backends.cpu.get_cpu_capability()
DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["fp32", "bf16"])
SHAPES = [(1, 1), (3, 7), (130, 16), (70, 333)]
quickly = settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or CAPABILITY not in ("AVX2", "AVX512") or not shutil.which("cc"),
    reason="the kernels need Linux, AVX2 and a C compiler",
)


@cache
def built(name):
    flags = build.flags_for("AVX2" if name == "avx2" else CAPABILITY)
    return build.load([flag for flag in flags if name != "avx512" or "bf16" not in flag])


@pytest.fixture(params=["own", "avx512", "avx2"])
def each_build(request, monkeypatch):
    """The processor's own, and those for processors with fewer instructions."""
    if request.param != "own" and CAPABILITY != "AVX512":
        pytest.skip("this processor has no AVX-512")
    assert isinstance(built(request.param), build.Library), built(request.param)
    monkeypatch.setattr(calling, "library", lambda: built(request.param))
    torch.manual_seed(0)
    torch._C._set_deterministic_algorithms(True)  # fills fresh memory with NaN, so reading it shows
    yield
    torch._C._set_deterministic_algorithms(False)


def assert_agree(ours, exact, inputs, dtype):
    """Two functions, in their outputs and gradients."""
    inputs = [each.detach().requires_grad_() for each in inputs]
    doubled = [each.detach().double().requires_grad_() for each in inputs]
    found, expected = ours(*inputs), exact(*doubled)
    direction = torch.randn(found.shape).to(found.dtype)
    pairs = zip(
        [found, *torch.autograd.grad(found, inputs, direction)],
        [expected, *torch.autograd.grad(expected, doubled, direction.double())],
        strict=True,
    )
    for one, other in pairs:
        limit = (1e-5 if dtype == torch.float32 else 0.02) * max(1.0, float(other.detach().abs().max()))
        torch.testing.assert_close(one.double(), other, atol=limit, rtol=0)


def again(function):
    """With the same dropout at each call."""

    def seeded(*inputs):
        with torch.random.fork_rng():
            torch.manual_seed(1)
            return function(*inputs)

    return seeded


def attention_masks(pattern, heads):
    """What dropout multiplies each weight by. Equal scores, and a value that marks one key, give it away."""
    key_lengths = pattern.lengths if pattern.key_lengths is None else pattern.key_lengths
    places, size = torch.cat([torch.arange(length) for length in key_lengths]), int(key_lengths.max())
    values = functional.one_hot(places, size).float().repeat(1, heads.count)
    plan = again(plan_attention(Pattern(pattern.lengths, CPU, key_lengths)))
    found = plan(torch.zeros(pattern.lengths.sum(), heads.count * size), heads, torch.cat([values * 0, values], 1))
    return (found.view(-1, heads.count, size)[:, :, places] > 0).transpose(0, 1) / (1 - heads.dropout)


@DTYPES
@pytest.mark.parametrize("kind", ["plain", "causal", "window", "cross", "bias", "causal bias"])
@quickly
@given(
    st.lists(st.tuples(*[st.integers(1, 35) | st.integers(60, 150)] * 2), min_size=1, max_size=3),
    st.sampled_from([1, 5, 16, 24, 40, 64]),
    st.sampled_from([0.0, 0.3]),
    st.integers(0, 70),
)
def test_attention_equals_dense_attention(each_build, dtype, kind, shapes, size, rate, window):
    lengths, others = np.array(shapes).T
    key_lengths, heads = others if kind == "cross" else lengths, Heads(3, 0.3, rate)
    queries, keys, width = lengths.sum(), key_lengths.sum(), 3 * size
    asking, asked = (torch.cat([torch.arange(length) for length in each]) for each in (lengths, key_lengths))
    distances = asked - asking[:, None]
    seen = torch.block_diag(*map(torch.ones, zip(lengths, key_lengths, strict=True))).bool()
    seen &= (distances <= 0) if "causal" in kind else (distances.abs() <= window) if kind == "window" else True

    def pattern(table=None):
        return Pattern(
            *(lengths, CPU, others if kind == "cross" else None, "causal" in kind),
            relative_bias=(lambda distances: table[:, distances.clamp(-9, 9) + 9]) if "bias" in kind else None,
            window=window if kind == "window" else None,
        )

    def ours(projected, other=None):
        plan = plan_attention(pattern(other))
        assert isinstance(plan, FusedAttention)
        return plan(projected, heads, other if kind == "cross" else None)

    def dense(projected, other=None):
        query = projected[:queries, :width].view(-1, 3, size)
        key, value = (other if kind == "cross" else projected)[:keys, -2 * width :].view(-1, 2, 3, size).unbind(1)
        scores = 0.3 * torch.einsum("qhd,khd->hqk", query, key)
        scores = scores + pattern(other).relative_bias(distances) if "bias" in kind else scores
        weights = scores.masked_fill(~seen, -torch.inf).softmax(-1) * (attention_masks(pattern(), heads) if rate else 1)
        return functional.pad(torch.einsum("hqk,khd->qhd", weights, value).flatten(1), (0, 0, 0, 2))

    rows = [(queries + 2, width), (keys + 1, 2 * width)] if kind == "cross" else [(queries + 2, 3 * width)]
    inputs = [*(torch.randn(shape).to(dtype) for shape in rows), *[torch.randn(3, 19)] * ("bias" in kind)]
    assert_agree(again(ours), dense, inputs, dtype)


@pytest.mark.parametrize("rate", [0.02, 0.1, 0.5])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(each_build, rate):
    results = torch.stack([kernels.drop(torch.ones(701, 699), rate) for _ in range(2)])
    dropped = (results == 0).float()
    assert float(dropped.mean()) == pytest.approx(rate, abs=0.002)
    assert float(results.mean()) == pytest.approx(1, abs=0.004)
    for axis in range(3):
        assert float((dropped * dropped.roll(1, axis)).mean()) == pytest.approx(rate**2, abs=0.002)


def test_attention_dropout_is_independent_between_queries_keys_heads_and_sequences(each_build):
    masks = attention_masks(Pattern(np.array([300, 300]), CPU), Heads(2, 1.0, 0.2))[:, :, :300]
    dropped = (masks == 0).float().view(2, 2, 300, 300)
    assert float(dropped.mean()) == pytest.approx(0.2, abs=0.003)
    for axis in range(4):
        assert float((dropped * dropped.roll(1, axis)).mean()) == pytest.approx(0.04, abs=0.002)


@DTYPES
def test_a_nan_reaches_its_own_sequence_and_no_other(each_build, dtype):
    for column in (0, 16, 32):  # a query, a key and a value
        rows = torch.randn(30, 48).to(dtype)
        rows[12, column] = torch.nan
        found = plan_attention(Pattern(np.array([10, 11, 9]), CPU))(rows.requires_grad_(), Heads(1, 0.25, 0.0))
        for each in (found, *torch.autograd.grad(found.square().sum(), rows)):
            assert [bool(part.isnan().any()) for part in each.split([10, 11, 9])] == [False, True, False]
    row, ones = torch.tensor([[1.0, torch.nan, 2.0]], dtype=dtype), torch.ones(3)
    assert all(kernels.activate(row, name, 0.0)[0, 1].isnan() for name in ACTIVATIONS)
    assert kernels.cross_entropies(row, torch.tensor([0])).isnan()
    assert kernels.normalise(row, ones, None, 1e-5, centred=False, dtype=dtype).isnan().all()


@DTYPES
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_dropout_and_activations(each_build, dtype, shape):
    values, drop = (torch.randn(shape) * 4).to(dtype), again(kernels.drop)
    mask = drop(torch.ones(shape), 0.3).double()
    assert_agree(lambda x, y: drop(x, 0.3, y), lambda x, y: x * mask + y, [values, torch.randn(shape)], dtype)
    assert_agree(lambda x, y: drop(x, 0.0, y), torch.add, [values, torch.randn(shape)], dtype)
    for name, exact in ACTIVATIONS.items():
        ours = again(lambda x, name=name: kernels.activate(x, name, 0.3))
        assert_agree(ours, lambda x, exact=exact: exact(x) * mask, [values], dtype)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activations_are_exact_from_tiny_to_huge(each_build, name):
    values = torch.cat([torch.logspace(-20, 9, 500), torch.linspace(0, 12, 2001)]) * torch.tensor([[1], [-1]])
    expected = ACTIVATIONS[name](values.double())
    torch.testing.assert_close(kernels.activate(values, name, 0.0).double(), expected, atol=6e-7, rtol=1e-6)


@DTYPES
@pytest.mark.parametrize("shape", SHAPES[1:], ids=str)
def test_norms(each_build, dtype, shape):
    inputs = [torch.randn(shape) * 3 + 2, torch.randn(shape[1]), torch.randn(shape[1])]
    assert_agree(
        lambda *each: kernels.normalise(*each, 0.1, centred=True, dtype=dtype),
        lambda x, weight, bias: functional.layer_norm(x, shape[1:], weight, bias, 0.1),
        inputs,
        dtype,
    )
    assert_agree(
        lambda *each: kernels.normalise(*each, None, 0.1, centred=False, dtype=dtype),
        lambda x, weight: functional.rms_norm(x, shape[1:], weight, 0.1),
        inputs[:2],
        dtype,
    )


@DTYPES
@quickly
@given(*[st.integers(1, 70) | st.sampled_from([193, 513, 1101])] * 3, st.sampled_from([1, 3]))
def test_linear_layers(each_build, dtype, rows, inputs, outputs, parts):
    if dtype == torch.bfloat16 and not kernels.multiplies(dtype):
        pytest.skip("this build leaves products in bf16 to torch")

    def join(parts):
        return torch.cat(list(parts)).flip(0) if len(parts) > 1 else parts[0]

    weights = [torch.randn(outputs, inputs) / inputs**0.5 for _ in range(parts)]
    assert_agree(
        lambda x, bias, *weights: kernels.linear(x, weights, bias, join, dtype),
        lambda x, bias, *weights: functional.linear(x, join(weights), bias),
        [torch.randn(rows, inputs), torch.randn(parts * outputs), *weights],
        dtype,
    )


def test_gradients_in_place_are_those_of_autograd_and_keep_their_memory(each_build):
    table, other = (torch.nn.Parameter(torch.randn(50, 20)) for _ in range(2))

    def two_passes(look_up, linear, seed):
        table.grad = other.grad = None
        for words in torch.randint(50, (2, 9), generator=torch.Generator().manual_seed(seed)):
            rows = look_up(table, words)
            (linear(rows, [table, other]).sin().sum() + linear(rows, [table]).sum() + other.sum()).backward()
        return [table.grad, other.grad]

    store, places = {}, set()
    for seed in range(3):
        expected = two_passes(torch.embedding, lambda rows, weights: rows @ torch.cat(weights).T, seed)
        with kernels.gradients_in_place(store):
            found = two_passes(
                kernels.look_up, lambda *each: kernels.linear(*each, None, torch.cat, torch.float32), seed
            )
        torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-4)
        places.add(table.grad.data_ptr())
    assert places == {store[table].data_ptr()}


@DTYPES
@pytest.mark.parametrize(("size", "turned"), [(2, 2), (16, 16), (26, 26), (64, 32)])
def test_rotation(each_build, dtype, size, turned):
    table = rotary.rotation_table(torch.arange(37), rotary.frequencies(turned, 100), 3, size)

    def exact(rows):
        pairs = torch.view_as_complex(rows.view(37, 3, 3, -1, 2)) * torch.view_as_complex(table)
        return torch.view_as_real(pairs).flatten(1)

    assert_agree(lambda rows: kernels.rotate(rows, table), exact, [torch.randn(37, 9 * size).to(dtype)], dtype)


@DTYPES
@pytest.mark.parametrize("words", [2, 33, 5000])
def test_cross_entropy_is_exact_even_for_huge_or_certain_logits(each_build, dtype, words):
    logits, targets = torch.randn(11, words) * 3, torch.randint(words, (11,))
    logits[0] *= 1e3
    logits[1, targets[1]] = 25
    ours, exact = logits.to(dtype).requires_grad_(), logits.to(dtype).detach().double().requires_grad_()
    found, expected = kernels.cross_entropies(ours, targets), functional.cross_entropy(exact, targets, reduction="none")
    (found + expected).mean().backward()
    torch.testing.assert_close(found.double(), expected, atol=1e-6, rtol=1e-6)
    torch.testing.assert_close(
        ours.grad.double(), exact.grad, atol=1e-14, rtol=1e-5 if dtype == torch.float32 else 0.01
    )
    with pytest.raises(IndexError):
        kernels.cross_entropies(ours, targets + words)


def test_results_do_not_depend_on_the_number_of_threads():
    def results(threads):
        torch.set_num_threads(threads)
        rows, matrix, weight = (torch.randn(shape, requires_grad=True) for shape in [(900, 96), (96, 96), (96,)])
        normed = kernels.normalise(kernels.drop(rows, 0.1), weight, None, 1e-5, centred=True, dtype=torch.float32)
        projected = kernels.linear(normed, [matrix], weight, torch.cat, torch.float32)
        found = plan_attention(Pattern(np.array([100] * 9), CPU))(projected, Heads(2, 0.25, 0.1))
        return found, torch.autograd.grad(found, [rows, matrix], torch.randn_like(found))

    usual = torch.get_num_threads()
    try:
        torch.testing.assert_close(again(results)(1), again(results)(3), atol=0, rtol=0)
    finally:
        torch.set_num_threads(usual)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_gives_the_same_on_the_plain_path(family, tmp_path, monkeypatch):
    def results():
        logits = our_logits(model, random_pack([50, 17, 3, 30]), random_pack([4, 20, 1, 9], seed=1)).float()
        gradients = torch.autograd.grad(logits.square().mean(), list(model.parameters()), materialize_grads=True)
        return logits.detach(), torch.cat([gradient.flatten() for gradient in gradients])

    model, found = both_models(family, tmp_path)[0], []
    for library in (built("own"), "switched off"):
        monkeypatch.setattr(calling, "library", lambda library=library: library)
        found.append(results())
        with torch.autocast("cpu", torch.bfloat16):
            found.append(results())
    for each, tolerance in ((found[0], 2e-5), (found[1], 0.1), (found[3], 0.1)):
        assert (
            max(float((one - other).norm() / other.norm()) for one, other in zip(each, found[2], strict=True))
            < tolerance
        )


@pytest.mark.parametrize("dtype", [None, torch.bfloat16, torch.float16])
def test_recomputed_layers_draw_the_same_dropout(dtype, tmp_path):
    def gradients(recompute):
        model.recompute = recompute
        with torch.autocast("cpu", dtype, enabled=dtype is not None):
            logits = our_logits(model, random_pack([50, 17]), random_pack([4, 20], seed=1)).float()
        return torch.autograd.grad(logits.square().mean(), list(model.parameters()))

    model = both_models("t5", tmp_path)[0].train()
    for layer in model.blocks():
        layer.config = replace(layer.config, attention_dropout=0.1, inner_dropout=0.1, feed_forward_dropout=0.1)
    torch.testing.assert_close(again(gradients)(True), again(gradients)(False), atol=0, rtol=0)


def test_a_micro_batch_with_no_masked_token_has_no_gradient(tmp_path):
    model, none = both_models("bert", tmp_path)[0], torch.zeros(0, dtype=torch.int64)
    with kernels.gradients_in_place({}):
        cross_entropy_sum(model.token_logits(random_pack([9, 4]), none), none).backward()
    assert sum(float(each.grad.abs().sum()) for each in model.parameters()) == 0


def test_a_library_is_kept_where_it_can_be_and_is_not_loaded_once_damaged(tmp_path, monkeypatch):
    def load(compiler):
        monkeypatch.setenv("CC", compiler)
        return build.load([*build.flags_for("AVX2"), "-O0", "-mavx512bf16"])

    (tmp_path / "file").touch()
    monkeypatch.setattr(build, "_folders", lambda: [tmp_path / "file" / "unwritable", tmp_path / "kernels"])
    assert load("false") == "false could not build them"
    # An old compiler, which also makes this quick.
    Path("old").write_text(
        'case "$*" in *-mavx512bf16*) echo "unknown: -mavx512bf16" >&2; exit 1;; esac\n'
        'while [ "$1" != -o ]; do shift; done; echo "int run;" | cc -shared -x c - -o "$2"'
    )
    assert isinstance(load("sh old"), build.Library)
    assert isinstance(load("false"), build.Library)
    [kept] = (tmp_path / "kernels").iterdir()
    half = kept.read_bytes()[:5000]
    kept.unlink()  # it is in use
    kept.write_bytes(half)
    assert load("false") == "false could not build them"


def test_a_machine_with_no_compiler_trains_to_the_same_result_and_says_why_it_is_slower(cli, tmp_path, monkeypatch):
    flags = "--target y --steps 5 --dropout 0 --device cpu --no-baselines --json"
    command = ["train", write_csv("a.csv", gc_table(40)), *flags.split()]
    fused = cli(*command, "--out", "fused")
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr(build, "_folders", lambda: [tmp_path])
    reason = build.library.__wrapped__()
    for module in (calling, kernels):
        monkeypatch.setattr(module, "library", lambda: reason)
    plain = cli(*command, "--out", "plain")
    assert ["no C compiler" in " ".join(each.err.split()) for each in (fused, plain)] == [False, True]
    assert plain.json["metrics"]["test"]["mse"] == pytest.approx(fused.json["metrics"]["test"]["mse"], rel=1e-3)
