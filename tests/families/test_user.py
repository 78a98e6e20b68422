"""Users' classes, scikit-learn's classifiers and SKADA's estimators as families."""

import json
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skada
from samples import clusters, codes, matched, rescaled, results, table
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import raydal


class Standardise:
    name = "standardise"

    def fit(self, source, labels, target, seed):
        self.scalers = {"source": StandardScaler().fit(source)}
        self.scalers["target"] = StandardScaler().fit(target)
        self.model = GaussianNB().fit(self.scalers["source"].transform(source), labels)
        return self

    def predict_proba(self, x, domain):
        return self.model.predict_proba(self.scalers[domain].transform(x))


def variant(**attributes):
    return type("Variant", (Standardise,), {"name": "variant", **attributes})()


def members(result, family):
    return [m for m in result.models if (m.family, m.kind) == (family, "member")]


def test_a_users_members_are_measured_as_they_would_be_outside():
    (x, y), (x_target, y_target) = source, target = rescaled(1000)
    family = Standardise()
    result = matched(source, target, [family, "ranked"], {"network.steps": None}, seeds=None)
    outside = Standardise().fit(x, y, x_target, 0).predict_proba(x_target, "target").argmax(1)
    found = [member.oracle_accuracy for member in members(result, "standardise")]
    assert found == pytest.approx([(outside == y_target).mean()] * 5, abs=0.01)
    assert result.families[0].oracle_accuracy == pytest.approx(found[0], abs=0.015)
    assert 0.85 < result.accuracy_floor < result.oracle_accuracy
    assert not vars(family)


def test_fit_gets_the_rows_as_given_and_sorted_classes_and_never_its_held_out_rows():
    (x, y), (x_target, y_target) = rescaled(100)
    calls, words = [], np.array(["b", "c", "a"])

    def fit(self, *arguments):
        calls.append(arguments)
        return Standardise.fit(self, *arguments)

    matched((x, words[y]), (x_target, words[y_target]), variant(fit=fit), seeds=None)
    trained = np.zeros(100)
    for source, labels, target, _ in calls:
        rows = np.linalg.norm(source[:, None] - x, axis=2).argmin(1)
        np.testing.assert_allclose(source, x[rows], rtol=1e-6)
        np.testing.assert_allclose(np.sort(target, 0), np.sort(x_target, 0), rtol=1e-6)
        assert list(np.sort(words)[labels]) == list(words[y[rows]])
        trained[rows] += 1
    assert set(trained) == {4}
    assert len({seed for *_, seed in calls}) == 5


def test_a_class_that_a_fold_lacks_does_not_shift_the_others():
    (x, y), target = rescaled()
    result = matched((x, [-5, *y[1:]]), target, Standardise(), seeds=None)
    assert min(m.oracle_accuracy for m in members(result, "standardise")) > 0.93


def test_an_unseeded_forest_gives_the_same_twice_and_leaves_numpys_generator_alone():
    state = np.random.get_state()[1]
    first, second = (matched(clusters(0), clusters(1), RandomForestClassifier(5)) for _ in "12")
    assert (results(first), first.predictions) == (results(second), second.predictions)
    assert (state == np.random.get_state()[1]).all()


def test_two_estimators_of_one_class_are_one_method():
    result = matched(clusters(0), clusters(1), [GaussianNB(), GaussianNB(var_smoothing=1e-3)])
    assert [f.name for f in result.families] == ["GaussianNB", "GaussianNB_2", "combined"]
    assert (result.accuracy_floor, codes(result)) == (None, ["no-floor"])


def test_independent_seeds_have_a_floor_by_themselves():
    result = matched(*rescaled(1000), variant(independent_seeds=True, seeds=4), seeds=None)
    assert len(result.families[0].worst_case_set) == 2
    assert 0.8 < result.accuracy_floor < result.oracle_accuracy


def test_a_failing_family_is_named_and_the_others_go_on():
    broken = variant(fit=lambda *arguments: 1 / 0)
    result = matched(*rescaled(), [broken, "ranked", "standardised"])
    (warning,) = result.warnings
    assert warning.code == "family-failed"
    assert "variant failed, and is left out: ZeroDivisionError: division by" in warning.message
    assert (
        results(result)["models"]
        == results(matched(*rescaled(), ["ranked", "standardised"]))["models"]
    )
    with pytest.raises(raydal.JobError, match="the family variant failed: ZeroDivisionError"):
        matched(*rescaled(), broken)


def test_a_wrong_shape_or_a_network_that_diverges_on_the_votes_fails_that_family_alone():
    families = [variant(predict_proba=lambda self, x, domain: x), Standardise(), "ranked"]
    result = matched(*rescaled(), families, {"womp.lr": 1e30})
    assert (result.predictor, codes(result)[:2]) == ("ranked-womp", ["family-failed"] * 2)


def test_a_changed_family_is_not_answered_from_the_store():
    def backwards(self, x, domain):
        return Standardise.predict_proba(self, x, domain)[:, ::-1]

    families = variant(), variant(predict_proba=backwards)
    right, wrong = (matched(*rescaled(), family, out="run") for family in families)
    assert right.oracle_accuracy > 0.9 > 0.5 > wrong.oracle_accuracy


@pytest.mark.parametrize(
    "estimator",
    [
        RidgeClassifier(),
        make_pipeline(StandardScaler(), LogisticRegression()),
        skada.CORAL(),
        skada.LinearOTMapping(),
        skada.KMMReweight(),
        skada.SubspaceAlignment(n_components=4),
        skada.JDOTClassifier(),
        skada.make_da_pipeline(skada.PerDomain(StandardScaler()), GaussianNB()),
    ],
    ids=lambda estimator: str(estimator)[:20],
)
def test_estimators_are_families_as_they_stand(estimator):
    result = matched(clusters(0, 200), clusters(1, 200), estimator, seeds=1)
    assert result.models[0].oracle_accuracy > 0.85 < result.models[0].source_accuracy


