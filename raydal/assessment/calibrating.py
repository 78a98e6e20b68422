"""Which of a log's domains have their labels, and what the others' scores say of each domain.

Nothing is trained. The model's scores are calibrated on the other labelled domains, or on the
earlier ones, which gives the `Case` that `own_domains` forecasts by.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from raydal import stats
from raydal.arrays import normalised
from raydal.assessment.log import Log
from raydal.assessment.partly_labelled import fair_sample
from raydal.cluster.runner import Runner
from raydal.data.domains import Domain, domains_of, next_period
from raydal.data.limits import FEWEST_ROWS
from raydal.errors import InputError
from raydal.evaluate import observing
from raydal.evaluate.coverage import Calibration
from raydal.evaluate.observing import HeldOutRows
from raydal.evaluate.own_domains import Case, Figures, Public, evidence_for
from raydal.metrics import Goal
from raydal.sampling import generator
from raydal.scored import Scored
from raydal.tasks.contract import Task
from raydal.track_record import TrackRecord
from raydal.units import Unit

_REFERENCE_ROWS, _COMPARED_ROWS = 50_000, 5000
_COMPLETE_FROM = 0.97
"""A domain's labels have all arrived if it has this share of those that a domain usually gets."""


def _for_numbers(scores: np.ndarray, truth: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The map from predictions to outputs: the bias and the error of like predictions."""
    bins = np.array_split(
        scores[:, 0].argsort(kind="stable"), int(np.clip(len(truth) // 200, 1, 20))
    )
    places, residuals = [scores[rows, 0].mean() for rows in bins], truth - scores[:, 0]
    biases = [np.median(residuals[rows]) for rows in bins]
    errors = [
        np.sqrt(max(0, np.abs(residuals[rows]).mean() ** 2 - b**2))
        for rows, b in zip(bins, biases, strict=True)
    ]
    plausible = np.array([truth.min(), truth.max()]) + np.ptp(truth) * np.array([-0.5, 0.5])

    def calibrated(new: np.ndarray) -> np.ndarray:
        # A prediction far beyond all labels is taken to be wrong by that much.
        values = (new[:, 0] + np.interp(new[:, 0], places, biases)).clip(*plausible)
        return np.column_stack([values, np.interp(new[:, 0], places, errors), values**2])

    return calibrated


def _for_classes(scores: np.ndarray, truth: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """The map from scores to probabilities: isotonic regression for each class against the rest."""
    from sklearn.isotonic import IsotonicRegression  # slow to import

    maps = [
        IsotonicRegression(out_of_bounds="clip").fit(x, truth == n) for n, x in enumerate(scores.T)
    ]

    def calibrated(new: np.ndarray) -> np.ndarray:
        each = np.column_stack([own.predict(x) for own, x in zip(maps, new.T, strict=True)])
        # One row's worth of doubt keeps a class from being ruled out.
        return normalised(each + 1 / len(truth))

    return calibrated


_CALIBRATIONS = {"classification": _for_classes, "regression": _for_numbers}


class _Observed(NamedTuple):
    figures: dict[str, Figures]
    public: Public
    distance: float


def _observe(
    scores: np.ndarray,
    decisions: np.ndarray,
    truth: np.ndarray | None,
    reference: tuple[np.ndarray, np.ndarray],
    task: Task,
    goal: Goal,
    record: TrackRecord,
) -> _Observed:
    calibrated, few = _CALIBRATIONS[task.name](*reference), slice(_COMPARED_ROWS)
    belief, before = calibrated(scores), calibrated(reference[0][few])
    scored = task.believed(scores, belief)._replace(decisions=decisions)
    distance = max(map(stats.ks_distance, reference[0][few].T, scores[few].T))
    return _Observed(
        figures=observing.all_figures(goal, scored, truth, len(scores)),
        public=observing.by_record(
            task, belief[few], HeldOutRows(before, reference[1][few]), distance, record
        ),
        distance=distance,
    )


class LogDomains:
    """A log's domains in order, by their numbers."""

    def __init__(self, log: Log, seed: int) -> None:
        self._log, self._seed, self.all = log, seed, _domains(log)
        self._periods = sorted({each.period or 0 for each in self.all})
        shares = [log.known[each.rows].mean() for each in self.all]
        usual = np.quantile([each for each in shares if each], 0.75, method="higher")
        self.complete = [n for n, share in enumerate(shares) if share >= _COMPLETE_FROM * usual]
        """Those whose labels have arrived."""
        rows = np.hstack([self.all[n].rows for n in self.complete])
        self._sampled = fair_sample(log, rows, generator(seed, "fair sample"))
        self.thinned = bool(self._sampled[rows].sum() < log.known[rows].sum())
        """Whether labels go mostly to rows with certain scores, and so only some of them count."""
        last = self._periods.index(self.all[self.complete[-1]].period or 0)
        self._lag = max(1, min(len(self._periods) - 1 - last, last // 3))
        """By how many periods the labels are late. Labelled periods are estimated so too."""
        self.shuffled = functools.cache(self._shuffled)
        self._references = functools.cache(self._find_references)
        if not any(map(self._references, range(len(self.all)))):
            raise InputError(
                f"nothing in {log.tables[0].name} can be estimated from {FEWEST_ROWS} other or "
                "earlier rows with labels that differ: add rows, or pass --time or --domain"
            )

    def _shuffled(self, number: int) -> np.ndarray:
        """A domain's rows in random order. Of a complete one, a fair sample with labels."""
        rows = generator(self._seed, "domain", number).permutation(self.all[number].rows)
        return rows[self._sampled[rows]] if number in self.complete else rows

    def _find_references(self, number: int) -> list[int]:
        """The domains whose labels were there to calibrate another."""
        others = [n for n in self.complete if n != number]
        if (period := self.all[number].period) is not None:
            lag = self._lag if number in self.complete else 1
            earlier = {*self._periods[: max(0, self._periods.index(period) + 1 - lag)]}
            others = [n for n in others if self.all[n].period in earlier]
        classes = np.hstack(
            [[], *(self._log.truth[self.shuffled(n)[:_COMPARED_ROWS]] for n in others)]
        )
        return others if len(classes) >= FEWEST_ROWS and np.ptp(classes) else []

    def _reference(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        numbers = self._references(number)
        rows = np.hstack([self.shuffled(n)[: _REFERENCE_ROWS // len(numbers)] for n in numbers])
        rows = generator(self._seed, "reference").permutation(rows)
        return self._log.scores[rows], self._log.truth[rows]

    def cases(self, record: TrackRecord, runner: Runner) -> dict[int, Case]:
        """Each domain that has references, and in which the metric is defined."""
        log, found = self._log, {}
        numbers = [n for n in range(len(self.all)) if self._references(n)]

        def unit(number: int) -> Unit[_Observed]:
            rows = self.shuffled(number)
            truth = log.truth[rows] if number in self.complete else None
            given = log.scores[rows], log.decisions[rows], truth, self._reference(number)
            return Unit(
                "domains",
                partial(_observe, *given, log.task, log.goal, record),
                threadable=True,
                uses_torch=False,
            )

        for number, observed in zip(numbers, runner.run([*map(unit, numbers)]), strict=True):
            (name, rows, period), last = self.all[number], self.all[self._references(number)[-1]]
            horizon = (period or 0) - (last.period or 0)
            if not np.isnan(observed.figures[log.goal.name].expected):
                found[number] = Case(
                    name, len(rows), period=period, horizon=horizon, **observed._asdict()
                )
        return found

    def evidence(self, number: int, cases: Mapping[int, Case]) -> Sequence[Case]:
        """The cases whose misses speak for a domain."""
        large = (n for n in self._references(number) if len(self.shuffled(n)) >= FEWEST_ROWS)
        known = [cases[n] for n in large if n in cases]
        return [
            known[at] for at in evidence_for(self.all[number].period, [c.period for c in known])
        ]

    def reference_values(self, number: int) -> list[float]:
        """The measured metric of each domain that calibrates this one, where it is defined."""
        log = self._log
        values = (log.goal(log.scored(self.shuffled(n))) for n in self._references(number))
        return [value for value in values if not np.isnan(value)]

    def calibration(self, number: int, cases: Mapping[int, Case]) -> Calibration:
        """The rows that calibrate a domain's intervals or sets: its evidence, or its reference."""
        names = {each.name for each in self.evidence(number, cases)}
        samples = []
        for own in [n for n in cases if self.all[n].name in names] or [number]:
            reference, rows = self._reference(own), self.shuffled(own)[:_COMPARED_ROWS]
            scores, truth = (self._log.scores[rows], self._log.truth[rows]) if names else reference
            outputs = _CALIBRATIONS[self._log.task.name](*reference)(scores)
            samples.append(HeldOutRows(self._log.task.shown(outputs, scores), truth))
        if names:
            return Calibration(samples, "own-domains")
        return Calibration(samples, "public-shifts", cases[number].public)

    def belief(self, number: int) -> Scored:
        """A domain's rows, in their order, with calibrated probabilities as their truth."""
        rows = self.all[number].rows
        belief = _CALIBRATIONS[self._log.task.name](*self._reference(number))(
            scores := self._log.scores[rows]
        )
        return self._log.task.believed(scores, belief)._replace(decisions=self._log.decisions[rows])


def _domains(log: Log) -> list[Domain]:
    """The domains of all tables in order. One table without any is split by its having labels."""
    first, *others = log.tables
    found, known = domains_of(first), log.known
    if not (others or first.has_domains):
        parts = {"the rows with labels": known, "the rows without labels": ~known}
        return [Domain(name, np.flatnonzero(mask)) for name, mask in parts.items() if mask.any()]
    following = next_period(found)
    for name, rows, period in (each for table in others for each in domains_of(table)):
        name += " (live)" if any(name == each.name for each in found) else ""
        found.append(Domain(name, rows + len(first), following if period is None else period))
    return sorted(found, key=lambda each: each.period or 0)
