"""Runs and outputs in an S3 server on loopback. Another client reads what raydal has written."""

import json
import logging
import secrets
import signal
import threading
import time
from pathlib import Path

import boto3
import pytest
from moto.server import ThreadedMotoServer
from samples import population

import raydal
from raydal.cli.main import main
from raydal.runs.files import write_whole
from raydal.runs.locations import to_write

SOURCE, TARGET = population(0, 300), population(1, 200)


class Bucket:
    def __init__(self, endpoint):
        self.name, self._client = secrets.token_hex(6), boto3.client("s3", endpoint_url=endpoint)
        self._client.create_bucket(Bucket=self.name)

    def __truediv__(self, key):
        return f"s3://{self.name}/{key}"

    def read(self, key):
        return self._client.get_object(Bucket=self.name, Key=key)["Body"].read()

    def write(self, key, content):
        self._client.put_object(Bucket=self.name, Key=key, Body=content)


@pytest.fixture(scope="module")
def endpoint():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    (server := ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


@pytest.fixture
def bucket(endpoint, monkeypatch, blank_pages):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", endpoint)
    return Bucket(endpoint)


def adapt(**options):
    return raydal.adapt(SOURCE, TARGET, workers=0, **options)


@pytest.mark.parametrize(("form", "name"), [(str, "a/run"), (Path, "é run+#1")])
def test_a_run_has_the_bytes_of_a_local_one_and_makes_no_local_folder(bucket, form, name):
    result, local = adapt(out=form(bucket / name)), adapt(out="local")
    for file in ("predictions.parquet", "models.safetensors", "predictor.json", "report.html"):
        assert bucket.read(f"{name}/{file}") == Path("local", file).read_bytes()
    assert str(result.folder) == str(raydal.load(bucket / f"/{name}/").folder) == bucket / name
    assert not adapt(out=result.folder).units.computed
    assert raydal.load(bucket / name).predictions == local.predictions
    assert {path.name for path in Path().iterdir()} <= {"local", "cache"}


def test_an_interrupted_job_resumes_from_the_store(bucket):
    def interrupt(stage, done, total):
        if stage.endswith("members") and done == total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        adapt(out=bucket / "run", progress=interrupt)
    with pytest.raises(raydal.InputError, match=f"^{bucket / 'run'} holds an unfinished run"):
        raydal.load(bucket / "run")
    resumed = adapt(out=bucket / "run")
    assert resumed.units.reused >= 5 and resumed.units.computed
    assert resumed.predictions == adapt().predictions


def test_an_interrupt_leaves_no_object_cut_off(bucket, monkeypatch):
    def interrupted(file, stream):
        stream.write(file.read(2))
        signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
        time.sleep(0.2)
        stream.write(file.read())

    monkeypatch.setattr("shutil.copyfileobj", interrupted)
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        write_whole(to_write(bucket / "file"), b"whole")
    signal.signal(signal.SIGUSR1, before)
    assert bucket.read("file") == b"whole"


def test_every_command_opens_it_and_writes_there(bucket, capsys):
    run = bucket / "run"
    adapt().save(run)
    TARGET.to_csv("target.csv", index=False)
    for out in (bucket / "p.csv", bucket / "p.csv", "p.csv"):
        assert main(["predict", run, "target.csv", "--out", out]) == 0
    assert bucket.read("p.csv") == Path("p.csv").read_bytes()
    rounds = [raydal.sample(run, TARGET, rows=10, out=bucket / f"{n}.csv") for n in range(2)]
    assert [each.round for each in rounds] == [1, 2]
    assert len(bucket.read("1.csv").splitlines()) == 11
    capsys.readouterr()
    assert main(["report", run, "--figures", bucket / "figures", "--format=svg"]) == 0
    assert capsys.readouterr().out == f"{run}/report.html\n"
    assert b"<svg" in bucket.read("figures/confidence.svg")


def test_nothing_of_anyone_elses_is_written_over(bucket):
    adapt(out=bucket / "run")
    for key in ("theirs/notes.txt", "p.csv", "run/report.html"):
        bucket.write(key, b"mine")
    for command, message in [
        (lambda: adapt(out=bucket / "theirs"), "neither a run nor an empty folder"),
        (lambda: adapt(out=bucket / "run", seed=1), "holds a different job"),
        (lambda: adapt(out=bucket / "run"), "has changed since raydal wrote it"),
        (
            lambda: raydal.predict(bucket / "run", TARGET, out=bucket / "p.csv"),
            "may hold your work",
        ),
    ]:
        with pytest.raises(raydal.InputError, match=message):
            command()
    assert bucket.read("p.csv") == bucket.read("run/report.html") == b"mine"


def test_a_sweep_and_a_benchmark_keep_their_runs_there(bucket):
    config = {"job": "adapt", "data": [SOURCE, TARGET], "space": {"seed": [0, 1]}}
    for job, given in [(raydal.tune, config), (raydal.benchmark, {"pair": (SOURCE, TARGET)})]:
        first, again = (job(given, workers=0, out=bucket / job.__name__) for _ in range(2))
        assert first.units.computed and not again.units.computed
    assert raydal.predict(bucket / "tune", TARGET).rows == 200
    assert json.loads(bucket.read("benchmark/runs/0_0_0/summary.json"))["job"] == "adapt"


def test_an_unusable_store_is_named_and_is_not_taken_for_an_empty_one(bucket):
    with pytest.raises(raydal.JobError, match="cannot use s3://absent/run/"):
        adapt(out="s3://absent/run")
    with pytest.raises(raydal.InputError, match="use the environment") as refusal:
        adapt(out="s3://me:secret@bucket/run")
    assert "secret" not in str(refusal.value)
