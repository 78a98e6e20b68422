"""Every experiment of scripts/reproduce, for a few steps on stand-ins for its data."""

from pathlib import Path

import numpy as np
import pytest
from reproduce import EXPERIMENTS, main
from samples import tiny_jobs

import raydal


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return tmp_path_factory.mktemp("reproductions")


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_it_prints_a_table_or_saves_figures(name, shared, monkeypatch, capsys):
    def images(folder):
        rng = np.random.default_rng(0)
        labels = np.arange(240) % 3
        return rng.integers(100, size=(240, 8, 8), dtype=np.uint8) + 50 * labels[
            :, None, None
        ], labels

    tiny_jobs(monkeypatch, {"labels": 50, "dim": 2, "augment": None, "fine_tune.weights": None})
    for data in (*raydal.data.named.NAMED, *raydal.data.named.NAMED_IMAGE_FOLDERS):
        monkeypatch.setitem(raydal.data.named.NAMED, data, images)
    assert main([name, "--out", str(shared), "--trials", "2"]) == 0
    printed = capsys.readouterr().out
    assert ("| --- |" in printed) != name.startswith("invariance-figure")
    assert bool(list(shared.glob(f"quick/{name}*"))) == ("table" not in name)


def test_missing_data_gets_one_line(capsys, monkeypatch):
    monkeypatch.setenv("RAYDAL_DATA", str(Path.cwd()))
    assert main(["figure-4-domainnet", "--workers", "0"]) == 2
    assert "raydal does not download DomainNet" in capsys.readouterr().err
