"""`raydal.adapt` on domains whose columns correspond."""

import numpy as np
import pytest
import scipy.stats
import torch
from samples import (
    DEFAULT_PROBE,
    adapt,
    codes,
    matched,
    pictures,
    rescaled,
    results,
    shifted,
    table,
)
from sklearn.datasets import load_breast_cancer, load_digits
from torch import nn

import raydal

NETWORKS = [
    "source-only",
    "standardised",
    "ranked",
    "linear",
    "transport",
    "shared",
    "self-trained",
]
CLASSICAL = ["boosted", "forest", "logistic"]
FULL_SIZE = {"network.steps": None, "network.width": 128}


def names(result):
    return [family.name for family in result.families]


def digits():
    x, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(x))
    return [(x[half], labels[half]) for half in np.array_split(order, 2)]


@pytest.fixture(scope="module")
def result():
    return matched(*rescaled(1000), NETWORKS, settings=FULL_SIZE | DEFAULT_PROBE, seeds=None)


@pytest.mark.slow
def test_other_units_are_undone_and_the_floor_holds(result):
    assert (names(result), result.predictor) == ([*NETWORKS, "combined"], "combined-womp")
    assert result.families[0].oracle_accuracy < 0.6
    assert result.oracle_source_only_accuracy < result.oracle_accuracy - 0.2
    assert all(family.oracle_accuracy > 0.93 for family in result.families[1:])
    assert 0.88 < result.accuracy_floor <= result.oracle_accuracy
    assert result.accuracy_floor < 1 - result.models[-1].womp
    assert abs(result.accuracy_estimate - result.oracle_accuracy) < 0.03
    assert not any(model.kept for model in result.models[:5])


@pytest.mark.slow
def test_the_predictions_are_those_that_were_scored(result):
    predictions, combined = result.predictions.to_pandas(), result.models[-1]
    probabilities, right = predictions.filter(like="p_"), predictions.label == rescaled(1000)[1][1]
    assert result.oracle_accuracy == right.mean() == combined.oracle_accuracy
    assert combined.entropy == pytest.approx(
        scipy.stats.entropy(probabilities, axis=1).mean(), abs=1e-5
    )
    assert right[predictions.confidence > 0.9].mean() > 0.95


def test_families_follow_the_data():
    (x, y), (x_target, y_target) = digits()
    turned = x_target @ scipy.stats.ortho_group.rvs(64, random_state=0), y_target
    few = {"map.dim": 4}
    assert names(adapt((x, y), (x_target, y_target), None, few, seeds=1)) == [
        *CLASSICAL,
        "combined",
    ]
    assert names(adapt((x, y), turned, None, few, seeds=2)) == ["map", "orthogonal"]
    assert names(adapt((x, y), x_target[:, :40], None, few, seeds=2)) == ["map", "orthogonal"]


def test_few_unnamed_columns_get_both_kinds_of_family_and_the_better_floor_wins():
    result = adapt(*shifted(3000), None, seeds=2)
    assert (names(result)[:3], names(result)[-1], result.predictor) == (
        CLASSICAL,
        "map",
        "map-womp",
    )
    assert result.oracle_accuracy > 0.9


def test_names_that_the_correlations_contradict_get_no_floor_from_the_matched_families():
    source, (x, labels) = digits()
    shuffled = x[:, np.random.default_rng(0).permutation(64)], labels
    result = matched(source, shuffled, ["standardised", "transport"])
    assert (result.accuracy_floor, result.accuracy_estimate) == (None, None)
    assert "seem not to mean the same" in " ".join(w.message for w in result.warnings)


def test_one_family_alone_has_an_estimate_and_no_floor():
    result = matched(*rescaled(), "standardised")
    assert (result.accuracy_floor, codes(result)) == (None, ["no-floor"])
    assert result.accuracy_estimate > 0.9


def test_members_that_collapse_and_do_not_align_are_warned_of():
    source, (x, labels) = rescaled()
    result = matched(source, (x + 1000, labels), "source-only", DEFAULT_PROBE)
    assert {"collapsed", "no-alignment", "no-floor"} <= set(codes(result))
    assert (result.accuracy_floor, result.accuracy_estimate) == (None, None)


@pytest.mark.parametrize("units", [1, 3], ids=["same units", "other units"])
def test_a_class_missing_from_the_target_is_noticed_and_not_invented(units):
    # The classes are normal. Rows that crowd at a class's edge cross it under the least error in
    # the units, and other priors are then rightly not believed.
    rng = np.random.default_rng(0)
    labels = rng.choice(3, 2500, p=[0.55, 0.3, 0.15])
    x = rng.normal(size=(2500, 4)) + np.array([[0, 0, 0, 0], [7, 0, 0, 1], [1, 8, 0, 0]])[labels]
    left = 1000 + np.flatnonzero(labels[1000:] > 0)
    result = matched((x[:1000], labels[:1000]), (x[left] * units, labels[left]))
    assert result.shift.kind == ("label" if units == 1 else "units")
    assert result.shift.class_shares["0"] < 0.05
    assert result.oracle_accuracy > 0.93
    assert 0.7 < result.accuracy_floor <= result.oracle_accuracy


def test_a_selection_from_the_source_population_keeps_the_sources_units():
    x, labels = load_breast_cancer(return_X_y=True)
    large = (x[:, 0] > np.median(x[:, 0])) & (np.arange(len(x)) % 2 == 0)
    result = matched(
        (x[~large], labels[~large]),
        (x[large], labels[large]),
        ["source-only", "self-trained"],
        FULL_SIZE,
    )
    assert result.families[-2].protocol.startswith("columns standardised as in the source")
    assert result.oracle_accuracy > result.oracle_source_only_accuracy - 0.03 > 0.85


