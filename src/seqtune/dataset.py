"""Read a recipe's files into cleaned sequences, encoded labels and a split."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from seqtune import splits
from seqtune.data import alphabets, parallel
from seqtune.data.alphabets import Cleaner
from seqtune.data.columns import USUAL_TARGETS, guess_input, guess_target
from seqtune.data.labels import Labels, Target, guess_task, label_kind
from seqtune.data.labels.classes import Classes
from seqtune.data.labels.positions import PositionLabels, Positions, count_positions
from seqtune.data.readers import Hints, limits, read_table
from seqtune.data.table import Rows, Table
from seqtune.errors import UserError, listing, plural, quote
from seqtune.notices import Notice
from seqtune.recipe import Alphabet, DataSettings, Recipe
from seqtune.splits import UNLABELLED


@dataclass(frozen=True)
class Dataset:
    """Every row of the user's files, in order. A row with no label has the split UNLABELLED and is never used."""

    recipe: Recipe  # with what was worked out from the data filled in
    cleaner: Cleaner
    label_map: Labels
    ids: list[str]
    inputs: list[list[str]]  # one column, or two for pairs
    labels: np.ndarray
    targets: list[Target]  # as the user wrote them
    file_of_row: np.ndarray  # counting the training files first
    assignment: splits.Split
    notices: list[Notice]
    source: Rows = field(default_factory=Rows)  # every column of the files
    positions: PositionLabels | None = None  # for the tokens task: each row's label ids and mask

    @property
    def split(self) -> np.ndarray:
        return self.assignment.parts

    @property
    def groups(self) -> np.ndarray:
        return self.assignment.groups

    def rows(self, part: int) -> np.ndarray:
        return np.flatnonzero(self.split == part)

    def counts(self) -> dict[str, int]:
        return {name: len(self.rows(part)) for part, name in enumerate(splits.NAMES)}

    def fingerprint(self) -> str:
        """A hash of the cleaned inputs, labels and split. File names and formats do not enter it."""
        classes = self.label_map.names if self.label_map.names != self.label_map.targets else None
        digest = hashlib.sha256(json.dumps([self.inputs, classes]).encode())
        digest.update(self.labels.astype("<f8").tobytes() + self.split.astype("i1").tobytes())
        if self.positions:
            digest.update(self.positions.mask.tobytes())
        return digest.hexdigest()


def load_dataset(
    recipe: Recipe, in_memory: Mapping[str, Table], saved_split: tuple[np.ndarray, np.ndarray] | None = None
) -> Dataset:
    """`in_memory` holds tables that stand in for the files of train, valid or test."""
    data = recipe.data
    parts = {name: read_part(data, name, in_memory) for name in splits.NAMES}
    if not parts["train"]:
        raise UserError("There is no data to train on.", "Name a file: seqtune train data.csv --target y")
    tables, notices = [table for part in parts.values() for table in part], list[Notice]()
    data, task = _find_targets(data, recipe.task, tables, notices)
    data = name_columns(data, tables[0])
    how, _, split_column = data.split.partition(":")
    for table in parts["train"] if how == "column" else ():
        notices += parallel.apply_validation_flag(table, split_column)
    if len({table.header for table in tables} - {None}) == 1:
        data = data.model_copy(update={"header": next(t.header for t in tables if t.header is not None)})
    rows = Rows(tables)

    raw = [input_cells(rows, name) for name in data.inputs]
    cleaner = Cleaner.fit(data.alphabet or detect_alphabet(raw, data.inputs), raw)
    inputs = clean_inputs(cleaner, raw, rows, notices)

    targets = [Target(name, rows.text(name), rows.where) for name in data.targets]
    notices += [notice for table in tables for notice in table.notices]
    task = task or guess_task(targets, inputs, cleaner.alphabet)
    _refuse_misfits(data, task)
    kind = label_kind(task)
    labelled = kind.labelled(targets)
    if task == "seq2seq":
        labelled &= _with_input(inputs, rows, notices)
    else:
        refuse_empty(inputs, data.inputs, rows)
    given = np.repeat(range(len(parts)), [sum(map(len, part)) for part in parts.values()])
    given[~labelled] = UNLABELLED
    request = splits.Request(
        recipe.seed, data, parts, inputs, cleaner.alphabet, given, kind.strata(targets), saved_split
    )
    assignment = splits.assign(request)
    split = assignment.parts
    if not (split == splits.TRAIN).any():
        problem = f"no training row has a label in {listing(data.targets)}."
        raise UserError(problem, "Check --target and the split.", tables[0].source)
    label_map = kind.fit(targets, np.flatnonzero(split == splits.TRAIN))
    if isinstance(label_map, Classes) and data.positive_class is not None:
        label_map = label_map.with_positive(data.positive_class)
    labels, positions = label_map.encode(targets, notices), None
    if isinstance(label_map, Positions):
        mask = Target(parallel.MASK, rows.text(parallel.MASK), rows.where) if data.mask else None
        positions = label_map.align(targets[0], count_positions(inputs[0], cleaner.alphabet), mask, notices)
    if data.reference and not any(table.is_bed for table in tables):
        notices.append(Notice("no-effect", 1, "data.reference (--reference) is only for BED files."))

    ids = row_ids(rows, data.id, notices)
    notices += missing_labels(labels, rows.where) + splits.audit(assignment, labels)
    notices += assignment.notices
    data = data.model_copy(update={"alphabet": cleaner.alphabet})
    recipe = recipe.model_copy(update={"task": task, "data": data})
    file_of_row = np.repeat(range(len(tables)), list(map(len, tables)))
    return Dataset(
        recipe, cleaner, label_map, ids, inputs, labels, targets, file_of_row, assignment, notices, rows, positions
    )


