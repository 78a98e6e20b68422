"""The serving install, the messages for missing packages, and the example of a service."""

import ast
import contextlib
import http.client
import json
import os
import re
import shutil
import subprocess
import sys
import textwrap
import tomllib
from importlib import metadata
from itertools import chain
from pathlib import Path

import pyarrow.parquet
import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from samples import business_table, population, shops, sites

import raydal
from raydal import packages
from raydal.cli.main import main
from raydal.errors import MissingPackageError

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/fixtures"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
SERVING = re.findall(r"(?m)^\w.*", (ROOT / "requirements-serving.txt").read_text())
STORED = {
    "format-1/adapt-map": "target.csv",
    "format-1/adapt-tables": "target.csv",
    "format-1/tune": "target.csv",
    "format-2/adapt-cells": "cells.csv",
    "format-2/adapt-cp1251": "cp1251.csv",
    "format-2/adapt-labels": "target.csv",
    "format-2/adapt-spellings": "spellings.csv",
    "format-2/adapt-zoned": "zoned.parquet",
    "format-2/tune": "target.csv",
}
"""Runs of `adapt` on tables that earlier releases wrote, with their targets."""


def with_dependencies(requirements):
    """The installed distributions that pip would bring for these requirements."""
    found, waiting = {}, [Requirement(line) for line in requirements]
    while waiting:
        wanted = waiting.pop()
        if (name := canonicalize_name(wanted.name)) not in found:
            found[name] = metadata.distribution(name)
            extras = [{"extra": extra} for extra in ("", *wanted.extras)]
            for each in map(Requirement, found[name].requires or ()):
                if not each.marker or any(map(each.marker.evaluate, extras)):
                    waiting.append(each)
    return found.values()


@pytest.fixture(scope="module")
def serving(tmp_path_factory):
    """The command of a Python that sees only raydal and the serving install's packages."""
    site = tmp_path_factory.mktemp("site")
    for distribution in with_dependencies(SERVING):
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(distribution.locate_file(top))
    (site / "raydal").symlink_to(ROOT / "raydal")
    (info := site / "raydal-0.dist-info").mkdir()
    lines = [
        "Name: raydal",
        "Version: 0",
        *map("Requires-Dist: {}".format, PROJECT["dependencies"]),
    ]
    (info / "METADATA").write_text("\n".join(lines))
    # -S leaves the full install's site-packages off the path.
    return ["env", f"PYTHONPATH={site}", sys.executable, "-S"]


def run_code(python, code, *arguments):
    """What the code prints, as JSON."""
    command = [*python, "-c", textwrap.dedent(code), *map(str, arguments)]
    return json.loads(subprocess.check_output(command))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """A folder with a run of each kind, and beside each the new rows for it."""
    folder = tmp_path_factory.mktemp("runs")

    def train(name, new, *data, **options):
        raydal.adapt(*data, workers=0, out=folder / name, **options)
        new.drop(columns="label").to_csv(folder / f"{name}.csv", index=False)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("raydal.reports.page.page", lambda run: b"<!doctype html>")
        new = business_table(2, 1200)
        train("classes", new, business_table(0), business_table(1), coverage=0.9)
        rows = sites(6, 120, offsets=4)
        known, new = rows[:600], rows[600:]
        known = known.assign(label=known.label.mask(known.site == "site 4"))
        train("sites", new, known, domain="site")
        source, target, new = (shops(1, seed=seed).drop(columns="shop") for seed in range(3))
        new.loc[:30, "size"] = 400
        labels = dict(enumerate(target.label[:30] + 1))
        train("numbers", new, source, target.drop(columns="label"), target_labels=labels)
        source, target, new = (population(seed, 300) for seed in range(3))
        labels = dict(enumerate(target.label[:40]))
        train("refined", new, source, target.drop(columns="label"), target_labels=labels)
    return folder


def test_the_serving_requirements_are_those_of_pyproject():
    assert SERVING and set(SERVING) <= set(PROJECT["dependencies"])


