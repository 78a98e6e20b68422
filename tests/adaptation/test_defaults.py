"""`adapt` with its untouched default settings, on tables with one planted shift each."""

import numpy as np
import pandas as pd
import pytest
from samples import codes, population, shifted

import raydal
from raydal import track_record
from raydal.cli.main import main
from raydal.reports.shift import seen
from raydal.shift import rules

ROWS = 1500


def selected(chance):
    rows = population(1, 4 * ROWS)
    return rows[np.random.default_rng(2).uniform(size=len(rows)) < chance(rows)][:ROWS]


def adapt(target, source=None, **options):
    """Every run's decision must also follow from the evidence that its summary holds."""
    result = raydal.adapt(population(0) if source is None else source, target, workers=0, **options)
    stored = raydal.Adaptation.model_validate_json(result.model_dump_json())
    again = rules.decide(stored.shift_evidence)
    assert (again.rule, again.kind) == (result.shift_rule, result.shift.kind)
    return result


@pytest.fixture(scope="module")
def plain():
    return adapt(population(1))


def test_more_rows_of_the_source_are_no_shift(plain):
    result = plain
    assert result.shift_rule == "no-difference"
    assert (result.shift.kind, result.trust) == ("none", "supported")
    assert seen(result).startswith("No shift was seen")
    assert seen(result).endswith("with no correction.")
    assert [family.name for family in result.families][:-1] == ["boosted", "forest", "logistic"]
    assert result.oracle_accuracy > result.oracle_source_only_accuracy - 0.01
    assert result.oracle_accuracy - 0.2 < result.accuracy_floor < result.oracle_accuracy
    assert abs(result.accuracy_estimate - result.oracle_accuracy) < 0.03
    assert result.estimate_range[0] < result.oracle_accuracy < result.estimate_range[1]


def test_other_class_shares_are_found_and_corrected_as_far_as_they_are_believed():
    target = selected(lambda rows: np.where(rows.label == "ill", 0.15, 1))
    result = adapt(target)
    assert (result.shift.kind, result.trust) == ("label", "supported")
    before, after = ((rows.label == "ill").mean() for rows in (population(0), target))
    fit = result.shift_evidence.priors
    assert min(fit.priors) == pytest.approx(after, abs=0.05)
    belief = track_record.read().belief_in_priors(fit.sensitivity)
    assert result.shift.class_shares["ill"] == pytest.approx(
        before + belief * (min(fit.priors) - before)
    )
    assert result.oracle_accuracy > result.oracle_source_only_accuracy + 0.04
    assert result.accuracy_floor < result.oracle_accuracy


@pytest.mark.parametrize("column", ["age", "noise"])
def test_a_selection_by_a_column_is_covariate_shift_and_is_not_rescaled(column):
    result = adapt(selected(lambda rows: rows[column].rank(pct=True) ** 2))
    assert (result.shift.kind, result.shift.rescaled, result.trust) == (
        "covariate",
        [],
        "supported",
    )
    assert result.shift.class_shares is None
    assert [family.name for family in result.families][:-1] == ["boosted", "forest", "logistic"]
    assert result.oracle_accuracy > result.oracle_source_only_accuracy - 0.015
    assert result.accuracy_floor < result.oracle_accuracy


@pytest.mark.parametrize("column", ["age", "dose"], ids=["whole", "with gaps"])
def test_a_column_in_other_units_is_named_and_undone(column, plain):
    target = population(1)
    result = adapt(target.assign(**{column: target[column] * 12 + 32}))
    assert (result.shift.kind, result.shift.rescaled) == ("units", [column])
    assert result.oracle_accuracy > plain.oracle_accuracy - 0.015
    assert result.oracle_source_only_accuracy < plain.oracle_accuracy - 0.1


def test_a_wild_cell_does_not_hide_other_units():
    target = population(1, 300)
    target["age"] = (target.age * 1.8 + 32).mask(target.index == 3, 99999)
    assert adapt(target, population(0, 300)).shift.rescaled == ["age"]


