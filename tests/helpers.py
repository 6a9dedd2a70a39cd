"""Made-up data with a known answer, and short ways to reach the package's inner parts."""

import csv
import json
import random
import signal
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import torch

from seqtune import checks
from seqtune.data.readers.memory import from_memory
from seqtune.data.windows import encode_rows
from seqtune.infer.saved import load_tokenizer
from seqtune.model.batch import PackedBatch
from seqtune.recipe import compose
from seqtune.training import loop
from seqtune.training.job import build_job

RESIDUES = "ACDEFGHIKLMNPQRSTVWY"
WORDS = ["the", "a", "cat", "dog", "sat", "ran", "on", "under", "mat", "house", "good", "bad", "very", "not", "book"]
CPU = torch.device("cpu")


def sequences(count, letters="ACGT", shortest=20, longest=40, seed=0):
    rng = random.Random(seed)
    return ["".join(rng.choices(letters, k=rng.randint(shortest, longest))) for _ in range(count)]


def sentences(count, shortest=3, longest=12, seed=0):
    rng = random.Random(seed)
    return [" ".join(rng.choices(WORDS, k=rng.randint(shortest, longest))) for _ in range(count)]


def gc_share(sequence):
    return (sequence.count("G") + sequence.count("C")) / len(sequence)


def gc_table(count=200, **options):
    dna = sequences(count, **options)
    return {"sequence": dna, "y": [round(gc_share(sequence), 6) for sequence in dna]}


def write_csv(path, columns, **options):
    with open(path, "w", newline="", encoding="utf-8") as stream:
        csv.writer(stream, **options).writerows([list(columns), *zip(*columns.values(), strict=True)])
    return str(path)


def read_csv(path, **options):
    with open(path, newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream, **options))


def events(run, kind):
    lines = map(json.loads, (Path(run) / "events.jsonl").read_text().splitlines())
    return [event for event in lines if event["event"] == kind]


def codes(warnings):
    return {warning["code"]: warning["count"] for warning in warnings}


def dataset_of(data, sets=None, **flags):
    if isinstance(data, dict):
        return checks.read_data(compose(None, ["<data>"], flags, sets or {}), {"train": from_memory(data)})
    return checks.read_data(compose(None, data if isinstance(data, list) else [str(data)], flags, sets or {}), {})


def job_of(data, sets=None, **flags):
    flags = {"model": "scratch:tiny", "split": "none", "precision": "fp32", "device": "cpu"} | flags
    prepared = checks.prepare(dataset_of(data, sets, **flags), lambda files: load_tokenizer(files, False), False)
    return build_job(prepared, trust_remote_code=False)


def batch_of(tokenizer, inputs, alphabet, max_length=512, device=CPU):
    encoded = encode_rows(tokenizer, inputs, alphabet, max_length, "window")
    return PackedBatch.from_pack(encoded.pack(torch.arange(len(inputs[0])).numpy()), device)


def weights_of(run):
    return b"".join(path.read_bytes() for path in sorted((Path(run) / "model").rglob("*.safetensors")))


def history(run):
    """What a run logged, without its timings."""
    keys = ("step", "loss", "lr", "grad_norm", "metrics")
    return [[event.get(key) for key in keys] for kind in ("train", "valid") for event in events(run, kind)]


@contextmanager
def stopping_at(step, number=signal.SIGTERM):
    """Send this process a real signal in the middle of a step."""
    accumulate = loop.accumulate_gradients

    def signalling(job, now, rows):
        if now == step:
            signal.raise_signal(number)
        return accumulate(job, now, rows)

    with mock.patch.object(loop, "accumulate_gradients", signalling):
        yield
