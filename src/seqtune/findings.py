"""What `seqtune check` finds in the data, for people and as JSON."""

import re
from bisect import bisect_left
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from seqtune import splits
from seqtune.checks import Prepared, prepare
from seqtune.data import alphabets
from seqtune.data.corpus import Corpus, Source
from seqtune.data.giveaways import find_giveaways
from seqtune.data.labels.classes import Classes
from seqtune.data.labels.numbers import Numbers
from seqtune.data.labels.tags import Tags
from seqtune.data.stretch import Stretch
from seqtune.data.table import Rows
from seqtune.data.tokenize import Tokenizer
from seqtune.data.windows import EncodedRows
from seqtune.dataset import Dataset
from seqtune.errors import UserError, listing, plural
from seqtune.hub import ModelFiles, ModelUnavailable
from seqtune.notices import Notice, as_json

# These tell how a file was laid out, and nothing of its data.
_ABOUT_FORM = ("title-skipped", "decimal-comma", "apostrophe-removed")


class TokenizerUnavailable(UserError):
    """The tokenizer needs Transformers, which `check` does not load."""


@dataclass(frozen=True)
class Findings:
    prepared: Prepared | None  # the run that `train` would start, if its tokenizer is at hand
    lines: dict[str, str]  # for people, after those of `describe`
    notices: list[Notice]  # for people, with files and lines
    json: dict[str, Any]  # equal for equal data


def describe(dataset: Dataset) -> dict[str, str]:
    """What was understood, as named lines for people."""
    lines = {}
    settings = dataset.recipe.data
    low, median, high = _span(np.concatenate(_characters(dataset)))
    span = f"{low:,}" if low == high else f"{low:,} to {high:,} (median {median:,})"
    unit = {"protein": "residues", "text": "characters"}.get(dataset.cleaner.alphabet, "bases")
    source = dataset.assignment.method
    labels = dataset.label_map.describe(dataset.labels[dataset.rows(splits.TRAIN)])
    lines["Input"] = f"{listing(settings.inputs)}: {alphabets.NAMES[dataset.cleaner.alphabet]}, {span} {unit}"
    lines["Task"] = f"{dataset.recipe.task} on {listing(settings.targets)} ({labels})"
    lines["Rows"] = f"{', '.join(f'{count:,} {name}' for name, count in dataset.counts().items())} ({source})"
    if settings.header is False:
        lines["Header"] = "none; the first line is read as data"
    return lines


def examine(read: Dataset | Source, trust_remote_code: bool) -> Findings:
    if isinstance(read, Dataset):
        return _examine_rows(read, trust_remote_code)
    return _examine_corpus(read, trust_remote_code)


def _unavailable(files: ModelFiles) -> Tokenizer:
    fix = "train does that, and checks the data, before it loads any weights."
    raise TokenizerUnavailable("Only Transformers can build this model's tokenizer.", fix)


def _examine_corpus(source: Source, trust_remote_code: bool) -> Findings:
    """The whole corpus is tokenized, into the cache that `train` will use."""
    prepared = prepare(source, _unavailable, trust_remote_code)
    corpus, data = prepared.data, prepared.recipe.data
    assert isinstance(corpus, Corpus)
    found = {
        "task": prepared.recipe.task,
        "alphabet": data.alphabet,
        "inputs": list(data.inputs),
        "targets": [],
        "rows": corpus.counts(),
        "lengths": corpus.length_summary(),
        "fingerprint": corpus.fingerprint(),
        "warnings": as_json(prepared.notices),
    }
    return Findings(prepared, {}, prepared.notices, found)


