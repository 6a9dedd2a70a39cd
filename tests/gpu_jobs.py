"""A small job for each task. Run as a program, this is one process of a group that shares a GPU."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from helpers import dataset_of, gc_table, sentences, sequences

from seqtune import checks
from seqtune.infer.saved import load_tokenizer
from seqtune.runtime.group import ALONE, Group, joined
from seqtune.training import job as jobs
from seqtune.training.loop import training_steps

GPU = "cuda"
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")

DNA, TEXTS = sequences(48, longest=200), sentences(48)
_LABELS = {"a": [1, None, 0, 1, 1, 0] * 8, "b": [None, 1, 0, 0, 1, 1] * 8}
_CLASSES = str.maketrans("ACGT", "wssw")
_MUTANTS = [DNA[0][:place] + letter + DNA[0][place + 1 :] for place in range(12) for letter in "ACGT"]
_PAIRS = {"in": TEXTS, "out": [text[:9] for text in TEXTS]}
_TWO_LAYERS = {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 64}
_T5 = {"d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 2, "num_decoder_layers": 1, "num_heads": 2}
# Data (a table, or lines of text), flags and settings.
TASKS = {
    "regression": (gc_table(48, longest=200), {"target": "y"}, {}),
    "windows": (gc_table(48, longest=200), {"target": "y", "max_length": 64}, {}),
    "classification": ({"text": TEXTS, "y": list("xyz") * 16}, {"target": "y"}, {"model.pooling": "first"}),
    "multilabel": ({"sequence": DNA} | _LABELS, {"target": ["a", "b"]}, {}),
    "tokens": ({"sequence": DNA, "y": [row.translate(_CLASSES) for row in DNA]}, {"target": "y", "task": "tokens"}, {}),
    "mutants": ({"sequence": _MUTANTS, "y": gc_table(48)["y"]}, {"target": "y"}, {"model.pooling": "mutated"}),
    "mlm": ({"sequence": DNA}, {"task": "mlm"}, {}),
    "clm": ({"sequence": DNA}, {"task": "clm"}, {}),
    "gpt2": (
        {"text": TEXTS},
        {"task": "clm", "model": "scratch:gpt2", "max_length": 16},
        {"model.overrides": _TWO_LAYERS},
    ),
    "electra": ({"text": TEXTS}, {"task": "electra", "max_length": 16}, {}),
    "seq2seq": (_PAIRS, {"task": "seq2seq"}, {}),
    "t5": (_PAIRS, {"task": "seq2seq", "model": "scratch:t5"}, {"model.overrides": _T5}),
    "spans": (TEXTS, {"task": "seq2seq", "max_length": 24}, {}),
}


def job_for(task, sets=None, group=ALONE, **flags):
    """`task` is a name in TASKS, or such an entry."""
    data, own_flags, own_sets = TASKS[task] if isinstance(task, str) else task
    if isinstance(data, list):
        Path("lines.txt").write_text("\n".join(data))
        data = "lines.txt"
    usual = {"model": "scratch:tiny", "split": "none", "device": GPU, "precision": "bf16", "steps": 8, "batch_size": 16}
    dataset = dataset_of(data, own_sets | (sets or {}), **usual | own_flags | flags)
    return jobs.build_job(checks.prepare(dataset, lambda files: load_tokenizer(files, False), False), False, group)


def numbers(job):
    """Each step's loss and gradient norm."""
    with job.runtime.active():
        return torch.tensor([(record.loss, record.grad_norm) for record in training_steps(job)])


def _share(group, task, sets):
    choose = jobs.choose_runtime
    sharded = sets.get("runtime.strategy") == "fsdp"  # even in a group of one
    with mock.patch.object(
        jobs, "choose_runtime", lambda *given, **named: replace(choose(*given, **named), sharded=sharded)
    ):
        found = numbers(job_for(task, sets, group, dropout=0))
    Path(f"numbers-{group.rank}.json").write_text(json.dumps(found.tolist()))


if __name__ == "__main__":
    backend, rank, task, sets = json.loads(sys.argv[1])
    if backend == "nccl":
        with joined(GPU, 60) as group:
            dist.all_reduce(torch.ones(1, device=GPU))
            _share(group, task, sets)
    else:  # NCCL refuses two processes on one GPU
        dist.init_process_group("gloo", store=dist.FileStore("store", 2), rank=rank, world_size=2)
        _share(Group(rank, 2), task, sets)
        dist.destroy_process_group()
