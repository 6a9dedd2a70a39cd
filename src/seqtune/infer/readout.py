"""One number from a fine-tuned model for each of many similar inputs: what `variants` and `explain` compare."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor

from seqtune.data import strands
from seqtune.data.stretch import Stretch
from seqtune.data.table import matching_names
from seqtune.data.windows import EncodedRows
from seqtune.errors import UserError, listing, quote
from seqtune.infer import ensemble, letters
from seqtune.infer.answers import Answers
from seqtune.infer.forward import Advance, map_rows
from seqtune.infer.predictor import Predictor
from seqtune.model.batch import PackedBatch
from seqtune.model.network import pool_rows
from seqtune.notices import Notice

TASKS = ("regression", "classification", "multilabel")
# How many letters of mutants are spelled out at a time.
LETTERS_AT_ONCE = 2**21
_WINDOWS_KEPT = 1024


class Readout:
    """The values are those of `predict`: a target in its own units, or a calibrated probability."""

    def __init__(self, predictor: Predictor, target: str | None, notices: list[Notice]) -> None:
        self.predictor, self.card = predictor, predictor.shared
        assert self.card.labels
        self.names = self.card.labels.names
        self.pooling = str(self.card.recipe.model.pooling)
        self._members = [_KnownWindows(member, self.pooling) for member in predictor.members]
        # None stands for whichever class is predicted for the unchanged input.
        self.column: int | None = 0
        if target is not None:
            if len(matches := matching_names(target, self.names)) != 1:
                problem = f"--target is {quote(target)}, which the model does not predict."
                raise UserError(problem, f"Name one of {listing(self.names, 50)}.")
            self.column = self.names.index(matches[0])
        elif self.card.task == "classification":
            self.column = 1 if len(self.names) == 2 else None
        elif len(self.names) > 1:
            message = f"Of {listing(self.names)}, the first is used. To choose another, add --target."
            notices.append(Notice("target-chosen", 1, message))

    def columns(self, unchanged: np.ndarray) -> np.ndarray:
        """Which value to follow for each row, given the values of the unchanged rows."""
        if self.column is not None:
            return np.full(len(unchanged), self.column)
        return self.card.calibration.decisions(unchanged) if self.card.calibration else unchanged.argmax(axis=1)

    def describe(self, column: int | None) -> str:
        if column is None:
            return "the probability of the predicted class"
        name = quote(self.names[column])
        return f"the predicted {name}" if self.card.task == "regression" else f"the probability of {name}"

    def encode(self, model: Predictor, inputs: list[list[str]], notices: list[Notice]) -> EncodedRows:
        cleaner = self.card.cleaner
        if cleaner.alphabet == "protein" and not cleaner.keep_final_stop:
            inputs = [[sequence.removesuffix("*") for sequence in column] for column in inputs]
        return model.encode(inputs, np.arange(len(inputs[0])), self.pooling, notices)

    def values(
        self, inputs: list[list[str]], notices: list[Notice], advance: Advance = lambda rows: None
    ) -> np.ndarray:
        """(rows, outputs) for cleaned inputs: the mean over an ensemble's members, and over the strands it reads."""
        readings = [inputs, strands.other_strand(inputs)] if self.predictor.strands == "both" else [inputs]
        answers, told = [], (notices, advance)
        for windows in self._members:
            raw = []
            for reading in readings:
                raw.append(self._raw(windows, reading, *told))
                told = ([], lambda rows: None)
            answers.append(Answers(windows.model.trained, np.mean(raw, axis=0)))
        return (ensemble.combine(self.card, answers) if len(answers) > 1 else answers[0]).values

    def of_mutants(self, inputs: list[list[str]], notices: list[Notice], advance: Advance) -> np.ndarray:
        """`values`, without repeating for each mutant what was said of its reference, such as that it is long."""
        found: list[Notice] = []
        values = self.values(inputs, found, advance)
        notices += [notice for notice in found if notice.code == "unpooled-mutations"]
        return values

    def letters_read(self, inputs: list[list[str]]) -> list[list[np.ndarray]]:
        """For each input and row, which letters every member reads: not those outside a stretch, or cut off."""
        found = []
        for member in self.predictor.members:
            read = self._read_by(member, inputs)
            if self.predictor.strands == "both":
                for rows, others in zip(read, self._read_by(member, strands.other_strand(inputs)), strict=True):
                    rows[:] = [row | other[::-1] for row, other in zip(rows, others, strict=True)]
            found.append(read)
        return [[np.all(row, axis=0) for row in zip(*rows, strict=True)] for rows in zip(*found, strict=True)]

    @property
    def why_unread(self) -> str:
        if stretch := Stretch.of(self.predictor.recipe):
            return f"the model reads only {stretch}"
        return f"the model reads only the first {self.card.recipe.data.max_length:,} tokens of a row"

    def _read_by(self, model: Predictor, inputs: list[list[str]]) -> list[list[np.ndarray]]:
        encoded, stretch = self.encode(model, inputs, []), Stretch.of(model.recipe)
        is_cut = (encoded.kept < encoded.full) & (encoded.windows == 1)[:, None]
        read = [[np.zeros(len(text), dtype=bool) for text in texts] for texts in inputs]
        for which, texts in enumerate(inputs):
            for row, text in enumerate(texts):
                read[which][row][stretch.find(text) if stretch else slice(None)] = True
                if is_cut[row, which]:
                    read[which][row][model.spans([text])[0][: encoded.kept[row, which], 1].max(initial=0) :] = False
        return read

    def _raw(
        self, windows: "_KnownWindows", inputs: list[list[str]], notices: list[Notice], advance: Advance
    ) -> np.ndarray:
        model = windows.model
        encoded, network = self.encode(model, inputs, notices), model.network
        call = windows if encoded.windows.max() > 1 and self.pooling in ("mean", "first") else network
        predicted = partial(model.task.predict_rows, call, encoded, device=model.runtime.device)
        raw = map_rows(predicted, encoded, np.arange(len(inputs[0])), model.runtime, advance)
        if not np.isfinite(raw).all():
            raise model.not_finite()
        return raw


@dataclass
class _KnownWindows:
    """Stands in for the network. A mutation changes a window or two of a long sequence, so the rest are run once."""

    model: Predictor
    pooling: str
    known: dict[bytes, Tensor] = field(default_factory=dict)

    def __call__(self, batch: PackedBatch) -> Tensor:
        network, known = self.model.network, self.known
        keys = [window.tobytes() for window in np.split(batch.tokens.cpu().numpy(), batch.offsets[1:-1])]
        new = list({key: place for place, key in enumerate(keys) if key not in known}.values())
        for run in letters.runs(batch.lengths[new], self.model.runtime.micro_batch_tokens) if new else []:
            part = _joined([batch.sequences(new[place], new[place] + 1) for place in run])
            vectors = pool_rows(network.backbone, part, self.pooling)
            known.update(zip([keys[new[place]] for place in run], vectors, strict=True))
        rows = torch.stack([known[key] for key in keys]).split(batch.windows.tolist())
        if len(known) > 2 * len(keys) + _WINDOWS_KEPT:
            self.known = {key: known[key] for key in keys}
        outputs: Tensor = network(torch.stack([row.mean(dim=0) for row in rows]))
        return outputs


def _joined(batches: Sequence[PackedBatch]) -> PackedBatch:
    tokens, segments, special = (
        torch.cat([getattr(batch, name) for batch in batches]) for name in ("tokens", "segments", "special")
    )
    lengths = np.concatenate([batch.lengths for batch in batches])
    return PackedBatch(tokens, segments, special, lengths, np.ones_like(lengths))
