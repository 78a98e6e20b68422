"""Tables: the speed of reading, the memory of jobs, refusals past the limits, and free text."""

import argparse
import csv
import gzip
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from scale import write
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import raydal
from raydal.data import limits
from raydal.data.readers import read
from raydal.data.roles import Request

Flags = argparse.Namespace


def _seconds(work: Callable[..., object], *arguments: object) -> float:
    started = time.monotonic()
    work(*arguments)
    return time.monotonic() - started


def _adapt(folder: Path, source: Path, target: Path, *flags: str) -> str:
    """The cost of `raydal adapt` in one process, and its accuracy or its refusal."""
    run = Path(tempfile.mkdtemp(dir=folder))
    command = [sys.executable, "-m", "raydal", "adapt", source, target, "--workers=0", *flags]
    with tempfile.TemporaryFile("w+") as errors:
        started = time.monotonic()
        process = subprocess.Popen([*command, "--out", run], stdout=errors, stderr=errors)
        peak = 0
        while (status := process.poll()) is None:
            # Linux's own high-water mark, which sampling the present size could miss.
            found = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = max([peak, *map(int, found)])
            time.sleep(0.02)
        cost = f"{time.monotonic() - started:.1f} s, {peak * 1024 / 1e9:.2f} GB"
        errors.seek(0)
        ending = errors.read().strip() if status else raydal.load(run).summary["oracle_accuracy"]
    return f"{cost}: {ending if status else f'accuracy {ending:.3f}'}"


def reading(folder: Path, flags: Flags) -> None:
    """A million rows of 100 columns, against pyarrow's own reader. The best of `--repeats`."""
    path = flags.file or folder / f"rows.{flags.format}"
    if not flags.file:
        write(path, 1_000_000, 0)
    plain = pyarrow.csv.read_csv if path.suffix == ".csv" else pyarrow.parquet.read_table
    times = [
        (_seconds(plain, path), _seconds(read, path, "", Request(needs_labels=True), folder))
        for _ in range(flags.repeats)
    ]
    theirs, ours = np.min(times, axis=0)
    print(f"{path.name}: pyarrow {theirs:.1f} s, raydal {ours:.1f} s, {ours / theirs:.2f} times")


def numbers(folder: Path, flags: Flags) -> None:
    """The job on 10,000 rows of 100 columns."""
    source, target = folder / "source.csv", folder / "target.csv"
    write(source, 10_000, 0)
    write(target, 10_000, 1)
    print(_adapt(folder, source, target, *flags.more))


def categories(folder: Path, flags: Flags) -> None:
    """The job on 20,000 rows of 400 categories with 50 values each. Two decide the label."""
    paths = folder / "source.csv", folder / "target.csv"
    values = np.array([f"value{number:02}" for number in range(50)])
    for seed, path in enumerate(paths):
        cells = np.random.default_rng(seed).integers(50, size=(20_000, 400))
        table = {f"c{number}": values[column] for number, column in enumerate(cells.T)}
        labels = (cells[:, 123] + cells[:, 399] >= 50).astype(int)
        pyarrow.csv.write_csv(pa.table(table | {"label": labels}), path)
    print(_adapt(folder, *paths, *flags.more))


def classes(folder: Path, flags: Flags) -> None:
    """The job on 10,000 rows of 32 columns, with 100 classes and with 1,000."""
    for count in (100, 1000):
        paths = [folder / f"{side}-{count}.npz" for side in ("source", "target")]
        centres = 2 * np.random.default_rng(2).normal(size=(count, 32))
        labels = np.arange(10_000) % count
        for seed, path in enumerate(paths):
            noise = np.random.default_rng(seed).normal(size=(len(labels), 32))
            np.savez(path, x=centres[labels] + noise, labels=labels)
        print(f"{count:,} classes: {_adapt(folder, *paths, *flags.more)}", flush=True)


def _padded(path: Path, row: bytes, size: int) -> None:
    """A file of this `size` with real rows at its start only, which takes no room on the disk."""
    path.write_bytes(b"a," * row.count(b",") + b"label\n" + row * ((20 << 20) // len(row)))
    os.truncate(path, size)


def refusals(folder: Path, flags: Flags) -> None:
    """A file just past each limit."""
    wide = b"0.123456789," * 99 + b"1\n"
    _padded(folder / "bytes.csv", wide, limits.LARGEST_TEXT_BYTES + 1)
    _padded(folder / "rows.csv", b"0.5,1\n", 6 * (limits.MOST_ROWS + 1000))
    _padded(folder / "values.csv", b"1," * 99 + b"1\n", 2 * (limits.MOST_VALUES + 1_000_000))
    with gzip.open(folder / "unpacked.csv.gz", "wb") as file:
        file.writelines([b"a,label\n", *[b"0.5,1\n" * 80_000] * 1000])
    names = ",".join(f"x{number}" for number in range(limits.MOST_COLUMNS + 1))
    (folder / "columns.csv").write_text(names + "\n" + ("1," * limits.MOST_COLUMNS + "1\n") * 30)
    rows = np.arange(10 * (limits.MOST_CLASSES + 1))
    classes = {"a": rows / 3, "label": rows % (limits.MOST_CLASSES + 1)}
    pyarrow.csv.write_csv(pa.table(classes), folder / "classes.csv")
    rows = np.arange(2 * (limits.MOST_CATEGORIES + 1))
    shops = {"shop": np.char.add("s", (rows // 2).astype(str)), "label": rows % 2}
    pyarrow.csv.write_csv(pa.table(shops), folder / "categories.csv")
    for path in sorted(folder.iterdir()):
        print(f"{path.name}: {_adapt(folder, path, path)}", flush=True)


def sentences(folder: Path, flags: Flags) -> None:
    """The pairs in `--file`, with the columns text and label, against TF-IDF and a linear model."""
    scores = []
    for pair in csv.DictReader(flags.file.read_text().splitlines()):
        paths = [flags.file.parent / pair[side] for side in ("source", "target")]
        source, target = map(pd.read_csv, paths)
        usual = make_pipeline(TfidfVectorizer(), LogisticRegression()).fit(
            source.text, source.label
        )
        ours = raydal.adapt(*paths, features=flags.features, workers=0)
        scores.append((usual.score(target.text, target.label), ours.oracle_accuracy))
        figures = "TF-IDF {:.3f}, raydal {:.3f}".format(*scores[-1])
        print(f"{pair['name']}: {figures}, floor {ours.accuracy_floor}", flush=True)
    means = map(statistics.fmean, zip(*scores, strict=True))
    print("mean: TF-IDF {:.3f}, raydal {:.3f}".format(*means))


def main() -> None:
    parts = {
        part.__name__: part for part in (reading, numbers, categories, classes, refusals, sentences)
    }
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to raydal adapt.")
    parser.add_argument("part", choices=parts)
    parser.add_argument("--file", type=Path, help="a table to read, or the list of text pairs")
    parser.add_argument("--format", choices=["csv", "parquet"], default="csv")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--features", help="a sentence model")
    flags, flags.more = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        parts[flags.part](Path(folder), flags)


if __name__ == "__main__":
    main()
