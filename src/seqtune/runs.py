"""The run folder. This is the only code that knows its files."""

import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from seqtune import splits
from seqtune.data.writers import Columns, write_table
from seqtune.dataset import Dataset
from seqtune.errors import UserError
from seqtune.hub import read_json
from seqtune.recipe import Recipe, read_recipe
from seqtune.splits import UNLABELLED

FORMAT_VERSION = 1

_LOCK = ".lock"
_OWN = ("run.json", "recipe.yaml", "events.jsonl", "metrics.json", "split.tsv", "predictions", "model")
# Where the data lies and what is logged do not make another run. The fingerprint covers what the data holds.
_INCIDENTAL = (
    "data.train",
    "data.valid",
    "data.test",
    "data.header",
    "data.id",
    "training.log_every",
    "runtime.device",
    "runtime.threads",
)


@dataclass(frozen=True)
class Identity:
    """What makes two runs the same run."""

    recipe: Recipe
    fingerprint: str
    model_revision: str | None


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
        return (self.path / "run.json").is_file()

    @classmethod
    def choose(cls, out: str | Path | None, name: str, identity: Identity) -> "RunFolder":
        """`out`, or else the first of runs/NAME, runs/NAME-2, ... that is free or holds this very run."""
        if out is not None:
            return cls(Path(out).expanduser())
        name = re.sub(r"[^\w-]+", "_", name).strip("_") or "run"
        candidates = (cls(Path("runs") / (name if n == 1 else f"{name}-{n}")) for n in count(1))
        return next(f for f in candidates if f._is_empty() or (f.started and not f._differences(identity)))

    @classmethod
    def protect(cls, output: Path) -> None:
        """Refuse to let a command's output replace a file of some run."""
        path = output.resolve()
        owned = any(cls(parent).started and path.relative_to(parent).parts[0] in _OWN for parent in path.parents)
        if owned and path.exists():
            raise UserError("this is part of a run, which is never overwritten.", "Change --out.", str(output))

    def refuse_other_content(self, identity: Identity) -> None:
        """Only this same run, or one that never got as far as a model, may be in the folder."""
        if self._is_empty():
            return
        if not self.started:
            raise UserError(
                "this exists and is not a seqtune run.", "Choose a new or empty folder with --out.", str(self.path)
            )
        if (self.finished or self.model.exists()) and (differences := self._differences(identity)):
            state = "a finished" if self.finished else "an unfinished"
            problem = f"this holds {state} run with other data or settings, which is never overwritten."
            raise UserError("\n  ".join([problem, *differences]), "Choose another folder with --out.", str(self.path))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """The system drops the lock when its holder dies, so a stale one never blocks."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.path / _LOCK)
            lock.acquire(blocking=False)
        except Timeout:
            raise UserError(
                "another seqtune is training here.", "Wait for it, or change --out.", str(self.path)
            ) from None
        except OSError as error:
            raise UserError(f"cannot write here ({error.strerror}).", "Change --out.", str(self.path)) from None
        try:
            yield
        finally:
            lock.release()

    def begin(self, identity: Identity, dataset: Dataset) -> None:
        origin = {
            "format_version": FORMAT_VERSION,
            "fingerprint": identity.fingerprint,
            "model_revision": identity.model_revision,
            "versions": {package: version(package) for package in ("seqtune", "torch", "tokenizers", "numpy")},
        }
        self._write("run.json", _json(origin))
        self._write("recipe.yaml", identity.recipe.to_yaml())
        self._write("events.jsonl", "")
        names = ["" if part == UNLABELLED else splits.NAMES[part] for part in dataset.split.tolist()]
        write_table({"id": dataset.ids, "split": names, "cluster": dataset.groups.tolist()}, self.path / "split.tsv")

    def log(self, event: str, **fields: Any) -> None:
        with (self.path / "events.jsonl").open("a", encoding="utf-8") as stream:
            stream.write(json.dumps({"event": event, **fields}, allow_nan=False) + "\n")

    @contextmanager
    def new_model(self) -> Iterator[Path]:
        """A folder to fill, which takes the place of `model` only once it is whole."""
        new, old = self.path / ".model.new", self.path / ".model.old"
        shutil.rmtree(new, ignore_errors=True)
        new.mkdir()
        yield new
        for path in new.iterdir():  # safetensors makes its files private, which would shut colleagues out
            path.chmod(new.stat().st_mode & (0o777 if path.is_dir() else 0o666))
        if self.model.exists():
            shutil.rmtree(old, ignore_errors=True)
            self.model.rename(old)
        new.rename(self.model)
        shutil.rmtree(old, ignore_errors=True)

    def write_predictions(self, part: str, columns: Columns) -> None:
        write_table(columns, self.path / "predictions" / f"{part}.csv")

    def finish(self, result: dict[str, Any]) -> None:
        """metrics.json is written last: a run is finished exactly when it exists."""
        self._write("metrics.json", _json(result))

    def result(self) -> dict[str, Any]:
        return read_json(self.path / "metrics.json") | {"run": str(self.path)}

    def recipe(self) -> Recipe:
        return read_recipe(self.path / "recipe.yaml")

    def _is_empty(self) -> bool:
        return not self.path.exists() or (self.path.is_dir() and all(p.name == _LOCK for p in self.path.iterdir()))

    def _differences(self, identity: Identity) -> list[str]:
        if not (self.path / "recipe.yaml").is_file():
            return ["recipe.yaml is missing"]
        then, now = self.recipe().flat(), identity.recipe.flat()
        found = [
            f"{key}: was {then[key]}, now {now[key]}" for key in now if then[key] != now[key] and key not in _INCIDENTAL
        ]
        origin = read_json(self.path / "run.json")
        if origin.get("fingerprint") != identity.fingerprint:
            found.append("the data or its split has changed")
        if origin.get("model_revision") != identity.model_revision:
            found.append("the starting weights have changed")
        return found

    def _write(self, name: str, text: str) -> None:
        partial = self.path / f".{name}.partial"
        partial.write_text(text, encoding="utf-8")
        partial.replace(self.path / name)


def _json(content: dict[str, Any]) -> str:
    return json.dumps(content, indent=2, allow_nan=False) + "\n"
