"""One model's config and files."""

import hashlib
import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from seqtune.errors import UserError, quote
from seqtune.hub import configs
from seqtune.hub.download import download

SAFE_WEIGHTS = ("model.safetensors", "model.safetensors.index.json")
PICKLED_WEIGHTS = ("pytorch_model.bin", "pytorch_model.bin.index.json")

_USUAL_LIMIT = 512


@dataclass(frozen=True)
class ModelFiles:
    """`folder` is None for a model that starts from random weights."""

    name: str
    config: dict[str, Any]
    folder: Path | None = None
    on_hub: bool = False
    weights: Path | None = None  # a file that stands in for the folder's own weights
    grows: bool = False  # whether the config may have more positions than the weights

    @cached_property
    def revision(self) -> str | None:
        """Which weights these are: a hub model's commit, after which the cache names its folder, or else their hash."""
        if self.folder is None or self.on_hub:
            return self.folder.name if self.folder else None
        digest = hashlib.sha256()
        for path in self.weight_files():
            with path.open("rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
        return digest.hexdigest()

    @property
    def kind(self) -> configs.Kind:
        return configs.kind_of(self.config)

    @property
    def has_own_code(self) -> bool:
        return configs.needs_own_code(self.config) or "auto_map" in self.tokenizer_config

    @cached_property
    def tokenizer_config(self) -> dict[str, Any]:
        path = self.folder and self.folder / "tokenizer_config.json"
        return read_json(path) if path and path.is_file() else {}

    @property
    def length_limit(self) -> int:
        """The most tokens in one sequence, special ones included."""
        positions = self.config.get("max_position_embeddings") or self.config.get("n_positions")
        if not positions:
            stated = self.tokenizer_config.get("model_max_length", _USUAL_LIMIT)
            return int(stated) if stated < 10**7 else _USUAL_LIMIT  # a huge number stands for "not stated"
        return int(positions) - configs.reserved_positions(self.config)

    def grown(self, max_length: int) -> "ModelFiles":
        """The same model, able to read `max_length` tokens. One that already can is left as it is."""
        if max_length <= self.length_limit:
            return self
        return replace(self, config=configs.with_length_limit(self.config, max_length), grows=True)

    @property
    def width(self) -> int:
        return next(
            (int(self.config[key]) for key in ("hidden_size", "dim", "d_model", "n_embd") if key in self.config), 768
        )

    def require_trust(self, trusted: bool) -> None:
        if self.has_own_code and not trusted:
            raise UserError(
                f"The model {quote(self.name, 200)} comes with its own Python code, which would run on this machine.",
                "Read that code, and if you trust it add --trust-remote-code.",
            )

    def weight_files(self) -> list[Path]:
        """The checkpoint's files, downloaded if need be. Safetensors are preferred."""
        if self.weights:
            return [self.weights]
        assert self.folder is not None
        found = weights_in(self.folder)
        for patterns in ([*SAFE_WEIGHTS, "model-*.safetensors"], [*PICKLED_WEIGHTS, "pytorch_model-*.bin"]):
            if not found and self.on_hub:
                found = weights_in(download(self.name, patterns, self.revision))
        if not found:
            fix = f"A model folder holds {SAFE_WEIGHTS[0]} or {PICKLED_WEIGHTS[0]}."
            raise UserError("the model's weights are missing or incomplete.", fix, self.name)
        return found


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read it ({error}).", "Restore the file from its source.", str(path)) from None
    if not isinstance(content, dict):
        raise UserError("this is not a JSON object.", "Restore the file from its source.", str(path))
    return content


def weights_in(folder: Path) -> list[Path]:
    for single, index in (SAFE_WEIGHTS, PICKLED_WEIGHTS):
        if (folder / single).is_file():
            return [folder / single]
        if (folder / index).is_file():
            shards = [
                folder / Path(name).name for name in sorted(set(read_json(folder / index)["weight_map"].values()))
            ]
            if all(shard.is_file() for shard in shards):
                return shards
    return []
