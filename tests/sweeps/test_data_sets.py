"""Benchmarks of tables with a domain column, against the same rows cut into files by pandas."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import shops

import raydal
from raydal import machine
from raydal.cli.main import main
from raydal.data.roles import Request
from raydal.sweeps.pairs import read_pairs

SETS = "name,task,ordered\nsites,classification,no\nweeks,,yes\nprices,regression,no\n"
PAIRS = "name,source,target\nsites,Oslo,Rome\nweeks,week 9,week 10\n"


def table(domains, seed=0):
    """The first domain has an empty column. Only the last has two wards, and "other"."""
    rng = np.random.default_rng(seed)
    domain = rng.permutation(np.repeat(domains, 80))
    x, last = rng.normal(size=len(domain)), domain == domains[-1]
    return pd.DataFrame(
        {
            "x": x.round(3).astype(str),
            "domain": domain,
            "ward": np.where(last, rng.choice(["east", "west"], len(x)), "north"),
            "colour": rng.choice(["red", "green", "blue"], len(x)),
            "later": np.where(
                domain == domains[0], "", rng.normal(size=len(x)).round(2).astype(str)
            ),
            "label": np.where(last & (x > 1), "other", np.where(x > 0, "1", "0")),
        }
    )


@pytest.fixture
def sites():
    Path("data/classification").mkdir(parents=True)
    sites = table(["Oslo", "Rome", "Bern"])
    sites.to_csv("data/classification/sites.csv.gz", index=False)
    table(["week 9", "week 10", "week 2"], 1).to_parquet("data/weeks.parquet")
    Path("data/sets.csv").write_text(SETS)
    Path("data/pairs.csv").write_text(PAIRS)
    return sites


def read(lists, **options):
    return read_pairs(lists, Request(**options), Path())


def names(lists, **options):
    return [pair.name for pair in read(lists, **options).pairs]


def cut(frame, *domains):
    """Write a file for each domain, and return their paths."""
    for name in domains:
        frame[frame.domain == name].drop(columns="domain").to_csv(f"{name}.csv", index=False)
    return tuple(f"{name}.csv" for name in domains)


def test_a_list_of_sets_gives_all_pairs_and_of_periods_only_earlier_to_later(sites):
    found = read("data/sets.csv")
    cities = ("Bern", "Oslo", "Rome")
    assert [pair.name for pair in found.pairs] == [
        *(f"sites:{a}->{b}" for a in cities for b in cities if a != b),
        "weeks:week 2->week 9",
        "weeks:week 2->week 10",
        "weeks:week 9->week 10",
    ]
    assert len(found.notes) == 1
    assert "prices" in found.notes[0]


@pytest.mark.parametrize("with_ids", [False, True])
@pytest.mark.parametrize("domains", [("Oslo", "Rome"), ("Rome", "Oslo"), ("Bern", "Oslo")])
def test_two_domains_are_read_as_two_files_with_their_rows(sites, domains, with_ids):
    if with_ids:
        sites["id"] = [f"b{n}" if d == "Bern" else n for n, d in enumerate(sites.domain)]
        sites.to_csv("data/classification/sites.csv.gz", index=False)
    Path("data/pairs.csv").write_text(f"name,source,target\nsites,{','.join(domains)}\n")
    ours, theirs = read(("data/pairs.csv", {"files": cut(sites, *domains)})).pairs
    for a, b in [(ours.source, theirs.source), (ours.target, theirs.target)]:
        np.testing.assert_array_equal(a.x, b.x)
        for field in ("labels", "ids", "groups", "domains", "columns", "levels", "layout"):
            assert getattr(a, field) == getattr(b, field)


def test_the_command_runs_several_lists_and_sums_them_up_by_data_set(sites, capsys):
    Path("data/pairs.csv").write_text("name,source,target\nsites,Oslo,Rome\nprices,a,b\n")
    source, target = cut(sites, "Oslo", "Rome")
    Path("files.csv").write_text(f"name,source,target\nsites:files,{source},{target}\n")
    flags = ["--family", "logistic", "--workers", "0", "--out", "out", "--task", "classification"]
    assert main(["benchmark", "data/pairs.csv", "files.csv", *flags]) == 0
    printed, found = capsys.readouterr().out, pd.read_parquet("out/results.parquet")
    assert found[["name", "data_set", "source", "target"]].to_numpy().tolist() == [
        ["sites:Oslo->Rome", "sites", "Oslo", "Rome"],
        ["sites:files", "sites", "Oslo.csv", "Rome.csv"],
    ]
    result = raydal.load("out")
    ours, theirs = (result.run(name, "logistic") for name in found.name)
    assert ours.predictions == theirs.predictions
    assert found.oracle_baseline_accuracy.nunique() == 1
    assert "On 2 pairs of 1 data set," in printed
    assert 'Note: left out as no classification: "prices"' in printed
    assert "raydal benchmark data/pairs.csv files.csv --repeats 3" in printed
    assert "The data sets" in Path("out/report.html").read_text()


def test_numbers_are_compared_with_boosted_trees_beside_the_classes(sites, capsys):
    prices = shops(2, 400, column="domain")
    prices.to_csv("data/prices.csv", index=False)
    Path("data/pairs.csv").write_text(PAIRS.partition("weeks")[0] + "prices,domain 0,domain 1\n")
    assert main(["benchmark", "data/pairs.csv", "--workers", "0", "--out", "out"]) == 0
    result, printed = raydal.load("out"), " ".join(capsys.readouterr().out.split())
    classes, numbers = result.results
    errors = result.run(numbers.name).predictions["prediction"].to_numpy() - prices.label[400:]
    assert (classes.task, numbers.oracle_error) == (
        "classification",
        pytest.approx(errors.abs().mean()),
    )
    assert 0.8 < min(numbers.oracle_baseline_errors) < 1.2
    ratio = 100 * numbers.oracle_error / min(numbers.oracle_baseline_errors)
    assert f"default has {ratio:.1f}% of the baseline's error" in printed
    assert "Numbers" in Path("out/report.html").read_text()


def test_a_pair_of_files_has_the_set_of_its_column_or_else_of_its_name(sites):
    """A sets.csv beside them makes no domains of files, even if a pair has a set's name."""
    cut(sites, "Oslo", "Rome")
    rows = [("a:1", "given"), ("b:1", ""), ("sites", "")]
    listing = pd.DataFrame(rows, columns=["name", "Data set"])
    listing.assign(source="../Oslo.csv", target="../Rome.csv").to_csv("data/f.csv", index=False)
    assert [pair.data_set for pair in read(["data/f.csv"]).pairs] == ["given", "b", "sites"]
    assert names([{"name": "record", "source": "Oslo.csv", "target": "Rome.csv"}]) == ["record"]


