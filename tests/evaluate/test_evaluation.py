"""`choose` and `evaluate` on predictions whose every figure can be worked out by hand."""

from dataclasses import replace

import numpy as np
import pytest
import scipy.stats
from evaluate.by_hand import (
    RECORD,
    TASK,
    TRUTH,
    context,
    diagnosis,
    diverged,
    flipped,
    labelled,
    limit,
    mean_sampling_error,
    member,
    outputs,
    pooled,
    restart,
    restarts,
)
from pytest import approx

from raydal.evaluate.evaluation import Candidate, Ensemble, choose, evaluate
from raydal.evaluate.measured import accuracy_interval, prediction_powered
from raydal.evaluate.predictions import FamilyTraits, HeldOut, Predictions
from raydal.evaluate.scores import Oracle
from raydal.evaluate.worst_case import NoFloor, worst_case_sets
from raydal.metrics import Goal
from raydal.tasks.classification import Classification

SAID = outputs(TRUTH)


def oracle(truth=None, task=TASK):
    truth = np.full(100, -1) if truth is None else truth
    return Oracle(task, truth, np.arange(len(truth)), np.ones(len(truth), bool))


def ensemble(worst, name="mix", probabilities=SAID, **changes):
    return Ensemble(worst, [Candidate(name, name, "how", probabilities, **changes)])


def evaluated(worst, probabilities=SAID, labels=None, truth=None, task=TASK, **changes):
    own = ensemble(worst, "mix", probabilities, **changes)
    truth = np.full(len(probabilities), -1) if truth is None else truth
    return evaluate([own], "mix", own.candidates[0].outputs, oracle(truth, task), labels)


def two(**changes):
    return pooled(member("a"), member("b"), **changes)


def warnings(result):
    return {each.code: each.message for each in result.notices}


@pytest.fixture(scope="module")
def result():
    """Two families err on 10% and 5% of the source, and dissent on 4 and 12 target rows."""

    def family(name, wrong, dissent, confidence):
        source = outputs(flipped(wrong, truth=np.arange(1000) % 2), confidence)
        target, divergence = outputs(flipped(dissent), confidence)[None], np.array([0.03])
        held_out = [HeldOut(np.arange(1000), source)]
        return Predictions(
            FamilyTraits(name, name), [f"{name}-0"], held_out, target, divergence, 2 * divergence
        )

    known = context(diagnosis=diagnosis(outside=0.03), same_units=True, track_record=RECORD)
    (worst,) = worst_case_sets([family("a", 100, 4, 0.9), family("b", 50, 12, 0.95)], known)
    return evaluated(worst, truth=flipped(100, 85))


def test_the_floor_the_estimate_and_the_range_by_hand(result):
    """Each member's probabilities have the same two values, equally often, in both domains."""
    found, confidence = result.evaluation, (0.9 - 0.04 * 0.8 + 0.95 - 0.12 * 0.9) / 2
    floor = 1 - max(limit(0.1, 0.025) + 0.04, limit(0.05, 0.025) + 0.12) - 0.03
    assert (found.predictor, found.classes, result.notices) == ("mix", ["no", "yes"], [])
    assert (found.models[2].womp, found.accuracy_floor) == approx((0.17, floor))
    estimate, fell = confidence - 0.02, 0.925 - confidence
    assert dict(found.signals) == approx(
        {"outputs_moved": 0, "shares_moved": 0, "confidence_fell": fell}
    )
    assert found.accuracy_estimate == found.metric_estimate == approx(estimate)
    spread = 0.01 + 0.2 * fell + mean_sampling_error(confidence)
    assert found.estimate_range == approx((estimate - 3 * spread, estimate + 1.5 * spread))
    assert (found.metric_range, found.metric_baseline) == (found.estimate_range, approx(0.5))
    assert (found.trust, found.basis, found.accuracy_interval) == (
        "supported",
        "public-shifts",
        None,
    )
    assert found.trust_reason == "; ".join(each.finding for each in found.checks)


