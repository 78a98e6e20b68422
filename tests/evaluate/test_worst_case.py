"""WOMP, the floor and the estimate by hand, and which members count."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.stats
from evaluate.by_hand import (
    TRUTH,
    context,
    diagnosis,
    diverged,
    flipped,
    limit,
    member,
    names,
    outputs,
    pooled,
    restart,
    restarts,
)
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from raydal.evaluate.predictions import FamilyTraits, HeldOut, Predictions
from raydal.evaluate.worst_case import NoFloor, WorstCaseSet, worst_case_sets
from raydal.tasks.classification import Classification


def faults(each, **changes):
    return restarts(each, **changes).faults[each]


def test_the_source_error_counts_inside_the_maximum():
    worst = pooled(
        member("a", error=0.3),
        member("b", flipped(20), error=0.25),
        member("c", flipped(40), error=0.01),
    )
    assert worst.womp(TRUTH) == approx(0.25 + 0.2)
    assert worst.floor(TRUTH) == approx(1 - limit(0.25) - 0.2)
    assert (worst.womp(1 - TRUTH), worst.floor(1 - TRUTH)) == (approx(1.3), 0)


@given(st.integers(0, 10_000))
def test_womp_bounds_the_error_of_any_predictor_if_one_member_transfers(seed):
    truth, predicted, *votes = np.random.default_rng(seed).integers(3, size=(5, 12))
    errors = (votes[0] != truth).mean(), 0, 0
    members = [member(str(n), error=errors[n], outputs=np.eye(3)[votes[n]]) for n in range(3)]
    assert restarts(*members).womp(predicted) >= (predicted != truth).mean() - 1e-12


def test_the_floor_takes_the_stressed_and_the_extra_error_and_womp_takes_neither():
    worst = pooled(member("a", stressed_error=0.2, extra_error=0.03), member("b"))
    assert (worst.womp(TRUTH), worst.floor(TRUTH)) == approx((0.1, 1 - limit(0.2) - 0.03))


def test_the_sampling_term_counts_independent_rows_and_all_measurements():
    members = member("a", source_rows=80.5), member("b")
    worst = replace(pooled(*members, independent_target_rows=5000), measurements=7)
    assert worst.floor(TRUTH) == approx(1 - limit(0.1, 0.05 / 7, 80.5, 5000))


def test_the_floor_covers_a_choice_among_many_measurements():
    """Twenty sets all err on 30% of rows, and the one that looks best on 200 is reported."""
    counts = np.arange(30, 80)
    least = -np.diff(scipy.stats.binom.sf(np.append(29, counts), 200, 0.3) ** 20)

    def failures(measurements):
        sets = (pooled(*(member(n, error=k / 200, source_rows=200) for n in "ab")) for k in counts)
        floors = np.array([replace(each, measurements=measurements).floor(TRUTH) for each in sets])
        return least @ scipy.stats.binom.cdf((100 * floors).round() - 1, 100, 0.7)

    assert failures(20) < 0.05 < 0.15 < failures(1)


def test_a_sampled_target_is_also_judged_on_its_holdout_rows():
    worst = pooled(member("a"), member("b"), holdout_rows=20, independent_target_rows=5000)
    on_source = limit(0.1, 0.025, new_rows=5000)
    unseen = scipy.stats.binomtest(5, 20, alternative="less").proportion_ci(0.975).high
    assert worst.floor(flipped(85, 79 - 5)) == approx(1 - on_source - unseen)
    assert worst.floor(flipped(60)) == approx(1 - on_source - 0.6)


def test_the_estimate_is_the_weighted_confidence_in_the_decisions():
    a, b = member("a", confidence=0.9), member("b", flipped(10), 0.7)
    worst, of_b = pooled(a, b), 0.9 * 0.7 + 0.1 * 0.3
    assert worst.confidence(TRUTH) == approx((0.9 + of_b) / 2)
    assert replace(worst, estimators={a: 3, b: 1}).confidence(TRUTH) == approx((2.7 + of_b) / 4)
    void = worst.invalidated(NoFloor("refuted", "why"))
    assert (void.confidence(TRUTH), void.floor(TRUTH), void.womp(TRUTH)) == (
        None,
        None,
        approx(0.2),
    )


def test_the_vote_is_that_of_the_members_that_are_or_were_kept():
    a, b = member("a", confidence=0.9), member("b", confidence=0.7)
    worst = pooled(a, b, member("c", confidence=0.56, score_divergence=0.6), diverged("d"))
    assert worst.vote == approx(outputs(TRUTH, 0.8))
    assert replace(worst, kept=[a], rejected=[b]).vote == approx(outputs(TRUTH, 0.8))
    assert replace(worst, kept=[]).vote == approx(outputs(TRUTH, 0.72))


def test_a_member_is_informative_if_its_error_limit_is_below_that_of_guessing():
    errors = np.arange(0.38, 0.44, 0.002)
    limits = limit(errors)
    assert {0.49, 0.5} <= {*limits}
    found = [faults(member("a", error=each, stressed_error=0.9, skill=0)) for each in errors]
    assert found == [set() if each < 0.5 else {"uninformative"} for each in limits]


@pytest.mark.parametrize(("skill", "found"), [(0.005, {"uninformative"}), (0.00501, set())])
def test_a_member_is_informative_too_with_five_nats_over_guessing(skill, found):
    assert faults(member("a", error=0.5, skill=skill)) == found


@pytest.mark.parametrize(("others", "found"), [(99, {"collapsed"}), (100, set())])
def test_a_member_has_collapsed_below_a_twentieth_of_the_sources_variety(others, found):
    """Guessing errs on five eighths of the source, and a twentieth of that is 100 in 3,200."""
    three = {"task": Classification((*"abc",)), "truth": np.arange(8) % 3}
    assert faults(member("a", np.arange(3200) < others), **three) == found


@pytest.mark.parametrize(("rare", "found"), [(250, {"collapsed"}), (249, set())])
def test_a_member_may_rank_a_rare_class_without_ever_predicting_it(rare, found):
    ranking = member("a", 0 * TRUTH, np.where(TRUTH, 0.6, 0.9))
    assert faults(ranking, truth=(np.arange(1000) < rare).astype(int)) == found
    constant = member("a", 0 * TRUTH)
    assert faults(constant, truth=(np.arange(1000) < rare).astype(int)) == {"collapsed"}


def test_a_member_that_predicts_a_rare_class_has_not_collapsed_whatever_its_ranking():
    assert not faults(member("a", confidence=0.6), truth=(np.arange(1000) < 100).astype(int))


def test_pooled_members_are_held_to_the_targets_priors_and_restarts_to_the_sources():
    ranking = member("a", 0 * TRUTH, np.where(TRUTH, 0.6, 0.95))
    shifted = diagnosis(class_weights=(1.8, 0.2))
    assert pooled(ranking, diagnosis=shifted).faults[ranking] == set()
    assert faults(ranking, diagnosis=shifted) == {"collapsed"}


@pytest.mark.parametrize(
    ("divergence", "found"), [(0.2, set()), (0.201, {"misaligned"}), (np.nan, {"misaligned"})]
)
def test_a_restart_is_aligned_up_to_a_fixed_divergence(divergence, found):
    assert faults(member("a", score_divergence=divergence)) == found


def test_the_better_half_has_the_lower_divergence_and_the_valid_rest_are_witnesses():
    members = [
        restart("a", divergence=0.3),
        diverged("b", restart),
        restart("c", divergence=-0.01),
        restart("d", flipped(30), 0.7, divergence=0.5),
        restart("e", divergence=0.1),
        restart("f", flipped(60), divergence=0.6, score_divergence=0.6),
        restart("g", divergence=0.2),
    ]
    worst = WorstCaseSet.of_restarts(members, context())
    assert (names(worst.kept), names(worst.witnesses)) == ([*"aceg"], ["d"])
    assert (worst.womp(TRUTH), worst.floor(TRUTH)) == approx((0.1, 1 - limit(0.1) - 0.3))
    assert worst.confidence(TRUTH) == approx((4 * 0.9 + 0.7 * 0.7 + 0.3 * 0.3) / 5)
    assert (worst.independent, worst.title) == (True, "map")


def test_a_search_chooses_the_set_itself_and_leaves_no_witnesses():
    members = [restart("a"), restart("b"), diverged("c", restart), restart("d")]
    worst = WorstCaseSet.of_restarts(members, context(), np.array([1, 0, 1, 1], bool))
    assert (names(worst.kept), worst.witnesses, worst.no_floor) == (["a", "d"], [], None)


def test_a_model_that_pleases_members_who_all_differ_gets_no_credit_for_it():
    """Eight members each label the rows at random, and the model copies four on a quarter each."""
    votes, rows = np.random.default_rng(0).integers(10, size=(8, 4000)), np.arange(4000)
    members = [restart(str(n), error=0, outputs=np.eye(10)[each]) for n, each in enumerate(votes)]
    ten = context(task=Classification(tuple(range(10))), truth=rows % 10)
    worst, copied = WorstCaseSet.of_restarts(members, ten), votes[rows % 4, rows]
    assert 1 - worst.womp(copied) > 0.3
    assert worst.floor(copied) < 0.1


FAULTY = {
    ".": {},
    "u": {"error": 0.5, "skill": 0},
    "c": {"decisions": 0 * TRUTH},
    "m": {"score_divergence": 0.4},
}


@pytest.mark.parametrize(
    ("kinds", "no_floor"),
    [
        ("..", None),
        ("..mm", None),
        ("...mmm", None),
        (".", ("few-members", "fewer than two models are left to check each other")),
        (".m", ("misaligned", "1 of 2 models do not align the domains")),
        ("..mcc", ("collapsed", "2 of 5 models give nearly the whole target one label")),
        (
            "uuuu",
            ("uninformative", "4 of 4 models are not clearly better than guessing on the source"),
        ),
    ],
)
def test_agreement_counts_only_if_two_restarts_and_half_of_them_are_valid(kinds, no_floor):
    worst = restarts(*(restart(str(n), **FAULTY[kind]) for n, kind in enumerate(kinds)))
    assert worst.no_floor == no_floor
    assert (worst.floor(TRUTH) is None) == (worst.confidence(TRUTH) is None) == bool(no_floor)


@pytest.mark.parametrize(
    ("divergences", "kept", "finding"),
    [
        ([0.0, 0.1, 0.2, 0.201], "abc", None),
        ([0.3, 0.4, 0.35, 0.42], "ac", None),
        ([0.3, 0.4, 0.35, 0.42, 0.44], "abc", None),
        ([0.45, 0.451, 0.1, 0.6], "ac", None),
        ([0.46, 0.451, 0.45, 0.6], "c", "3 of 4 models do not align the domains"),
        ([0.0, 0.1, 0.6, 0.6], "ab", "2 of 4 models do not align the domains"),
        ([0.5, 0.6, 0.5, 0.6], "", "4 of 4 models do not align the domains"),
    ],
)
def test_a_floor_needs_aligned_members_of_two_methods(divergences, kept, finding):
    members = [
        member(name, traits={"method": str(name > "b")}, score_divergence=divergence)
        for name, divergence in zip("abcde", divergences, strict=False)
    ]
    worst = pooled(*members)
    assert (names(worst.kept), worst.no_floor) == ([*kept], finding and ("misaligned", finding))
    assert (worst.floor(TRUTH) is None) == bool(finding)
    assert (worst.confidence(TRUTH) is None) == (worst.womp(TRUTH) is None) == (not kept)
    assert pooled(*members, same_units=True).kept == members


def test_one_method_has_an_estimate_and_no_floor():
    twins = [member(name, traits={"method": "one"}) for name in "ab"]
    own, given = pooled(*twins), pooled(*twins, assessed=True)
    assert (own.no_floor.cause, own.floor(TRUTH), own.confidence(TRUTH)) == (
        "one-method",
        None,
        approx(0.9),
    )
    assert own.no_floor.finding.endswith("Add another --family")
    assert given.no_floor == ("one-method", "it needs two models that differ")
    assert (own.title, given.title) == ("the models on shared features", "the models")
    assert pooled(member("a", 0 * TRUTH)).no_floor.cause == "collapsed"


def test_members_that_diverged_are_never_kept():
    assert names(pooled(member("a"), member("b", divergence=np.nan), member("c")).kept) == [
        "a",
        "c",
    ]
    worst = pooled(diverged("a"), diverged("b"))
    assert (worst.kept, worst.floor(TRUTH), worst.confidence(TRUTH)) == ([], None, None)


def predictions(name, count, doubt=None, chosen=None, **traits):
    held_out = HeldOut(np.arange(1000), outputs(flipped(100, truth=np.arange(1000) % 2)))
    return Predictions(
        FamilyTraits(name, name, **traits),
        [f"{name}-{number}" for number in range(count)],
        [held_out] * count,
        np.stack([outputs(TRUTH)] * count),
        np.zeros(count),
        np.zeros(count),
        chosen=chosen,
        doubt=doubt,
    )


FAMILIES = [
    predictions("map", 3, "why", np.ones(3, bool), independent=True, needs_same_columns=False),
    predictions("a", 2, needs_same_columns=False),
    predictions("adda", 4, independent=True, needs_same_columns=False),
    predictions("b", 1),
]


def test_matched_families_share_a_set_and_each_independent_one_has_its_own():
    matched, maps, adda = sets = worst_case_sets(FAMILIES, context())
    assert (names(matched.kept), len(maps.kept), len(adda.kept)) == (["a-0", "a-1", "b-0"], 3, 2)
    assert [each.measurements for each in sets] == [2 + 3 + 4] * 3
    assert matched.floor(TRUTH) == adda.floor(TRUTH) == approx(1 - limit(0.1, 0.05 / 9))
    assert (maps.no_floor, maps.confidence(TRUTH)) == (("poor-map", "why"), None)
    assert len(worst_case_sets(FAMILIES[::2], context())) == 2


def test_unrelated_columns_void_the_sets_that_need_them_to_correspond():
    matched, _, adda = worst_case_sets(FAMILIES, context(unrelated_columns="why"))
    assert (matched.no_floor, matched.confidence(TRUTH)) == (("unrelated-columns", "why"), None)
    assert adda.no_floor is None
