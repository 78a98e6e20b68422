"""How the other metrics' estimates and ranges do on a benchmark's pairs, without training again."""

import argparse
from dataclasses import replace
from pathlib import Path

import pandas as pd

import raydal
from raydal import track_record
from raydal.evaluate.evaluation import evaluate
from raydal.metrics import METRICS, Goal
from raydal.sweeps import replay

OF_CLASSES = [name for name in METRICS if not Goal(name).of_numbers]


def figures(run: replay.Replay, metric: str) -> dict[str, float] | None:
    """The rarest class is the positive one, and a false negative costs five false positives."""
    goal = Goal(metric, int(run.context.source_priors.argmin()), costs=(1, 5))
    if len(run.context.task.classes) > 2 and metric != "cost":
        goal = Goal(metric)
    ensemble = replace(run, context=replace(run.context, goal=goal)).ensemble(track_record.read())
    *others, best = ensemble.candidates
    best = replace(best, class_weights=goal.class_weights(best.probabilities))
    ensemble = ensemble._replace(candidates=[*others, best])
    found = evaluate([ensemble], best.name, best.outputs, run.oracle).evaluation
    if (
        not (found.basis and found.metric_range and found.estimate_range)
        or found.oracle_metric is None
    ):
        return None
    (low, high), (least, most) = found.metric_range, found.estimate_range
    return {
        "error": abs(found.metric_estimate - found.oracle_metric),
        "holds": low <= found.oracle_metric <= high,
        "width": high - low,
        "accuracy holds": least <= found.oracle_accuracy <= most,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", type=Path, nargs="+", help="folders of raydal benchmark")
    rows = []
    for folder in parser.parse_args().benchmarks:
        for result in raydal.load(folder).results:
            first = result.run and not (result.repeat or result.labels)
            if first and (arrays := raydal.load(folder / result.run)._run.weights.get(replay.FILE)):
                run = replay.Replay.from_arrays(arrays)
                found = {metric: figures(run, metric) for metric in OF_CLASSES}
                rows += [{"metric": m, "set": result.data_set, **f} for m, f in found.items() if f]
    by_set = pd.DataFrame(rows).groupby(["metric", "set"]).mean()
    print(by_set.index.levels[1].size, "sets", by_set.groupby("metric").mean().round(3), sep="\n")


if __name__ == "__main__":
    main()
