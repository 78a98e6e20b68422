"""Check raydal on this machine's GPU, in under eight minutes, with neither Ray nor a network.

It runs the GPU's tests, compares a job of each kind with its result on the CPU, and times 128
restarts and 16 seeds against a loop. The status is 1 if any part failed or ran out of time.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path

from gpu_jobs import JOBS, WITHIN

from raydal.nn.devices import gpu_fault

_HERE = Path(__file__).parent
_TIMED = ("moments/", "adversarial/", "mlp/quick", "mlp/paper", "cnn/quick")
_PARTS = {
    "Tests": (100, ["-m", "pytest", "-q", "-m", "gpu", "tests/nn"]),
    "Jobs": (250, [__file__, "--jobs"]),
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
    flags = parser.parse_args()
    if fault := gpu_fault():
        parser.exit(2, f"{fault}, so there is nothing to check\n")
    if flags.jobs:
        sys.exit(not jobs_agree())
    failed = [title for title, part in _PARTS.items() if not passes(title, *part)]
    print(f"\nFailed: {', '.join(failed)}" if failed else "\nAll passed.")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main()