def input_cells(rows: Rows, name: str) -> list[str]:
    """An input column. FASTA and BED have only one, whatever the tables beside them call theirs."""
    return list(
        chain.from_iterable(table.text("sequence" if table.has_own_sequence else name) for table in rows.tables)
    )


def clean_inputs(cleaner: Cleaner, columns: Sequence[list[str]], rows: Rows, notices: list[Notice]) -> list[list[str]]:
    size = len(rows)
    cells = list(chain.from_iterable(columns))
    if (longest := max(map(len, cells), default=0)) > limits.SEQUENCE:
        raise limits.too_long(longest, rows.where(list(map(len, cells)).index(longest) % size))
    cleaned, found = cleaner.clean(cells, lambda row: rows.where(row % size))
    notices += found
    return [cleaned[place * size : (place + 1) * size] for place in range(len(columns))]


def refuse_empty(inputs: Sequence[list[str]], names: Sequence[str], rows: Rows) -> None:
    for name, column in zip(names, inputs, strict=True):
        if empty := column.count(""):
            problem = f"the input {quote(name)} is empty ({plural(empty, 'such row')})."
            raise UserError(problem, "Fill in the sequence, or remove the row.", rows.where(column.index("")))


def _with_input(inputs: Sequence[list[str]], rows: Rows, notices: list[Notice]) -> np.ndarray:
    filled = np.all([list(map(bool, column)) for column in inputs], axis=0)
    if empty := int((~filled).sum()):
        message = (
            f"The input is empty in {plural(empty, 'row')}; the first is at {rows.where(int(filled.argmin()))}. "
            "They are left out of training and scores."
        )
        notices.append(Notice("empty-input", empty, message))
    return filled


def missing_labels(labels: np.ndarray, where: Callable[[int], str]) -> list[Notice]:
    missing = np.isnan(labels)
    affected, unused = missing.any(axis=1), int(missing.all(axis=1).sum())
    count = int(affected.sum())
    if not count:
        return []
    message = f"A label is missing in {plural(count, 'row')}; the first is at {where(int(affected.argmax()))}. "
    message += "They are" if unused == count else f"Rows use the labels that they have; {unused:,} have none and are"
    return [Notice("missing-target", count, f"{message} left out of training and scores.")]