def test_without_a_track_record_the_estimate_is_the_confidence_and_the_range_says_nothing():
    found = evaluated(two(diagnosis=diagnosis())).evaluation
    assert (found.basis, found.signals, found.trust) == (None, None, "unknown")
    assert found.accuracy_estimate == approx(0.9)
    assert found.estimate_range == found.metric_range == (0, 1)


def test_no_floor_is_above_its_estimate():
    members = (member(name, confidence=0.7) for name in "ab")
    found = evaluated(pooled(*members, diagnosis=diagnosis(), track_record=RECORD)).evaluation
    assert (found.accuracy_floor, found.accuracy_estimate) == approx((0.68, 0.68))


@pytest.mark.parametrize(("metric", "baseline"), [("accuracy", 0.74), ("balanced-accuracy", 0.5)])
def test_the_baseline_is_the_metric_of_always_predicting_the_commonest_class(metric, baseline):
    """Four rows in five get the second class, with a confidence of 0.9."""
    decisions = (np.arange(100) < 80).astype(int)
    worst = pooled(*(member(name, decisions) for name in "ab"), goal=Goal(metric))
    found = evaluated(worst, outputs(decisions)).evaluation
    assert found.metric_baseline == approx(baseline)
    assert (found.metric_range is None) == (metric != "accuracy")


@pytest.mark.parametrize(("doubt", "basis"), [(None, "labels"), ("why", "public-shifts")])
def test_only_a_random_sample_of_labels_takes_the_place_of_the_track_record(doubt, basis):
    worst = two(diagnosis=diagnosis(), track_record=RECORD)
    found = evaluated(worst, SAID, labelled(doubt=doubt), cross_validated=SAID[:60]).evaluation
    blind = evaluated(worst).evaluation
    assert (found.basis, found.signals) == (basis, blind.signals)
    expected = blind.estimate_range if doubt else found.accuracy_interval
    assert found.metric_range == found.estimate_range == expected


def test_a_members_record_by_hand(result):
    entropy, confidence = scipy.stats.entropy([0.9, 0.1]), (0.9 + 0.95 - 0.08 * 0.9) / 2
    assert result.evaluation.models[0].model_dump() == approx(
        {
            "name": "a-0",
            "family": "a",
            "kind": "member",
            "kept": True,
            "divergence": 0.03,
            "score_divergence": 0.06,
            "source_accuracy": 0.9,
            "source_error": None,
            "womp": 0.05 + 0.08,
            "accuracy_floor": 1 - limit(0.05, 0.025) - 0.08 - 0.03,
            "accuracy_estimate": confidence - 0.02,
            "entropy": entropy,
            "infomax": np.log(2) - entropy,
            "agreement": 0.92,
            "atc": 0.9,
            "oracle_accuracy": 0.81,
            "oracle_ece": 0.09,
        }
    )


def test_the_records_of_the_candidate_its_family_and_the_classes(result):
    found, (family,) = result.evaluation, result.evaluation.families
    mix = found.models[2]
    assert (mix.name, mix.kind, mix.kept, mix.source_accuracy) == (
        "mix",
        "womp-trained",
        True,
        None,
    )
    assert family.model_dump() == {
        "name": "mix",
        "protocol": "how",
        "accuracy_floor": found.accuracy_floor,
        "accuracy_estimate": found.accuracy_estimate,
        "oracle_accuracy": approx(0.85),
        "worst_case_set": ["a-0", "b-0"],
        "witnesses": [],
        "no_floor": None,
    }
    assert (found.oracle_accuracy, found.oracle_metric, found.oracle_ece) == approx(
        (0.85, 0.85, 0.05)
    )
    assert (found.oracle_rows, found.oracle_interval) == (100, None)
    balanced = (43 / 51 + 42 / 49) / 2
    assert found.oracle_balanced_accuracy == approx(balanced)
    estimate = found.accuracy_estimate
    expected = ["no", 0.5, estimate, estimate, estimate, 0.51, 43 / 51, 43 / 50, balanced]
    assert [*found.by_class[0].model_dump().values()] == approx(expected)
    assert result.tables["calibration"]["model"].unique().to_pylist() == ["a-0", "b-0", "mix"]
    assert result.tables["disagreement"]["share"][:3].to_pylist() == approx([0, 0.08, 0.04])