def test_files_as_a_spreadsheet_saves_them(sites):
    years = sites.domain.map({"Oslo": 2019, "Rome": 2021, "Bern": 2020})
    saved = sites.drop(columns="domain").assign(Year=years, colour=sites.colour + "é")
    saved.to_csv("data/my table.csv", index=False, sep=";", encoding="cp1252")
    sets = ["Name;Ordered;Table", ";;", "sites;TRUE;my table.csv", ""]
    Path("data/sets.csv").write_text("\r\n".join(sets), encoding="utf-8-sig")
    listing = pd.DataFrame({"Target": [2019], "Source": [2021.0], "NAME": ["sites "]})
    listing.to_excel("data/some.xlsx", index=False)
    assert names(["data/sets.csv", "data/some.xlsx"], domain="year", encoding="cp1252") == [
        "sites:2019->2020",
        "sites:2019->2021",
        "sites:2020->2021",
        "sites:2021->2019",
    ]
    Path("data/sets.csv").write_text("name\nweeks\n")
    assert len(names("data/sets.csv")) == 6


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("pairs.csv", PAIRS + "sites,Oslo,Roma\n", 'no domain "Roma"; the nearest is "Rome"'),
        ("pairs.csv", PAIRS + "site,Oslo,Bern\n", 'pair 3: sets.csv has no data set "site"'),
        ("pairs.csv", PAIRS + "sites,oslo,ROME\n", 'two pairs called "sites:Oslo->Rome"'),
        ("pairs.csv", PAIRS + "sites,Oslo,Oslo\n", "both the source and the target"),
        ("sets.csv", SETS + "gone,,\n", "there is no gone.csv"),
        ("sets.csv", SETS + "sites,,\n", 'two data sets called "sites"'),
        ("sets.csv", SETS + "more,,maybe\n", 'ordered must be yes or no, not "maybe"'),
        ("sets.csv", SETS + "more,ranking,\n", "the task must be classification or regression"),
        ("sets.csv", SETS + ",classification,no\n", "data set 4 has no name"),
        ("weeks.csv", "", 'may be any of "weeks.csv", "weeks.parquet"'),
        ("classification/weeks.csv", "x,label\n1,a\n2,b\n", 'no column "domain".*--domain'),
        ("classification/weeks.csv", "domain,x,label\nu,1,a\nu,2,b\n", "needs two domains"),
    ],
)
def test_refusals(sites, file, text, message):
    Path("data", file).write_text(text)
    with pytest.raises(raydal.InputError, match=message):
        read("data/pairs.csv" if file == "pairs.csv" else "data/sets.csv")


def test_a_bad_cell_is_named_by_its_line_in_the_whole_table(sites):
    row = sites.index[sites.domain == "Rome"][-1]
    sites.loc[row, "x"] = "inf"
    sites.to_csv("data/classification/sites.csv.gz", index=False)
    with pytest.raises(raydal.InputError, match=rf'\(Rome\), line {row + 2}, column "x"'):
        read("data/pairs.csv")


def test_a_domain_column_that_a_pair_of_files_lacks_is_refused(sites):
    with pytest.raises(raydal.InputError, match='has no column "site"'):
        raydal.benchmark({"files": cut(sites, "Oslo", "Rome")}, domain="site", workers=0)


def test_more_pairs_than_fit_in_memory_are_refused(sites, monkeypatch):
    monkeypatch.setattr(machine, "memory", lambda: 30_000)
    with pytest.raises(raydal.InputError, match=r"the 9 pairs need .* list fewer"):
        read("data/sets.csv")
    assert len(names("data/pairs.csv")) == 2


def test_a_stored_benchmark_without_data_sets_has_one_for_each_pair():
    old = raydal.load(Path(__file__).parents[1] / "fixtures/format-2/benchmark")
    assert [(each.name, each.data_set) for each in old.results] == [("one", "one")]
