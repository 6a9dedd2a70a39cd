"""Several models that answer as one.

An ensemble's folder is its first member's, so whatever reads one model reads that. The rest lies in `ensemble/`.
"""

import shutil
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from seqtune.data.labels import Labels
from seqtune.infer.answers import Answers
from seqtune.infer.saved import Card
from seqtune.runs import storage
from seqtune.verdict.calibration import Calibration
from seqtune.verdict.pooling import widened

FOLDER = "ensemble"


def write(folder: Path, models: Sequence[Path], card: Card) -> Path:
    """Returns the place for what belongs to the ensemble as a whole. Links spare the disk a second copy."""
    own = folder / FOLDER
    for number, model in enumerate(models, 1):
        place = folder if number == 1 else own / f"member-{number}"
        shutil.copytree(model, place, dirs_exist_ok=True, copy_function=storage.link_or_copy)
    card.write(own)
    return own


def later_members(own: Path) -> list[Path]:
    return sorted(own.glob("member-*"), key=lambda path: (len(path.name), path.name))


def shared_card(cards: Sequence[Card], labels: Labels | None) -> Card:
    """`labels` knows every member's. Their probabilities come calibrated, so only thresholds are left: their mean."""
    calibration = None
    if labels and (fitted := [(card.labels, card.calibration) for card in cards if card.labels and card.calibration]):
        each = [widened(np.array([own.thresholds]), names, labels, np.nan)[0] for names, own in fitted]
        thresholds = np.ma.masked_invalid(each).mean(axis=0).filled(1.0).tolist()
        curves = 1 if cards[0].task == "classification" else labels.width
        calibration = Calibration(cards[0].task, [1.0] * curves, [0.0] * curves, thresholds)
    return replace(cards[0], labels=labels, calibration=calibration)


def combine(card: Card, members: Sequence[Answers]) -> Answers:
    """The members' mean, or of texts the commonest."""
    if card.labels is None or card.task == "seq2seq":
        votes = [Counter(texts).most_common(1)[0] for texts in zip(*(each.raw for each in members), strict=True)]
        dissent = np.array([1 - count / len(members) for _, count in votes])
        return Answers(card, np.array([text for text, _ in votes], dtype=object), dissent[:, None])
    values = np.stack([widened(each.values, each.card.labels or card.labels, card.labels) for each in members])
    mean = values.sum(axis=0) / len(members)
    if card.task == "regression":
        return Answers(card, mean, values.std(axis=0, ddof=1))
    if values.dtype == object:  # an array of positions for each row
        spread = np.array([np.stack(row).std(axis=0, ddof=1).max(axis=1).mean() for row in values.T])
    else:
        spread = values.std(axis=0, ddof=1).max(axis=1)
    return Answers(card, mean, spread[:, None])
