"""The estimators, driven by scikit-learn itself."""

import pickle
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import RESIDUES, gc_table, sequences
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import seqtune
from seqtune.sklearn import SeqtuneClassifier, SeqtuneEmbedder, SeqtuneRegressor

DNA = sequences(20, "AT") + sequences(20, "GC")
KINDS = np.array(["weak"] * 20 + ["strong"] * 20)


@pytest.fixture(autouse=True)
def _nothing_is_left(tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    yield
    assert [path.name for path in tmp_path.rglob("*") if "torchinductor" not in path.name] == ["temporary"]


def test_a_classifier_is_cross_validated_in_a_pipeline():
    pipeline = make_pipeline(FunctionTransformer(np.char.upper), SeqtuneClassifier(steps=12, validation=False))
    assert cross_val_score(pipeline, np.char.lower(DNA), KINDS, cv=2, scoring="roc_auc").tolist() == [1, 1]


def test_a_search_finds_the_rate_that_learns():
    table = pd.DataFrame(gc_table(60))
    estimator = SeqtuneRegressor(steps=15, input="sequence", validation=False)
    search = GridSearchCV(estimator, {"lr": np.array([0, 2e-3])}, cv=[(range(40), range(40, 60))], error_score="raise")
    search.set_params(estimator__settings={"training.head_lr": None}).fit(table, table.y)
    assert search.best_params_ == {"lr": 2e-3}
    np.testing.assert_array_equal(search.predict(table[["y", "sequence"]]), search.predict(list(table.sequence)))


def test_a_pickle_predicts_the_same_and_a_clone_is_unfitted(tmp_path_factory):
    fitted = SeqtuneClassifier(steps=12, validation=False).fit(DNA, KINDS)
    assert fitted.predict(pd.Series(DNA)).tolist() == KINDS.tolist()
    copy = pickle.loads(pickle.dumps(fitted))
    np.testing.assert_array_equal(copy.predict_proba(np.array(DNA)[:, None]), fitted.predict_proba(DNA))
    assert fitted.classes_[copy.predict_proba(DNA).argmax(axis=1)].tolist() == KINDS.tolist()
    copy.save(folder := tmp_path_factory.mktemp("saved"))
    np.testing.assert_array_equal(seqtune.load(folder).predict_proba(DNA), fitted.predict_proba(DNA))
    assert not list(Path(folder).glob("training-rows*"))
    with pytest.raises(NotFittedError):
        clone(fitted).predict(DNA)
    with pytest.raises(ValueError, match="Row 2"):
        fitted.predict(["ACGT", None])


def test_several_targets_and_pairs_keep_their_shapes():
    pairs, y = list(zip(sequences(100), sequences(100, seed=1), strict=True)), np.arange(200).reshape(100, 2)
    regressor = SeqtuneRegressor(steps=2).fit(pairs, y)
    assert regressor.result_["rows"] == {"train": 90, "valid": 10, "test": 0}
    np.testing.assert_allclose(regressor.predict_interval(pairs).mean(axis=2), regressor.predict(pairs))
    assert SeqtuneClassifier(steps=2).fit(pairs, y % 3 == 0).predict(pairs[:3]).shape == (3, 2)


def test_bad_data_is_refused():
    with pytest.raises(ValueError, match="inconsistent numbers"):
        SeqtuneRegressor().fit(DNA, [1, 2])
    with pytest.raises(ValueError, match="3 columns"):
        SeqtuneRegressor().fit(pd.DataFrame({"a": DNA, "b": DNA, "c": DNA}), range(40))
    with pytest.raises(ValueError, match="Unknown label type"):
        SeqtuneClassifier().fit(DNA, np.linspace(0, 1, 40))


def test_the_embedder_feeds_a_linear_model(models):
    proteins = sequences(30, RESIDUES)
    pipeline = make_pipeline(SeqtuneEmbedder(models["esm"]), Ridge()).fit(proteins, range(30))
    vectors = seqtune.load(models["esm"]).embed(proteins)
    expected = Ridge().fit(vectors, range(30)).predict(vectors)
    np.testing.assert_allclose(pickle.loads(pickle.dumps(pipeline)).predict(proteins), expected, rtol=1e-5)
    assert len(pipeline[0].get_feature_names_out()) == 32
