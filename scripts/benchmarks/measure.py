"""Run a raydal command as a user would, and measure its time and all its processes' memory."""

import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import psutil


class Measured(NamedTuple):
    summary: dict[str, Any]
    seconds: float
    gigabytes: float
    """The peak proportional set size, summed over the driver, Ray and the actors."""

    def cost(self) -> str:
        return f"{self.seconds:.0f} s, {self.gigabytes:.1f} GB"


def _memory(root: psutil.Process) -> int:
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                memory = process.memory_full_info()
                total += getattr(memory, "pss", memory.rss)
    return total


def measure(*arguments: object, out: Path | None = None, every: float = 1) -> Measured:
    """Without `out` the run goes to a fresh folder, so that no unit is reused.

    The memory is read `every` so many seconds, which takes time from the cores.
    """
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile() as output:
        command = [sys.executable, "-m", "raydal", *arguments, "--json", "--out", out or scratch]
        started, peak = time.monotonic(), 0
        process = psutil.Popen(list(map(str, command)), stdout=output)
        while True:
            with contextlib.suppress(psutil.TimeoutExpired):
                if status := process.wait(every):
                    raise SystemExit(status)
                break
            peak = max(peak, _memory(process))
        seconds = time.monotonic() - started
        output.seek(0)
        return Measured(json.load(output), seconds, peak / 1e9)
