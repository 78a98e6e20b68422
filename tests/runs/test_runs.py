"""Run folders, and the reuse of finished units."""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest
from samples import adapt, certify, clusters, codes, results, shifted

import raydal
from raydal.runs import folder as folders


def test_nothing_is_kept_until_saved_and_a_moved_run_opens_whole(tmp_path):
    result = adapt(*shifted())
    assert not list(tmp_path.iterdir())
    result.save("run")
    opened = raydal.load(shutil.move("run", "moved"))
    assert isinstance(opened, raydal.Adaptation)
    assert (opened, opened.predictions, opened.settings) == (
        result,
        result.predictions,
        result.settings,
    )
    assert json.loads(Path("moved/summary.json").read_text()) == result.summary
    assert not any(str(tmp_path).encode() in path.read_bytes() for path in Path("moved").iterdir())


def test_a_second_run_reuses_every_unit_but_a_damaged_one(blank_pages):
    first = certify(clusters(0), {"diagnostics": True}, out="run")
    min(Path("run/units").iterdir()).write_bytes(b"cut")
    second = certify(clusters(0), {"diagnostics": True}, out="run")
    assert (second.units.computed, second.units.reused) == (1, first.units.computed - 1)
    assert codes(second) == ["damaged-units"]
    assert results(second) | {"warnings": []} == results(first)
    assert results(second) == results(raydal.load("run"))


def test_more_seeds_train_only_the_new_members(blank_pages):
    adapt(*shifted(), "mlp", seeds=4, out="run")
    more = adapt(*shifted(), "mlp", seeds=8, out="run")
    # Four new members in groups of one, as at the start, and their WOMP-trained model.
    assert (more.units.computed, more.units.reused) == (5, 5)
    assert results(more) == results(adapt(*shifted(), "mlp", {"group_size": 1}, seeds=8))


def test_an_interrupted_run_goes_on(blank_pages):
    def interrupt(stage, done, total):
        if stage == "map: members":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        adapt(*shifted(), out="run", progress=interrupt)
    with pytest.raises(raydal.InputError, match="unfinished run"):
        raydal.load("run")
    resumed = adapt(*shifted(), out="run")
    # The members and their WOMP-trained model are all that was left.
    assert resumed.units.computed == 2
    assert results(resumed) == results(adapt(*shifted()))


def test_a_folder_that_holds_anything_else_is_left_alone(blank_pages):
    result = certify(clusters(0), out="run")
    Path("notes").mkdir()
    Path("notes/summary.json").write_text("mine")
    before = {path: path.read_bytes() for path in Path().rglob("*.*")}
    with pytest.raises(raydal.InputError, match="holds a different job"):
        certify(clusters(0), seed=1, out="run")
    for folder in ("notes", "notes/summary.json", "notes/summary.json/run"):
        with pytest.raises(raydal.InputError, match=r"neither a run nor an empty|not a writable"):
            result.save(folder)
    assert {path: path.read_bytes() for path in Path().rglob("*.*")} == before


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("summary.json", '{"format_version": 99}', "a newer raydal"),
        ("summary.json", '{"format_version": 1}', "damaged"),
        ("job.json", "[", "damaged"),
        ("trials.parquet", "PAR1", "cut off"),
        ("trials.parquet", None, "trials.parquet is missing"),
    ],
)
def test_a_damaged_run_is_refused(name, content, message, blank_pages):
    certify(clusters(0), {"rival": False}, out="run")
    Path("run", name).unlink() if content is None else Path("run", name).write_text(content)
    with pytest.raises(raydal.InputError, match=message):
        raydal.load("run")


@pytest.mark.parametrize("name", ["models.safetensors", "predictions.parquet", "predictor.json"])
def test_a_file_of_the_right_length_with_a_changed_byte_is_refused_until_it_is_made_again(
    name, blank_pages
):
    first = adapt(*shifted(), "ranked", seeds=1, out="run")
    content = bytearray(Path("run", name).read_bytes())
    content[content.rindex(b"1", 0, len(content) - 4)] += 1
    Path("run", name).write_bytes(content)
    with pytest.raises(raydal.InputError, match=f"{name} is cut off, damaged or changed"):
        raydal.load("run")
    Path("run", name).unlink()
    adapt(*shifted(), "ranked", seeds=1, out="run")
    assert raydal.load("run").predictions == first.predictions


def test_a_users_files_in_a_run_are_neither_removed_nor_read_and_a_runs_are_not_replaced(
    blank_pages,
):
    adapt(*shifted(), "ranked", seeds=1, out="run")
    mine = [Path("run", name) for name in ("umap.png", "curves.parquet", "notes.txt")]
    for path in mine:
        path.write_text("mine")
    result = adapt(*shifted(), "ranked", seeds=1, out="run")
    assert raydal.load("run") == result
    assert [path.read_text() for path in mine] == ["mine"] * 3
    shutil.copytree("run", "other")
    for out in (
        "run/calibration.parquet",
        "other/units/../predictions.parquet",
        "run/labels.parquet",
    ):
        with pytest.raises(raydal.InputError, match="belongs to a run"):
            raydal.predict(result, clusters(0)[0], out=out)
    assert raydal.predict(result, clusters(0)[0], out="run/new.parquet").rows == 600


def test_predictions_may_go_beside_another_programs_job_json(blank_pages):
    Path("job.json").write_text('{"queue": "nightly"}')
    result = adapt(*shifted(), "logistic", seeds=1)
    assert raydal.predict(result, clusters(0)[0], out="new.csv").rows == 600


def test_what_only_an_earlier_result_wrote_is_removed(blank_pages):
    run = certify(clusters(0), {"rival": False})._run
    folders.save(dataclasses.replace(run, pictures={"rival": b"picture"}), Path("run"))
    assert Path("run/rival.png").exists()
    folders.save(run, Path("run"))
    assert not Path("run/rival.png").exists()


def test_progress_only_grows_and_ends_complete():
    seen = {}
    adapt(
        *shifted(), "mlp", progress=lambda stage, *counts: seen.setdefault(stage, []).append(counts)
    )
    assert len(seen["mlp: members"]) > 100
    for counts in seen.values():
        assert counts == sorted(counts)
        assert counts[-1][0] == counts[-1][1]


def test_a_misspelt_keyword_is_not_ignored():
    with pytest.raises(TypeError, match='did you mean "workers"'):
        raydal.certify(clusters(0), worker=0)
    with pytest.raises(TypeError, match='unexpected keyword argument "drop"'):
        raydal.predict("run", clusters(0)[0], drop="x0")
