"""Take a table through a saved model: clean, tokenize, run and decode, all as in training."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from seqtune import checks, defaults
from seqtune.checks.models import generator_files
from seqtune.checks.mutants import unpooled_mutations, unread_mutations
from seqtune.console import Console
from seqtune.data import alphabets, strands
from seqtune.data.alphabets import Cleaner
from seqtune.data.columns import input_names
from seqtune.data.examples import Encoded, Examples, PositionRows
from seqtune.data.stretch import Stretch, as_read
from seqtune.data.table import Rows, Table
from seqtune.data.vocabularies import open_tokenizer
from seqtune.data.windows import EncodedRows, encode_rows
from seqtune.dataset import clean_inputs
from seqtune.errors import UserError, plural, quote
from seqtune.hub import find_model
from seqtune.infer import ensemble, saved
from seqtune.infer.answers import Answers
from seqtune.infer.forward import Advance, Scorer
from seqtune.infer.trust import TrainingRows, Trust
from seqtune.model.backbones import Backbone, load_backbone
from seqtune.model.network import Network
from seqtune.notices import Notice
from seqtune.recipe import Recipe, RuntimeSettings
from seqtune.runtime.device import Runtime, choose_runtime
from seqtune.runtime.group import ALONE, Group
from seqtune.runtime.parallel import Parallel
from seqtune.runtime.random import seeded
from seqtune.tasks import Evaluation, Task, make_task
from seqtune.verdict.pooling import summary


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
        self._settings, self.trust_remote_code, self.console, self._group = settings, trust_remote_code, console, group
        self.abandon: Callable[[], bool] = lambda: False
        self.generation: dict[str, Any] = {}  # in place of the model's own settings
        self._ensemble: Path | None = None
        if self.files.folder and (self.files.folder / ensemble.FOLDER).is_dir():
            self._ensemble = self.files.folder / ensemble.FOLDER
        self.trust = Trust.read(self._ensemble or self.files.folder)
        self.strands = self.trust.strands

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
    def recipe(self) -> Recipe:
        """How it reads its input. A published model has the defaults."""
        return self.card.recipe if self.card else Recipe()

    @cached_property
    def members(self) -> list["Predictor"]:
        """An ensemble's models, of which this one, with its `card` and `network`, is the first."""
        members = [self]
        for folder in ensemble.later_members(self._ensemble) if self._ensemble else ():
            members.append(Predictor(str(folder), self._settings, self.trust_remote_code, self.console, self._group))
            members[-1].generation, members[-1].strands = self.generation, self.strands
        return members

    @cached_property
    def shared(self) -> saved.Card:
        """What the answers mean: as `trained`, but for an ensemble with the labels of all its members."""
        return (self._ensemble and saved.read_card(replace(self.files, folder=self._ensemble))) or self.trained

    @cached_property
    def training_rows(self) -> TrainingRows | None:
        return TrainingRows.read(self._ensemble or self.files.folder, self._cleaner.alphabet)

    @cached_property
    def task(self) -> Task:
        return make_task(self.trained.recipe.replace(self.generation), self.trained.labels, self.tokenizer)

    @cached_property
    def network(self) -> Network:
        generator = generator_files(self.task.recipe, self.files, resuming=True)
        network = saved.build_network(self.task, self.files, generator, self.trust_remote_code, with_head=True)
        Parallel(network.eval(), network.blocks(), self.runtime_for(network.backbone), training=False)
        return network

    @cached_property
    def backbone(self) -> Backbone:
        if self.card:
            return self.network.backbone
        with seeded(torch.device("cpu"), "load"):  # building modules would draw from the caller's stream
            backbone = load_backbone(self.files, None, self.trust_remote_code).eval()
        return backbone.to(self.runtime_for(backbone).device)

    def runtime_for(self, backbone: Backbone) -> Runtime:
        shape, logits = (backbone.width, backbone.depth), backbone.logit_count
        self.runtime = choose_runtime(self._settings, *shape, training=False, group=self._group, vocabulary=logits)
        return self.runtime

    def load_weights(self) -> None:
        for member in self.members:
            _ = member.backbone
        _ = self.card and self.shared

    def read_strands(self, which: str) -> None:
        """In place of the strands that it was trained on."""
        if which == "both":
            strands.refuse_unsuited(self.trained.recipe)
        for member in self.members:
            member.strands = which

    def predict(self, table: Table, inputs: list[str], notices: list[Notice]) -> tuple[Answers, np.ndarray]:
        """Answers for the rows that have input, and which rows those are."""
        card = self.trained
        cleaned = self.clean(table, input_names(table, inputs, card.inputs, card.targets, notices), notices)
        filled = self.filled(table, cleaned, notices)
        return self.answers(cleaned, np.flatnonzero(filled), notices), filled

    @staticmethod
    def filled(table: Table, cleaned: list[list[str]], notices: list[Notice]) -> np.ndarray:
        filled = np.array([all(cells) for cells in zip(*cleaned, strict=True)], dtype=bool)
        if empty := int((~filled).sum()):
            first = table.where(int(filled.argmin()))
            message = f"No prediction is made for {plural(empty, 'row')} with no input; the first is {first}."
            notices.append(Notice("empty-input", empty, message))
        return filled

    def answers(self, cleaned: list[list[str]], rows: np.ndarray, notices: list[Notice]) -> Answers:
        found: list[Notice] = []
        answers = [Answers(member.trained, member.outputs(cleaned, rows, found)) for member in self.members]
        notices += {notice.code: notice for notice in reversed(found)}.values()  # as the first member tells it
        return ensemble.combine(self.shared, answers) if self._ensemble else answers[0]

    def outputs(self, cleaned: list[list[str]], rows: np.ndarray, notices: list[Notice]) -> np.ndarray:
        """The raw outputs of this one model."""
        card, writes = self.trained, self.task.generates
        if not len(rows):
            flat = writes or card.task == "tokens"
            return np.zeros(0, dtype=object) if flat or not card.labels else np.zeros((0, card.labels.width))
        pooling = str(card.recipe.model.pooling)
        readings = [self.encode(cleaned, rows, pooling, notices, whole=not writes)]
        if self.strands == "both":
            readings.append(self.encode(strands.other_strand(cleaned), rows, pooling, []))
        with self.console.counting("Predicting", len(readings) * len(rows)) as advance:
            found = [self._scorer(advance).predict(self.for_task(each, cleaned), rows) for each in readings]
        outputs = found[0] if len(found) == 1 else (found[0] + found[1]) / 2
        if not writes and not np.isfinite(np.concatenate(list(outputs)) if outputs.ndim == 1 else outputs).all():
            raise self.not_finite()
        return outputs

    def score(self, examples: Examples, rows: np.ndarray) -> Evaluation:
        if isinstance(both := examples.encoded, strands.BothStrands):
            one, other = (self.score(replace(examples, encoded=each), rows) for each in (both.forward, both.reverse))
            assert self.trained.labels is not None
            assert examples.labels is not None
            outputs = (one.outputs + other.outputs) / 2
            losses, _ = summary([one.scores or {}, other.scores or {}])
            return Evaluation(outputs, losses | self.trained.labels.score(examples.labels[rows], outputs))
        with self.console.counting("Scoring", len(rows)) as advance:
            evaluation = self._scorer(advance).evaluate(examples, rows)
        if evaluation.scores is None:
            raise self.not_finite()
        return evaluation

    def for_task(self, encoded: EncodedRows, cleaned: list[list[str]]) -> Encoded:
        if self.trained.task != "tokens":
            return encoded
        return PositionRows(encoded, cleaned[0], self.tokenizer, self._cleaner.alphabet)

    def _scorer(self, advance: Advance) -> Scorer:
        return Scorer(self.network, self.task, self.runtime, advance, self.abandon)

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
        recipe, data = self.recipe, self.recipe.data
        max_length, long = data.max_length or self.files.length_limit, data.long if whole else "truncate"
        alphabet = self._cleaner.alphabet
        encoded = encode_rows(self.tokenizer, as_read(recipe, cleaned), alphabet, max_length, long, pooling)
        checks.refuse_foreign_tokens(encoded, self.files)
        notices += checks.unknown_tokens(encoded, self.tokenizer, alphabet) + encoded.notices(rows)
        notices += unread_mutations(recipe, cleaned[0], rows)
        if pooling == "variable":
            notices += unpooled_mutations(recipe, cleaned[0], rows)
        return encoded

    def spans(self, texts: Sequence[str]) -> list[np.ndarray]:
        """The letters of each token that `encode` makes of one input, counted in the whole row."""
        alphabet, stretch = self._cleaner.alphabet, Stretch.of(self.recipe)
        if not stretch:
            return self.tokenizer.spans(texts, alphabet)
        spans = self.tokenizer.spans(stretch.cut(texts), alphabet)
        return [own + stretch.find(text).start for own, text in zip(spans, texts, strict=True)]

    def not_finite(self) -> UserError:
        fix = "Try --precision fp32. If that does not help, its weights are damaged."
        return UserError(f"The model's outputs are not finite in {self.runtime.precision}.", fix)
