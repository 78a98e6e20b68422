"""What holds for the job as a whole: its one evaluation, its imports, and awkward inputs."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from samples import SMALL, clusters, codes, matched, population, table
from sklearn import metrics
from sklearn.naive_bayes import GaussianNB

import raydal
from raydal.evaluate import evaluation
from raydal.metrics import METRICS, Metric
from raydal.shift import rules

SOURCE, TARGET = population(0, 300), population(1, 300)
QUICK = {"family": "logistic", "workers": 0}


def test_a_loaded_runs_rule_follows_from_its_stored_evidence():
    result = raydal.adapt(SOURCE, TARGET.assign(age=TARGET.age * 12 + 32), out="run", **QUICK)
    loaded = raydal.load("run")
    shift = rules.decide(loaded.shift_evidence)
    assert loaded.shift_evidence == result.shift_evidence
    assert (shift.rule, shift.kind, shift.rescaled) == (loaded.shift_rule, "units", (0,))
    assert (loaded.shift_rule, loaded.shift.rescaled) == ("other-units", ["age"])


def assess():
    votes = SOURCE[["label"]].assign(a=SOURCE.label, b=np.where(SOURCE.age > 4, "ill", "well"))
    return raydal.assess(votes, votes, settings={"divergence.steps": 5})


@pytest.mark.parametrize(
    "job",
    [
        lambda: raydal.adapt(SOURCE, TARGET, **QUICK),
        lambda: matched(
            SOURCE,
            TARGET,
            ["logistic", "mlp"],
            target_labels=TARGET.label[:20].to_dict(),
            metric="balanced-accuracy",
        ),
        assess,
    ],
    ids=["plain", "two sets, labels and a metric", "assess"],
)
def test_a_job_evaluates_once(job, monkeypatch):
    """The results are counted where they are made, whichever name `evaluate` is called by."""
    results, make = [], evaluation.EvaluationResult

    def counted(*fields):
        results.append(make(*fields))
        return results[-1]

    monkeypatch.setattr(evaluation, "EvaluationResult", counted)
    result = job()
    ((only, _, _),) = results
    assert dict(only) == {name: getattr(result, name) for name in dict(only)}


def test_an_entry_in_the_table_of_metrics_is_a_working_metric(monkeypatch):
    def macro_f1(scored, goal):
        confusion = scored.confusion()
        return float(np.mean(2 / (1 / confusion.recall + 1 / confusion.precision)))

    with pytest.raises(raydal.InputError, match="balanced-accuracy"):
        raydal.adapt(SOURCE, TARGET, metric="macro", **QUICK)
    monkeypatch.setitem(METRICS, "macro", Metric(macro_f1))
    monkeypatch.setitem(METRICS, "wary", Metric(macro_f1, lambda *_: np.array([1, 3])))
    plain = raydal.adapt(SOURCE, TARGET, metric="macro", **QUICK)
    wary = raydal.adapt(SOURCE, TARGET, metric="wary", out="run", **QUICK)
    for result in (plain, wary):
        score = metrics.f1_score(TARGET.label, result.predictions["label"], average="macro")
        assert result.oracle_metric == pytest.approx(score)
        assert result.metric_estimate == pytest.approx(score, abs=0.1)

    second = f"p_{SOURCE.label.unique()[1]}"
    before, again = plain.predictions[second].to_numpy(), raydal.predict("run", TARGET).predictions
    assert again[second].to_numpy() == pytest.approx(before, abs=1e-5)
    assert list(again["label"].to_numpy() == SOURCE.label.unique()[1]) == list(before > 0.25)
    assert (raydal.load("run").metric, wary.predictor) == ("wary", "refined")


DEFAULT_JOB = """
import sys
import raydal