def test_members_that_all_diverge_end_the_job():
    with pytest.raises(raydal.JobError, match="every member diverged"):
        matched(*rescaled(), NETWORKS[:2], settings={"network.lr": 1e30})


@pytest.mark.parametrize(("source", "target"), [(5000, 37), (37, 5000), (20, 20)])
def test_very_unequal_and_very_small_domains(source, target):
    result = matched(rescaled(source)[0], rescaled(target)[1])
    assert result.predictions.num_rows == target
    assert result.oracle_accuracy >= 0.7
    # So few rows cannot show that a member errs on under 5%, even with no error among them.
    assert result.accuracy_floor < min(result.oracle_accuracy, 0.95)
    assert (result.shift.kind, result.trust != "supported") == ("units", True)
    open_checks = {check.name: check.passed for check in result.checks if not check.passed}
    assert open_checks in ({"overlap": None}, {"overlap": None, "track record": False})


def test_a_class_of_two_rows_and_rows_without_a_label_are_warned_of():
    (x, labels), target = rescaled()
    result = matched((x, [9, 9, None, *labels[3:]]), target)
    assert codes(result)[:2] == ["unlabelled-source-rows", "rare-classes"]
    assert (result.classes, result.oracle_accuracy > 0.9) == ([0, 1, 2, 9], True)


def test_copies_of_source_rows_do_not_hide_their_errors():
    rng = np.random.default_rng(0)
    x, labels = rng.normal(size=(100, 30)).repeat(6, 0), rng.integers(2, size=100).repeat(6)
    result = matched((x, labels), table(x), "source-only", {"network.perturbation": 0}, seeds=5)
    assert result.models[0].source_accuracy < 0.65


def test_the_spelling_of_labels_and_the_type_of_numbers_change_nothing():
    (x, y), (x_target, _) = digits()
    words = np.array(list("zyxwvutsrq"))
    families = ["ranked", "linear"]
    plain = adapt((x, y), x_target, families, seeds=1).predictions
    other = adapt(
        (x.astype(np.uint8), words[y]), x_target.astype(np.uint8), families, seeds=1
    ).predictions
    assert other["label"].to_pylist() == list(words[plain["label"]])
    assert (other["confidence"], other["p_z"]) == (plain["confidence"], plain["p_0"])


def test_a_partly_labelled_target_gets_an_interval():
    source, (x, labels) = rescaled()
    result = matched(source, (x, [*labels[:49], 7, *[None] * 550]), "ranked")
    right = int((np.array(result.predictions["label"])[:49] == labels[:49]).sum())
    interval = scipy.stats.beta.ppf([0.025, 0.975], [right, right + 1], [51 - right, 50 - right])
    assert (result.oracle_rows, result.oracle_accuracy) == (50, right / 50)
    assert result.oracle_interval == pytest.approx(interval)
    assert "oracle-unknown-labels" in codes(result)


def test_past_the_sample_every_row_is_labelled_and_the_floor_allows_for_it(monkeypatch):
    monkeypatch.setattr("raydal.adaptation.preparation._SAMPLE_ROWS", (500, 500))
    source, target = rescaled(3000)
    result = matched(source, target, ["standardised", "ranked"])
    assert "the models see 500 source rows and 500 target rows" in result.protocol
    assert (
        result.oracle_accuracy == (np.array(result.predictions["label"]) == target[1]).mean() > 0.9
    )
    assert result.accuracy_floor < 1 - result.models[-1].womp - 3 / 100


def test_folders_of_images_of_two_sizes():
    source = pictures("source", count=30)
    target = pictures("target", 1, size=(24, 24), suffix="jpg")
    result = adapt(source, target, None, {"network.steps": 60, "network.batch": 16}, seeds=1)
    assert names(result) == ["source-only", "augmented", "shared", "self-trained", "combined"]
    assert result.predictions["id"][0].as_py() == "across/00.jpg"
    assert result.oracle_accuracy > 0.9


def with_batch_norm(shape):
    return nn.Sequential(nn.Linear(shape[0], 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1))


@pytest.mark.slow
def test_an_own_encoder_with_batch_norm_trains_alike_on_actors_and_predicts():
    source, target = rescaled()
    state = torch.get_rng_state()
    here = matched(source, target, "ranked", encoder=with_batch_norm)
    there = matched(source, target, "ranked", encoder=with_batch_norm, workers=1, out="run")
    assert torch.equal(state, torch.get_rng_state())
    assert (results(here), here.predictions) == (results(there), there.predictions)
    assert names(here) == ["ranked", "own", "combined"]
    assert here.families[1].oracle_accuracy > 0.9
    again = raydal.predict("run", table(target[0][:1]), encoder=with_batch_norm).predictions
    assert again["confidence"][0].as_py() == pytest.approx(
        here.predictions["confidence"][0].as_py()
    )
    with pytest.raises(raydal.InputError, match="your own encoder: give it again"):
        raydal.predict("run", target[0])
    with pytest.raises(raydal.InputError, match="do not fit this encoder"):
        raydal.predict("run", target[0], encoder=lambda shape: nn.Linear(4, 3))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "own"}, "needs an encoder"),
        ({"family": "augmented"}, "needs images"),
        ({"encoder": nn.Linear(4, 4)}, "a function that makes the encoder"),
        ({"encoder": lambda shape: 3}, "must be a torch.nn.Module, not int"),
        ({"encoder": lambda shape: nn.Linear(9, 4)}, r"fails on rows of shape \(4,\)"),
        ({"encoder": "nowhere:make"}, "cannot load the encoder"),
        ({"features": "resnet18"}, "need images in both domains"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(raydal.InputError, match=message):
        matched(*rescaled(), **options)
