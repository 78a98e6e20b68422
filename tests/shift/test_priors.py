"""The estimates of class priors: by hand, and on planted priors over many seeds."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.special
import scipy.stats
from pytest import approx
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from raydal import stats
from raydal.features.scaling import FeatureOrigins, Scaling
from raydal.models.classifier import Logistic
from raydal.models.trees import Boosted
from raydal.shift.domains import DomainClassifier
from raydal.shift.evidence import measure
from raydal.shift.priors import PriorEstimator, Reference
from raydal.shift.rules import decide
from raydal.tasks.classification import Classification

CENTRES = np.array([[0, 0, 0, 0], [5, 0, 0, 0], [1, 6, 0, 0]])


def rows(rng, priors, count=300):
    labels = rng.choice(len(priors), count, p=priors)
    return rng.normal(size=(count, 4)) + CENTRES[labels], labels


def knowing(x, labels, *_):
    """A classifier that knows the source's law."""
    fitted = LinearDiscriminantAnalysis().fit(x, labels)
    weights = np.c_[fitted.coef_, fitted.intercept_]
    model = Logistic(np.vstack([0 * weights, weights]) if len(weights) == 1 else weights)
    return Reference([(model, 1.0)], fitted.predict_proba(x))


def test_the_reference_is_cross_fitted_on_the_even_and_the_odd_folds():
    x, labels = rows(np.random.default_rng(0), [0.5, 0.3, 0.2])
    x = (x / 4 + np.sin(9 * x)).astype(np.float32)
    folds = np.arange(300) % 5
    task = Classification((0, 1, 2))
    found, even = Reference.fit(x, labels, folds, task, 7), np.isin(folds, [0, 2, 4])
    held_out, new = [], []
    for kind in (Logistic, Boosted):
        logits = [
            kind.fit(x[own], labels[own], np.ones(own.sum()), 3, 7)(x) for own in (~even, even)
        ]
        crossed = np.where(even[:, None], *logits)
        (temperature,) = task.calibrate(crossed[None], labels, np.ones(300))
        held_out.append(scipy.special.softmax(crossed / temperature, 1))
        new += [scipy.special.softmax(each / temperature, 1) for each in logits]
    np.testing.assert_allclose(found.held_out, np.mean(held_out, 0), atol=1e-5)
    np.testing.assert_allclose(found(x), np.mean(new, 0), atol=1e-5)


@pytest.mark.parametrize(("classes", "models"), [(30, 4), (31, 2)])
def test_the_reference_has_no_trees_for_many_classes(classes, models):
    labels, task = np.arange(124) // 2 % classes, Classification(tuple(range(classes)))
    assert (
        len(Reference.fit(labels[:, None] / 30, labels, np.arange(124), task, 0).models) == models
    )


class Echo:
    """A reference for rows that are probabilities themselves."""

    def __init__(self, held_out):
        self.held_out = held_out

    def __call__(self, x):
        return x


def given(held_out, labels, predicted):
    return PriorEstimator(held_out, np.array(labels), predicted, np.asarray, Echo(held_out))


@pytest.mark.parametrize("classes", [2, 3])
def test_the_prediction_gap_is_what_a_z_test_leaves(classes):
    rng = np.random.default_rng(0)
    ours, theirs = rng.dirichlet([1] * classes, 50), rng.dirichlet(range(1, classes + 1), 30)
    errors = np.vstack([ours, theirs]).std(0, ddof=1) * (1 / 50 + 1 / 30) ** 0.5
    beyond = (
        abs(ours.mean(0) - theirs.mean(0)) - scipy.stats.norm.isf(0.001 / (classes - 1)) * errors
    )
    assert given(ours, [0] * 50, theirs).prediction_gap() == approx(beyond.max())


@pytest.mark.parametrize(("second", "expected"), [(0.45, 0.5), (0.65, 0.9), (0.1, 0), (0.9, 1)])
def test_black_box_estimation_inverts_the_confusion_within_the_simplex(second, expected):
    """The second class's mean probability is 0.2 in the first class, and 0.7 in itself."""
    held_out = np.array([[0.9, 0.1], [0.7, 0.3], [0.8, 0.2], [0.3, 0.7]])
    estimator = given(held_out, [0, 0, 0, 1], np.array([[1 - second, second]]))
    assert estimator.source_priors == approx([0.75, 0.25])
    assert estimator.priors_in_same_units() == approx([1 - expected, expected])


def test_the_sensitivity_is_the_gain_of_the_confusion_in_the_direction_of_the_change():
    """The first two classes are often confused, and the third with neither."""
    held_out = np.array([[0.6, 0.4, 0], [0.4, 0.6, 0], [0, 0, 1], [0, 0, 1]])
    estimator = given(held_out, [0, 1, 2, 2], None)
    priors = np.array([[0.4, 0.1, 0.5], [0.1, 0.1, 0.8], [0.25, 0.25, 0.5]])
    assert [*map(estimator.sensitivity, priors)] == approx([0.2, 1, 1])


