"""Each check on both sides of its thresholds, and what follows for the floor and the estimate."""

from dataclasses import replace

import numpy as np
import pytest
from evaluate.by_hand import (
    RECORD,
    TRUTH,
    diagnosis,
    diverged,
    flipped,
    limit,
    mean_sampling_error,
    member,
    outputs,
    pooled,
    restart,
    restarts,
)
from pytest import approx

from raydal.evaluate.summary import Check
from raydal.evaluate.trust import Verdict, deciding, forecast, sampling_error, signals, verdict
from raydal.evaluate.worst_case import NoFloor
from raydal.tasks.classification import Classification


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
    found = Verdict(checks(overlap=results[0], diversity=results[1]))
    assert (found.trust, [each.name for each in deciding(found.checks, trust)]) == (trust, decisive)


@pytest.mark.parametrize(
    ("results", "floor"),
    [
        ({"overlap": False}, None),
        ({"labels": False}, None),
        ({"leakage": False}, None),
        ({"overlap": None, "labels": None, "diversity": False, "track record": False}, 0.7),
    ],
)
def test_only_a_lack_of_overlap_leakage_and_target_labels_take_the_floor_away(results, floor):
    assert Verdict(checks(**results)).floor(0.7) == floor


@pytest.mark.parametrize(("bound", "floor"), [(0.7, 0.5), (0.1, 0), (None, None)])
def test_the_floor_counts_rows_outside_the_source_as_wrong(bound, floor):
    assert Verdict(checks(overlap=True), outside=0.2).floor(bound) == approx(floor)


@pytest.mark.parametrize(
    ("record", "partly", "outside"), [(RECORD, 0.5, 0.2), (RECORD, 0.2, 0.1), (None, 0.5, 0.1)]
)
def test_rows_on_the_way_out_count_as_far_as_the_record_says(record, partly, outside):
    worst = matched(diagnosis(outside=0.1, partly_outside=partly), track_record=record)
    assert verdict(worst, TRUTH).outside == approx(outside)


@pytest.mark.parametrize(
    ("confidence", "at_stake", "fell"), [(0.7, 0.2, 0.15), (0.9, 0.4, 0), (0.4, 0, 0.45)]
)
def test_the_signals_are_weighted_means_over_the_estimators(confidence, at_stake, fell):
    """The source accuracy is 0.85, the statistic 0.3, and the second class's share 0.6."""
    a = member("a", outputs=outputs(np.ones(100), 0.7), error=0.1, outputs_moved=0.2)
    b = member("b", outputs=outputs(np.ones(100), 0.3), error=0.3, outputs_moved=0.6)
    worst = pooled(a, b, member("c"), truth=(np.arange(1000) < 250).astype(int))
    assert dict(signals(replace(worst, estimators={a: 3, b: 1}), confidence)) == approx(
        {"outputs_moved": 0.3 * at_stake, "shares_moved": 0.35, "confidence_fell": fell}
    )


def test_more_classes_put_more_accuracy_at_stake():
    four = {"task": Classification((*"abcd",)), "truth": np.arange(1000) % 4}
    only = member("a", outputs=np.tile([0.4, 0.4, 0.1, 0.1], (100, 1)), outputs_moved=0.5)
    found = signals(replace(pooled(only, **four), estimators={only: 1}), 0.85)
    assert (found.outputs_moved, found.shares_moved) == approx((0.5 * 0.6, 0.3))


@pytest.mark.parametrize("confidence", [0.5, 0.9, 1])
@pytest.mark.parametrize(("correlation", "target_rows"), [(0, 100), (1, 20)])
def test_the_sampling_error_counts_the_rows_of_both_domains(confidence, correlation, target_rows):
    first = member("a", source_rows=400, error_correlation=correlation)
    found = sampling_error(pooled(first, member("b"), independent_target_rows=20), confidence)
    assert found == approx(mean_sampling_error(confidence, 400, target_rows))
    assert found > 0


def moved(shift=None, record=RECORD):
    """Members that give 70 rows the second class and are 0.8 sure, so its share is 0.62."""
    decisions = (np.arange(100) < 70).astype(int)
    members = (member(name, decisions, 0.8, outputs_moved=0.2) for name in "ab")
    return pooled(*members, diagnosis=shift, track_record=record), decisions


