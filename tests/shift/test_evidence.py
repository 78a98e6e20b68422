"""What `measure` gathers, and the weights that follow from a decision."""

from dataclasses import replace

import numpy as np
import pytest
from evaluate.by_hand import RECORD
from pytest import approx

from raydal import stats
from raydal.features.coding import Coding, Input
from raydal.features.scaling import FeatureOrigins, Scaling
from raydal.shift import evidence, rules
from raydal.shift.domains import DomainClassifier, Remoteness
from raydal.shift.evidence import Diagnosis, Measurement, measure
from raydal.shift.priors import PriorEstimator, Reference
from raydal.shift.rules import PriorFit, Shift, ShiftEvidence
from raydal.tasks.classification import Classification

TASK = Classification((0, 1))


def rows(seed, count=300, prior=0.5, width=3):
    """The first column holds the class."""
    rng = np.random.default_rng(seed)
    labels = (rng.random(count) < prior).astype(int)
    return rng.normal(size=(count, width)) + 6 * np.outer(labels, np.eye(width)[0]), labels


def origins(*inputs):
    inputs = [Input(name=str(n), place=n, **each) for n, each in enumerate(inputs)]
    return FeatureOrigins.of(Coding(inputs=inputs, width=len(inputs), named=True))


def measured(source, labels, target, columns=None, new=None, task=TASK):
    columns = columns or FeatureOrigins.of_numbers(source.shape[1])
    return measure(source, labels, np.arange(len(source)) % 5, target, columns, new or {}, task, 7)


def test_every_figure_of_other_priors_is_that_of_its_own_module():
    (x, labels), (target, truth) = rows(0), rows(1, 200, 0.85)
    found, weights = measured(x, labels, target)
    scaling = Scaling.fit(x)
    reference = Reference.fit(scaling(x), labels, np.arange(300) % 5, TASK, 7)
    estimator = PriorEstimator(x, labels, target, scaling, reference)
    domains = DomainClassifier.fit(scaling(x), scaling(target), np.ones(3, bool), 7)
    own, priors = TASK.priors(labels), estimator.priors_in_same_units()
    assert priors == approx(TASK.priors(truth), abs=0.02)
    assert dict(found) == {
        "rows": 200,
        "columns": 3,
        "number_columns": [0, 1, 2],
        "varying_features": 3,
        "measured_features": 3,
        "new_categories": {},
        "leaking": {},
        "source_priors": approx(own),
        "source_accuracy": approx((reference.held_out.argmax(1) == labels).mean()),
        "prediction_gap": estimator.prediction_gap(),
        "remoteness": Remoteness.of(x, target),
        "energy": estimator.energy(own),
        "energy_standardised": stats.energy_distance(scaling(x), Scaling.fit(target)(target)),
        "energy_of_shapes": estimator.energy_in_own_units(own),
        "overlap": rules.Overlap(
            separation=domains.separation(),
            outside=domains.outside,
            partly_outside=domains.partly_outside,
            moved=[],
        ),
        "priors": rules.PriorFit(
            priors=priors.tolist(),
            energy=estimator.energy(priors),
            sensitivity=estimator.sensitivity(priors),
            separation=domains.separation(rules.class_weights(priors, own)[labels]),
        ),
        "priors_and_units": None,
        "units": None,
        "gross_units": None,
        "other_spreads": [],
    }
    assert [each.tolist() for each in weights.values()] == [domains.importance_weights.tolist()]
    assert ShiftEvidence.model_validate_json(found.model_dump_json()) == found


def test_columns_are_numbered_as_they_are_coded_and_rare_categories_play_no_part():
    """A category with a value that no row has, two numbers, and a number with missing values."""
    columns = origins({"levels": (*"abc",)}, {}, {}, {"flags_gaps": True})

    def coded(seed, factors):
        (x, labels), numbers = rows(seed), np.arange(300)
        return np.c_[np.eye(3)[numbers % 2], x * factors, numbers % 7 == 0], labels

    (source, labels), (target, _) = coded(0, 1), coded(1, [1, 20, 1])
    measurement = measured(source, labels, target, columns, {0: 0.05})
    found = measurement.evidence
    assert (found.columns, found.number_columns, found.new_categories) == (4, [1, 2, 3], {0: 0.05})
    assert (found.varying_features, found.measured_features) == (6, 3)
    assert found.units.columns == found.gross_units.columns == found.other_spreads == [2]
    assert (found.overlap.moved, found.units.rest.moved) == ([2], [])
    assert not found.units.rest.separation.significant
    assert found.gross_units.rest == found.units.rest
    assert found.units.remoteness == approx(Remoteness.of(source, target, np.arange(7) == 4))
    assert Diagnosis.of(measurement, "abcd", RECORD).shift == Shift(
        "units", rescaled=(2,), rule="other-units"
    )


