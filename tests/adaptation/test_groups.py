"""Rows that belong together: their folds, their sampling terms, and the signs of them."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st
from samples import SMALL, clusters, codes, matched, read, table

import raydal
from raydal.adaptation.preparation import prepare
from raydal.cli.main import main
from raydal.data.dependence import with_related_rows
from raydal.families.settings import AdaptSettings

FAMILIES = ["source-only", "standardised"]


def visits(seed, patients=60, each=5, noise=0.01):
    """Near copies of each patient's row, in order."""
    x, labels = clusters(seed, patients)
    jitter = np.random.default_rng(seed).normal(0, noise, (patients * each, 4))
    frame = table(x.repeat(each, 0) + jitter, labels.repeat(each))
    return frame.assign(patient=[f"p{seed}-{n // each}" for n in range(len(frame))])


@given(st.lists(st.integers(4, 30), min_size=5, max_size=30))
def test_no_group_is_split_and_every_fold_has_rows(sizes):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    x = np.c_[groups, np.random.default_rng(0).normal(size=len(groups))]
    domain = read((x, np.arange(len(x)) % 2)).grouped(groups)
    problem = prepare(domain, domain, AdaptSettings()).problem
    for side in (problem.source, problem.target):
        assert (pd.Series(side.folds).groupby(side.x[:, 0]).nunique() == 1).all()
        assert len(set(side.folds)) == 5


def test_random_labels_are_learnt_only_when_patients_are_split():
    labels = np.random.default_rng(0).integers(2, size=40).repeat(5)
    source = visits(0, 40).assign(label=labels)
    settings = {"network.steps": 400, "network.perturbation": 0, "network.lr": 0.03}
    settings |= {"check_order": False}
    split, grouped = (
        matched(source, visits(1), "source-only", settings, seeds=3, **option).models[0]
        for option in ({"drop": "patient"}, {"group": "patient"})
    )
    assert grouped.source_accuracy < 0.72 < 0.85 < split.source_accuracy


@pytest.mark.parametrize("in_target", [True, False])
def test_the_floors_sampling_term_counts_patients(in_target):
    def separate(seed):
        frame = visits(seed, 100)
        labels = frame.index // 5 % 2
        return frame.assign(label=labels, **{c: frame[c] + 100 * labels for c in frame.columns[:4]})

    target = separate(1) if in_target else separate(1).drop(columns="patient")
    settings = {"network.lr": 0.02, "check_order": False}
    result = matched(separate(0), target, FAMILIES, settings, group="patient", seeds=5)
    # No error among 100 patients, and the limit for 100 more, at each family's share of 5%.
    assert result.models[-1].womp == 0
    assert result.accuracy_floor + result.shift.outside == pytest.approx(
        1 - scipy.stats.betabinom.ppf(1 - 0.05 / len(FAMILIES), 100, 1, 100) / 100
    )


def test_the_interval_of_a_partly_labelled_target_counts_patients():
    target = visits(1)
    target["label"] = target.label.where(target.index < 100)
    result = matched(visits(0), target, "source-only", group="patient", seeds=1)
    exact = scipy.stats.binomtest(round(result.oracle_accuracy * 20), 20).proportion_ci()
    assert result.oracle_interval == pytest.approx(exact)


@pytest.mark.slow
def test_the_flag_a_sweep_and_arrays_of_groups_agree_and_predict_needs_no_groups():
    source, target = visits(0), visits(1)
    source.to_csv("a.csv", index=False), target.to_csv("b.csv", index=False)
    flags = [f"--set={key}={value}" for key, value in SMALL.items()] + ["--seeds=1", "--workers=0"]
    assert (
        main(["adapt", "a.csv", "b.csv", "--group=patient", "--family=ranked", "--out=run", *flags])
        == 0
    )
    config = {"job": "adapt", "data": ["a.csv", "b.csv"], "group": "patient", "family": "ranked"}
    sweep = raydal.tune(
        config | {"space": {"rows": [None]}}, settings=SMALL | {"seeds": 1}, workers=0
    )
    plain = [frame.drop(columns="patient") for frame in (source, target)]
    arrays = matched(*plain, "ranked", group=(source.patient, target.patient), seeds=1)
    assert raydal.load("run").models == sweep.run(0).models == arrays.models
    assert raydal.predict("run", plain[1]).predictions == raydal.predict("run", target).predictions


@pytest.mark.parametrize(
    ("group", "message"),
    [
        ("pateint", 'no column "pateint"'),
        ((np.arange(300) % 3, np.arange(300)), "too few groups: 3"),
        (np.arange(300), "a column's name, or a pair"),
    ],
)
def test_refusals(group, message):
    with pytest.raises(raydal.InputError, match=message):
        matched(visits(0), visits(1), group=group)


def flags(rows):
    return table(np.random.default_rng(0).integers(2, size=(rows, 8)), np.arange(rows) % 2)


@pytest.mark.parametrize(
    ("frame", "expected"),
    [
        (visits(0), "series"),
        (visits(0, noise=0).sample(frac=1, random_state=0), "copies"),
        (visits(0).sample(frac=1, random_state=0), "copies"),
        (visits(0, 600, 1).sort_values("label"), None),
        (visits(0, 600, 1).sort_values("x0"), None),
        (flags(3000), None),
    ],
    ids=["visits", "copies", "shuffled", "by label", "by a column", "equal by chance"],
)
def test_dependence_is_found_and_sorting_or_chance_is_not(frame, expected):
    domain = read(frame.drop(columns="patient", errors="ignore"), needs_labels=True)
    (found,) = with_related_rows([domain])
    assert (found.relation and found.relation.kind) == expected


def test_a_job_says_what_it_grouped_unless_it_is_given_the_groups():
    for option, warned in [({"drop": "patient"}, True), ({"group": "patient"}, False)]:
        result = matched(visits(0), visits(1), "source-only", seeds=1, **option)
        assert ("related-rows" in codes(result)) == warned


def test_other_patients_of_the_same_population_are_no_shift():
    """Trees that saw one of a patient's visits would recognise the others, and so the domain."""

    def visits(seed):
        rng = np.random.default_rng(seed)
        who, bodies = rng.permutation(np.repeat(np.arange(100), 5)), rng.normal(size=(100, 4))
        x = bodies[who] + 0.05 * rng.normal(size=(500, 4))
        return (x, (bodies[who, 0] > 0).astype(int)), who

    (source, ours), (target, theirs) = visits(0), visits(1)
    result = raydal.adapt(source, target, group=(ours, theirs), workers=0)

    assert abs(result.shift_evidence.overlap.separation.value) < 0.15
