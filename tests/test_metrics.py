"""The metrics against scikit-learn's, their thresholds, and their intervals from labels."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from samples import score_log
from sklearn import metrics

import raydal
from raydal.arrays import softmax
from raydal.evaluate.labels import drawing_chances, drawing_order, drawn_weights
from raydal.evaluate.measured import by_sample
from raydal.metrics import ACCURACY, Goal, MetricSettings
from raydal.scored import Scored

BY_LABELS = {
    "f1": metrics.f1_score,
    "precision": metrics.precision_score,
    "recall": metrics.recall_score,
}


@pytest.mark.filterwarnings("ignore")
@given(st.integers(0, 999), st.integers(2, 4), st.booleans())
def test_every_metric_is_scikit_learns(seed, classes, one_class):
    rng = np.random.default_rng(seed)
    p = softmax(rng.normal(size=(40, classes)).round() + 2 * rng.normal(size=classes))
    y = np.r_[range(classes), rng.integers(classes, size=40 - classes)]
    positive = 1 if one_class else None
    scored, labels, weights = Scored.by_labels(p, y), p.argmax(1), rng.random(40)
    which = {"labels": [1] if one_class else None, "average": "macro", "zero_division": 0}
    expected = {name: partial(score, y, labels, **which) for name, score in BY_LABELS.items()}
    expected["accuracy"] = partial(metrics.accuracy_score, y, labels)
    expected["balanced-accuracy"] = partial(metrics.balanced_accuracy_score, y, labels)
    expected["log-loss"] = partial(metrics.log_loss, y, p)
    against_the_rest = (y == 1, p[:, 1]) if one_class else (np.eye(classes)[y], p)
    expected["auc"] = partial(metrics.roc_auc_score, *against_the_rest)
    for name, score in expected.items():
        assert Goal(name, positive)(scored) == approx(score()), name
        assert Goal(name, positive)(scored.weighted(weights)) == approx(
            score(sample_weight=weights)
        )
    (_, false_positives), (false_negatives, _) = metrics.confusion_matrix(y == 1, labels == 1)
    assert Goal("cost", 1, costs=(1, 5))(scored) == approx(
        (false_positives + 5 * false_negatives) / 40
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("accuracy", 0.8),
        ("balanced-accuracy", 0.5),
        ("auc", 0.5),
        ("f1", 1 / 3),
        ("precision", 0.2),
        ("recall", 1),
        ("log-loss", scipy.stats.entropy([0.2, 0.8])),
        ("cost", 0.6),
    ],
)
def test_the_baseline_is_the_best_constants(name, value):
    scored = Scored.by_labels(np.full((10, 2), 0.5), np.array([1] * 2 + [0] * 8))
    assert Goal(name, 1, costs=(1, 3)).baseline(scored) == approx(value)


def population(rows=20_000, share=0.02):
    log = score_log(1, rows, share, strength=1.8)
    return np.c_[1 - log.p, log.p], log.label.to_numpy(int)


@pytest.mark.parametrize(
    "goal", [Goal("f1", 1), Goal("cost", 1, costs=(1, 9)), Goal("balanced-accuracy", 1)]
)
def test_no_threshold_does_clearly_better_than_the_chosen_one(goal):
    p, y = population()
    chosen = goal(Scored.by_labels(p, y, (p * goal.class_weights(p)).argmax(1)))
    others = [
        goal(Scored.by_labels(p, y, (p[:, 1] > t).astype(int))) for t in np.linspace(0.01, 0.9, 60)
    ]
    assert goal.sign * chosen > max(goal.sign * each for each in others) - 0.01


def test_balanced_accuracy_does_not_divide_by_a_vanishing_prior():
    assert Goal("balanced-accuracy").class_weights(np.array([[1.0, 0]])) == approx([1, 100])


@pytest.mark.parametrize("right", [50, 45, 20])
def test_the_interval_of_a_proportion_is_clopper_and_pearsons(right):
    p = np.tile([[0.2, 0.8], [0.8, 0.2]], (25, 1))
    scored = Scored.by_labels(p, np.where(np.arange(50) < right, p.argmax(1), p.argmin(1)))
    exact = scipy.stats.binomtest(right, 50).proportion_ci()
    assert by_sample(ACCURACY, scored, scored) == approx((right / 50, *exact), abs=0.025)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["auc", "f1", "precision", "recall", "cost", "log-loss"])
def test_for_a_rare_class_drawn_rows_give_a_valid_interval_that_may_be_narrower(name):
    (p, y), goal = population(5000), Goal(name, 1, costs=(1, 9))
    decisions, rng = (p[:, 1] > 0.2).astype(int), np.random.default_rng(0)
    everything = Scored.by_labels(p, y, decisions)
    chances = drawing_chances(goal, Scored.by_belief(p, p)._replace(decisions=decisions))

    def interval(chances):
        order = drawing_order(np.arange(len(y)), p[:, :0], p, rng, chances)
        rows = order["row"].to_numpy()[:150]
        return by_sample(goal, everything.take(rows), everything, drawn_weights(order, rows))

    drawn, uniform = (np.array([interval(each) for _ in range(20)]) for each in (chances, None))
    true = goal(everything)
    assert ((drawn[:, 1] <= true) & (true <= drawn[:, 2])).mean() >= 0.9
    if name in ("f1", "precision"):
        assert np.ptp(drawn, axis=1).mean() < 0.8 * np.ptp(uniform, axis=1).mean()


@pytest.mark.parametrize(
    ("classes", "changes", "expected"),
    [
        (["yes", "no"], {"metric": "ROC_AUC"}, Goal("auc", 0)),
        (["ill", "well"], {"metric": "f1"}, Goal("f1", 1)),
        (
            [0, 1, 2],
            {"metric": "cost", "positive": 2.0, "cost": "FN=5, fp=0.5"},
            Goal("cost", 2, costs=(0.5, 5)),
        ),
        ([0, 1], {"positive": "2"}, 'there is no class "2"'),
        ([0, 1], {"metric": "cost"}, "needs the cost of each mistake"),
        ([0, 1], {"metric": "cost", "cost": "1,5"}, "as fp=1,fn=5"),
        ([0, 1, 2], {"threshold": 0.3}, "decides between two classes"),
    ],
)
def test_the_flags_give_the_goal_or_a_cause(classes, changes, expected):
    def goal():
        return MetricSettings().changed(changes).goal(classes, np.arange(len(classes))[::-1])

    if isinstance(expected, Goal):
        assert goal() == expected
    else:
        with pytest.raises(raydal.InputError, match=expected):
            goal()


SOURCE, TARGET = (score_log(1, 2000, 0.08, seed)[["age", "noise", "label"]] for seed in (0, 1))


@pytest.mark.parametrize(
    ("options", "threshold"),
    [({"cost": "fp=1,fn=4"}, 0.2), ({"metric": "recall", "threshold": 0.1}, 0.1)],
)
def test_adapt_labels_by_the_threshold_and_shows_calibrated_probabilities(options, threshold):
    model = raydal.AdaptClassifier(**options, workers=0).fit(
        SOURCE[["age", "noise"]], SOURCE.label, TARGET
    )
    result, table = model.result_, model.result_.predictions.to_pandas()
    assert (result.threshold, result.positive) == (approx(threshold), 1)
    assert list(table.label) == list(table.p_1 >= threshold) == list(model.predict(TARGET))
    assert table.p_1.mean() == approx(SOURCE.label.mean(), abs=0.02)
    assert result.metric_range[0] <= result.oracle_metric <= result.metric_range[1]
    assert result.metric_estimate == approx(result.oracle_metric, abs=0.06)


def test_adapt_measures_a_metric_by_rows_that_were_drawn_for_it():
    first = raydal.adapt(SOURCE, TARGET, metric="f1", workers=0)
    assert first.oracle_metric == approx(metrics.f1_score(TARGET.label, first.predictions["label"]))
    ids = raydal.sample(first, TARGET, rows=100).rows["id"].to_numpy()
    assert TARGET.label[ids].mean() > 1.5 * TARGET.label.mean()
    result = raydal.adapt(
        SOURCE,
        TARGET,
        metric="f1",
        target_labels=pd.DataFrame({"id": ids, "label": TARGET.label[ids]}),
        workers=0,
    )
    assert (result.basis, result.target_labels.sampling) == ("labels", "drawn")
    assert result.metric_range[0] <= result.oracle_metric <= result.metric_range[1]
    assert result.accuracy_interval[0] <= result.oracle_accuracy <= result.accuracy_interval[1]