@pytest.fixture
def scripted(monkeypatch):
    """Measure with stand-ins for the trees. Features separate the domains by their `gains`.

    The share that is `outside` is so while any such feature is used. The reference is wrong in
    the first `wrong` rows.
    """

    def run(gains, outside=1.0, wrong=0, target=None, source=None, **options):
        x, labels = source or rows(0, 100, width=len(gains))

        def classifier(source, target, used, seed, halves):
            run.used.append(used.tolist())
            apart = np.arange(len(target)) < outside * len(target) * (used @ gains > 0)
            return DomainClassifier(np.zeros(len(source)), 9.0 * apart, used * gains)

        def reference(x, labels, *_):
            said = 0.9 * np.eye(2)[labels ^ (np.arange(len(x)) < wrong)] + 0.05
            model = lambda x: 9 * np.c_[-x[:, 0], x[:, 0]]  # noqa: E731
            return Reference([(model, 1.0)], said)

        run.used = []
        monkeypatch.setattr(DomainClassifier, "fit", classifier)
        monkeypatch.setattr(Reference, "fit", reference)
        return measured(x, labels, x if target is None else target, **options).evidence

    return run


@pytest.mark.parametrize(
    ("gains", "outside", "moved", "rounds"),
    [
        ([0, 5, 0], 0.1, [], [0]),
        ([0, 5, 0], 0.11, [1], [0, 1]),
        ([1, 0, 1], 1, [0, 2], [0, 1, 2]),
        ([1, 1, 1], 1, None, [0, 2]),
        ([2, 3, 0, 2, 2], 1, [1, 0, 3, 4], [0, 2, 3, 4]),
        ([1] * 6 + [0] * 3, 1, [*range(6)], [0, 3, 5, 6]),
        ([1] * 7 + [0] * 2, 1, None, [0, 4, 6]),
    ],
)
def test_each_round_leaves_out_the_columns_that_do_half_of_the_separating(
    scripted, gains, outside, moved, rounds
):
    found = scripted(gains, outside).overlap
    assert (found.moved, [each.count(False) for each in scripted.used]) == (moved, rounds)
    assert found.outside == approx(outside)


@pytest.mark.parametrize(("share", "moved"), [(0.1, []), (0.101, [2])])
def test_a_column_with_many_new_categories_has_moved(scripted, share, moved):
    assert scripted([0, 0, 0], new={2: share}).overlap.moved == moved


def test_a_column_that_is_filled_in_after_the_outcome_is_part_of_the_evidence(scripted):
    x, labels = rows(0, 100)
    x[:, 2] *= labels
    found = scripted([0, 0, 0], source=(x, labels), target=x * [1, 1, 0])
    assert found.leaking == approx({2: labels.mean()})


def test_a_rescaled_number_leaves_its_flag_of_missing_values_to_tell_the_domains_apart(scripted):
    x, labels = rows(0, 400)
    x[:, 2] = np.arange(400) % 5 == 0
    options = {"source": (x, labels), "columns": origins({}, {"flags_gaps": True})}
    found = scripted([0, 0, 0], target=x * [1, 3, 1], **options)
    assert (found.units.columns, found.gross_units, found.other_spreads) == ([1], None, [])
    assert scripted.used == [[True, True, True], [True, False, True]]


@pytest.mark.parametrize(
    ("wrong", "prior", "offset", "numbers", "tried"),
    [
        (40, 0.9, 30, True, True),
        (41, 0.9, 30, True, False),
        (0, None, 30, True, False),
        (0, 0.9, 0, True, False),
        (0, 0.9, 30, False, False),
    ],
)
def test_priors_and_units_are_sought_only_for_separate_classes_of_other_shapes_elsewhere(
    scripted, wrong, prior, offset, numbers, tried
):
    source = rows(0, 400)
    target = rows(1, 400, prior)[0] if prior else source[0]
    columns = FeatureOrigins.of_numbers(3)._replace(has_units=np.full(3, numbers))
    found = scripted([0] * 3, wrong=wrong, source=source, target=target + offset, columns=columns)
    assert (found.source_accuracy, bool(found.priors_and_units)) == (approx(1 - wrong / 400), tried)


def test_priors_and_units_are_fitted_to_the_first_rows_of_the_target(monkeypatch):
    monkeypatch.setattr(stats, "ENERGY_ROWS", 100)
    (x, labels), target, scaling = rows(0), rows(1, 400, 0.9)[0] + 30, Scaling.fit(rows(0)[0])
    reference = Reference.fit(scaling(x), labels, np.arange(300) % 5, TASK, 7)
    whole = PriorEstimator(x, labels, target, scaling, reference)
    part = replace(whole, target=target[:200])
    priors = part.priors_in_own_units()
    assert evidence._fit_priors_and_units(whole) == rules.PriorFit(
        priors=priors.tolist(),
        energy=part.energy_in_own_units(priors),
        confidence_drop=part.confidence_drop(priors),
    )


def test_the_reference_sees_the_first_10000_rows_and_the_weights_are_for_all(scripted):
    x, labels = rows(0, 10_010, width=1)
    found = scripted([0], wrong=1000, source=(x, labels), target=x[:50])
    assert (found.source_accuracy, found.source_priors) == (
        0.9,
        approx(TASK.priors(labels[:10_000])),
    )


