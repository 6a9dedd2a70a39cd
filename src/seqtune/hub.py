"""Find a model's files, on the Hugging Face Hub or in a folder, and read its config. No weights are loaded here."""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from seqtune.errors import UserError, quote

TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.txt",
    "vocab.json",
    "merges.txt",
)
SAFE_WEIGHTS = ("model.safetensors", "model.safetensors.index.json")
PICKLED_WEIGHTS = ("pytorch_model.bin", "pytorch_model.bin.index.json")

# These families number their positions from the padding token's id plus one. MPNet takes that id to be 1.
_OFFSET_POSITIONS = re.compile(r"roberta|camembert|esm$|mpnet|longformer|data2vec-text|luke|^ibert|xmod|markuplm|lilt")
_USUAL_LIMIT = 512


class ModelUnavailable(UserError):
    """The Hub does not have the model, or cannot be reached."""


@dataclass(frozen=True)
class ModelFiles:
    """`folder` is None for a model that starts from random weights."""

    name: str
    config: dict[str, Any]
    folder: Path | None = None
    on_hub: bool = False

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
    def has_own_code(self) -> bool:
        return "auto_map" in self.config or "auto_map" in self.tokenizer_config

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
        if _OFFSET_POSITIONS.search(self.config["model_type"]):
            return int(positions) - max(1, self.config.get("pad_token_id") or 0) - 1
        return int(positions)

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
        assert self.folder is not None
        found = _weights_in(self.folder)
        for patterns in ([*SAFE_WEIGHTS, "model-*.safetensors"], [*PICKLED_WEIGHTS, "pytorch_model-*.bin"]):
            if not found and self.on_hub:
                found = _weights_in(_download(self.name, patterns, self.revision))
        if not found:
            fix = f"A model folder holds {SAFE_WEIGHTS[0]} or {PICKLED_WEIGHTS[0]}."
            raise UserError("the model's weights are missing or incomplete.", fix, self.name)
        return found


def find_model(name: str) -> ModelFiles:
    """`name` is a model folder, a run folder or a hub name."""
    path = Path(name).expanduser()
    if path.is_dir():
        folder = path if (path / "config.json").is_file() else path / "model"
    elif path.exists() or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        fix = "Name a run folder, a model folder, a hub name such as facebook/esm2_t6_8M_UR50D, or scratch:tiny."
        raise UserError("there is no such model or run folder.", fix, name)
    else:
        folder = _cached(name) or _download(name, ["config.json", *TOKENIZER_FILES])
    if not (folder / "config.json").is_file():
        fix = "A model folder holds config.json, and a run folder holds model/config.json."
        raise UserError("there is no model here.", fix, name)
    return ModelFiles(name, _read_config(folder), folder, on_hub=not path.is_dir())


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read it ({error}).", "Restore the file from its source.", str(path)) from None
    if not isinstance(content, dict):
        raise UserError("this is not a JSON object.", "Restore the file from its source.", str(path))
    return content


def _read_config(folder: Path) -> dict[str, Any]:
    config = read_json(folder / "config.json")
    if "model_type" not in config:  # as in ProtBert, which is older than the key
        architecture = str((config.get("architectures") or [""])[0])
        if not (known := re.match(r"Bert|Roberta|Esm", architecture)):
            raise UserError(
                'it has no "model_type".', "Add the key, or name another model.", str(folder / "config.json")
            )
        config["model_type"] = known[0].lower()
    return config


def _cached(name: str) -> Path | None:
    """The cache comes first, so that a model fetched once works offline and does not change under a project."""
    from huggingface_hub import try_to_load_from_cache

    try:
        config = try_to_load_from_cache(name, "config.json")
    except ValueError:  # not a valid name, which the download reports
        return None
    if not isinstance(config, str):
        return None
    folder = Path(config).parent
    return folder if any((folder / file).is_file() for file in ("tokenizer.json", "vocab.txt", "merges.txt")) else None


def _weights_in(folder: Path) -> list[Path]:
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


def _download(name: str, patterns: Sequence[str], revision: str | None = None) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, revision=revision, allow_patterns=list(patterns)))
    except Exception as error:  # the Hub client and its HTTP library raise many unrelated types
        reason = str(error).strip().split("\n")[0]
        raise ModelUnavailable(
            f"Cannot get the model {quote(name, 200)}: it is no folder here, and the Hugging Face Hub did not give it "
            f"({reason}).",
            "Check the name and the network. Offline, name a model folder or --model scratch:tiny.",
        ) from None