@pytest.mark.parametrize(
    "estimator",
    [skada.CORAL(), skada.LinearOTMapping(), skada.JDOTClassifier()],
    ids=lambda e: str(e)[:20],
)
def test_skadas_estimators_undo_a_shift_that_defeats_their_base_estimator(estimator):
    source, (x, labels) = clusters(0, 300), clusters(1, 300)
    plain = LogisticRegression().fit(*source).score(x + 8, labels)
    result = matched(source, (x + 8, labels), estimator, seeds=1)
    assert result.models[0].oracle_accuracy > 0.8 > 0.5 > plain


def test_a_skada_pipeline_is_told_the_domains():
    adapting = skada.make_da_pipeline(skada.PerDomain(StandardScaler()), GaussianNB())
    result = matched(*rescaled(), [adapting, make_pipeline(GaussianNB())], seeds=1)
    assert result.models[0].oracle_accuracy > 0.93 > 0.7 > result.models[1].oracle_accuracy


def noisy(self, x, domain):
    return 0.9 * Standardise.predict_proba(self, x, domain) + np.random.dirichlet([1] * 3) / 10


def transductive(self, x, domain):
    return self.model.predict_proba(StandardScaler().fit_transform(x))


def unseeded(self, source, labels, target, seed):
    rows = np.random.default_rng().integers(len(source), size=60)
    return Standardise.fit(self, source[rows], labels[rows], target, seed)


@pytest.mark.parametrize(
    ("family", "message"),
    [
        (3, "int is no family"),
        ("coral", 'there is no family "coral"'),
        ("nowhere:Coral", "cannot load the family nowhere:Coral"),
        (variant(name=None), "needs a name"),
        (variant(name="combined"), '"combined" is taken'),
        (variant(seeds=0), "seeds must be a whole number from 1"),
        (variant(fit=lambda *a: None), "fit returned NoneType, with no predict_proba"),
        (variant(predict_proba=lambda s, x, d: x), r"returned shape \(60, 4\), not \(60, 3\)"),
        (variant(predict_proba=lambda s, x, d: x[:, :3]), "not probabilities that sum to 1"),
        (variant(predict_proba=lambda s, x, d: np.eye(3)[x[:, :3].argmin(1)]), "must be class k"),
        (variant(predict_proba=transductive), "depend on the other rows"),
        (variant(predict_proba=noisy), "depend on the other rows"),
        (variant(fit=unseeded), "two fits with one seed differ"),
        (variant(lock=threading.Lock()), "the family variant"),
    ],
)
def test_the_check_names_what_is_wrong(family, message):
    with pytest.raises(raydal.InputError, match=message):
        raydal.check_family(family)


@pytest.mark.slow
def test_a_sweep_compares_a_users_family_with_a_built_in_one():
    Path("mine.py").write_text("from sklearn.naive_bayes import GaussianNB as Bayes")
    choices = [["mine:Bayes", "source-only"], ["ranked", "standardised"]]
    config = {"job": "adapt", "data": [table(*d) for d in rescaled()], "space": {"family": choices}}
    small = {"seeds": 1, "network.steps": 100, "divergence.steps": 100}
    assert raydal.tune(config, settings=small, workers=0).best == {"family": choices[1]}


WINE = """
import sys
import raydal, skada
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from mine import Coral

class FromScript(Coral):
    name = "from-script"

pipeline = skada.make_da_pipeline(StandardScaler(), skada.CORALAdapter(), LogisticRegression())
families = [RandomForestClassifier(), pipeline, Coral(), FromScript()]
raydal.adapt(*sys.argv[1:], label="quality", family=families, seeds=2, workers=2, out="run")
"""


@pytest.mark.slow
def test_on_wine_and_two_workers_and_then_predicting_without_the_users_code(real_data, coral):
    files = [real_data / f"wine_quality/winequality-{colour}.csv" for colour in ("red", "white")]
    Path("job.py").write_text(WINE)
    Path("mine.py").write_text(coral)
    subprocess.run([sys.executable, "job.py", *files], check=True)
    Path("mine.py").unlink(), Path("job.py").unlink()
    command = [sys.executable, "-m", "raydal", "predict", "run", files[1], "--out", "again.parquet"]
    subprocess.run(command, check=True)
    again, saved = pd.read_parquet("again.parquet"), pd.read_parquet("run/predictions.parquet")
    pd.testing.assert_frame_equal(again.drop(columns="unfamiliar"), saved)
    families = json.loads(Path("run/summary.json").read_text())["families"]
    assert [family["name"] for family in families] == [
        "RandomForestClassifier",
        "StandardScaler+CORALAdapter+LogisticRegression",
        "coral",
        "from-script",
        "combined",
    ]
    assert families[2]["oracle_accuracy"] > 0.42


def test_a_family_for_numbers_is_checked_on_numbers():
    class Mean:
        name = "mean"

        def fit(self, source, labels, target, seed):
            self.mean = labels.mean()
            return self

        def predict(self, x, domain):
            return np.full(len(x), self.mean)

    raydal.check_family(LinearRegression())
    with pytest.raises(raydal.InputError, match="fails on a plain relation"):
        raydal.check_family(Mean(), "regression")
    with pytest.raises(raydal.InputError, match="is for regression"):
        raydal.check_family(LinearRegression(), "classification")
