"""Estimators for scikit-learn. A fitted one holds its model in memory, so it pickles and leaves no folder."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np

from seqtune import api
from seqtune.api.opening import ColumnNames, Location, names_of
from seqtune.data.readers.memory import from_memory
from seqtune.errors import UserError, plural

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, TransformerMixin
    from sklearn.utils import check_consistent_length, check_random_state
    from sklearn.utils.multiclass import check_classification_targets, type_of_target
    from sklearn.utils.validation import check_is_fitted, column_or_1d
except ImportError as error:
    raise ImportError('seqtune.sklearn needs scikit-learn: pip install "seqtune[sklearn]"') from error

__all__ = ["SeqtuneClassifier", "SeqtuneEmbedder", "SeqtuneRegressor"]


class _Estimator(BaseEstimator):  # type: ignore[misc]
    input: ColumnNames
    device: str
    precision: str
    trust_remote_code: bool

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.one_d_array = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """The network is built again on first use, on whatever device is there."""
        return {name: value for name, value in super().__getstate__().items() if name != "_loaded"}

    def _inputs(self, X: Any, *, fitting: bool = False) -> dict[str, list[str]]:
        """One column of sequences, or two for pairs. A DataFrame's are found again by the names that they had."""
        if isinstance(X, str):
            raise UserError("X is one string.", "Pass a list of sequences.")
        table = from_memory(X)
        if fitting:
            self._columns = [table.find(name) for name in names_of(self.input)] or table.names
            self._named, self.n_features_in_ = table.named, len(table.names)
            if len(self._columns) > 2:
                raise UserError(f"X has {len(table.names)} columns.", "Name one, or two for a pair, with input=.")
        if self._named and table.named:
            names = self._columns
        elif not self._named and len(table.names) == self.n_features_in_:
            names = [table.names[int(number) - 1] for number in self._columns]
        elif len(table.names) == len(self._columns):
            names = table.names
        else:
            problem = f"X has {plural(len(table.names), 'column')}, but the model reads {len(self._columns)}."
            raise UserError(problem, "Pass the columns that fit was given.")
        return {f"input_{place}": table.text(name) for place, name in enumerate(names, 1)}

    def _open(self, model: Location) -> api.Model:
        return api.load(model, device=self.device, precision=self.precision, trust_remote_code=self.trust_remote_code)


class _Trained(_Estimator):
    def __init__(
        self,
        model: Location | None = None,
        *,
        method: str | None = None,
        epochs: float | None = None,
        steps: int | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        dropout: float | None = None,
        max_length: int | None = None,
        input: ColumnNames = None,
        alphabet: str | None = None,
        validation: bool = True,
        settings: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = 0,
        device: str = "auto",
        precision: str = "auto",
        trust_remote_code: bool = False,
        verbose: bool = False,
    ) -> None:
        self.model, self.method, self.epochs, self.steps, self.batch_size = model, method, epochs, steps, batch_size
        self.lr, self.dropout, self.max_length, self.input, self.alphabet = lr, dropout, max_length, input, alphabet
        self.validation, self.settings, self.random_state, self.device = validation, settings, random_state, device
        self.precision, self.trust_remote_code, self.verbose = precision, trust_remote_code, verbose

    def _train(self, X: Any, y: np.ndarray, task: str) -> Self:
        inputs = self._inputs(X, fitting=True)
        check_consistent_length(inputs["input_1"], y)
        targets = {f"target_{place}": column for place, column in enumerate(y.reshape(len(y), -1).T, 1)}
        # A search hands over NumPy's numbers.
        flags = {name: _plain(value) for name, value in self.get_params(deep=False).items()}
        for name in ("input", "validation", "settings", "verbose"):
            del flags[name]
        seed = flags.pop("random_state")
        flags["seed"] = seed if isinstance(seed, int) else int(check_random_state(seed).randint(2**31 - 1))
        # Where a column calls every row training, only validation rows are held out.
        data = {**inputs, **targets, "part": ["train"] * len(y)}
        flags |= {"split": "column:part" if self.validation else "none", "baselines": False, "similarity": False}
        flags |= {"task": task, "input": list(inputs), "target": list(targets), "quiet": not self.verbose}
        with tempfile.TemporaryDirectory() as folder:
            run = api.train(data, out=Path(folder, "run"), set=self.settings, **flags)
            saved = run.path / "model"
            self._files = {p.relative_to(saved).as_posix(): p.read_bytes() for p in saved.rglob("*") if p.is_file()}
        self.result_ = {key: value for key, value in run.result.items() if key != "run"}
        self._loaded: api.Model | None = None
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_files")

    def save(self, folder: Location) -> None:
        """Write the model to a new folder, for `seqtune.load` and the commands."""
        check_is_fitted(self)
        if any(Path(folder).glob("*")):
            raise UserError("this folder is not empty.", "Name a new one.", str(folder))
        for name, content in self._files.items():
            (Path(folder) / name).parent.mkdir(parents=True, exist_ok=True)
            (Path(folder) / name).write_bytes(content)

    def _model(self) -> api.Model:
        check_is_fitted(self)
        if (loaded := getattr(self, "_loaded", None)) is None:
            with tempfile.TemporaryDirectory() as folder:
                self.save(folder)
                loaded = self._loaded = self._open(folder)
        return loaded

    def _filled(self, X: Any) -> dict[str, list[str]]:
        inputs = self._inputs(X)
        for column in inputs.values():
            if "" in column:
                raise UserError(f"Row {column.index('') + 1} of X has no sequence.", "Fill it in, or remove the row.")
        return inputs


