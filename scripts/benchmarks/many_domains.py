"""The time of `adapt --domain` and of `assess --time` on large planted tables."""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

DOMAINS, PERIODS, COLUMNS = 12, 24, 20


def sites(rows: int) -> pd.DataFrame:
    """Each site has offsets of its own, and the last has no labels."""
    rng, site = np.random.default_rng(0), np.arange(DOMAINS).repeat(rows)
    x = rng.normal(size=(len(site), COLUMNS))
    label = np.digitize(x[:, 0] + x[:, 1] * x[:, 2] + rng.normal(0, 0.5, len(x)), [-0.6, 0.6])
    table = pd.DataFrame(x + rng.normal(size=(DOMAINS, COLUMNS))[site]).add_prefix("x").round(4)
    return table.assign(site=site, label=np.where(site < DOMAINS - 1, label, np.nan))


def log(rows: int) -> pd.DataFrame:
    """Scores with ids, dates and ten columns. The last two months have no labels."""
    rng, days = np.random.default_rng(0), pd.date_range("2023-01-01", "2024-12-31")
    table = pd.DataFrame(rng.normal(size=(rows, 10))).add_prefix("x").round(4)
    table["date"], table["p"] = np.sort(rng.choice(days, rows)), 1 / (1 + np.exp(3 - 2 * table.x0))
    table["label"] = (rng.random(rows) < table.p).astype(float).where(table.date < "2024-11")
    return table.rename_axis("id").reset_index()


def timed(table: pd.DataFrame, job: str, *flags: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder, "table.csv"), index=False)
        command = [sys.executable, "-m", "raydal", job, path, *flags, "--out", Path(folder, "run")]
        started = time.monotonic()
        subprocess.run(command, check=True, capture_output=True)
    return f"{time.monotonic() - started:.0f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[2500, 25_000], help="of each site")
    flags = parser.parse_args()
    by_month = "--score", "p", "--time", "date", "--every", "month", "--metric", "auc"
    seconds = timed(log(1_000_000), "assess", *by_month)
    memory = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
    print(f"assess, a million rows in {PERIODS} periods: {seconds}, {memory:.2f} GB")
    for rows in flags.rows:
        print(
            f"adapt, {DOMAINS} sites of {rows:,} rows: "
            f"{timed(sites(rows), 'adapt', '--domain', 'site')}"
        )


if __name__ == "__main__":
    main()
