"""A run's records and its model."""

import csv
import hashlib
import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from seqtune import splits
from seqtune.data.writers import Columns, write_table
from seqtune.errors import UserError
from seqtune.hub import read_json
from seqtune.recipe import Recipe, read_recipe
from seqtune.runs import storage
from seqtune.runs.origin import Origin

FORMAT_VERSION = 1

# What a run writes as it goes. Each checkpoint has a copy.
RECORDS = ("run.json", "recipe.yaml", "split.tsv", "events.jsonl")
_OWN = (
    *RECORDS,
    "metrics.json",
    storage.CHECKSUMS,
    "report.json",
    "trials.json",
    "predictions",
    "model",
    "checkpoints",
)
_LOCK, _BUDGET = ".lock", ".micro-batch-tokens"
# A killed job's workers take a moment to follow it.
_LOCK_PATIENCE = 1.0


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def finished(self) -> bool:
        return (self.path / "metrics.json").is_file()

    @property
    def started(self) -> bool:
        """Any one file may have been lost. A recipe alone, though, may be the user's own."""
        others = sum((self.path / name).is_file() for name in (*RECORDS, _LOCK))
        return (self.path / "run.json").is_file() or others > 1 or any(self.path.glob("checkpoints/step-*/run"))

    @property
    def empty(self) -> bool:
        """Hidden files are what a killed process may leave before it has begun."""
        return not self.path.exists() or (self.path.is_dir() and all(p.name[0] == "." for p in self.path.iterdir()))

    @property
    def live(self) -> bool:
        """Whether some process is training here now."""
        try:
            if (self.path / _LOCK).exists():
                with FileLock(self.path / _LOCK, blocking=False):
                    return False
        except Timeout:
            return True
        except OSError:
            pass
        return False

    @classmethod
    def candidates(cls, data_file: str) -> Iterator["RunFolder"]:
        """runs/NAME, runs/NAME-2, ..."""
        name = re.sub(r"[^\w-]+", "_", Path(data_file).name.split(".")[0]).strip("_") or "run"
        return (cls(Path("runs") / (name if n == 1 else f"{name}-{n}")) for n in count(1))

    @classmethod
    def protect(cls, output: Path) -> None:
        """Refuse to let a command's output replace a file of some run."""
        path = output.resolve()
        owned = any(cls(parent).started and path.relative_to(parent).parts[0] in _OWN for parent in path.parents)
        if owned and path.exists():
            raise UserError("this is part of a run, which is never overwritten.", "Change --out.", str(output))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system drops the lock when its holder dies, so a stale one never blocks."""
        made = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / _LOCK)
            lock.acquire(timeout=_LOCK_PATIENCE)
        except Timeout:
            raise UserError(
                "another seqtune is training here.", "Wait for it, or change --out.", str(self.path)
            ) from None
        except OSError as error:
            raise UserError(f"cannot write here ({error.strerror}).", "Change --out.", str(self.path)) from None
        try:
            yield
        finally:
            if made and self.empty:  # a run that never began leaves nothing behind
                shutil.rmtree(self.path, ignore_errors=True)
                with suppress(OSError):
                    for parent in made[1:]:
                        parent.rmdir()
            lock.release()

    def begin(self, origin: Origin, split: Columns) -> None:
        self.reopen(origin)
        storage.write_whole(self.path / "events.jsonl", "")
        write_table(split, self.path / "split.tsv")

    def reopen(self, origin: Origin) -> None:
        """From here until `finish`, the run counts as unfinished."""
        self.unfinish()
        recipe = origin.recipe.to_yaml()
        content = {
            "format_version": FORMAT_VERSION,
            "fingerprint": origin.fingerprint,
            "model_revision": origin.model_revision,
            "starting_files": origin.starting_files,
            "asked": origin.asked,
            "versions": {package: version(package) for package in ("seqtune", "torch", "tokenizers", "numpy")},
        }
        storage.write_whole(
            self.path / "run.json", storage.as_json(content | {"checksum": _checksum(content, recipe.encode())})
        )
        storage.write_whole(self.path / "recipe.yaml", recipe)

    def unfinish(self) -> None:
        for name in ("metrics.json", storage.CHECKSUMS):
            (self.path / name).unlink(missing_ok=True)

    def origin(self) -> Origin:
        content = read_json(self.path / "run.json")
        if isinstance(written := content.get("format_version"), int) and written > FORMAT_VERSION:
            raise NewerFormat(f"a newer seqtune wrote this run (format {written}).", "Upgrade seqtune.", str(self.path))
        recipe = self.recipe()
        if content.pop("checksum", None) != _checksum(content, (self.path / "recipe.yaml").read_bytes()):
            fix = "Restore them from a checkpoint's run/ folder, or change --out."
            raise UserError("its run.json or recipe.yaml has been altered.", fix, str(self.path))
        return Origin(
            content["asked"], recipe, *(content[key] for key in ("fingerprint", "model_revision", "starting_files"))
        )

    def recipe(self) -> Recipe:
        return read_recipe(self.path / "recipe.yaml")

    def saved_split(self) -> tuple[np.ndarray, np.ndarray] | None:
        """Each row's split and group. None for a language model, whose split.tsv lists stretches of blocks."""
        numbers = {name: part for part, name in enumerate(splits.NAMES)} | {"": splits.UNLABELLED}
        try:
            with (self.path / "split.tsv").open(encoding="utf-8", newline="") as stream:
                rows = [(numbers[row["split"]], int(row["cluster"])) for row in csv.DictReader(stream, delimiter="\t")]
        except (OSError, KeyError, TypeError, ValueError, csv.Error):
            return None
        parts, groups = np.array(rows, dtype=np.int64).reshape(-1, 2).T
        return parts, groups

    def log(self, event: dict[str, Any]) -> None:
        with (self.path / "events.jsonl").open("a", encoding="utf-8") as stream:
            stream.write(json.dumps(event, allow_nan=False) + "\n")

    def events(self) -> Iterator[dict[str, Any]]:
        """A line that is damaged, or still being written, is passed over."""
        if not (self.path / "events.jsonl").is_file():
            return
        with (self.path / "events.jsonl").open("rb") as stream:
            for line in stream:
                try:
                    event = json.loads(line)
                except ValueError:
                    continue
                if isinstance(event, dict) and "event" in event:
                    yield event

    @contextmanager
    def new_model(self) -> Iterator[Path]:
        """A folder to fill, which takes the place of `model` only once it is whole."""
        new = storage.empty_folder(self.path / ".model.new")
        try:
            yield new
            storage.seal(new)
            storage.move_in(new, self.model, self.path / ".model.old")
        finally:
            shutil.rmtree(new, ignore_errors=True)

    def write_predictions(self, part: str, columns: Columns) -> None:
        write_table(columns, self.path / "predictions" / f"{part}.csv")

    def finish(self, result: dict[str, Any]) -> None:
        """metrics.json comes last: a run is finished exactly when it exists."""
        text, waiting = storage.as_json(result), self.path / ".metrics.json"
        storage.write_whole(waiting, text)
        storage.seal(self.path, [name for name in RECORDS if (self.path / name).is_file()])
        checksums = storage.listed(self.path) | {"metrics.json": storage.checksum(waiting)}
        storage.write_whole(self.path / storage.CHECKSUMS, storage.as_json(checksums))
        waiting.replace(self.path / "metrics.json")
        storage.sync(self.path)

    def damage(self) -> str | None:
        """What is wrong with a finished run's records or model, if anything."""
        problem = storage.damage(self.model)
        return f"model/{problem}" if problem else storage.damage(self.path)

    def has_whole_result(self) -> bool:
        result = self.path / "metrics.json"
        sealed = storage.listed(self.path).get(result.name)
        return not storage.damage(self.model) and storage.checksum(result) == sealed

    def result(self) -> dict[str, Any]:
        return read_json(self.path / "metrics.json") | {"run": str(self.path)}

    @property
    def token_budget(self) -> int | None:
        """Left by a worker that ran out of memory where it could not try again, for the job that restarts."""
        try:
            return max(1, int((self.path / _BUDGET).read_text()))
        except (OSError, ValueError):
            return None

    def limit_token_budget(self, tokens: int) -> None:
        (self.path / _BUDGET).write_text(str(tokens))


def _checksum(content: dict[str, Any], recipe: bytes) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode() + recipe).hexdigest()


class NewerFormat(UserError):
    """The files are whole, but this version must not touch them."""
