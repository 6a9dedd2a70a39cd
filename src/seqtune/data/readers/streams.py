"""Any local file or URL as a stream of bytes or text, in constant memory. Gzip and encodings are dealt with here."""

import codecs
import gzip
import io
import os
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain
from typing import IO, Any, TextIO

from seqtune.data.readers import limits
from seqtune.data.readers.formats import FORMATS, Hints, choose_format, is_url
from seqtune.errors import UserError

_BLOCK = 1 << 20
_GZIP = b"\x1f\x8b"
# UTF-32 comes first, since its little-endian mark begins with that of UTF-16.
_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


@contextmanager
def open_text(path: str) -> Iterator[TextIO]:
    """A file's text, with its line endings unchanged.

    Reading a whole line is held to `limits.LINE`. `read(n)` and `readline(n)` take lines of any length.
    """
    with open_source(path) as source:
        yield source.text()


def format_of(path: str, hints: Hints | None = None) -> str:
    """One of delimited, jsonl, json, xlsx, parquet, fasta, bed and text."""
    with open_source(path) as source:
        return source.format(hints or Hints())


@contextmanager
def open_source(path: str) -> Iterator["Source"]:
    with ExitStack() as cleanup:
        yield Source(path, cleanup.enter_context(_open(path)), cleanup)


class Source:
    """An open file, unzipped. It can be read once, as text or as bytes, so a pipe will do."""

    def __init__(self, path: str, file: IO[bytes], cleanup: ExitStack) -> None:
        self.path, self._file, self._cleanup = path, file, cleanup
        self.rereadable = file.seekable()
        self.stored = 0  # bytes read from the file so far
        self.head, self._blocks = _peek(self._read())
        self._zipped = self.head.startswith(_GZIP)
        if self._zipped:
            _probe(self.head, path)
            self.head, self._blocks = _peek(self._unzip(self._blocks))
        self._encoding = next((name for name, marks in _MARKS.items() if self.head.startswith(marks)), "utf-8-sig")

    def format(self, hints: Hints) -> str:
        return choose_format(self.path, self.head, self.head[: 1 << 16].decode(self._encoding, "ignore"), hints)

    def text(self) -> TextIO:
        return _Text(self._as_utf8(), self.path)

    def seekable(self) -> tuple[IO[bytes], int]:
        """The bytes, for formats that are not read from the start, and the size of the file as it is stored."""
        if self.rereadable and not self._zipped:
            size = self._file.seek(0, os.SEEK_END)
            self._file.seek(0)
            return self._file, size
        copy = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        copy.writelines(self._blocks)
        copy.seek(0)
        return copy, self.stored

    def _read(self) -> Iterator[bytes]:
        with _reported(self.path):
            while block := self._file.read(_BLOCK):
                self.stored += len(block)
                yield block

    def _unzip(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        expanded = 0
        try:
            with gzip.GzipFile(fileobj=io.BufferedReader(_Joined(blocks))) as file:
                while block := file.read(_BLOCK):
                    expanded += len(block)
                    limits.check_expansion(expanded, self.stored, self.path)
                    yield block
        except (OSError, EOFError, zlib.error):
            raise UserError("the gzip data is damaged or cut short.", "Copy or download it again.", self.path) from None

    def _as_utf8(self) -> Iterator[bytes]:
        decoder, line = codecs.getincrementaldecoder(self._encoding)(), 1
        for block in chain(self._blocks, [b""]):
            if self._encoding == "utf-8-sig" and (nul := block.find(0)) >= 0:
                line += block.count(b"\n", 0, nul)
                problem = "there is a NUL byte, so this is not a text file in UTF-8, or it is damaged."
                raise UserError(problem, FORMATS, f"{self.path}, line {line}")
            try:
                text = decoder.decode(block, final=not block)
            except UnicodeDecodeError as error:
                line += error.object.count(b"\n", 0, error.start)
                raise UserError(
                    f"byte 0x{error.object[error.start]:02x} is not valid {error.encoding.upper()}.",
                    'Save the file as UTF-8 (in Excel, "CSV UTF-8").',
                    f"{self.path}, line {line}",
                ) from None
            line += text.count("\n")
            if text:
                yield text.encode()


class _Joined(io.RawIOBase):
    """Blocks of bytes, as a file."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._left = blocks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        left = self._left or memoryview(next(self._blocks, b""))
        size = min(len(buffer), len(left))
        buffer[:size], self._left = left[:size], left[size:]
        return size


class _Text(io.TextIOWrapper):
    def __init__(self, blocks: Iterator[bytes], path: str) -> None:
        # newline="" splits at any line ending but changes none, which quoted CSV cells need.
        super().__init__(io.BufferedReader(_Joined(blocks), _BLOCK), "utf-8", newline="")
        self._path = path

    def __iter__(self) -> Iterator[str]:  # type: ignore[override]
        read, number = super().readline, 0
        while line := read(limits.LINE + 1):
            number += 1
            if len(line) > limits.LINE:
                raise _line_too_long(f"{self._path}, line {number}")
            yield line

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        line = super().readline(limits.LINE + 1 if size < 0 else size)
        if size < 0 and len(line) > limits.LINE:
            raise _line_too_long(self._path)
        return line


def _line_too_long(where: str) -> UserError:
    problem = f"a line is longer than {limits.LINE:,} characters, which is the limit."
    return UserError(problem, "Put each example on a line of its own.", where)


def _peek(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    first = next(blocks, b"")
    return first, chain([first], blocks)


def _probe(head: bytes, path: str) -> None:
    """Unzip the start of a file and keep nothing, so that a bomb is refused before any of it becomes rows."""
    expanded, start = 0, io.BytesIO(head)
    with suppress(OSError, EOFError, zlib.error), gzip.GzipFile(fileobj=start) as file:
        while block := file.read(_BLOCK):
            expanded += len(block)
            limits.check_expansion(expanded, start.tell(), path)


def _open(path: str) -> IO[bytes]:
    with _reported(path):
        if not is_url(path):
            return open(os.path.expanduser(path), "rb")
        import fsspec

        system, name = fsspec.core.url_to_fs(path)
        return system.open(name, "rb")


@contextmanager
def _reported(path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise UserError("there is no such file.", "Check the path.", path) from None
    except ImportError as error:
        raise UserError(f"this kind of URL needs another package ({error}).", "Install it with pip.", path) from None
    except Exception as error:  # each of fsspec's file systems has errors of its own
        fix = "Check the URL and your access to it." if is_url(path) else "Name a readable data file."
        raise UserError(f"cannot read it ({getattr(error, 'strerror', None) or error}).", fix, path) from None
