"""What a caller asks of `train`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqtune.data.table import Table
from seqtune.notices import Notice
from seqtune.recipe import Recipe


@dataclass(frozen=True)
class Request:
    recipe: Recipe
    in_memory: Mapping[str, Table]  # tables that stand in for the files of train, valid or test
    notices: list[Notice]  # from reading the recipe
    out: Path | None
    trust_remote_code: bool
    quiet: bool
    started: float  # by time.time
    callbacks: Sequence[Callable[[dict[str, Any]], object]] = ()  # told of each event, as it is logged
    # Stop at the first validation from this step on, or at the end, with a checkpoint and without final scores.
    pause_at: int | None = None
