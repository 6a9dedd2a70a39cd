"""Take a table through a saved model: clean, tokenize, run and decode, all as in training."""

from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from seqtune import checks
from seqtune.console import Console
from seqtune.data import alphabets
from seqtune.data.alphabets import Cleaner
from seqtune.data.columns import input_names
from seqtune.data.labels import Target
from seqtune.data.table import Rows, Table
from seqtune.data.windows import EncodedRows, encode_rows
from seqtune.data.writers import Columns
from seqtune.dataset import clean_inputs, missing_labels, refuse_empty
from seqtune.errors import UserError, listing, plural, quote
from seqtune.hub import find_model
from seqtune.infer import saved
from seqtune.infer.forward import evaluate_rows, forward_rows
from seqtune.metrics import Scores
from seqtune.model.backbones import Backbone, load_backbone
from seqtune.model.network import Network, pool_rows
from seqtune.notices import Notice
from seqtune.recipe import RuntimeSettings
from seqtune.runtime.device import Runtime, choose_runtime
from seqtune.runtime.random import seeded
from seqtune.tasks import make_task


class Predictor:
    """What `Model` and the commands share. Weights load on first use, so bad input is refused before that."""

    def __init__(self, name: str, settings: RuntimeSettings, trust_remote_code: bool, console: Console) -> None:
        self.files = find_model(name)
        self.files.require_trust(trust_remote_code)
        self.card = saved.read_card(self.files)
        self.tokenizer = saved.load_tokenizer(self.files, trust_remote_code)
        self._settings, self._trust_remote_code, self.console = settings, trust_remote_code, console

    @property
    def trained(self) -> saved.Card:
        if self.card is None:
            problem = f"{quote(self.files.name, 200)} was not trained by seqtune, so it has nothing to predict."
            raise UserError(problem, "Name a run folder. To make one from this model, pass it to train as --model.")
        return self.card

    @cached_property
    def backbone(self) -> Backbone:
        with seeded(torch.device("cpu"), "load"):  # building modules would draw from the caller's stream
            return load_backbone(self.files, None, self._trust_remote_code).eval()

    @cached_property
    def runtime(self) -> Runtime:
        runtime = choose_runtime(self._settings, self.backbone.width, self.backbone.depth, training=False)
        self.backbone.to(runtime.device)
        return runtime

    @cached_property
    def network(self) -> Network:
        with seeded(torch.device("cpu"), "load"):
            return saved.load_network(self.files, self.trained, self.backbone).to(self.runtime.device).eval()

    def load_weights(self) -> None:
        _ = self.network if self.card else self.runtime

    def predict(self, table: Table, inputs: list[str], notices: list[Notice]) -> tuple[np.ndarray, np.ndarray]:
        """Outputs for the rows that have input, and which rows those are."""
        card = self.trained
        cleaned = self._clean(table, input_names(table, inputs, card.inputs, card.labels.targets, notices), notices)
        filled = np.array([all(cells) for cells in zip(*cleaned, strict=True)], dtype=bool)
        if empty := int((~filled).sum()):
            first = table.where(int(filled.argmin()))
            message = f"No prediction is made for {plural(empty, 'row')} with no input; the first is {first}."
            notices.append(Notice("empty-input", empty, message))
        rows = np.flatnonzero(filled)
        if not len(rows):
            return np.zeros((0, card.labels.width)), filled
        encoded, network = self._encode(cleaned, rows, card.pooling, notices), self.network
        with self.console.counting("Predicting", len(rows)) as advance:
            outputs = forward_rows(network, encoded, rows, self.runtime, advance)
        if not outputs.isfinite().all():
            raise self._not_finite()
        return make_task(card.task, card.labels).predictions(outputs), filled

    def predict_columns(self, table: Table, inputs: list[str], notices: list[Notice]) -> Columns:
        """The input's columns, then the predictions."""
        outputs, filled = self.predict(table, inputs, notices)
        added = {name: _spread(values, filled) for name, values in self.trained.labels.columns(outputs).items()}
        kept: dict[str, list[Any]] = {}
        renamed = {}
        for name, cells in zip(table.names, table.columns, strict=True):
            new = name
            while new in added or new in kept or (new != name and new in table.names):
                new = f"input_{new}"
            kept[new] = cells
            renamed.update({name: new} if new != name else {})
        if renamed:
            message = (
                f"The input's {listing(renamed)} is written as {listing(renamed.values())}, since the name is taken."
            )
            notices.append(Notice("column-renamed", len(renamed), message))
        return kept | added

    def evaluate(
        self, table: Table, inputs: list[str], targets: list[str], notices: list[Notice]
    ) -> tuple[Scores, int]:
        """Scores, and the number of labelled rows behind them."""
        card = self.trained
        names = targets or card.labels.targets
        if len(names) != len(card.labels.targets):
            problem = (
                f"The model predicts {listing(card.labels.targets)}, but --target names {plural(len(names), 'column')}."
            )
            raise UserError(problem, "Name one column for each target, in that order.")
        labels = card.labels.encode([Target(name, table.text(name), table.where) for name in names], notices)
        rows = np.flatnonzero(~np.isnan(labels).all(axis=1))
        if not len(rows):
            raise UserError(
                f"no row has a label in {listing(names)}.", "For unlabelled data, use predict.", table.source
            )
        notices += missing_labels(labels, table.where)
        columns = input_names(table, inputs, card.inputs, [table.find(name) for name in names], notices)
        cleaned = self._clean(table, columns, notices)
        refuse_empty(cleaned, columns, Rows([table]))
        return self.score(self._encode(cleaned, rows, card.pooling, notices), labels, rows)[1], len(rows)

    def score(self, encoded: EncodedRows, labels: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, Scores]:
        network, task = self.network, make_task(self.trained.task, self.trained.labels)
        with self.console.counting("Scoring", len(rows)) as advance:
            result = evaluate_rows(network, task, encoded, labels, rows, self.runtime, advance)
        if result.scores is None:
            raise self._not_finite()
        return result.predictions, result.scores

    def embed(self, table: Table, inputs: list[str], pooling: str, notices: list[Notice]) -> np.ndarray:
        if pooling not in ("mean", "first"):
            raise UserError(f"pool is {quote(pooling)}.", 'Use "mean" or "first".')
        # In a list, a row of two is a pair. In a file with no header, the second column may be a label.
        is_list = table.header is None and not table.named
        usual = table.names[:2] if is_list else self.card.inputs if self.card else ["sequence"]
        names = input_names(table, inputs, inputs or usual, [], notices)
        cleaned = self._clean(table, names, notices)
        refuse_empty(cleaned, names, Rows([table]))
        rows = np.arange(len(table))
        encoded = self._encode(cleaned, rows, pooling, notices)
        pool = partial(pool_rows, self.backbone, pooling=pooling, with_specials=False)
        with self.console.counting("Embedding", len(rows)) as advance:
            return forward_rows(pool, encoded, rows, self.runtime, advance).numpy()

    @cached_property
    def _cleaner(self) -> Cleaner:
        return self.card.cleaner if self.card else Cleaner(self.tokenizer.alphabet)

    def _clean(self, table: Table, names: list[str], notices: list[Notice]) -> list[list[str]]:
        notices += table.notices
        cleaned = clean_inputs(self._cleaner, [table.text(name) for name in names], Rows([table]), notices)
        if (
            self._cleaner.alphabet == "protein"
            and not self._cleaner.resembles_dna
            and alphabets.is_clearly_nucleic(cleaned[0])
        ):
            raise UserError(
                "this looks like DNA or RNA, but the model reads protein.", "Translate it first.", table.source
            )
        return cleaned

    def _encode(self, cleaned: list[list[str]], rows: np.ndarray, pooling: str, notices: list[Notice]) -> EncodedRows:
        max_length, long = (self.card.max_length, self.card.long) if self.card else (self.files.length_limit, "window")
        alphabet = self._cleaner.alphabet
        encoded = encode_rows(self.tokenizer, cleaned, alphabet, max_length, long, pooling)
        checks.refuse_foreign_tokens(encoded, self.files)
        notices += checks.unknown_tokens(encoded, self.tokenizer, alphabet) + encoded.notices(rows)
        return encoded

    def _not_finite(self) -> UserError:
        fix = "Try --precision fp32. If that does not help, its weights are damaged."
        return UserError(f"The model's outputs are not finite in {self.runtime.precision}.", fix)


def _spread(values: list[Any], filled: np.ndarray) -> list[Any]:
    """A value for each filled row, and None for the others."""
    remaining = iter(values)
    return [next(remaining) if present else None for present in filled]
