"""From the name that a user gives to a model's files."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from seqtune.errors import UserError, listing
from seqtune.hub.configs import overridden
from seqtune.hub.download import TOKENIZER_FILES, cached, download
from seqtune.hub.files import ModelFiles, read_json, weights_in

FROM_CONFIG = "scratch:config"
_WEIGHT_SUFFIXES = (".pth", ".pt", ".bin", ".safetensors")


def find_model(name: str, config: str | None = None, overrides: Mapping[str, Any] = {}) -> ModelFiles:
    """`name` is a model folder, a run folder, a weights file, a hub name or, for random weights, scratch:config.

    `config` is a file or folder whose config.json replaces the model's own.
    """
    config_file = _config_file(config) if config else None
    if name == FROM_CONFIG:
        if config_file is None:
            raise UserError(f"{FROM_CONFIG} is a new model built from a config.json.", "Name one with --model-config.")
        return ModelFiles(name, overridden(_read_config(config_file), overrides))

    path = Path(name).expanduser()
    weights: Path | None = None
    if path.is_file() and path.suffix in _WEIGHT_SUFFIXES:
        folder, weights = path.parent, path
    elif path.is_dir():
        folder = _model_folder(path)
        weights = _lone_checkpoint(folder)
    elif path.exists() or path.suffix in _WEIGHT_SUFFIXES or not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        fix = "Name a run folder, a model folder, a hub name such as facebook/esm2_t6_8M_UR50D, or scratch:tiny."
        raise UserError("there is no such model or run folder.", fix, name)
    else:
        folder = cached(name) or download(name, ["config.json", *TOKENIZER_FILES])

    config_file = config_file or folder / "config.json"
    if not config_file.is_file():
        if weights:
            fix = "Name the model's config.json with --model-config, and its tokenizer with --tokenizer."
            raise UserError("these weights come without a config.json.", fix, name)
        fix = "A model folder holds config.json, and a run folder holds model/config.json."
        fix = f"This is a search. Its winner is {path / 'best'}." if (path / "best").is_dir() else fix
        raise UserError("there is no model here.", fix, name)
    if weights and not any((folder / file).is_file() for file in TOKENIZER_FILES):
        folder = config_file.parent  # the likeliest place for the tokenizer
    settings = overridden(_read_config(config_file), overrides)
    return ModelFiles(name, settings, folder, on_hub=not path.exists(), weights=weights)


def _model_folder(path: Path) -> Path:
    is_run = not (path / "config.json").is_file() and (path / "model" / "config.json").is_file()
    return path / "model" if is_run else path


def _lone_checkpoint(folder: Path) -> Path | None:
    found = [] if weights_in(folder) else sorted(folder.glob("*.pth"))
    if len(found) > 1:
        problem = f"it holds several checkpoints: {listing((path.name for path in found), 4)}."
        raise UserError(problem, "Give --model the path of one of them.", str(folder))
    return found[0] if found else None


def _config_file(config: str) -> Path:
    path = Path(config).expanduser()
    file = _model_folder(path) / "config.json" if path.is_dir() else path
    if not file.is_file():
        raise UserError("there is no config.json here.", "Give --model-config that file, or its folder.", config)
    return file


def _read_config(path: Path) -> dict[str, Any]:
    config = read_json(path)
    if "model_type" not in config:  # as in ProtBert, which is older than the key
        architecture = str((config.get("architectures") or [""])[0])
        if not (known := re.match(r"Bert|Roberta|Esm", architecture)):
            raise UserError('it has no "model_type".', "Add the key, or name another model.", str(path))
        config["model_type"] = known[0].lower()
    return config
