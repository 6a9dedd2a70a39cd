"""A saved model: a Transformers model folder, plus the head and all that is needed to read new data."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from seqtune.data.alphabets import Cleaner
from seqtune.data.labels import Labels, label_kind
from seqtune.data.tokenize import Tokenizer
from seqtune.data.vocabularies import read_tokenizer
from seqtune.errors import UserError
from seqtune.hub import ModelFiles, read_json
from seqtune.model.backbones import Backbone
from seqtune.model.network import Network
from seqtune.model.weights import read_weights, write_weights
from seqtune.tasks import make_task

FORMAT_VERSION = 1

_CARD, _HEAD = "seqtune.json", "head.safetensors"


@dataclass(frozen=True)
class Card:
    """How a model was taught to read its input, and what its outputs mean."""

    task: str
    inputs: list[str]
    cleaner: Cleaner
    labels: Labels
    max_length: int
    long: str
    pooling: str


def save_model(folder: Path, network: Network, tokenizer: Tokenizer, card: Card) -> None:
    network.backbone.save(folder)
    tokenizer.save(folder)
    write_weights(network.head.state_dict(), folder / _HEAD)
    content = {"format_version": FORMAT_VERSION, **asdict(card)}
    (folder / _CARD).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def read_card(files: ModelFiles) -> Card | None:
    """None for a model that seqtune did not train."""
    if files.folder is None or not (path := files.folder / _CARD).is_file():
        return None
    content = read_json(path)
    if (version := content.pop("format_version", None)) != FORMAT_VERSION:
        raise UserError(f"this seqtune cannot read format {version}.", "Upgrade seqtune.", str(path))
    try:
        content.update(cleaner=Cleaner(**content["cleaner"]), labels=label_kind(content["task"])(**content["labels"]))
        return Card(**content)
    except (KeyError, TypeError) as error:
        raise UserError(f"it is damaged ({error!r}).", "Restore it from a copy of the run.", str(path)) from None


def load_network(files: ModelFiles, card: Card, backbone: Backbone) -> Network:
    assert files.folder is not None
    network = make_task(card.task, card.labels).build(backbone, card.pooling)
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
