"""Every job keeps related rows on one side of its splits, and counts what they are worth."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.signal

import raydal
from raydal import stats
from raydal.adaptation.preparation import prepare
from raydal.alignment.job import AlignJob, AlignSettings
from raydal.certification import splits
from raydal.certification.settings import CertifySettings
from raydal.data.dependence import with_related_rows
from raydal.data.readers import read_domains, read_pair
from raydal.data.roles import Request
from raydal.data.rows import make_rows
from raydal.families.settings import AdaptSettings
from raydal.invariance import problem as invariance
from raydal.invariance.settings import InvariantSettings


def visits(seed, patients=100, each=5):
    """Near-copies in no order, with a label that is a coin's, and each row's patient."""
    rng = np.random.default_rng(seed)
    who = rng.permutation(np.repeat(np.arange(patients), each))
    x = rng.normal(size=(patients, 6))[who] + 0.02 * rng.normal(size=(len(who), 6))
    return pd.DataFrame(x).add_prefix("x").assign(label=rng.integers(0, 2, patients)[who]), who


def prepared(source, target, **changes):
    pair = read_pair(source, target, Request(), Path())
    return prepare(*pair, AdaptSettings().changed(changes))


def test_adapt_expects_no_more_than_a_coin_of_patients_without_ids():
    result = raydal.adapt(visits(0)[0], visits(1)[0], workers=0)
    assert result.estimate_range is None or result.estimate_range[0] < 0.55
    assert [each.code for each in result.warnings].count("related-rows") == 2


def test_repeated_patients_lower_the_targets_effective_size_unless_overruled():
    pair = visits(0, 500, 1)[0], visits(1)[0]
    assert 90 <= prepared(*pair).problem.context.independent_target_rows <= 100
    overruled = prepared(*pair, check_order=False)
    assert (overruled.problem.context.independent_target_rows, overruled.notices) == (500, [])


def test_every_fold_can_learn_a_class_that_one_patient_has():
    source, who = visits(0, 30, 10)
    source = source.assign(label=np.where(who == 0, 2, source["label"]), id=who)
    problem = prepared(source, visits(1)[0]).problem
    for fold in range(5):
        assert len(np.unique(problem.labels[problem.source.train(fold)])) == 3


def test_ten_alike_sites_keep_the_floor():
    def sites(seed):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(1500, 4))
        labels = (2 * x[:, 0] + rng.normal(size=1500) > 0).astype(int)
        return pd.DataFrame(x).add_prefix("x").assign(label=labels, site=np.arange(1500) % 10)

    result = raydal.adapt(sites(0), sites(1), group="site", workers=0)
    assert 0.6 < result.accuracy_floor <= result.oracle_accuracy


@pytest.mark.parametrize("planted", [0, 0.3, 1])
def test_the_intraclass_correlation_is_the_planted_one(planted):
    rng = np.random.default_rng(0)
    groups = np.repeat(np.arange(2000), 6)
    shared, own = rng.normal(size=2000)[groups], rng.normal(size=len(groups))
    values = planted**0.5 * shared + (1 - planted) ** 0.5 * own
    found = stats.intraclass_correlation(groups, values, np.ones(len(groups)))
    assert found == pytest.approx(planted, abs=0.04)


def test_the_limit_on_the_error_of_ten_unlike_sites_holds():
    rng, groups, failures = np.random.default_rng(0), np.repeat(np.arange(10), 200), 0
    for _ in range(400):
        errors = rng.random(2000) < rng.beta(4, 16, 10)[groups]
        correlation = stats.intraclass_correlation(groups, errors, np.ones(2000))
        rows = stats.partly_related_rows(2000, 10, correlation)
        failures += stats.upper_limit(errors.mean(), rows) < 0.2
    assert failures <= 0.06 * 400


def invariant_problem(frames, request=None, **changes):
    domains = read_domains(frames, request or Request(), Path())
    return invariance.prepare(domains, InvariantSettings().changed(changes))


def test_invariant_holds_out_and_validates_on_whole_patients():
    frames, patients = zip(visits(0), visits(1), strict=True)
    problem = invariant_problem(frames, validation=0.2)
    for split, who in zip(problem.splits, patients, strict=True):
        train, held_out, validation = (
            set(who[rows]) for rows in (split.train, split.held_out, split.validation)
        )
        assert len(train) + len(held_out) + len(validation) == len(train | held_out | validation)
        assert len(split.held_out) == 100
        assert len(split.train) > 280


@pytest.mark.parametrize(("name", "group"), [("patient_id", None), ("chart", "chart")])
def test_invariant_trains_on_no_patient_whom_another_site_holds_out(name, group):
    frames, patients = zip(visits(0), visits(1), strict=True)
    frames = [frame.assign(**{name: who}) for frame, who in zip(frames, patients, strict=True)]
    first, second = invariant_problem(frames, Request(group=group)).splits
    assert not set(patients[0][first.held_out]) & set(patients[1][second.train])
    assert len(second.train) > 380


def test_invariant_runs_when_one_patient_has_all_labels():
    frames = []
    for seed in range(2):
        frame, who = visits(seed, 6, 40)
        labels = pd.Series(np.arange(240) % 2).where(who == 0)
        frames.append(frame.assign(label=labels, id=who))
    problem = invariant_problem(frames)
    assert all(len(split.shown) for split in problem.splits)
    assert any("too few" in each.message for each in problem.notices)


def test_certify_keeps_near_copies_in_one_split():
    frame, who = visits(0, 200)
    settings = CertifySettings()
    rows = splits.related(make_rows("visits", frame.drop(columns="label").to_numpy()), settings)
    parts, dependent = splits.cut(rows, settings)
    patients = [set(who[part.origins]) for part in parts]
    assert sum(map(len, patients)) == len(set.union(*patients))
    assert not dependent


def test_certify_does_not_refuse_a_few_inferred_groups_or_trust_them():
    x, settings = np.random.default_rng(0).normal(size=(600, 3)), CertifySettings(delta=0.01)
    rows = splits.related(make_rows("visits", x, ids=np.arange(600) % 5), settings)
    assert splits.cut(rows, settings)[1]


def test_align_tests_on_pairs_of_other_items():
    frame, who = visits(0)
    rows = make_rows("vectors", frame.drop(columns="label").to_numpy())
    pairs = np.column_stack([np.arange(200)] * 2)
    folds = AlignJob(rows, rows, pairs, AlignSettings())._pair_folds(pairs)
    assert pd.Series(folds.numpy()).groupby(who[:200]).nunique().max() == 1


def test_every_block_of_a_series_that_is_sorted_by_class_has_every_class():
    rng, labels = np.random.default_rng(0), np.repeat([2, 0, 1], [1500, 1200, 150])
    x = scipy.signal.lfilter([1], [1, -0.95], rng.normal(size=(len(labels), 4)), axis=0)
    (rows,) = with_related_rows([make_rows("a", x + labels[:, None], labels)])
    blocks = np.asarray(rows.groups)
    assert rows.relation.kind == "series"
    assert all({*labels[blocks == block]} == {0, 1, 2} for block in np.unique(blocks))
    assert all((np.diff(blocks[labels == label]) >= 0).all() for label in range(3))
