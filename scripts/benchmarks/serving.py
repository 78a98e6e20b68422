"""One row through a loaded table model: its time, the process's memory, and how it exits."""

import argparse
import collections
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

import raydal


def serve(run: str, row: str) -> None:
    """In a process of its own, as a service would."""
    model, cells, times = raydal.load(run), json.loads(row), []
    for _ in range(300):
        started = time.perf_counter()
        raydal.predict(model, cells)
        times.append(time.perf_counter() - started)
    megabytes = psutil.Process().memory_info().rss / 1e6
    print(
        f"{len(cells)} columns: {1000 * statistics.median(times):.1f} ms a row, and "
        f"{times[0]:.1f} s for the first; {megabytes:.0f} MB; PyTorch: {'torch' in sys.modules}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("target")
    parser.add_argument("--label", default="label")
    parser.add_argument("--exits", type=int, default=0, help="processes that only load the run")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as run:
        command = ["-m", "raydal", "adapt", flags.source, flags.target, f"--label={flags.label}"]
        subprocess.run([sys.executable, *command, f"--out={run}"], check=True, capture_output=True)
        drawn = raydal.sample(run, flags.target, rows=1).rows.drop_columns(["id", "label"])
        row = json.dumps({name: _number(cell) for name, cell in drawn.to_pylist()[0].items()})
        code = "import serving, sys; serving.serve(*sys.argv[1:])"
        subprocess.run([sys.executable, "-c", code, run, row], cwd=Path(__file__).parent)
        loading = [sys.executable, "-c", "import raydal, sys; raydal.load(sys.argv[1])", run]
        if statuses := collections.Counter(subprocess.call(loading) for _ in range(flags.exits)):
            print("Exit statuses:", dict(statuses))


def _number(cell: str) -> object:
    try:
        return float(cell)
    except (TypeError, ValueError):
        return cell


if __name__ == "__main__":
    main()
