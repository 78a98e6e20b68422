"""Members' figures from their predictions, on a source of eight rows."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.stats
from evaluate.by_hand import RECORD, TASK, context, diagnosis, outputs
from pytest import approx
from sklearn.metrics import log_loss

from raydal.evaluate.predictions import Context, FamilyTraits, HeldOut, Predictions, members_of
from raydal.tasks.classification import Classification

TRUTH = np.array([0, 1, 0, 1, 0, 1, 0, 1])
SAID = outputs(np.array([0, 1, 0, 0, 1, 0, 0, 1]), [0.9, 0.8, 0.7, 0.6, 0.9, 0.6, 0.8, 0.7])
"""Rows 3, 4 and 5 are wrong."""
TARGET = outputs(np.array([0, 1, 1, 0]), [0.95, 0.85, 0.65, 0.55])
FOLDS = [np.arange(2), np.arange(2, 8)]
PLAIN = Context(TASK, TRUTH, 4, 4)


def predictions(folds=FOLDS, members=None, target=None, divergence=None, **traits):
    count = len(folds)
    return Predictions(
        family=FamilyTraits("f", "f", **traits),
        names=[f"f-{number}" for number in range(members or count)],
        held_out=[HeldOut(rows, SAID[rows]) for rows in folds],
        target=np.stack(target or [TARGET] * count),
        divergence=np.array(divergence or np.arange(count) / 10),
        score_divergence=np.arange(count) / 100,
    )


def shifted(estimated=(1, 1), **weights):
    return replace(PLAIN, diagnosis=replace(diagnosis("label", None, estimated, 8), **weights))


def test_folds_pool_their_errors_and_a_repeated_fold_adds_no_rows():
    for folds in (FOLDS, FOLDS * 2):
        for each in members_of(predictions(folds), PLAIN):
            assert (each.source_error, each.stressed_error) == approx((3 / 8, 3 / 8))
            assert (each.source_rows, each.extra_error) == (8, 0)
            assert each.skill == approx(np.log(2) - log_loss(TRUTH, SAID))


def test_independent_members_keep_figures_of_their_own():
    found = members_of(predictions(independent=True), shifted((0.5, 1.5)))
    assert [(m.source_error, m.stressed_error, m.source_rows) for m in found] == [
        (0, 0, 2),
        (0.5, 0.5, 6),
    ]
    assert [(m.name, m.divergence, m.score_divergence) for m in found] == [
        ("f-0", 0, 0),
        ("f-1", 0.1, 0.01),
    ]


def test_a_member_is_the_mean_of_consecutive_models():
    targets = [outputs(np.ones(4), confidence) for confidence in (0.9, 0.7, 0.8, 0.6)]
    given = replace(predictions(FOLDS * 2, 2, targets), extra_error=0.03)
    first, second = members_of(given, PLAIN)
    assert first.outputs == approx(outputs(np.ones(4), 0.8))
    assert second.reported_outputs == approx(outputs(np.ones(4), 0.7))
    assert (second.divergence, second.score_divergence, second.extra_error) == approx(
        (0.25, 0.025, 0.03)
    )
    # The first fold's threshold is 0.8. The second's is 0.7, where half of the rows count.
    assert (first.atc, second.atc) == approx(((1 + 0.5) / 2, (1 + 0) / 2))


@pytest.mark.parametrize(
    "broken", [{"target": [TARGET * [1, np.nan], TARGET]}, {"divergence": [np.nan, 0.1]}]
)
def test_a_fold_whose_model_diverged_counts_for_nothing(broken):
    lost, left = members_of(predictions(**broken), PLAIN)
    assert (lost.finite, left.finite, left.source_error, left.source_rows) == (False, True, 0.5, 6)


def test_a_family_may_diverge_altogether():
    recorded = replace(shifted(), track_record=RECORD)
    found = members_of(predictions(target=[TARGET * np.nan] * 2), recorded)
    assert [(each.finite, np.isnan(each.atc)) for each in found] == [(False, True)] * 2


def test_a_users_own_outputs_are_the_ones_that_are_reported():
    given = np.stack([outputs(np.ones(4), 1), outputs(np.ones(4), 0.6)])
    second = members_of(replace(predictions(), uncalibrated=given), PLAIN)[1]
    assert (second.outputs.tolist(), second.reported_outputs.tolist()) == (
        TARGET.tolist(),
        given[1].tolist(),
    )


def test_groups_count_as_single_rows():
    grouped = replace(PLAIN, groups=np.array([0, 0, 2, 2, 2, 2, 6, 6]))
    assert members_of(predictions(), grouped)[0].source_rows == approx(8**2 / (4 + 16 + 4))


def only(context, target=TARGET, **traits):
    (found,) = members_of(predictions([np.arange(8)], target=[target], **traits), context)
    return found


def test_other_priors_weight_the_error_of_a_family_that_adapts_and_stress_any_other():
    context, weights = shifted((0.5, 1.5)), np.array([0.5, 1.5])[TRUTH]
    adapting, plain = only(context), only(context, adapts=False)
    assert (adapting.source_error, adapting.source_rows) == approx((3.5 / 8, 64 / 10))
    guessing = -(0.25 * np.log(0.25) + 0.75 * np.log(0.75))
    assert adapting.skill == approx(guessing - log_loss(TRUTH, SAID, sample_weight=weights))
    assert (plain.source_error, plain.stressed_error, plain.source_rows) == (3 / 8, 3.5 / 8, 8)


@pytest.mark.parametrize("field", ["importance", "full_importance"])
def test_the_error_is_stressed_by_each_kind_of_importance_weights(field):
    context = shifted((0.5, 1.5), **{field: np.array([1, 1, 1, 1, 5, 1, 1, 1])})
    assert only(context).stressed_error == approx((3.5 + 2) / (8 + 2))


def test_the_error_is_stressed_by_priors_that_are_not_believed_in_full():
    unbelieved = shifted((0.5, 1.5), class_weights=np.ones(2))
    assert (only(unbelieved).source_error, only(unbelieved).stressed_error) == (3 / 8, 3.5 / 8)


def test_the_outputs_moved_by_the_kolmogorov_smirnov_statistic_of_the_first_2000_rows():
    """Each of the two members has two models, which take turns with the target's rows."""
    rng = np.random.default_rng(0)
    truth = np.arange(4200) % 6 // 3 * (1 + (np.arange(4200) % 3 > 0))
    folds = np.split(np.arange(4200), 2) * 2
    held_out = [HeldOut(rows, rng.dirichlet([1, 2, 3], 2100)) for rows in folds]
    target = np.stack([rng.dirichlet([n, 2, 1], 4100) for n in range(1, 5)])
    given = replace(predictions(FOLDS * 2, 2), held_out=held_out, target=target)
    plain = Context(Classification((*"abc",)), truth, 4100, 4100)

    def expected(first):
        ours = np.vstack([each.outputs[:2000] for each in held_out[first : first + 2]])
        theirs = np.vstack([target[first, :4000:2], target[first + 1, 1:4000:2]])
        statistics = scipy.stats.ks_2samp(ours, theirs, method="asymp").statistic
        return statistics @ [1 / 2, 1 / 6, 1 / 3]

    found = members_of(given, replace(plain, track_record=RECORD))
    assert [each.outputs_moved for each in found] == approx([expected(0), expected(2)])
    assert [each.outputs_moved for each in members_of(given, plain)] == [0, 0]


