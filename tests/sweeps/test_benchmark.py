"""`raydal.benchmark`, against runs of `adapt` and scikit-learn's own vote."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import clusters, population, rescaled, table
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import raydal
from raydal.cli.main import main

LISTING = "name,source,target\nsame,a.csv,b.csv\nunits,a.csv,deeper/c.csv\n"


@pytest.fixture
def pairs():
    Path("data/deeper").mkdir(parents=True)
    domains = {"a": clusters(0, 200), "b": clusters(1, 200), "deeper/c": rescaled(200)[1]}
    for name, domain in domains.items():
        table(*domain).to_csv(f"data/{name}.csv", index=False)
    Path("data/pairs.csv").write_text(LISTING)
    return "data/pairs.csv"


def benchmark(pairs, family="logistic", **options):
    return raydal.benchmark(pairs, family=family, **{"workers": 0, **options})


def figures(result):
    return [each.model_dump(exclude={"seconds"}) for each in result.results]


@pytest.mark.slow
def test_each_result_is_that_of_adapt_and_is_compared_with_the_plain_vote(pairs, capsys):
    flags = "--family default --family logistic --repeats 2 --seed 3 --workers 0 --out out"
    assert main(["benchmark", pairs, *flags.split()]) == 0
    result, printed = raydal.load("out"), capsys.readouterr().out
    found = pd.read_parquet("out/results.parquet").set_index(["name", "family", "repeat"])
    assert len(found) == len(result.results) == 8
    row = found.loc["units", "default", 1]
    alone = raydal.adapt("data/a.csv", "data/deeper/c.csv", seed=4, workers=0)
    for name in ("oracle_accuracy", "accuracy_floor", "accuracy_estimate", "trust"):
        assert row[name] == getattr(alone, name)
    assert (row.source, row.target, row["shift"]) == ("a.csv", "deeper/c.csv", "units")
    again = raydal.predict(result.run("units", repeat=1), "data/deeper/c.csv").predictions
    assert again.drop_columns("unfamiliar") == alone.predictions

    (x, y), (x_target, truth) = rescaled(200)
    linear = make_pipeline(StandardScaler(), LogisticRegression())
    models = HistGradientBoostingClassifier(), ExtraTreesClassifier(200, random_state=0), linear
    vote = np.mean([model.fit(x, y).predict_proba(x_target) for model in models], 0).argmax(1)
    assert row.oracle_baseline_accuracy == pytest.approx((vote == truth).mean(), abs=0.03)
    default = found.xs("default", level="family")
    assert (
        f"+{100 * (default.oracle_accuracy - default.oracle_baseline_accuracy).mean():.1f}"
        in printed
    )
    assert Path("out/report.html").read_text().count("<img") == 3


@pytest.mark.slow
def test_it_resumes(pairs, blank_pages):
    def interrupt(stage, done, total):
        if stage == "runs" and done == 3:
            raise KeyboardInterrupt

    families = ["logistic", GaussianNB()]
    with pytest.raises(KeyboardInterrupt):
        benchmark(pairs, families, out="out", progress=interrupt)
    resumed = benchmark(pairs, families, out="out")
    assert (resumed.units.reused, resumed.units.computed) == (2, 2 + 2)
    assert figures(resumed) == figures(benchmark(pairs, families))
    # Once it is finished, a user's family may have changed, and a run's folder may be gone.
    Path("out", resumed.results[0].run, "summary.json").unlink()
    again = benchmark(pairs, families, out="out")
    assert (again.units.reused, again.units.computed, figures(again)) == (1, 3, figures(resumed))
    again.save("copy")
    assert raydal.load("copy").run("same", "logistic") == again.run("same", "logistic")


def test_a_family_that_fails_on_a_pair_is_reported_and_the_others_go_on():
    source, target = rescaled(200)
    pairs = {"plain": (table(*source), table(target[0]))}
    result = benchmark(pairs, ["cnn", "logistic"])
    failed, fine = result.results
    assert (failed.run, failed.error.startswith("the family cnn needs images")) == (None, True)
    assert (fine.error, fine.oracle_accuracy, fine.accuracy_estimate > 0.8) == (None, None, True)
    assert [warning.code for warning in result.warnings] == ["failed-runs", "no-labels"]


def test_a_list_as_a_spreadsheet_saves_it_gives_the_same_results(pairs):
    rows = ["Target;Name;Source;Note", "b.csv ;same;a.csv;", ";;;", "deeper/c.csv;units;a.csv;x"]
    Path("data/other.csv").write_text("\r\n".join(rows), encoding="utf-8-sig")
    assert figures(benchmark("data/other.csv")) == figures(benchmark(pairs))


@pytest.mark.parametrize(
    ("listing", "options", "message"),
    [
        ("name,from,target\nx,a.csv,b.csv\n", {}, 'it lacks "source"'),
        ("name,source,target\nx,a.csv,\ny,a.csv,b.csv\n", {}, "pair 1 has no target"),
        (LISTING + "same,b.csv,a.csv\n", {}, 'two pairs called "same"'),
        (LISTING + "last,a.csv,gone.csv\n", {}, 'the pair "last": .*gone.csv'),
        (LISTING, {"repeats": 0}, "repeats cannot be 0"),
        (LISTING, {"family": "bosted"}, 'there is no family "bosted"'),
    ],
)
def test_refusals(pairs, listing, options, message):
    Path(pairs).write_text(listing)
    with pytest.raises(raydal.InputError, match=message):
        benchmark(pairs, **options, out="out")
    assert not Path("out").exists()


def test_a_budget_of_labels_gives_what_sample_and_adapt_give(blank_pages):
    source, target = population(0, 400), population(1, 120)
    target["label"] = target.label.map({"ill": "well", "well": "ill"})
    result = raydal.benchmark({"flipped": (source, target)}, labels=[40, 500], workers=0)
    none, few, half = result.results
    rows = raydal.sample(result.run("flipped"), target, rows=40).rows["id"].to_pylist()
    by_hand = raydal.adapt(source, target, target_labels=target.label[rows].to_dict(), workers=0)
    assert (few.labels, few.accuracy_interval) == (40, by_hand.accuracy_interval)
    assert few.oracle_accuracy == by_hand.oracle_accuracy > 0.6 > 0.4 > none.oracle_accuracy
    assert result.run("flipped", labels=500).oracle_rows == 60
    assert half.oracle_baseline_accuracy > none.oracle_baseline_accuracy
    with pytest.raises(raydal.InputError, match="every target row"):
        raydal.benchmark({"a": (source, target.drop(columns="label"))}, labels=20, workers=0)
