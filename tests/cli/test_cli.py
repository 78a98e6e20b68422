import contextlib
import json
import re
import shlex
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from planted import skewed
from samples import SMALL, shifted

import raydal
from raydal.api import running
from raydal.cli.main import main
from raydal.cluster.placement import Placement
from raydal.cluster.session import environment
from raydal.data import readers
from raydal.data.roles import Request

QUICKLY = [part for key, value in SMALL.items() for part in ("--set", f"{key}={value}")]


@pytest.fixture
def files():
    (x, y), target = shifted()
    np.savez("source.npz", X=x, y=np.array(["[red]", "b\x1b[2J", ":smile:"])[y])
    np.savez("target.npz", X=target[0])
    np.savez("infinite.npz", X=np.where(x > 9, np.inf, x))
    np.savez("few.npz", X=x[:15])
    np.savez("one.npz", X=x, y=0 * y)
    Path("cut.npz").write_bytes(Path("source.npz").read_bytes()[:2000])


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("certify missing.npz", 'no file or data set "missing.npz"'),
        ("certify mnsit", 'the nearest is "mnist"'),
        ("certify cut.npz", "cut.npz is cut off"),
        ("certify infinite.npz", "the value is infinite"),
        ("certify few.npz", "too few rows"),
        ("certify source.npz --label kind", 'no column "kind"'),
        ("certify source.npz --dim many", "many"),
        ("certify source.npz --set dim", "--set takes key=value"),
        ("certify source.npz --workers -1", "workers cannot be -1"),
        ("certify source.npz --out few.npz", "neither a run nor an empty folder"),
        ("certify source.npz --address nonsense", "HOST:PORT"),
        ("certify source.npz --whitten once", "--whitten"),
        ("adapt one.npz target.npz", "one class only"),
        ("adapt source.npz few.npz", "too few rows"),
        ("adapt source.npz cut.npz", "cut off"),
        ("adapt source.npz", "TARGET"),
        ("sertify", "sertify"),
    ],
)
def test_bad_input_gets_one_line_and_status_2_before_ray_starts(
    files, command, cause, capsys, monkeypatch
):
    monkeypatch.setattr("raydal.cluster.session._configured", lambda *a, **k: pytest.fail("Ray"))
    monkeypatch.setattr(running, "_SLOW_READ_SECONDS", 60)
    assert main(command.split()) == 2
    output, errors = capsys.readouterr()
    assert (output, errors.count("\n")) == ("", 1)
    assert cause in errors
    assert not Path("raydal-runs").exists()


def test_json_is_the_saved_summary_and_progress_goes_elsewhere(files, capsys):
    command = ["adapt", "source.npz", "target.npz", "--family", "map", "--family", "mlp"]
    assert main([*command, "--seeds", "4", "--workers", "0", "--json", *QUICKLY]) == 0
    output, errors = capsys.readouterr()
    (folder,) = Path("raydal-runs").glob("adapt-*")
    assert json.loads(output) == json.loads((folder / "summary.json").read_text())
    assert [family["name"] for family in json.loads(output)["families"]] == ["map", "mlp"]
    assert "mlp: training: done" in errors


def test_an_empty_out_is_the_default_folder(files):
    command = ["adapt", "source.npz", "target.npz", "--family=logistic", "--workers=0"]
    assert main([*command, "--out", ""]) == 0
    assert len([*Path("raydal-runs").glob("adapt-*/summary.json")]) == 1


def test_a_verdict_in_words_keeps_users_text_as_text(capsys):
    rng = np.random.default_rng(0)
    x = skewed(rng, 9000, 2)
    x[:, 0] = (x[:, 0] + 3) * rng.choice([-1, 1], 9000)
    np.savez("[b].npz", X=x, y=np.where(x[:, 0] > 0, "[red]", ":smile:\x1b[2J"))
    assert main(["certify", "[b].npz", "--workers", "0", "--delta", "0.01"]) == 0
    words = " ".join(capsys.readouterr().out.split())
    assert words.startswith("Answer: Ambiguous: other data can be aligned with [b].npz in")
    assert r"[red] → :smile:\x1b[2J" in words
    assert "Not covered: non-linear maps; whether a correct map exists at all." in words


