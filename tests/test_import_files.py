"""Records as people hand them over, and the recipe files that come out."""

import copy
import gzip
import json
import random
import subprocess
import sys

import pytest
import yaml
from record_fixtures import GENA, SEARCH, SIMPLE, codes, imported, json_lines, saved, t5_round, trainer_state

from seqtune.api.records import import_record, inspect
from seqtune.errors import UserError
from seqtune.importers import load_recipe, refuse_missing_paths
from seqtune.recipe import compose, read_recipe

TEXTS = {
    "lm-experiments-tools": json.dumps(GENA, indent=2),
    "simpletransformers": json.dumps(SIMPLE),
    "determined": SEARCH,
    "trainer-state": json.dumps(trainer_state(every=200), indent=2),
    "t5maru": json_lines([t5_round(), t5_round("out")]),
}
DISGUISES = {
    "borders": lambda text: "".join(f"| {line} | |\n" for line in text.splitlines()) + "|\n",
    "fence": lambda text: f"Here it is:\n```json\n{text}\n```\nThanks",
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("format", TEXTS)
def test_a_record_is_the_same_in_any_disguise(tmp_path, format):
    plain = imported(tmp_path, TEXTS[format])
    assert plain["format"] == format
    for name, disguise in DISGUISES.items():
        assert imported(tmp_path, disguise(TEXTS[format])) == plain, name


@pytest.mark.parametrize("format", TEXTS)
def test_the_written_recipe_is_the_one_that_the_record_trains(tmp_path, format):
    result = imported(tmp_path, TEXTS[format], out=tmp_path / "new" / "recipe.yaml")
    assert read_recipe(tmp_path / "new" / "recipe.yaml") == load_recipe(tmp_path / "record.txt")[0]
    assert yaml.safe_load(result["yaml"]) == result["recipe"]
    assert import_record(tmp_path / "new" / "recipe.yaml", quiet=True)["format"] == "seqtune"


@pytest.mark.parametrize("text", ["a\nseed: 7\n#", "x' # y", "a\x85seed: 7", "\x1b[2J\u2028b", "{[*&!", "1e5"])
def test_a_records_text_stays_in_its_value_or_comment(tmp_path, text):
    result = imported(tmp_path, SIMPLE | {"model_name": None, "tokenizer_name": text, text: 1, "config": {text: text}})
    assert yaml.safe_load(result["yaml"]) == result["recipe"]
    assert result["recipe"]["model"] == {"name": "scratch:bert", "overrides": {text: text}, "tokenizer": text}
    assert all(line.isprintable() for line in result["yaml"].split("\n"))


def test_a_folder_gives_its_latest_checkpoint(tmp_path):
    for steps in (900, 1000):
        (folder := tmp_path / f"checkpoint-{steps}").mkdir()
        saved(folder, trainer_state(steps=steps), "trainer_state.json")
    saved(tmp_path, {"model_type": "bert"}, "config.json")
    assert inspect(tmp_path)["steps"] == 1000


def test_a_cut_never_shortens_a_number(tmp_path):
    text = json.dumps(GENA)
    result = imported(tmp_path, text[: text.index('"iters": 2000') + len('"iters": 20')])
    assert (result["summary"]["lr"], result["summary"]["steps"]) == (1e-4, None)
    assert "cut-off" in codes(result["warnings"])


@pytest.mark.parametrize("content", ["", "a,b\n1,2\n", '{"hidden_size": 8}', "[1]", b"\x80\x02PK\0", "{" * 9999])
def test_what_is_no_record_gets_the_list_of_formats(tmp_path, content):
    with pytest.raises(UserError) as refusal:
        imported(tmp_path, content)
    assert all(format in str(refusal.value) for format in TEXTS)


def test_damage_is_named_with_its_place(tmp_path):
    with pytest.raises(UserError, match="line 3"):
        imported(tmp_path, TEXTS["lm-experiments-tools"].replace('"log_interval":', '"log_interval"'))
    with pytest.raises(UserError, match='iters is "many"'):
        imported(tmp_path, GENA | {"iters": "many"})


def test_odd_values_and_cuts_give_a_result_or_a_message(tmp_path):
    odd = [None, True, -1, 0, 0.5, 1e308, 10**400, float("nan"), "", "x", "\0", [], [[1]], {}, {"a": {"b": 1}}]
    records = [GENA, SIMPLE, yaml.safe_load(SEARCH), trainer_state(valid=abs, steps=100), t5_round()]
    rng, read = random.Random(0), 0
    for trial in range(150):
        record = parent = copy.deepcopy(records[trial % 5])
        while True:
            key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
            if not isinstance(parent[key], dict | list) or rng.random() < 0.2:
                break
            parent = parent[key]
        parent[key] = rng.choice(odd)
        text = json.dumps(record)
        path = saved(tmp_path, text[: rng.randrange(len(text))] if trial % 7 == 0 else text)
        try:
            json.dumps([import_record(path, quiet=True), inspect(path)], allow_nan=False)
            read += 1
        except UserError:
            pass
    assert read > 90


def test_nothing_but_a_recipe_is_overwritten(tmp_path):
    record, data = saved(tmp_path, SEARCH, "search.yaml"), saved(tmp_path, "a,b\n", "train.csv")
    for out in (record, data, tmp_path):
        with pytest.raises(UserError, match="--out"):
            import_record(record, out=out, quiet=True)
    assert (record.read_text(), data.read_text()) == (SEARCH, "a,b\n")


def test_missing_paths_are_named_together_until_flags_replace_them(tmp_path):
    recipe, notices = load_recipe(saved(tmp_path, GENA))
    assert [notice.code for notice in notices] == ["differs-from-original"]
    with pytest.raises(UserError) as refusal:
        refuse_missing_paths(recipe)
    for part in ("train.csv", "--valid", "--test", "model_best.pth", "--model-config", "--tokenizer"):
        assert part in str(refusal.value)
    refuse_missing_paths(compose(recipe, ["s3://bucket/train.csv"], {"model": "someone/gena"}, {}))


def test_relative_paths_are_found_beside_the_record(tmp_path):
    (folder := tmp_path / "experiment").mkdir()
    files = [saved(folder, ">a|0\nMK\n", name) for name in ("train.fasta", "val.fasta")]
    recipe, _ = load_recipe(saved(folder, SEARCH, "search.yaml"))
    assert [*recipe.data.train, *recipe.data.valid] == list(map(str, files))


def test_a_misspelt_recipe_still_gets_advice(tmp_path):
    with pytest.raises(UserError, match="Did you mean"):
        load_recipe(saved(tmp_path, "training: {batchsize: 3}\n", "mine.txt"))


@pytest.mark.parametrize(("command", "shown"), [("import", "steps: 1000"), ("inspect", "1,000 of 1,000 steps")])
def test_the_commands_print_their_result_without_loading_torch(tmp_path, command, shown):
    script = "import sys, atexit; atexit.register(lambda: print('torch' in sys.modules)); import seqtune.__main__"
    arguments = [sys.executable, "-c", script, command, str(saved(tmp_path, TEXTS["trainer-state"]))]
    output = subprocess.run(arguments, capture_output=True, text=True, check=True).stdout
    assert shown in output
    assert output.endswith("False\n")
