"""Write variants of wide pairs whose targets have other class shares, for `raydal benchmark`.

Other class shares move every column's mean, just as a batch effect does, and rescaling is then
wrong. Public wide tables are mostly balanced by design, so a fit to them alone would trust
rescaling too much. Each variant keeps the name of its data set, and so is left out with it.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from raydal.data.roles import Request
from raydal.data.rows import Rows
from raydal.sampling import generator
from raydal.sweeps.pairs import read_pairs

FEWEST_COLUMNS, PAIRS_A_SET = 50, 3
CONCENTRATION, LEAST_KEPT = 0.4, 0.02
"""Each class keeps a share of its rows that is drawn from a Dirichlet distribution."""


def skewed(target: Rows, rng: np.random.Generator) -> Rows:
    classes = target.codes(target.classes())
    kept = rng.dirichlet(np.full(classes.max() + 1, CONCENTRATION))
    kept = (kept / kept.max()).clip(min=LEAST_KEPT)
    return target.take(np.flatnonzero(rng.random(len(classes)) < kept[classes]))


def write(rows: Rows, path: Path) -> None:
    columns = {f"x{number}": column for number, column in enumerate(rows.x.T)}
    pyarrow.parquet.write_table(pa.table(columns | {"label": rows.labels}), path)


def is_wide(rows: Rows) -> bool:
    return rows.width >= FEWEST_COLUMNS and set(rows.kinds) == {"number"} and len(rows) >= 200


def main(folder: Path, lists: list[str]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    wide = [pair for pair in read_pairs(lists, Request(), folder).pairs if is_wide(pair.target)]
    listing = [("name", "data_set", "source", "target")]
    for name in dict.fromkeys(pair.data_set for pair in wide):
        own, rng = [pair for pair in wide if pair.data_set == name], generator(0, name)
        for number in rng.permutation(len(own))[:PAIRS_A_SET]:
            files = f"{name}_{number}_source.parquet", f"{name}_{number}_target.parquet"
            write(own[number].source, folder / files[0])
            write(skewed(own[number].target, rng), folder / files[1])
            listing.append((f"{own[number].name}, skewed", name, *files))
    with (folder / "pairs.csv").open("w", newline="") as file:
        csv.writer(file).writerows(listing)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where to write the tables and pairs.csv")
    parser.add_argument("lists", nargs="+", help="lists of pairs, as raydal benchmark takes them")
    main(**vars(parser.parse_args()))
