import dataclasses

import numpy as np
import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st
from raydal.adaptation.problem import Problem, Side
from raydal.adaptation.views import as_given
from raydal.ensemble.calibration import calibration_error
from raydal.ensemble.ensemble import floor_notices
from raydal.ensemble.members import faults, invalid_reason
from raydal.ensemble.womp import accuracy_floor, womp, womp_mixture, worst_errors
from raydal.ensemble.worst_case import Sampling
from raydal.families.trained import TrainedFamily
from samples import flawless, streams

from raydal.adaptation.distilling import WompNetwork
from raydal.evaluate.worst_case import WorstCaseSet
from raydal.families.choice import BUILT_IN
from raydal.families.contract import Plan
from raydal.families.settings import quick
from raydal.families.training import Trained
from raydal.nn.classifier import train_womp
from raydal.nn.settings import WompSettings
from raydal.tasks import fit_temperature


def test_womp_by_hand():
    predicted = torch.tensor([0, 0, 1, 1, 2])
    members = torch.tensor([[0, 0, 1, 1, 2], [0, 1, 1, 1, 2], [1, 1, 1, 1, 2]])
    # 0.30 + 0/5, 0.25 + 1/5 and 0.01 + 2/5: the source error counts inside the maximum.
    errors = torch.tensor([0.30, 0.25, 0.01]).double()
    assert womp(predicted, members, errors) == pytest.approx(0.45)
    assert accuracy_floor(predicted, members, errors) == pytest.approx(0.55)
    assert accuracy_floor(predicted, members, errors + 0.9) == 0


@given(st.integers(0, 10_000))
def test_womp_bounds_the_error_of_any_predictor_if_one_member_transfers(seed):
    torch.manual_seed(seed)
    truth, predicted, *members = torch.randint(3, (5, 12))
    errors = torch.tensor([float((members[0] != truth).double().mean()), 0, 0]).double()
    assert (
        womp(predicted, torch.stack(members), errors)
        >= (predicted != truth).double().mean() - 1e-12
    )


@pytest.mark.parametrize(
    ("rate", "source", "target"), [(0.02, 50, 37), (0.1, 300, 5000), (0.5, 20, 20)]
)
def test_the_sampling_term_covers_new_rows_95_times_in_100(rate, source, target):
    errors = np.arange(source + 1)
    limits = (
        (
            worst_errors(torch.tensor(errors / source), torch.full(errors.shape, source), target)
            * target
        )
        .round()
        .numpy()
    )
    coverage = scipy.stats.binom.pmf(errors, source, rate) @ scipy.stats.binom.cdf(
        limits, target, rate
    )
    assert coverage >= 0.95


def test_for_a_large_target_the_sampling_term_is_clopper_and_pearsons():
    limit = scipy.stats.binomtest(7, 100, alternative="less").proportion_ci().high
    assert float(worst_errors(torch.tensor([0.07]), torch.tensor([100]), 200_000)) == pytest.approx(
        limit, abs=1e-3
    )


def test_womp_training_hedges_against_the_worst_member_and_not_the_majority():
    x = torch.tensor([[1.0], [-1.0]])
    agree, dissent = torch.tensor([[1.0, 0], [1, 0]]), torch.tensor([[1.0, 0], [0, 1]])
    settings = WompSettings(steps=1500, batch=64, width=16, lr=1e-2, anneal=True)
    network = train_womp(x, torch.stack([agree, agree, agree, dissent]), settings, streams(1)[0])
    expected = torch.tensor([[1, 0], [0.5, 0.5]])
    torch.testing.assert_close(network(x[None])[0].softmax(1), expected, atol=0.03, rtol=0)


def test_a_planted_temperature_is_recovered():
    torch.manual_seed(0)
    logits = 2 * torch.randn(20_000, 4)
    labels = logits.softmax(1).multinomial(1)[:, 0]
    found = fit_temperature(torch.stack([3 * logits, logits / 2]), labels)
    torch.testing.assert_close(found, torch.tensor([3, 0.5]), rtol=0.03, atol=0)


def test_calibration_error_by_hand():
    first = torch.tensor([0.95, 1.0, 0.65, 0.35]).double()
    labels = torch.tensor([0, 1, 0, 1])
    # The last bin has confidence 0.975 and accuracy 0.5; the seventh has 0.65 and 1.
    expected = 0.5 * 0.475 + 0.5 * 0.35
    assert calibration_error(torch.stack([first, 1 - first], 1), labels) == pytest.approx(expected)


