"""A saved model: a Transformers model folder, plus the head and all that is needed to read new data."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from seqtune.checks.models import GENERATOR_FOLDER
from seqtune.data.alphabets import Cleaner
from seqtune.data.labels import Labels, label_kind
from seqtune.data.tokenize import Tokenizer
from seqtune.data.vocabularies import read_tokenizer
from seqtune.errors import UserError
from seqtune.hub import ModelFiles, read_json
from seqtune.model.backbones import load_backbone
from seqtune.model.network import Network
from seqtune.model.weights import read_weights, write_weights
from seqtune.recipe import Recipe
from seqtune.runs import storage
from seqtune.runtime.random import seeded
from seqtune.tasks import Task
from seqtune.verdict.calibration import Calibration

FORMAT_VERSION = 1

_CARD, _HEAD = "seqtune.json", "head.safetensors"
# The recipe keys that using a model depends on. None of them names a path.
_KEPT = (
    "task",
    "seed",
    *(f"data.{key}" for key in ("inputs", "alphabet", "max_length", "max_target_length", "long", "blocks")),
    "data.window_stride",
    "data.positive_class",
    *(f"model.{key}" for key in ("pooling", "parent", "positions", "margin", "standardise")),
    *(f"model.{key}" for key in ("head", "head_width", "head_dropout", "output")),
    "objective.",
    "generation.",
)


@dataclass(frozen=True)
class Card:
    """How a model was taught to read its input, and what its outputs mean."""

    recipe: Recipe
    cleaner: Cleaner
    labels: Labels | None  # None where it learned from its input alone
    calibration: Calibration | None = None

    @classmethod
    def of(cls, recipe: Recipe, cleaner: Cleaner, labels: Labels | None) -> "Card":
        return cls(Recipe.from_flat(_kept_settings(recipe)), cleaner, labels)

    @property
    def task(self) -> str:
        return str(self.recipe.task)

    @property
    def inputs(self) -> list[str]:
        return list(self.recipe.data.inputs) or ["sequence"]

    @property
    def targets(self) -> list[str]:
        return self.labels.targets if self.labels else []

    def write(self, folder: Path) -> None:
        parts = {name: getattr(self, name) for name in ("cleaner", "labels", "calibration")}
        content = {"format_version": FORMAT_VERSION, "settings": _kept_settings(self.recipe)}
        content |= {name: part and asdict(part) for name, part in parts.items()}
        storage.write_whole(folder / _CARD, json.dumps(content, indent=2) + "\n")


def _kept_settings(recipe: Recipe) -> dict[str, Any]:
    return {key: value for key, value in recipe.flat().items() if key in _KEPT or f"{key.split('.')[0]}." in _KEPT}


def save_model(folder: Path, network: Network, weights: Mapping[str, Tensor], card: Card) -> None:
    """`weights` is the network's state, whole. The tokenizer is the caller's to save."""
    if network.adapters is not None:
        weights = network.adapters.merged(weights)

    def under(prefix: str) -> dict[str, Tensor]:
        return {name.removeprefix(prefix): tensor for name, tensor in weights.items() if name.startswith(prefix)}

    network.backbone.save(folder, under("backbone."))
    if network.generator is not None:
        (folder / GENERATOR_FOLDER).mkdir()
        network.generator.save(folder / GENERATOR_FOLDER, under("generator."))
    if network.head is not None:
        write_weights(under("head."), folder / _HEAD)
    card.write(folder)


def read_card(files: ModelFiles) -> Card | None:
    """None for a model that seqtune did not train."""
    if files.folder is None or not (path := files.folder / _CARD).is_file():
        return None
    content = read_json(path)
    if (version := content.get("format_version")) != FORMAT_VERSION:
        raise UserError(f"this seqtune cannot read format {version}.", "Upgrade seqtune.", str(path))
    try:
        recipe = Recipe.from_flat(content["settings"], str(path))
        labels = content["labels"] and label_kind(str(recipe.task))(**content["labels"])
        calibration = content["calibration"] and Calibration(**content["calibration"])
        return Card(recipe, Cleaner(**content["cleaner"]), labels, calibration)
    except (KeyError, TypeError, AttributeError) as error:
        raise UserError(f"it is damaged ({error!r}).", "Restore it from a copy of the run.", str(path)) from None


def refuse_damaged(files: ModelFiles) -> None:
    """A model that a run saved has checksums."""
    if files.folder and (files.folder / storage.CHECKSUMS).exists() and (problem := storage.damage(files.folder)):
        raise UserError(
            f"the model is damaged: {problem}.",
            f"Run its train command again, which rebuilds it. If you meant to edit it, delete {storage.CHECKSUMS}.",
            str(files.folder),
        )


def build_network(
    task: Task, files: ModelFiles, generator: ModelFiles | None, trust_remote_code: bool, *, with_head: bool
) -> Network:
    """`with_head` takes the head that was saved beside the weights. Otherwise it is a new one."""
    dropout = task.recipe.model.dropout
    # New weights are drawn on the CPU, so that every device starts from the same ones.
    with seeded(torch.device("cpu"), task.recipe.seed, "weights"):
        backbone = load_backbone(files, dropout, trust_remote_code, language_head=task.language_head)
        second = load_backbone(generator, dropout, trust_remote_code, language_head=True) if generator else None
        network = task.build(backbone, second)
    if with_head and network.head is not None:
        assert files.folder is not None
        try:
            network.head.load_state_dict(read_weights([files.folder / _HEAD]))
        except RuntimeError:
            problem = f"it does not fit the labels in {_CARD}."
            raise UserError(problem, "Restore it from a copy of the run.", str(files.folder / _HEAD)) from None
    return network


def load_tokenizer(files: ModelFiles, trust_remote_code: bool) -> Tokenizer:
    if tokenizer := read_tokenizer(files):
        return tokenizer
    from seqtune.model.backbones.hf import TransformersTokenizer  # importing Transformers takes seconds

    return TransformersTokenizer(files, trust_remote_code)