def test_classes_are_listed_in_their_sorted_order():
    task = Classification(("z", "a"))
    found = evaluated(two(task=task), truth=(np.arange(100) < 30).astype(int), task=task).evaluation
    assert found.classes == ["a", "z"]
    assert [(each.label, each.oracle_share) for each in found.by_class] == [("a", 0.3), ("z", 0.7)]


def test_the_oracles_figures_are_of_all_rows_and_change_no_other():
    truth = np.append(TRUTH, [0] * 50 + [-1] * 50)
    sampled = Oracle(TASK, truth, np.arange(100), np.ones(200, bool))
    found = evaluate([ensemble(two())], "mix", np.vstack([SAID, SAID]), sampled).evaluation
    assert (found.models[2].oracle_accuracy, found.oracle_accuracy) == approx((1, 125 / 150))
    assert found.oracle_ece == approx(0.9 - 125 / 150)
    assert found.oracle_interval == approx(scipy.stats.binomtest(125, 150).proportion_ci())
    blind = evaluated(two()).evaluation
    assert (blind.estimate_range, blind.checks) == (found.estimate_range, found.checks)
    assert (blind.oracle_metric, blind.oracle_balanced_accuracy, blind.by_class[0].oracle_auc) == (
        None,
    ) * 3


def test_a_metrics_class_weights_change_the_decisions_and_not_the_belief():
    """Weights of 1 and 3 turn the 50 rows at 0.3 into the second class, and leave those at 0.1."""
    said = outputs(1, np.where(TRUTH, 0.3, 0.1))
    worst = pooled(
        *(member(name, outputs=said) for name in "ab"),
        goal=Goal("balanced-accuracy"),
        truth=(np.arange(1000) < 200).astype(int),
    )
    found = evaluated(
        worst, said, truth=TRUTH, class_weights=np.array([1, 3]), kind="refined"
    ).evaluation
    assert (found.accuracy_estimate, found.oracle_metric) == approx(((0.9 + 0.3) / 2, 1))
    assert (
        found.metric_estimate
        == found.balanced_accuracy_estimate
        == approx((0.9 / 1.6 + 0.3 / 0.4) / 2)
    )
    assert found.metric == "balanced-accuracy"


def test_each_ensemble_is_judged_by_its_own_checks_and_the_predictors_are_reported():
    apart = ensemble(two(diagnosis=diagnosis(outside=0.6), track_record=RECORD))
    maps = ensemble(restarts(restart("c"), restart("d"), track_record=RECORD), "map")
    lost = Ensemble(restarts(diverged("e", restart)))
    result = evaluate([lost, apart, maps], "map", SAID, oracle())
    found = result.evaluation
    assert [
        (each.name, each.accuracy_floor, each.accuracy_estimate) for each in found.families
    ] == [
        ("mix", None, approx(0.9 - 0.02)),
        ("map", approx(1 - limit(0.1)), approx(0.9)),
    ]
    assert (found.trust, found.basis, found.checks[1].name, [*warnings(result)]) == (
        "unknown",
        None,
        "uniqueness",
        ["diverged"],
    )
    assert found.models[0].model_dump(exclude_none=True) == {
        "name": "e",
        "family": "map",
        "kind": "member",
        "kept": False,
    }
    assert "e" not in result.tables["disagreement"]["model"].to_pylist()


