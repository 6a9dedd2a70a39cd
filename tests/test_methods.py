"""LoRA and the frozen backbone."""

from pathlib import Path

import numpy as np
import peft
import pytest
import torch
import transformers
from helpers import RESIDUES, gc_table, history, job_of, sentences, sequences, stopping_at, weights_of
from safetensors.torch import load_file, save_file

import seqtune
from seqtune.data.alphabets import Cleaner
from seqtune.errors import Interrupted, UserError
from seqtune.hub import find_model
from seqtune.infer import saved
from seqtune.model.backbones import load_backbone
from seqtune.runs import Checkpoint
from seqtune.training import vectors
from seqtune.training.loop import accumulate_gradients, training_steps
from seqtune.training.saving import load_checkpoint

QUICK = {"quiet": True, "baselines": False, "split": "random", "batch_size": 8, "target": "y"}
PROTEINS, TEXTS = sequences(40, RESIDUES), sentences(40)
SMALL_GPT2 = {"model.overrides": {"n_embd": 32, "n_layer": 2, "n_head": 4}}
SMALL_T5 = {"model.overrides": {"d_model": 32, "d_kv": 8, "d_ff": 48, "num_layers": 2, "num_heads": 4}}


def table(family):
    rows = PROTEINS if family.startswith("esm") else TEXTS
    return {"sequence": rows, "y": [len(row) + 0.5 for row in rows]}


def with_random_adapters(job):
    with torch.no_grad():
        for adapter in job.network.adapters.values():
            adapter.up.normal_(std=0.05)
    return job


