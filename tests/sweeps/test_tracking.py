"""What MLflow and TensorBoard get, as their own readers see it."""

import time
from pathlib import Path

import mlflow
import pytest
import yaml
from samples import population
from tensorboardX.proto.event_pb2 import Event

import raydal
from raydal.cli.main import main

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("blank_pages")]

PAIR = [population(0, 300), population(1, 200)]
SWEEP = {"job": "adapt", "data": PAIR, "space": {"seed": [0, 1]}}


def scalars(folder):
    """Those of TensorBoard's logs: records of a length, a checksum, an event and a checksum."""
    content, found = b"".join(path.read_bytes() for path in folder.glob("events*")), []
    while content:
        end = 12 + int.from_bytes(content[:8], "little")
        values = Event.FromString(content[12:end]).summary.value
        found += [(v.tag, v.simple_value) for v in values if v.HasField("simple_value")]
        content = content[end + 4 :]
    return found


def logged():
    client = mlflow.MlflowClient(f"sqlite:///{Path('logs/mlflow.db').absolute()}")
    runs = client.search_runs([each.experiment_id for each in client.search_experiments()])
    return client, sorted(runs, key=lambda run: run.info.run_name)


def test_a_trial_is_logged_while_the_sweep_runs_and_only_once():
    seen = []

    def progress(stage, done, total):
        deadline = time.monotonic() + 120
        while stage.startswith("trial 1") and not seen and time.monotonic() < deadline:
            seen.extend(Path("board").glob("*/0/events*"))
            time.sleep(0.05)

    options = {"workers": 0, "out": "sweep", "mlflow": "logs", "tensorboard": "board"}
    sweep = raydal.tune(SWEEP, progress=progress, **options)
    raydal.tune(SWEEP, **options)
    assert seen
    client, runs = logged()
    assert [(run.info.run_name, run.info.status) for run in runs] == [
        ("trial 0", "FINISHED"),
        ("trial 1", "FINISHED"),
    ]
    assert runs[1].data.params == {"seed": "1"}
    history = client.get_metric_history(runs[1].info.run_id, "score")
    assert [each.value for each in history] == [sweep.trials[1].score]
    (board,) = Path("board").iterdir()
    scores = [value for tag, value in scalars(board / "1") if tag == "ray/tune/score"]
    assert scores == [pytest.approx(sweep.trials[1].score)]
    assert {path.name for path in Path().iterdir()} == {"board", "logs", "sweep"}


def test_a_benchmarks_results_are_logged_with_their_baselines():
    (result,) = raydal.benchmark(
        {"pair": PAIR}, workers=0, mlflow=Path("logs").absolute().as_uri()
    ).results
    (run,) = logged()[1]
    assert run.info.run_name == "default on pair, repeat 0"
    assert run.data.metrics["oracle_accuracy"] == result.oracle_accuracy
    assert run.data.metrics["oracle_baseline_accuracy"] == result.oracle_baseline_accuracy


def test_the_variable_gives_the_address_but_only_when_logging_is_asked_for(monkeypatch, capsys):
    for name, frame in zip("ab", PAIR, strict=True):
        frame.to_csv(f"{name}.csv", index=False)
    Path("sweep.yaml").write_text(yaml.safe_dump(SWEEP | {"data": ["a.csv", "b.csv"]}))
    command = ["tune", "sweep.yaml", "--workers=0"]
    assert main([*command, "--mlflow"]) == 2
    assert "MLFLOW_TRACKING_URI" in capsys.readouterr().err
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///logs/mlflow.db")
    assert main(command) == 0 and not Path("logs").exists()
    assert main([*command, "--mlflow", "--json"]) == 0
    assert len(logged()[1]) == 2


def test_a_trackers_failure_costs_no_result():
    with pytest.raises(raydal.JobError, match="results are saved, but logging them failed"):
        raydal.tune(SWEEP, workers=0, out="sweep", mlflow="nothing://here")
    assert len(raydal.load("sweep").trials) == 2
