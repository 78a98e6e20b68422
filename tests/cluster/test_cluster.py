"""Real Ray processes, all on loopback."""

import contextlib
import ipaddress
import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from samples import (
    SMALL_INVARIANT,
    adapt,
    certify,
    clusters,
    codes,
    default_tables,
    every_table_network,
    pictures,
    rescaled,
    results,
    shifted,
    table,
    whole_result,
)
from sklearn.naive_bayes import GaussianNB

import raydal
from raydal.cluster.execution import Hardware
from raydal.cluster.local import InProcess
from raydal.cluster.placement import Placement
from raydal.cluster.runner import Runner
from raydal.cluster.session import session
from raydal.errors import CaptureFailed
from raydal.nn.checkpoints import Tensors, current_progress
from raydal.nn.devices import on_device
from raydal.units import Unit

pytestmark = pytest.mark.slow

OWN_MAPPER = """
import os
from pathlib import Path
from raydal.certification.mappers import MomentMapper

def mapper(a, b, generator):
    Path({folder!r}, f"pid-{{os.getpid()}}").touch()
    moments = MomentMapper()
    return moments.finish(a, b, moments.restart(a, b, [generator] * 32), False, generator).numpy()
"""


def nothing() -> None:
    pass


def run(pool, function, *arguments):
    units = [Unit("test", partial(function, **each)) for each in arguments]
    return Runner(pool, Hardware(2, "cpu"), 1).run(units)


def test_a_private_ray_gives_the_result_of_one_process_and_leaves_the_environment_as_it_was():
    home = os.environ["HOME"]
    first, other = (adapt(*shifted(), ["mlp", "map"], workers=count) for count in (0, 2))
    assert whole_result(other) == whole_result(first)
    assert os.environ["HOME"] == home
    assert "RAY_AUTH_TOKEN" not in os.environ


@pytest.fixture(scope="class")
def ray():
    with session(None, 2):
        yield sys.modules["ray"]


