"""`AdaptClassifier` and `AdaptRegressor` among scikit-learn's tools."""

import pickle

import numpy as np
import pytest
import sklearn
from samples import SMALL, rescaled, shops, table
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator

import raydal

TINY = {"network.steps": 60, "network.width": 16, "network.lr": 0.03}
TINY |= {"divergence.steps": 1, "divergence.width": 4}


def tiny(family):
    return raydal.AdaptClassifier(family=family, seeds=1, workers=0, settings=TINY)


def test_the_estimator_survives_clone_and_pickle():
    (x, y), (x_target, y_target) = rescaled()
    words = np.array(["b", "c", "a"])
    first = raydal.AdaptClassifier(family=["ranked", "linear"], seeds=1, settings=SMALL, workers=0)
    with pytest.raises(NotFittedError):
        first.predict(x)
    model = pickle.loads(pickle.dumps(clone(first).fit(x, words[y], X_target=x_target)))
    assert (model.get_params(), list(model.classes_)) == (first.get_params(), ["a", "b", "c"])
    assert list(model.predict(x_target)) == model.result_.predictions["label"].to_pylist()
    assert model.score(x_target, words[y_target]) >= model.accuracy_floor_ > 0.7
    np.testing.assert_allclose(model.predict_proba(x_target).sum(1), 1)
    assert "AdaptClassifier" in model._repr_html_()


@pytest.mark.filterwarnings("ignore")
def test_it_fails_only_the_checks_that_give_it_too_few_rows():
    checks = check_estimator(tiny("source-only"), on_fail=None)
    failed = {c["check_name"]: c["exception"] for c in checks if c["status"] == "failed"}
    assert set(failed) == {
        "check_classifier_data_not_an_array",
        "check_fit2d_1feature",
        "check_n_features_in_after_fitting",
    }
    assert all("too few" in f"{error} {error.__cause__}" for error in failed.values())


@pytest.mark.filterwarnings("ignore")
def test_the_regressor_fails_only_the_checks_that_give_it_too_few_rows():
    checks = check_estimator(raydal.AdaptRegressor(family="ridge", workers=0), on_fail=None)
    failed = {c["check_name"]: c["exception"] for c in checks if c["status"] == "failed"}
    assert len(failed) <= 4 < 40 < len(checks)
    assert {
        name: error
        for name, error in failed.items()
        if "too few" not in f"{error} {error.__cause__}"
    } == {}


def test_the_estimators_give_intervals_and_sets():
    frame = shops(2, 500)
    x, y = frame.drop(columns=["shop", "label"]), frame.label
    model = raydal.AdaptRegressor(coverage=0.8, workers=0).fit(x[:500], y[:500], X_target=x[500:])
    low, high = model.predict_interval(x[500:]).T
    assert y[500:].between(low, high).mean() == pytest.approx(0.8, abs=0.06)
    assert model.score(x[500:], y[500:]) > 0.85
    signs = raydal.AdaptClassifier(coverage=0.97, workers=0).fit(x[:500], y[:500] > 0, x[500:])
    sets = signs.predict_set(x[500:])
    assert sets[np.arange(500), (y[500:] > 0) * 1].mean() == pytest.approx(0.97, abs=0.025)
    assert sets.sum(1).mean() < 1.4


def test_a_frames_columns_are_named_and_found_in_any_order():
    (x, y), (x_target, _) = rescaled()
    model = tiny("standardised").fit(table(x), y, X_target=table(x_target))
    assert (model.n_features_in_, list(model.feature_names_in_)) == (4, ["x0", "x1", "x2", "x3"])
    assert list(model.predict(table(x_target).iloc[:, ::-1])) == list(
        model.predict(table(x_target))
    )


def test_in_a_pipeline_the_target_is_transformed_too():
    (x, y), (x_target, y_target) = rescaled()
    first_three = FunctionTransformer(lambda rows: rows[:, :3])
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(first_three, tiny("standardised"), transform_input=["X_target"])
        pipeline.fit(x, y, X_target=x_target)
    assert pipeline.score(x_target, y_target) > 0.9


def test_a_grid_search_finds_the_family_that_learns():
    (x, y), _ = rescaled()
    grid = {"settings": [TINY | {"network.lr": 1e-9}, TINY]}
    search = GridSearchCV(tiny("source-only"), grid, cv=2, refit=False)
    with pytest.warns(UserWarning, match="nothing to adapt to"):
        assert search.fit(x, y).best_params_ == {"settings": TINY}
