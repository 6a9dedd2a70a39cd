"""A tokenized corpus as rows, each of them one block."""

import hashlib
from collections.abc import Callable
from dataclasses import asdict

import numpy as np

from seqtune.data import alphabets
from seqtune.data.corpus import blocks, cache
from seqtune.data.corpus.source import PARTS, Source
from seqtune.data.corpus.stream import Stream, tokenize
from seqtune.data.tokenize import Template, Tokenizer
from seqtune.data.windows import Pack
from seqtune.errors import UserError, listing, plural, quote
from seqtune.notices import Notice

_CUTS = {"join": "lines joined", "lines": "each line or record by itself", "windows": "overlapping windows"}


class Corpus:
    """Rows are numbered through training, then validation, then test."""

    def __init__(self, source: Source, template: Template, max_length: int, stream: Stream, cut: cache.Entry) -> None:
        self.source, self.template, self.max_length = source, template, max_length
        self._stream, self._facts = stream, cut.facts
        self._starts = cache.Mapped(cut.folder / "starts.bin", "<i8")
        self.lengths = self.sizes = cache.Mapped(cut.folder / "lengths.bin", "<i4")  # with the template's tokens
        self.file_rows = _ranges(cut.facts["file_ends"])
        # Of all rows, without special tokens, and counting once what windows share.
        self.tokens: int = cut.facts["tokens"]
        self.unknown: int = cut.facts["unknown"]
        added = [*np.concatenate(template.specials).tolist(), stream.separator or 0]
        self.highest_id: int = max(stream.entry.facts["highest"], *added)
        self.notices = self._notices(stream.entry.rebuilt or cut.rebuilt)

    def rows(self, part: int) -> range:
        return _ranges(self._facts["part_ends"])[part]

    def counts(self) -> dict[str, int]:
        return {name: len(self.rows(part)) for part, name in enumerate(PARTS)}

    def pack(self, rows: np.ndarray) -> Pack:
        before, after = self.template.specials
        lengths, starts = self.lengths[rows], self._starts[rows]
        inner = lengths - self.template.size
        pieces = [before[:0]]
        for start, length in zip(starts.tolist(), inner.tolist(), strict=True):
            pieces += [before, self._stream.ids[start : start + length], after]
        tokens = np.concatenate(pieces, dtype=np.int32)
        added = np.repeat(np.tile([True, False, True], len(lengths)), list(map(len, pieces[1:])))
        segments = np.full(len(tokens), self.template.input_segments[0])
        segments[added] = np.tile(np.concatenate(self.template.special_segments), len(lengths))
        return Pack(tokens, segments, added | (tokens == self._stream.separator), lengths, np.ones_like(lengths))

    def fingerprint(self) -> str:
        """A hash of the cleaned content and of the rows cut from it. File names and formats do not enter it."""
        parts = [self._stream.entry.facts["content"], self._facts["digest"], self._facts["part_ends"]]
        return hashlib.sha256(repr(parts).encode()).hexdigest()

    def length_summary(self) -> dict[str, str | int]:
        return {"unit": "tokens", **dict(zip(("min", "median", "max"), self._facts["lengths"], strict=True))}

    def describe(self) -> dict[str, str]:
        """What was understood, as named lines for people."""
        recipe, data = self.source.recipe, self.source.recipe.data
        how, _, column = data.split.partition(":")
        methods = [f"from column {quote(column)}"] * (how == "column")
        methods += ["as in the files"] * any(s.part and not s.split_column for s in self.source.segments)
        methods += ["stretches held out from all over"] * bool(self._facts["held_out"])
        alphabet = self.source.cleaner.alphabet
        documents = plural(self._stream.segments[-1].stop, "line" if alphabet == "text" else "sequence")
        counts = ", ".join(f"{count:,} {name}" for name, count in self.counts().items())
        return {
            "Input": f"{listing(data.inputs)}: {alphabets.NAMES[alphabet]}, {self.tokens:,} tokens in {documents}",
            "Task": f"{recipe.task} on blocks of up to {self.max_length:,} tokens ({_CUTS[str(data.blocks)]})",
            "Rows": f"{counts} ({'; '.join(methods) or 'nothing held out'})",
        }

    def _notices(self, rebuilt: bool) -> list[Notice]:
        facts, data = self._facts, self.source.recipe.data
        tables = {id(s.file): s.file.table for s in self.source.segments}.values()
        notices = [notice for table in tables if table is not None for notice in table.notices]
        notices += [Notice(*fields) for fields in self._stream.entry.facts["notices"]]
        if count := facts["truncated"]:
            message = f"The limit is {self.max_length:,} tokens, so {plural(count, 'longer row')} will be cut"
            notices.append(Notice("truncated", count, f"{message}, losing {plural(facts['lost'], 'token')}."))
        if count := facts["gaps"]:
            notices.append(
                Notice("gap-blocks", count, f"Left out for being almost wholly N: {plural(count, 'block')}.")
            )
        if data.split != "none" and not self.rows(1):
            message = "There are too few blocks for validation, so the last weights are kept. Lower --max-length."
            notices.append(Notice("no-validation", 1, message))
        if data.long == "truncate" and data.blocks == "join":
            notices.append(Notice("no-effect", 1, "Lines are joined into blocks, so --long truncate does nothing."))
        if rebuilt:
            notices.append(Notice("cache-rebuilt", 1, "The cached tokens were damaged, and have been made again."))
        return notices


