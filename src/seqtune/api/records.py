"""Import and inspect run records."""

import os
from collections import Counter
from pathlib import Path
from typing import Any

from seqtune.errors import UserError
from seqtune.notices import as_json


def import_record(
    record: str | os.PathLike[str], *, out: str | os.PathLike[str] | None = None, quiet: bool = False
) -> dict[str, Any]:
    """Turn another tool's run record into a recipe, and write it to `out` if that is given.

    The result holds the recipe as a mapping (`recipe`) and as commented text (`yaml`), and a verdict on each key.
    """
    from seqtune.console import Console
    from seqtune.importers import path_notices, read_record

    imported = read_record(os.fspath(record))
    text = imported.to_yaml()
    if out is not None:
        _write_recipe(Path(out), text, imported.path)
    notices = [*imported.notices, *imported.history.findings, *path_notices(imported.recipe)]
    counts = Counter(entry.status for entry in imported.keys.values())
    console = Console(quiet)
    console.fields({"Format": imported.history.format})
    console.fields({"Keys": ", ".join(f"{count:,} {status}" for status, count in counts.most_common())})
    console.notices(notices)
    if out is not None:
        console.fields({"Recipe": os.fspath(out)})
    return imported.to_json() | {"yaml": text, "warnings": as_json(notices)}


def inspect(run: str | os.PathLike[str]) -> dict[str, Any]:
    """Say what a run trained, how far it got and what is wrong with it. `run` is a run folder or any run record."""
    from seqtune import diagnosis

    history, notices = diagnosis.read_history(os.fspath(run))
    return diagnosis.summarise(history) | {"warnings": as_json(notices)}


def _write_recipe(out: Path, text: str, record: Path) -> None:
    from seqtune.runs import RunFolder

    try:
        if out.is_dir():
            raise UserError("this is a folder.", "Give --out a file, such as recipe.yaml.", str(out))
        if out.exists() and out.samefile(record):
            raise UserError("this is the record itself.", "Give --out another name.", str(out))
        if out.is_file() and out.stat().st_size and out.suffix.lower() not in (".yaml", ".yml"):
            raise UserError("this file exists, and is not a recipe.", "Give --out a name ending in .yaml.", str(out))
        RunFolder.protect(out)
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_text(text, encoding="utf-8")
    except OSError as error:
        raise UserError(f"cannot write the recipe ({error.strerror}).", "Check --out.", str(out)) from None
