"""Tokenize a corpus to disk: every document's ids end to end, with a separator between documents."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from seqtune.data import alphabets
from seqtune.data.corpus import cache
from seqtune.data.corpus.files import Piece
from seqtune.data.corpus.source import Segment, Source
from seqtune.data.tokenize import Tokenizer
from seqtune.errors import listing, plural
from seqtune.notices import Notice

_MESSAGES = {
    "rna-as-dna": "U is read as T in {sequences}.",
    "final-stop": "The final * is left out of {sequences}.",
    "inner-stop": "A stop (*) is kept as one token in {sequences}.",
    "unknown-letters": "There are rare letters or gaps ({letters}; {total:,} in all) in {sequences}. "
    "Each is kept, as the unknown token if the model lacks it.",
    "empty-rows": "There is nothing to read in {rows}, which training leaves out.",
}


class Stream:
    def __init__(self, entry: cache.Entry) -> None:
        self.entry = entry
        self.ids = cache.Mapped(entry.folder / "ids.bin", entry.facts["dtype"])
        self.documents = cache.Mapped(entry.folder / "documents.bin", "<i8")  # each one's start, then its end
        self.separator: int | None = entry.facts["separator"]
        bounds = entry.facts["bounds"]
        self.segments = list(map(range, bounds, bounds[1:]))  # the documents of each


def tokenize(source: Source, tokenizer: Tokenizer, progress: Callable[[int], None] | None) -> Stream:
    files = {id(segment.file): segment.file for segment in source.segments}
    digests = {name: file.digest() for name, file in files.items()}
    contents = [(digests[id(s.file)], s.part, s.column, s.split_column) for s in source.segments]
    key = [contents, repr(source.cleaner), tokenizer.identity()]
    return Stream(cache.cached("tokens", key, _Writer(source, tokenizer, progress).write))


class _Writer:
    def __init__(self, source: Source, tokenizer: Tokenizer, progress: Callable[[int], None] | None) -> None:
        self._source, self._tokenizer, self._progress = source, tokenizer, progress
        self._dtype = "<u1" if tokenizer.size <= 1 << 8 else "<u2" if tokenizer.size <= 1 << 16 else "<u4"
        self._separator = tokenizer.special_ids.get("eos")
        self._content = hashlib.sha256()
        self._counts, self._letters = Counter[str](), np.zeros(128, dtype=np.int64)
        self._written = self._documents = self._highest = 0

    def write(self, folder: Path) -> dict[str, Any]:
        bounds = [0]
        with (folder / "ids.bin").open("wb") as ids, (folder / "documents.bin").open("wb") as documents:
            for segment in self._source.segments:
                self._content.update(bytes([0xF8 + segment.part]))  # no UTF-8 text has these bytes
                self._write_segment(segment, ids, documents)
                bounds.append(self._documents)
        return {
            "dtype": self._dtype,
            "separator": self._separator,
            "bounds": bounds,
            "highest": self._highest,
            "content": self._content.hexdigest(),
            "notices": [[notice.code, notice.count, notice.message] for notice in self._notices()],
        }

    def _write_segment(self, segment: Segment, ids: BinaryIO, documents: BinaryIO) -> None:
        separator = np.array([] if self._separator is None else [self._separator], dtype=np.int32)
        start = None  # of the last document, which a later piece may continue
        for batch, texts in self._batches(segment):
            tokens = self._tokenizer.encode(texts, self._source.cleaner.alphabet)
            parts, edges = [separator[:0]], list[int]()
            for piece, own in zip(batch, np.split(tokens.ids, tokens.offsets[1:-1]), strict=True):
                if not piece.offset and start is not None:
                    edges += [start, self._written]
                    start = None
                if not len(own):
                    self._counts["empty-rows"] += not piece.offset
                    continue
                if start is None:
                    parts.append(separator)
                    start = self._written = self._written + len(separator)
                parts.append(own)
                self._written += len(own)
            ids.write(np.concatenate(parts).astype(self._dtype).tobytes())
            self._write_edges(edges, documents)
            self._highest = max(self._highest, int(tokens.ids.max(initial=0)))
        self._write_edges([] if start is None else [start, self._written], documents)

    def _write_edges(self, edges: list[int], documents: BinaryIO) -> None:
        documents.write(np.array(edges, dtype="<i8").tobytes())
        self._documents += len(edges) // 2

    def _batches(self, segment: Segment) -> Iterator[tuple[list[Piece], list[str]]]:
        """The pieces with the texts to encode. Hashes and counts them on the way."""
        is_text = self._source.cleaner.alphabet == "text"
        shared = 0 if is_text else (self._tokenizer.word_length or 1) - 1  # by overlapping k-mers
        counted, tail = set[str](), ""
        for batch, notices in segment.cleaned(self._source.cleaner):
            texts, continues = [piece.text for piece in batch], bool(batch[0].offset)
            counted = counted if continues else set()
            self._counts.update({notice.code: notice.count for notice in notices if notice.code not in counted})
            counted.update(notice.code for notice in notices)
            self._content.update(b"".join(b"\xff" * (not p.offset) + p.text.encode() for p in batch if p.text))
            if not is_text and notices:
                self._letters += np.bincount(np.frombuffer("".join(texts).encode(), dtype=np.uint8), minlength=128)
            if self._progress and segment.part == 0:
                self._progress(sum(map(len, texts)))
            texts[0] = tail * continues + texts[0]
            tail = texts[-1][-shared:] if shared else ""
            yield batch, texts

    def _notices(self) -> list[Notice]:
        nucleic = alphabets.is_nucleic(self._source.cleaner.alphabet)
        rare = alphabets.AMBIGUOUS_BASES if nucleic else alphabets.RARE_RESIDUES.replace("*", "")
        letters = {letter: int(self._letters[ord(letter)]) for letter in rare if self._letters[ord(letter)]}
        notices = []
        for code, count in sorted((+self._counts).items()):
            words = {"sequences": plural(count, "sequence"), "rows": plural(count, "row"), "letters": listing(letters)}
            notices.append(Notice(code, count, _MESSAGES[code].format(**words, total=sum(letters.values()))))
        return notices