def test_a_needless_column_that_moved_is_named_and_does_no_harm(plain):
    target = population(1)
    result = adapt(target.assign(noise=1 + target.noise**4))
    assert (result.shift.moved, result.shift.left_out) == (["noise"], [])
    assert (result.trust, result.accuracy_floor) == ("doubtful", None)
    assert '"noise"' in result.trust_reason
    assert result.oracle_accuracy > plain.oracle_accuracy - 0.015


def test_the_reweighted_family_does_without_a_column_that_moved():
    target = population(1, 400)
    target["noise"] = 1 + target.noise**4
    result = adapt(target, population(0, 400), family="reweighted")
    again = raydal.predict(result, target.assign(noise=-5.0)).predictions
    assert again.drop_columns("unfamiliar") == result.predictions


def test_without_overlap_in_a_column_that_matters_there_is_no_floor():
    rows = population(1, 2 * ROWS).assign(dose=1.0)
    rows["label"] = np.where(np.abs(rows.age - 3.5) < 1.2, "ill", "well")
    result = adapt(rows[rows.age >= 4], rows[rows.age < 4])
    assert result.oracle_accuracy < 0.5
    assert (result.trust, result.accuracy_floor) == ("doubtful", None)
    assert all(each.accuracy_floor is None for each in [*result.families, *result.models])
    assert '"age"' in result.trust_reason
    assert "no-overlap" in codes(result)


def test_new_categories_are_a_doubt_and_their_rows_count_as_wrong_in_the_floor():
    target = population(1).replace({"ward": {"north": "annexe"}})
    result, new = adapt(target), (target.ward == "annexe").mean()
    assert (result.shift.moved, result.trust) == (["ward"], "doubtful")
    assert "unseen-categories" in codes(result)
    assert result.shift.outside == pytest.approx(new, abs=0.01)
    assert result.accuracy_floor < result.oracle_accuracy - new


def test_a_batch_effect_on_a_wide_table_is_rescaled_and_self_trained():
    rng = np.random.default_rng(0)
    centres, labels = rng.normal(size=(3, 80)) * 0.4, rng.integers(3, size=800)
    x = centres[labels] + rng.normal(size=(800, 80))
    x[400:] = np.exp(x[400:] / 2) + rng.normal(size=80) * 3
    frames = [
        pd.DataFrame(x[h]).add_prefix("gene ").assign(label=labels[h])
        for h in np.split(np.arange(800), 2)
    ]
    result = adapt(frames[1], frames[0])
    assert result.shift.kind == "batch"
    assert "self-trained-logistic" in [family.name for family in result.families]
    assert result.oracle_accuracy > 0.95 > 0.8 > result.oracle_source_only_accuracy


def test_flipped_labels_cannot_be_seen_and_the_output_says_so(capsys):
    """The documented limit: the rows are the source's, so every check passes."""
    population(0).to_csv("source.csv", index=False)
    flipped = population(1).replace({"label": {"ill": "well", "well": "ill"}})
    flipped.to_csv("target.csv", index=False)
    assert main(["adapt", "source.csv", "target.csv", "--out", "run"]) == 0
    result, printed = raydal.load("run"), " ".join(capsys.readouterr().out.split())
    assert (result.trust, result.oracle_accuracy < 0.3 < result.accuracy_floor) == (
        "supported",
        True,
    )
    assert "no check can notice if the same feature values now go with other labels" in printed
    assert "without Ray" in printed
    assert (
        raydal.predict("run", "target.csv").predictions.drop_columns("unfamiliar")
        == result.predictions
    )


@pytest.mark.slow
def test_columns_that_an_unknown_map_has_mixed_are_aligned():
    result = raydal.adapt(*shifted(3000), workers=0)
    assert (result.predictor, result.shift) == ("map-womp", None)
    assert result.oracle_source_only_accuracy < 0.6 < 0.85 < result.accuracy_floor
    assert result.accuracy_floor <= result.oracle_accuracy
