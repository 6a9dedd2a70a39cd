"""What each tool's settings become. The expected values are worked out by hand from the records."""

import csv
from pathlib import Path

import pytest
from record_fixtures import GENA, SEARCH, SIMPLE, codes, imported, json_lines, t5_round, trainer_state, with_status

from seqtune.api.records import import_record
from seqtune.errors import UserError

SHARED = Path(__file__).parents[2] / "shared"
needs_records = pytest.mark.skipif(not (SHARED / "records").is_dir(), reason="the public run records are absent")


def test_gena_follows_the_original_loop_and_head(tmp_path):
    result = imported(tmp_path, GENA)
    recipe = result["recipe"]
    assert list(result["summary"].values()) == ["regression", 1e-4, 8 * 2 * 3, 2001, None, 64]
    assert recipe["schedule"] == {"warmup_steps": 100, "steps": 2000}
    assert recipe["data"]["valid"] == recipe["data"]["test"] == ["/elsewhere/test.csv"]
    assert recipe["model"].items() >= {"head": "pooler", "output": "sigmoid", "reset_step": False}.items()
    assert recipe["training"].items() >= {"clip_norm": None, "clip_value": 5, "head_lr": 1e-4}.items()
    assert recipe["optimizer"] == {"no_decay": []}
    assert "test-used-for-validation" in codes(result["warnings"])
    assert "lr_drop_factor" in with_status(result, "no-effect")
    assert {"HVD_SIZE", "ENV.CUDA_VISIBLE_DEVICES"} <= with_status(result, "machine-only")
    assert not with_status(result, "unsupported")


def test_gena_rate_drop_is_a_plateau_and_excludes_a_scheduler(tmp_path):
    result = imported(tmp_path, GENA | {"use_lr_drop": True, "lr_scheduler": None, "init_checkpoint": None})
    assert result["recipe"]["schedule"] == {"kind": "plateau", "warmup_steps": 0, "factor": 0.5}
    assert result["recipe"]["model"]["name"] == "scratch:config"
    with pytest.raises(UserError, match="use_lr_drop and lr_scheduler"):
        imported(tmp_path, GENA | {"use_lr_drop": True})


def test_determined_search_has_exponents_for_bounds_and_a_value_for_each_range(tmp_path):
    result = imported(tmp_path, SEARCH)
    recipe = result["recipe"]
    assert recipe["search"] == {
        "trials": 20,
        "sampler": "random",
        "rungs": 3,
        "space": {
            "training.batch_size": {"values": [8, 24]},
            "training.lr": {"low": 1e-6, "high": 1e-4, "log": True},
            "model.head_width": {"low": 32, "high": 96, "integer": True},
        },
    }
    assert recipe["training"].items() >= {"lr": 1e-5, "head_lr": 3e-3, "batch_size": 8, "steps": 1000}.items()
    assert recipe["model"].items() >= {"method": "frozen", "frozen_dropout": True, "head": "mlp"}.items()
    assert recipe["optimizer"] == {"name": "lamb"}
    assert "test" not in recipe["data"]
    assert not with_status(result, "unsupported")


def test_determined_trial_values_win_and_aggregation_makes_fewer_larger_updates(tmp_path):
    config = {
        "entrypoint": "model_def:CifarTrial",
        "name": "cifar10",
        "hyperparameters": {"global_batch_size": 16, "optim": {"lr": {"type": "const", "val": 1}}, "filters": 3},
        "optimizations": {"aggregation_frequency": 4},
        "records_per_epoch": 640,
        "searcher": {"name": "single", "max_length": {"epochs": 5}},
        "environment": {"registry_auth": {"password": "hunter2"}},
    }
    result = imported(tmp_path, {"experiment_config": config, "hparams": {"optim": {"lr": 0.02}}})
    assert list(result["summary"].values()) == [None, 0.02, 64, 50, 5, None]
    assert "experiment_config.hyperparameters.filters" in with_status(result, "unsupported")
    assert "image" in result["warnings"][0]["message"]
    assert "hunter2" not in str(result)


def test_simpletransformers_config_does_nothing_beside_a_model_name(tmp_path):
    result = imported(tmp_path, SIMPLE)
    assert list(result["summary"].values()) == ["mlm", 2e-4, 24, None, 2, 96]
    assert result["recipe"]["model"] == {"name": "someone/bert-2048"}
    assert result["recipe"]["schedule"] == {"warmup_ratio": 0.1}
    assert {"config.hidden_size", "vocab_size", "adafactor_eps"} <= with_status(result, "no-effect")
    assert not with_status(result, "unsupported")


