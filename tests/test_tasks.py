"""Classification and its metrics, against scikit-learn, SciPy and cases by hand."""

import numpy as np
import pyarrow as pa
import pytest
import scipy.optimize
import scipy.stats
from pytest import approx
from scipy.special import log_softmax, softmax
from sklearn import metrics

from raydal.data.rows import make_rows
from raydal.errors import InputError
from raydal.tasks.choice import check_pair
from raydal.tasks.classification import Classification, fit_temperature, tempered

TASK = Classification(("pear", "apple", "fig"))
OUTPUTS = np.array([[0.5, 0.3, 0.2], [0.1, 0.2, 0.7]])


def planted(rows):
    """Logits, and labels that are drawn by them."""
    rng = np.random.default_rng(0)
    logits = 2 * rng.normal(size=(rows, 3))
    return logits, (logits + rng.gumbel(size=logits.shape)).argmax(1), rng.uniform(size=rows)


def test_labels_are_numbered_as_the_task_lists_them():
    truth = TASK.encode(pa.array(["fig", None, "pear", "plum"]), 4)
    assert (truth.tolist(), TASK.is_labelled(truth).tolist()) == ([2, -1, 0, 3], [1, 0, 1, 1])
    assert (TASK.encode(None, 2).tolist(), TASK.sorted_numbers.tolist()) == ([-1, -1], [1, 2, 0])
    assert Classification.of(pa.array(TASK.classes)) == TASK


def test_the_priors_are_weighted_and_include_absent_classes():
    assert TASK.priors(np.array([0, 1, 1, 1])) == approx([0.25, 0.75, 0])
    assert TASK.priors(np.array([0, 1]), np.array([4, 1])) == approx([0.8, 0.2, 0])


def test_the_losses_by_hand():
    assert TASK.decide(OUTPUTS[None]).tolist() == [[0, 2]]
    assert TASK.loss(np.array([[0, 2], [1, 1]]), np.array([0, 1])).tolist() == [[0, 1], [1, 0]]
    assert TASK.expected_loss(np.array([1, 2]), OUTPUTS) == approx([0.7, 0.3])
    assert TASK.expected_loss(np.array([3, 0]), OUTPUTS) == approx([1, 0.9])


def test_the_skill_is_the_priors_entropy_less_the_log_loss():
    logits, truth, weights = planted(200)
    loss = metrics.log_loss(truth, softmax(logits, 1), sample_weight=weights)
    expected = scipy.stats.entropy(np.bincount(truth, weights)) - loss
    assert TASK.skill(softmax(logits, 1), truth, weights) == approx(expected)
    assert np.isfinite(TASK.skill(np.eye(3), np.array([1, 1, 2]), np.ones(3)))


def test_the_table_lists_the_classes_in_sorted_order():
    assert TASK.table(OUTPUTS, np.array([7, 8])).to_pandas().to_dict("split", index=False) == {
        "columns": ["id", "label", "confidence", "p_apple", "p_fig", "p_pear"],
        "data": [[7, "pear", 0.5, 0.3, 0.2, 0.5], [8, "fig", 0.7, 0.2, 0.7, 0.1]],
    }


def test_a_planted_temperature_is_recovered():
    logits, truth, _ = planted(50_000)
    found = fit_temperature(np.stack([3 * logits, logits / 2]), np.eye(3)[truth])
    assert found == approx([3, 0.5], rel=0.03)


def test_the_temperature_minimises_the_weighted_log_loss():
    logits, truth, weights = planted(100)
    best = scipy.optimize.minimize_scalar(
        lambda t: -weights @ log_softmax(logits / t, 1)[np.arange(100), truth], bounds=(0.1, 10)
    )
    assert fit_temperature(logits[None], np.eye(3)[truth], weights) == approx([best.x], rel=1e-3)


def test_a_flawless_model_keeps_one_rows_worth_of_doubt():
    truth = np.arange(50) % 3
    scores = 5 * np.eye(3)[None, truth]
    outputs = TASK.outputs(scores, TASK.calibrate(scores, truth, np.ones(50)))
    assert outputs.max(2) == approx(1 - 1 / 50 + 1 / 150, abs=1e-4)


def test_tempering_probabilities_divides_their_logits():
    expected = softmax(np.log(OUTPUTS) / 2.5, 1)
    assert tempered(OUTPUTS, 2.5) == approx(expected)
    assert TASK.outputs(np.log([OUTPUTS] * 2), np.array([1, 2.5])) == approx(
        np.stack([OUTPUTS, expected])
    )


@pytest.mark.parametrize(
    ("labels", "target_rows", "message"),
    [
        ([*range(10)] * 2, 20, None),
        ([0] * 20, 20, "one class only"),
        ([0, 1] * 9 + [0, None], 20, "too few labelled rows: 19"),
        ([0, 1] * 10, 19, "the target has too few rows: 19"),
        ([*range(10)] * 2 + [10], 20, "11 different labels in 21 rows"),
    ],
)
def test_a_pair_needs_twenty_rows_each_and_two_rows_a_class(labels, target_rows, message):
    source = make_rows("the source", np.ones((len(labels), 1)), labels)
    target = make_rows("the target", np.ones((target_rows, 1)))
    if message:
        with pytest.raises(InputError, match=message):
            check_pair(source, target)
    else:
        check_pair(source, target)