def test_a_model_that_was_trained_elsewhere_is_scored_as_it_was_given():
    given = replace(member("b"), reported_outputs=outputs(TRUTH, 1))
    worst = pooled(member("a", confidence=0.8), given, assessed=True)
    found = evaluate([Ensemble(worst)], "b", given.reported_outputs, oracle(TRUTH)).evaluation
    assert (found.models[1].entropy, found.oracle_ece, found.families) == (0, 0, [])
    assert (found.accuracy_estimate, found.by_class[0].recall, found.trust) == (
        approx(0.85),
        approx(0.85),
        "unknown",
    )


def test_a_void_set_has_no_estimate_of_anything():
    result = evaluated(two().invalidated(NoFloor("poor-map", "why")))
    found = result.evaluation
    figures = (
        found.accuracy_estimate,
        found.estimate_range,
        found.metric_estimate,
        found.metric_range,
        found.metric_baseline,
        found.basis,
        found.by_class[0].share,
    )
    assert (figures, found.families[0].no_floor, found.trust_reason) == (
        (None,) * 7,
        "poor-map",
        "why",
    )
    assert warnings(result) == {
        "no-floor": "the models on shared features: no accuracy floor (lower bound) can be given: "
        "why. To check, label 50 rows with raydal sample"
    }


@pytest.mark.parametrize(("rows", "share"), [(20_000, 1 / 20_000), (20_001, 0)])
def test_the_figures_by_class_are_estimated_on_the_first_rows(rows, share):
    said = outputs(np.arange(rows) == rows - 1, 1)
    worst = restarts(*(restart(name, outputs=said) for name in "ab"))
    found = evaluated(replace(worst, no_floor=None, estimable=True), said).evaluation
    assert found.by_class[1].share == approx(share, abs=1e-12)


def test_labels_measure_the_accuracy_on_the_other_rows():
    """Of 70 labelled rows 60 count. The models that did not see them err on the first 12."""
    confidence = np.linspace(0.7, 0.85, 100)
    held_out = outputs(flipped(12)[:70], confidence[:70] - 0.05)
    sample = labelled(TRUTH[:70], counted=60, effective_rows=50)
    result = evaluated(
        two(), outputs(TRUTH, confidence), sample, cross_validated=held_out, kind="refined"
    )
    right = (np.arange(60) >= 12).astype(float)
    estimate, span = prediction_powered(right, confidence[:60] - 0.05, confidence[70:], 50)
    found = result.evaluation
    assert found.accuracy_estimate == found.families[0].accuracy_estimate == approx(estimate)
    assert found.accuracy_interval == found.estimate_range == approx(span)
    assert 0.8 < estimate < 1
    assert (found.accuracy_floor, found.metric_estimate) == approx((1 - limit(0.1), estimate))
    assert (found.checks[0].name, found.checks[0].passed, result.notices) == ("labels", True, [])


def test_the_floor_is_never_above_the_measured_accuracy():
    found = evaluated(two(), SAID, labelled(), cross_validated=outputs(flipped(24)[:60])).evaluation
    assert (found.accuracy_floor, found.models[2].accuracy_floor) == approx((0.6, 0.6))
    assert found.accuracy_interval == approx(accuracy_interval(0.6, 60, 40))


def test_the_labels_outweigh_ten_rows_of_belief_in_the_figures_by_class():
    """The weights undo the held-out errors. The belief has a recall of 0.9 in each class."""
    held_out = outputs(1, np.where(TRUTH[:60], 0.4, 0.1))
    changes = {"cross_validated": held_out, "class_weights": np.array([1, 2])}
    found = evaluated(two(), SAID, labelled(), **changes).evaluation
    assert (found.accuracy_estimate, found.by_class[1].recall) == approx((1, (30 + 5 * 0.9) / 35))


@pytest.mark.parametrize(("believed", "present"), [(0.101, True), (0.099, False)])
def test_a_third_class_without_labels_is_absent_unless_a_row_of_it_is_expected(believed, present):
    said, task = np.c_[SAID * (1 - believed), np.full(100, believed)], Classification((*"abc",))
    found = evaluated(two(), said, labelled(), task=task, cross_validated=said[:60]).evaluation
    recalls = [each.recall for each in found.by_class]
    assert recalls[2] == 0
    assert found.balanced_accuracy_estimate == approx(sum(recalls) / (3 if present else 2))


