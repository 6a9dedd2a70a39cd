"""Choose the rule by which a model scores a variant."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from seqtune.data.mutations import Variant
from seqtune.errors import UserError, quote
from seqtune.infer import letters
from seqtune.infer.forward import Advance
from seqtune.infer.predictor import Predictor
from seqtune.infer.readout import LETTERS_AT_ONCE, TASKS, Readout
from seqtune.infer.variants.zero_shot import MASKED_METHODS, Causal, Masked
from seqtune.notices import Notice


class VariantScorer(Protocol):
    method: str
    meaning: str  # of a score, for people

    def __call__(self, variants: Sequence[Variant], advance: Advance) -> np.ndarray:
        """A score for each, or NaN where the rule gives none."""


def scorer_for(predictor: Predictor, method: str | None, target: str | None, notices: list[Notice]) -> VariantScorer:
    card, name = predictor.card, quote(predictor.files.name, 200)
    if letters.alphabet_of(predictor) == "text":
        raise UserError(f"{name} reads text.", "Choose a DNA or protein model. For the words of a text, use explain.")
    if card and card.task in TASKS:
        methods: tuple[str, ...] = (Change.method,)
    elif predictor.files.kind == "seq2seq" or (card and card.task not in ("mlm", "clm")):
        problem = f"{name} is a {card.task if card else 'seq2seq'} model, which gives no one number for a sequence."
        raise UserError(problem, "Use a masked or causal language model, or a regression or classification run.")
    else:
        methods = (Causal.method,) if predictor.files.kind == "causal" else MASKED_METHODS
    if method not in (None, *methods):
        raise UserError(f"--method is {quote(method)}.", f"With this model, use {' or '.join(methods)}.")
    if methods[0] == Change.method:
        return Change(predictor, target, notices)
    if target is not None:
        raise UserError(f"{name} is a language model, which has no targets.", "Leave out --target.")
    return (
        Causal(predictor, notices) if methods[0] == Causal.method else Masked(predictor, method or methods[0], notices)
    )


class Change:
    """The mutant's prediction less the reference's. A model of pairs reads the reference beside each."""

    method = "prediction"

    def __init__(self, predictor: Predictor, target: str | None, notices: list[Notice]) -> None:
        self._readout, self._notices = Readout(predictor, target, notices), notices
        self._paired = len(predictor.trained.inputs) == 2
        if self._paired and self._readout.pooling != "difference":
            problem = "This model reads two inputs, and they are not a sequence and its variant."
            raise UserError(problem, "Use explain, or write out the pairs and use predict.")
        self.meaning = f"change in {self._readout.describe(self._readout.column)}"
        self.why_unread = self._readout.why_unread
        self._known: dict[str, np.ndarray] = {}
        self._read: dict[str, np.ndarray] = {}

    def __call__(self, variants: Sequence[Variant], advance: Advance) -> np.ndarray:
        """NaN for a variant with a change that the model does not read, since 0 would say that it is harmless."""
        scores = np.full(len(variants), np.nan)
        for run in letters.runs([len(variant.reference) for variant in variants], LETTERS_AT_ONCE):
            distinct = list(dict.fromkeys(variants[row].reference for row in run))
            if self._known.keys() != set(distinct):
                inputs = [distinct] * (1 + self._paired)
                self._known = dict(zip(distinct, self._readout.values(inputs, self._notices), strict=True))
                self._read = dict(zip(distinct, self._readout.letters_read(inputs)[-1], strict=True))
            rows = [row for row in run if self._is_read(variants[row])]
            advance(len(run) - len(rows))
            if not rows:
                continue
            references, mutants = [variants[row].reference for row in rows], [variants[row].mutant() for row in rows]
            before = np.stack([self._known[reference] for reference in references])
            after = self._readout.of_mutants(
                [references, mutants] if self._paired else [mutants], self._notices, advance
            )
            changes = (after - before)[np.arange(len(rows)), self._readout.columns(before)]
            # Batches round differently, and no change should score exactly 0.
            scores[rows] = np.where([bool(variants[row].edits) for row in rows], changes, 0.0)
        return scores

    def _is_read(self, variant: Variant) -> bool:
        """An insertion is read if the letters on both sides are."""
        read = self._read[variant.reference]
        spans = ((edit.start, edit.end, edit.start == edit.end) for edit in variant.edits)
        return all(read[max(0, start - inserts) : end + inserts].all() for start, end, inserts in spans)