@pytest.mark.usefixtures("ray")
class TestOneSession:
    @pytest.fixture
    def pool(self):
        with (
            Placement(workers=2).workers_for(threads=1) as workers,
            contextlib.closing(workers.pool()) as pool,
        ):
            yield pool

    def test_local_mode_listens_and_connects_on_loopback_only(self, pool):
        run(pool, nothing, {}, {})
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [
            s for process in family if process.is_running() for s in process.net_connections()
        ]
        assert sum(s.status == psutil.CONN_LISTEN for s in sockets) >= 4
        for end in (end for s in sockets for end in (s.laddr, s.raddr) if end):
            address = ipaddress.ip_address(end.ip)
            assert (getattr(address, "ipv4_mapped", None) or address).is_loopback, end

    def test_actors_live_on_and_data_is_stored_once_and_stays_whole(self, pool, ray, monkeypatch):
        def spoil(x, array) -> Tensors:
            state = [os.getpid(), torch.get_num_threads(), x.sum(), array.sum()]
            on_device(array).zero_()
            x.zero_()
            return {"state": torch.tensor(state, dtype=torch.float64)}

        puts, put = [], ray.put
        monkeypatch.setattr(ray, "put", lambda value: puts.append(1) or put(value))
        shared = [{"x": torch.ones(100_000), "array": np.ones(50_000)}] * 6
        states = torch.stack([r["state"] for _ in range(2) for r in run(pool, spoil, *shared)])
        assert len(states[:, 0].unique()) <= 2
        assert states[:, 1:].unique(dim=0).tolist() == [[1, 100_000, 50_000]]
        assert len(puts) == 2

    def test_a_unit_whose_actor_dies_is_repeated_but_not_for_ever(self, pool, tmp_path):
        def die_once(mark) -> Tensors:
            if not Path(mark).exists():
                Path(mark).touch()
                os._exit(1)
            return {"done": torch.ones(1)}

        marks = [{"mark": str(tmp_path / "died")}, {"mark": str(tmp_path)}]
        assert [r["done"].item() for r in run(pool, die_once, *marks)] == [1, 1]
        with pytest.raises(raydal.JobError, match=r"^test lost its worker 3 times: .*died"):
            run(pool, lambda: os._exit(1), {})

    def test_a_worker_has_the_users_home_and_priority(self, pool):
        def state() -> list[str]:
            return [os.environ["HOME"], str(os.nice(0))]

        assert run(pool, state, {}) == [state()]

    def test_a_units_error_ends_the_job_with_its_cause(self, pool):
        with pytest.raises(
            raydal.JobError, match=r"^test failed: ZeroDivisionError: division by zero$"
        ):
            run(pool, lambda: 1 / 0, {})

    def test_a_request_that_no_node_can_meet_fails_at_once(self):
        with pytest.raises(raydal.InputError, match=r"no node has what one worker needs \(64 CPU"):
            certify(clusters(0), {"threads": 64}, workers=1, device="cpu")

    def test_a_certificate_is_the_same_on_actors_and_the_callers_ray_stays_up(self, ray):
        on_actors, here = (certify(clusters(0), {"diagnostics": True}, workers=n) for n in (2, 0))
        assert (results(on_actors), on_actors.trials) == (results(here), here.trials)
        assert ray.is_initialized()

    @pytest.mark.parametrize("job", [default_tables, every_table_network])
    def test_adapt_is_the_same_on_two_actors_and_after_they_are_killed(self, job):
        killed = []

        def kill_once(stage, done, total):
            if stage.endswith(": members") and 0 < done < total and not killed:
                for process in psutil.Process().children(recursive=True):
                    with contextlib.suppress(psutil.Error):
                        if " ".join(process.cmdline()).startswith("ray::Worker"):
                            process.kill()
                            killed.append(process)

        here = whole_result(job(workers=0))
        assert whole_result(job(workers=2)) == here
        assert whole_result(job(workers=2, progress=kill_once)) == here
        assert killed

    def test_invariant_is_the_same_on_actors(self):
        options = {"seeds": 2, "settings": SMALL_INVARIANT | {"steps": 5}}
        domains = table(*clusters(0)), table(*clusters(1))
        on_actors, here = (raydal.invariant(*domains, workers=n, **options) for n in (1, 0))
        assert (results(on_actors), on_actors.predictions) == (results(here), here.predictions)

    def test_a_benchmark_is_the_same_on_actors(self):
        pairs = {"units": [table(*domain) for domain in rescaled(200)]}
        families = ["logistic", GaussianNB()]
        on_actors, here = (
            [each.model_dump(exclude={"seconds"}) for each in result.results]
            for result in (raydal.benchmark(pairs, family=families, workers=n) for n in (1, 0))
        )
        assert on_actors == here
        assert [each["error"] for each in here] == [None, None]

    def test_pretrained_features_are_the_same_on_actors(self, hub, monkeypatch):
        pair, found = (pictures("a", count=30), pictures("b", 1, size=(40, 30))), []
        for workers in (1, 0):
            monkeypatch.setenv("XDG_CACHE_HOME", str(Path.cwd() / f"cache-{workers}"))
            options = {"features": "test_resnet.r160_in1k", "workers": workers, "seeds": 1}
            found.append(whole_result(adapt(*pair, "standardised", **options)))
        assert found[0] == found[1]

    def test_the_command_joins_a_cluster_and_ships_a_users_mapper(self, ray, tmp_path):
        Path("mine.py").write_text(OWN_MAPPER.format(folder=str(tmp_path)))
        np.savez("data.npz", X=clusters(0, 6000)[0])
        address = ray.get_runtime_context().gcs_address
        command = [Path(sys.executable).with_name("raydal"), "certify", "data.npz", "--json"]
        flags = ["--mapper", "mine:mapper", "--address", address]
        with subprocess.Popen(
            command + flags, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        ) as job:
            output, errors = job.communicate(timeout=300)
        assert json.loads(output or "{}").get("verdict") == "identifiable", errors
        assert all(line.endswith((b"done", b"left")) for line in errors.splitlines())
        marks = {path.name for path in tmp_path.glob("pid-*")}
        assert marks
        assert f"pid-{job.pid}" not in marks