def test_the_rarer_of_two_classes_counts_even_without_labels():
    said, sample = outputs(0 * TRUTH, 0.99), labelled(0 * TRUTH[:60])
    found = evaluated(two(), said, sample, cross_validated=said[:60]).evaluation
    assert found.balanced_accuracy_estimate == approx(0.5)


@pytest.mark.parametrize(
    ("doubt", "codes", "advice"),
    [
        (None, ["no-floor", "premise-refuted"], "Rely on the measured accuracy interval"),
        ("why", ["labels-not-random", "no-floor"], "label 50 rows with raydal sample"),
    ],
)
def test_the_advice_depends_on_whether_a_sample_has_labels(doubt, codes, advice):
    sample = labelled(1 - TRUTH[:60], doubt=doubt)
    found = warnings(evaluated(pooled(member("a")), SAID, sample, cross_validated=SAID[:60]))
    assert ([*found], found["no-floor"].endswith(advice)) == (codes, True)


@pytest.mark.parametrize(
    ("members", "changes", "expected"),
    [
        ([member("a"), member("b"), diverged("c")], {}, {"diverged": 'left out: "c".'}),
        ([member("a"), member("b"), member("c", 0 * TRUTH)], {}, {"collapsed": 'count: "c".'}),
        (
            [member(name, score_divergence=0.6) for name in "ab"],
            {},
            {
                "no-alignment": "the models on shared features: no model",
                "no-floor": "2 of 2 models",
            },
        ),
        ([member(name, score_divergence=0.2) for name in "ab"], {}, {}),
        ([member("a"), member("b"), member("c", score_divergence=0.6)], {}, {}),
        (
            [member(n, score_divergence=d) for n, d in zip("abc", (0.1, 0.31, 0.6), strict=True)],
            {},
            {"loose-alignment": "a divergence of up to 0.31,"},
        ),
        ([member(name, score_divergence=0.3) for name in "ab"], {"same_units": True}, {}),
        ([member("a", score_divergence=0.3)], {}, {"no-floor": "one method"}),
        (
            [member("a", extra_error=0.08), member("b")],
            {},
            {"unfamiliar-target": "is 4 percentage points"},
        ),
        ([member("a", extra_error=0.079), member("b")], {}, {}),
        (
            [member("a", extra_error=0.3), member("b", extra_error=0.3, error=0.3)],
            {},
            {"unfamiliar-target": "is 30 percentage points", "floor-at-chance": "(0.50)"},
        ),
        (
            [member("a"), member("b")],
            {"diagnosis": diagnosis(None, {2: 0.3}, (0.4, 1.6), outside=0.6)},
            {
                "no-overlap": "can be given: 60%",
                "unseen-categories": "in 30%",
                "class-shares": "differ",
            },
        ),
        (
            [member("a"), member("b")],
            {"diagnosis": diagnosis(leaking={0: 0.3})},
            {"leakage": "after the outcome is known. If it is, leave the column out with --drop"},
        ),
    ],
)
def test_the_warnings_of_the_members_and_the_checks(members, changes, expected):
    found = warnings(evaluated(pooled(*members, **changes)))
    assert [*found] == [*expected]
    assert all(words in found[code] for code, words in expected.items())


def test_a_floor_no_better_than_guessing_is_warned_of_unless_the_model_was_refined():
    def found(dissent, **changes):
        worst = pooled(member("a", flipped(dissent), error=0.177), member("b"))
        return [*warnings(evaluated(worst, **changes))]

    assert limit(0.177) == 0.25
    assert (found(24), found(25), found(25, kind="refined")) == ([], ["floor-at-chance"], [])


def test_a_low_floor_is_not_warned_of_beside_a_range():
    members = (member(name, error=0.45) for name in "ab")
    found = evaluated(pooled(*members, diagnosis=diagnosis(), track_record=RECORD))
    assert (found.evaluation.accuracy_floor < 0.5, found.notices) == (True, [])