@pytest.mark.parametrize(("leaking", "unfilled"), [({}, 0), ({0: 0.1, 1: 0.25}, 0.25), ({0: 1}, 1)])
def test_the_forecast_by_hand_reaches_lower_by_the_rows_that_are_yet_to_be_filled(
    leaking, unfilled
):
    estimate = 0.8 - 0.02 - 0.25 * 0.12
    spread = 0.01 + 0.5 * (0.3 * 0.2) + 0.2 * 0.1 + mean_sampling_error(0.8)
    found = forecast(*moved(diagnosis(leaking=leaking)))
    assert (found.estimate, found.spread) == approx((estimate, spread))
    low = max(0, estimate - 3 * spread - unfilled)
    assert found.range == approx((low, estimate + 1.5 * spread))
    assert forecast(*moved()) == forecast(*moved(diagnosis()))


def test_there_is_no_forecast_without_a_record_for_alignments_or_without_a_confidence():
    worst, decisions = moved()
    without = (
        moved(record=None)[0],
        restarts(restart("a"), restart("b"), track_record=RECORD),
        worst.invalidated(NoFloor("unrelated-columns", "why")),
        replace(worst, estimators={}),
    )
    assert [forecast(each, decisions) for each in without] == [None] * 4


def test_a_floor_is_supported_up_to_the_spread_that_the_record_names():
    def found(limit):
        members = member("a"), member("b")
        record = RECORD.model_copy(update={"supported_up_to": limit})
        return pooled(*members, diagnosis=diagnosis(), track_record=record)

    spread = forecast(found(0), TRUTH).spread
    mild, wild = found(spread), found(spread - 1e-6)
    assert [verdict(each, TRUTH).trust for each in (mild, wild)] == ["supported", "doubtful"]
    assert check(wild, "track record") == (
        False,
        "the models behave differently on the target than on the source, or there are few rows, "
        "so the estimate is uncertain",
    )
    assert [each.name for each in verdict(wild, TRUTH).checks] == [
        "overlap",
        "track record",
        "diversity",
    ]


def test_a_leaking_column_is_named_first_and_leaves_no_floor():
    found = verdict(matched(diagnosis(leaking={1: 0.3}), track_record=RECORD), TRUTH)
    assert (found.checks[0].name, found.trust, found.floor(0.7)) == ("leakage", "doubtful", None)
    assert found.failure("leakage").startswith('the source\'s label can be read from "dose"')


def test_the_checks_of_a_diagnosed_pair_follow_those_by_labels():
    members = member("a", error=0.2), member("b"), replace(diverged("c"), source_error=0)
    shift = diagnosis(new_categories={2: 0}, outside=0.25)
    found = verdict(
        pooled(*members, diagnosis=shift, track_record=RECORD), TRUTH, checks(labels=True)
    )
    assert [(each.name, each.passed, each.finding) for each in found.checks] == [
        ("labels", True, "labels"),
        ("overlap", True, "the source has rows like 75% of the target's"),
        ("categories", True, "few categories are new"),
        ("track record", True, "the models behave on the target much as they do on the source"),
        ("diversity", True, "the models come from several methods"),
    ]
    assert (found.trust, found.outside) == ("supported", 0.25)


@pytest.mark.parametrize(
    ("shift", "changes", "case"),
    [
        (
            None,
            {},
            "images or pretrained features, apart from fine-tuning with the default settings",
        ),
        (None, {"assessed": True}, "models that were trained elsewhere"),
        (None, {"unrelated_columns": "why"}, "columns that do not correspond"),
        (
            diagnosis(),
            {},
            "images or pretrained features, apart from fine-tuning with the default settings",
        ),
        (
            diagnosis(),
            {"chosen_families": True},
            "families that you chose, or for very many classes",
        ),
    ],
)
def test_without_a_track_record_the_trust_is_at_best_unknown(shift, changes, case):
    found = verdict(matched(shift, **changes), TRUTH, checks(labels=True))
    assert [(each.name, each.passed) for each in found.checks] == [
        ("labels", True),
        *([("overlap", True)] if shift else []),
        ("track record", None),
        ("class shares", True),
        ("diversity", True),
    ]
    assert (found.trust, found.outside) == ("unknown", 0)
    assert deciding(found.checks, "unknown")[0].finding == f"raydal has no track record for {case}"


