"""The loop's contracts: sums divided once, missing labels, non-finite steps and seeded randomness."""

import copy
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
import transformers
from helpers import gc_table, job_of, sentences, sequences
from torch.nn import functional

from seqtune.model import network
from seqtune.model.batch import PackedBatch
from seqtune.training.loop import accumulate_gradients, training_steps

DNA = sequences(12, shortest=10, longest=100)
TARGETS = {
    "regression": {"a": [0.5, None, 2, 7, 1, None] * 2, "b": [None, 1.5, 3, 4, 0, 9] * 2},
    "classification": {"a": list("xyzxyy") * 2},
    "multilabel": {"a": [1, None, 0, 1, 1, 0] * 2, "b": [None, 1, 0, 0, 1, 1] * 2},
}


def step_gradient(job):
    loss = accumulate_gradients(job, 1, np.arange(len(job.examples.labels)))
    return loss, {name: parameter.grad for name, parameter in job.network.named_parameters()}


def job_for(task, budget, **flags):
    sets = {"runtime.micro_batch_tokens": budget}
    return job_of({"sequence": DNA} | TARGETS[task], sets, target=list(TARGETS[task]), dropout=0, **flags)


@pytest.mark.parametrize("task", TARGETS)
@pytest.mark.parametrize("max_length", [None, 40])
def test_loss_and_gradient_do_not_depend_on_the_micro_batches(task, max_length):
    whole, *cut = (step_gradient(job_for(task, budget, max_length=max_length)) for budget in (10_000, 150, 1))
    for result in cut:
        torch.testing.assert_close(result, whole, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("task", TARGETS)
def test_loss_is_torchs_mean_over_the_labels_that_exist(task):
    job = job_for(task, 150)
    outputs = job.network(PackedBatch.from_pack(job.examples.encoded.pack(np.arange(12)), job.runtime.device))
    labels = torch.tensor(job.examples.labels).float()
    known = ~labels.isnan()
    if task == "regression":
        scaled = torch.tensor(
            (job.examples.labels - np.nanmean(job.examples.labels, axis=0)) / np.nanstd(job.examples.labels, axis=0)
        ).float()
        expected = functional.mse_loss(outputs[known], scaled[known])
    elif task == "multilabel":
        expected = functional.binary_cross_entropy_with_logits(outputs[known], labels[known])
    else:
        expected = functional.cross_entropy(outputs, labels[:, 0].long())
    loss, gradient = step_gradient(job)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-5)
    reference = torch.autograd.grad(expected, list(job.network.parameters()))
    torch.testing.assert_close(list(gradient.values()), list(reference), atol=1e-5, rtol=1e-4)


def test_a_very_long_row_in_parts_has_the_gradient_of_the_whole(monkeypatch):
    whole = step_gradient(job_for("classification", 10_000, max_length=20))
    monkeypatch.setattr(network, "_MOST_WINDOW_TOKENS", 160)
    torch.testing.assert_close(
        step_gradient(job_for("classification", 10_000, max_length=20)), whole, atol=1e-5, rtol=1e-4
    )


def test_several_steps_equal_a_plain_transformers_loop(models):
    texts, labels = sentences(24), [0, 1, 2] * 8
    sets = {"runtime.micro_batch_tokens": 30, "training.weight_decay": 0.1, "schedule.warmup_ratio": 0.25}
    sets["training.head_lr"] = 5e-3
    job = job_of(
        {"text": texts, "y": labels}, sets, target="y", model=models["bert"], dropout=0, steps=8, batch_size=8, lr=1e-3
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(models["bert"])
    encoder, head = transformers.AutoModel.from_pretrained(models["bert"]).eval(), copy.deepcopy(job.network.head)
    parameters = [*encoder.parameters(), *head.parameters()]
    groups = [
        {"params": [parameter], "lr": rate, "weight_decay": 0.1 if parameter.ndim > 1 else 0}
        for module, rate in ((encoder, 1e-3), (head, 5e-3))
        for parameter in module.parameters()
    ]
    optimizer = torch.optim.AdamW(groups, lr=1e-3)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, 2, 8)
    for record in training_steps(job):
        rows = job.plan.rows_at(record.step)
        inputs = tokenizer([texts[row] for row in rows], padding=True, return_tensors="pt")
        real = inputs["attention_mask"][..., None]
        pooled = (encoder(**inputs).last_hidden_state * real).sum(1) / real.sum(1)
        loss = functional.cross_entropy(head(pooled), torch.tensor(labels)[rows])
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        assert (record.loss, record.grad_norm) == pytest.approx((loss.item(), norm.item()), rel=1e-4)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    torch.testing.assert_close(job.network.head.out.weight, head.out.weight, atol=1e-5, rtol=0)


def run_out_of_memory_above(job, tokens):
    def refuse(module, inputs):
        if len(inputs[0].tokens) > tokens and not job.network.backbone.recompute:
            torch.empty(2**60, dtype=torch.uint8)

    job.network.register_forward_pre_hook(refuse)
    return job


def test_running_out_of_memory_halves_the_micro_batch_and_keeps_the_gradient():
    job = run_out_of_memory_above(job_for("regression", 10_000), 250)
    torch.testing.assert_close(step_gradient(job), step_gradient(job_for("regression", 10_000)), atol=1e-5, rtol=1e-4)
    assert 60 < job.token_budget <= 250
    assert not job.network.backbone.recompute


def test_a_row_that_is_too_large_alone_recomputes_its_activations():
    job = run_out_of_memory_above(job_for("regression", 10_000), 5)
    torch.testing.assert_close(step_gradient(job), step_gradient(job_for("regression", 10_000)), atol=1e-5, rtol=1e-4)
    assert job.network.backbone.recompute


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_a_non_finite_step_changes_no_weight_and_training_goes_on(precision):
    job = job_of(gc_table(40), target="y", steps=4, batch_size=8, precision=precision)
    job.examples.labels[job.plan.rows_at(3)[0]] = np.inf
    steps = training_steps(job)
    assert not any(record.skipped for record in islice(steps, 2))
    before = copy.deepcopy(job.network.state_dict())
    assert next(steps).skipped
    torch.testing.assert_close(job.network.state_dict(), before, atol=0, rtol=0)
    assert not next(steps).skipped
    assert not torch.equal(job.network.head.out.weight, before["head.out.weight"])


def test_dropout_depends_on_seed_and_step_and_on_nothing_else():
    job = job_of(gc_table(16), target="y")

    def loss(step, seed=0):
        return accumulate_gradients(replace(job, recipe=job.recipe.replace({"seed": seed})), step, np.arange(16))

    first, state = loss(5), torch.manual_seed(123).get_state()
    assert loss(6) != first != loss(5, seed=1)
    assert loss(5) == first
    assert torch.equal(torch.get_rng_state(), state)
