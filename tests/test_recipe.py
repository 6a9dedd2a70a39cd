from pathlib import Path

import pytest

from seqtune import UserError
from seqtune.recipe import FLAGS, Recipe, compose, parse_assignments, read_recipe


def test_each_layer_overrides_those_before():
    Path("r.yaml").write_text(
        "seed: 1\ntraining: {lr: 5e-4, batch_size: 4, epochs: 3}\ndata: {train: a.csv, test: b.csv}"
    )
    sets = parse_assignments(["training.batch_size=16"])
    recipe = compose(read_recipe("r.yaml"), [], {"seed": 2, "batch_size": 8, "lr": None}, sets)
    assert (recipe.training.lr, recipe.seed, recipe.training.batch_size) == (5e-4, 2, 16)
    assert (recipe.data.train, recipe.data.test) == (("a.csv",), ("b.csv",))

    recipe = compose(read_recipe("r.yaml"), ["c.csv"], {"steps": 7}, {})
    assert (recipe.data.train, recipe.data.test) == (("c.csv",), ())
    assert (recipe.training.steps, recipe.training.epochs) == (7, None)


@pytest.mark.parametrize(("head", "expected"), [(1e-4, 3e-4), (5e-3, 5e-3)])
def test_a_new_rate_takes_the_heads_along_only_if_they_were_one(head, expected):
    base = Recipe.from_flat({"training.lr": 1e-4, "training.head_lr": head})
    assert compose(base, [], {"lr": 3e-4}, {}).training.head_lr == expected


@pytest.mark.parametrize(("model", "kept"), [("other/model", False), ("scratch:tiny", False), ("other.pth", True)])
def test_another_model_displaces_the_config_and_tokenizer_unless_it_is_bare_weights(model, kept):
    base = Recipe.from_flat({"model.name": "a.pth", "model.config": "gone.json", "model.tokenizer": "gone"})
    settings = compose(base, [], {"model": model}, {}).model
    assert (settings.config, settings.tokenizer) == (("gone.json", "gone") if kept else (None, None))


def test_an_empty_heading_is_no_setting():
    Path("r.yaml").write_text("task:\nmodel:\nseed: 3")
    assert read_recipe("r.yaml") == Recipe(seed=3)


def test_data_beside_a_recipe_is_found_from_elsewhere(tmp_path):
    (tmp_path / "sub").mkdir()
    Path("sub/a.csv").touch()
    Path("sub/r.yaml").write_text("data: {train: a.csv}")
    assert compose(read_recipe("sub/r.yaml"), [], {}, {}).data.train == (str(Path("sub/a.csv")),)


def test_every_flag_is_a_recipe_key():
    assert set(FLAGS.values()) <= set(Recipe().flat())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("training: {epoch: 3}", 'Did you mean "training.epochs"'),
        ("lr: 0.1", 'Did you mean "training.lr"'),
        ("training: {lr: .nan}", r"training.lr \(--lr\)"),
        ("training: {batch_size: 0}", "greater than or equal to 1"),
        ("task: ranking", "one of regression"),
        ("format_version: 2", "Upgrade seqtune"),
        ("- a list", "not a recipe"),
        ("a: [", "not valid YAML"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("model: {trust_remote_code: true}", "no recipe key"),
    ],
)
def test_a_wrong_recipe_is_refused_by_name(content, message):
    Path("r.yaml").write_text(content)
    with pytest.raises(UserError, match=message):
        compose(read_recipe("r.yaml"), [], {}, {})
