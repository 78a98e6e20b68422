"""`raydal.predict`, the estimator, and pretrained features."""

import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from samples import (
    SMALL_INVARIANT,
    adapt,
    matched,
    pictures,
    read,
    rescaled,
    shifted,
    streams,
    table,
)

import raydal
from raydal.cli.main import main
from raydal.cluster.execution import Hardware
from raydal.cluster.local import InProcess
from raydal.cluster.runner import Runner
from raydal.models import embedding as features
from raydal.models.classifier import Perceptron
from raydal.models.embedding import ImageFeatures
from raydal.nn.devices import as_arrays
from raydal.nn.networks import Network, mlp
from raydal.nn.pretrained import Embedding
from raydal.nn.stacked import StackedMLP

TINY = "test_resnet.r160_in1k"


def same(predictions, expected):
    """Whether `predict` repeats a run's own predictions, and adds the column `unfamiliar`."""
    found = predictions if isinstance(predictions, pd.DataFrame) else predictions.to_pandas()
    assert (found.columns[-1], found.unfamiliar.dtype) == ("unfamiliar", bool)
    pd.testing.assert_frame_equal(
        found.iloc[:, :-1], expected.to_pandas(), check_dtype=False, atol=1e-5
    )


@pytest.fixture
def run():
    """On tables with a text column, gaps, ids, and labels that a spreadsheet would run."""
    source, target = (table(*domain) for domain in rescaled())
    for frame in (source, target):
        frame["shade"] = np.where(frame.label == 2, "dark", "light")
        frame["kind"] = np.array(["=1+1", "-1", "né"])[frame.pop("label")]
        frame.loc[::9, "x1"] = None
    source.to_csv("source.csv", index=False)
    target.assign(row=[f"{n:04}" for n in range(600)]).to_csv("target.csv", index=False)
    return matched(
        "source.csv", "target.csv", ["ranked", "linear"], label="kind", id="row", out="run"
    )


def test_a_moved_run_labels_its_target_again_in_any_order_and_any_batches(run, monkeypatch):
    shutil.move("run", "moved")
    target = pd.read_csv("target.csv", dtype={"row": str}, float_precision="round_trip")
    target = target.drop(columns="kind").assign(extra="x").rename(columns=str.upper).iloc[:, ::-1]
    target.to_csv("new.csv", sep=";", decimal=",", index=False)
    monkeypatch.setattr("raydal.data.delimited._CHARACTERS_A_BLOCK", 3000)
    assert raydal.predict("moved", "new.csv", out="p.parquet").rows == 600
    same(pd.read_parquet("p.parquet"), run.predictions)
    same(raydal.predict(run, target[:1]).predictions, run.predictions[:1])


WITHOUT_TORCH = (
    "import sys, raydal.cli.main as m; status = m.main(sys.argv[1:]); "
    "assert not (status or {'ray', 'torch'} & set(sys.modules))"
)


@pytest.mark.parametrize("family", [None, "map"])
def test_trees_maps_and_what_labels_add_predict_without_pytorch(family):
    source, (x, y) = rescaled()
    labels = {"target_labels": dict(enumerate(y[:30].tolist())), "metric": "balanced-accuracy"}
    result = matched(source, (x, y), family, out="run", **labels)
    table(x).to_csv("new.csv", index=False)
    command = ["predict", "run", "new.csv", "--out=p.csv"]
    subprocess.run([sys.executable, "-c", WITHOUT_TORCH, *command], check=True)
    same(pd.read_csv("p.csv"), result.predictions)


def test_a_stored_perceptron_is_pytorchs():
    x, network = torch.randn(9, 5), Network(partial(mlp, width=7), [5], 3)
    stacked = StackedMLP([5, 7, 3], streams(1))
    found = [Perceptron(as_arrays(each.state_dict()))(x.numpy()) for each in (network, stacked)]
    np.testing.assert_allclose(
        found, torch.cat([network(x)[None], stacked(x[None])]).detach(), atol=1e-6
    )


def test_the_command_writes_no_formula_and_imports_neither_ray_nor_pytorch(run):
    command = ["predict", "run", "target.csv", "--out", "p.csv", "--json"]
    printed = json.loads(subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH, *command]))
    assert (printed["rows"], printed["warnings"][0]["code"]) == (600, "data")
    assert set(pd.read_csv("p.csv").label) == {"'=1+1", "-1", "né"}


