"""Start-up, two workers against one, and the time that the `paper` jobs would take on more."""

import argparse
import heapq
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import speed
import torch
from contests import contests
from measure import measure

from raydal import machine
from raydal.certification.settings import paper as paper_certify
from raydal.cluster.tensor_units import torch_state
from raydal.families.settings import paper as paper_adapt

JOBS = (
    "certify mnist --mapper adversarial --whiten once --set adversarial.copies=0",
    "adapt colored-mnist:red colored-mnist:green --family mlp --seeds 24 --set group_size=3",
)
"""Each takes about a minute on two workers."""
_START_SECONDS = 10


def start() -> None:
    for words in (["--help"], ["adapt", "--help"], ["adapt", "--wrong"]):
        times = []
        for _ in range(7):
            started = time.monotonic()
            subprocess.run([sys.executable, "-m", "raydal", *words], capture_output=True)
            times.append(time.monotonic() - started)
        print(f"raydal {' '.join(words)}: {statistics.median(times):.2f} s")


def scaling() -> None:
    for job in JOBS:
        _two_against_one(job)


def busy() -> None:
    """The same, with one core kept busy by another process."""
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
        try:
            _two_against_one(JOBS[1])
        finally:
            other.kill()


def _two_against_one(job: str) -> None:
    print(f"raydal {job}")
    seconds = []
    for workers in (1, 2):
        with tempfile.TemporaryDirectory() as folder:
            run = measure(*job.split(), "--workers", workers, out=Path(folder), every=30)
            record = json.loads(Path(folder, "job.json").read_text())
        computing = sum(each["seconds"] for each in record["workers"]) / workers
        lost = record["waited"] - computing
        seconds.append(run.seconds)
        print(
            f"{workers} workers: {run.seconds:.0f} s. Each computes for {computing:.0f} s. "
            f"Starting actors, scheduling, transfer and idling take {lost:.1f} s, "
            f"{lost / run.seconds:.1%}.",
            flush=True,
        )
    print(f"Two are {seconds[0] / seconds[1]:.2f} times as fast as one.")


def _wall(waves: Sequence[Sequence[float]], workers: int) -> float:
    """Each unit of a wave goes to the first worker that is free."""
    total = _START_SECONDS
    for units in waves:
        free = [0.0] * workers
        for seconds in units:
            heapq.heapreplace(free, free[0] + seconds)
        total += max(free)
    return total


def projection() -> None:
    """At these sizes a CPU's unit is one member."""
    torch.set_flush_denormal(True)
    with machine.limited(1), torch_state(1):
        step = {
            name.partition("/")[0]: speed.seconds(make("cpu").trainers["raydal"], 1, "auto", 2)
            for name, make in contests()
            if name.endswith("/paper")
        }
    adapt, mapper = paper_adapt("", ""), paper_certify(False).adversarial

    def probe(rows: int) -> float:
        # Every tenth step, half the rows pass forwards, at a third of a training row's cost.
        validation = rows / 2 / 10 / 3 / (2 * adapt.divergence.batch)
        return adapt.divergence.steps * step["divergence"] * (1 + validation)

    def members(family: str) -> list[float]:
        return [getattr(adapt, family).steps * step[family] + 2 * probe(6000)] * 16

    womp = adapt.womp.steps * step["womp"]
    jobs = {
        "certify mnist": [[mapper.steps * step["adversarial"] + probe(70_000 // 6)] * 640],
        "adapt, `mlp`": [members("mlp"), [womp]],
        "adapt, three families": [
            members("cnn") + members("orthogonal") + members("mlp"),
            [womp] * 3,
        ],
    }
    for name, waves in jobs.items():
        walls = " | ".join(f"{_wall(waves, workers) / 60:,.0f}" for workers in (1, 8, 64))
        print(f"| {name} | {len(waves[0])} | {max(waves[0]) / 60:.1f} | {walls} |")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (start, scaling, busy, projection)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parts[parser.parse_args().part]()
