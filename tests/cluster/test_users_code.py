"""What a user's code imports and prints."""

import json
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import pytest
from samples import population

from raydal.cluster.execution import Hardware
from raydal.cluster.local import InProcess
from raydal.cluster.runner import Runner
from raydal.cluster.session import import_ray
from raydal.errors import JobError
from raydal.runs.files import FileStore
from raydal.units import Unit
from raydal.user_code import imported

NOISY = """
import os

class Noisy:
    name = "noisy"

    def fit(self, source, labels, target, seed):
        from quiet import GaussianNB

        print("fitting")
        os.write(1, b"from compiled code")
        self.model = GaussianNB().fit(source, labels)
        return self

    def predict_proba(self, x, domain):
        return self.model.predict_proba(x)
"""


def test_what_a_fit_prints_is_kept_and_leaves_the_json_whole():
    Path("noisy.py").write_text(NOISY)
    Path("quiet.py").write_text("from sklearn.naive_bayes import GaussianNB")
    for name, seed in {"a.csv": 0, "b.csv": 1}.items():
        population(seed, 200).to_csv(name, index=False)
    words = [
        "adapt",
        "a.csv",
        "b.csv",
        "--family=noisy:Noisy",
        "--workers=0",
        "--out=run",
        "--json",
    ]
    done = subprocess.run([Path(sys.executable).with_name("raydal"), *words], capture_output=True)
    assert json.loads(done.stdout)["families"][0]["name"] == "noisy", done.stderr
    assert b"fitting" in done.stderr and b"from compiled code" in done.stderr
    log = Path("run/units/printed.log").read_text()
    assert log.count("==> noisy: members") == log.count("fitting") == done.stderr.count(b"fitting")


def test_units_in_threads_keep_their_own_lines_also_if_they_fail():
    together, streams = threading.Barrier(2), (sys.stdout, sys.stderr)

    def talk(name) -> int:
        for stream in (sys.stdout, sys.stderr):
            together.wait(30)
            print(name, file=stream)
        raise ValueError

    options = {"stored": False, "threadable": True, "uses_torch": False, "may_fail": True}
    runner = Runner(InProcess("cpu", 1, 2), Hardware(1, "cpu"), 1, log=FileStore(Path("units")))
    runner.run([Unit("talk", partial(talk, name), **options) for name in "ab"])
    assert sorted(Path("units/printed.log").read_text().strip().split("\n\n")) == [
        "==> talk, unit 0, on localhost <==\na\na",
        "==> talk, unit 1, on localhost <==\nb\nb",
    ]
    assert (sys.stdout, sys.stderr) == streams


def test_what_was_printed_before_an_error_ends_the_job_is_kept():
    def fail() -> int:
        print("last words")
        raise ValueError

    runner = Runner(InProcess("cpu", 1), Hardware(1, "cpu"), 1, log=FileStore(Path("units")))
    with pytest.raises(JobError):
        runner.run([Unit("fail", partial(fail), stored=False, uses_torch=False)])
    assert "last words" in Path("units/printed.log").read_text()


def test_modules_that_a_function_imports_when_called_go_with_it(monkeypatch):
    files = {
        "kit/__init__.py": "",
        "kit/entry.py": "def answer():\n    from . import six\n    return six.times_seven()",
        "kit/six.py": "def times_seven():\n    import loose.seven\n    return 6 * "
        "loose.seven.VALUE",
        "loose/seven.py": "import numpy\nfrom one import ONE\nVALUE = 7 * ONE",
        "one.py": "ONE = 1",
        "unrelated.py": "SECRET = 1",
    }
    for name, text in files.items():
        Path("code", name).parent.mkdir(parents=True, exist_ok=True)
        Path("code", name).write_text(text)
    Path("code/kit/.#six.py").symlink_to("an editor's lock")
    monkeypatch.setattr(sys, "path", [*sys.path])
    import_ray()
    from raydal.cluster.shipping import pack

    packed = pack("it", imported("kit.entry:answer", "function", Path("code")))
    start = (
        "import sys; from raydal.cluster.shipping import *; f = unpack(sys.stdin.buffer.read());"
    )
    for step in ("sys.stdout.buffer.write(pack('it', f))", "print(f())"):
        sent, packed = (
            packed,
            subprocess.check_output([sys.executable, "-c", start + step], input=packed),
        )
    assert packed == b"42\n"
    assert b"SECRET" not in sent and len(sent) < 5000
