"""From a caller's arguments to a recipe and its data."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from seqtune.data.table import Table
    from seqtune.dataset import Dataset
    from seqtune.notices import Notice
    from seqtune.recipe import Recipe


def read_settings(
    data: Any, recipe: str | os.PathLike[str] | None, flags: dict[str, Any], sets: Mapping[str, Any] | None
) -> tuple[Recipe, dict[str, Table], list[Notice]]:
    """The recipe, the tables that were given in memory, and what is worth saying about a foreign record."""
    from seqtune.data.sources import training_source
    from seqtune.recipe import Recipe, compose

    sources = {"train": training_source(data)} | {part: training_source(flags.get(part)) for part in ("valid", "test")}
    in_memory = {part: table for part, (_, table) in sources.items() if table is not None}
    flags = flags | {part: sources[part][0] or None for part in ("valid", "test")}
    flags = {name: os.fspath(value) if isinstance(value, os.PathLike) else value for name, value in flags.items()}
    if recipe is None:
        return compose(None, sources["train"][0], flags, sets or {}), in_memory, []
    from seqtune import importers
    from seqtune.importers.paths import missing_paths

    base, notices = importers.load_recipe(os.fspath(recipe))
    settings = compose(base, sources["train"][0], flags, sets or {})
    on_disk = settings.replace({f"data.{part}": () for part in in_memory})
    # A run that resumes needs only its data. If that is missing too, all the paths are named at once.
    if missing_paths(Recipe(data=on_disk.data)):
        importers.refuse_missing_paths(on_disk)
    return settings, in_memory, notices


def read_dataset(
    data: Any, recipe: str | os.PathLike[str] | None, flags: dict[str, Any], sets: Mapping[str, Any] | None
) -> Dataset:
    from seqtune.dataset import load_dataset

    settings, in_memory, _ = read_settings(data, recipe, flags, sets)
    return load_dataset(settings, in_memory)
