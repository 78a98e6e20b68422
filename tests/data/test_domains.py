"""Rows of several domains, and the column that names them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from raydal import InputError
from raydal.data.readers import batches, read_domains
from raydal.data.roles import Request
from raydal.data.rows import make_rows
from raydal.features.coding_choice import pool


def visits(sites=("Rome", "Oslo", "Lima"), rows=30):
    x = np.random.default_rng(0).random((rows, 2)).round(3)
    site, label = np.resize(np.array(sites, object), rows), np.resize(["ill", "well"], rows)
    return pd.DataFrame({"site": site, "a": x[:, 0], "b": x[:, 1], "label": label})


def saved(table, name="t.csv", **options):
    table.to_csv(name, index=False, **options)
    return name


def split(*given, domain="site", **options):
    return read_domains(given, Request(domain=domain, **options), Path())


def names(domains):
    return [domain.name for domain in domains]


def test_rows_carry_their_domains():
    plain = make_rows("all", np.eye(4), [0, 1, 1, 0], [5, 6, 7, 8])
    rows = replace(plain, domains=pa.array(["b", "a", "b", "c"]))
    assert names(plain.by_domain()) == ["all"]
    assert rows.take(np.array([3, 0])).domains.to_pylist() == ["c", "b"]
    parts = rows.by_domain()
    assert names(parts) == ["b", "a", "c"]
    assert (parts[0].ids.to_pylist(), parts[0].domains) == ([5, 7], None)
    other = replace(plain, domains=pa.array(["b", "a", "a", "c"]))
    assert len({each.digest(labels=True) for each in (plain, rows, other)}) == 3


def test_the_digest_of_one_domain_stays_what_stored_runs_have():
    assert make_rows("all", np.eye(2), [0, 1]).digest(labels=True).startswith("36be1e6118c7")


@pytest.mark.parametrize("form", [saved, lambda table: table], ids=["file", "frame"])
def test_a_table_is_split_by_a_column_that_is_no_feature(form):
    table = visits()
    domains = split(form(table), domain="Site")
    assert names(domains) == ["Rome", "Oslo", "Lima"]
    for domain in domains:
        own = table[table.site == domain.name]
        assert (domain.columns, domain.layout.role("domain")) == (("a", "b"), "site")
        assert domain.x.tolist() == own[["a", "b"]].to_numpy().tolist()
        assert domain.labels.to_pylist() == list(own.label)
        assert domain.ids.to_pylist() == list(own.index)


def test_each_input_gives_its_domains_and_one_without_the_column_is_one():
    plain = saved(visits().drop(columns="site"), "new.csv")
    assert names(split(plain, visits(["x", "y"]), visits([3, 4]))) == ["new.csv", *"xy34"]
    assert names(split(plain, domain=None)) == ["new.csv"]


def test_an_array_may_name_the_domains():
    np.savez("t.npz", X=np.eye(4), kind=[0, 1, 0, 1], site=[7, 7, 9, 9])
    assert names(split("t.npz")) == ["7", "9"]


def test_spellings_of_one_name_are_one_domain():
    domains = split(saved(visits(["New York", "new  york ", "1", "1.0", "NEW YORK"])))
    assert [(domain.name, len(domain)) for domain in domains] == [("New York", 18), ("1", 12)]
    assert names(split(visits(["NA", "EU"]))) == ["NA", "EU"]


def test_the_domain_is_never_guessed_to_be_the_label():
    table = visits()
    for data, column in [
        (saved(table, header=False), 1),
        (table.rename(columns={"site": "label", "label": "class"}), "label"),
    ]:
        assert split(data, domain=column)[0].labels.to_pylist() == list(table.label[::3])


def test_the_domain_may_be_the_group_too():
    assert set(split(visits(), group="site")[1].groups.to_pylist()) == {"Oslo"}


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("lacking", [[], ["site"], ["label"], ["site", "label"]])
def test_a_stored_coding_reads_new_rows_with_or_without_the_column(lacking, header):
    domains = split(saved(visits()))
    (coding,) = pool(domains, domains[0]).codings
    new = visits(["Kyiv", None])
    request = Request(like=domains[0].layout, batch=100)
    (rows,) = batches(saved(new.drop(columns=lacking), header=header), "", request, Path())
    assert coding(rows).x.tolist() == new[["a", "b"]].to_numpy().tolist()
    assert not any("left out" in note for note in rows.notes)


@pytest.mark.parametrize(
    ("tables", "options", "message"),
    [
        ([visits()], {"domain": "sites"}, 'no column "sites"; the nearest is "site"'),
        ([visits(["a", "b", None])], {}, 'line 4, column "site": the domain is missing: name'),
        ([visits(["EU", "NA"])], {}, 'line 3, .*"NA" marks a missing value'),
        ([visits(range(101), 202)], {}, "has 101 domains: raydal reads up to 100"),
        ([visits(range(60), 60), visits(range(60, 120), 60)], {}, "has 120 domains"),
        ([visits(), visits(["OSLO"])], {}, '"OSLO" is in both 0.csv and 1.csv'),
        ([visits()], {"drop": "site"}, "both --domain and --drop"),
        ([visits()], {"label": "SITE"}, "both --label and --domain"),
        ([], {}, "no data is given"),
    ],
)
def test_bad_domains_are_refused(tables, options, message):
    with pytest.raises(InputError, match=message):
        split(*(saved(table, f"{n}.csv") for n, table in enumerate(tables)), **options)


def test_a_domain_column_needs_a_table():
    with pytest.raises(InputError, match="--domain names a column, and no table is given"):
        split(np.eye(3))
