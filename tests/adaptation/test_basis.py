"""Only the default families for tables have a track record, and no answer promises a minimum."""

import html
import re
from pathlib import Path

import numpy as np
import pytest
from evaluate.by_hand import RECORD
from pytest import approx
from samples import adapt, codes, pictures, population, shifted
from sklearn.naive_bayes import GaussianNB
from torch import nn

import raydal
from raydal.reports import adapt as report
from raydal.reports import evaluation as words
from raydal.reports.shift import seen
from raydal.reports.wording import Names, percent, span

SOURCE, TARGET = population(0, 300), population(1, 300)
BRIEF = {"network.steps": 5, "cnn.steps": 3, "classifier.steps": 100, "womp.steps": 20}


def said(result):
    """The answer and all details. They never state the floor as a fact."""
    parts = [report.answer(result, Names())]
    if result.job == "adapt":
        parts += report.details(result, result._run, True)
    text = html.unescape(str([list(map(list, p.rows)) if hasattr(p, "rows") else p for p in parts]))
    assert not re.search(r"(?i)at least \d|(are|be) right, (but|unless)", text)
    return parts[0]


@pytest.fixture(scope="module")
def default():
    return raydal.adapt(SOURCE, TARGET, workers=0)


def test_the_default_families_give_an_estimate_and_a_range_beside_the_commonest_class(default):
    assert (default.basis, default.metric_range) == ("public-shifts", default.estimate_range)
    commonest = max(default.by_class, key=lambda each: each.share)
    assert default.metric_baseline == approx(commonest.share)
    answer = said(default)
    assert answer[0].endswith(
        f"Estimated accuracy: {percent(default.accuracy_estimate)}, with a 90% range of "
        f"{span(*default.estimate_range)}. Going by the predicted probabilities, always "
        f'answering "{commonest.label}" would get {percent(commonest.share)}.'
    )
    assert "such a range contained the true value 9 times in 10" in answer.trust


def test_a_record_of_ones_own_takes_the_place_of_the_shipped_one(default):
    Path("own.json").write_text(RECORD.model_dump_json())
    result = raydal.adapt(SOURCE, TARGET, settings={"track_record": "own.json"}, workers=0)
    shares = default.signals.shares_moved
    shipped = raydal.track_record.read().overconfidence(**dict(default.signals))
    assert result.accuracy_estimate + 0.02 + 0.25 * shares == approx(
        default.accuracy_estimate + shipped
    )
    with pytest.raises(raydal.InputError, match="cannot read the track record"):
        raydal.adapt(SOURCE, TARGET, settings={"track_record": "gone.json"}, workers=0)


def test_labels_become_the_basis():
    result = raydal.adapt(SOURCE, TARGET, target_labels=TARGET.label[:60].to_dict(), workers=0)
    assert (result.basis, result.metric_range) == ("labels", result.accuracy_interval)
    assert said(result).trust.startswith("Measured")


def encoder(shape):
    return nn.Sequential(nn.Flatten(), nn.Linear(int(np.prod(shape)), 8))


def images(**options):
    return adapt(pictures("a"), pictures("b", 1), None, BRIEF, seeds=1, **options)


def assessed():
    def votes(rows):
        wrong = {
            name: rows.label.mask(rows.index % n == 0, "ill") for name, n in [("a", 7), ("b", 9)]
        }
        return rows[["label"]].assign(**wrong)

    return raydal.assess(votes(SOURCE), votes(TARGET))


CHOSEN = "families that you chose, or for very many classes"
WITHOUT_A_RECORD = {
    "the defaults by name": (
        lambda: adapt(SOURCE, TARGET, ["boosted", "logistic"], seeds=1),
        CHOSEN,
    ),
    "an estimator": (lambda: adapt(SOURCE, TARGET, GaussianNB(), seeds=1), CHOSEN),
    "an encoder": (lambda: adapt(SOURCE, TARGET, None, BRIEF, seeds=1, encoder=encoder), CHOSEN),
    "a map": (lambda: adapt(*shifted(300), "map", BRIEF), "columns that do not correspond"),
    "images": (
        images,
        "images or pretrained features, apart from fine-tuning with the default settings",
    ),
    "features": (
        lambda: images(features="test_resnet.r160_in1k"),
        "images or pretrained features, apart from fine-tuning with the default settings",
    ),
    "assess": (assessed, "models that were trained elsewhere"),
}


@pytest.mark.parametrize("name", WITHOUT_A_RECORD)
def test_nothing_else_borrows_the_record(name, request):
    if name == "features":
        request.getfixturevalue("hub")
    run, case = WITHOUT_A_RECORD[name]
    result = run()
    (check,) = [each for each in result.checks if each.name == "track record"]
    assert (check.passed, check.finding) == (None, f"raydal has no track record for {case}")
    assert (result.basis, result.signals) == (None, None)
    assert result.estimate_range == (None if result.accuracy_estimate is None else (0, 1))
    assert result.trust != "supported"
    assert not re.search("90% range|public data", "".join(said(result)[:3]))


def test_an_unknown_trust_is_explained_by_the_check_that_says_most(default):
    def why(**results):
        checks = [
            each.model_copy(
                update={"passed": results.get(each.name[:5], True), "finding": each.name}
            )
            for each in default.checks
        ]
        return said(default.model_copy(update={"checks": checks, "trust": "unknown"})).why

    assert why(track=None) == "The other checks passed, but track record."
    assert why(track=None, diver=None) == "Diversity."


def test_a_run_from_before_the_track_record_claims_none(default):
    checks = [each for each in default.checks if each.name != "track record"]
    changes = {"checks": checks, "trust": "supported", "basis": None}
    old = default.model_copy(update=changes)
    rows = [*words.accuracies(old, default.predictions)]
    assert not re.search("public|counted as wrong", f"{said(old)} {rows} {words.proviso(old)}")
    assert "counted as wrong" in words.proviso(default)


@pytest.mark.parametrize(("family", "blended"), [("unscaled-forest", True), ("source-only", False)])
def test_only_a_blend_is_explained_as_one(default, family, blended):
    changes = {"kind": "units", "rescaled": ["age"], "rescaled_weight": 0.7}
    families = [default.families[0].model_copy(update={"name": family})]
    shift = default.shift.model_copy(update=changes)
    words = seen(default.model_copy(update={"shift": shift, "families": families}))
    assert ("models that do not rescale get 30% of the weight" in words) == blended


def test_a_column_that_is_filled_in_after_the_outcome_is_named_and_the_range_allows_for_it():
    source = SOURCE.assign(refund=SOURCE.age.where(SOURCE.label == "ill", 0))
    result = raydal.adapt(source, TARGET.assign(refund=0.0), workers=0)
    assert (result.trust, result.accuracy_floor) == ("doubtful", None)
    assert "leakage" in codes(result)
    assert said(result).why.startswith('The source\'s label can be read from "refund"')
    assert result.estimate_range[0] < result.oracle_accuracy