def test_outputs_are_compared_if_the_target_has_fewer_rows_than_a_member_has_models():
    given = predictions(members=1, target=[outputs(np.ones(1), 0.99)] * 2)
    (found,) = members_of(given, replace(PLAIN, target_rows=1, track_record=RECORD))
    assert found.outputs_moved == 1


def test_the_error_is_stressed_by_as_much_as_the_confidence_falls():
    unsure, weights = outputs(np.ones(4), 0.55), np.array([0.5, 1.5])[TRUTH]
    fall = np.average(SAID.max(1), weights=weights) - 0.55
    assert only(shifted((0.5, 1.5)), unsure).stressed_error == approx(3.5 / 8 + fall)
    assert only(PLAIN, unsure).stressed_error == 3 / 8


@pytest.mark.parametrize(
    ("truth", "source", "target", "expected"),
    [
        ([0, 1, 0, 0], [0.9, 0.8, 0.7, 0.6], [0.55, 0.42, 0.65, 0.1, 0.99], 0.6),
        ([0, 1, 1, 0], [0.9, 0.8, 0.7, 0.6], [0.65, 0.7, 0.75, 0.85], 0.5),
        ([0, 0, 0, 0], [0.9, 0.8, 0.7, 0.6], [0.55, 0.6, 0.65, 0.99], 0.75),
        ([0, 1, 0, 0], [0.9, 0.7, 0.7, 0.7], [0.6, 0.7, 0.7, 0.8], 1 / 4 + 2 / 3 * 2 / 4),
    ],
    ids=["one error", "two errors", "no error", "ties"],
)
def test_atc_by_hand(truth, source, target, expected):
    source, target = (outputs(0, np.array(each)) for each in (source, target))
    given = replace(
        predictions([np.arange(4)], target=[target]), held_out=[HeldOut(np.arange(4), source)]
    )
    assert members_of(given, Context(TASK, np.array(truth), 4, 4))[0].atc == approx(expected)


def test_the_context_knows_the_smaller_domain_and_the_priors():
    assert (context().rows, context(target_rows=5000).rows) == (100, 1000)
    truth = (np.arange(1000) < 200).astype(int)
    assert context(truth=truth).target_priors == approx([0.8, 0.2])
    other = context(truth=truth, diagnosis=diagnosis(class_weights=(0.5, 3)))
    assert [*other.source_priors, *other.target_priors] == approx([0.8, 0.2, 0.4, 0.6])


def test_a_family_by_default_is_an_ordinary_matched_one():
    assert FamilyTraits("f", "m") == FamilyTraits("f", "m", "", 1.0, False, True, True, False)
