"""Plant one kind of shift between the halves of real tables, and count what `adapt` calls it.

The tables are the sources in a list of pairs that have enough rows. Their labels are in `label`.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import raydal

FEWEST_ROWS = 2000

Plant = Callable[[pd.DataFrame, np.random.Generator], pd.DataFrame | None]


def _measurement(rows: pd.DataFrame, rng: np.random.Generator) -> str | None:
    numbers = rows.drop(columns="label").select_dtypes("number")
    names = [name for name in numbers if numbers[name].nunique() > 20]
    return str(rng.choice(names)) if names else None


def label(rows: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    """Three in four rows of the commonest class are dropped."""
    return rows[(rows.label != rows.label.mode()[0]) | (rng.uniform(size=len(rows)) < 0.25)]


def covariate(rows: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame | None:
    """A row stays with the square of its rank in a column as its probability."""
    name = _measurement(rows, rng)
    return name and rows[rng.uniform(size=len(rows)) < rows[name].rank(pct=True) ** 2]


def units(rows: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame | None:
    """A column goes from Celsius to Fahrenheit."""
    name = _measurement(rows, rng)
    return name and rows.assign(**{name: 1.8 * rows[name] + 32})


PLANTS: dict[str, Plant] = {
    "none": lambda rows, rng: rows,
    "label": label,
    "covariate": covariate,
    "units": units,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--out")
    flags, pairs = parser.parse_args(), {}
    for source in pd.read_csv(flags.pairs).source.unique():
        rows = pd.read_csv(flags.pairs.parent / source, low_memory=False)
        rows = rows.sample(frac=1, random_state=0, ignore_index=True)
        for kind, plant in PLANTS.items() if len(rows) >= FEWEST_ROWS else ():
            if (target := plant(rows[1::2], np.random.default_rng(0))) is not None:
                pairs[f"{kind}: {source}"] = rows[::2], target
    results = raydal.benchmark(pairs, repeats=flags.repeats, out=flags.out).table.to_pandas()
    planted = results.name.str.split(":").str[0].rename("planted")
    gain = 100 * (results.oracle_accuracy - results.oracle_baseline_accuracy)
    print(pd.crosstab(planted, results["shift"]).assign(gain=gain.groupby(planted).mean().round(2)))


if __name__ == "__main__":
    main()