@pytest.mark.slow
def test_the_demo_repairs_a_shift_certifies_the_digits_and_catches_their_mirror(
    capsys, monkeypatch
):
    # Each trial misses the mirror with probability ½, so the demo's own seven would all miss it on
    # one machine in 128.
    monkeypatch.setattr("raydal.api.demo._MIRRORED_DELTA", 2**-14)
    assert main(["demo", "--workers", "0", "--out", "demo"]) == 0
    answers = re.findall(r"Answer: (\w+)", capsys.readouterr().out)
    assert answers == ["Predicted", "Identifiable", "Ambiguous"]
    summary = json.loads(Path("demo/adapt/summary.json").read_text())
    assert summary["oracle_source_only_accuracy"] < 0.3
    assert 0.5 < summary["accuracy_floor"] <= summary["oracle_accuracy"]


def test_the_demo_gives_three_results_by_name_and_as_json(capsys, blank_pages):
    brief = {f"adapt.{key}": 5 for key in ("map.restarts", "classifier.steps", "womp.steps")}
    brief |= {"adapt.map.dim": 3, "adapt.map.mixtures": 0, "adapt.divergence.steps": 5}
    brief |= {"certify.restarts": 2, "certify.moments.mixtures": 0, "certify.rival": False}
    brief |= {"certify.augment": 2000}
    result = raydal.demo(workers=0, settings=brief, out="demo")
    assert result._fields == ("adaptation", "certificate", "symmetric")
    assert (result.certificate.settings["delta"], result.symmetric.settings["delta"]) == (
        0.05,
        0.01,
    )
    assert result._repr_html_().count("<table") == 3

    flags = [f"--set={key}={value}" for key, value in brief.items()]
    assert main(["demo", "--workers=0", "--out=demo", "--json", *flags]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert list(printed) == [each.folder.name for each in result]
    assert printed == {each.folder.name: raydal.load(each.folder).summary for each in result}


def test_a_job_opens_with_five_lines_whose_command_runs_and_a_notebook_shows_them(files, capsys):
    Path("target.npz").rename(target := "<b> 1.npz")
    flags = ["--family", "source-only", "--workers", "0", "--out", "my run", *QUICKLY]
    assert main(["adapt", "source.npz", target, *flags]) == 0
    opening = capsys.readouterr().out.split("\n\n")[0]
    *headed, command = opening.splitlines()
    assert [line.split(":")[0] for line in headed] == ["Answer", "Trust", "Why", "Next"]
    assert main(shlex.split(command)[1:]) == 0
    assert len(Path("to_label.csv").read_text().splitlines()) == 51

    result = raydal.load("my run")
    assert str(result).splitlines()[:4] == headed
    cells = [cell.text for cell in ElementTree.fromstring(result._repr_html_()).iter("td")]
    assert cells[:4] == [line[8:] for line in headed]
    assert str(result).splitlines()[4].strip() == "raydal.sample(result, target, rows=50)"
    assert "<code>raydal.sample(" in result._repr_html_()
    assert "Predicted 600 rows" in raydal.predict(result, target)._repr_html_()


def test_importing_raydal_loads_neither_pytorch_nor_ray():
    check = "import sys, raydal.cli.main; print({'torch', 'ray'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"


def test_help_loads_no_heavy_library():
    check = "import sys, raydal.cli.main as m; m.main(['adapt', '--help']); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", check], text=True).split()
    assert not {"numpy", "pydantic", "pyarrow"} & set(loaded)


def test_ray_starts_while_slow_data_loads_and_a_path_at_home_still_holds(files, monkeypatch):
    started, read = threading.Event(), readers._read_path

    @contextlib.contextmanager
    def ray(placement, threads, imports):
        with environment({"HOME": "elsewhere"}):
            started.set()
            yield

    def slowly(*given):
        assert started.wait(60)
        return read(*given)

    monkeypatch.setenv("HOME", str(Path.cwd()))
    monkeypatch.setattr(running, "_SLOW_READ_SECONDS", 0)
    monkeypatch.setattr(Placement, "ray", ray)
    monkeypatch.setattr(readers, "_read_path", slowly)
    with running.loaded(
        {"workers": 1}, partial(readers.read_pair, "~/source.npz", "~/target.npz", Request())
    ) as pair:
        assert [len(domain) for domain in pair] == [600, 600]
