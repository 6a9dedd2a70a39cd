"""Work out from samples what a corpus is, before any of it is tokenized."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from seqtune.data import alphabets
from seqtune.data.alphabets import Cleaner
from seqtune.data.columns import guess_input
from seqtune.data.corpus.files import PIECE, CorpusFile, Piece
from seqtune.data.readers import Hints
from seqtune.data.table import Table
from seqtune.errors import UserError
from seqtune.notices import Notice
from seqtune.recipe import DataSettings, Recipe

PARTS = ("train", "valid", "test")

_SAMPLE_PIECES, _SAMPLE_LETTERS = 2000, 1_000_000


@dataclass(frozen=True)
class Segment:
    """What one file gives to one of training, validation and test."""

    file: CorpusFile
    part: int
    column: str
    split_column: str = ""

    def pieces(self) -> Iterator[Piece]:
        return self.file.pieces(self.column, self.split_column, self.part)

    def cleaned(self, cleaner: Cleaner) -> Iterator[tuple[list[Piece], list[Notice]]]:
        """In batches. A piece that continues a document is a batch by itself, and so is the piece before it."""
        batch, size = list[Piece](), 0
        for piece in self.pieces():
            if piece.offset and len(batch) > 1:
                yield self._clean(batch[:-1], cleaner)
                batch = batch[-1:]
            if batch and (piece.offset or batch[0].offset or size >= PIECE):
                yield self._clean(batch, cleaner)
                batch, size = [], 0
            batch.append(piece)
            size += len(piece.text) + 1
        if batch:
            yield self._clean(batch, cleaner)

    def _clean(self, batch: list[Piece], cleaner: Cleaner) -> tuple[list[Piece], list[Notice]]:
        texts, notices = cleaner.clean([piece.text for piece in batch], lambda row: self.file.where(batch[row]))
        return [Piece(text, piece.line, piece.offset) for text, piece in zip(texts, batch, strict=True)], notices


@dataclass(frozen=True)
class Source:
    recipe: Recipe  # with what was worked out from the data filled in
    cleaner: Cleaner
    letters: int  # in the training files, roughly
    segments: list[Segment]  # training first, one for each file; then validation; then test

    def training_texts(self) -> Iterator[str]:
        """Cleaned, with long documents in pieces."""
        for segment in self.segments:
            if segment.part == 0:
                yield from (piece.text for batch, _ in segment.cleaned(self.cleaner) for piece in batch if piece.text)


def survey(recipe: Recipe, in_memory: Mapping[str, Table]) -> Source:
    """`in_memory` holds tables that stand in for the files of train, valid or test."""
    data = recipe.data
    _refuse_unsuited(data)
    split_column = data.split.partition(":")[2]
    hints = Hints(data.header, [*data.inputs, *filter(None, [split_column])], reference=data.reference)
    files = [
        [CorpusFile.of_table(in_memory[name])]
        if name in in_memory
        else [CorpusFile.open(path, hints) for path in getattr(data, name)]
        for name in PARTS
    ]
    if not files[0]:
        raise UserError("There is no data to train on.", "Name a file: seqtune train corpus.txt --task mlm")
    if split_column and (plain := next((file for file in files[0] if file.first_rows is None), None)):
        raise UserError(f"--split {data.split} needs a table.", "Name the splits with --valid and --test.", plain.path)
    column = _input_column(data, [file for part in files for file in part], split_column)
    segments = []
    for part, own in enumerate(files):
        if split_column:
            segments += [Segment(file, part, column, split_column) for file in files[0]]
        if part or not split_column:
            segments += [Segment(file, part, column) for file in own]

    cells = [cell for segment in segments[: len(files[0])] for cell in _sample(segment, len(files[0]))]
    if not cells:
        fix = "Check --input and the split." if column else "Check that it was written or copied in full."
        raise UserError("there is no text or sequence to train on.", fix, files[0][0].path)
    cleaner = Cleaner.fit(data.alphabet or alphabets.detect(cells), [cells])
    is_text = cleaner.alphabet == "text"
    chosen = {
        "data.alphabet": cleaner.alphabet,
        "data.inputs": [column or ("text" if is_text else "sequence")],
        "data.blocks": data.blocks or ("join" if is_text and data.long != "truncate" else "lines"),
    }
    return Source(recipe.replace(chosen), cleaner, sum(file.characters(column) for file in files[0]), segments)


def _refuse_unsuited(data: DataSettings) -> None:
    if len(data.inputs) > 1:
        raise UserError("A corpus has one input column, not a pair.", "Give --input once.")
    if data.split.partition(":")[0] in ("group", "similarity", "position"):
        raise UserError(
            f"A corpus is read as a stream, so it cannot be split by {data.split}.",
            f"Make the split with `seqtune split FILE --split {data.split}`, then name its parts with --valid and "
            "--test, or its column with --split column:split.",
        )
    if data.folds:
        raise UserError("A corpus cannot be cross-validated.", "Leave out --folds.")


def _input_column(data: DataSettings, files: list[CorpusFile], split_column: str) -> str:
    """Empty where no file has columns."""
    table = next((file.first_rows for file in files if file.first_rows is not None), None)
    if table is None:
        if data.inputs and data.inputs[0].lower() not in ("1", "text", "sequence"):
            raise UserError("this file has no columns.", "Leave out --input.", files[0].path)
        return ""
    return (
        table.find(data.inputs[0]) if data.inputs else guess_input(table, [split_column and table.find(split_column)])
    )


def _sample(segment: Segment, files: int) -> list[str]:
    cells, size = [], 0
    for piece in segment.pieces():
        # A chromosome may begin with millions of N, which say nothing about the alphabet.
        if text := piece.text.strip("Nn") if len(piece.text) > 1000 else piece.text:
            cells.append(text)
            size += len(text)
        if len(cells) * files >= _SAMPLE_PIECES or size * files >= _SAMPLE_LETTERS:
            break
    return cells
