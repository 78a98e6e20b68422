"""What a run, its report and its outputs reveal, and to whom."""

import os
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import safetensors.numpy
import torch
from samples import SMALL_INVARIANT, business_table, pictures, read

import raydal
from raydal.data.pixels import as_pixels
from raydal.nn.neighbours import local_means
from raydal.runs.privacy import Privacy

QUICK = {"family": "logistic", "seeds": 1, "workers": 0}


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def tables():
    Path("in").mkdir()
    for seed, name in enumerate(["source", "target"]):
        business_table(seed, 100).to_csv(f"in/{name}.csv", index=False)
    business_table(1, 100).label[:20].rename_axis("id").to_csv("in/labels.csv")
    return "in/source.csv", "in/target.csv"


def modes():
    return {path.stat().st_mode & 0o077 for path in Path("out").rglob("*")}


@pytest.mark.parametrize(
    ("private", "mode", "expected"),
    [
        ("in/source.csv", 0o644, {0o044, 0o055}),
        ("in/source.csv", 0o600, {0}),
        ("in/labels.csv", 0o640, {0o040, 0o050}),
        ("in", 0o700, {0}),
    ],
)
def test_outputs_are_as_private_as_the_inputs(
    tables, private, mode, expected, blank_pages, monkeypatch
):
    monkeypatch.setattr("raydal.reports.page.figures", lambda run, format: {"one.pdf": b"%PDF"})
    Path(private).chmod(mode)
    result = raydal.adapt(*tables, target_labels="in/labels.csv", out="out/run", **QUICK)
    raydal.adapt(*tables, target_labels="in/labels.csv", **QUICK).save("out/saved")
    raydal.sample("out/run", tables[1], rows=5, out="out/rows.xlsx")
    raydal.predict(result, business_table(2, 5), out="out/new/p.csv")
    raydal.report("out/run", figures="out/figures")
    assert modes() == expected


def test_private_new_rows_give_private_predictions_and_a_benchmark_is_private_too(
    tables, blank_pages
):
    result = raydal.adapt(*tables, **QUICK)
    raydal.predict(result, tables[1], out="out/p.csv")
    Path(tables[1]).chmod(0o600)
    raydal.predict(result, tables[1], out="out/p.csv")
    raydal.benchmark({"one": tables}, family="logistic", workers=0, out="out/all")
    assert modes() == {0}


def test_an_inputs_group_opens_nothing_to_another_group(tables):
    (path := Path(tables[0])).chmod(0o640)
    group = path.stat().st_gid
    assert [Privacy.of([path]).allowed(Path("out"), g) & 0o77 for g in (group, group + 1)] == [
        0o70,
        0,
    ]


def revealed(folder):
    """The text of each file in the run, and all its numbers."""
    texts, numbers = {}, []
    for path in (path for path in Path(folder).rglob("*") if path.is_file()):
        texts[path.name] = path.read_bytes().decode("latin-1").lower()
        if path.suffix == ".parquet":
            texts[path.name] = str(pyarrow.parquet.read_table(path).to_pydict()).lower()
        elif path.suffix == ".safetensors":
            numbers += [x.ravel().astype(float) for x in safetensors.numpy.load_file(path).values()]
    return texts, np.concatenate(numbers)


@pytest.mark.parametrize("job", ["adapt", "invariant", "benchmark"])
def test_a_run_holds_no_rare_cell_and_no_path_and_only_its_tables_hold_ids(job):
    paths = [Path(f"{seed}.csv").absolute() for seed in (0, 1)]
    for seed, path in enumerate(paths):
        table = (
            business_table(seed)
            .astype({"day": str})
            .assign(id=[f"who{seed}x{n}" for n in range(300)])
        )
        table.loc[7, ["city", "note", "day", "income"]] = (
            "Quimby",
            "ask Quimby",
            "Quimby",
            987654.25,
        )
        table.loc[8, "label"] = "Quimby" if seed and job != "invariant" else "upset"
        table.to_csv(path, index=False)
    if job == "invariant":
        raydal.invariant(*paths, workers=0, settings=SMALL_INVARIANT | {"steps": 20}, out="run")
    elif job == "adapt":
        raydal.adapt(*paths, workers=0, out="run")
    else:
        raydal.benchmark({"one": [*map(str, paths)]}, family="boosted", workers=0, out="run")
    texts, numbers = revealed("run")
    for secret in ("quimb", "987654", "9.877e", str(Path.cwd()).lower()):
        assert [name for name, text in texts.items() if secret in text] == []
    assert 987654.25 not in numbers
    assert [name for name, text in texts.items() if "who1x" in text] == ["predictions.parquet"]
    assert all("feature_infos=[" not in text for text in texts.values())


def test_an_example_is_the_mean_of_five_different_rows():
    x = torch.tensor([0.0, 0, 0, 0, 0, 1, 2, 3, 4, 50])[:, None]
    assert local_means(x, 1, 5).tolist() == [[2]]


def test_a_run_of_invariant_keeps_no_image_of_its_data():
    domains = pictures("a", count=40), pictures("b", 1, count=40)
    raydal.invariant(*domains, workers=0, settings=SMALL_INVARIANT | {"steps": 5}, out="run")
    kept = safetensors.numpy.load_file("run/relevance.safetensors")["images"]
    own = np.concatenate([as_pixels(read(each)).x for each in domains])
    alike = np.corrcoef(kept.reshape(len(kept), -1), own.reshape(len(own), -1))
    assert alike[: len(kept), len(kept) :].max() < 0.995