def build(
    source: Source, tokenizer: Tokenizer, max_length: int, progress: Callable[[int], None] | None = None
) -> Corpus:
    """`progress` is told how many more of `source.letters` have been tokenized, unless the cache has them."""
    data, template = source.recipe.data, tokenizer.template(1)
    if (room := max_length - template.size) < 1:
        problem = f"A maximum length of {max_length} leaves no room beside the {template.size} special tokens."
        raise UserError(problem, "Raise --max-length.")
    stream = tokenize(source, tokenizer, progress)
    has_test = any(segment.part == 2 for segment in source.segments)
    layout = blocks.Layout(
        parts=[segment.part for segment in source.segments],
        join=data.blocks == "join",
        truncate=data.long == "truncate" and data.blocks != "join",
        room=room,
        stride=min(room, max(1, int(max_length * data.window_stride))) if data.blocks == "windows" else room,
        template_size=template.size,
        gap_ids=_gap_ids(tokenizer, source.cleaner.alphabet),
        unknown_id=tokenizer.unknown_id,
        hold_out=[] if data.split == "none" else [1] if has_test else [1, 2],
        keep_each_file=source.recipe.training.rounds > 1,
        seed=source.recipe.seed if data.split_seed is None else data.split_seed,
    )
    key = [stream.entry.folder.name, asdict(layout)]
    cut = cache.cached("blocks", key, lambda folder: blocks.write(folder, stream, layout))
    corpus = Corpus(source, template, max_length, stream, cut)
    for segment, documents in zip(source.segments, stream.segments, strict=True):
        if not documents and not segment.split_column:
            raise UserError(
                "there is no text or sequence in it.", "Check the file, or leave it out.", segment.file.path
            )
    if not corpus.rows(0):
        problem = "no block is left to train on: the sequences are N, or the tokenizer knows none of their letters."
        raise UserError(problem, "Check the file and the tokenizer.", source.segments[0].file.path)
    return corpus


def _gap_ids(tokenizer: Tokenizer, alphabet: str) -> list[int]:
    if not alphabets.is_nucleic(alphabet):
        return []
    return sorted(set(tokenizer.encode(["N" * length for length in range(1, 65)], alphabet).ids.tolist()))


def _ranges(ends: list[int]) -> list[range]:
    return list(map(range, [0, *ends], ends))
