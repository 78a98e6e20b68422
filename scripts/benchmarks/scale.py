"""Time and memory of `raydal adapt` and `raydal predict` as the rows grow, on 100 columns."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from measure import measure

_COLUMNS, _CLASSES, _ROWS_A_PART = 100, 10, 10_000


def write(path: Path, rows: int, seed: int) -> None:
    """Ten overlapping Gaussian classes. Any seed but 0 gives the columns other units."""
    centres = np.random.default_rng(0).normal(size=(_CLASSES, _COLUMNS)) * 0.3
    rng = np.random.default_rng(seed + 1)
    scales, offsets = rng.lognormal(0, seed, _COLUMNS), rng.normal(0, seed, _COLUMNS)

    def part() -> pa.Table:
        labels = rng.integers(_CLASSES, size=_ROWS_A_PART)
        x = (centres[labels] + rng.normal(size=(_ROWS_A_PART, _COLUMNS))) * scales + offsets
        return pa.table(
            {f"x{n}": column for n, column in enumerate(x.round(4).T)} | {"label": labels}
        )

    kind = pyarrow.csv.CSVWriter if path.suffix == ".csv" else pyarrow.parquet.ParquetWriter
    with kind(path, part().schema) as writer:
        for _ in range(rows // _ROWS_A_PART):
            writer.write_table(part())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", type=int, default=[10_000, 100_000, 1_000_000])
    parser.add_argument("--format", choices=["csv", "parquet"], default="csv")
    flags = parser.parse_args()
    for rows in flags.rows:
        with tempfile.TemporaryDirectory() as scratch:
            source, target = (Path(scratch, f"{name}.{flags.format}") for name in "st")
            write(source, rows, 0)
            write(target, rows, 1)
            run = measure("adapt", source, target, out=Path(scratch, "run"))
            again = measure("predict", Path(scratch, "run"), target, out=Path(scratch, "p.parquet"))
        floor, accuracy = (run.summary[name] for name in ("accuracy_floor", "oracle_accuracy"))
        print(
            f"{rows:,} rows a domain: adapt {run.cost()}, floor {floor:.3f}, accuracy "
            f"{accuracy:.3f}; predict {again.cost()}",
            flush=True,
        )


if __name__ == "__main__":
    main()
