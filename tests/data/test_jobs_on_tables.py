"""Whole jobs on tables as businesses keep them: what is learnt, said, stored and refused."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse
from samples import SMALL, SMALL_INVARIANT, adapt, business_table, certify, clusters, pictures
from sklearn.naive_bayes import GaussianNB

import raydal
from raydal import InputError
from raydal.adaptation.preparation import prepare
from raydal.cli.main import main
from raydal.data.readers import read_pair
from raydal.data.roles import Request
from raydal.families.settings import AdaptSettings

TINY = [f"--set={key}={value}" for key, value in SMALL.items()]
FLAGS = ["--workers=0", "--family=source-only", "--seeds=1", *TINY]


def fit(source, target, **options):
    return adapt(source, target, **{"family": "source-only", "seeds": 1, **options})


def confidences(result):
    return result.predictions["p_upset"].to_numpy()


def kinds(result):
    return {column.name: column.kind for column in result.columns}


def two(make):
    return [pd.DataFrame(make(np.random.default_rng(seed))) for seed in (0, 1)]


@pytest.fixture(scope="module")
def run():
    return fit(business_table(0), business_table(1))


def test_every_type_is_learnt_from_and_named(run):
    assert run.oracle_accuracy > 0.9
    expected = ["number", "number", "category", "category", "date", "text", "label"]
    assert kinds(run) == dict(zip(business_table(0), expected, strict=True))


@pytest.mark.parametrize("form", ["csv", "xlsx", "parquet", "polars"])
def test_every_format_gives_the_same_predictions(run, form):
    def saved(seed):
        table, path = business_table(seed), f"{seed}.{form}"
        if form == "polars":
            return pl.from_pandas(table).with_columns(pl.col("city").cast(pl.Categorical)).lazy()
        getattr(table, f"to_{form.replace('xlsx', 'excel')}")(path, index=False)
        return path

    assert fit(saved(0), saved(1)).predictions.equals(run.predictions)
    again = raydal.predict(run, saved(1))
    np.testing.assert_allclose(confidences(again), confidences(run), atol=1e-6)


def test_single_rows_are_read_with_the_types_of_the_stored_run(run):
    run.save("run")
    table = business_table(1).head(5)
    records = json.loads(table.to_json(orient="records", date_format="iso"))
    for record in records:
        record["diagnosis"] = json.loads(record["diagnosis"].replace("V54", '"v54"'))
    alone = [confidences(raydal.predict("run", record))[0] for record in records]
    np.testing.assert_allclose(alone, confidences(run)[:5], atol=1e-5)
    np.testing.assert_allclose(confidences(raydal.predict("run", records)), alone, atol=1e-5)
    assert raydal.predict("run", dict.fromkeys(table.columns[:-1])).rows == 1


def test_a_wide_target_is_predicted_alike_in_parts(run, monkeypatch):
    monkeypatch.setattr("raydal.models.predictor._VALUES_A_PART", 1000)
    parts = fit(business_table(0), business_table(1))
    np.testing.assert_allclose(confidences(parts), confidences(run), atol=1e-5)


def test_the_commands_take_the_options_and_show_the_types(capsys):
    for seed in (0, 1):
        table = business_table(seed).assign(ticket=range(300), **{"<b>цех</b>": "север"})
        table.assign(city=table.city.str.replace("ü", "u")).to_csv(
            f"{seed}.csv", index=False, encoding="cp1251"
        )
    options = ["--categorical=age", "--keep=ticket", "--drop=note", "--encoding=cp1251"]
    assert main(["adapt", "0.csv", "1.csv", "--out=run", *options, *FLAGS]) == 0
    found = kinds(raydal.load("run"))
    assert [found[name] for name in ("age", "ticket", "note")] == ["category", "number", "unused"]
    said = " ".join(capsys.readouterr().out.split())
    assert "number income, ticket" in said
    assert "unused: --drop note" in said
    assert "&lt;b&gt;цех&lt;/b&gt; (1 value)" in Path("run/report.html").read_text()
    assert main(["predict", "run", "1.csv", "--out=new.csv", "--encoding=cp1251"]) == 0
    np.testing.assert_allclose(
        pd.read_csv("new.csv").p_upset, confidences(raydal.load("run")), atol=1e-5
    )
    for flag in options[:3]:
        assert main(["predict", "run", "1.csv", "--out=new.csv", flag]) == 2
        assert flag.partition("=")[0] in capsys.readouterr().err


def test_keep_makes_another_job_though_the_values_are_the_same():
    source, target = (business_table(n).assign(site=site) for n, site in enumerate("ab"))
    assert kinds(fit(source, target, out="run"))["site"] == "unused"
    with pytest.raises(InputError, match="holds a different job"):
        fit(source, target, out="run", keep="site")


def test_invariant_and_certify_take_the_options_too():
    tables = [business_table(seed) for seed in (0, 1)]
    short = SMALL_INVARIANT | {"steps": 60, "lr": 0.01}
    result = raydal.invariant(*tables, drop="age", critic="none", workers=0, settings=short)
    assert (kinds(result)["age"], kinds(result)["note"]) == ("unused", "text")
    assert min(result.accuracy.values()) > 0.85
    assert raydal.predict(result, tables[1].drop(columns="age")).rows == 300
    result = certify(tables[0], {"rival": False}, drop=["city", "diagnosis"], restarts=2)
    assert [name for name, kind in kinds(result).items() if kind == "number"] == ["age", "income"]
    assert result.dim == 2


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (lambda: raydal.demo(drop="a"), "demo reads no table: leave out --drop"),
        (lambda: raydal.assess("a.csv", "b.csv", keep="a"), "leave out --keep"),
        (lambda: fit(pictures("a"), "a", label="kind"), "--label names a column, and no table"),
        (lambda: fit(pictures("a"), "a", id="file"), "--id names a column, and no table"),
        (lambda: fit(clusters(0), clusters(1), categorical=0), "no table has a column"),
        (lambda: fit(clusters(0), clusters(1), features="any"), "or a text column in both"),
        (lambda: raydal.certify("digits", encoding="utf-8"), "--encoding is for text files"),
    ],
)
def test_an_option_that_a_job_cannot_honour_is_refused(job, message):
    with pytest.raises(InputError, match=message):
        job()


@pytest.mark.parametrize("part", ["weekday", "month"])
def test_a_date_is_learnt_from_in_later_years(part):
    def table(year):
        offsets = np.random.default_rng(year).integers(0, 730, 300)
        days = pd.Timestamp(year, 1, 1) + pd.to_timedelta(offsets, "D")
        busy = days.day_of_week >= 4 if part == "weekday" else days.month.isin(range(4, 10))
        return pd.DataFrame({"date": days.strftime("%d/%m/%Y"), "label": busy})

    assert fit(table(2020), table(2022)).oracle_accuracy > 0.9


def test_a_category_is_learnt_from_far_past_its_commonest_values():
    def table(rng):
        shops = rng.integers(200, size=1500)
        return {
            "shop": np.char.add("s", shops.astype(str)),
            "n": rng.random(1500),
            "label": shops % 2,
        }

    assert fit(*two(table)).oracle_accuracy > 0.9


class Rule:
    """Knows the rule behind `business_table`'s labels, which only the typed table lets it apply."""

    name, typed_table, adapts = "rule", True, False

    def fit(self, source, labels, target, seed):
        assert source.schema == target.schema
        assert source["income"].null_count > 0
        assert (self.predict_proba(source, "source").argmax(1) == labels).all()
        return self

    def predict_proba(self, x, domain):
        table = x.to_pandas()
        upset = (table.city == "paris") | table.note.str.endswith("late")
        return np.c_[~upset, upset].astype(float)


