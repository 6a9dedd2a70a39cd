"""Choosing hardware, and the same results on each kind that is present."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import RESIDUES, gc_table, job_of, sentences, sequences

from seqtune import UserError
from seqtune.model import network, speedups
from seqtune.model.batch import PackedBatch
from seqtune.recipe import RuntimeSettings
from seqtune.runtime import device
from seqtune.training.loop import accumulate_gradients, training_steps

GPUS = [
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")),
    pytest.param("mps", marks=pytest.mark.skipif(not torch.backends.mps.is_available(), reason="no Apple GPU")),
]
FAMILIES = {"scratch": sequences(32, longest=200), "esm": sequences(32, RESIDUES, longest=100), "bert": sentences(32)}


def job_on(models, family, **flags):
    table = {"input": FAMILIES[family], "y": gc_table(32)["y"]}
    return job_of(table, target="y", model=models.get(family, "scratch:tiny"), steps=4, batch_size=16, **flags)


def losses(models, family, **flags):
    return [record.loss for record in training_steps(job_on(models, family, dropout=0, **flags))]


@pytest.mark.parametrize(("cuda", "mps", "expected"), [(1, True, "cuda"), (0, True, "mps"), (0, False, "cpu")])
def test_the_best_device_present_is_chosen(monkeypatch, cuda, mps, expected):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(cuda))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    assert device.choose_device("auto").type == expected
    with pytest.raises(UserError, match="no such device"):
        device.choose_device("cuda:1")


@pytest.mark.parametrize(
    ("features", "width", "training", "expected"),
    [
        ({"avx512_bf16": True}, 320, True, "bf16"),
        ({"amx_bf16": True}, 320, True, "bf16"),
        ({"avx512_f": True}, 320, True, "fp32"),
        ({"avx512_bf16": True}, 64, True, "fp32"),
        ({"avx512_bf16": True}, 320, False, "fp32"),
    ],
)
def test_auto_takes_bf16_only_where_it_is_fast(monkeypatch, features, width, training, expected):
    monkeypatch.setattr(device, "cpu_features", lambda: features)
    monkeypatch.setattr(device, "uses_avx512", lambda: True)
    assert device.choose_runtime(RuntimeSettings(device="cpu"), width, 6, training=training).precision == expected


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", ["cpu", *GPUS])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_follows_fp32(models, family, name, precision):
    half, full = losses(models, family, device=name, precision=precision), losses(models, family)
    assert half != full
    assert half == pytest.approx(full, rel=0.03)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", GPUS)
def test_a_gpu_follows_the_cpu(models, family, name):
    assert losses(models, family, device=name) == pytest.approx(losses(models, family), rel=2e-3)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_path_for_other_devices_leaves_no_tensor_on_the_cpu(models, family):
    # Meta tensors take the GPU branches, and torch refuses to mix them with CPU ones.
    job, meta = job_on(models, family), torch.device("meta")
    batch = PackedBatch.from_pack(job.examples.encoded.pack(np.arange(32)), meta)
    states = job.network.backbone.to(meta)(batch)
    states.sum().backward()
    assert states.shape == (len(batch.tokens), job.network.backbone.width)
    assert all(parameter.grad.is_meta for parameter in job.network.backbone.parameters())


@pytest.mark.parametrize("name", ["cpu", *GPUS])
def test_recomputing_a_long_row_replays_its_dropout(models, monkeypatch, name):
    def gradient():
        job = job_on(models, "scratch", device=name, max_length=20)
        accumulate_gradients(job, 1, np.arange(4))
        return job.network.backbone.words.weight.grad

    monkeypatch.setattr(network, "_MOST_WINDOW_TOKENS", 160)
    recomputed = gradient()
    monkeypatch.setattr(network, "checkpoint", lambda function, tokens, **options: function(tokens))
    torch.testing.assert_close(recomputed, gradient())


def test_a_gpus_budget_leaves_room_for_the_logits(monkeypatch):
    monkeypatch.setattr(device, "choose_device", lambda *arguments: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: SimpleNamespace(total_memory=2**34))
    plain, multilingual = (
        device.choose_runtime(RuntimeSettings(precision="fp32"), 512, 8, training=True, vocabulary=size)
        for size in (0, 250_000)
    )
    assert plain.micro_batch_tokens * 250_000 * 4 > 2**34 > multilingual.micro_batch_tokens * 250_000 * 4 * 4


def test_compiled_layers_give_the_same_losses_and_compile_once_for_all_batches(models, monkeypatch):
    graphs, compile = [], torch.compile

    def counting(graph, inputs):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(
        torch, "compile", lambda work, dynamic, options: compile(work, dynamic=dynamic, backend=counting)
    )
    monkeypatch.setattr(speedups, "_fused", cache(speedups._fused.__wrapped__))
    found = losses(models, "esm", sets={"runtime.compile": True})
    assert len(graphs) == 2  # before attention, and after it
    assert found == pytest.approx(losses(models, "esm"), rel=1e-4)