def _examine_rows(dataset: Dataset, trust_remote_code: bool) -> Findings:
    prepared, used = None, dataset.split != splits.UNLABELLED
    try:
        prepared = prepare(dataset, _unavailable, trust_remote_code)
        notices, lengths, unit = prepared.notices, _rows(prepared).full.sum(axis=1), "tokens"
    except (TokenizerUnavailable, ModelUnavailable) as error:
        if isinstance(error, ModelUnavailable) and dataset.recipe.model.name:
            raise
        message = f"{str(error).splitlines()[0]} Lengths are counted in characters, and not held to its limit."
        notices = [*dataset.notices, Notice("lengths-not-checked", 1, message)]
        lengths, unit = np.sum(_characters(dataset), axis=0), "characters"
    notices = notices + _giveaways(dataset)
    data, (low, median, high) = dataset.recipe.data, _span(lengths[used])
    inputs = dataset.inputs
    repeats = len(used) - len(set(inputs[0] if len(inputs) == 1 else zip(*inputs, strict=True)))
    balance, long = _balance(dataset), _too_long(prepared, used) if prepared else None
    lines = {"Lengths": f"{low:,} to {high:,} {unit} (median {median:,})"}
    if stretch := prepared and Stretch.of(prepared.recipe):
        lines["Lengths"] += f", from {stretch}"
    if long and (long["rows"] or not stretch):
        cut = f"{plural(long['tokens_cut'], 'token')} cut" if long["tokens_cut"] else "nothing cut"
        lines["Lengths"] += f"; {plural(long['rows'], 'row')} over the limit of {long['limit']:,}, {cut}"
    if dataset.positions and (total := sum(balance.values())):
        shares = ", ".join(f"{name} {count / total:.0%}" for name, count in list(balance.items())[:8])
        lines["Labels"] = f"{shares}, of {plural(total, 'position')} that count"
    lines["Repeats"] = f"{plural(repeats, 'row')} with the input of an earlier row"
    about_data = [notice for notice in notices if notice.code not in _ABOUT_FORM]
    found = {
        "task": dataset.recipe.task,
        "alphabet": data.alphabet,
        "inputs": list(data.inputs),
        "targets": list(data.targets),
        "rows": dataset.counts(),
        "lengths": {"unit": unit, "min": low, "median": median, "max": high},
        "too_long": long,
        "labels": balance,
        "repeated_rows": repeats,
        "fingerprint": dataset.fingerprint(),
        "warnings": as_json(replace(each, message=_by_row(each.message, dataset.source)) for each in about_data),
    }
    return Findings(prepared, lines, notices, found)


def _rows(prepared: Prepared) -> EncodedRows:
    assert isinstance(prepared.encoded, EncodedRows)
    return prepared.encoded


def _characters(dataset: Dataset) -> list[np.ndarray]:
    return [np.fromiter(map(len, column), np.int64, len(column)) for column in dataset.inputs]


def _span(lengths: np.ndarray) -> tuple[int, int, int]:
    return int(lengths.min()), int(np.median(lengths)), int(lengths.max())


def _too_long(prepared: Prepared, used: np.ndarray) -> dict[str, int]:
    encoded = _rows(prepared)
    over = (encoded.full - encoded.kept).sum(axis=1)[used]
    cut = over[encoded.windows[used] == 1].sum()
    return {"limit": encoded.max_length, "rows": int((over > 0).sum()), "tokens_cut": int(cut)}


def _balance(dataset: Dataset) -> dict[str, Any]:
    """Over all labelled rows: a count for each class or label, or the range of each target."""
    kind, rows = dataset.label_map, np.flatnonzero(dataset.split != splits.UNLABELLED)
    labels = dataset.labels[rows]
    if isinstance(kind, Numbers):
        spans = np.nanquantile(labels, [0, 0.5, 1], axis=0).T.tolist()
        return {
            name: dict(zip(("min", "median", "max"), span, strict=True))
            for name, span in zip(kind.names, spans, strict=True)
        }
    if isinstance(kind, Tags):
        counts = np.nansum(labels, axis=0).astype(np.int64)
    elif dataset.positions:
        counts = np.bincount(dataset.positions.counted(rows), minlength=kind.width)
    elif isinstance(kind, Classes):
        counts = np.bincount(labels[:, 0].astype(np.int64), minlength=kind.width)
    else:
        return {}
    return dict(zip(kind.names, counts.tolist(), strict=False))


def _giveaways(dataset: Dataset) -> list[Notice]:
    data, table, kind = dataset.recipe.data, dataset.source.tables[0], dataset.label_map
    if table.is_fasta or not isinstance(kind, Numbers | Classes | Tags):
        return []
    taken = [*data.inputs, *data.targets]
    names = find_giveaways(table, taken, dataset.labels[: len(table)], not isinstance(kind, Numbers))
    message = (
        f"The target can be largely read off {listing(names, 50)}. The model sees only its input, so the scores are "
        "sound. Keep such columns out of --input, and out of any model that you compare with."
    )
    return [Notice("giveaway-columns", len(names), message)] if names else []


def _by_row(message: str, source: Rows) -> str:
    """Turn "a.csv, line 5" into "row 4", counted through all files, which is the same in any format."""
    starts = np.cumsum([1, *map(len, source.tables)]).tolist()
    # Longer names first, since a.csv is also the end of data.csv.
    for start, table in sorted(zip(starts, source.tables, strict=False), key=lambda each: -len(each[1].source)):
        pieces = re.split(rf"{re.escape(table.source)}, {table.unit} (\d+)", message)
        pieces[1::2] = [f"row {start + bisect_left(table.lines, int(line))}" for line in pieces[1::2]]
        message = "".join(pieces)
    return message
