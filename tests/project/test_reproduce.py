"""Every experiment of scripts/reproduce, for a few steps on stand-ins for its data."""

from pathlib import Path

import numpy as np
import pytest
from bench import Bench
from reproduce import EXPERIMENTS, main
from samples import certify, clusters, tiny_jobs

import raydal
from raydal.sampling import FOLDS


def cells(*values):
    return " | ".join(v if isinstance(v, str) else f"{v:.3f}" for v in values)


def selection(run):
    """The paper plots errors, where a run holds accuracies."""
    return cells(run.models[-1].womp, 1 - run.oracle_accuracy)


def critic(row, number=0):
    return lambda run: cells(row, "1", *run.critics[number].accuracy.values())


# For each experiment, what its table must say of some of its runs.
PRINTED = {
    "figure-1": {"ring-lopsided": lambda run: cells("lopsided", run.verdict)},
    "table-1": {
        "mnist": lambda run: cells("70,000 rows", "0.56", run.column_bound),
        "mnist-million": lambda run: cells("deformed rows", "0.16", run.column_bound),
    },
    "figure-2": {f"usps-{family}-seed-1": selection for family in ("orthogonal", "mlp", "cnn")},
    "figure-5": {f"colored-{family}-seed-1": selection for family in ("orthogonal", "mlp", "cnn")},
    "figure-3": {"cnn-layers": lambda run: f"The sweep picks {run.best}"},
    "invariance-table-1": {"digits-joint-marginal-0": critic("| marginal", 1)},
    "invariance-table-2": {"vat-supervised": critic("| supervised")},
    "invariance-table-3": {"pacs-marginal-0": critic("| marginal")},
}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    return tmp_path_factory.mktemp("reproductions")


@pytest.mark.parametrize("name", EXPERIMENTS)
@pytest.mark.slow
def test_it_prints_its_runs_figures_or_draws_them(name, shared, monkeypatch, capsys):
    def images(folder):
        rng = np.random.default_rng(0)
        labels = np.arange(240) % 3
        return rng.integers(100, size=(240, 8, 8), dtype=np.uint8) + 50 * labels[
            :, None, None
        ], labels

    def saved(run):
        (folder,) = shared.glob(f"*/{run}-{'?' * 8}")
        return raydal.load(folder)

    few = {"labels": 50, "dim": 2, "augment": None, "fine_tune.weights": None, "features": "pixels"}
    few |= {"adversarial.steps": 5, "adversarial.refine.steps": 5}
    tiny_jobs(monkeypatch, few)
    for data in (*raydal.data.named.NAMED, *raydal.data.named.NAMED_IMAGE_FOLDERS):
        monkeypatch.setitem(raydal.data.named.NAMED, data, images)
    assert main([name, "--out", str(shared), "--trials", "2"]) == 0
    printed = capsys.readouterr().out
    assert ("| --- |" in printed) != name.startswith("invariance-figure")
    assert bool(list(shared.glob(f"*/{name}*"))) == ("table" not in name)
    if name == "figure-4":
        errors = [saved(f"colored-mlp-{seed}").oracle_ece for seed in (0, 1)]
        assert saved("colored-mlp-0").oracle_rows == 240 / FOLDS
        assert (
            f"| mlp | WOMP | 2 | {np.mean(errors):.3f} ± {np.std(errors, ddof=1):.3f} |" in printed
        )
    for run, measure in PRINTED.get(name, {}).items():
        assert measure(saved(run)) in printed, run


def test_a_run_is_reused_only_for_the_same_code_data_and_settings(monkeypatch):
    bench, calls = Bench("test", Path("runs"), "quick", None, 0), []

    def job(*data, **options):
        calls.append(options["out"])
        return certify(*data, out=options["out"], seed=options["seed"], restarts=2)

    for data, seed in [(0, 0), (0, 0), (0, 1), (1, 0)]:
        bench.run("one name", job, clusters(data)[0], seed=seed)
    assert len(calls) == len(set(calls)) == 3
    monkeypatch.setattr("bench.code_version", lambda: "edited")
    bench.run("one name", job, clusters(0)[0], seed=0)
    assert len(set(calls)) == 4


def test_missing_data_gets_one_line(capsys, monkeypatch):
    monkeypatch.setenv("RAYDAL_DATA", str(Path.cwd()))
    assert main(["figure-4-domainnet", "--workers", "0"]) == 2
    assert "raydal does not download DomainNet" in capsys.readouterr().err