@pytest.mark.parametrize(
    ("changes", "section", "expected"),
    [
        ({"model_name": None}, "model", {"name": "scratch:bert", "overrides": {"hidden_size": 32}}),
        ({"model_name": None}, "tokenizer", {"kind": "wordpiece", "vocab_size": 500}),
        ({"model_name": None, "model_type": "gpt2", "mlm": False}, "tokenizer", {"kind": "bpe"}),
        ({"warmup_steps": 500}, "schedule", {"warmup_steps": 500}),
        ({"max_steps": 1230}, "schedule", {"warmup_ratio": 0.1, "steps": 1230}),
        ({"max_steps": 2000}, "schedule", {"warmup_steps": 123}),
        ({"max_steps": 2000}, "training", {"steps": 2001}),
        ({"block_size": 1024, "max_seq_length": 1024}, "data", {"max_length": 510}),
        ({"block_size": -1, "max_seq_length": 512, "model_type": "roberta"}, "data", {"max_length": 509}),
        ({"sliding_window": True, "stride": 0.5}, "data", {"blocks": "windows", "window_stride": 0.5}),
        ({"dataset_type": "line_by_line"}, "data", {"blocks": "lines"}),
        ({"optimizer": "Adafactor"}, "optimizer", {"name": "adafactor", "eps": 1e-20, "scale_floor": 0.01}),
        ({"optimizer": "Adafactor"}, "training", {"clip_norm": None}),
        ({"scheduler": "cosine_with_hard_restarts_schedule_with_warmup"}, "schedule", {"kind": "restarts"}),
        ({"custom_layer_parameters": [{"layer": 1, "lr": 0.1}]}, "optimizer", {"groups": [{"layers": [1], "lr": 0.1}]}),
        ({"model_class": "ClassificationModel", "regression": True}, "model", {"output": "plain"}),
        (
            {"evaluate_during_training": True, "use_early_stopping": True, "early_stopping_delta": 0.01},
            "training",
            {"patience": 3, "min_delta": -0.01},
        ),
    ],
)
def test_simpletransformers_settings(tmp_path, changes, section, expected):
    assert imported(tmp_path, SIMPLE | changes)["recipe"][section].items() >= expected.items()


def test_groups_that_lost_their_targets_and_unknown_keys_are_unsupported(tmp_path):
    result = imported(tmp_path, SIMPLE | {"custom_parameter_groups": [{"lr": 0.1}], "novel": {"idea": 3}})
    assert with_status(result, "unsupported") == {"custom_parameter_groups", "novel.idea"}
    assert "unsupported-keys" in codes(result["warnings"])


def test_trainer_state_marks_what_it_does_not_say(tmp_path):
    state = trainer_state(valid=lambda step: 1 / step) | {"eval_steps": 500, "best_metric": 1 / 1000}
    result = imported(tmp_path, state)
    assert result["recipe"]["training"].items() >= {"lr": 3e-5, "eval_every": 100, "metric": "loss"}.items()
    assert "task" not in result["recipe"]
    assert "eval_steps" in with_status(result, "no-effect")
    assumed = {line.split(":")[0].strip() for line in result["yaml"].splitlines() if "# assumed" in line}
    assert assumed == {"seed", "weight_decay", "clip_norm", "name"}


def test_trainer_throughput_reveals_accumulation_and_word_errors_reveal_speech(tmp_path):
    state = trainer_state()
    closing = {"train_runtime": 500, "train_samples_per_second": 63.7, "train_steps_per_second": 2}
    state["log_history"] += [{"eval_wer": 0.3, "step": 1000}, closing | {"step": 1000}]
    result = imported(tmp_path, state)
    assert (result["summary"]["batch_size"], result["summary"]["lr"]) == (32, 3e-5)
    assert "cannot-carry-over" in codes(result["warnings"])


def test_t5maru_reads_the_last_chain_of_rounds(tmp_path):
    lines = [t5_round("other", "elsewhere", lr=0.5), t5_round(), {"log": "failed_train", "error": "out of memory"}]
    result = imported(tmp_path, json_lines([*lines, t5_round("out"), t5_round("out/")]))
    training = result["recipe"]["training"]
    assert training.items() >= {"rounds": 3, "round_steps": 10, "reset_each_round": True, "drop_last": True}.items()
    assert "steps" not in training
    assert list(result["summary"].values()) == ["seq2seq", 0.001, 32, 30, None, 64]
    assert result["recipe"]["schedule"] == {"warmup_steps": 1, "steps": 100_000}
    assert {"other-runs", "failed-rounds"} <= codes(result["warnings"])


@needs_records
def test_no_reference_run_has_an_unsupported_key():
    results = [import_record(path, quiet=True) for path in (SHARED / "reference-runs").glob("*.txt")]
    assert len({result["format"] for result in results}) == 5
    assert not any(with_status(result, "unsupported") for result in results)


@needs_records
def test_public_records_give_their_published_settings():
    with (SHARED / "records" / "SOURCES.tsv").open() as stream:
        sources = list(csv.DictReader(stream, delimiter="\t"))
    for source in sources:
        result = import_record(SHARED / "records" / source["file"], quiet=True)
        assert result["format"] == source["file"].split("/")[0]
        if " " not in source["lr"]:
            assert result["summary"]["lr"] == float(source["lr"]), source["file"]
        if source["batch_size"].isdigit():
            assert result["summary"]["batch_size"] == int(source["batch_size"]), source["file"]
        count, unit = source["steps_or_epochs"].replace(";", "").split()[:2]
        if unit in ("steps", "batches", "batch", "epochs", "epoch"):
            assert result["summary"]["epochs" if "epoch" in unit else "steps"] == int(count), source["file"]