def test_tables_whose_members_are_all_at_fault_are_not_called_images():
    worst = replace(matched(diagnosis(), track_record=RECORD), estimators={})
    assert check(worst, "track record") == (
        None,
        "no model is good enough to estimate the accuracy from",
    )


RESCALES = {"rescales": True}
UNLIKE = "50% of the target's rows are unlike any of the source's"


@pytest.mark.parametrize(
    ("shift", "traits", "passed", "ending"),
    [
        ({"rescaled": (0,)}, {}, None, "may or may not do"),
        ({"rescaled": (0,)}, {"adapts": False}, False, "no model adapts to it"),
        ({"rescaled": (0,)}, RESCALES, True, "like 100% of the target's after rescaling"),
        ({"moved": (1,), "outside": 0.5}, {}, True, "like 50% of the target's"),
        ({"outside": 0.501}, {}, False, UNLIKE),
        ({"moved": (1,), "outside": 0.501}, {}, False, f'{UNLIKE} in "dose"'),
        ({"outside": 0.501, "rescaled": (0,)}, RESCALES, False, f"{UNLIKE}, even after rescaling"),
        (
            {"moved": (1,), "outside": 0.501, "rescaled": (0,)},
            RESCALES,
            False,
            f'{UNLIKE} in "dose", even after rescaling',
        ),
    ],
)
def test_the_overlap_as_the_kept_members_see_it(shift, traits, passed, ending):
    result, finding = check(matched(diagnosis(**shift), traits), "overlap")
    assert result is passed
    assert finding.endswith(ending)


def test_a_correction_counts_only_in_a_kept_member_unless_none_is_kept():
    shift, rescaling = diagnosis(rescaled=(0,)), member("a", 0 * TRUTH, traits=RESCALES)
    some, none = (
        pooled(rescaling, member("b", each), diagnosis=shift) for each in (TRUTH, 0 * TRUTH)
    )
    assert (check(some, "overlap")[0], check(none, "overlap")[0]) == (None, True)


def test_under_a_hundred_rows_cannot_show_an_overlap():
    found = verdict(matched(diagnosis(), target_rows=99), TRUTH)
    assert found.checks[0].passed is None
    assert found.checks[0].finding.startswith("99 rows are too few")


def test_the_column_with_the_most_new_categories_is_named():
    def found(shares):
        return check(matched(diagnosis(new_categories=shares)), "categories")

    assert found({}) is None
    assert found({0: 0.1})[0] is True
    assert found({0: 0.101})[0] is False
    assert found({0: 0.2, 2: 0.4}) == (
        False,
        """in 40% of the target's rows, "ward" has a value that the source does not have""",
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
    ("divergences", "passed"),
    [([0.02, 0.5], True), ([0.021, 0.021], None), ([0, 0.03, 0.03], None), ([0, 0, 0.5], True)],
)
def test_agreeing_alignments_are_unique_if_their_median_divergence_is_small(divergences, passed):
    worst = restarts(*(restart(str(n), divergence=each) for n, each in enumerate(divergences)))
    found = verdict(worst, TRUTH, checks(labels=True))
    assert [(each.name, each.passed) for each in found.checks] == [
        ("labels", True),
        ("track record", None),
        ("uniqueness", passed),
        ("class shares", True),
    ]
    assert found.checks[1].finding.endswith("for columns that do not correspond")


def test_alignments_are_not_unique_if_their_floor_is_no_better_than_guessing():
    def found(wrong, error=0.1):
        dissenter = restart("c", flipped(wrong), error=error)
        return check(restarts(restart("a"), restart("b"), dissenter), "uniqueness")

    assert limit(0.177) == 0.25
    assert (found(24, 0.177)[0], found(25, 0.177)[0]) == (True, False)
    assert found(100) == (
        False,
        "independent alignments of the domains disagree, or are inaccurate even on the source",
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
