"""Fit the track record of regression to lists of pairs, and test it on each data set left out.

Every pair is adapted once. So is each data set's largest source against a random part of itself,
which shows the record what no shift looks like. Every data set counts alike.
"""

import argparse
import collections
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.optimize

from raydal import machine, track_record
from raydal.adaptation.job import AdaptJob
from raydal.adaptation.summary import AdaptSummary
from raydal.cluster.execution import Hardware
from raydal.cluster.local import InProcess
from raydal.cluster.runner import Runner
from raydal.data.roles import Request
from raydal.data.rows import Rows
from raydal.evaluate.own_domains import LEVEL
from raydal.families.settings import PRESETS
from raydal.sweeps.pairs import read_pairs
from raydal.track_record import Linear, NumberSignals, RegressionRecord

SIGNALS = [*NumberSignals.model_fields]
LEVELS = (np.arange(200) + 0.5) / 200


class Case(NamedTuple):
    """One run, as it would have been without any record."""

    data_set: str
    shifted: bool
    signals: NumberSignals
    rise: float
    """The logarithm of the true error over the expected one."""
    excesses: np.ndarray
    """Quantiles of the logarithm of a row's error over half of its interval."""


def case(data_set: str, shifted: bool, source: Rows, target: Rows) -> Case | None:
    job = AdaptJob(source, target, PRESETS["quick"](source.name, target.name))
    run = job.run(Runner(InProcess("cpu", 1), Hardware(1, "cpu"), 1))
    summary, table = run.summary, run.tables["predictions"]
    assert isinstance(summary, AdaptSummary)
    if not (isinstance(summary.signals, NumberSignals) and summary.metric_estimate):
        return None
    rise, _, widening = track_record.read().numbers.forecast(summary.signals)
    values, high = table["prediction"].to_numpy(), table["high"].to_numpy()
    errors = np.abs(np.asarray(target.labels) - values)
    excesses = np.log(np.nanquantile(widening * errors / (high - values), LEVELS).clip(min=1e-3))
    rise += np.log(np.nanmean(errors) / summary.metric_estimate)
    return Case(data_set, shifted, summary.signals, rise, excesses)


def cases(lists: Sequence[Path]) -> Iterator[Case | None]:
    pairs = read_pairs([*lists], Request(task="regression"), machine.data_folder(None)).pairs
    yield from (case(each.data_set, True, each.source, each.target) for each in pairs)
    largest = {each.data_set: each.source for each in sorted(pairs, key=lambda p: len(p.source))}
    for name, rows in largest.items():
        parts = np.split(np.random.default_rng(0).permutation(len(rows)), [len(rows) * 2 // 3])
        yield case(name, False, rows.take(parts[0]), rows.take(parts[1]))


def weights_of(found: Sequence[Case]) -> np.ndarray:
    counts = collections.Counter(each.data_set for each in found)
    return np.array([1 / counts[each.data_set] / len(counts) for each in found])


def fit(found: Sequence[Case]) -> RegressionRecord:
    x, weights = np.array([[*dict(each.signals).values()] for each in found]), weights_of(found)
    rises, excesses = np.array([c.rise for c in found]), np.array([c.excesses for c in found])

    def line(loss: Callable[[np.ndarray], np.ndarray], least: float = 0) -> Linear:
        """The rising line with the least `loss`. Its constant is 0, or at least `least`."""
        bounds = [(least, 1 if least else 0), *[(0, 10)] * len(SIGNALS)]
        constant, *slopes = scipy.optimize.differential_evolution(
            lambda p: weights @ loss(p[0] + x @ p[1:]), bounds, rng=0, tol=1e-6
        ).x.round(4)
        return Linear(constant=constant, weights=dict(zip(SIGNALS, slopes, strict=True)))

    def pinball(values: np.ndarray) -> np.ndarray:
        over = excesses - values[:, None]
        return np.asarray(np.maximum(LEVEL * over, (LEVEL - 1) * over).mean(1))

    rise = line(lambda values: np.abs(rises - values))
    misses = rises - [rise(**dict(each.signals)) for each in found]
    # The likelihood of a Laplace distribution with that spread.
    spread = line(lambda values: np.log(values) + np.abs(misses) / values, least=0.01)
    sizes = misses / [spread(**dict(each.signals)) for each in found]
    # A new pair counts as one more beyond each end.
    tail = max(0, (1 - LEVEL) / 2 - 1 / len(found))
    ends = [tail, 1 - tail]
    above, below = np.quantile(sizes, ends, weights=weights, method="inverted_cdf").round(3)
    return RegressionRecord(
        data_sets=len({each.data_set for each in found}),
        pairs=sum(each.shifted for each in found),
        rise=rise,
        spread=spread,
        widening=line(pinball),
        below=below,
        above=-above,
    )


def report(found: Sequence[Case]) -> None:
    names = {each.data_set for each in found}
    records = {name: fit([each for each in found if each.data_set != name]) for name in names}

    def figures(each: Case) -> list[float]:
        record = records[each.data_set]
        rise, spread, widening = record.forecast(each.signals)
        miss = each.rise - rise
        holds = -record.above * spread <= miss <= record.below * spread
        covered = [(each.excesses <= np.log(factor)).mean() for factor in (1, widening)]
        return [abs(miss), holds, *covered, widening]

    print("Each data set left out  factor  holds  coverage before, after  widening")
    for title, shifted in (("shifted", True), ("not shifted", False)):
        own = [each for each in found if each.shifted == shifted]
        means = weights_of(own) @ np.array([*map(figures, own)])
        means[0] = np.exp(means[0])
        print(f"{title:<23}" + "{:7.2f}{:7.1%}{:17.1%}{:7.1%}{:10.2f}".format(*means))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lists", nargs="+", type=Path)
    shipped = Path(track_record.__file__).with_name("track_record_regression.json")
    parser.add_argument("--out", type=Path, default=shipped)
    arguments = parser.parse_args()
    found = [*filter(None, cases(arguments.lists))]
    report(found)
    arguments.out.write_text(fit(found).model_dump_json(indent=2) + "\n")


if __name__ == "__main__":
    main()