def ensemble(divergences, score_divergence=0.0, labels=(0, 1)):
    count = len(divergences)
    probabilities = torch.eye(2)[list(labels)].expand(count, -1, -1)
    scores = torch.full((count,), score_divergence)
    return flawless(probabilities)._replace(
        divergence=torch.tensor(divergences), score_divergence=scores
    )


def test_the_better_half_has_the_lower_divergence_and_no_diverged_member():
    kept = ensemble([0.3, torch.nan, -0.01, 0.5, 0.1]).better_half()
    assert kept.tolist() == [True, False, True, False, True]


@pytest.mark.parametrize(
    ("group", "error", "cause"),
    [
        (ensemble([0.0] * 4), 0.1, None),
        (ensemble([0.0]), 0.1, "fewer than two models are left to check each other"),
        (
            ensemble([0.0] * 4),
            0.5,
            "4 of 4 models are not clearly better than guessing on the source",
        ),
        (
            ensemble([0.0] * 4, labels=(1, 1)),
            0.1,
            "4 of 4 models give nearly the whole target one label",
        ),
        (ensemble([0.0] * 4, 0.4), 0.1, "4 of 4 models do not align the domains"),
    ],
)
def test_agreement_counts_only_among_valid_members(group, error, cause):
    errors = torch.full((len(group.divergence),), error)
    assert invalid_reason(faults(group, errors, torch.tensor([0.5, 0.5])), errors > 0) == cause


def test_a_model_that_pleases_members_who_all_differ_gets_no_credit_for_it():
    """Four members each label the rows at random, and the model copies each on a quarter."""
    votes = torch.randint(10, (8, 4000), generator=streams(1)[0])
    worst_case = WorstCaseSet.of_restarts(flawless(torch.eye(10)[votes]), torch.full((10,), 0.1))
    copied = votes[torch.arange(4000) % 4, torch.arange(4000)]
    assert 1 - worst_case.womp(copied) > 0.3
    assert worst_case.floor(copied) < 0.1


@pytest.mark.parametrize(
    ("divergences", "kept", "cause"),
    [
        ([0.0, 0.1, 0.1, 0.3], [1, 1, 1, 0], None),
        ([0.3, 0.4, 0.35, 0.42], [1, 0, 1, 0], None),
        ([0.0, 0.1, 0.6, 0.6], [1, 1, 0, 0], "2 of 4 models do not align the domains"),
        ([0.5, 0.6, 0.5, 0.6], [0, 0, 0, 0], "4 of 4 models do not align the domains"),
    ],
)
def test_a_floor_needs_aligned_members_of_two_methods(divergences, kept, cause):
    group = ensemble([0.0] * 4)._replace(score_divergence=torch.tensor(divergences))
    group = group._replace(probabilities=group.probabilities.repeat(1, 50, 1))
    worst_case = WorstCaseSet.of_methods(
        group, torch.tensor([0, 0, 1, 1]), torch.tensor([0.5, 0.5]), "alone"
    )
    assert (worst_case.kept.tolist(), worst_case.invalid_reason) == (kept, cause)
    assert (worst_case.floor(worst_case.labels[0]) is None) == bool(cause)


def test_folds_pool_their_errors_and_a_repeated_fold_adds_no_rows():
    group = ensemble([0.0] * 4)._replace(source_error=torch.tensor([0.1, 0.3, 0.2, 0.2]).double())
    pooled = group.cross_validated(folds=2)
    assert (pooled.source_error.tolist(), pooled.source_rows[0]) == (pytest.approx([0.2] * 4), 2000)


def test_the_mixture_leans_to_the_worst_member_and_stays_near_equal_weights():
    sides = torch.tensor([[0.7, 0.3], [0.3, 0.7]])[:, None].expand(2, 100, 2)
    weights = womp_mixture(sides, torch.ones(2), sides.argmax(2), torch.tensor([0.3, 0.0]))
    assert 0.5 < weights[0] < 0.65
    assert float(weights.sum()) == pytest.approx(1)


def test_an_extra_error_lowers_the_confidence_and_the_floor_by_as_much():
    plain = flawless(torch.tensor([[0.9, 0.1], [0.2, 0.8]]).repeat(2, 50, 1))
    far = plain._replace(extra_error=torch.tensor([0.05, 0.15]).double()).cross_validated(2)
    assert float(far.probabilities.amax(2).mean()) == pytest.approx(0.75, abs=1e-4)
    sets = (
        WorstCaseSet.of_methods(group, torch.arange(2), torch.tensor([0.5, 0.5]), "")
        for group in (plain.cross_validated(2), far)
    )
    first, second = (worst_case.floor(worst_case.labels[0]) for worst_case in sets)
    assert first - second == pytest.approx(0.1)