def test_the_evidence_can_be_stored_if_the_target_resembles_a_class_of_a_few_late_rows():
    """The estimated priors then give no weight to any row that the energy distance reads."""
    x, labels = rows(0, 2000, 0)
    x[-3:], labels[-3:] = x[-3:] + 20, 1
    found = measured(x, labels, rows(1, 120, 0)[0] + 40).evidence
    assert (found.priors.priors, found.priors.energy.significant) == ([0, 1], True)
    assert ShiftEvidence.model_validate_json(found.model_dump_json()) == found


def estimated(fits=True, **changes):
    return PriorFit(priors=[0.2, 0.8], energy=stats.Distance(0 if fits else 1, 0.01), **changes)


@pytest.mark.parametrize(
    ("shift", "class_weights", "importance", "full"),
    [
        (Shift("none"), [1, 1], 1, 1),
        (Shift("label", priors=(0.2, 0.8)), [0.25, 4], 1, 1),
        (Shift("covariate", remainder="covariate"), [1, 1], 2, 2),
        (Shift("covariate", moved=(1,), remainder="covariate"), [1, 1], 3, 2),
        (Shift("units", rescaled=(0,), moved=(1,), remainder="covariate"), [1, 1], 5, 4),
        (Shift("units", rescaled=(0,), remainder="unexplained"), [1, 1], 1, 4),
    ],
)
def test_the_weights_are_those_of_the_classifier_that_the_decision_rests_on(
    shift, class_weights, importance, full, monkeypatch
):
    monkeypatch.setattr(rules, "decide", lambda _: shift)
    keys = [evidence._key(rescaled, moved) for rescaled in ([], [0]) for moved in ([], [1])]
    weights = {key: np.full(3, number) for number, key in enumerate(keys, 2)}
    figures = ShiftEvidence.model_construct(source_priors=[0.8, 0.2], priors=estimated())
    found = Diagnosis.of(Measurement(figures, weights), ["age", "dose"], RECORD)
    assert (found.class_weights, found.names([1, 0])) == (approx(class_weights), ["dose", "age"])
    assert [*found.importance, *found.full_importance] == [importance] * 3 + [full] * 3


@pytest.fixture
def diagnosed(monkeypatch):
    """The diagnosis of a source with priors of 0.8 and 0.2, if the rules decide on this shift."""

    def run(shift, fit):
        monkeypatch.setattr(rules, "decide", lambda _: shift)
        figures = ShiftEvidence.model_construct(source_priors=[0.8, 0.2], priors=fit)
        weights = {evidence._key([], []): np.ones(3)}
        return Diagnosis.of(Measurement(figures, weights), ["age"], RECORD)

    return run


@pytest.mark.parametrize(
    ("kind", "sensitivity", "second"),
    [
        ("label", 0, 0.2),
        ("label", 0.4, 0.2 + 0.6 / 4),
        ("label", 0.8, 0.8),
        ("label", 1, 0.8),
        ("units", 0.4, 0.8),
    ],
)
def test_priors_in_the_same_units_are_believed_as_far_as_the_classifier_is_sensitive(
    diagnosed, kind, sensitivity, second
):
    """So a weak classifier does not make the rarer class the commoner one."""
    found = diagnosed(Shift(kind, priors=(0.2, 0.8)), estimated(sensitivity=sensitivity))
    assert found.class_weights * [0.8, 0.2] == approx([1 - second, second])


@pytest.mark.parametrize(
    ("shift", "fits", "expected"),
    [
        (Shift("label", priors=(0.2, 0.8)), False, [0.25, 4]),
        (Shift("covariate"), True, [0.25, 4]),
        (Shift("covariate"), False, [1, 1]),
        (Shift("units", priors=(0.6, 0.4), rescaled=(0,)), True, [0.75, 2]),
    ],
)
def test_the_estimated_priors_stay_possible_in_full_unless_the_rows_rule_them_out(
    diagnosed, shift, fits, expected
):
    found = diagnosed(shift, estimated(fits, sensitivity=0.1))
    assert found.possible_class_weights == approx(expected)


@pytest.mark.parametrize(("apart", "believed"), [(0.45, False), (6, True)])
def test_a_weak_classifier_does_not_flip_the_target_and_separate_classes_get_their_priors(
    apart, believed
):
    """The second class grows from a fifth to four fifths of the rows."""

    def domain(seed, fifths):
        labels = (np.arange(2000) // 5 % 5 < fifths).astype(int)
        return np.random.default_rng(seed).normal(size=(2000, 1)) + apart * labels[:, None], labels

    found = Diagnosis.of(measured(*domain(0, 1), domain(1, 4)[0]), ["age"], RECORD)
    assert found.shift.priors[1] > 0.5
    assert found.class_weights[1] * 0.2 == approx(0.8 if believed else 0.2, abs=0.02)
