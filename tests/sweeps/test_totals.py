"""A benchmark's means over data sets, against pandas and SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from raydal.reports import benchmark as report
from raydal.sweeps.summary import BenchmarkSummary, Result
from raydal.sweeps.totals import totals


def result(data_set="set", name="pair", repeat=0, **figures):
    names = {"data_set": data_set, "name": name, "source": "a", "target": "b"}
    return Result(**names, family="default", repeat=repeat, **figures)


@pytest.fixture
def results():
    """Eight sets with 1 to 8 pairs, of which each has 1 to 3 repeats."""
    rng, found = np.random.default_rng(0), []
    for number in range(8):
        for pair in range(number + 1):
            for repeat in range(rng.integers(1, 4)):
                accuracy, estimate = rng.uniform(0.5, 0.9, 2)
                found.append(
                    result(
                        f"set {number}",
                        f"set {number}:{pair}",
                        repeat,
                        oracle_accuracy=accuracy,
                        oracle_baseline_accuracy=accuracy + rng.normal(0, 0.04),
                        accuracy_floor=rng.uniform(0.3, 0.7),
                        accuracy_estimate=estimate,
                        estimate_range=(estimate - rng.uniform(0, 0.2), estimate + 0.1),
                        trust=str(rng.choice(["supported", "doubtful"])),
                    )
                )
    return found


def test_means_and_intervals_are_over_data_sets(results):
    runs = pd.DataFrame(map(dict, results))
    truth, low, high = runs.oracle_accuracy, runs.estimate_range.str[0], runs.estimate_range.str[1]
    figures = pd.DataFrame(
        {
            "accuracy": truth,
            "baseline": runs.oracle_baseline_accuracy,
            "gain": truth - runs.oracle_baseline_accuracy,
            "supported": runs.trust == "supported",
            "slack": truth - runs.accuracy_floor,
            "error": (runs.accuracy_estimate - truth).abs(),
            "held": truth.between(low, high),
            "width": high - low,
        }
    )
    pairs = figures.groupby([runs.data_set, runs.name]).mean()
    sets, found = pairs.groupby("data_set").mean(), totals(results)
    for name, values in sets.items():
        interval = stats.ttest_1samp(values, 0).confidence_interval(0.9)
        assert getattr(found, name).value == pytest.approx(values.mean())
        assert getattr(found, name).interval == pytest.approx(tuple(interval))
    assert found.gain_without_best.value == pytest.approx(sets.gain.nsmallest(5).mean())
    assert found.harmed == ((pairs.gain < -0.03).sum(), 36)
    assert found.worst_loss == pytest.approx(-pairs.gain.min())
    assert found.supported_runs == (figures.supported.sum(), len(runs))
    assert found.held_runs == (figures.held.sum(), len(runs))
    failed = figures.slack < 0
    assert found.floors_failed == (failed.sum(), len(runs))
    assert found.supported_floors_failed == (
        failed[figures.supported].sum(),
        figures.supported.sum(),
    )


def test_failed_runs_and_missing_figures_count_in_no_mean():
    found = totals(
        [
            result("a", oracle_accuracy=0.77, oracle_baseline_accuracy=0.8),
            result("b", oracle_accuracy=0.63),
            result("c", error="it broke"),
        ]
    )
    assert (found.data_sets, found.pairs, found.finished) == (3, 3, (2, 3))
    assert (found.accuracy.value, found.gain.value) == pytest.approx((0.7, -0.03))
    assert (found.gain.interval, found.gain_without_best, found.held) == (None, None, None)
    assert (found.harmed, found.accuracy.interval[1]) == ((0, 1), 1)
    assert totals([]).accuracy is None


def test_with_labels_the_range_is_their_interval():
    ranges = {"estimate_range": (0.1, 0.5), "accuracy_interval": (0.6, 0.8)}
    found = totals([result(labels=50, oracle_accuracy=0.7, **ranges)])
    assert (found.held.value, found.width.value) == pytest.approx((1, 0.2))


def test_the_table_of_totals_needs_only_results(results):
    labelled = [each.model_copy(update={"labels": 50}) for each in results[:1]]
    table, gain = report.families(results + labelled), totals(results).gain
    rows = {name: cells for name, *cells in table.rows}
    assert table.header == ["", "default", "default with 50 labels"]
    assert rows["data sets"] == ["8", "1"]
    expected = "{:+.1f} ({:+.1f} to {:+.1f})".format(*100 * np.array([gain.value, *gain.interval]))
    assert rows["gain"][0] == expected


def test_many_pairs_are_listed_only_on_request(results):
    def headings(results, verbose):
        parts = report.details(BenchmarkSummary(warnings=[], results=results), None, verbose)
        return [part.header[0] for part in parts if not isinstance(part, str)]

    assert headings(results, verbose=False) == ["data set", ""]
    assert headings(results, verbose=True) == ["pair", "data set", ""]
    assert headings(results[:1], verbose=False) == ["pair", ""]