@pytest.mark.parametrize(("family", "targets"), [("esm", ["key", "value"]), ("bert", ["query", "intermediate.dense"])])
def test_outputs_and_gradients_are_those_of_peft(models, family, targets):
    sets = {"model.lora_targets": targets, "model.lora_rank": 4, "model.lora_alpha": 12}
    job = with_random_adapters(job_of(table(family), sets, target="y", model=models[family], method="lora", dropout=0))
    config = peft.LoraConfig(r=4, lora_alpha=12, target_modules=targets)
    theirs = peft.inject_adapter_in_model(config, transformers.AutoModel.from_pretrained(models[family])).eval()
    pairs = []
    for name, ours in job.network.named_parameters():
        if name.startswith("adapters."):
            published = job.network.published_name(name).partition(".")[2]
            twin = theirs.get_parameter(published.replace("_down", "_A").replace("_up", "_B") + ".default.weight")
            twin.data.copy_(ours)
            pairs.append((ours, twin))
    assert len(pairs) == sum(each.requires_grad for each in theirs.parameters()) == 8
    [batch] = job.task.batch(job.examples, np.array([0]), 1, job.runtime.device).inputs
    states = job.network.backbone(batch), theirs(input_ids=batch.tokens[None])[0][0]
    torch.testing.assert_close(*states, atol=1e-5, rtol=1e-4)
    for each in states:
        each.sin().sum().backward()
    for ours, twin in pairs:
        torch.testing.assert_close(ours.grad, twin.grad, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("model", "task", "sets"),
    [
        ("esm", "regression", {}),
        ("distilbert", "regression", {}),
        ("esm", "mlm", {}),
        ("bert", "electra", {}),
        ("scratch:gpt2", "clm", SMALL_GPT2),
        ("scratch:t5", "seq2seq", SMALL_T5),
    ],
)
def test_only_adapters_learn_and_the_merged_model_computes_the_same(models, tmp_path, model, task, sets):
    data = table(model) if task in ("regression", "seq2seq") else {"sequence": table(model)["sequence"]}
    flags = {"model": models.get(model, model), "task": task, "max_length": 48, "steps": 3, "lr": 0.01}
    job = job_of(data, sets, method="lora", **flags, **({"target": "y"} if "y" in data else {}))
    network = job.network
    before = {name: tensor.clone() for name, tensor in network.backbone.state_dict().items()}
    list(training_steps(job))
    accumulate_gradients(job, 1, np.arange(4))
    assert all(each.grad is None for each in network.backbone.parameters())
    assert not any("/backbone." in name for name, _ in job.optimizer.saved_state())
    torch.testing.assert_close(network.backbone.state_dict(), before, atol=0, rtol=0)
    assert all(adapter.up.any() for adapter in network.adapters.values())

    saved.save_model(tmp_path, network, network.state_dict(), saved.Card.of(job.recipe, Cleaner("text"), None))
    merged = load_backbone(find_model(str(tmp_path)), None, False, language_head=job.task.language_head).eval()
    inputs = job.task.batch(job.examples, np.arange(4), 1, job.runtime.device).inputs
    run = (lambda backbone: backbone.target_logits(*inputs)) if task == "seq2seq" else lambda each: each(inputs[0])
    torch.testing.assert_close(run(merged), run(network.eval().backbone), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("method", ["lora", "frozen"])
def test_a_stopped_run_ends_as_an_unbroken_one(models, method):
    flags = {"model": models["bert"], "method": method, "steps": 10, "set": {"model.lora_dropout": 0.1}, **QUICK}
    seqtune.train(table("bert"), out="whole", **flags)
    with stopping_at(5), pytest.raises(Interrupted):
        seqtune.train(table("bert"), out="broken", **flags)
    assert seqtune.train(table("bert"), out="broken", **flags).result["resumed_from"] == 5
    assert (weights_of("broken"), history("broken")) == (weights_of("whole"), history("whole"))
    _, report = transformers.AutoModel.from_pretrained("whole/model", add_pooling_layer=False, output_loading_info=True)
    assert not report["missing_keys"]
    assert not report["unexpected_keys"]


def test_an_adapter_that_does_not_load_is_an_error(models):
    flags = {"model": models["bert"], "method": "lora", "target": "y"}
    seqtune.train(table("bert"), out="run", steps=1, **QUICK | flags)
    checkpoint = Checkpoint(next(Path("run/checkpoints").iterdir()))
    tensors = load_file(checkpoint.path / "unmerged.safetensors")
    save_file(dict(list(tensors.items())[1:]), "fewer")
    Path("fewer").replace(checkpoint.path / "unmerged.safetensors")
    with pytest.raises(UserError, match="does not fit the model's adapters"):
        load_checkpoint(job_of(table("bert"), **flags), checkpoint, checkpoint.state())
    with pytest.raises(UserError, match="q_proj"):
        job_of(table("bert"), {"model.lora_targets": ["query", "q_proj"]}, **flags)


@pytest.mark.parametrize("task", ["regression", "tokens"])
@pytest.mark.parametrize("most_bytes", [0, 2**28])
def test_the_cache_changes_no_loss_and_spares_the_backbone(models, monkeypatch, tmp_path, task, most_bytes):
    monkeypatch.setattr(vectors, "_MOST_BYTES_IN_MEMORY", most_bytes)
    monkeypatch.setattr(vectors, "_CHUNK_BYTES", 2000)
    monkeypatch.setenv("SEQTUNE_CACHE", str(tmp_path))
    data = table("esm") | ({"y": [row.lower() for row in PROTEINS]} if task == "tokens" else {})
    flags = {"target": "y", "task": task, "model": models["esm"], "method": "frozen", "max_length": 30, "dropout": 0}
    sets = {"model.head": "mlp", "model.standardise": True}
    jobs = [job_of(data, sets | {"model.frozen_dropout": on}, steps=8, **flags) for on in (False, True)]
    calls = [[], []]
    for job, own in zip(jobs, calls, strict=True):
        job.network.backbone.register_forward_hook(lambda *_, own=own: own.append(1))
    cached, direct = ([record.loss for record in training_steps(job)] for job in jobs)
    assert cached == pytest.approx(direct, rel=1e-3)
    assert not calls[0]
    assert calls[1]
    assert not list(tmp_path.rglob("vectors*"))


def test_random_weights_left_as_they_are_get_a_warning():
    warnings = seqtune.train(gc_table(40), method="frozen", steps=1, out="run", **QUICK).result["warnings"]
    assert "random-backbone" in [warning["code"] for warning in warnings]


@pytest.mark.parametrize(("method", "strategy"), [("lora", "fsdp"), ("frozen", "ddp")])
def test_a_run_goes_on_in_two_processes_as_in_one(models, method, strategy):
    data = {"sequence": PROTEINS, "y": [row.lower() for row in PROTEINS]}
    sets = {"optimizer.eps": 1e-4, "schedule.kind": "constant", "schedule.warmup_steps": 1}
    flags = QUICK | {"model": models["esm"], "task": "tokens", "method": method, "dropout": 0, "device": "cpu"}
    seqtune.train(data, out="one", steps=8, eval_every=4, set=sets, **flags)
    seqtune.train(data, out="two", steps=4, eval_every=4, set=sets, **flags)
    seqtune.train(data, out="two", steps=8, eval_every=4, devices=2, set=sets | {"runtime.strategy": strategy}, **flags)
    for name in ("model", "head"):
        weights = (load_file(f"{run}/checkpoints/step-00000008/model/{name}.safetensors") for run in ("one", "two"))
        torch.testing.assert_close(*weights, atol=2e-5, rtol=0)
