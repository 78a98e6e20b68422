"""`raydal.align` on spaces whose true map is known."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import clusters, embeddings
from scipy.linalg import orthogonal_procrustes
from scipy.stats import ortho_group

import raydal
from raydal.certification.growing import Isometry
from raydal.cli.main import main


def align(a, b, **options):
    return raydal.align(a, b, workers=0, settings={"restarts": 32}, **options)


def error(mapped, truth):
    return np.linalg.norm(mapped - truth) / np.linalg.norm(truth - truth.mean(0))


@given(st.integers(0, 99), st.integers(2, 9))
def test_procrustes_is_scipys(seed, dim):
    a, b = np.random.default_rng(seed).normal(size=(2, 30, dim))
    found = Isometry.procrustes(torch.from_numpy(a), torch.from_numpy(b)).matrix
    np.testing.assert_allclose(found.T, orthogonal_procrustes(a, b)[0], atol=1e-9)


@pytest.mark.parametrize("width", [96, 128])
def test_a_rotation_is_found_from_other_items_and_no_pairs(width):
    x, rotation = embeddings(0, 9000)[0], ortho_group.rvs(width, random_state=0)[:96]
    result = align(x[:4000], 3 * x[4000:8000] @ rotation + 1)
    assert result.verdict == "aligned"
    assert error(result(x[8000:]), 3 * x[8000:] @ rotation + 1) < 0.2


def test_any_linear_map_is_found_in_few_dimensions():
    matrix, (x, _) = np.random.default_rng(0).normal(size=(4, 4)) * 1e4, clusters(0, 9000)
    result = align(x[:4000], x[4000:8000] @ matrix + 1e6)
    assert result.verdict == "aligned"
    assert error(result(x[8000:]), x[8000:] @ matrix + 1e6) < 0.1
    np.testing.assert_allclose(result(x[0]), result(x[:1])[0])


def test_a_symmetric_law_is_ambiguous_unless_the_items_are_the_same():
    rng, rotation = np.random.default_rng(0), ortho_group.rvs(6, random_state=0)
    a, b = rng.normal(size=(2, 3000, 6)) * np.arange(1, 7)
    assert align(a, b @ rotation).verdict == "ambiguous"
    same = align(a, rng.permutation(a) @ rotation)
    assert same.verdict == "aligned"
    assert error(same(b), b @ rotation) < 0.1


def test_unrelated_spaces_fail_and_say_how_many_pairs_to_bring():
    a, b = embeddings(0, 800)[0], embeddings(1, 800)[0]
    result = align(a, b)
    assert (result.verdict, result.pairs_needed) == ("failed", 100)
    assert raydal.predict(result, a).warnings[0].code == "not-aligned"
    wrong = align(a, b, pairs=[(n, n) for n in range(60)])
    assert (wrong.verdict, wrong.found_first < 0.1) == ("failed", True)


def test_fewer_pairs_than_dimensions_do_by_the_other_rows():
    x, rng = embeddings(0, 3000)[0], np.random.default_rng(0)
    y = (x + 0.1 * rng.normal(size=x.shape)) @ ortho_group.rvs(96, random_state=0)
    result = align(x[:2000], y[:2000], pairs=[(n, n) for n in range(45)])
    found = {each.method: each.found_first for each in result.methods}
    assert found["procrustes"] < 0.6 < 0.9 < found["grown"]
    assert result.verdict == "aligned"
    assert error(result(x[2000:]), y[2000:]) < 0.3


def test_ample_pairs_give_a_map_that_is_no_rotation():
    x, matrix = embeddings(0, 1000)[0], np.random.default_rng(0).normal(size=(96, 20))
    result = align(x, x[:800] @ matrix, pairs=np.c_[range(800), range(800)])
    assert (result.method, result.found_first) == ("least-squares", 1)
    assert error(result(x[800:]), x[800:] @ matrix) < 1e-3


@pytest.fixture
def tables():
    x = clusters(0, 300)[0]
    ids = [f"doc{n}" for n in range(300)]
    a = pd.DataFrame(x, columns=list("pqrs")).assign(id=ids)
    b = pd.DataFrame(np.c_[x[:, ::-1] * 2, np.zeros(300)], columns=list("vwxyz")).assign(id=ids)
    a.to_csv("a.csv", index=False)
    b[::-1].to_csv("b.csv", index=False)
    return a, b.drop(columns="id").to_numpy()


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n" + "".join(f"doc{n},doc{n}\n" for n in range(20)),
        "Matches\n\nB;A\n" + "".join(f"{299 - n};DOC{n}\n;\n" for n in range(20)),
        "".join(f"{n}\t{299 - n}\n" for n in range(20)),
    ],
    ids=["ids", "as typed", "numbers without a header"],
)
def test_the_commands_map_new_rows_by_their_columns_names(tables, text, capsys):
    Path("pairs.csv").write_text(text)
    flags = ["--pairs", "pairs.csv", "--out", "run", "--workers", "0"]
    assert main(["align", "a.csv", "b.csv", *flags]) == 0
    assert capsys.readouterr().out.startswith("Answer: Aligned")
    tables[0][list("srqp")].to_csv("new.csv", index=False)
    assert main(["predict", "run", "new.csv", "--out", "mapped.npy"]) == 0
    np.testing.assert_allclose(np.load("mapped.npy"), tables[1], atol=1e-2)
    np.testing.assert_allclose(raydal.load("run")(tables[0]), tables[1], atol=1e-2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pairs": [(0, 0)] * 9}, "1 different pairs"),
        ({"pairs": [(n, n + 1) for n in range(300)]}, '"300" is not a row number, from 0 to 299'),
        ({"pairs": [1, 2, 3]}, "two values a pair"),
        ({"pairs": pd.DataFrame({"old": [1], "new": [1]})}, 'needs the columns "a" and "b"'),
        ({"a": clusters(0, 50)[0]}, "without --pairs align needs 100"),
        ({"a": np.ones((300, 3))}, "all rows of A are the same"),
        ({"b": np.r_[[[np.nan] * 4], clusters(0)[0]]}, "B lacks values"),
        ({"b": np.zeros((300, 8, 8))}, "embed them first"),
    ],
)
def test_refusals(change, message):
    with pytest.raises(raydal.InputError, match=message):
        align(**{"a": clusters(0, 300)[0], "b": clusters(1, 300)[0], **change})


def test_vectors_from_another_space_are_noticed():
    x, _ = embeddings(0, 1500)
    other = x @ np.linalg.qr(np.random.default_rng(1).normal(size=(96, 96)))[0]
    raydal.align(x[:1000], other[:1000], pairs=[(n, n) for n in range(100)], workers=0, out="map")
    own = raydal.predict("map", x[1000:])
    assert (own.drifted, own.warnings) == (False, [])
    for foreign in (other[1000:], x[1000:] / 10, x[1000:1010] + 3):
        found = raydal.predict("map", foreign)
        assert (found.drifted, found.warnings[0].code) == (True, "drift")
    with pytest.warns(UserWarning, match="not from another"):
        raydal.load("map")(other)
