"""Score a saved model on labelled rows, a chunk at a time. Of each row only its label and its answer are kept."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from seqtune import splits
from seqtune.data import corpus, strands
from seqtune.data.columns import input_names
from seqtune.data.examples import Examples, Translations
from seqtune.data.labels import Target
from seqtune.data.labels.positions import Positions, count_positions
from seqtune.data.table import Rows, Table
from seqtune.dataset import missing_labels, refuse_empty
from seqtune.errors import UserError, listing, plural
from seqtune.infer.predictor import Predictor
from seqtune.metrics import Scores
from seqtune.notices import Notice
from seqtune.splits import shares
from seqtune.splits.relations import Relations
from seqtune.tasks import Evaluation
from seqtune.tasks.language import perplexity
from seqtune.verdict.intervals import Intervals, cluster_notices, intervals_of, mean_interval
from seqtune.verdict.pooling import summary
from seqtune.verdict.scoring import Predictions

# Neighbouring blocks of a corpus are alike, so they are resampled in this many runs.
_CORPUS_CLUSTERS = 50


@dataclass(frozen=True)
class Scored:
    rows: int
    scores: Scores
    intervals: Intervals = field(default_factory=dict)
    chunks: int = 1


@dataclass(frozen=True)
class _Part:
    truth: np.ndarray
    outputs: np.ndarray
    groups: np.ndarray
    own_scores: Scores  # the task's, of which the loss cannot be had from the outputs


def evaluate(
    predictor: Predictor,
    chunks: Iterable[Table],
    inputs: list[str],
    targets: list[str],
    mask: str | None,
    notices: list[Notice],
) -> Scored:
    """`mask` names the column of the positions that count."""
    card, parts, source, sizes = predictor.shared, list[_Part](), "", list[int]()
    assert card.labels
    names = targets or card.targets
    if len(names) != len(card.targets):
        problem = f"The model predicts {listing(card.targets)}, but --target names {plural(len(names), 'column')}."
        raise UserError(problem, "Name one column for each target, in that order.")
    for table in chunks:
        source, truth = table.source, [Target(name, table.text(name), table.where) for name in names]
        inputs = input_names(table, inputs, card.inputs, [table.find(name) for name in names], notices)
        if part := _assess(predictor, table, inputs, truth, mask, notices):
            parts.append(replace(part, groups=part.groups + sum(sizes)))
        sizes.append(len(table))
    if not parts:
        raise UserError(f"no row has a label in {listing(names)}.", "For unlabelled data, use predict.", source)
    labels, outputs = np.concatenate([part.truth for part in parts]), np.concatenate([part.outputs for part in parts])
    said = Predictions.of(card.task, card.labels, labels, outputs, card.calibration)
    if not len(said.labelled()):
        raise UserError("the mask leaves no position.", "Write 1 for each one that counts.", source)
    groups = np.concatenate([part.groups for part in parts])
    notices += cluster_notices(groups)
    intervals = intervals_of(said, groups, card.recipe.seed)
    return Scored(len(said), _mean_scores(parts) | said.scores(), intervals, len(sizes))


def _assess(
    predictor: Predictor, table: Table, inputs: list[str], truth: list[Target], mask: str | None, notices: list[Notice]
) -> _Part | None:
    card = predictor.shared
    assert card.labels
    labels = card.labels.encode(truth, notices)
    rows = np.flatnonzero(~np.isnan(labels).all(axis=1))
    notices += missing_labels(labels, table.where)
    cleaned = predictor.clean(table, inputs, notices)
    refuse_empty(cleaned, inputs, Rows([table]))
    if not len(rows):
        return None
    if known := predictor.training_rows:
        notices += known.leaks([[column[row] for row in rows.tolist()] for column in cleaned])
    wanted, positions = np.array(truth[0].cells, dtype=object) if card.task == "seq2seq" else labels, None
    if isinstance(card.labels, Positions):
        counts = Target(mask, table.text(mask), table.where) if mask else None
        positions = card.labels.align(truth[0], count_positions(cleaned[0], card.cleaner.alphabet), counts, notices)
        wanted = positions.truth(np.arange(len(table)))
    if len(predictor.members) > 1 or (positions and not positions.mask.any()):
        evaluation = Evaluation(predictor.answers(cleaned, rows, notices).raw, {})
    else:
        examples = _examples(predictor, cleaned, rows, truth, labels, notices)
        evaluation = predictor.score(replace(examples, positions=positions), rows)
    groups = Relations(cleaned, card.cleaner.alphabet, card.recipe.data, rows).clusters(rows)
    return _Part(wanted[rows], evaluation.outputs, shares.renumber(groups), evaluation.scores or {})


def _examples(
    predictor: Predictor,
    cleaned: list[list[str]],
    rows: np.ndarray,
    truth: list[Target],
    labels: np.ndarray,
    notices: list[Notice],
) -> Examples:
    recipe, writes = predictor.trained.recipe, predictor.task.generates
    encoded = predictor.encode(cleaned, rows, str(recipe.model.pooling), notices, whole=not writes)
    if writes:
        pairs = Translations(encoded, truth[0].cells, predictor.tokenizer, recipe.data.max_target_length or 0)
        notices += pairs.notices(rows)
        return Examples(pairs)
    examples = Examples(predictor.for_task(encoded, cleaned), labels)
    recipe = recipe.replace({"data.strands": predictor.strands})
    return strands.on_strands(examples, cleaned, recipe, predictor.tokenizer)


def _mean_scores(parts: list[_Part]) -> Scores:
    scores: Scores = {}
    for name in dict.fromkeys(name for part in parts for name in part.own_scores):
        known = [(value, len(part.truth)) for part in parts if (value := part.own_scores.get(name)) is not None]
        values, sizes = np.array(known).reshape(-1, 2).T
        scores[name] = float(values @ (sizes / sizes.sum())) if known else None
    if len(parts) > 1 and "perplexity" in scores and (loss := scores["loss"]) is not None:
        scores["perplexity"] = math.exp(min(loss, 700))
    return scores


def evaluate_corpus(
    predictor: Predictor, path: str, table: Table | None, inputs: list[str], notices: list[Notice]
) -> Scored:
    """For a language model, whose rows are blocks. `table` stands in for the file."""
    recipe = predictor.trained.recipe.replace({"data.train": path, "data.split": "none", "data.inputs": inputs})
    source = replace(
        corpus.survey(recipe, {} if table is None else {"train": table}), cleaner=predictor.trained.cleaner
    )
    found = []
    for member in predictor.members:
        blocks = corpus.build(source, member.tokenizer, recipe.data.max_length or 0)
        rows = np.asarray(blocks.rows(splits.TRAIN), dtype=np.int64)
        found.append(member.score(Examples(blocks), rows))
    notices += blocks.notices
    if len(found) > 1:
        return Scored(len(rows), summary([each.scores or {} for each in found])[0])
    return Scored(len(rows), found[0].scores or {}, token_intervals(found[0].outputs, recipe.seed))


def token_intervals(sums: np.ndarray, seed: int) -> Intervals:
    """From each block's loss, hits and count. ELECTRA has these twice, and its own scores mix the two."""
    groups = np.arange(len(sums)) * min(_CORPUS_CLUSTERS, len(sums)) // len(sums)
    loss = mean_interval(sums[:, 0], sums[:, 2], groups, seed)
    return {
        "loss" if sums.shape[1] == 3 else "generator_loss": loss,
        "accuracy": mean_interval(sums[:, -2], sums[:, -1], groups, seed),
        "perplexity": loss and [perplexity(end) for end in loss],
    }