@pytest.mark.parametrize(
    ("rare", "auc", "assessed", "code"),
    [
        (249, 0.601, False, "unequal-classes"),
        (250, 0.601, False, "floor-at-chance"),
        (249, 0.599, False, "floor-at-chance"),
        (249, 0.601, True, "floor-at-chance"),
    ],
)
def test_a_rare_class_that_is_ranked_well_calls_for_another_metric(rare, auc, assessed, code):
    members = (member(name, error=0.3) for name in "ab")
    worst = pooled(*members, truth=(np.arange(1000) < rare).astype(int), assessed=assessed)
    found = warnings(evaluated(worst, outputs(TRUTH, auc)))
    assert [*found] == ["class-shares", code]
    assert ("75% of the target" if code == "unequal-classes" else "(0.75)") in found[code]


def test_it_is_the_rarest_class_whose_ranking_counts():
    """The first class is rare and cannot be ranked, and the others can."""
    said = np.c_[np.full(100, 0.02), 0.98 * SAID]
    three = {"task": Classification((*"abc",)), "truth": np.repeat([0, 1, 2], [20, 900, 80])}
    worst = pooled(*(member(name, error=0.3, outputs=said) for name in "ab"), **three)
    assert "floor-at-chance" in warnings(evaluated(worst, said, task=three["task"]))


def finalists(matched_error, map_error, **changes):
    members = (member(name, error=matched_error) for name in "ab")
    maps = (restart(name, error=map_error) for name in "cd")
    return [ensemble(restarts(*maps, **changes), "map"), ensemble(pooled(*members, **changes))]


APART = diagnosis(outside=0.6)


@pytest.mark.parametrize(
    ("matched_error", "map_error", "changes", "winner"),
    [
        (0.1, 0.2, {}, "mix"),
        (0.2, 0.1, {}, "map"),
        (0.1, 0.1, {}, "mix"),
        (0.48, 0.45, {}, "mix"),
        (0.48, 0.3, {}, "map"),
        (0.3, 0.177, {"truth": (np.arange(1000) < 250).astype(int)}, "mix"),
        (0.3, 0.177, {"truth": (np.arange(1000) < 251).astype(int)}, "map"),
        (0.1, 0.2, {"diagnosis": APART}, "map"),
        (0.1, 0.2, {"diagnosis": APART, "paired_by_name": True}, "mix"),
    ],
)
def test_the_highest_floor_wins_and_else_paired_columns(matched_error, map_error, changes, winner):
    ensembles = finalists(matched_error, map_error, **changes)
    for order in (ensembles, ensembles[::-1]):
        chosen, name = choose(order)
        assert (name, chosen.candidates[0].name) == (winner, winner)


def test_labels_that_refute_a_floor_change_the_choice():
    right = ensemble(
        restarts(*(restart(n, 1 - TRUTH, error=0.2) for n in "cd")), "map", outputs(1 - TRUTH)
    )
    ensembles = [ensemble(two()), right]
    assert (choose(ensembles)[1], choose(ensembles, labelled(1 - TRUTH[:60]))[1]) == ("mix", "map")


def test_without_floors_the_least_womp_of_the_last_candidates_wins():
    def alone(name, error, *earlier):
        own = ensemble(restarts(restart(f"{name}-0", error=error)), name)
        return own._replace(candidates=[*earlier, *own.candidates])

    empty = ensemble(replace(restarts(restart("e")), kept=[]), "empty")
    best = alone("best", 0.2, Candidate("earlier", "", "", SAID))
    ensembles = [empty, alone("worse", 0.3), best, Ensemble(two())]
    assert choose(ensembles)[1] == choose([best])[1] == "best"


def test_each_model_that_was_trained_elsewhere_competes():
    members = member("a", flipped(20)), member("b", flipped(10)), member("c")
    assert choose([Ensemble(pooled(*members, assessed=True))])[1] == "b"
