"""Open a file of any known format as a Table."""

import codecs
import gzip
import io
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from seqtune import registry
from seqtune.data.table import Table
from seqtune.errors import UserError

_GZIP = b"\x1f\x8b"
_FORMATS = "seqtune reads CSV, TSV, JSON Lines and FASTA, each also gzipped."


@dataclass(frozen=True)
class Hints:
    """What the user's flags tell a reader about a file."""

    header: bool | None = None
    columns: Sequence[str] = ()
    keep_empty_rows: bool = False


def read_table(path: str, hints: Hints | None = None) -> Table:
    text = _read_text(path)
    if not text.strip():
        raise UserError("the file is empty.", "Check that it was written or copied in full.", path)
    reader = registry.resolve(registry.READERS[_format(path, text)])
    # newline="" splits at any line ending but changes none, which quoted CSV cells need.
    table: Table = reader(io.StringIO(text, newline=""), path, hints or Hints())
    if not len(table):
        raise UserError("the file has a header but no rows.", "If that line is data, add --no-header.", path)
    return table


def extension(path: str | Path) -> str:
    return Path(str(path).lower().removesuffix(".gz")).suffix


def _format(path: str, text: str) -> str:
    if known := registry.EXTENSIONS.get(extension(path)):
        return known
    start = text.lstrip()[0]
    if start == "[" and extension(path) == ".json":
        raise UserError("this is a JSON array.", f"Write one object on each line. {_FORMATS}", path)
    return {">": "fasta", "{": "jsonl"}.get(start, "delimited")


def _read_text(path: str) -> str:
    try:
        content = Path(path).expanduser().read_bytes()
    except FileNotFoundError:
        raise UserError("there is no such file.", "Check the path.", path) from None
    except OSError as error:
        raise UserError(f"cannot read it ({error.strerror}).", "Name a readable data file.", path) from None
    if content.startswith(_GZIP):
        try:
            content = gzip.decompress(content)
        except (OSError, EOFError, zlib.error):
            raise UserError("the gzip data is damaged or cut short.", "Copy or download it again.", path) from None
    utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if not utf16 and b"\0" in content:
        raise UserError("this is not a text file, or it is damaged.", _FORMATS, path)
    try:
        return content.decode("utf-16" if utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"byte 0x{error.object[error.start]:02x} is not valid {error.encoding.upper()}.",
            'Save the file as UTF-8 (in Excel, "CSV UTF-8").',
            f"{path}, line {line}",
        ) from None
