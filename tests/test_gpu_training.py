"""Training on a GPU: it follows the CPU, never waits, survives what may go wrong, and repeats on request."""

import copy
import json
import os
import subprocess
import sys
from itertools import islice

import gpu_jobs
import numpy as np
import pytest
import torch
from gpu_jobs import DNA, GPU, TASKS, TEXTS, job_for, needs_gpu, numbers
from helpers import RESIDUES, gc_table, history, sequences, stopping_at, weights_of

import seqtune
from seqtune.model import replay
from seqtune.model.speedups import add_replays
from seqtune.model.stack import Stack
from seqtune.runtime.group import STORE_FILE
from seqtune.training.loop import accumulate_gradients, training_steps

pytestmark = needs_gpu

OPTIMIZERS = {
    "adamw": {"optimizer.name": "adamw"},
    "adam": {"optimizer.name": "adam"},
    "sgd": {"optimizer.name": "sgd", "training.clip_value": 0.01},
    "momentum": {"optimizer.name": "sgd", "optimizer.momentum": 0.9},
    "lamb": {"optimizer.name": "lamb"},
    "adafactor": {"optimizer.name": "adafactor", "optimizer.momentum": 0.5},
    "relative": {"optimizer.name": "adafactor", "optimizer.relative_step": True, "optimizer.scale_parameter": True},
}
NAMES = [*TASKS, "esm", "lora", "frozen", "bert"]
REPEATABLE = {"runtime.deterministic": True}


@pytest.fixture
def tasks(models):
    proteins = {"sequence": sequences(48, RESIDUES, longest=120), "y": gc_table(48)["y"]}
    return TASKS | {
        "esm": (proteins, {"target": "y", "model": models["esm"]}, {}),
        "lora": (proteins, {"target": "y", "model": models["esm"], "method": "lora"}, {}),
        "frozen": (proteins, {"target": "y", "model": models["esm"], "method": "frozen"}, {}),
        "bert": ({"text": TEXTS}, {"task": "mlm", "model": models["bert"], "max_length": 16}, {}),
    }


def recordings(job):
    return sum(len(each.replay.recordings) for each in job.network.modules() if isinstance(each, Stack))


def assert_follows(found, expected, tolerance):
    torch.testing.assert_close(found[:, 0], expected[:, 0], rtol=tolerance, atol=0)
    torch.testing.assert_close(found[:, 1], expected[:, 1], rtol=5 * tolerance, atol=0)


@pytest.mark.parametrize("task", NAMES)
def test_every_task_follows_the_cpu(tasks, task):
    flags = {"dropout": 0, "lr": 1e-4}
    expected = numbers(job_for(tasks[task], device="cpu", precision="fp32", **flags))
    for precision, tolerance in (("fp32", 2e-3), ("fp16", 0.01), ("bf16", 0.03)):
        assert_follows(numbers(job_for(tasks[task], precision=precision, **flags)), expected, tolerance)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_each_optimizer_moves_and_skips_as_on_the_cpu(name):
    """Both get the same gradients. The first step and the third are skipped."""
    results = []
    for device in ("cpu", GPU):
        job, draws = job_for("regression", OPTIMIZERS[name], device=device), torch.Generator().manual_seed(0)
        for skip in (True, False, True, False, False):
            for each in job.network.parameters():
                each.grad = (torch.randn(each.shape, generator=draws) * (torch.inf if skip else 1)).to(device)
            job.optimizer.step(lambda peak: 0.01, torch.tensor(3.0, device=device), torch.tensor(skip, device=device))
        results.append((job.network.state_dict(), dict(job.optimizer.saved_state())))
    torch.testing.assert_close(*results, check_device=False, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("task", "precision", "optimizer"),
    [
        *((task, "bf16", "adamw") for task in NAMES),
        *(("mlm", "fp16", optimizer) for optimizer in OPTIMIZERS),
        ("seq2seq", "fp32", "adamw"),
    ],
)
def test_a_step_never_waits_for_the_gpu(tasks, task, precision, optimizer):
    job = job_for(tasks[task], OPTIMIZERS[optimizer], precision=precision)
    if precision == "fp16":
        add_replays(job.network)
    steps = training_steps(job)
    next(steps)  # the first tries out a kernel
    torch.cuda.set_sync_debug_mode("error")
    try:
        records = list(steps)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert not any(record.skipped for record in records)


def test_fp16_lowers_its_scale_until_nothing_overflows():
    job = job_for("regression", precision="fp16", steps=20)
    job.loss_scale.load([2.0**28, 0])
    before, steps = copy.deepcopy(job.network.state_dict()), training_steps(job)
    assert all(record.skipped for record in islice(steps, 2))
    torch.testing.assert_close(job.network.state_dict(), before, atol=0, rtol=0)
    assert not list(steps)[-1].skipped
    assert job.loss_scale.value < 2**26