def test_a_family_may_ask_for_the_typed_table():
    result = fit(business_table(0), business_table(1).iloc[:, ::-1], family=Rule(), seeds=2)
    members = [model for model in result.models if model.kind == "member"]
    assert [(m.source_accuracy, m.oracle_accuracy) for m in members] == [(1, 1)] * 2
    new = business_table(2)
    assert (raydal.predict(result, new).predictions["label"].to_numpy() == new.label).mean() > 0.9
    with pytest.raises(InputError, match="the family rule needs tables"):
        fit(pictures("a"), "a", family=Rule())


def test_a_family_of_typed_tables_can_be_checked():
    class Bayes:
        name, typed_table = "bayes", True

        def fit(self, source, labels, target, seed):
            self.model = GaussianNB().fit(source.to_pandas(), labels)
            return self

        def predict_proba(self, x, domain):
            return self.model.predict_proba(x.to_pandas())

    assert raydal.check_family(Bayes()) is None


def test_a_sparse_matrix_gives_the_predictions_of_its_array():
    (x, y), (target, _) = clusters(0), clusters(1)
    sparse = fit((scipy.sparse.csr_array(x), y), scipy.sparse.coo_matrix(target))
    assert sparse.predictions.equals(fit((x, y), target).predictions)


def sentence_model(folder, seed):
    """A model that knows two pairs of synonyms, and no other word."""
    library = pytest.importorskip("sentence_transformers")
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = {word: number for number, word in enumerate(["?", "good", "fine", "bad", "poor"])}
    tokenizer = Tokenizer(models.WordLevel(words, unk_token="?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    vectors = np.random.default_rng(seed).normal(size=(3, 6)).astype("f")[[0, 1, 1, 2, 2]]
    embedding = StaticEmbedding(tokenizer, embedding_weights=vectors)
    library.SentenceTransformer(modules=[embedding], device="cpu").save(
        folder, create_model_card=False
    )
    return folder


def test_a_sentence_model_carries_over_to_words_that_the_source_lacks():
    def reviews(words, seed):
        rng = np.random.default_rng(seed)
        labels = rng.integers(2, size=200)
        texts = [f"order {row} was {words[label]}" for row, label in enumerate(labels)]
        return pd.DataFrame({"review": [None, *texts[1:]], "n": rng.random(200), "label": labels})

    source, target = reviews(["bad", "good"], 0), reviews(["poor", "fine"], 1)
    result = fit(source, target, features=sentence_model("model", 0), out="run")
    assert result.oracle_accuracy > 0.95 > 0.7 > fit(source, target).oracle_accuracy
    assert raydal.predict("run", {"review": "it all was fine", "n": 0.5}).predictions[
        "label"
    ].to_pylist() == [1]
    sentence_model("model", 1)
    with pytest.raises(InputError, match="have changed since the run"):
        raydal.predict("run", target)
    with pytest.raises(InputError, match='cannot load the sentence model "nobody/nothing"'):
        fit(source, target, features="nobody/nothing")


@pytest.mark.parametrize(("features", "seen"), [(5100 * 41, 5100), (5100 * 41 - 1, 5099)])
def test_members_see_a_sample_of_a_table_that_its_coding_widens(monkeypatch, features, seen):
    def table(rng):
        shops = rng.integers(40, size=5100)
        return {
            "shop": np.char.add("s", shops.astype(str)),
            "n": rng.random(5100),
            "label": shops % 2,
        }

    monkeypatch.setattr("raydal.adaptation.preparation._SAMPLE_FEATURES", features)
    problem = prepare(*read_pair(*two(table), Request(), Path()), AdaptSettings()).problem
    assert (problem.source.x.shape, problem.target.x.shape) == ((seen, 41), (5100, 41))
    np.testing.assert_array_equal(problem.coded.tables()[1]["n"], problem.target.x[:, -1])
