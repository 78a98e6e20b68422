"""No command writes over what it did not write, or over what has changed since."""

import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import population

import raydal
from raydal import InputError, JobError

pytestmark = pytest.mark.usefixtures("blank_pages")

SOURCE, TARGET = population(0, 200), population(1, 200)
FIXTURES = Path(__file__).parents[1] / "fixtures/format-2"
QUICK = {"family": "logistic", "seeds": 1, "workers": 0}


def adapt(**options):
    return raydal.adapt(SOURCE, TARGET, **QUICK | {"out": "run"} | options)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return adapt(out=tmp_path_factory.mktemp("overwriting") / "run").folder


@pytest.fixture
def run(saved):
    return shutil.copytree(saved, "run")


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused(command, cause):
    before = files()
    with pytest.raises(InputError, match=cause):
        command()
    assert files() == before


def mapped(out):
    x = np.random.default_rng(0).gamma(2, size=(60, 3))
    result = raydal.align(x, x[:, ::-1], pairs=[(n, n) for n in range(30)], workers=0)
    raydal.predict(result, x, out=out)


COMMANDS = {
    "out/p.csv": lambda: raydal.predict("run", TARGET, out="out/p.csv"),
    "out/p.parquet": lambda: raydal.predict("run", TARGET, out="out/p.parquet"),
    "out/confidence.png": lambda: raydal.report("run", figures="out", format="png"),
    "out/m.npy": lambda: mapped("out/m.npy"),
    "run/report.html": lambda: raydal.report("run"),
    "run/summary.json": adapt,
    "run/predictions.parquet": adapt,
    "run/calibration.parquet": lambda: adapt(out=None).save("run"),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_replaces_its_own_file_until_someone_changes_it(name, run):
    command, path = COMMANDS[name], Path(name)
    command()
    path.chmod(0o640)
    command()
    assert path.stat().st_mode & 0o777 == 0o640
    path.write_bytes(path.read_bytes() + b" ")
    assert_refused(command, f"{name} has changed since raydal wrote it")
    path.unlink()
    command()
    assert path.stat().st_size


@pytest.mark.parametrize("name", [name for name in COMMANDS if name.startswith("out")])
def test_a_file_of_someone_elses_is_never_replaced(name, run):
    Path("out").mkdir()
    Path(name).write_text("mine")
    assert_refused(COMMANDS[name], "exists, and may hold your work")


def test_a_link_is_followed_and_an_empty_file_is_no_loss(run):
    Path("source.csv").write_text("mine")
    Path("link.csv").symlink_to("source.csv")
    assert_refused(lambda: raydal.predict(run, TARGET, out="link.csv"), "may hold your work")
    Path("source.csv").write_text("")
    raydal.predict(run, TARGET, out="link.csv")
    assert len(pd.read_csv("source.csv")) == 200


def test_rows_to_label_are_not_replaced_even_before_they_are_filled_in(run):
    raydal.sample(run, TARGET, rows=10, out="rows.csv")
    assert_refused(lambda: raydal.predict(run, TARGET, out="rows.csv"), "may hold your work")
    raydal.predict(run, TARGET, out="p.csv")
    assert_refused(lambda: raydal.sample(run, TARGET, rows=10, out="p.csv"), "may hold your work")


def test_a_changed_file_in_a_benchmarks_run_is_kept():
    def benchmark():
        return raydal.benchmark({"one": (SOURCE, TARGET)}, family="logistic", workers=0, out="all")

    benchmark()
    Path("all/runs/0_0_0/summary.json").write_text("my notes")
    assert_refused(benchmark, "summary.json has changed")


def test_a_job_that_is_killed_between_two_files_can_be_repeated(run, monkeypatch):
    replace = Path.replace

    def killed(path, target):
        if target.name == "models.safetensors":
            raise KeyboardInterrupt
        return replace(path, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", killed)
        adapt(seeds=2)
    assert adapt(seeds=3) == raydal.load(run)


def test_the_page_of_an_older_format_is_kept_since_it_may_have_been_changed():
    shutil.copytree(FIXTURES / "assess", "old")
    Path("old/report.html").write_text("my notes")
    for _ in range(2):
        raydal.report("old")
    assert [path.read_text() for path in Path("old").glob("*earlier*")] == ["my notes"]


def test_repeating_a_job_keeps_its_labels_and_later_ones_add_or_correct(run):
    first = adapt(target_labels=TARGET.label[:30].to_dict())
    again = adapt()
    assert (again.predictions, again.accuracy_interval) == (
        first.predictions,
        first.accuracy_interval,
    )
    assert any("30 labels that the run was given" in each.message for each in again.warnings)
    other = {"ill": "well", "well": "ill"}[TARGET.label[0]]
    adapt(target_labels=TARGET.label[30:40].to_dict())
    assert adapt(target_labels={0: other}).target_labels.rows == 40
    assert list(pd.read_parquet("run/labels.parquet").label) == [other, *TARGET.label[1:40]]
    assert_refused(lambda: adapt(out=None).save("run"), "has learnt from 40 target labels")


def test_a_run_of_format_2_asks_for_its_labels_again():
    shutil.copytree(FIXTURES / "adapt-labels", "run")
    pair = FIXTURES / "source.csv", FIXTURES / "target.csv"
    assert_refused(
        lambda: raydal.adapt(*pair, out="run", **QUICK), "has learnt from 20 target labels"
    )
    result = raydal.adapt(*pair, out="run", target_labels=FIXTURES / "labels.csv", **QUICK)
    assert (result.format_version, result.target_labels.sampling) == (3, "drawn")


@pytest.mark.parametrize("form", [str, Path])
def test_an_unknown_store_makes_no_local_folder(run, form):
    for command in [
        lambda: adapt(out=form("ftp://bucket/run")),
        lambda: raydal.load(run).save(form("ftp://bucket/run")),
        lambda: raydal.predict(run, TARGET, out=form("ftp://bucket/p.csv")),
        lambda: raydal.sample(run, TARGET, rows=5, out=form("ftp://bucket/rows.csv")),
        lambda: raydal.report(run, figures=form("ftp://bucket/figures")),
        lambda: raydal.benchmark({}, tensorboard=form("ftp://bucket/logs")),
    ]:
        assert_refused(command, "knows no store ftp://")
    assert [path.name for path in Path().iterdir()] == ["run"]


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_locks_takes_runs_and_keeps_no_lock_of_another_kind(
    code, monkeypatch
):
    def refuse(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", refuse)
    Path("run").mkdir()
    Path("run/.lock").write_text("1\nanother host\n")
    assert adapt(out="run").units.computed and not adapt(out="run").units.computed


@pytest.mark.parametrize("where", ["os.fsync", "zipfile.ZipFile.write"])
def test_a_full_disk_names_the_workbook_and_draws_nothing(run, monkeypatch, where):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = files()
    monkeypatch.setattr(where, full)
    with pytest.raises(JobError, match=r"cannot write rows\.xlsx: No space left"):
        raydal.sample(run, TARGET, rows=5, out="rows.xlsx")
    assert files() == before
