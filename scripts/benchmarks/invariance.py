"""`invariant` against no critic, on pairs of tables with 50 target labels."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

import raydal

_LABELS = 50


def compared(source: pd.DataFrame, target: pd.DataFrame, seed: int) -> dict[str, float]:
    """Each model's accuracy on the target's other rows, and the weight that the critic got."""
    shown = np.random.default_rng(seed).permutation(len(target)) < _LABELS
    few = target.assign(label=target.label.astype(str).where(shown))
    domains, figures = [source.assign(label=source.label.astype(str)), few], {}
    for critic in ("none", "class"):
        result = raydal.invariant(domains, critic=critic, seed=seed, settings={"umap": False})
        predicted = result.predictions["label"].to_pandas()[len(source) :].astype(str)
        figures[critic] = (predicted.to_numpy() == target.label.astype(str))[~shown].mean()
    return figures | {"weight": result.critic_weights[0].weight}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path, help="a table of name, source and target")
    parser.add_argument("names", nargs="*", help="of its pairs; all by default")
    parser.add_argument("--seed", type=int, default=0)
    flags = parser.parse_args()
    pairs = pd.read_csv(flags.pairs, index_col="name")
    for name in flags.names or pairs.index:
        files = pairs.loc[name, ["source", "target"]]
        source, target = (pd.read_csv(flags.pairs.parent / f, low_memory=False) for f in files)
        figures = compared(source, target, flags.seed)
        print(name, *(f"{key} {value:.3f}" for key, value in figures.items()), flush=True)


if __name__ == "__main__":
    main()