def test_each_package_that_serving_lacks_has_a_message():
    imported = set()
    for path in (ROOT / "raydal").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {each.name.partition(".")[0] for each in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    served = {Requirement(line).name for line in SERVING}
    others = imported - served - sys.stdlib_module_names - {"raydal"}
    assert others <= set(packages.PACKAGES)
    declared = [*PROJECT["dependencies"], *chain(*PROJECT["optional-dependencies"].values())]
    names = {Requirement(line).name for line in declared} | {"tensorboardX"}  # ray[tune] has it.
    assert {each.name for each in packages.PACKAGES.values()} <= names


PREDICTING = """
    import json, sys, raydal
    found = []
    for number, (run, rows) in enumerate(zip(sys.argv[1::2], sys.argv[2::2])):
        result = raydal.predict(raydal.load(run), rows, out=f"{number}.parquet")
        found.append([result.drifted, result.trust, [w.message for w in result.warnings]])
    print(json.dumps(found))
"""


def test_the_serving_install_gives_the_predictions_of_the_full_one(serving, runs):
    cases = [(path.with_suffix(""), path) for path in sorted(runs.glob("*.csv"))]
    cases += [(FIXTURES / run, (FIXTURES / run).parent / rows) for run, rows in STORED.items()]
    found = run_code(serving, PREDICTING, *(path for case in cases for path in case))
    for number, (run, rows) in enumerate(cases):
        full = raydal.predict(run, rows, out=f"full-{number}.parquet")
        tables = map(pyarrow.parquet.read_table, (f"{number}.parquet", f"full-{number}.parquet"))
        assert next(tables) == next(tables), run
        assert found[number] == [full.drifted, full.trust, [w.message for w in full.warnings]]
    # The cases reach the test of unfamiliar rows, and a new site's own correction.
    assert "rows are unlike those of the run" in str(found)
    assert raydal.load(runs / "sites")._run.predictor.domains.for_new


def test_the_command_predicts_in_the_serving_install(serving, runs):
    command = ["predict", str(runs / "numbers"), str(runs / "numbers.csv"), "--out"]
    printed = subprocess.check_output([*serving, "-m", "raydal", *command, "light.csv"], text=True)
    assert "300 rows" in printed
    assert main([*command, "full.csv"]) == 0
    assert Path("light.csv").read_text() == Path("full.csv").read_text()


def test_every_stored_run_opens_and_prints_in_the_serving_install(serving):
    folders = [path.parent for path in FIXTURES.glob("format-*/*/job.json")]
    code = """
        import json, sys, raydal
        runs = [raydal.load(folder) for folder in sys.argv[1:]]
        print(json.dumps([[run.summary, str(run), run._repr_html_()] for run in runs]))
    """
    for folder, (summary, *shown) in zip(folders, run_code(serving, code, *folders), strict=True):
        assert summary == raydal.load(folder).summary
        assert all("pip install" in each for each in shown)


def test_in_the_serving_install_everything_else_says_what_to_install(serving):
    shutil.copytree(FIXTURES / "format-2", "old")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    training = "packages that are not installed: run pip install 'jinja2>=3.1'"
    expected = {
        "adapt('old/source.csv', 'old/target.csv', out='run')": f"adapt needs 8 {training}",
        "assess('old/source.csv', score='x0')": training,
        "align('old/source.csv', 'old/target.csv')": training,
        "benchmark('pairs.csv')": training,
        "certify('old/source.csv')": training,
        "check_family('forest')": training,
        "demo()": training,
        "invariant('old/source.csv', 'old/target.csv')": training,
        "tune('sweep.yaml')": "'ray[tune]>=2.53,<2.62'",
        "AdaptClassifier": "needs scikit-learn",
        "second_moment_conditions([[1.0]])": "needs torch",
        "report('old/adapt-labels')": "'matplotlib>=3.9'",
        "load('old/adapt-labels').save('copy')": "'matplotlib>=3.9'",
        "sample('old/adapt-labels', 'old/target.csv', rows=3, out='rows.csv')": "needs scipy",
        "predict('old/adapt-16-bit', 'old/16-bit.zip')": "needs torch (for neural networks)",
        "predict('old/invariant', 'old/target.csv')": "needs torch",
        "predict('old/adapt-sentences', 'old/letters.csv')": "needs torch",
        "predict('old/adapt-workbook', 'old/merged.xlsx', out='p.csv')": (
            "predict needs openpyxl (for Excel workbooks), which is not installed: "
            "run pip install 'openpyxl>=3.1,<4'"
        ),
    }
    code = """
        import json, sys, raydal
        found = {}
        for call in sys.argv[1:]:
            try:
                eval(f"raydal.{call}")
            except raydal.errors.MissingPackageError as error:
                found[call] = str(error)
        print(json.dumps(found))
    """
    found = run_code(serving, code, *expected)
    for call, message in expected.items():
        assert message in found[call] and "\n" not in found[call], call
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


def test_the_command_says_what_to_install_in_one_line(serving):
    command = [*serving, "-m", "raydal", "adapt", "source.csv", "target.csv"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert re.fullmatch(r"raydal: adapt needs .*: run pip install .*'torch>=.*\n", done.stderr)


@pytest.mark.parametrize("module", [*packages.TRAINING, "ray"])
def test_a_job_is_refused_before_it_trains_if_it_may_need_a_package_later(module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr("raydal.cluster.job.run_job", lambda *_: pytest.fail("it trained"))
    with pytest.raises(MissingPackageError, match=f"needs {packages.PACKAGES[module].name} "):
        raydal.adapt(population(0, 100), population(1, 100))


def test_without_ray_a_job_runs_as_the_message_says(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    data = population(0, 100), population(1, 100)
    with pytest.raises(MissingPackageError, match=r"pass --workers 0, or run pip install 'ray\["):
        raydal.adapt(*data, family="logistic")
    assert len(raydal.adapt(*data, family="logistic", workers=0).predictions) == 100


@pytest.mark.parametrize("name", ["a_module_that_nobody_has", "torch.no_such_part"])
def test_another_failed_import_is_passed_on_as_it_is(name):
    with pytest.raises(ModuleNotFoundError, match=name), packages.explaining("predict"):
        __import__(name)


def test_a_package_that_a_unit_lacked_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchvision", None)
    with pytest.raises(MissingPackageError, match="needs torchvision"), packages.explaining("job"):
        raise raydal.JobError("training failed") from ModuleNotFoundError(name="torchvision.models")


@contextlib.contextmanager
def service(python, run):
    """The example on a free port, as a function from a body to the status and the answer."""
    command = [*python, ROOT / "examples/serve.py", run, "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            (port,) = re.findall(r"http://127\.0\.0\.1:(\d+)/", process.stdout.readline())

            def post(body, path="/predict", headers=None):
                with contextlib.closing(http.client.HTTPConnection("127.0.0.1", int(port))) as link:
                    content = body if isinstance(body, bytes) else json.dumps(body)
                    link.request("POST", path, content, headers or {})
                    reply = link.getresponse()
                    return reply.status, json.load(reply)

            yield post
        finally:
            process.terminate()


def test_the_service_gives_each_row_its_interval_and_refuses_bad_input(serving, runs):
    row = {"size": 0.5, "risk": 0.2, "kind": "a"}
    rows = [row, row | {"size": 400}]
    with service(serving, runs / "numbers") as post:
        for body, cause in [
            ({"size": 1, "kind": "a"}, 'no column "risk"'),
            (row | {"size": "4O"}, '"4O" is not a number'),
            ([row, 3], "is not one object"),
            ([], "the data"),
            ({}, "the data"),
            (b"{", "not JSON"),
            (b"\xff", "not JSON"),
            (os.fspath(runs / "numbers.csv"), "JSON object"),
        ]:
            status, answer = post(body)
            assert status == 400 and cause in answer["error"], body
        assert post(row, "/other")[0] == 404
        assert post(b"", headers={"Content-Length": "99999999"})[0] == 413
        assert post(b"", headers={"Content-Length": "-1"})[0] == 411
        (status, answer), (_, alone) = post(rows), post(row)
    full = raydal.predict(runs / "numbers", rows).predictions.to_pylist()
    assert status == 200
    assert answer["rows"] == [
        {"id": n, "prediction": r["prediction"], "interval": [r["low"], r["high"]], "familiar": f}
        for n, (r, f) in enumerate(zip(full, [True, False], strict=True))
    ]
    assert alone["rows"][0]["prediction"] == pytest.approx(full[0]["prediction"])


def test_the_service_gives_each_row_its_set(serving, runs):
    rows = business_table(3, 5).drop(columns="label").astype({"day": str}).to_json(orient="records")
    with service(serving, runs / "classes") as post:
        status, answer = post(rows.encode())
    full = raydal.predict(runs / "classes", json.loads(rows)).predictions
    assert status == 200
    for ours, theirs in [("prediction", "label"), ("confidence", "confidence"), ("set", "set")]:
        assert [row[ours] for row in answer["rows"]] == full[theirs].to_pylist()


def test_a_run_that_needs_pytorch_is_the_services_fault_and_not_the_clients(serving):
    with service(serving, FIXTURES / "format-2/adapt-sentences") as post:
        status, answer = post({"x0": 1})
    assert status == 500 and "pip install 'torch" in answer["error"]


def test_the_guide_trains_in_the_full_install_and_predicts_in_the_serving_one(serving, blank_pages):
    page = (ROOT / "docs/serving.md").read_text()
    training, predicting = re.findall(r"(?ms)^```python\n(.*?)```", page)
    exec(training, {})
    printed = subprocess.check_output([*serving, "-c", predicting], text=True)
    assert f"```text\n{printed}```" in page
