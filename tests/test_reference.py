"""What is made from the flags and the recipe's keys: the reference pages, the JSON Schema and shell completion."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from seqtune import UserError
from seqtune.recipe import FLAGS, Recipe, read_recipe
from seqtune.recipe.json_schema import json_schema

REFERENCE = Path(__file__).parents[1] / "docs" / "reference"


def test_the_reference_pages_are_current_and_name_every_flag_and_key():
    pages = runpy.run_path(str(REFERENCE / "generate.py"))["pages"]()
    stale = [name for name, text in pages.items() if (REFERENCE / name).read_text(encoding="utf-8") != text]
    assert not stale, "Run: python docs/reference/generate.py"
    assert [key for key in Recipe().flat() if f"`{key}`" not in pages["recipe.md"]] == []
    assert [flag for flag in FLAGS if f"`--{flag.replace('_', '-')}" not in pages["commands.md"]] == []


def test_the_command_prints_a_valid_schema_that_a_complete_recipe_fits(cli):
    schema = cli("schema").json
    jsonschema.validate(yaml.safe_load(Recipe().to_yaml()), schema)
    assert cli("schema", "--json").json == schema | {"warnings": []}


@pytest.mark.parametrize(
    ("text", "accepted"),
    [
        ("data: {train: a.csv, targets: y, inputs: 2, valid: null, id: 1}", True),
        ("data: {inputs: [a, 2], split: 'group:gene'}", True),
        ("data: {inputs: [a, b, c]}", False),
        ("data: {split: halves}", False),
        ("data: {tran: a.csv}", False),
        ("task: ranking", False),
        ("training.lr: 0.001", True),
        ("training.lr: -1", False),
        ("training.rate: 1", False),
        ("model.overrides.hidden_size: 64", True),
        ("model: {overrides.hidden_size: 64}", True),
        ("runtime: {device: 'cuda:1'}", True),
        ("runtime: {device: tpu}", False),
        ("optimizer: {groups: [{names: head., freeze: true}], betas: [0.9, 0.98]}", True),
        ("optimizer: {groups: [{name: head.}]}", False),
        ("search: {space: {training.lr: {low: 0.001, high: 0.1, log: true}}}", True),
        ("search: {space: {training.lr: [1, 2]}}", False),
        ("tracking: {to: mlflow}", True),
        ("tracking: {to: [mlflow, neptune]}", False),
    ],
)
def test_the_schema_accepts_what_seqtune_accepts(text, accepted):
    Path("recipe.yaml").write_text(text)
    try:
        read = bool(read_recipe("recipe.yaml"))
    except UserError:
        read = False
    assert read == jsonschema.Draft202012Validator(json_schema()).is_valid(yaml.safe_load(text)) == accepted


@pytest.mark.parametrize(("typed", "offered"), [("seqtune tr", "train"), ("seqtune train a.csv --bat", "--batch-size")])
def test_bash_completes_commands_and_flags(typed, offered):
    asked = {"_SEQTUNE_COMPLETE": "complete_bash", "COMP_WORDS": typed, "COMP_CWORD": str(typed.count(" "))}
    done = subprocess.run([sys.executable, "-m", "seqtune"], env=os.environ | asked, capture_output=True, text=True)
    assert done.stdout.split() == [offered]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train a.csv --steps many", "--steps"),
        ("train a.csv --stepz 3", "--steps"),
        ("predict", "RUN"),
        ("trian", "trian"),
        ("--nope", "--nope"),
    ],
)
def test_a_wrong_flag_is_a_json_error_like_any_other(cli, arguments, message):
    outcome = cli(*arguments.split(), "--json")
    assert outcome.status == 2
    assert message in outcome.json["error"]
    assert outcome.json["warnings"] == []
    assert cli(*arguments.split()).out == ""
