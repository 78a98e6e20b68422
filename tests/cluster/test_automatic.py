"""When a job starts Ray, on a clock that only its units move."""

import contextlib
import itertools
import subprocess
import sys
import tempfile
import threading
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from samples import certify, clusters, population

import raydal
from raydal import machine
from raydal.cluster import execution, local
from raydal.cluster.local import Automatic, InProcess
from raydal.cluster.placement import local_workers
from raydal.cluster.runner import Runner
from raydal.cluster.scratch import scratch_folder
from raydal.data.limits import check_size
from raydal.nn.checkpoints import current_progress
from raydal.units import Unit


@pytest.mark.parametrize(
    ("workers", "count", "steps", "seconds", "here"),
    [
        (2, 4, 100, 0.02, 4),  # 8 s in all
        (2, 8, 100, 0.1, 0),  # 80 s, of which Ray saves 40
        (2, 8, 1, 10, 1),  # the first shows how long they take
        (8, 1, 100, 10, 1),  # one unit is no quicker anywhere else
        (1, 8, 100, 1, 8),
    ],
)
def test_ray_starts_once_it_saves_time(workers, count, steps, seconds, here, monkeypatch):
    clock, started = [0.0], []
    for module in (local, execution):
        monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: clock[0]))

    def work(number) -> list[int]:
        for _ in current_progress().steps(steps):
            clock[0] += seconds
        return [number, len(started)]

    def actors():
        started.append(clock[0])
        return contextlib.nullcontext(InProcess("cpu", 1))

    pool = Automatic(InProcess("cpu", 1), workers, actors)
    runner = Runner(pool, execution.Hardware(workers, "cpu"), 1)
    found = runner.run([Unit("stage", partial(work, n), steps) for n in range(count)])
    assert found == [[n, n >= here] for n in range(count)]
    assert pool.skipped_ray == (here == count)
    assert all(when <= max(1, seconds) for when in started)


def nothing() -> None:
    pass


def test_many_short_stages_add_up_to_a_start_of_ray(monkeypatch):
    clock = itertools.count()
    monkeypatch.setattr(execution, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    pool = Automatic(InProcess("cpu", 1), 2, lambda: contextlib.nullcontext(InProcess("cpu", 1)))
    runner, skipped = Runner(pool, execution.Hardware(2, "cpu"), 1), []
    for _ in range(8):
        runner.run([Unit("a second each", partial(nothing))] * 8)
        skipped.append(pool.skipped_ray)
    assert skipped == [True] * 5 + [False] * 3


def test_an_error_in_one_thread_stops_the_unit_in_another():
    running, ended = threading.Event(), []

    def long() -> None:
        running.set()
        for _ in current_progress().steps(6000):
            time.sleep(0.01)
        ended.append(True)

    calls = partial(long), partial(lambda: running.wait() / 0)
    runner = Runner(InProcess("cpu", 1, at_once=2), execution.Hardware(1, "cpu"), 1)
    with pytest.raises(raydal.JobError, match="ZeroDivisionError"):
        runner.run([Unit("stage", call, threadable=True) for call in calls])
    assert not ended


WITHOUT = """
import sys
from raydal.cli.main import main
from raydal.cluster import local

# Whether a job is too short for Ray must not depend on how busy this machine is.
local.RAY_SECONDS = float("inf")
assert main(sys.argv[2:]) == 0
assert not set(sys.argv[1].split()) & set(sys.modules)
"""


@pytest.mark.parametrize(
    ("libraries", "command"),
    [
        ("ray", "certify digits --device=cpu --restarts=8 --set=rival=false --set=diagnostics=no"),
        ("ray torch", "adapt 0.csv 1.csv"),
    ],
)
@pytest.mark.slow
def test_a_job_that_is_too_short_for_ray_never_imports_it_and_says_so(libraries, command):
    for seed in (0, 1):
        population(seed, 200).to_csv(f"{seed}.csv", index=False)
    printed = subprocess.check_output([sys.executable, "-c", WITHOUT, libraries, *command.split()])
    assert b"without Ray" in printed


@pytest.mark.slow
def test_a_job_that_moves_to_ray_midway_has_the_same_result(monkeypatch):
    monkeypatch.setattr(local, "RAY_SECONDS", -1e9)
    moved, stayed = (certify(clusters(0), workers=n, device="cpu") for n in (None, 0))
    assert (moved.trials, moved._run.record.skipped_ray) == (stayed.trials, False)


CONTROL_GROUPS = {
    "0::/slurm/job/task": {
        "slurm/job/task/memory.max": "max",
        "slurm/job/task/cpu.max": "max 100000",
        "slurm/job/memory.max": 5 << 30,
        "slurm/job/cpu.max": "250000 100000",
        "slurm/memory.max": 9 << 30,
        "other/memory.max": 1 << 30,
    },
    "4:memory:/job/task\n1:cpu,cpuacct:/not/mounted": {
        "memory/job/memory.limit_in_bytes": 5 << 30,
        "memory/memory.limit_in_bytes": 1 << 62,
        "cpu,cpuacct/cpu.cfs_quota_us": 300000,
        "cpu,cpuacct/cpu.cfs_period_us": 100000,
    },
}


@pytest.mark.parametrize("own", CONTROL_GROUPS)
def test_the_limits_of_any_enclosing_group_bound_the_workers_and_the_data(own, monkeypatch):
    for name, content in {"own": own, **CONTROL_GROUPS[own]}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(f"{content}\n")
    monkeypatch.setattr(machine, "_OWN_GROUPS", Path("own"))
    monkeypatch.setattr(machine, "_GROUPS", Path())
    monkeypatch.setattr(machine.os, "sched_getaffinity", lambda pid: range(64))
    monkeypatch.setattr(machine.psutil, "virtual_memory", lambda: SimpleNamespace(total=1 << 40))
    monkeypatch.setattr(machine, "memory", machine.memory.__wrapped__)
    assert machine.cores.__wrapped__() == 3
    monkeypatch.setattr(machine, "cores", lambda: 64)
    assert (local_workers(1), local_workers(32), local_workers(100)) == (3, 2, 1)
    with pytest.raises(raydal.InputError, match="needs 8 GB, and this machine has 5 GB"):
        check_size("the data", (10**6, 1000))


def test_only_a_folder_that_a_killed_driver_left_is_cleared(monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as temp:
        monkeypatch.setattr(tempfile, "tempdir", temp)
        left, others = Path(temp, "rd01234567"), Path(temp, "rdnot_ours")
        for path in (left / "lock", left / "raydal", others / "lock"):
            path.parent.mkdir(exist_ok=True)
            path.touch()
        with scratch_folder() as first, scratch_folder() as second:
            assert set(Path(temp).iterdir()) == {first, second, others}
        assert list(Path(temp).iterdir()) == [others]


@pytest.mark.parametrize(
    ("workers", "count", "pauses"),
    [(2, 5, [2]), (2, 4, []), (4, 6, [0, 1]), (4, 7, []), (4, 2, [])],
)
def test_a_last_round_that_leaves_workers_idle_is_halved(workers, count, pauses):
    begun = []

    def work(number) -> int:
        begun.append(number)
        total = torch.zeros(())
        for step in current_progress().steps(640, total):
            total += step
        return int(total)

    runner = Runner(InProcess("cpu", 1), execution.Hardware(workers, "cpu"), 1)
    found = runner.run([Unit("stage", partial(work, n), 640) for n in range(count)])
    assert found == [639 * 640 // 2] * count
    assert begun == [*range(count), *pauses]
