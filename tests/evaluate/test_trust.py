"""Each check on both sides of its thresholds, and what follows for the floor and the estimate."""

from dataclasses import replace

import numpy as np
import pytest
from evaluate.by_hand import (
    TRUTH,
    diagnosis,
    diverged,
    flipped,
    limit,
    member,
    outputs,
    pooled,
    restart,
    restarts,
)
from pytest import approx

from raydal.evaluate.summary import Check
from raydal.evaluate.trust import Verdict, deciding, verdict
from raydal.tasks import Classification


def checks(**results):
    return [Check(name=name, passed=passed, finding=name) for name, passed in results.items()]


def check(worst, name):
    found = [each for each in verdict(worst, TRUTH).checks if each.name == name]
    return (found[0].passed, found[0].finding) if found else None


def matched(shift, traits=None, error=0.1, **changes):
    members = (
        member("a", error=error, traits=traits),
        member("b", error=0.3, traits={"adapts": False}),
    )
    return pooled(*members, diagnosis=shift, **changes)


@pytest.mark.parametrize(
    ("results", "trust", "decisive"),
    [
        ((True, True), "supported", ["overlap", "diversity"]),
        ((True, None), "unknown", ["diversity"]),
        ((False, None), "doubtful", ["overlap"]),
    ],
)
def test_the_worst_result_decides_the_trust(results, trust, decisive):
    found = Verdict(checks(overlap=results[0], diversity=results[1]), 2)
    assert (found.trust, [each.name for each in deciding(found.checks, trust)]) == (trust, decisive)


@pytest.mark.parametrize(
    ("results", "floor"),
    [
        ({"overlap": False}, None),
        ({"labels": False}, None),
        ({"overlap": None, "labels": None, "diversity": False}, 0.7),
    ],
)
def test_only_a_lack_of_overlap_and_target_labels_take_the_floor_away(results, floor):
    assert Verdict(checks(**results), 2).floor(0.7) == floor


@pytest.mark.parametrize(
    ("unsupported", "source_accuracy", "confidence", "bound", "expected"),
    [
        (None, 0.0, 0.85, None, 0.85),
        (0.5, 0.8, 0.85, 0.1, 0.85 - 0.6 * 0.5 / 2),
        (0.5, 0.95, 0.85, None, 0.85 - (0.65 * 0.5 / 2 - 0.05)),
        (0.1, 0.95, 0.85, None, 0.85),
        (0.5, 0.8, 0.85, 0.8, 0.8),
        (0.5, 0.0, 0.2, None, 0.2),
        (0.5, 0.9, None, 0.5, None),
    ],
)
def test_the_estimate_by_hand(unsupported, source_accuracy, confidence, bound, expected):
    found = Verdict(checks(overlap=True), 4, unsupported, source_accuracy)
    assert found.estimate(confidence, bound) == approx(expected)


def test_a_floor_that_was_taken_away_does_not_hold_the_estimate_up():
    assert Verdict(checks(overlap=False), 2, 1.0).estimate(0.9, 0.8) == approx(0.7)
    assert Verdict(checks(overlap=False), 2, 1.0).estimate(0.0, 0.8) == 0


@pytest.mark.parametrize(
    ("passed", "unsupported", "confidence", "bound", "expected"),
    [
        # On 200 rows the margin is 0.06 + 0.08 at a confidence of 0.8 or 0.2, and 0.12 at 0.9.
        (True, 0.0, 0.8, 0.5, (0.66, 0.94)),
        (True, 0.2, 0.8, None, (0.66 - 0.55 * 0.2, 0.94)),
        (True, None, 0.8, None, (0.66 - 0.55 * 0.5, 0.94)),
        (True, 0.0, 0.8, 0.83, (0.83, 0.97)),
        (None, 0.0, 0.8, 0.83, (0.66, 0.94)),
        (True, 0.0, 0.9, 0.5, (0.78, 1)),
        (True, 1.0, 0.2, None, (0.06, 0.34)),
        (True, 0.0, 0.1, None, (0, 0.22)),
        (False, 0.0, 0.1, 0.5, (0, 0.22)),
        (True, 0.0, None, 0.5, None),
    ],
)
def test_the_range_by_hand(passed, unsupported, confidence, bound, expected):
    found = Verdict(checks(overlap=passed), 4, unsupported)
    assert found.estimate_range(confidence, bound, 200) == approx(expected)


