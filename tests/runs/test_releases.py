"""Run folders as each release wrote them. They must open for ever, and are never written anew."""

import json
import shutil
from pathlib import Path

import pytest

import raydal

FIXTURES = Path(__file__).parents[1] / "fixtures"
RUNS = [path.parent for path in sorted(FIXTURES.glob("format-*/*/job.json"))]


def contained(old, new):
    """Later releases may add fields."""
    if isinstance(old, dict):
        return all(key in new and contained(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(contained, old, new))
    return old == new


def test_every_job_has_a_fixture():
    jobs = {"adapt", "assess", "certify", "invariant", "tune"}
    for name, expected in [("format-1", jobs), ("format-2", jobs | {"align", "benchmark"})]:
        assert {raydal.load(run).job for run in RUNS if run.parent.name == name} == expected


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name}/{run.name}")
def test_it_opens_whole_predicts_as_it_did_and_gets_a_report(run):
    """Each `adapt-*` of format 2 has cells that new runs read otherwise, such as −999."""
    result = raydal.load(shutil.copytree(run, "run"))
    shutil.copytree(FIXTURES / "format-2/sentence-model", "sentence-model")
    written = json.loads((run / "summary.json").read_text())
    assert contained(written | {"format_version": result.format_version}, result.summary)
    assert 'class="answer' in raydal.report("run").read_text()
    if isinstance(result, raydal.Tuning):
        result = result.run()
    if isinstance(result, raydal.Adaptation | raydal.Invariance):
        target = result._run.record.data[-1].name
        again = raydal.predict("run", run.parent / target).predictions
        then = result.predictions[-len(again) :]
        assert again["label"] == then["label"]
        assert again["confidence"].to_numpy() == pytest.approx(
            then["confidence"].to_numpy(), abs=1e-4
        )