def test_bad_requests_get_one_line_and_lose_nothing(run, capsys, monkeypatch):
    monkeypatch.setattr("raydal.data.delimited._CHARACTERS_A_BLOCK", 3000)
    pd.read_csv("target.csv").drop(columns="x2").to_csv("narrow.csv", index=False)
    Path("late.csv").write_text(Path("target.csv").read_text() + "1,2,3O,4,dark,né,7\n")
    raydal.predict(run, "target.csv", out="p.csv")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    for command, cause in [
        ("run narrow.csv --out p.csv", 'no column "x2"'),
        ("run late.csv --out p.csv", 'line 602, column "x2": "3O" is not a number'),
        ("run target.csv --out p.csv --id name", 'no column "name"'),
        ("run target.csv --out target.csv", "is an input"),
        ("run target.csv --out p.xlsx", ".csv or .parquet"),
        (". target.csv --out p.csv", "is not a run"),
    ]:
        assert main(["predict", *command.split()]) == 2
        assert cause in capsys.readouterr().err
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


def test_a_map_predicts_from_an_array_file():
    source, (x, _) = shifted()
    result = adapt(source, x)
    np.save("x.npy", x)
    same(raydal.predict(result, "x.npy").predictions, result.predictions)
    with pytest.raises(raydal.InputError, match="has 3 columns, and the model reads 4"):
        raydal.predict(result, x[:, :3])


def test_images_predict_from_files_and_pixels_in_other_units_are_refused():
    result = adapt(pictures("a"), pictures("b", 1), "augmented", {"network.steps": 20}, seeds=1)
    same(raydal.predict(result, "b").predictions, result.predictions)
    with pytest.raises(raydal.InputError, match="scale them alike"):
        raydal.predict(result, np.full((2, 16, 16, 3), 0.5))


def test_features_are_timms_own_and_are_computed_once(hub):
    domain, runner = read(pictures("photos")), Runner(InProcess("cpu", 1), Hardware(1, "cpu"), 1)
    first, second = (ImageFeatures(TINY)(domain, runner).x for _ in range(2))
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(hub))
    expected = hub(prepare(Image.open("photos/down/01.png"))[None])[0].detach()
    np.testing.assert_allclose(first[13], expected, atol=1e-4)
    np.testing.assert_array_equal(first, second)
    assert runner.computed.total() == 1
    next(Path("cache").rglob("*.sqlite")).write_text("damaged" * 100)
    again = ImageFeatures(TINY)(domain, runner)
    np.testing.assert_array_equal(again.x, first)
    assert "not cached" in again.notes[0]


def test_a_pretrained_model_is_built_once_for_all_its_units(hub, monkeypatch):
    built = []
    monkeypatch.setattr(features, "_built", {})
    monkeypatch.setattr(features, "_IMAGES_A_UNIT", 5)
    monkeypatch.setattr(features, "Embedding", lambda *given: built.append(1) or Embedding(*given))
    runner = Runner(InProcess("cpu", 1), Hardware(1, "cpu"), 1)
    ImageFeatures(TINY)(read(pictures("photos")), runner)
    assert (runner.computed.total(), len(built)) == (5, 1)


def test_invariant_takes_features_and_predicts_from_image_files(hub):
    domains = pictures("a", count=30), pictures("b", 1, count=30, size=(40, 30))
    settings = SMALL_INVARIANT | {"critic.weight": 0.1}
    raydal.invariant(*domains, features=TINY, workers=0, settings=settings, out="run")
    result = raydal.load("run")
    assert result.min_accuracy > 0.9
    assert result.protocol.startswith(f"features of {TINY}")
    own = result.predictions.to_pandas().query("domain == 'b'")
    assert raydal.predict(result, "b").predictions["label"].to_pylist() == own.label.tolist()


def test_features_adapt_and_predict(hub):
    source, target = pictures("a", count=30), pictures("b", 1, size=(40, 30))
    result = adapt(source, target, "standardised", features=TINY, seeds=1)
    assert result.oracle_accuracy > 0.9
    same(raydal.predict(result, target).predictions, result.predictions)
    with pytest.raises(raydal.InputError, match=r'the nearest is "resnet18.a1_in1k"'):
        adapt(source, target, features="resnet18.a1_1k")
    next(hub.parameters()).data += 1
    with pytest.raises(raydal.InputError, match="have changed since the run"):
        raydal.predict(result, target)
