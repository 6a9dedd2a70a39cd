"""Made-up run records in each tool's format."""

import json
import math

from seqtune.api.records import import_record

GENA = {
    "model_path": "runs/polya",
    "log_interval": 20,
    "valid_interval": 100,
    "save_best": True,
    "init_checkpoint": "/elsewhere/gena/model_best.pth",
    "reset_lr": True,
    "reset_iteration": False,
    "reset_optimizer": True,
    "lr": 1e-4,
    "batch_size": 8,
    "iters": 2000,
    "gradient_accumulation_steps": 2,
    "fp16": False,
    "clip_grad_norm": None,
    "clip_grad_value": 5.0,
    "lr_scheduler": "linear",
    "num_warmup_steps": 100,
    "num_training_steps": None,
    "use_lr_drop": False,
    "lr_drop_factor": 0.5,
    "optimize_metric": "pearsonr2",
    "optimize_mode": "max",
    "train_csv": "/elsewhere/train.csv",
    "test_csv": "/elsewhere/test.csv",
    "input_seq_len": 64,
    "model_cfg": "/elsewhere/gena/config.json",
    "model_cls": "gena.modeling_bert:BertForAPARENTSequenceRegression",
    "tokenizer": "/elsewhere/gena/tokenizer/",
    "optimizer": "AdamW",
    "weight_decay": 0.01,
    "ENV": {"CUDA_VISIBLE_DEVICES": "0,1,2"},
    "HVD_INIT": True,
    "HVD_SIZE": 3,
}

SIMPLE = {
    "adam_epsilon": 1e-6,
    "best_model_dir": "out/best",
    "cache_dir": "cache",
    "config": {"hidden_size": 32},
    "adafactor_eps": [1e-20, 0.01],
    "adafactor_relative_step": False,
    "evaluate_during_training": False,
    "gradient_accumulation_steps": 4,
    "learning_rate": 2e-4,
    "max_grad_norm": 0.5,
    "max_seq_length": 96,
    "model_name": "someone/bert-2048",
    "model_type": "bert",
    "n_gpu": 2,
    "num_train_epochs": 2,
    "reprocess_input_data": True,
    "train_batch_size": 6,
    "warmup_ratio": 0.1,
    "warmup_steps": 123,
    "model_class": "LanguageModelingModel",
    "block_size": 256,
    "max_steps": -1,
    "mlm": True,
    "mlm_probability": 0.2,
    "vocab_size": 500,
}

SEARCH = """\
description: families
entrypoint: trails:SpeciesClassification
data:
data: {train_data: train.fasta, val_data: val.fasta, test_data: test.fasta}
hyperparameters:
  global_batch_size: {type: categorical, vals: [8, 24]}
  bert_lr: {type: log, base: 10, minval: -6, maxval: -4}
  classification_lr: 3e-3
  classification_feature: {type: int, minval: 32, maxval: 96}
  bert_freeze: true
searcher: {name: adaptive_asha, metric: val_acc, smaller_is_better: false, max_trials: 20, max_length: {records: 8000}}
resources: {slots_per_trial: 4}
"""


def t5_round(model="t5-start", saved="out", **changes):
    line = {"log": "trained", "date": "2024-01-01T10:00:00", "elapsed": "00:00:50", "model": model, "max_length": 64}
    line |= {"batch_size": 16, "gradient_accumulation_steps": 2, "train_steps": 11, "devices": "auto", "lr": 0.001}
    return line | {"warmup_steps": 1, "training_steps": 100000, "epoch": 1, "step": 10, "saved": saved} | changes


def json_lines(lines):
    return "".join(json.dumps(line) + "\n" for line in lines)


def trainer_state(loss=None, rate=None, valid=None, *, steps=1000, total=1000, every=10, seconds=1.0):
    """Each curve is a function of the step. The default run is healthy."""
    loss = loss or (lambda step: 0.4 + 2 * math.exp(-step / 300))
    rate = rate or (lambda step: 3e-5 * (1 - step / total))
    rows = []
    for step in range(every, steps + 1, every):
        rows.append({"learning_rate": rate(step), "loss": loss(step), "step": step})
        if valid and step % (10 * every) == 0:
            rows.append({"eval_loss": valid(step), "eval_runtime": seconds, "step": step})
    return {"best_metric": None, "global_step": steps, "log_history": rows, "max_steps": total, "train_batch_size": 8}


def saved(folder, record, name="record.txt"):
    path = folder / name
    text = record if isinstance(record, str | bytes) else json.dumps(record, indent=1)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def imported(folder, record, **options):
    return import_record(saved(folder, record), quiet=True, **options)


def codes(notices):
    return {notice["code"] for notice in notices}


def with_status(result, status):
    return {key for key, entry in result["keys"].items() if entry["status"] == status}