@pytest.fixture
def estimator():
    """The target is the source with each row of the second class thrice, in other units."""
    x, labels = rows(np.random.default_rng(0), [0.6, 0.4], 100)
    scaling, target = Scaling.fit(x), x.repeat(1 + 2 * labels, 0) * [2, 3, 4, 5] + 7
    return PriorEstimator(x, labels, target, scaling, knowing(scaling(x), labels))


def test_the_energies_and_the_confidence_under_the_true_priors(estimator):
    x, labels, scaling = estimator.source, estimator.labels, estimator.scaling
    copies, held_out = 1 + 2 * labels, estimator.reference.held_out
    priors = np.bincount(labels, copies) / copies.sum()
    expected = stats.energy_distance(scaling(x), scaling(estimator.target), copies)
    assert vars(estimator.energy(priors)) == approx(vars(expected), rel=1e-4)

    means = np.stack([scaling(x)[labels == label].mean(0) for label in (0, 1)])
    own = Scaling.fit(x.repeat(copies, 0))(x) * means[labels].std(0)
    expected = stats.energy_distance(own, own.repeat(copies, 0), copies)
    assert vars(estimator.energy_in_own_units(priors)) == approx(vars(expected), abs=1e-4)

    assert estimator.confidence_drop(priors) == approx(0, abs=1e-6)
    unsure = replace(estimator.reference, held_out=np.tile([0.7, 0.3], (100, 1)))
    drop = 0.7 - np.average(held_out.max(1), weights=copies)
    assert replace(estimator, reference=unsure).confidence_drop(priors) == approx(drop, abs=1e-6)
    assert estimator.priors_in_own_units() == approx(priors, abs=0.02)


def compared(counts, step, distance=lambda priors: 0):
    """The result of the search, and the priors that it compared, if each iterate moves a `step`."""
    seen = []

    class Scripted(PriorEstimator):
        def _predicted_if_rescaled(self, priors):
            return (priors + step(priors))[None]

        def energy_in_own_units(self, priors):
            seen.append(priors)
            return stats.Distance(distance(priors), 0)

    labels = np.arange(len(counts)).repeat(counts)
    found = Scripted(None, labels, None, None, Echo(np.eye(len(counts))[labels]))
    return found.priors_in_own_units(), np.array(seen)


def test_the_search_compares_every_eighth_of_thirty_iterates_from_two_starts():
    best, seen = compared([1, 3], lambda _: [0.01, -0.01], lambda priors: abs(priors[0] - 0.085))
    steps = np.array([1, 9, 17, 25, 30]) / 100
    assert seen[:, 0] == approx([1, 0, *(0.25 + steps), *steps])
    assert best == approx([0.09, 0.91])


@pytest.mark.parametrize(("step", "iterates"), [(0.00099, 1), (0.00101, 5)])
def test_the_search_ends_once_the_priors_hardly_move(step, iterates):
    _, seen = compared([1, 3], lambda _: [step, -step], lambda priors: priors[0])
    assert len(seen) == 2 + 2 * iterates


def test_the_last_iterate_is_compared_once_and_stays_in_the_simplex():
    _, seen = compared([1, 3], lambda _: [0.1, -0.1], lambda priors: -priors[0])
    assert seen[2:, 0] == approx([0.35, *[0.95 + 0.05] * 2])


def test_the_second_start_lacks_one_of_the_ten_commonest_classes():
    _, seen = compared(range(1, 13), lambda _: 0)
    assert [each.argmin() for each in seen[:-2]] == [*range(11, 1, -1)]


def estimated(seed, source_priors, priors, other_units):
    rng, task = np.random.default_rng(seed), Classification(tuple(range(len(priors))))
    (x, y), (target, truth) = rows(rng, source_priors), rows(rng, priors)
    target = target * [1.5, 1, 2, 1] + [2, 0, 1, 0] if other_units else target
    origins = FeatureOrigins.of_numbers(4)
    evidence = measure(x, y, np.arange(300) % 5, target, origins, {}, task, seed).evidence
    return decide(evidence).priors or evidence.source_priors, task.priors(truth)


@pytest.fixture
def without_trees(monkeypatch):
    """The rules then rest on the estimates of the priors alone."""
    monkeypatch.setattr(Reference, "fit", knowing)
    blind = DomainClassifier(np.zeros(300), np.zeros(300), np.zeros(4))
    monkeypatch.setattr(DomainClassifier, "fit", lambda *_: blind)


@pytest.mark.parametrize("other_units", [False, True])
@pytest.mark.parametrize("priors", [[0.65, 0.35], [0.5, 0.5], [0.9, 0.1], [0.5, 0.3, 0.2]])
def test_no_shift_is_invented(priors, other_units, without_trees):
    for seed in range(30):
        found, truth = estimated(seed, priors, priors, other_units)
        assert abs(found - truth).max() < 0.12, seed


@pytest.mark.parametrize("other_units", [False, True])
@pytest.mark.parametrize("priors", [[0.1, 0.9], [0.1, 0.2, 0.7], [0, 0.5, 0.5]])
def test_a_large_shift_is_found(priors, other_units, without_trees):
    source = [0.65, 0.35] if len(priors) == 2 else [0.5, 0.3, 0.2]
    errors = [abs(np.subtract(*estimated(s, source, priors, other_units))).max() for s in range(10)]
    assert np.sum(np.array(errors) < 0.05) >= 9