raydal.adapt("source.csv", "target.csv", out="run")
raydal.predict("run", "target.csv")
print(sorted({"torch", "ray"} & set(sys.modules)))
"""


def test_a_default_job_on_small_tables_imports_neither_pytorch_nor_ray():
    SOURCE.to_csv("source.csv", index=False)
    TARGET.to_csv("target.csv", index=False)
    assert subprocess.check_output([sys.executable, "-c", DEFAULT_JOB], text=True).split() == ["[]"]


@pytest.mark.parametrize("count", [1000, 1100], ids=["at the cap", "past it"])
def test_a_job_adapts_to_other_priors_on_both_sides_of_the_caps_on_rows(count, monkeypatch):
    monkeypatch.setattr("raydal.shift.evidence.MOST_ROWS", 1000)
    monkeypatch.setattr("raydal.families.problem._MOST_HELD_OUT", 200)
    monkeypatch.setattr("raydal.families.training._MOST_NEIGHBOURS", 200)
    rng = np.random.default_rng(0)
    labels = (rng.random((2, count)) < [[0.5], [0.9]]).astype(int)
    x = rng.normal(size=(2, count, 4)) + labels[..., None] * [5, 0, 0, 0]
    result = matched(*zip(x, labels, strict=True), "standardised", seeds=1)
    assert (result.shift.kind, result.oracle_accuracy > 0.98) == ("label", True)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("source", "target"),
    [
        (SOURCE.assign(noise=1.0), TARGET),
        (SOURCE, TARGET.assign(noise=1.0, ward="east", dose=np.nan)),
        (SOURCE[["age", "label"]], TARGET[["age", "label"]]),
        (SOURCE[["ward", "label"]], TARGET[["ward", "label"]]),
        (SOURCE.assign(label=["odd", *SOURCE.label[1:]]), TARGET.assign(age=TARGET.age + 100)),
        (SOURCE.assign(label=["odd", *["usual"] * 299]), TARGET.drop(columns="label")),
    ],
    ids=[
        "constant in the source",
        "constant in the target",
        "one number",
        "one category",
        "a class of one row",
        "all but one row in one class",
    ],
)
def test_awkward_tables_give_a_run_that_can_be_stored(source, target):
    result = raydal.adapt(source, target, family=["logistic", "boosted"], workers=0)
    assert raydal.Adaptation.model_validate_json(result.model_dump_json()) == result
    assert result.predictions.to_pandas().filter(like="p_").sum(axis=1).tolist() == pytest.approx(
        [1] * 300, abs=1e-5
    )
    assert result.predictions == raydal.predict(result, target).predictions.drop_columns(
        "unfamiliar"
    )


class Typed:
    name, typed_table = "typed", True

    def fit(self, source, labels, target, seed):
        self.model = GaussianNB().fit(source.select(["x0", "x1"]).to_pandas(), labels)
        return self

    def predict_proba(self, x, domain):
        return self.model.predict_proba(x.select(["x0", "x1"]).to_pandas())


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_groups_holdout_rows_typed_tables_a_diverged_family_and_a_new_class_at_once(monkeypatch):
    monkeypatch.setattr("raydal.adaptation.preparation._SAMPLE_ROWS", (300, 300))
    source, target = (table(*clusters(seed)).assign(site=np.arange(600) // 3) for seed in (0, 1))
    target["label"] = target.label.mask((target.label == 0) & (target.x3 > 0), 7)
    options = {"group": "site", "metric": "balanced-accuracy", "seeds": 2, "workers": 0}
    result = raydal.adapt(
        source,
        target,
        family=["logistic", Typed(), "standardised"],
        target_labels=target.label[:90].to_dict(),
        settings=SMALL | {"network.lr": 1e30, "network.steps": 20},
        **options,
    )
    assert {"diverged", "new-classes"} <= {*codes(result)}
    assert [each.name for each in result.families] == ["logistic", "typed", "combined", "refined"]
    right = pd.Series(result.predictions["label"].to_numpy() == target.label)[90:]
    assert result.oracle_accuracy == right.mean() > 0.85
    assert (result.classes, result.by_class[3].oracle_recall > 0.7) == ([0, 1, 2, 7], True)
