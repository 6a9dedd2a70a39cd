"""Take a table through a saved model: clean, tokenize, run and decode, all as in training."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from seqtune import checks, defaults, splits
from seqtune.checks.models import generator_files
from seqtune.console import Console
from seqtune.data import alphabets, corpus
from seqtune.data.alphabets import Cleaner
from seqtune.data.columns import input_names
from seqtune.data.examples import Encoded, Examples, PositionRows, Translations
from seqtune.data.labels import Target
from seqtune.data.labels.positions import Positions
from seqtune.data.table import Rows, Table
from seqtune.data.vocabularies import open_tokenizer
from seqtune.data.windows import EncodedRows, encode_rows
from seqtune.data.writers import Columns
from seqtune.dataset import clean_inputs, missing_labels, refuse_empty
from seqtune.errors import UserError, listing, plural, quote
from seqtune.hub import find_model
from seqtune.infer import saved
from seqtune.infer.answers import Answers
from seqtune.infer.forward import Advance, Scorer, map_rows
from seqtune.metrics import Scores
from seqtune.model.backbones import Backbone, load_backbone
from seqtune.model.batch import PackedBatch
from seqtune.model.network import Network, pool_rows
from seqtune.notices import Notice
from seqtune.recipe import Recipe, RuntimeSettings
from seqtune.runtime.device import Runtime, choose_runtime
from seqtune.runtime.group import ALONE, Group
from seqtune.runtime.parallel import Parallel
from seqtune.runtime.random import seeded
from seqtune.tasks import Evaluation, Task, make_task
from seqtune.verdict.scoring import score


class Predictor:
    """What `Model` and the commands share. Weights load on first use, so bad input is refused before that."""

    def __init__(
        self,
        name: str,
        settings: RuntimeSettings,
        trust_remote_code: bool,
        console: Console,
        group: Group = ALONE,
        *,
        config: str | None = None,
        tokenizer: str | None = None,
    ) -> None:
        self.files = find_model(name, config)
        self.files.require_trust(trust_remote_code)
        saved.refuse_damaged(self.files)
        self.tokenizer = open_tokenizer(tokenizer) if tokenizer else saved.load_tokenizer(self.files, trust_remote_code)
        self.card = saved.read_card(self.files)
        self._settings, self._trust_remote_code, self.console, self._group = settings, trust_remote_code, console, group
        self.abandon: Callable[[], bool] = lambda: False
        self.generation: dict[str, Any] = {}  # in place of the model's own settings

    @property
    def trained(self) -> saved.Card:
        """A published model that writes text needs no training to be used."""
        card = self.card
        if card is None and self.files.kind != "encoder":
            task = "clm" if self.files.kind == "causal" else "seq2seq"
            settings = {"task": task, "data.max_length": self.files.length_limit, "data.inputs": ["in"]}
            recipe = Recipe.from_flat(settings | {"generation.max_tokens": defaults.CONTINUATION_TOKENS})
            card = saved.Card(recipe, Cleaner(self.tokenizer.alphabet), None)
        if card is None:
            problem = f"{quote(self.files.name, 200)} was not trained by seqtune, so it has nothing to predict."
            raise UserError(problem, "Name a run folder. To make one from this model, pass it to train as --model.")
        return card

    @cached_property
    def task(self) -> Task:
        return make_task(self.trained.recipe.replace(self.generation), self.trained.labels, self.tokenizer)

    @cached_property
    def network(self) -> Network:
        generator = generator_files(self.task.recipe, self.files, resuming=True)
        network = saved.build_network(self.task, self.files, generator, self._trust_remote_code, with_head=True)
        Parallel(network.eval(), network.blocks(), self._runtime_for(network.backbone), training=False)
        return network

    @cached_property
    def backbone(self) -> Backbone:
        if self.card:
            return self.network.backbone
        with seeded(torch.device("cpu"), "load"):  # building modules would draw from the caller's stream
            backbone = load_backbone(self.files, None, self._trust_remote_code).eval()
        return backbone.to(self._runtime_for(backbone).device)

    def _runtime_for(self, backbone: Backbone) -> Runtime:
        self.runtime = choose_runtime(self._settings, backbone.width, backbone.depth, training=False, group=self._group)
        return self.runtime

    def load_weights(self) -> None:
        _ = self.backbone

    def predict(self, table: Table, inputs: list[str], notices: list[Notice]) -> tuple[Answers, np.ndarray]:
        """Answers for the rows that have input, and which rows those are."""
        card = self.trained
        cleaned = self.clean(table, input_names(table, inputs, card.inputs, card.targets, notices), notices)
        filled = np.array([all(cells) for cells in zip(*cleaned, strict=True)], dtype=bool)
        if empty := int((~filled).sum()):
            first = table.where(int(filled.argmin()))
            message = f"No prediction is made for {plural(empty, 'row')} with no input; the first is {first}."
            notices.append(Notice("empty-input", empty, message))
        rows, writes = np.flatnonzero(filled), self.task.generates
        if not len(rows):
            nothing = np.zeros(0, dtype=object) if writes or not card.labels else np.zeros((0, card.labels.width))
            return Answers(card, nothing), filled
        encoded = self.encode(cleaned, rows, str(card.recipe.model.pooling), notices, whole=not writes)
        with self.console.counting("Predicting", len(rows)) as advance:
            outputs = self._scorer(advance).predict(self._for_task(encoded, cleaned), rows)
        if not writes and not np.isfinite(np.concatenate(list(outputs)) if outputs.ndim == 1 else outputs).all():
            raise self._not_finite()
        return Answers(card, outputs), filled

    def predict_columns(self, table: Table, inputs: list[str], notices: list[Notice]) -> Columns:
        """The input's columns, then the predictions."""
        answers, filled = self.predict(table, inputs, notices)
        added = {name: _spread(values, filled) for name, values in answers.columns().items()}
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
        self, table: Table, inputs: list[str], targets: list[str], notices: list[Notice], mask: str | None = None
    ) -> tuple[Scores, int]:
        """Scores, and the number of labelled rows behind them. `mask` names the column of positions that count."""
        card = self.trained
        assert card.labels
        names = targets or card.labels.targets
        if len(names) != len(card.labels.targets):
            problem = (
                f"The model predicts {listing(card.labels.targets)}, but --target names {plural(len(names), 'column')}."
            )
            raise UserError(problem, "Name one column for each target, in that order.")
        truth = [Target(name, table.text(name), table.where) for name in names]
        labels = card.labels.encode(truth, notices)
        rows = np.flatnonzero(~np.isnan(labels).all(axis=1))
        if not len(rows):
            raise UserError(
                f"no row has a label in {listing(names)}.", "For unlabelled data, use predict.", table.source
            )
        notices += missing_labels(labels, table.where)
        columns = input_names(table, inputs, card.inputs, [table.find(name) for name in names], notices)
        cleaned = self.clean(table, columns, notices)
        refuse_empty(cleaned, columns, Rows([table]))
        recipe, writes = card.recipe, self.task.generates
        encoded = self.encode(cleaned, rows, str(recipe.model.pooling), notices, whole=not writes)
        examples = Examples(self._for_task(encoded, cleaned), labels)
        if isinstance(card.labels, Positions) and isinstance(examples.encoded, PositionRows):
            counts = Target(mask, table.text(mask), table.where) if mask else None
            positions = card.labels.align(truth[0], examples.encoded.positions.tolist(), counts, notices)
            if not positions.mask.any():
                raise UserError("the mask leaves no position.", "Write 1 for each one that counts.", table.source)
            examples = replace(examples, positions=positions)
        if writes:
            pairs = Translations(encoded, truth[0].cells, self.tokenizer, recipe.data.max_target_length or 0)
            examples = Examples(pairs)
            notices += pairs.notices(rows)
        evaluation = self.score(examples, rows)
        scores = evaluation.scores or {}
        if card.calibration:
            scores |= score(card.task, card.labels, labels[rows], evaluation.outputs, card.calibration)
        return scores, len(rows)

    def evaluate_corpus(
        self, path: str, table: Table | None, inputs: list[str], notices: list[Notice]
    ) -> tuple[Scores, int]:
        """A language model's scores, and the number of blocks behind them. `table` stands in for the file."""
        recipe = self.trained.recipe.replace({"data.train": path, "data.split": "none", "data.inputs": inputs})
        source = corpus.survey(recipe, {} if table is None else {"train": table})
        blocks = corpus.build(replace(source, cleaner=self._cleaner), self.tokenizer, recipe.data.max_length or 0)
        notices += blocks.notices
        rows = np.asarray(blocks.rows(splits.TRAIN), dtype=np.int64)
        return self.score(Examples(blocks), rows).scores or {}, len(rows)

    def score(self, examples: Examples, rows: np.ndarray) -> Evaluation:
        with self.console.counting("Scoring", len(rows)) as advance:
            evaluation = self._scorer(advance).evaluate(examples, rows)
        if evaluation.scores is None:
            raise self._not_finite()
        return evaluation

    def _for_task(self, encoded: EncodedRows, cleaned: list[list[str]]) -> Encoded:
        if self.trained.task != "tokens":
            return encoded
        return PositionRows(encoded, cleaned[0], self.tokenizer, self._cleaner.alphabet)

    def _scorer(self, advance: Advance) -> Scorer:
        return Scorer(self.network, self.task, self.runtime, advance, self.abandon)

    def embed(self, table: Table, inputs: list[str], pooling: str, notices: list[Notice]) -> np.ndarray:
        if pooling not in ("mean", "first"):
            raise UserError(f"pool is {quote(pooling)}.", 'Use "mean" or "first".')
        # In a list, a row of two is a pair. In a file with no header, the second column may be a label.
        is_list = table.header is None and not table.named
        usual = table.names[:2] if is_list else self.card.inputs if self.card else ["sequence"]
        names = input_names(table, inputs, inputs or usual, [], notices)
        cleaned = self.clean(table, names, notices)
        refuse_empty(cleaned, names, Rows([table]))
        rows = np.arange(len(table))
        encoded = self.encode(cleaned, rows, pooling, notices)
        backbone = self.backbone

        def pool(part: np.ndarray) -> np.ndarray:
            batch = PackedBatch.from_pack(encoded.pack(part), self.runtime.device)
            return pool_rows(backbone, batch, pooling, with_specials=False).cpu().numpy()

        with self.console.counting("Embedding", len(rows)) as advance:
            return map_rows(pool, encoded, rows, self.runtime, advance)

    @cached_property
    def _cleaner(self) -> Cleaner:
        return self.card.cleaner if self.card else Cleaner(self.tokenizer.alphabet)

    def clean(self, table: Table, names: list[str], notices: list[Notice]) -> list[list[str]]:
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

    def encode(
        self, cleaned: list[list[str]], rows: np.ndarray, pooling: str, notices: list[Notice], *, whole: bool = True
    ) -> EncodedRows:
        """`whole` is whether long rows may be covered by windows."""
        data = (self.card.recipe if self.card else Recipe()).data
        max_length, long = data.max_length or self.files.length_limit, data.long if whole else "truncate"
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
