"""Run folders as each release wrote them. They must open for ever, and are never written anew."""

import hashlib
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


def name(fixture):
    return f"{fixture.parent.name}/{fixture.name}"


def test_every_job_has_a_fixture():
    jobs = {"adapt", "assess", "certify", "invariant", "tune"}
    for name, expected in [("format-1", jobs), ("format-2", jobs | {"align", "benchmark"})]:
        assert {raydal.load(run).job for run in RUNS if run.parent.name == name} == expected


@pytest.mark.parametrize(
    "fixture", [run for run in RUNS if run.name.startswith(("adapt", "assess"))], ids=name
)
def test_an_old_run_rests_on_its_labels_or_on_nothing(fixture):
    result = raydal.load(fixture)
    assert result.basis == ("labels" if fixture.name == "adapt-labels" else None)
    assert (result.signals, result.metric_range, result.metric_baseline) == (None, None, None)
    assert "90% range" not in result._repr_html_()


def assert_as_it_was(folder, fixture):
    """The run in the `folder` has the fixture's summary, and gives its target the same labels."""
    result = raydal.load(folder)
    written = json.loads((fixture / "summary.json").read_text())
    assert contained(written | {"format_version": result.format_version}, result.summary)
    if isinstance(result, raydal.Tuning):
        result = result.run()
    if isinstance(result, raydal.Adaptation | raydal.Invariance):
        again = raydal.predict(folder, target_of(result, fixture)).predictions
        then = result.predictions[-len(again) :]
        assert again["label"] == then["label"]
        assert again["confidence"].to_numpy() == pytest.approx(
            then["confidence"].to_numpy(), abs=1e-4
        )


def target_of(result, fixture):
    return fixture.parent / result._run.record.data[-1].name


@pytest.fixture
def run(fixture):
    shutil.copytree(FIXTURES / "format-2/sentence-model", "sentence-model")
    return Path(shutil.copytree(fixture, "run"))


@pytest.mark.parametrize("fixture", RUNS, ids=name)
def test_it_opens_whole_and_predicts_as_it_did_also_after_a_report(run, fixture):
    """Each `adapt-*` of format 2 has cells that new runs read otherwise, such as −999."""
    assert_as_it_was(run, fixture)
    assert 'class="answer' in raydal.report(run).read_text()
    assert_as_it_was(run, fixture)


@pytest.mark.parametrize("fixture", RUNS, ids=name)
def test_saved_elsewhere_it_is_migrated_only_once(run, fixture, blank_pages):
    for old, new in [(run, "first"), ("first", "second")]:
        raydal.load(old).save(new)
        shutil.rmtree(old)
        assert_as_it_was(new, fixture)


@pytest.mark.parametrize(
    "fixture", [run for run in RUNS if run.name.startswith(("adapt", "tune"))], ids=name
)
def test_rows_to_label_are_drawn_from_it_if_it_has_their_order(run, fixture):
    result = raydal.load(run)
    target = target_of(result.run() if result.job == "tune" else result, fixture)
    if fixture.parent.name == "format-1":
        with pytest.raises(raydal.InputError, match="run its adapt command again"):
            raydal.sample(run, target, rows=3)
    else:
        first, second = (raydal.sample(run, target, rows=3) for _ in range(2))
        assert second.round == first.round + 1
        assert len({*first.rows["id"].to_pylist(), *second.rows["id"].to_pylist()}) == 6
    assert_as_it_was(run, fixture)


@pytest.mark.parametrize("fixture", [FIXTURES / "format-2/assess"], ids=name)
@pytest.mark.parametrize("path", ["../mine.parquet", "units/../../mine.parquet", "{}/mine.parquet"])
@pytest.mark.parametrize(
    ("version", "field"), [(2, "files"), (3, "files"), (3, "written"), (3, "unhashed")]
)
def test_a_record_that_names_a_file_outside_its_folder_is_refused(run, path, version, field):
    result, mine = raydal.load(run), Path(shutil.copy(run / "predictions.parquet", "mine.parquet"))
    content, record = mine.read_bytes(), json.loads((run / "job.json").read_text())
    digest = hashlib.sha256(content).hexdigest()

    def list_file(name):
        fields = {
            "files": record["files"] | {name: digest},
            "written": {name: [digest]},
            "unhashed": [name],
        }
        changes = {"format_version": version, field: fields[field]}
        (run / "job.json").write_text(json.dumps(record | changes))

    list_file("mine.parquet")
    assert raydal.load(run) == result
    list_file(path.format(Path.cwd()))
    for command in (raydal.load, raydal.report, result.save):
        with pytest.raises(raydal.InputError, match=r"job\.json is damaged"):
            command(run)
    assert mine.read_bytes() == content
