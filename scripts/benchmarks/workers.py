"""Start-up, two workers against one, and the time that the `paper` jobs would take on more."""

import argparse
import contextlib
import heapq
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import speed
import torch
from contests import contests
from measure import measure

from raydal import machine
from raydal.certification.settings import paper as paper_certify
from raydal.cluster.tensor_units import torch_state
from raydal.families.settings import paper as paper_adapt

JOBS = {
    "adda": "adapt colored-mnist:red colored-mnist:green --family mlp --set group_size=4",
    "certify": "certify mnist --mapper adversarial",
    "domains": "adapt sites.csv --domain site",
    "sweep": "tune sweep.yaml",
}
_DRIVER_SECONDS = 30
"""About what a job on MNIST spends outside its units."""


def start() -> None:
    for words in (["--help"], ["adapt", "--help"], ["adapt", "--wrong"]):
        times = []
        for _ in range(7):
            started = time.monotonic()
            subprocess.run([sys.executable, "-m", "raydal", *words], capture_output=True)
            times.append(time.monotonic() - started)
        print(f"raydal {' '.join(words)}: {statistics.median(times):.2f} s")


def _inputs(folder: Path) -> None:
    """Twelve sites with six classes, and a sweep of eight trials on the digits."""
    rng, site = np.random.default_rng(0), np.arange(12).repeat(3000)
    label = rng.integers(6, size=len(site))
    x = rng.normal(size=(len(site), 80)) + rng.normal(0, 0.3, (6, 80))[label]
    table = pd.DataFrame(x + rng.normal(0, 0.3, (12, 80))[site]).add_prefix("x").round(3)
    table = table.assign(site=site, label=np.where(site < 11, label, np.nan))
    table.to_csv(folder / "sites.csv", index=False)
    sweep = {"job": "adapt", "data": ["digits", "digits"], "family": ["mlp"], "score": "divergence"}
    sweep |= {"settings": {"seeds": 4}, "space": {"mlp.encoder_lr": [1e-4, 3e-4, 1e-3, 3e-3]}}
    sweep["space"] |= {"mlp.batch": [64, 128]}
    (folder / "sweep.yaml").write_text(json.dumps(sweep))


def scaling(*names: str) -> None:
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        _inputs(Path())
        for name in names or JOBS:
            _two_against_one(JOBS[name])


def _two_against_one(job: str) -> None:
    print(f"raydal {job}")
    seconds = []
    for workers in (1, 2):
        with tempfile.TemporaryDirectory() as folder:
            run = measure(*job.split(), "--workers", workers, out=Path(folder), every=60)
            waves = json.loads(Path(folder, "job.json").read_text())["waves"]
        seconds.append(run.seconds)
        units = [[*itertools.chain(*wave["stages"].values())] for wave in waves]
        computing = sum(map(sum, units))
        print(f"  {workers} workers: {run.seconds:.0f} s, with {computing:.0f} s of units")
        if workers == 1 and units:
            print(f"  {_allowed(run.seconds - computing, units)}")
    print(f"  Two are {seconds[0] / seconds[1]:.2f} times as fast as one.", flush=True)


def _wall(outside: float, waves: Sequence[Sequence[float]], workers: int) -> float:
    """Each unit of a wave goes to the first worker that is free."""
    for units in waves:
        free = [0.0] * workers
        for seconds in units:
            heapq.heapreplace(free, free[0] + seconds)
        outside += max(free)
    return outside


def _allowed(outside: float, waves: Sequence[Sequence[float]]) -> str:
    """The serial share is the time `outside` the units, and that of units which run alone."""
    whole = _wall(outside, waves, 1)
    share = (outside + sum(units[0] for units in waves if len(units) == 1)) / whole
    by_share = (f"{1 / (share + (1 - share) / workers):.1f}" for workers in (8, 64))
    by_units = (f"{whole / _wall(outside, waves, workers):.1f}" for workers in (8, 64))
    return (
        f"Serial share {share:.2%}, which allows speed-ups of {' and '.join(by_share)} at 8 and 64 "
        f"workers. The units' number and sizes allow {' and '.join(by_units)}."
    )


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
        walls = (f"{_wall(_DRIVER_SECONDS, waves, workers) / 60:,.0f}" for workers in (1, 8, 64))
        print(f"{name}: {len(waves[0])} units of up to {max(waves[0]) / 60:.1f} minutes")
        print(f"  Minutes on 1, 8 and 64 workers: {', '.join(walls)}")
        print(f"  {_allowed(_DRIVER_SECONDS, waves)}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (start, scaling, projection)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("jobs", nargs="*", help=f"for scaling, some of {', '.join(JOBS)}")
    flags = parser.parse_args()
    parts[flags.part](*flags.jobs)