@pytest.mark.parametrize("task", ["regression", "clm", "electra", "seq2seq", "esm", "lora", "bert"])
@pytest.mark.parametrize("budget", [None, 100])
def test_replayed_layers_give_exactly_what_plain_ones_give_with_dropout(tasks, task, budget, monkeypatch):
    sets = REPEATABLE | {"runtime.micro_batch_tokens": budget}
    job, plain = (job_for(tasks[task], sets, dropout=0.1, steps=12) for _ in range(2))
    add_replays(job.network)
    add_replays(plain.network)
    replayed = numbers(job)
    assert recordings(job)
    monkeypatch.setattr(replay, "_PLAIN_PASSES", 10**6)
    assert torch.equal(numbers(plain), replayed)


@pytest.mark.parametrize("task", ["esm", "bert", "t5"])
def test_compiled_layers_follow_plain_ones_and_are_not_compiled_again(tasks, task):
    torch.compiler.reset()
    flags = {"dropout": 0, "lr": 1e-4, "steps": 12, "batch_size": 11}
    steps = training_steps(job_for(tasks[task], {"runtime.compile": True}, **flags))
    records, graphs = [next(steps)], torch._dynamo.utils.counters["stats"]["unique_graphs"]
    records += steps
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == graphs > 0
    found = torch.tensor([(record.loss, record.grad_norm) for record in records])
    assert_follows(found, numbers(job_for(tasks[task], **flags)), 0.03)


def test_running_out_of_memory_halves_the_micro_batch_and_keeps_the_gradient():
    def step(job):
        loss = accumulate_gradients(job, 1, np.arange(256))
        return loss, torch.cat([each.grad.flatten() for each in job.network.parameters()])

    task = (gc_table(256, shortest=200, longest=250), {"target": "y", "dropout": 0}, {"model.stride": 1})
    roomy, tight = (job_for(task, model="scratch:small", precision="fp32") for _ in range(2))
    torch.cuda.reset_peak_memory_stats()
    expected = step(roomy)
    needed = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + needed / 3
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.get_device_properties().total_memory)
    try:
        found = step(tight)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert tight.token_budget < roomy.token_budget / 2
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-2)


@pytest.mark.parametrize(
    ("task", "precision"),
    [("regression", "bf16"), ("regression", "fp16"), ("electra", "bf16"), ("t5", "fp32"), ("t5", "bf16")],
)
def test_a_deterministic_run_resumes_byte_for_byte(task, precision):
    data, flags, sets = TASKS[task]
    usual = {"model": "scratch:tiny", "steps": 12, "batch_size": 8, "eval_every": 4, "log_every": 1, "dropout": 0.1}
    flags = usual | flags | {"device": GPU, "precision": precision, "quiet": True, "baselines": False}
    unbroken = seqtune.train(data, out="unbroken", set=sets | REPEATABLE, **flags)
    with stopping_at(6), pytest.raises(seqtune.Interrupted):
        seqtune.train(data, out="broken", set=sets | REPEATABLE, **flags)
    resumed = seqtune.train(data, out="broken", set=sets | REPEATABLE, **flags)
    assert (resumed.result["resumed_from"], resumed.result["device"]) == (6, GPU)
    assert history(resumed) == history(unbroken)
    assert weights_of(resumed) == weights_of(unbroken)


def test_a_model_learns_on_the_gpu_and_predicts_and_embeds_as_on_the_cpu():
    run = seqtune.train(gc_table(400), target="y", epochs=6, quiet=True, baselines=False, device=GPU)
    assert run.metrics["test"]["pearson"] > 0.9
    plain = run.load(device="cpu")
    for precision, tolerance in (("fp32", 2e-3), ("auto", 0.05)):
        model = run.load(device=GPU, precision=precision)
        assert np.asarray(model.predict(DNA)) == pytest.approx(np.asarray(plain.predict(DNA)), abs=tolerance)
        assert np.asarray(model.embed(DNA)) == pytest.approx(np.asarray(plain.embed(DNA)), abs=tolerance)


@pytest.mark.parametrize(
    ("backend", "task", "sets"),
    [
        ("nccl", "electra", {"runtime.strategy": "fsdp", "optimizer.name": "lamb"}),
        ("nccl", "seq2seq", {"runtime.strategy": "fsdp"}),
        ("gloo", "mlm", {"runtime.micro_batch_tokens": 500}),
        ("gloo", "classification", {"runtime.compile": True}),
    ],
)
def test_a_group_follows_a_lone_process(backend, task, sets, tmp_path):
    """FSDP over NCCL in a group of one, and DDP over Gloo in a pair that shares the GPU."""
    local = {
        "RANK": "0",
        "WORLD_SIZE": "1",
        STORE_FILE: "store",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }
    commands = [[sys.executable, gpu_jobs.__file__, json.dumps([backend, rank, task, sets])] for rank in range(2)]
    workers = [subprocess.Popen(each, env=os.environ | local) for each in commands[: 1 if backend == "nccl" else 2]]
    try:
        expected = numbers(job_for(task, sets | {"runtime.compile": False}, dropout=0))
        assert not any(worker.wait(180) for worker in workers)
    finally:
        for worker in workers:
            worker.kill()
    assert_follows(torch.tensor(json.loads((tmp_path / "numbers-0.json").read_text())), expected, 0.03)
