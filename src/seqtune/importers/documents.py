"""Read a run record as plain data, as people hand it over: pasted, fenced, gzipped or cut off."""

import json
import re
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pydantic_core

from seqtune.errors import UserError
from seqtune.recipe.documents import parse_yaml

# Anything larger is a data file or a checkpoint, and is not worth the wait.
_MOST_BYTES = 256 * 2**20

_FENCED = re.compile(r"^ *(?:```|~~~).*\n((?s:.*?))(?:^ *(?:```|~~~)|\Z)", re.MULTILINE)
# A heading typed twice running. Determined lets it pass, and nothing is lost with the first, empty one.
_DOUBLED_HEADING = re.compile(r"^( *\w+):[ \t]*(?=\n\1:)", re.MULTILINE)
_BORDER = re.compile(r"^ *\|(?: ?:?-{3,}:? ?\|)* ?")


@dataclass(frozen=True)
class Document:
    """The top-level mappings of a file: one, one for each line of a log, or none if it holds no such thing."""

    path: Path
    entries: list[dict[Any, Any]]
    cut_off: bool = False
    damage: str = ""  # why text that looks like a record could not be parsed


def read_document(path: Path) -> Document:
    text = _unwrapped(_read_text(path))
    if text.lstrip().startswith("{"):
        document = _from_json(path, text.rstrip())
        if document.entries:
            return document
    else:
        document = Document(path, [])
    try:
        content = parse_yaml(_DOUBLED_HEADING.sub("", text).encode(), str(path))
    except UserError:
        if re.search(r"^searcher:", text, re.MULTILINE):  # Determined's config, so its fault is worth naming
            raise
        return document
    # JSON with a slip in it often passes for YAML, with other values.
    return Document(path, [content]) if isinstance(content, dict) and not document.damage else document


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            content = stream.read(_MOST_BYTES)
        if content.startswith(b"\x1f\x8b"):
            # Unlike gzip.open, this gives what it can of a file that is cut off.
            content = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(content, _MOST_BYTES)
    except zlib.error:
        raise UserError("the gzip file is damaged.", "Fetch it again.", str(path)) from None
    except OSError as error:
        raise UserError(f"cannot read the file ({error.strerror}).", "Check the path.", str(path)) from None
    if len(content) == _MOST_BYTES:
        return ""
    return content.decode(json.detect_encoding(content), errors="replace").rstrip("\0")


def _unwrapped(text: str) -> str:
    """Without the code fence or table borders of the page that it was copied from. Line numbers stay true."""
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")
    if fenced := _FENCED.search(text):
        text = "\n" * text.count("\n", 0, fenced.start(1)) + fenced[1]
    if not text.lstrip().startswith("|"):
        return text
    return "\n".join(_BORDER.sub("", line).rstrip("| \t") for line in text.split("\n"))


def _from_json(path: Path, text: str) -> Document:
    entries: list[dict[Any, Any]] = []
    decoder, at, cut_off = json.JSONDecoder(), 0, False
    while (at := text.find("{", at)) >= 0:
        try:
            entry, at = decoder.raw_decode(text, at)
        except json.JSONDecodeError as error:
            if entries:  # a log, whose writer may have died in the middle of any line
                at, cut_off = at + 1, True
                continue
            if start := _start_of(text, error):
                return Document(path, [start], cut_off=True)
            damage = f"line {error.lineno}, column {error.colno} is not valid JSON ({error.msg.removesuffix(' at')})."
            return Document(path, [], damage=damage)
        except (RecursionError, ValueError):
            return Document(path, [])
        entries.append(entry)
    return Document(path, entries, cut_off)


def _start_of(text: str, error: json.JSONDecodeError) -> dict[str, Any]:
    """What an object holds if its only fault is that it ends early."""
    if re.search(r"[}\]]\s*$", text[error.pos :]) and not error.msg.startswith("Unterminated"):
        return {}
    try:
        # Up to the last comma, because a number may have lost its last digits.
        return pydantic_core.from_json(text[: text.rfind(",") + 1], allow_partial=True)
    except ValueError:
        return {}
