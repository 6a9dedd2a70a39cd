"""Use a model on new data."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

from seqtune.api.opening import ColumnNames as ColumnNames
from seqtune.api.opening import Location as Location
from seqtune.api.opening import choose_strands, names_of, open_predictor, table_of
from seqtune.errors import UserError
from seqtune.notices import DataWarning, Notice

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
        labels = self._predictor.shared.labels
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

    def predict_interval(self, data: Any, *, coverage: float = 0.9, input: ColumnNames = None) -> np.ndarray:
        """For regression, what `predict` gives with one more axis: the lower and upper end of a conformal interval."""
        import numpy as np

        notices: list[Notice] = []
        if not len(margins := self._predictor.trust.margins(coverage, notices)):
            fix = "Intervals come from the validation rows of a finished regression run."
            raise UserError("This model gives no intervals.", fix)
        _warn(notices, depth=1)
        answers, filled = self._outputs(data, input)
        ends = np.stack([answers.raw - margins, answers.raw + margins], axis=-1)
        return _with_gaps(ends[:, 0] if len(margins) == 1 else ends, filled, numbers=True)

    def embed(self, data: Any, *, pool: str = "mean", layer: int | None = None, input: ColumnNames = None) -> Any:
        """(rows, width): the `mean` without special tokens, or the `first` token, of the last layer or of `layer`.

        With the pool `none`, a list that has an array of (letters, width) for each row.
        """
        from seqtune.infer.embedding import embed

        notices: list[Notice] = []
        table = table_of(self._predictor, data, None, input)
        vectors = embed(self._predictor, table, names_of(input), pool, layer, notices)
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
    strands: str | None = None,
    model_config: Location | None = None,
    tokenizer: Location | None = None,
) -> Model:
    """Load a run folder, a model folder, a hub name, a mirror's URL, or a weights file with its `model_config`."""
    predictor = open_predictor(model, device, precision, trust_remote_code, True, beams, model_config, tokenizer)
    choose_strands(predictor, strands).load_weights()
    return Model(predictor)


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
