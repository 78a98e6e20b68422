"""Scores against SciPy and scikit-learn, and the oracle by hand."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.stats
from evaluate.by_hand import TASK, TRUTH, flipped, outputs
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn import metrics

from raydal.data.rows import make_rows
from raydal.evaluate.scores import Oracle, disagreement_table, entropy, infomax
from raydal.scored import Scored


def oracle(labels, groups=None, **options):
    """`labels` are class numbers, None for no label, or a text."""
    names = [TASK.classes[each] if each in (0, 1) else each for each in labels]
    return Oracle.of(
        make_rows("t", np.ones((len(labels), 1)), names, groups=groups), TASK, **options
    )


def test_entropy_and_infomax_are_scipys():
    p = np.vstack([np.random.default_rng(0).dirichlet([1, 2, 3], 50), [1, 0, 0]])
    assert entropy(p) == approx(scipy.stats.entropy(p, axis=1).mean())
    assert infomax(p) == approx(scipy.stats.entropy(p.mean(0)) - entropy(p))


@given(st.integers(0, 1000), st.integers(2, 5))
def test_the_figures_by_class_are_scikit_learns(seed, classes):
    """One more class is in the labels alone."""
    rng, known = np.random.default_rng(seed), range(classes)
    p, labels = rng.dirichlet([1] * classes, 200).round(1), rng.integers(classes + 1, size=200)
    scored = Scored.by_labels(p, labels)
    precision, recall, _, counts = metrics.precision_recall_fscore_support(
        labels, p.argmax(1), labels=known
    )
    assert scored.by_class() == {
        "share": approx(counts / 200),
        "recall": approx(recall),
        "precision": approx(precision),
        "auc": approx([metrics.roc_auc_score(labels == k, p[:, k]) for k in known]),
    }
    assert scored.confusion().accuracy == approx(metrics.accuracy_score(labels, p.argmax(1)))


def test_the_figures_of_a_class_without_rows_or_predictions_are_undefined():
    found = Scored.by_labels(np.eye(3)[[0, 1]], np.array([0, 1])).by_class()
    assert [each[2] for each in found.values()] == approx([0, np.nan, np.nan, np.nan], nan_ok=True)


@pytest.mark.parametrize(
    ("confidence", "accuracy", "expected"),
    [(0.9, 0.7, 0.7), (0.9, 0.95, 0.9), (0.9, 0.3, 0.5), (0.5, 0.8, 0.5), (0.4, 0.45, 0.4)],
)
def test_a_belief_is_flattened_to_an_accuracy_and_never_sharpened(confidence, accuracy, expected):
    scored = Scored.by_belief(outputs(TRUTH), outputs(TRUTH, confidence), accuracy)
    assert scored.truth == approx(np.c_[outputs(TRUTH, expected), np.zeros(100)])


def test_a_prior_is_worth_so_many_rows():
    labels = Scored.by_labels(outputs(TRUTH[:30]), TRUTH[:30])
    prior = Scored.by_belief(outputs(TRUTH), outputs(TRUTH), 0.6)
    assert labels.joined(prior.weighted(10 / 100)).confusion().accuracy == approx((30 + 6) / 40)


def test_the_calibration_error_and_its_table_by_hand():
    """The last bin has confidence 0.975 and accuracy 0.5, and the seventh has 0.65 and 1."""
    said = outputs(np.array([0, 0, 0, 1, 1, 0]), [0.95, 1.0, 0.65, 0.65, 0.5, 0.55])
    found = oracle([0, 1, 0, 1, None, None])
    assert found.calibration_error(said) == approx(0.5 * 0.475 + 0.5 * 0.35)
    table = found.calibration_table({"a": said, "b": outputs(np.ones(6))}).to_pydict()
    assert (table["model"], table["bin"]) == (["a"] * 10 + ["b"] * 10, [*range(10)] * 2)
    assert table["rows"][:10] == [0, 0, 0, 0, 1, 1, 2, 0, 0, 2]
    assert table["oracle_rows"][:10] == [0, 0, 0, 0, 0, 0, 2, 0, 0, 2]
    assert table["oracle_confidence"][5:10] == approx([None, 0.65, None, None, 0.975])
    assert table["oracle_accuracy"][5:10] == [None, 1, None, None, 0.5]


def test_a_single_row_of_low_confidence_has_the_first_bin():
    first = oracle([0]).calibration_table({"a": np.full((1, 20), 0.05)}).to_pylist()[0]
    assert [*first.values()] == ["a", 0, 1, 1, 0.05, 1]


def test_members_are_scored_on_their_sample_and_never_on_rows_that_were_learnt():
    found = oracle([0, 1, 1, 0, 1], sample=np.array([4, 3, 0, 2]), learnt=np.array([0]))
    assert (found.rows, found.accuracy(outputs(np.array([1, 0, 1, 0])))) == (4, approx(2 / 3))
    assert found.calibration_error(outputs(np.array([1, 0, 1, 0]))) == approx(0.9 - 2 / 3)
    assert sum(found.calibration_table({"a": outputs(np.ones(4))})["oracle_rows"].to_pylist()) == 3
    whole = outputs(np.ones(5))
    assert found.accuracy(whole, sampled=False) == found.scored(whole).confusion().accuracy == 0.75
    assert (found.interval(whole), found.notices(whole)) == (None, [])


def test_without_labels_there_are_no_figures():
    found, said = Oracle.of(make_rows("t", np.ones((100, 1))), TASK), outputs(TRUTH)
    figures = found.accuracy, found.calibration_error, found.scored, found.interval
    assert ([each(said) for each in figures], found.rows, found.notices(said)) == (
        [None] * 4,
        0,
        [],
    )


@pytest.mark.parametrize(("groups", "draws"), [(None, 40), (np.arange(100) // 4, 10)])
def test_a_partly_labelled_target_gets_clopper_and_pearsons_interval(groups, draws):
    found = oracle([*TRUTH[:40], *[None] * 60], groups, sample=np.arange(5))
    expected = scipy.stats.binomtest(draws * 8 // 10, draws).proportion_ci()
    assert found.interval(outputs(flipped(8))) == approx(expected)


def test_a_label_that_the_source_lacks_is_an_error_unless_all_are_such():
    some, every = oracle([0, 1, "maybe", "maybe"]), oracle(["y", None, "n", "y"])
    said = outputs(TRUTH[:4])
    assert (some.accuracy(said), every.accuracy(said), every.rows) == (0.5, None, 0)
    (notice,) = some.notices(said)
    assert (notice.code, notice.message[:13]) == ("oracle-unknown-labels", "2 target rows")
    assert ("count as errors" in notice.message, "no true accuracy" in every.warning) == (
        True,
        True,
    )


def test_labels_on_the_least_confident_rows_are_no_sample_of_the_unlearnt_ones():
    found, said = oracle([*TRUTH[:40], *[None] * 60]), outputs(TRUTH, np.linspace(0.6, 1, 100))
    assert [each.code for each in found.notices(said)] == ["oracle-not-random"]
    assert replace(found, unlearnt=np.arange(100) < 40).notices(said) == []


def test_the_disagreement_of_each_two_models():
    models = {"a": outputs(TRUTH), "b": outputs(flipped(10)), "c": outputs(flipped(30, 5))}
    assert disagreement_table(models, TASK).to_pydict() == {
        "model": [*"aaabbbccc"],
        "other": [*"abcabcabc"],
        "share": approx([0, 0.1, 0.25, 0.1, 0, 0.25, 0.25, 0.25, 0]),
    }


@pytest.mark.parametrize(("rows", "share"), [(20_000, 0.5), (20_001, 0)])
def test_a_large_target_is_compared_on_evenly_spaced_rows(rows, share):
    models = {"a": outputs(np.zeros(rows)), "b": outputs(np.arange(rows) % 2)}
    assert disagreement_table(models, TASK)["share"][1].as_py() == share
