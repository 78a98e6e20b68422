"""Fit the record for images to a finished benchmark, and test it on each target left out.

The benchmark must have run the default families with a pretrained encoder. All pairs with one
target are left out together, since they share its images.
"""

import argparse
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet

import raydal
from raydal.track_record import Forecast, ImageRecord, ImageSignals, Linear


class Case(NamedTuple):
    name: str
    target: str
    signals: ImageSignals
    accuracy: float


def cases(folder: Path) -> Iterator[Case]:
    for result in raydal.load(folder).results:
        if result.family != "default" or result.labels or not result.run:
            continue
        run = raydal.load(folder / result.run)
        members = {m.name: m.source_accuracy for m in run.models if m.kind == "member"}
        pairs = pyarrow.parquet.read_table(run.folder / "disagreement.parquet").to_pylist()
        apart = [p["share"] for p in pairs if p["model"] == run.predictor and p["other"] in members]
        signals = ImageSignals(
            agreement=1 - statistics.fmean(apart),
            source_accuracy=statistics.fmean(members.values()),
            classes=len(run.classes),
            rows=len(run.predictions),
        )
        yield Case(result.name, result.target, signals, result.oracle_accuracy)


def fit(known: Sequence[Case]) -> ImageRecord:
    """A line by least squares, and the largest miss on each side of it."""
    x, y = np.array(
        [[*map(c.signals.beyond_chance, (c.signals.agreement, c.accuracy))] for c in known]
    ).T
    slope, constant = np.polyfit(x, y, 1).round(3).tolist()
    misses = y - constant - slope * x
    return ImageRecord(
        targets=len({each.target for each in known}),
        pairs=len(known),
        accuracy=Linear(constant=constant, weights={"agreement": slope}),
        below=round(-misses.min(), 3),
        above=round(misses.max(), 3),
    )


def left_out(known: Sequence[Case]) -> list[Forecast]:
    """Each case's forecast by a record that never saw its target."""
    return [
        fit([other for other in known if other.target != each.target]).forecast(each.signals)
        for each in known
    ]


def main() -> None:
    parser = argparse.ArgumentParser("scripts/fit-image-record", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, help="where to write the record of all pairs")
    flags = parser.parse_args()
    known = [*cases(flags.folder)]
    print("| Pair | Accuracy | Estimate | Range | Holds |\n|---|---|---|---|---|")
    for each, (estimate, (low, high), _) in zip(known, left_out(known), strict=True):
        holds = "yes" if low <= each.accuracy <= high else "no"
        figures = f"{each.accuracy:.1%} | {estimate:.1%} | {low:.1%} to {high:.1%}"
        print(f"| {each.name} | {figures} | {holds} |")
    if flags.out:
        flags.out.write_text(fit(known).model_dump_json(indent=2) + "\n")


if __name__ == "__main__":
    main()
