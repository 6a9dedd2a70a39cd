"""Run an export beside the model that it came from."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from seqtune import seeds, splits
from seqtune.data.columns import input_names
from seqtune.data.examples import PositionRows
from seqtune.data.labels import Target
from seqtune.data.labels.positions import Positions, count_positions
from seqtune.data.stretch import Stretch
from seqtune.data.table import Table
from seqtune.dataset import load_dataset
from seqtune.errors import UserError, listing, plural
from seqtune.infer import letters
from seqtune.infer.answers import Answers
from seqtune.infer.export.building import POOLED
from seqtune.infer.export.tokenizing import takes_kmers
from seqtune.infer.predictor import Predictor
from seqtune.metrics import Scores
from seqtune.model.batch import PackedBatch
from seqtune.notices import Notice
from seqtune.recipe import read_recipe
from seqtune.runs import RunFolder
from seqtune.verdict.scoring import Predictions

# From the tokenizer's arrays to the model's first output.
Forward = Callable[[dict[str, np.ndarray]], np.ndarray]

_PROBE_LENGTHS = (1, 2, 7, 24, 61, 150, 600)
_BATCH_ROWS, _MOST_SCORED_ROWS = 16, 2000
_TOLERANCE, _REFUSAL = 1e-4, 1e-2


@dataclass(frozen=True)
class Exported:
    """An export as its user has it: Transformers' tokenizer, and a way to run the model."""

    source: Predictor
    tokenizer: Any
    forward: Forward

    def values(self, inputs: list[list[str]], batch_rows: int = _BATCH_ROWS) -> list[np.ndarray]:
        """For each row: its values, those of each of its positions, or a language model's output for each token."""
        task, found = self.source.trained.task, {}
        order = np.argsort([len(text) for text in inputs[0]], kind="stable")
        for rows in np.array_split(order, -(-len(order) // batch_rows)):
            arrays = self.encode([[column[row] for row in rows] for column in inputs])
            outputs = torch.from_numpy(self.forward(arrays)).double()
            outputs = as_predictions(task, outputs)
            for row, output, mask in zip(rows, outputs.numpy(), arrays["attention_mask"], strict=True):
                found[row] = output if task in POOLED else output[: mask.sum()]
        if task != "tokens":
            return [found[row] for row in range(len(order))]
        positions = self.source.for_task(self.source.encode(inputs, order, "mean", []), inputs)
        assert isinstance(positions, PositionRows)
        return [found[row][positions.tokens(np.array([row]))] for row in range(len(order))]

    def encode(self, inputs: list[list[str]]) -> dict[str, np.ndarray]:
        if takes_kmers(self.source):
            inputs = [[self.source.tokenizer._spell(text, "dna") for text in column] for column in inputs]
        arrays = self.tokenizer(*inputs, padding=True, return_tensors="np")
        return {name: array.astype(np.int64) for name, array in arrays.items()}


def as_predictions(task: str, logits: torch.Tensor) -> torch.Tensor:
    return (
        logits.sigmoid()
        if task == "multilabel"
        else logits.softmax(-1)
        if task in ("classification", "tokens")
        else logits
    )


def probes(source: Predictor) -> list[list[str]]:
    """Made-up rows of many lengths that the export can read."""
    card, random = source.trained, seeds.generator("export probes")
    alphabet, limit, parent = card.cleaner.alphabet, card.recipe.data.max_length or 0, card.recipe.model.parent
    choices, stretch = list(letters.substitutes(alphabet)), Stretch.of(card.recipe)

    def made_up(length: int) -> str:
        if alphabet != "text":
            return "".join(random.choice(choices, length))
        return (
            source.tokenizer.decode([random.choice(source.tokenizer.ordinary_ids, length).tolist()])[0].strip() or "a"
        )

    def mutant(text: str) -> str:
        place = int(random.integers(stretch.start, stretch.end) if stretch else random.integers(len(text)))
        return text[:place] + random.choice(choices) + text[place + 1 :]

    lengths = [*_PROBE_LENGTHS, *(max(1, min(limit - 2, 1024) // share) for share in (1, 3))]
    pooling = card.recipe.model.pooling
    first = [mutant(parent) if parent and pooling in ("variable", "mutated") else made_up(length) for length in lengths]
    second = [
        mutant(text) if pooling == "difference" else made_up(length)
        for text, length in zip(first, lengths, strict=True)
    ]
    inputs = [first, second][: len(card.inputs) if card.labels else 1]
    return [[column[row] for row in readable(source, inputs)] for column in inputs]


def readable(source: Predictor, inputs: list[list[str]]) -> np.ndarray:
    """The rows that fit one window, and that need no alignment to a parent."""
    encoded = source.encode(inputs, np.zeros(0, dtype=np.int64), str(source.trained.recipe.model.pooling), [])
    fits = (np.stack([tokens.lengths for tokens in encoded.inputs], axis=1) == encoded.kept).all(axis=1)
    if (parent := getattr(source.network, "parent", None)) is not None:
        fits &= encoded.lengths == len(parent.tokens)
    if stretch := Stretch.of(source.recipe):
        fits &= np.array([len(text) for text in inputs[0]]) == len(stretch.parent)
    return np.flatnonzero(fits)


def difference(exported: Exported, inputs: list[list[str]]) -> float:
    """The largest, over rows that are run both alone and in a padded batch."""
    expected = _own_values(exported.source, inputs)
    found = [exported.values(inputs, rows) for rows in (1, _BATCH_ROWS)]
    pairs = [pair for each in found for pair in zip(each, expected, strict=True)]
    if any(theirs.shape != ours.shape for theirs, ours in pairs):
        return np.inf
    return float(np.max([np.abs(theirs - ours).max() for theirs, ours in pairs]))


def verify(exported: Exported, notices: list[Notice]) -> float:
    """Single precision holds seven digits, so the tolerance grows with outputs that are larger than 1."""
    inputs = probes(exported.source)
    largest = difference(exported, inputs)
    size = max(1.0, *(np.abs(row).max() for row in _own_values(exported.source, inputs)))
    if not largest <= _REFUSAL * size:
        problem = f"The export does not reproduce the model: outputs differ by up to {largest:.2g}, so none is written."
        raise UserError(problem, "seqtune cannot export this kind of model in this format.")
    if largest > _TOLERANCE * size:
        notices.append(
            Notice("export-differs", 1, f"The export's outputs differ from seqtune's by up to {largest:.2g}.")
        )
    return largest


def _own_values(source: Predictor, inputs: list[list[str]]) -> list[np.ndarray]:
    task, rows = source.trained.task, np.arange(len(inputs[0]))
    if task in (*POOLED, "tokens"):
        return list(Answers(source.trained, source.outputs(inputs, rows, [])).values)
    batch = PackedBatch.from_pack(source.encode(inputs, rows, "mean", []).pack(rows), source.runtime.device)
    with torch.no_grad():
        if task == "seq2seq":  # any tokens will do for the decoder
            outputs = source.backbone.target_logits(batch, batch)
        else:
            outputs = source.backbone(batch) if task == "electra" else source.backbone.token_logits(batch)
    return np.split(outputs.numpy(), batch.offsets[1:-1])


@dataclass(frozen=True)
class Labelled:
    """Rows on which to compare the scores of two exports."""

    name: str
    inputs: list[list[str]]
    truth: np.ndarray

    @classmethod
    def of_table(cls, source: Predictor, table: Table, notices: list[Notice]) -> "Labelled":
        card = source.trained
        inputs = source.clean(table, input_names(table, [], card.inputs, card.targets, notices), notices)
        targets = [Target(name, table.text(name), table.where) for name in card.targets]
        return cls._of(
            source, table.source, inputs, targets, np.flatnonzero(source.filled(table, inputs, notices)), None, notices
        )

    @classmethod
    def of_run(cls, source: Predictor, run: Path, notices: list[Notice]) -> "Labelled":
        """The validation rows, which may be used for a decision, or else the test rows."""
        try:
            dataset = load_dataset(read_recipe(run / "recipe.yaml"), {}, RunFolder(run).saved_split())
            part = splits.VALID if len(dataset.rows(splits.VALID)) else splits.TEST
        except (UserError, IndexError, ValueError) as error:
            reason = str(error).splitlines()[0].rstrip(".")
            problem = f"--int8 reports its cost on labelled rows, and the run's own cannot be read again ({reason})."
            raise UserError(problem, "Name a labelled file with --data.") from None
        truth = dataset.positions.truth(np.arange(len(dataset.labels))) if dataset.positions else None
        return cls._of(source, splits.NAMES[part], dataset.inputs, dataset.targets, dataset.rows(part), truth, notices)

    @classmethod
    def _of(
        cls,
        source: Predictor,
        name: str,
        inputs: list[list[str]],
        targets: list[Target],
        rows: np.ndarray,
        truth: np.ndarray | None,
        notices: list[Notice],
    ) -> "Labelled":
        labels = source.trained.labels
        assert labels
        encoded = labels.encode(targets, [])
        if truth is None and isinstance(labels, Positions):
            lengths = count_positions(inputs[0], source.trained.cleaner.alphabet)
            truth = labels.align(targets[0], lengths, None, notices).truth(np.arange(len(encoded)))
        rows = rows[~np.isnan(encoded[rows]).all(axis=1)]
        kept = rows[readable(source, [[column[row] for row in rows] for column in inputs])] if len(rows) else rows
        if not len(kept):
            problem = f"--int8 is scored on rows that have {listing(labels.targets)} and fit one window, but none do."
            raise UserError(problem, "Name a labelled file with --data.")
        kept = np.sort(seeds.generator("int8 rows").permutation(kept)[:_MOST_SCORED_ROWS])
        if len(kept) < len(rows):
            message = (
                f"The cost of int8 is measured on {len(kept):,} of {plural(len(rows), 'labelled row')}: at most "
                f"{_MOST_SCORED_ROWS:,}, and only those that the export can read."
            )
            notices.append(Notice("int8-sampled", len(rows) - len(kept), message))
        return cls(
            name, [[column[row] for row in kept] for column in inputs], (encoded if truth is None else truth)[kept]
        )

    def scores(self, exported: Exported) -> Scores:
        card, rows = exported.source.trained, exported.values(self.inputs)
        assert card.labels
        values = letters.ragged(rows) if card.task == "tokens" else np.stack(rows)
        decisions = card.calibration.decisions(values) if card.calibration else None
        return Predictions.of(card.task, card.labels, self.truth, values, None, decisions).scores()
