"""What `seqtune check` finds in the data, for people and as JSON."""

from typing import Any

import numpy as np

from seqtune import splits
from seqtune.checks import Prepared, prepare
from seqtune.data import alphabets
from seqtune.data.tokenize import Tokenizer
from seqtune.dataset import Dataset
from seqtune.errors import UserError, listing
from seqtune.hub import ModelFiles, ModelUnavailable
from seqtune.notices import Notice, as_json


class TokenizerUnavailable(UserError):
    """The tokenizer needs Transformers, which `check` does not load."""


def describe(dataset: Dataset) -> dict[str, str]:
    """What was understood, as named lines for people."""
    lines = {}
    settings = dataset.recipe.data
    lengths = sorted(len(sequence) for column in dataset.inputs for sequence in column)
    span = (
        f"{lengths[0]:,}"
        if lengths[0] == lengths[-1]
        else f"{lengths[0]:,} to {lengths[-1]:,} (median {lengths[len(lengths) // 2]:,})"
    )
    unit = {"protein": "residues", "text": "characters"}.get(dataset.cleaner.alphabet, "bases")
    source = dataset.assignment.method
    labels = dataset.label_map.describe(dataset.labels[dataset.rows(splits.TRAIN)])
    lines["Input"] = f"{listing(settings.inputs)}: {alphabets.NAMES[dataset.cleaner.alphabet]}, {span} {unit}"
    lines["Task"] = f"{dataset.recipe.task} on {listing(settings.targets)} ({labels})"
    lines["Rows"] = f"{', '.join(f'{count:,} {name}' for name, count in dataset.counts().items())} ({source})"
    if settings.header is False:
        lines["Header"] = "none; the first line is read as data"
    return lines


def check(dataset: Dataset, trust_remote_code: bool) -> tuple[Prepared | None, dict[str, Any]]:
    """The findings of `seqtune check`, and the run that `train` would start if its tokenizer is at hand."""

    def unavailable(files: ModelFiles) -> Tokenizer:
        raise TokenizerUnavailable("Only Transformers can build this model's tokenizer.")

    prepared = None
    try:
        prepared = prepare(dataset, unavailable, trust_remote_code)
        notices, lengths, unit = prepared.notices, prepared.encoded.full.sum(axis=1), "tokens"
    except (TokenizerUnavailable, ModelUnavailable) as error:
        if isinstance(error, ModelUnavailable) and dataset.recipe.model.name:
            raise
        message = f"{str(error).splitlines()[0]} Lengths are counted in characters, and not held to its limit."
        notices = [*dataset.notices, Notice("lengths-not-checked", 1, message)]
        lengths, unit = np.sum([list(map(len, column)) for column in dataset.inputs], axis=0), "characters"
    data = dataset.recipe.data
    return prepared, {
        "task": dataset.recipe.task,
        "alphabet": data.alphabet,
        "inputs": list(data.inputs),
        "targets": list(data.targets),
        "rows": dataset.counts(),
        "lengths": {
            "unit": unit,
            "min": int(lengths.min()),
            "median": int(np.median(lengths)),
            "max": int(lengths.max()),
        },
        "fingerprint": dataset.fingerprint(),
        "warnings": as_json(notices),
    }
