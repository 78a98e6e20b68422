"""Fit the track record to finished benchmarks, and score it with each data set left out in turn.

Nothing is trained: a benchmark's runs hold their evidence and their members' predictions. So after
a change to the mixture, the checks or the signals, this script shows its effect within a minute.
"""

import argparse
from collections.abc import Sequence
from pathlib import Path

import rich
import rich.table
from cases import Case, read_cases
from regressions import fit

from raydal.reports.benchmark import data_sets, families
from raydal.reports.wording import Table
from raydal.track_record import TrackRecord


def left_out_records(cases: Sequence[Case], apart: Sequence[str]) -> dict[str, TrackRecord]:
    """For each data set, the record that was fitted without it and without those `apart`."""
    return {
        name: fit([each for each in cases if each.data_set not in (name, *apart)])
        for name in dict.fromkeys([*(each.data_set for each in cases), *apart])
    }


def show(table: Table) -> None:
    shown = rich.table.Table(*(table.header or ()), box=None)
    for row in table.rows:
        shown.add_row(*row)
    rich.print(shown, "")


def write(record: TrackRecord, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(record.model_dump_json(indent=2) + "\n")


def main(benchmarks: list[Path], apart: list[str], out: Path | None, left_out: Path | None) -> None:
    cases = [each for folder in benchmarks for each in read_cases(folder)]
    cases = [each for each in cases if each.data_set not in apart]
    record, records = fit(cases), left_out_records(cases, apart)
    results = [each.rescored(records[each.data_set]) for each in cases]
    print(record.model_dump_json(indent=2), "\n\nWith each data set left out of the fit:\n")
    show(data_sets(results))
    show(families(results))
    if out:
        write(record, out)
    if left_out:
        for name, own in records.items():
            write(own, left_out / f"{name}.json")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="+", type=Path, help="folders of raydal benchmark")
    parser.add_argument("--apart", nargs="+", default=[], help="data sets to keep out of every fit")
    parser.add_argument("--out", type=Path, help="where to write the record")
    parser.add_argument(
        "--left-out",
        type=Path,
        help="a folder for each data set's record, for raydal benchmark --set track_record=FOLDER",
    )
    main(**vars(parser.parse_args()))
