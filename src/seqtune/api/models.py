"""Use a model on new data."""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seqtune.api.opening import ColumnNames as ColumnNames
from seqtune.api.opening import Location as Location
from seqtune.api.opening import existing_run, names_of, open_predictor, table_of
from seqtune.errors import UserError, plural
from seqtune.notices import DataWarning, Notice, as_json

if TYPE_CHECKING:
    import numpy as np

    from seqtune.infer.answers import Answers
    from seqtune.infer.predictor import Predictor


class Model:
    """A model from `seqtune.load`. Its methods take a list of sequences or of pairs, a DataFrame, or a path.

    Results are in input order. What is worth knowing about the input comes as a `DataWarning`.
    """

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor

    @property
    def task(self) -> str | None:
        """None for a pretrained model, which can only embed."""
        return self._predictor.card.task if self._predictor.card else None

    @property
    def labels(self) -> list[str]:
        """The names behind the columns of `predict_proba`, or for regression of `predict`."""
        labels = self._predictor.trained.labels
        return list(labels.names) if labels else []

    def predict(self, data: Any, *, input: ColumnNames = None) -> np.ndarray:
        """Numbers in the target's units, class labels, generated text, or for multilabel a 0 or 1 for each label.

        A row with no input gets NaN among numbers, and None among labels.
        """
        answers, filled = self._outputs(data, input)
        return _with_gaps(answers.decoded(), filled, numbers=self.task == "regression")

    def predict_proba(self, data: Any, *, input: ColumnNames = None) -> np.ndarray:
        """(rows, labels): the probability of each of `labels`."""
        if self.task not in ("classification", "multilabel"):
            raise UserError(f"A {self.task or 'pretrained'} model gives no probabilities.", "Use predict.")
        answers, filled = self._outputs(data, input)
        return _with_gaps(answers.values, filled, numbers=True)

    def embed(self, data: Any, *, pool: str = "mean", input: ColumnNames = None) -> np.ndarray:
        """(rows, width): the last layer's `mean` without special tokens, or its `first` token."""
        notices: list[Notice] = []
        vectors = self._predictor.embed(table_of(self._predictor, data, None, input), names_of(input), pool, notices)
        _warn(notices, depth=1)
        return vectors

    def _outputs(self, data: Any, input: ColumnNames) -> tuple[Answers, np.ndarray]:
        notices: list[Notice] = []
        result = self._predictor.predict(table_of(self._predictor, data, None, input), names_of(input), notices)
        _warn(notices, depth=2)
        return result

    def __repr__(self) -> str:
        return f"Model({self._predictor.files.name!r}, task={self.task!r})"


def load(
    model: Location,
    *,
    device: str = "auto",
    precision: str = "auto",
    trust_remote_code: bool = False,
    beams: int | None = None,
    model_config: Location | None = None,
    tokenizer: Location | None = None,
) -> Model:
    """Load a run folder, a model folder, a hub name, a mirror's URL, or a weights file with its `model_config`."""
    predictor = open_predictor(model, device, precision, trust_remote_code, True, beams, model_config, tokenizer)
    predictor.load_weights()
    return Model(predictor)


def predict(
    run: Location,
    data: Any,
    *,
    out: Location | None = None,
    input: ColumnNames = None,
    header: bool | None = None,
    beams: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    trust_remote_code: bool = False,
    quiet: bool = False,
) -> dict[str, Any]:
    """Predict each row, and return what `seqtune predict --json` prints.

    The table, with the input's columns and then the predictions, is written to `out` or returned as "predictions".
    """
    from seqtune.data import writers
    from seqtune.data.sources import is_path
    from seqtune.runs import RunFolder

    if out is not None:
        writers.refuse_bad_output(Path(out), Path(data) if is_path(data) else None)
        RunFolder.protect(Path(out))
    predictor = open_predictor(existing_run(run), device, precision, trust_remote_code, quiet, beams)
    notices: list[Notice] = []
    table = table_of(predictor, data, header, input)
    columns = predictor.predict_columns(table, names_of(input), notices)
    if out is not None:
        notices += writers.write_table(columns, Path(out))
    predictor.console.notices(notices)
    result = {"run": os.fspath(run), "task": predictor.trained.task, "rows": len(table), "warnings": as_json(notices)}
    if out is None:
        return result | {"out": None, "predictions": writers.as_records(columns)}
    predictor.console.say(f"Wrote {plural(len(table), 'row')} to {os.fspath(out)}")
    return result | {"out": os.fspath(out)}


