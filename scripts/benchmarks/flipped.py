"""Give each target's rows other classes' labels, and see what 50 of them reveal."""

import argparse
from pathlib import Path

import pandas as pd

import raydal


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pairs", type=Path)
    flags, pairs, chance = parser.parse_args(), {}, {}
    for name, *files in pd.read_csv(flags.pairs)[["name", "source", "target"]].to_numpy():
        source, target = (pd.read_csv(flags.pairs.parent / f, low_memory=False) for f in files)
        classes = sorted(target.label.unique())
        others = dict(zip(classes, [*classes[1:], classes[0]], strict=True))
        pairs[name] = (source, target.assign(label=target.label.map(others)))
        chance[name] = 1 / len(classes)
    results = raydal.benchmark(pairs, labels=50).table.to_pandas().query("labels > 0")
    shown = ["oracle_accuracy", "accuracy_floor", "accuracy_interval", "trust"]
    print(results.set_index("name")[shown].assign(chance=chance).round(3).to_string())
    print(results.oracle_accuracy.mean().round(3), results.trust.value_counts().to_dict())


if __name__ == "__main__":
    main()
