"""Regression and its intervals, beside boosted trees and MAPIE's split conformal intervals.

    pip install mapie
    python scripts/benchmarks/intervals.py TARGETS.csv [PAIRS.csv ...] --out FOLDER

Each list is one that `raydal benchmark` takes, and gets a table. MAPIE's model is scikit-learn's
boosted trees, trained on four fifths of the source and calibrated on the rest. With --no-shift,
each data set's first source is split at random into a source and a target instead.
"""

import argparse
import collections
from dataclasses import replace
from pathlib import Path

import numpy as np
from mapie.regression import SplitConformalRegressor
from sklearn.ensemble import HistGradientBoostingRegressor

import raydal
from raydal import machine
from raydal.adaptation.domains.splits import from_the_past
from raydal.adaptation.job import AdaptJob
from raydal.adaptation.preparation import prepare
from raydal.adaptation.summary import AdaptSummary
from raydal.cluster.execution import Hardware
from raydal.cluster.local import InProcess
from raydal.cluster.runner import Runner
from raydal.data.roles import Request
from raydal.data.rows import Rows
from raydal.families.settings import PRESETS
from raydal.sweeps.pairs import Pair, read_pairs
from raydal.sweeps.totals import error_totals, grouped

LABELS, LEVEL = 50, 0.9
SETTINGS = PRESETS["quick"]("", "")
Figures = dict[str, list[dict[str, float]]]
"""Each data set's figures, for each of its pairs."""


def split_conformal(source: Rows, target: Rows) -> tuple[float, float]:
    """The coverage and the mean width of MAPIE's intervals."""
    problem, rows, *_ = prepare(from_the_past(source, target), target, SETTINGS)
    x, y, cut = problem.source.x, problem.labels, len(problem.labels) * 4 // 5
    model = HistGradientBoostingRegressor(random_state=0).fit(x[:cut], y[:cut])
    conformal = SplitConformalRegressor(model, confidence_level=LEVEL).conformalize(
        x[cut:], y[cut:]
    )
    low, high = conformal.predict_interval(problem.target.x)[1][:, :, 0].T
    truth = np.asarray(target.labels)[rows]
    return float(((low <= truth) & (truth <= high)).mean()), float((high - low).mean())


def beside_mapie(source: Rows, target: Rows, coverage: float, width: float) -> dict[str, float]:
    theirs = split_conformal(source, target)
    return {"coverage": coverage, "MAPIE's": theirs[0], "width": width, "of MAPIE": theirs[1]}


def shifted(listing: Path, pairs: list[Pair], out: Path, workers: int | None) -> Figures:
    results = raydal.benchmark(
        listing, task="regression", labels=LABELS, out=out, workers=workers
    ).results
    runs, found = {(r.name, r.labels): r for r in results}, collections.defaultdict(list)
    by_set = grouped([each for each in results if not each.labels], lambda each: each.data_set)
    for pair in pairs:
        run, labelled = runs[pair.name, 0], runs[pair.name, LABELS]
        totals = error_totals(by_set[pair.data_set])
        figures = beside_mapie(pair.source, pair.target, run.oracle_coverage, run.mean_size)
        found[pair.data_set].append(
            {"error": totals.ratio.value}
            | figures
            | {"estimate's error": totals.error.value, "range holds": totals.held.value}
            | {f"with {LABELS} labels": labelled.oracle_error / run.oracle_error}
            | {"their coverage": labelled.oracle_coverage}
        )
    return found


def unshifted(pairs: list[Pair]) -> Figures:
    found = {}
    for name, pair in {each.data_set: each for each in pairs[::-1]}.items():
        rows = replace(pair.source, domains=None, periods=None)
        parts = np.split(np.random.default_rng(0).permutation(len(rows)), [len(rows) * 2 // 3])
        source, target = map(rows.take, parts)
        runner = Runner(InProcess("cpu", 1), Hardware(1, "cpu"), 1)
        summary = AdaptJob(source, target, SETTINGS).run(runner).summary
        assert isinstance(summary, AdaptSummary) and summary.coverage
        own = summary.coverage
        found[name] = [beside_mapie(source, target, own.oracle_reached, own.mean_size)]
    return found


def show(title: str, found: Figures) -> None:
    """A row for each data set, and their mean. A width is a multiple of MAPIE's."""
    rows = {}
    for name, figures in found.items():
        means = {key: np.mean([each[key] for each in figures]) for key in figures[0]}
        rows[name] = means | {"width": means["width"] / means.pop("of MAPIE")}
    keys = [key for key in next(iter(rows.values())) if key != "of MAPIE"]
    rows["mean"] = {key: np.mean([each[key] for each in rows.values()]) for key in keys}
    print(f"\n{title:<24}" + "".join(f"  {key:>8}" for key in keys))
    for name, means in rows.items():
        print(f"{name:<24}" + "".join(f"  {means[key]:>{max(8, len(key))}.3f}" for key in keys))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lists", nargs="+", type=Path)
    parser.add_argument("--out", type=Path, default=Path("intervals"))
    parser.add_argument("--workers", type=int)
    parser.add_argument("--no-shift", action="store_true")
    arguments = parser.parse_args()
    for number, listing in enumerate(arguments.lists):
        pairs = read_pairs(listing, Request(task="regression"), machine.data_folder(None)).pairs
        if arguments.no_shift:
            show(f"{listing.name}, no shift", unshifted(pairs))
        else:
            show(
                listing.name,
                shifted(listing, pairs, arguments.out / str(number), arguments.workers),
            )


if __name__ == "__main__":
    main()