def evaluate(
    run: Location,
    data: Any,
    *,
    target: ColumnNames = None,
    input: ColumnNames = None,
    labels: Location | None = None,
    mask: Location | None = None,
    id: str | None = None,
    header: bool | None = None,
    beams: int | None = None,
    device: str = "auto",
    precision: str = "auto",
    trust_remote_code: bool = False,
    quiet: bool = False,
) -> dict[str, Any]:
    """Score a run on labelled data, and return what `seqtune evaluate --json` prints."""
    from seqtune.data import parallel
    from seqtune.data.sources import is_path

    predictor = open_predictor(existing_run(run), device, precision, trust_remote_code, quiet, beams)
    notices: list[Notice] = []
    if (labels or mask) and predictor.trained.task != "tokens":
        raise UserError(f"--labels and --mask are for the task tokens, not {predictor.trained.task}.", "Use --target.")
    if predictor.trained.labels is None:
        in_memory = None if is_path(data) else table_of(predictor, data, header, input)
        path = os.fspath(data) if in_memory is None else in_memory.source
        scores, rows = predictor.evaluate_corpus(path, in_memory, names_of(input), notices)
    else:
        table = table_of(predictor, data, header, [*names_of(input), *names_of(target)], every_row=False)
        for file, column in ((labels, parallel.LABELS), (mask, parallel.MASK)):
            notices += parallel.attach([table], os.fspath(file), column, id) if file else []
        targets = [parallel.LABELS] if labels else names_of(target)
        scores, rows = predictor.evaluate(table, names_of(input), targets, notices, parallel.MASK if mask else None)
    predictor.console.notices(notices)
    return {
        "run": os.fspath(run),
        "task": predictor.trained.task,
        "rows": rows,
        "metrics": scores,
        "warnings": as_json(notices),
    }


def embed(
    model: Location,
    data: Any,
    *,
    out: Location = "embeddings.npz",
    pool: str = "mean",
    input: ColumnNames = None,
    id: str | None = None,
    header: bool | None = None,
    model_config: Location | None = None,
    tokenizer: Location | None = None,
    device: str = "auto",
    precision: str = "auto",
    trust_remote_code: bool = False,
    quiet: bool = False,
) -> dict[str, Any]:
    """Write `ids` and `embeddings` to an .npz file, and return what `seqtune embed --json` prints."""
    import numpy as np

    from seqtune.data.table import Rows
    from seqtune.dataset import row_ids

    predictor = open_predictor(model, device, precision, trust_remote_code, quiet, None, model_config, tokenizer)
    notices: list[Notice] = []
    table = table_of(predictor, data, header, input)
    ids, vectors = row_ids(Rows([table]), id, notices), predictor.embed(table, names_of(input), pool, notices)
    np.savez(out, ids=np.array(ids), embeddings=vectors)
    predictor.console.notices(notices)
    return {"out": os.fspath(out), "rows": len(ids), "width": vectors.shape[1], "warnings": as_json(notices)}


def _with_gaps(values: np.ndarray, filled: np.ndarray, *, numbers: bool) -> np.ndarray:
    import numpy as np

    if filled.all():
        return values
    result = np.full((len(filled), *values.shape[1:]), np.nan if numbers else None)
    result[filled] = values
    return result


def _warn(notices: list[Notice], depth: int) -> None:
    for notice in notices:
        warnings.warn(notice.message, DataWarning, stacklevel=2 + depth)
