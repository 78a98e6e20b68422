"""Check raydal on this machine's GPU, in under ten minutes, with no network.

It runs the GPU's tests, compares a job of each kind with its result on the CPU, and times 128
restarts and 16 seeds against a loop. Where Ray is installed, it also runs a job on actors. The
status is 1 if any part failed or ran out of time.
"""

import argparse
import importlib.util
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

from gpu_jobs import JOBS, WITHIN, clusters

import raydal
from raydal.nn.devices import gpu_fault

_HERE = Path(__file__).parent
_TIMED = ("moments/", "adversarial/", "mlp/quick", "mlp/paper", "cnn/quick")
_PARTS = {
    "Tests": (100, ["-m", "pytest", "-q", "-m", "gpu", "tests/nn"]),
    "Jobs": (250, [__file__, "--jobs"]),
    "Actors": (90, [__file__, "--actors"]),
    "Speed": (110, [str(_HERE / "speed.py"), *_TIMED, "--rounds=1", "--restart-gain=20"]),
}
"""The most seconds for each, and Python's arguments."""


def jobs_agree() -> bool:
    print("| Job | Figure | CPU | GPU | Agree | Seconds: CPU, GPU |\n" + "|---" * 6 + "|")
    verdicts = []
    for name, job in JOBS.items():
        started, on_cpu, halfway = time.monotonic(), job("cpu", {}), time.monotonic()
        try:
            on_gpu = job("cuda", {})
        except Exception as error:
            print(f"| {name} | failed: {error} |", flush=True)
            verdicts.append(False)
            continue
        seconds = f"{halfway - started:.0f}, {time.monotonic() - halfway:.0f}"
        for figure, value in on_cpu.items():
            verdicts.append(abs(on_gpu[figure] - value) <= WITHIN)
            cells = name, figure, f"{value:.3f}", f"{on_gpu[figure]:.3f}", verdicts[-1], seconds
            print("|", " | ".join(map(str, cells)), "|", flush=True)
    return all(verdicts)


def actors_use_gpus() -> bool:
    if not importlib.util.find_spec("ray"):
        print("Ray is not installed, so no actor was tried.")
        return True
    job = partial(raydal.certify, clusters(0, 9000), device="cuda", settings={"group_size": 32})
    on_actors, here = job(workers=2), job(workers=0)
    for each in (workers := on_actors._run.record.workers):
        print(f"{each.name} on GPU {each.gpu}: {each.units} units, {each.products}")
    print(f"The bound is {on_actors.bound} on actors, and {here.bound} without.")
    return all(each.gpu is not None for each in workers) and on_actors.trials == here.trials


def passes(title: str, seconds: int, arguments: list[str]) -> bool:
    print(f"\n## {title}\n", flush=True)
    try:
        done = subprocess.run([sys.executable, *arguments], cwd=_HERE.parents[1], timeout=seconds)
    except subprocess.TimeoutExpired:
        print(f"Stopped after {seconds} s.")
        return False
    return not done.returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", action="store_true", help="only compare the jobs")
    parser.add_argument("--actors", action="store_true", help="only run a job on Ray's actors")
    flags = parser.parse_args()
    if fault := gpu_fault():
        parser.exit(2, f"{fault}, so there is nothing to check\n")
    if flags.jobs or flags.actors:
        sys.exit(not (jobs_agree() if flags.jobs else actors_use_gpus()))
    failed = [title for title, part in _PARTS.items() if not passes(title, *part)]
    print(f"\nFailed: {', '.join(failed)}" if failed else "\nAll passed.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