def test_the_checks_of_a_diagnosed_pair_follow_those_by_labels():
    members = member("a", error=0.2), member("b"), replace(diverged("c"), source_error=0)
    worst = pooled(*members, diagnosis=diagnosis(new_categories={2: 0}, unsupported=0.25))
    found = verdict(worst, TRUTH, checks(labels=True))
    assert [(each.name, each.passed, each.finding) for each in found.checks] == [
        ("labels", True, "labels"),
        ("overlap", True, "the domains overlap"),
        ("categories", True, "few categories are new"),
        ("class shares", True, "the class shares are as expected"),
        ("diversity", True, "the models come from several methods"),
    ]
    assert (found.classes, found.unsupported, found.source_accuracy) == (2, 0.25, approx(0.9))


@pytest.mark.parametrize(("assessed", "word"), [(False, "images"), (True, "predictions alone")])
def test_without_a_diagnosis_the_overlap_is_unknown(assessed, word):
    found = verdict(matched(None, assessed=assessed), TRUTH, checks(labels=True))
    assert [each.name for each in found.checks] == [
        "labels",
        "overlap",
        "class shares",
        "diversity",
    ]
    assert (found.trust, found.unsupported, found.source_accuracy) == ("unknown", None, 0)
    assert word in found.checks[1].finding


RESCALES, SKIPS = {"rescales": True}, {"skips_moved": True}


@pytest.mark.parametrize(
    ("shift", "traits", "passed", "ending", "unsupported"),
    [
        ({"rescaled": (0,)}, {}, None, "may or may not do", None),
        ({"rescaled": (0,)}, {"adapts": False}, False, "no model adapts to it", 1),
        ({"rescaled": (0,), "unsupported": 0.2}, RESCALES, True, "overlap after rescaling", 0.2),
        ({"moved": (1,), "unsupported": 0.1}, {}, False, '"dose", which all models read', 0.5),
        ({"moved": (1,), "unsupported": 0.6}, {}, False, '"dose", which all models read', 0.6),
        ({"moved": (1,), "unsupported": 0.5, "outside": 1}, SKIPS, True, 'but for "dose"', 0.5),
        ({"moved": (1,), "unsupported": 0.501}, SKIPS, False, "the labels depend", 0.501),
        ({"outside": 0.1, "unsupported": 0.9}, {}, True, "the domains overlap", 0.9),
        (
            {"outside": 0.101},
            {},
            False,
            "10% of the target's rows are unlike any of the source's",
            0,
        ),
        ({"outside": 0.5, "rescaled": (0,)}, RESCALES, False, ", even after rescaling", 0),
    ],
)
def test_the_overlap_as_the_kept_members_see_it(shift, traits, passed, ending, unsupported):
    found = verdict(matched(diagnosis(**shift), traits), TRUTH)
    assert (found.checks[0].passed, found.unsupported) == (passed, unsupported)
    assert found.checks[0].finding.endswith(ending)


def test_a_correction_counts_only_in_a_kept_member_unless_none_is_kept():
    shift = diagnosis(moved=(2,), new_categories={2: 0.5})
    skipping = member("a", 0 * TRUTH, traits=SKIPS)
    some, none = (
        pooled(skipping, member("b", each), diagnosis=shift) for each in (TRUTH, 0 * TRUTH)
    )
    assert (check(some, "overlap")[0], check(some, "categories")[0]) == (False, False)
    assert (check(none, "overlap")[0], check(none, "categories")) == (True, None)


def test_under_a_hundred_rows_cannot_show_an_overlap():
    found = verdict(matched(diagnosis(), target_rows=99), TRUTH)
    assert (found.checks[0].passed, found.unsupported) == (None, None)
    assert found.checks[0].finding.startswith("99 rows are too few")


def test_the_column_with_the_most_new_categories_is_named():
    def found(shares, traits=None):
        return check(matched(diagnosis(new_categories=shares, moved=(2,)), traits), "categories")

    assert found({}) is None
    assert found({0: 0.1})[0] is found({0: 0.1, 2: 0.9}, SKIPS)[0] is True
    assert found({0: 0.101})[0] is False
    assert found({0: 0.2, 2: 0.4}) == (
        False,
        """in 40% of the target's rows, "ward" has a value that is new""",
    )