def row_ids(rows: Rows, column: str | None, notices: list[Notice]) -> list[str]:
    """The named column, or FASTA's ids, or else each row's number."""
    if not column and not all(table.is_fasta for table in rows.tables):
        return list(map(str, range(1, len(rows) + 1)))
    ids = rows.text(column or "id")
    first: dict[str, int] = {}
    if repeats := [row for row, name in enumerate(ids) if first.setdefault(name, row) != row]:
        name = ids[repeats[0]]
        message = (
            f"An id is used again in {plural(len(repeats), 'row')}, and all are kept. The first is {quote(name)}, "
            f"at {rows.where(first[name])} and {rows.where(repeats[0])}."
        )
        notices.append(Notice("duplicate-ids", len(repeats), message))
    return ids


def read_part(data: DataSettings, part: str, in_memory: Mapping[str, Table]) -> list[Table]:
    if part in in_memory:
        return [in_memory[part]]
    named = [*data.inputs, *data.targets, data.id or "", data.split.partition(":")[2]]
    named += () if data.targets else ("in", "out", *USUAL_TARGETS)
    hints = Hints(data.header, list(filter(None, named)), reference=data.reference)
    return [read_table(path, hints) for path in getattr(data, part)]


def _find_targets(
    data: DataSettings, task: str | None, tables: list[Table], notices: list[Notice]
) -> tuple[DataSettings, str | None]:
    """Join any files of labels to the tables. Returns settings that name a target, and the task if it follows."""
    if data.labels:
        if data.targets not in ((), (parallel.LABELS,)):
            raise UserError("Both --labels and --target say what to predict.", "Leave out one of them.")
        data = data.model_copy(update={"targets": (parallel.LABELS,)})
    for path, column in ((data.labels, parallel.LABELS), (data.mask, parallel.MASK)):
        if path:
            notices += parallel.attach(tables, path, column, data.id)
            task = task or "tokens"
    for table in tables:
        parallel.expose_set(table)
    if not data.targets:
        target, task = guess_target(tables[0], task)
        data = data.model_copy(update={"targets": (target,), "inputs": data.inputs or ("in",) * (target == "out")})
        message = f"The target is taken from {quote(target)}. To change it, add --target."
        notices.append(Notice("target-guessed", 1, message))
    return data, task or ("classification" if data.positive_class is not None else None)


def _refuse_misfits(data: DataSettings, task: str) -> None:
    for key, wanted in (("labels", "tokens"), ("mask", "tokens"), ("positive_class", "classification")):
        if getattr(data, key) is not None and task != wanted:
            raise UserError(f"data.{key} is for the task {wanted}, not {task}.", "Leave it out, or change --task.")
    if task == "tokens" and len(data.inputs) > 1:
        raise UserError("The tokens task labels one input, not a pair.", "Name one --input.")


def name_columns(data: DataSettings, table: Table) -> DataSettings:
    """Replace column numbers and loose spellings by the first table's names, and guess the input."""
    targets = tuple(map(table.find, data.targets))
    id_column = data.id and table.find(data.id)
    how, _, by = data.split.partition(":")
    by = by and table.find(by)
    taken = [*targets, id_column or "", by if how == "column" else "", parallel.MASK if data.mask else ""]
    inputs = tuple(map(table.find, data.inputs)) or (guess_input(table, taken, unlikely=by),)
    if table.has_own_sequence and inputs != ("sequence",):
        raise UserError("a FASTA or BED file's only input is its sequence.", "Leave out --input.", table.source)
    if twice := [name for name in targets if (*inputs, *targets).count(name) > 1]:
        problem = f"column {quote(twice[0])} is named twice among the inputs and targets."
        raise UserError(problem, "Name each column once.", table.source)
    split = f"{how}:{by}" if by else how
    return data.model_copy(update={"inputs": inputs, "targets": targets, "id": id_column, "split": split})


def detect_alphabet(columns: Sequence[list[str]], names: Sequence[str]) -> Alphabet:
    found = [alphabets.detect(column) for column in columns]
    if len(set(map(alphabets.family, found))) > 1:
        kinds = " and ".join(f"{quote(n)} like {alphabets.NAMES[a]}" for n, a in zip(names, found, strict=True))
        raise UserError(
            f"One model reads both halves of a pair, but they look unlike: {kinds}.", "Choose with --alphabet."
        )
    return found[0]