def test_workers_are_placed_on_gpus_where_there_are_any(monkeypatch):
    def gpu() -> Tensors:
        import ray

        return {"ids": torch.tensor([int(i) for i in ray.get_gpu_ids()])}

    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 1}')
    with session(None, 2):
        if not torch.cuda.is_available():
            with Placement().workers_for(threads=1) as workers:
                assert workers.hardware == (2, "cpu", 0), "a GPU that only Ray sees is left alone"
        # From here on it stands for a cluster, whose GPUs the driver cannot see.
        monkeypatch.setattr("raydal.cluster.placement.private_is_running", lambda: False)
        with (
            Placement(light=True).workers_for(threads=1) as workers,
            contextlib.closing(workers.pool()) as pool,
        ):
            assert workers.hardware == (2, "cuda" if torch.cuda.is_available() else "cpu", 0.5)
            assert [r["ids"].tolist() for r in run(pool, gpu, {}, {})] == [[0], [0]]
        result = certify(clusters(0), {"rival": False}, workers=2)
        assert ("gpu-unused" in codes(result)) != torch.cuda.is_available()
        if not torch.cuda.is_available():
            with pytest.raises(raydal.JobError, match="is cuda, but on localhost PyTorch finds no"):
                certify(clusters(0), workers=2, device="cuda")


def test_a_private_ray_gets_the_gpus_that_pytorch_sees(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    with Placement(workers=2).workers_for(threads=1) as workers:
        assert workers.hardware == (2, "cuda", 1)
        assert sys.modules["ray"].cluster_resources()["GPU"] == 2


@pytest.fixture(scope="class")
def two_gpus():
    with session(None, 2, gpus=2):
        yield


class TestLogicalGpus:
    """Actors whose PyTorch is told what to say of their GPUs."""

    @pytest.fixture
    def runner(self, two_gpus, monkeypatch):
        from raydal.cluster import actors, worker

        class Pretending(worker.Worker):
            def __init__(self, *given):
                super().__init__(*given)
                worker.gpu_fault = lambda: os.environ.get("GPU_FAULT")

        monkeypatch.setattr(actors, "Worker", Pretending)
        hardware = Hardware(1, "cuda", 1)
        with contextlib.closing(actors.ActorPool(1, hardware, 1)) as pool:
            yield Runner(pool, hardware, 1)

    def test_a_process_whose_gpu_has_died_gets_no_further_unit(self, runner, tmp_path):
        def spoil(mark) -> bool:
            if not Path(mark).exists():
                Path(mark).touch()
                os.environ["GPU_FAULT"] = "the context is dead"
            if "GPU_FAULT" in os.environ:
                raise RuntimeError("CUDA error: device-side assert triggered")
            return True

        unit = Unit("test", partial(spoil, str(tmp_path / "once"))).attempted()
        assert runner.run([unit] * 3) == [True] * 3

    def test_a_failed_capture_is_repeated_in_a_new_process_without_graphs(self, runner):
        def train() -> bool:
            if current_progress().graphs:
                os.environ["CAPTURING"] = "1"
                raise CaptureFailed("it waits for the device")
            return "CAPTURING" not in os.environ

        def whole_job() -> list[bool]:
            inner = Runner(InProcess("cpu", 1), Hardware(1, "cpu"), 1)
            return inner.run([Unit("test", partial(train))])

        assert runner.run([Unit("runs", partial(whole_job), uses_torch=False)] * 3) == [[True]] * 3
        assert runner.run([Unit("test", partial(train))] * 3) == [True] * 3
        assert "no-graph" in [each.code for each in runner.notices()]


@pytest.mark.gpu
def test_a_gpu_reaches_the_same_conclusions():
    assert certify(clusters(0, 12_000), device="cuda").verdict == "identifiable"
    assert adapt(*shifted(3000), None, device="cuda").accuracy_floor > 0.9
