"""Whole commands beside what they are compared with, in turns, as medians of some rounds."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_PLAIN = """
import sys
import pandas as pd
from raydal.sweeps.baseline import plain_vote

source, target = map(pd.read_csv, sys.argv[1:3])
x = pd.get_dummies(pd.concat([source, target]).drop(columns="label")).astype(float)
x, labels = x.fillna(x.median()).to_numpy(), pd.factorize(source.label)[0]
votes = plain_vote(x[: len(source)], labels, x[len(source) :], labels[:0], 0)
pd.DataFrame(votes).to_csv(f"{sys.argv[-1]}/predictions.csv")
"""
_HERE = Path(__file__).parents[2]


def seconds(checkout: Path, *arguments: object) -> float:
    """Python imports raydal from the `checkout`."""
    with tempfile.TemporaryDirectory() as out:
        started, command = time.monotonic(), [sys.executable, *map(str, arguments), "--out", out]
        subprocess.run(command, cwd=checkout, check=True, capture_output=True)
        return time.monotonic() - started


def in_turns(title: str, ours: tuple, theirs: tuple, rounds: int) -> None:
    times = [(seconds(*ours), seconds(*theirs)) for _ in range(rounds)]
    own, other = map(statistics.median, zip(*times, strict=True))
    ratios = ", ".join(f"{a / b:.2f}" for a, b in times)
    print(f"{title}: {own:.1f} s against {other:.1f} s. Ratios: {ratios}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs=2, type=Path, help="against pandas and the plain vote")
    parser.add_argument("--checkout", type=Path, help="certify and demo, against another raydal")
    parser.add_argument("--rounds", type=int, default=3)
    flags, raydal = parser.parse_args(), ("-m", "raydal")
    if tables := [path.absolute() for path in flags.tables or ()]:
        ours, plain = (_HERE, *raydal, "adapt", *tables), (_HERE, "-c", _PLAIN, *tables)
        in_turns("adapt", ours, plain, flags.rounds)
    for job in ("certify mnist", "demo") if flags.checkout else ():
        ours, theirs = ((each, *raydal, *job.split()) for each in (_HERE, flags.checkout))
        in_turns(job, ours, theirs, flags.rounds)


if __name__ == "__main__":
    main()
