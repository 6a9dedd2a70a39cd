"""Learn a tokenizer apart from any model."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from seqtune.errors import UserError, quote

_KINDS = ("bpe", "wordpiece", "unigram")


def tokenizer(
    data: Any,
    *,
    out: str | os.PathLike[str] = "tokenizer",
    kind: str = "bpe",
    vocab_size: int | None = None,
    min_frequency: int = 2,
    lowercase: bool = False,
    input: str | int | None = None,
    header: bool | None = None,
    alphabet: str | None = None,
    quiet: bool = False,
) -> dict[str, Any]:
    """Learn a tokenizer from a file, a list of files or a DataFrame, and save it in the folder `out`.

    Returns what `seqtune tokenizer --json` prints.
    """
    from seqtune.console import Console
    from seqtune.data.alphabets import NAMES
    from seqtune.data.corpus import survey
    from seqtune.data.learning.subwords import DEFAULT_SIZE
    from seqtune.data.sources import training_source
    from seqtune.data.vocabularies import new_tokenizer
    from seqtune.notices import Notice, as_json
    from seqtune.recipe import Recipe

    if kind not in _KINDS:
        raise UserError(f"--kind is {quote(kind)}.", f"Use one of {', '.join(_KINDS)}.")
    folder, console = Path(out).expanduser(), Console(quiet)
    _refuse_used(folder)
    paths, table = training_source(data)
    if not paths:
        raise UserError("There is no data to learn from.", "Name a file: seqtune tokenizer corpus.txt")
    reading = {"train": paths, "inputs": input, "header": header, "alphabet": alphabet}
    learning = {"kind": kind, "vocab_size": vocab_size, "min_frequency": min_frequency, "lowercase": lowercase}
    keys = {f"data.{k}": v for k, v in reading.items()} | {f"tokenizer.{k}": v for k, v in learning.items()}
    source = survey(Recipe.from_flat(keys), {} if table is None else {"train": table})
    found = source.cleaner.alphabet
    with console.counting("Reading", source.letters) as advance:
        learned = new_tokenizer(found, _counted(source.training_texts(), advance), source.recipe.tokenizer)
    notices = learned.notices
    if learned.size < (asked := vocab_size or DEFAULT_SIZE):
        message = f"The data has enough repeated pieces for only {learned.size:,} of the {asked:,} tokens."
        notices = [*notices, Notice("vocabulary-smaller", asked - learned.size, message)]
    folder.mkdir(parents=True, exist_ok=True)
    learned.save(folder)
    console.fields({"Learned": f"{kind} for {NAMES[found]}, {learned.size:,} tokens", "Folder": str(folder)})
    console.notices(notices)
    return {
        "tokenizer": str(folder),
        "kind": kind,
        "alphabet": found,
        "vocab_size": learned.size,
        "warnings": as_json(notices),
    }


def _refuse_used(folder: Path) -> None:
    """An earlier tokenizer may be replaced, but not a model's own: its weights would be useless without it."""
    if folder.exists() and not folder.is_dir():
        raise UserError("this is a file, and a tokenizer is saved as a folder.", "Choose another --out.", str(folder))
    if any((folder / name).exists() for name in ("config.json", "recipe.yaml")):
        raise UserError("this folder holds a model or a run.", "Choose another --out.", str(folder))


def _counted(texts: Iterable[str], advance: Callable[[int], None]) -> Iterator[str]:
    for text in texts:
        advance(len(text))
        yield text