def test_witnesses_lower_the_confidence_that_members_agreeing_by_chance_would_give():
    torch.manual_seed(0)
    probabilities = torch.eye(10)[torch.randint(10, (16, 3000))] * 0.99 + 0.001
    members, x = flawless(probabilities), torch.randn(3000, 2)
    vote, side = probabilities[:8].mean(0), Side(x, torch.arange(3000) % 5, None)
    labels, classes = torch.arange(3000) % 10, torch.arange(10)

    def confidence(calibrate):
        settings = quick("", "").changed({"womp.calibrate": calibrate})
        problem = Problem(side, labels, side, classes, None, settings)
        plan = Plan(as_given(problem), None)
        trained = TrainedFamily(BUILT_IN["mlp"], plan, [Trained(members, {})], problem)
        model = trained.members([WompNetwork(vote, {})]).components[0]
        chosen = vote.gather(1, model.probabilities.argmax(1, keepdim=True))
        torch.testing.assert_close(chosen[:, 0], vote.amax(1))
        return float(model.probabilities.amax(1).mean())

    # Any guess at labels that were drawn by lot is right one time in ten.
    assert confidence(False) > 0.25
    assert confidence(True) == pytest.approx(0.1, abs=0.02)


def test_without_a_worst_member_the_mixture_keeps_its_prior():
    same = torch.tensor([0.7, 0.3]).expand(2, 100, 2)
    weights = womp_mixture(same, torch.tensor([3.0, 1.0]), same.argmax(2), torch.zeros(2))
    assert weights.tolist() == pytest.approx([0.75, 0.25], abs=1e-3)


def test_the_floor_covers_a_choice_among_many_measurements():
    """Twenty sets all err on 30% of rows, and the one that looks best on 200 is reported."""
    rng, failures = np.random.default_rng(0), {1: 0, 20: 0}
    group = flawless(torch.eye(2)[torch.arange(400) % 2].expand(2, -1, -1))
    for _ in range(200):
        error = torch.full((2,), rng.binomial(200, 0.3, 20).min() / 200).double()
        members = group._replace(source_error=error, source_rows=torch.full((2,), 200.0))
        worst = WorstCaseSet.of_methods(members, torch.arange(2), torch.tensor([0.5, 0.5]), "")
        accuracy = rng.binomial(400, 0.7) / 400
        for count in failures:
            counted = dataclasses.replace(worst, sampling=Sampling(count))
            failures[count] += counted.floor(worst.labels[0]) > accuracy
    assert failures[1] > 50
    assert failures[20] <= 10


def test_a_sampled_target_is_judged_on_the_rows_that_steered_nothing():
    """The model copies the members on 800 rows, and on 150 of the 200 spare ones."""
    labels = torch.arange(1000) % 2
    group = flawless(torch.eye(2)[labels].expand(2, -1, -1))
    worst = WorstCaseSet.of_methods(group, torch.arange(2), torch.tensor([0.5, 0.5]), "")
    predicted = torch.cat([labels[:950], 1 - labels[950:]])
    sampled = dataclasses.replace(worst, sampling=Sampling(1, 200))
    limit = scipy.stats.binomtest(50, 200, alternative="less").proportion_ci(0.975).high
    assert worst.floor(predicted) > 0.94
    assert sampled.floor(predicted) == pytest.approx(1 - limit - float(sampled.worst_errors[0]))


def test_the_floor_takes_the_worst_of_the_stressed_errors():
    def floor(error, stressed):
        members = flawless(torch.eye(2)[torch.arange(400) % 2].expand(2, -1, -1))._replace(
            source_error=torch.full((2,), error).double(),
            stressed_errors=torch.tensor([stressed] * 2).double(),
        )
        worst = WorstCaseSet.of_methods(members, torch.arange(2), torch.ones(2) / 2, "")
        return worst.floor(worst.labels[0])

    assert floor(0.125, [0.0, 0.25]) == floor(0.25, [0.0]) < floor(0.125, [0.0])


@pytest.mark.parametrize(("floor", "found"), [(0.55, ["floor-at-chance"]), (0.65, [])])
def test_a_floor_below_the_commonest_share_is_warned_of(floor, found):
    assert [each.code for each in floor_notices(floor, torch.tensor([0.6, 0.4]))] == found
