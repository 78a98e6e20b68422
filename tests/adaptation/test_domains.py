"""`adapt` with `--domain` and `--time`, on planted differences between sites and periods."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from samples import sites
from sklearn.metrics import balanced_accuracy_score
from sklearn.naive_bayes import GaussianNB

import raydal
from raydal.adaptation.domains import holding_out
from raydal.adaptation.domains.splits import MOST_FOLDS, Domains, from_the_past
from raydal.cli.main import main
from raydal.data.readers import read_pair
from raydal.data.roles import Request
from raydal.families.settings import AdaptSettings

BAYES = 0.933
"""The accuracy of the best rule for two normal classes that lie 3 apart."""
OFFSET = sites(6, offsets=3)
MONTHS = sites(7, 200, offsets=0.5, column="month")
BRIEF = {"womp.steps": 300, "network.steps": 150}


def hidden(frame, column, *names):
    return frame.assign(label=frame.label.mask(frame[column].isin(names)))


def accuracy(predictions, truth):
    return (np.asarray(predictions["label"]) == np.asarray(truth)).mean()


def codes(result):
    return {each.code for each in result.warnings}


def weights(result, *names):
    return sum(each.weight for each in result.candidates if each.name in names)


@pytest.fixture(scope="module")
def offset_run(tmp_path_factory):
    table, out = hidden(OFFSET, "site", "site 1", "site 5"), tmp_path_factory.mktemp("run")
    return raydal.adapt(table, domain="site", workers=0, out=out)


def test_sites_with_offsets_get_their_own_scales_and_each_target_its_range(offset_run):
    assert weights(offset_run, "own-scale", "both-scales", "self-trained-logistic") > 0.9
    assert (offset_run.basis, len(offset_run.predictions)) == ("own-domains", 600)
    rows = OFFSET.iloc[offset_run.predictions["id"].to_numpy()]
    right = (rows.label == offset_run.predictions["label"].to_numpy()).groupby(rows.site).mean()
    for each in offset_run.domains[-2:]:
        assert (each.target, each.labelled, each.measured) == (True, 0, None)
        assert each.low <= right[each.name] <= each.high
        assert (each.estimate, right[each.name]) == approx((BAYES, BAYES), abs=0.04)
    assert offset_run.accuracy_estimate == approx(
        np.mean([d.estimate for d in offset_run.domains[-2:]])
    )
    assert offset_run.accuracy_floor <= offset_run.estimate_range[0]


def test_each_fold_has_womp_beside_its_truth(offset_run):
    for each in offset_run.domains[:4]:
        assert (each.labelled, each.error) == (300, approx(1 - each.measured))
        assert each.error <= each.womp or not each.premise_held


def test_sites_that_do_not_differ_are_pooled():
    frame = sites(5)
    result = raydal.adapt(frame[:1200], frame[1200:].drop(columns="site"), domain="site", workers=0)
    assert weights(result, "own-scale", "self-trained-logistic", "similar") < 0.5
    assert result.oracle_accuracy == approx(BAYES, abs=0.03)
    assert result.domains[-1].oracle_measured == approx(result.oracle_accuracy)
    assert (result.domains[-1].name, result.domains[-1].measured) == ("the target", None)


def test_other_class_shares_are_corrected_and_not_taken_for_offsets():
    frame = sites(7, 400, priors=[0.05, 0.95, 0.1, 0.9, 0.05, 0.95, 0.03])
    result = raydal.adapt(frame[:2400], frame[2400:], domain="site", workers=0)
    assert weights(result, "own-scale", "self-trained-logistic") == 0
    assert result.oracle_accuracy > result.oracle_source_only_accuracy + 0.02


def test_a_rule_that_turns_over_time_is_learnt_from_recent_periods():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(2500, 2)), columns=["a", "b"]).assign(
        month=np.arange(2500) // 250
    )
    frame["label"] = frame.a * np.cos(frame.month / 5) + frame.b * np.sin(frame.month / 5) > 0
    result = raydal.adapt(frame[:2250], frame[2250:], time="month", workers=0)
    assert weights(result, "recent") > 0.9
    assert result.oracle_accuracy > result.oracle_source_only_accuracy + 0.1


def figures(result, name):
    record = next(each for each in result.domains if each.name == name)
    return record.estimate, record.low, record.high, record.blend


@pytest.mark.parametrize("metric", ["accuracy", "f1"])
def test_neither_the_targets_labels_nor_any_later_period_changes_anything(metric):
    spoilt = MONTHS.copy()
    spoilt.loc[spoilt.month >= 5, "label"] = spoilt.label.sample(frac=1, random_state=0).to_numpy()[
        800:
    ]
    spoilt.loc[spoilt.month > 5, ["x0", "x1"]] = 1000 + 50 * spoilt[["x1", "x0"]].to_numpy()[1000:]
    spoilt.loc[spoilt.month > 5, "x2"] = spoilt.x2.where(spoilt.x1 > 1100)
    spoilt.loc[(spoilt.month == 6) & (spoilt.x0 > 1000), "label"] = "dead"
    options = {"time": "month", "metric": metric, "positive": "ill", "workers": 0}
    first, *others = [
        raydal.adapt(MONTHS[MONTHS.month < 5], MONTHS[MONTHS.month == 5], **options),
        raydal.adapt(spoilt[spoilt.month != 5], spoilt[spoilt.month == 5], **options),
        raydal.adapt(hidden(spoilt, "month", 5, 6, 7), **options),
        raydal.adapt(hidden(spoilt, "month", 5, 7), **options),
    ]
    for each in others:
        assert each.predictions["label"][:200].equals(first.predictions["label"])
        assert np.asarray(each.predictions["p_ill"][:200]) == approx(
            np.asarray(first.predictions["p_ill"]), abs=1e-6
        )
        assert figures(each, "5")[:3] == approx(figures(first, "5")[:3], abs=1e-6)
        assert figures(each, "5")[3] == approx(figures(first, "5")[3])


@pytest.mark.parametrize("role", ["domain", "time"])
@pytest.mark.parametrize("count", [3, 13, 90])
def test_every_labelled_domain_is_held_out_once_in_few_folds(role, count):
    table = hidden(sites(count + 1, 20, column="month"), "month", count + 1)
    source, target = read_pair(table, None, Request(**{role: "month"}), Path())
    folds = Domains(from_the_past(source, target), target, AdaptSettings()).folds()
    assert len(folds) <= MOST_FOLDS
    assert sorted(n for _, held_out in folds for n in held_out) == list(
        range(role == "time", count)
    )
    for training, held_out in folds:
        rest = range(min(held_out)) if role == "time" else {*range(count)} - {*held_out}
        assert {*training} == {*rest}


def test_a_fold_fits_its_own_coding():
    frame = sites(4).assign(
        ward=lambda f: np.where(f.site == "site 0", "only here", f.label + f.x1.gt(0).map(str))
    )
    source, target = read_pair(
        hidden(frame, "site", "site 3"), None, Request(domain="site"), Path()
    )
    domains = Domains(source, target, AdaptSettings())
    (coding, _) = domains.fold(*domains.folds()[0]).problem(AdaptSettings()).coded.codings
    assert "only here" not in coding.inputs[-1].levels
    assert coding.inputs[0].fill == approx(frame.x0[300:900].median())
    assert "only here" in domains.codings[0].inputs[-1].levels


def test_predict_knows_targets_labelled_sites_and_new_ones(offset_run):
    run, truth = offset_run.folder, sites(1, seed=1)
    target = raydal.predict(run, OFFSET[300:305].assign(site="SITE 1"))
    assert np.asarray(target.predictions["p_ill"]) == approx(
        np.asarray(offset_run.predictions["p_ill"][:5])
    )
    assert (target.other_domains, target.trust) == ([], offset_run.trust)
    known = raydal.predict(run, OFFSET[OFFSET.site == "site 3"].nlargest(10, "x0"))
    assert (known.predictions["label"].unique().to_pylist(), known.trust) == (["ill"], "unknown")

    truth.assign(x0=truth.x0 + 7.5, site="new").sort_values("label").to_csv("new.csv", index=False)
    new = raydal.predict(run, "new.csv")
    assert accuracy(new.predictions, truth.label.sort_values()) == approx(BAYES, abs=0.04)
    assert (new.other_domains, "new-domains" in codes(new)) == (["new"], True)
    assert "uncorrected-domains" in codes(raydal.predict(run, truth[:3].assign(site="new")))


def test_later_targets_and_much_later_rows_are_told_so():
    result = raydal.adapt(
        hidden(sites(8, 200, column="month"), "month", 6, 7, 8), time="month", workers=0
    )
    assert [each.further_out for each in result.domains[-3:]] == [False, True, True]
    assert "further-out" in codes(result)
    assert (
        result.domains[-1].estimate - result.domains[-1].low
        > result.domains[-3].estimate - result.domains[-3].low
    )
    assert "much-later" not in codes(raydal.predict(result, MONTHS[:5].assign(month=9)))
    assert "much-later" in codes(raydal.predict(result, MONTHS[:5].assign(month=20)))


def test_a_target_far_outside_the_sites_is_doubtful_and_its_range_reaches_far():
    frame = sites(6)
    target = frame[1500:].assign(x0=frame.x0 + 3)
    result = raydal.adapt(frame[:1500], target, domain="site", workers=0)
    assert (result.trust, result.domains[-1].further_out) == ("doubtful", True)
    assert result.estimate_range[0] <= result.oracle_accuracy < 0.7


def test_a_column_that_is_filled_in_after_the_outcome_does_not_fool_the_folds():
    frame = MONTHS.assign(
        refund=np.where((MONTHS.label == "ill") & (MONTHS.month < 7), 10 + MONTHS.x1, 0)
    )
    result = raydal.adapt(frame[:1200], frame[1200:], time="month", workers=0)
    assert ("leakage" in codes(result), result.trust) == (True, "doubtful")
    assert result.estimate_range[0] <= result.oracle_accuracy


@pytest.mark.usefixtures("blank_pages")
def test_labels_for_drawn_rows_of_one_table_show_a_target_whose_classes_are_swapped():
    truth = sites(6)
    truth.loc[truth.site == "site 2", "label"] = truth.label.map({"ill": "well", "well": "ill"})
    hidden(truth, "site", "site 2", "site 4").to_csv("all.csv", index=False)
    raydal.adapt("all.csv", domain="site", out="run", workers=0)
    drawn = raydal.sample("run", "all.csv", rows=60).rows.to_pandas()
    assert list(drawn.x0) == list(truth.x0[drawn.id])
    labels = dict(zip(drawn.id, truth.label[drawn.id], strict=True))
    result = raydal.adapt("all.csv", domain="site", target_labels=labels, out="run", workers=0)
    assert (result.basis, sum(each.labelled for each in result.domains[-2:])) == ("labels", 60)
    rows = truth.iloc[result.predictions["id"].to_numpy()]
    right = (rows.label == result.predictions["label"].to_numpy()).groupby(rows.site).mean()
    assert right.min() > 0.8
    assert all(each.low <= right[each.name] <= each.high for each in result.domains[-2:])


@pytest.mark.parametrize("flag", ["domain", "time"])
def test_labels_of_one_target_neither_change_nor_measure_another(flag):
    truth = sites(6)
    truth.loc[1500:, "label"] = truth.label.map({"ill": "well", "well": "ill"})
    table, options = hidden(truth, "site", "site 4", "site 5"), {flag: "site", "workers": 0}
    before = raydal.adapt(table, **options)
    after = raydal.adapt(table, target_labels=dict(truth.label[1500::5]), **options)
    assert after.predictions[:300] == before.predictions[:300]
    assert after.domains[-2] == before.domains[-2]
    assert (after.basis, after.accuracy_interval) == ("own-domains", None)
    assert "labels-of-some-targets" in codes(after)
    true = accuracy(after.predictions[300:], truth.label[1500:])
    assert 0.7 < after.domains[-1].low <= true <= after.domains[-1].high
    assert raydal.predict(after, table[1200:]).predictions["label"] == after.predictions["label"]


def test_rows_of_one_target_that_have_left_all_targets_have_drifted(offset_run):
    rows = OFFSET[OFFSET.site == "site 1"]
    assert not raydal.predict(offset_run, rows).drifted
    assert raydal.predict(offset_run, rows.assign(x0=rows.x0 + 40)).trust == "doubtful"


def test_the_folds_are_measured_in_the_metric():
    frame = sites(5, 400, priors=[0.1] * 5)
    result = raydal.adapt(
        frame[:1600], frame[1600:], domain="site", metric="balanced-accuracy", workers=0
    )
    true = balanced_accuracy_score(frame.label[1600:], result.predictions["label"])
    assert result.metric_range[0] <= true == approx(result.domains[-1].oracle_measured)
    assert np.mean([each.measured for each in result.domains[:-1]]) == approx(BAYES, abs=0.03)


class Knowing:
    """It knows the rule, which the trees cannot learn from so few rows."""

    name = "knowing"

    def fit(self, source, labels, target, seed):
        return self

    def predict_proba(self, x, domain):
        return np.eye(2)[(np.sin(3 * x[:, 0]) * x[:, 1] > 0).astype(int)] * 0.9 + 0.05


class Broken(Knowing):
    name = "broken"

    def fit(self, source, labels, target, seed):
        raise ValueError("no")


@pytest.mark.slow
def test_a_users_family_is_a_candidate_and_one_that_fails_is_not_passed_over():
    frame = sites(5, 100).assign(label=lambda f: (np.sin(3 * f.x0) * f.x1 > 0).astype(int))
    family = [Knowing(), Broken(), GaussianNB()]
    result = raydal.adapt(
        frame[:400],
        frame[400:],
        domain="site",
        family=family,
        settings={"womp.steps": 1000},
        workers=0,
    )
    assert (weights(result, "knowing"), "family-failed" in codes(result)) == (1, True)
    assert result.oracle_accuracy > result.oracle_source_only_accuracy + 0.1
    assert (result.trust, "broken" in result.trust_reason) == ("unknown", True)


@pytest.mark.slow
def test_the_critic_and_adda_run_if_asked_or_if_own_scales_leave_much_to_gain(
    monkeypatch, offset_run
):
    assert not {"critic", "shared"} & {each.name for each in offset_run.candidates}
    options = {"domain": "site", "settings": BRIEF, "workers": 0}
    asked = raydal.adapt(OFFSET[:1200], OFFSET[1500:], family="critic", **options)
    gains = {each.name: each.gain for each in asked.candidates}
    assert gains["critic"] == approx(gains["own-scale"], abs=0.03)
    monkeypatch.setattr(holding_out, "_SLOW_FROM_LOSS", -1)
    tried = raydal.adapt(OFFSET[:1200], OFFSET[1500:], **options)
    assert [(each.name, each.domains) for each in tried.candidates[-2:]] == [
        ("critic", 3),
        ("shared", 3),
    ]


@pytest.mark.slow
def test_the_result_is_the_same_on_two_workers_and_is_reused(offset_run):
    table = hidden(OFFSET, "site", "site 1", "site 5")
    for computed in (offset_run.units.computed, 0):
        again = raydal.adapt(table, domain="site", workers=2 if computed else 0, out="run")
        assert (again.domains, again.units.computed) == (offset_run.domains, computed)
        assert again.predictions.equals(offset_run.predictions)


def test_odd_domains_get_a_line_each_and_lose_nothing():
    frame = pd.concat(
        [
            sites(4, priors=[0.5, 0.5, 0, 0.5]),
            sites(2, 3, column="tiny").rename(columns={"tiny": "site"}),
        ]
    )
    result = raydal.adapt(hidden(frame, "site", "site 3", "tiny 1"), domain="site", workers=0)
    messages = {each.code: each.message for each in result.warnings}
    assert messages["small-domains"].startswith('"tiny 0"')
    assert messages["small-targets"].startswith('"tiny 1"')
    assert messages["one-class-domains"].startswith('"site 2"')
    assert (len(result.predictions), result.domains[-1].high - result.domains[-1].low > 0.3) == (
        303,
        True,
    )


def test_one_labelled_domain_is_an_ordinary_pair():
    result = raydal.adapt(hidden(sites(2), "site", "site 1"), domain="site", workers=0)
    assert (result.basis, result.candidates) == ("public-shifts", [])
    assert (result.domains[1].low, result.domains[1].high) == result.estimate_range
    assert len(raydal.sample(result, sites(2), rows=5).rows) == 5


def test_sites_and_periods_together_are_predicted_from_all_sites_pasts():
    frame = MONTHS[:800].assign(site=np.tile(["a", "b"], 400))
    table = frame.assign(label=frame.label.mask((frame.month == 4) & (frame.site == "b")))
    result = raydal.adapt(table, domain="site", time="month", workers=0)
    assert [each.name for each in result.domains] == [
        "a, 1",
        "b, 1",
        "a, 2",
        "b, 2",
        "a, 3",
        "b, 3",
        "b, 4",
    ]
    assert [each.measured is not None for each in result.domains] == [False] * 2 + [True] * 4 + [
        False
    ]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ([hidden(MONTHS, "month", 1)], {"time": "month"}, 'no labelled period comes before "1"'),
        ([OFFSET], {}, "there is no TARGET: give a second file, or pass --domain site"),
        ([OFFSET, OFFSET[["x0"]].add_prefix("other ")], {"domain": "site"}, "has other columns"),
        ([OFFSET, OFFSET], {"domain": "site", "family": "mlp"}, "pass --family shared"),
        ([OFFSET.drop(columns="site"), OFFSET], {"domain": "site"}, 'source has no column "site"'),
    ],
)
def test_what_cannot_be_done_is_refused(arguments, options, message):
    with pytest.raises(raydal.InputError, match=message):
        raydal.adapt(*arguments, **options, workers=0)


def test_the_command_shows_the_domains_and_suggests_the_flag_without_it(capsys):
    hidden(OFFSET[:1200], "site", "site 3").to_csv("all.csv", index=False)
    assert main(["adapt", "all.csv", "--domain", "site", "--out", "run", "--workers", "0"]) == 0
    shown = " ".join(capsys.readouterr().out.split())
    assert "domain rows measured estimate 90% range" in shown
    page = Path("run/report.html").read_text()
    assert "The worst-case bound on the error (WOMP) held on" in page
    assert "<h1>&#34;site 3&#34; in all.csv</h1>" in page
    assert all(
        f"Figure: {name}" in page
        for name in ("domains", "candidates", "columns-by-domain", "womp-by-domain")
    )
    assert raydal.load("run").columns_by_domain["column"][0].as_py() == "x0"
    fields = {"name", "rows", "labelled", "measured", "estimate", "low", "high", "alert"}
    assert fields <= json.loads(Path("run/summary.json").read_text())["domains"][0].keys()
    plain = raydal.adapt(OFFSET[:900], OFFSET[900:1200], workers=0)
    assert "With --domain site" in next(
        w.message for w in plain.warnings if w.code == "domain-column"
    )


@pytest.mark.parametrize("with_target", [True, False])
def test_the_estimator_takes_the_column(with_target):
    x, target = OFFSET.drop(columns="label"), slice(1500, None)
    model = raydal.AdaptClassifier(domain="site", workers=0)
    model.fit(x[:1500], OFFSET.label[:1500], X_target=x[target] if with_target else None)
    assert model.score(x[target], OFFSET.label[target]) == approx(BAYES, abs=0.04)
    assert (model.accuracy_estimate_ is not None) is with_target


def test_a_benchmark_predicts_each_listed_target_from_the_rest_or_the_past():
    OFFSET[:1200].rename(columns={"site": "domain"}).to_csv("sites.csv", index=False)
    MONTHS.rename(columns={"month": "domain"}).to_csv("months.csv", index=False)
    Path("sets.csv").write_text("name,ordered\nsites,no\nmonths,yes\n")
    Path("targets.csv").write_text("name,target\nsites,site 2\nmonths,4\n")
    result = raydal.benchmark("targets.csv", workers=0)
    assert [each.name for each in result.run("months:4").domains] == ["1", "2", "3", "4"]
    alone = raydal.adapt(
        OFFSET[:1200].query("site != 'site 2'"), OFFSET[600:900], domain="site", workers=0
    )
    assert result.results[0].oracle_accuracy == alone.oracle_accuracy
    assert result.results[0].oracle_baseline_accuracy < alone.oracle_accuracy - 0.1


@pytest.mark.slow
def test_a_sweep_is_scored_on_the_held_out_domains():
    table = hidden(sites(4), "site", "site 3")
    result = raydal.tune(
        {"job": "adapt", "data": [table], "domain": "site", "space": {"rows": [20, 900]}}, workers=0
    )
    measured = [each.measured for each in result.run().domains[:-1]]
    assert (result.scored_by, result.best) == ("held-out", {"rows": 900})
    assert result.trials[result.best_trial].score == approx(1 - np.mean(measured))