class SeqtuneRegressor(RegressorMixin, _Trained):  # type: ignore[misc]
    """Fine-tunes a transformer on one or several numbers for each sequence. NaN is a missing target.

    Parameters are the flags of `seqtune train`, and `settings` maps dotted recipe keys to values. With `validation`,
    a tenth of the rows is held out to choose the best step. `result_` is what `seqtune train --json` prints.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        y = np.asarray(y, dtype=np.float64)
        self._shape = y.shape[1:]
        return self._train(X, y, "regression")

    def predict(self, X: Any) -> np.ndarray:
        return self._model().predict(self._filled(X)).reshape(-1, *self._shape)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """As `predict` with one more axis: the lower and upper end of a conformal interval."""
        return self._model().predict_interval(self._filled(X), coverage=coverage).reshape(-1, *self._shape, 2)


class SeqtuneClassifier(ClassifierMixin, _Trained):  # type: ignore[misc]
    """Fine-tunes a transformer on a class for each sequence, or on a matrix of 0 and 1 for several labels.

    Its parameters are those of `SeqtuneRegressor`.
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        check_classification_targets(y)
        if type_of_target(y) == "multilabel-indicator":
            flags = np.asarray(y.toarray() if hasattr(y, "toarray") else y, dtype=np.int64)
            self.classes_ = np.arange(flags.shape[1])
            return self._train(X, flags, "multilabel")
        self.classes_, places = np.unique(column_or_1d(y, warn=True), return_inverse=True)
        return self._train(X, places, "classification")

    def predict(self, X: Any) -> np.ndarray:
        """With unequal classes, thresholds from validation decide, so this need not be the likeliest class."""
        said = self._model().predict(self._filled(X))
        return said if said.ndim == 2 else self.classes_[said]

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._model().predict_proba(self._filled(X))


class SeqtuneEmbedder(TransformerMixin, _Estimator):  # type: ignore[misc]
    """Turns sequences into the vectors of a model that stays as it is. A pickle holds its name, not its weights."""

    def __init__(
        self,
        model: Location,
        *,
        pool: str = "mean",
        layer: int | None = None,
        input: ColumnNames = None,
        device: str = "auto",
        precision: str = "auto",
        trust_remote_code: bool = False,
    ) -> None:
        self.model, self.pool, self.layer, self.input = model, pool, layer, input
        self.device, self.precision, self.trust_remote_code = device, precision, trust_remote_code

    def fit(self, X: Any, y: Any = None) -> Self:
        if self.pool not in ("mean", "first"):
            raise UserError(f"pool is {self.pool!r}.", 'Use "mean" or "first".')
        inputs = self._inputs(X, fitting=True)
        self._loaded = self._open(self.model)
        self.n_features_out_ = self._embed({name: column[:1] for name, column in inputs.items()}).shape[1]
        return self

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._embed(self._inputs(X))

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        check_is_fitted(self)
        return np.array([f"embedding{place}" for place in range(self.n_features_out_)], dtype=object)

    def _embed(self, inputs: dict[str, list[str]]) -> np.ndarray:
        if not hasattr(self, "_loaded"):
            self._loaded = self._open(self.model)
        return np.asarray(self._loaded.embed(inputs, pool=self.pool, layer=_plain(self.layer), input=list(inputs)))


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