def shares(second, rows=1000, **changes):
    """The check, if the members' mean probability of the second class is this."""
    members = (member(name, outputs=outputs(np.ones(100), second)) for name in "ab")
    return check(pooled(*members, target_rows=rows, **changes), "class shares")


def test_class_shares_may_differ_by_a_tenth_or_by_their_sampling_noise():
    assert [shares(second)[0] for second in (0.599, 0.401, 0.601, 0.399)] == [
        True,
        True,
        False,
        False,
    ]
    assert [shares(second, 16)[0] for second in (0.749, 0.75)] == [True, False]


@pytest.mark.parametrize(
    ("found", "words"), [([3, 1, 1], 'more of "a"'), ([2, 0, 2], 'less of "b"')]
)
def test_the_class_whose_share_differs_most_is_named(found, words):
    three = {"task": Classification((*"abc",)), "truth": np.arange(999) % 3}
    worst = pooled(member("a", outputs=np.tile(found, (100, 1)) / sum(found)), **three)
    assert words in check(worst, "class shares")[1]


def test_the_shares_are_expected_to_be_those_that_the_diagnosis_implies():
    """The classes' weights are 0.5 × 1 and 1.5 × 3."""
    shift = replace(diagnosis(class_weights=(0.5, 1.5)), full_importance=np.tile([1, 3], 500))
    assert [shares(each, diagnosis=shift)[0] for each in (0.81, 0.79, 0.5)] == [True, False, False]
    aligned = restarts(restart("a"), restart("b"), diagnosis=shift)
    assert check(aligned, "class shares")[0] is True


@pytest.mark.parametrize(
    ("kind", "error", "weights", "passed"),
    [
        ("batch", 0.1, (1, 1), True),
        ("batch", 0.101, (1, 1), None),
        ("units", 0.2, (1, 1), True),
        ("batch", 0.2, (0.2, 1.8), False),
    ],
)
def test_after_a_batch_effect_only_separate_classes_show_their_shares(kind, error, weights, passed):
    worst = matched(diagnosis(kind, class_weights=weights), error=error)
    assert check(worst, "class shares")[0] is passed


@pytest.mark.parametrize(
    ("divergences", "passed"),
    [([0.02, 0.5], True), ([0.021, 0.021], None), ([0, 0.03, 0.03], None), ([0, 0, 0.5], True)],
)
def test_agreeing_alignments_are_unique_if_their_median_divergence_is_small(divergences, passed):
    worst = restarts(*(restart(str(n), divergence=each) for n, each in enumerate(divergences)))
    found = verdict(worst, TRUTH, checks(labels=True))
    assert [(each.name, each.passed) for each in found.checks] == [
        ("labels", True),
        ("uniqueness", passed),
        ("class shares", True),
    ]


def test_alignments_are_not_unique_if_their_floor_is_no_better_than_guessing():
    def found(wrong, error=0.1):
        dissenter = restart("c", flipped(wrong), error=error)
        return check(restarts(restart("a"), restart("b"), dissenter), "uniqueness")

    assert limit(0.177) == 0.25
    assert (found(24, 0.177)[0], found(25, 0.177)[0]) == (True, False)
    assert found(100) == (
        False,
        "independent alignments of the domains disagree, or err on the source",
    )
    alone = restarts(restart("a"))
    assert check(alone, "uniqueness") == (False, alone.no_floor.finding)


def test_diversity_fails_if_an_adapting_member_that_was_left_out_dissents():
    def found(wrong, **changes):
        dissenter = member("c", flipped(wrong), **{"score_divergence": 0.6} | changes)
        return check(pooled(member("a", flipped(5)), member("b"), dissenter), "diversity")

    assert (found(14, extra_error=0.009)[0], found(15, extra_error=0.001)[0]) == (True, False)
    assert found(40)[1].startswith("the floor would be 0.35 lower")
    assert found(40, traits={"adapts": False})[0] is True
    assert found(40, error=0.5, skill=0)[0] is found(40, divergence=np.nan)[0] is True
    alone = pooled(member("a"))
    assert check(alone, "diversity") == (False, alone.no_floor.finding)


def test_diversity_holds_where_no_member_adapts():
    members = (member(name, error=0, traits={"adapts": False}) for name in "ab")
    assert check(pooled(*members), "diversity")[0] is True
