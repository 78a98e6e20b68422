"""The `align` job: fit a map between two spaces of vectors, test it, and decide its verdict.

With pairs, each method is cross-validated on them, and the best is fitted to all. Without pairs,
one map is fitted to all rows, and compared with maps that are found independently.
"""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, NamedTuple

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Generator, Tensor

from raydal.alignment import methods as alignment
from raydal.alignment.inputs import check_vectors
from raydal.alignment.mapping import space_arrays
from raydal.alignment.methods import Affine
from raydal.alignment.summary import AlignSummary, AlignVerdict, Method, MethodFigures
from raydal.certification.growing import Pairs
from raydal.certification.two_sample import NEAR_ALIGNS_AT
from raydal.cluster.job import describe
from raydal.cluster.runner import Runner
from raydal.data.dependence import related_notices, with_related_rows
from raydal.data.rows import Rows
from raydal.errors import InputError
from raydal.features.coding_choice import alone
from raydal.nn.training import stream
from raydal.records import data_notices
from raydal.runs.folder import Run
from raydal.runs.predictor import PredictorRecord, Reading
from raydal.sampling import assign_folds, derive
from raydal.settings import SplittingSettings
from raydal.stats import interval
from raydal.units import Unit

_MOST_COLUMNS = 4096
_FITS: dict[Method, Callable[[Tensor, Tensor, Pairs, Generator], Affine]] = {
    "procrustes": alignment.procrustes,
    "least-squares": alignment.least_squares,
    "grown": alignment.grown,
}
_FOLDS, _MOST_TESTED = 3, 700
"""Fewer folds than usual, since each grows a map on all rows, and the most test pairs in a fold."""
_AMPLE_PAIRS_A_DIM = 8
"""With this many pairs for each dimension, unpaired rows have nothing to add."""
_STRETCHES, _STRETCH_MUST_GAIN = (1.0, 1.5, 2.0), 0.05
"""Factors by which mapped rows may be moved away from B's mean, and the gain in `found_first` that
justifies a larger one. Rows near the mean are hubs: the nearest neighbours of too many others."""
_MAJORITY, _NEARLY_ALL, _SMALL_ERROR = 0.5, 0.9, 0.25
"""The verdict's limits with pairs: two on the share of counterparts found, and one on the error."""
_FEWEST_UNPAIRED_ROWS = 100
_SAME_MAP_FROM = 0.9
"""Without pairs: the `agreement` from which two maps count as the same."""
_PAIRS_FOR_WIDE_ROWS = 100


class AlignSettings(SplittingSettings):
    rows: Annotated[int, Field(ge=100)] = 40_000
    """The limit on the rows of each space that are used. Paired rows are used in addition."""
    restarts: PositiveInt = 128
    """The number of restarts of the search by third moments."""


class Outcome(NamedTuple):
    """The fields of `AlignSummary` that depend on the fitted map."""

    verdict: AlignVerdict
    reason: str
    pairs_needed: int | None
    method: Method
    found_first: float | None = None
    found_first_interval: tuple[float, float] | None = None
    methods: Sequence[MethodFigures] = ()
    separation: float | None = None
    agreement: float | None = None
    uncovered: float | None = None


PRESETS = dict.fromkeys(["quick", "paper"], AlignSettings)


class AlignJob:
    """Align `a` with `b`. `pairs` is None, or the (pairs, 2) numbers of rows that are one item."""

    def __init__(self, a: Rows, b: Rows, pairs: np.ndarray | None, settings: AlignSettings) -> None:
        for domain in (a, b):
            _check(domain, paired=pairs is not None)
        (a,), (coding,), self.columns, _ = alone(a)
        self.reading = Reading(layout=a.layout, coding=coding)
        self.notices = data_notices(a.notes, b.notes)
        digest = None if pairs is None else hashlib.sha256(pairs.tobytes()).hexdigest()
        self.record = describe("align", settings, (a, False), (b, False), pairs=digest)
        if settings.check_order:
            # The spaces differ, so neither says anything about the other's rows.
            (a,), (b,) = (with_related_rows([each]) for each in (a, b))
            self.notices += related_notices([a, b], takes_group=False)
        self.domains, self.pairs, self.settings = (coding(a), b), pairs, settings

    def run(self, runner: Runner) -> Run:
        """Fit and test the map, and return it in the data's own units with its summary."""
        (a, paired_a, scale_a, rows_a), (b, paired_b, scale_b, rows_b) = map(self._sample, range(2))
        if self.pairs is None:
            halves = _halves(self.domains[0], rows_a, a), _halves(self.domains[1], rows_b, b)
            found, outcome = _align_without_pairs(a, b, halves, self.settings, runner)
        else:
            pairs, folds = Pairs(paired_a, paired_b), self._pair_folds(self.pairs)
            found, outcome = _align_with_pairs(a, b, pairs, folds, self.settings, runner)
        summary = AlignSummary(
            source=self.domains[0].name,
            target=self.domains[1].name,
            widths=(a.shape[1], b.shape[1]),
            rows=(len(a), len(b)),
            pairs=len(paired_a),
            **outcome._asdict(),
            columns=self.columns,
            warnings=self.notices,
        )
        mean, matrix, offset = (each.double().contiguous().numpy() for each in found)
        arrays = {
            "mean": mean * scale_a,
            "matrix": matrix * scale_b / scale_a,
            "offset": offset * scale_b,
            **space_arrays(a.double().numpy() * scale_a),
        }
        predictor = PredictorRecord(classes=[], shape=a.shape[1:], reading=self.reading, parts=[])
        return Run(summary, self.record, weights={"map": arrays}, predictor=predictor)

    def _pair_folds(self, pairs: np.ndarray) -> Tensor:
        """Each pair's fold. Pairs of related rows share one, if there are groups for every fold."""
        seed = derive(self.settings.seed, "folds")
        order = torch.randperm(len(pairs), generator=stream(seed))
        for side, domain in enumerate(self.domains):
            if domain.groups is None:
                continue
            groups = domain.independent_units()[pairs[order.numpy(), side]]
            if len(np.unique(groups)) >= _FOLDS:
                return torch.from_numpy(assign_folds(groups, _FOLDS))[order.argsort()]
        return torch.from_numpy(assign_folds(np.arange(len(pairs)), _FOLDS))[order]

    def _sample(self, side: int) -> tuple[Tensor, Tensor, float, np.ndarray]:
        """Shuffle, subsample and rescale the rows of one space: 0 for A, or 1 for B.

        Returns the sample, the positions in it of the paired rows, the scale that it was
        divided by, and the numbers of its rows.
        """
        x = self.domains[side].x
        known = np.zeros(0, np.int64) if self.pairs is None else self.pairs[:, side]
        order = torch.randperm(len(x), generator=stream(derive(self.settings.seed, "rows", side)))
        kept = np.isin(rows := order.numpy(), known) | (np.arange(len(x)) < self.settings.rows)
        positions = np.empty(len(x), np.int64)
        positions[rows[kept]] = np.arange(kept.sum())
        sample = torch.from_numpy(x[rows[kept]]).double()
        scale = float(sample.var(0).mean().sqrt()) or 1.0
        return (sample / scale).float(), torch.from_numpy(positions[known]), scale, rows[kept]


def _halves(domain: Rows, rows: np.ndarray, sample: Tensor) -> tuple[Tensor, ...]:
    """Cut the `sample` of these `rows` in two, between its groups unless they are too unequal."""
    if domain.groups is not None:
        first = torch.from_numpy(assign_folds(domain.independent_units()[rows], 2) == 0)
        if abs(first.double().mean() - 1 / 2) < 1 / 4:
            return sample[first], sample[~first]
    return sample.chunk(2)


def _check(domain: Rows, *, paired: bool) -> None:
    """Refuse a space that is too wide, too small or constant."""
    check_vectors(domain)
    if domain.width > _MOST_COLUMNS:
        raise InputError(
            f"{domain.name} has {domain.width:,} columns, and align takes up to "
            f"{_MOST_COLUMNS:,}: reduce them first, as by PCA"
        )
    if not paired and len(domain) < _FEWEST_UNPAIRED_ROWS:
        raise InputError(
            f"{domain.name} has {len(domain)} rows, and without --pairs align needs "
            f"{_FEWEST_UNPAIRED_ROWS} at the least: add rows or pairs"
        )
    if (domain.x == domain.x[0]).all():
        raise InputError(f"all rows of {domain.name} are the same: check how it was saved")


def _align_with_pairs(
    a: Tensor, b: Tensor, pairs: Pairs, folds: Tensor, settings: AlignSettings, runner: Runner
) -> tuple[Affine, Outcome]:
    """Cross-validate each method on the pairs, and fit the best one to all of them."""
    count, width = len(pairs.a), min(a.shape[1], b.shape[1])

    def fit(method: Method, without: int) -> Unit[Affine]:
        generator = stream(derive(settings.seed, method, without))
        known = pairs.take(folds != without)
        call = (
            partial(alignment.unpaired, a, b, settings.restarts, False, generator)
            if method == "unpaired"
            else partial(_FITS[method], a, b, known, generator)
        )
        return Unit(f"fitting: {method}", call, threadable=True)

    methods: list[Method] = [m for m in _FITS if m != "grown" or count < _AMPLE_PAIRS_A_DIM * width]
    fitted = {m: runner.defer([fit(m, fold) for fold in range(_FOLDS)]) for m in methods}
    without_pairs = (
        {"unpaired": runner.defer([fit("unpaired", _FOLDS)])} if count < 2 * width else {}
    )
    tests = [pairs.take(folds == fold).take(slice(_MOST_TESTED)) for fold in range(_FOLDS)]
    figures = [_figures(method, maps(), a, b, tests) for method, maps in fitted.items()]
    figures += [
        _figures("unpaired", maps() * _FOLDS, a, b, tests) for maps in without_pairs.values()
    ]

    best = max(figures, key=lambda each: (each.found_first + each.found_near, -each.error))
    (found,) = (
        without_pairs[best.method]()
        if best.method in without_pairs
        else runner.run([fit(best.method, _FOLDS)])
    )
    tested = sum(len(each.a) for each in tests)
    outcome, span = _paired_verdict(best, count, width, len(b)), interval(best.found_first, tested)
    uncovered = alignment.uncovered(a, b, pairs.a, found)
    if uncovered and outcome.verdict != "failed":
        reason = (
            f"The pairs test the map only on rows like themselves, and {uncovered:.0%} of the rows "
            f"are unlike any of them. Try again with about {count:,} pairs that are chosen at "
            "random from all rows."
        )
        outcome = Outcome("ambiguous", reason, count, best.method)
    return found.stretched(best.stretch), outcome._replace(
        found_first=best.found_first,
        found_first_interval=None if uncovered else span,
        methods=figures,
        uncovered=uncovered,
    )


def _figures(
    method: Method, maps: list[Affine], a: Tensor, b: Tensor, tests: list[Pairs]
) -> MethodFigures:
    """Score each fold's map on that fold's `tests`, at the smallest stretch that does as well."""
    counterparts, spread = torch.cat([each.b for each in tests]), b.var(0, correction=0).sum()

    def measured(stretch: float) -> MethodFigures:
        each = zip(maps, tests, strict=True)
        mapped = torch.cat([found.stretched(stretch)(a[test.a]) for found, test in each])
        ranks = alignment.ranks(mapped, b, counterparts)
        return MethodFigures(
            method=method,
            stretch=stretch,
            found_first=float((ranks == 0).double().mean()),
            found_near=float((ranks <= len(b) // 100).double().mean()),
            error=float(((mapped - b[counterparts]).square().sum(1).mean() / spread).sqrt()),
        )

    tried = [measured(stretch) for stretch in _STRETCHES]
    most = max(each.found_first for each in tried)
    return next(each for each in tried if each.found_first > most - _STRETCH_MUST_GAIN)


def _paired_verdict(best: MethodFigures, count: int, width: int, rows: int) -> Outcome:
    """Judge the best method, which had `count` pairs and `rows` rows of B to search among."""
    first = (
        f"For {best.found_first:.0%} of the held-out pairs, the true counterpart is the nearest of "
        f"{rows:,} rows, and for {best.found_near:.0%} it is in the nearest 1%."
    )
    if best.found_first >= _MAJORITY or (
        best.found_near >= _NEARLY_ALL and best.error <= _SMALL_ERROR
    ):
        return Outcome("aligned", first, None, best.method)
    needed = min(max(4 * count, min(100, 3 * width)), _AMPLE_PAIRS_A_DIM * width)
    more = needed if needed > count else None
    advice = (
        f"Try again with about {more:,} pairs."
        if more
        else "More pairs will not help a linear map."
    )
    if best.found_near >= _MAJORITY:
        return Outcome("approximate", f"{first} {advice}", more, best.method)
    check = "Check that each pair is one item, and that row numbers count from 0."
    return Outcome("failed", f"{first} {check} {advice}", more, best.method)


def _align_without_pairs(
    a: Tensor,
    b: Tensor,
    halves: Sequence[Sequence[Tensor]],
    settings: AlignSettings,
    runner: Runner,
) -> tuple[Affine, Outcome]:
    """Fit a map to the shuffled rows, and compare it with three that are found independently.

    One of those starts from the second best optimum, and the others each use one of the
    `halves` of both spaces.
    """
    smaller = [(x, y, False) for x, y in zip(*halves, strict=True)]
    calls = [
        partial(
            alignment.unpaired, x, y, settings.restarts, second, stream(derive(settings.seed, n))
        )
        for n, (x, y, second) in enumerate([(a, b, False), (a, b, True), *smaller])
    ]
    best, *others = runner.run([Unit("fitting", call, threadable=True) for call in calls])
    separation, *theirs = (alignment.separation(each(a), b) for each in (best, *others))
    fitting = [each for each, found in zip(others, theirs, strict=True) if found <= NEAR_ALIGNS_AT]
    agreement = min((alignment.agreement(best, each, a) for each in fitting), default=None)

    if alignment.nearness(best(a), b) < alignment.SAME_ITEMS_BELOW:
        reason = "The two hold the same items: most mapped rows land right on a row of the other."
        return best, Outcome("aligned", reason, None, "unpaired", separation=separation)
    outcome = _unpaired_verdict(separation, agreement, min(a.shape[1], b.shape[1]))
    return best, outcome._replace(separation=separation, agreement=agreement)


def _unpaired_verdict(separation: float, agreement: float | None, width: int) -> Outcome:
    """Aligned if the mapped rows mix with B's, and all maps that fit as well agree."""
    needed = min(_PAIRS_FOR_WIDE_ROWS, 10 + 2 * width)
    bring = f"List about {needed} items that are in both spaces, and pass them as --pairs."
    if separation > NEAR_ALIGNS_AT:
        reason = (
            "No map was found that makes the two sets of rows look alike: a mapped row can be told "
            f"from the others {separation:.0%} of the time. That is usual for two different "
            f"models. {bring}"
        )
        return Outcome("failed", reason, needed, "unpaired")
    if agreement is None:
        reason = f"A map fits, but the rows are too few to show that no other does. {bring}"
        return Outcome("ambiguous", reason, needed, "unpaired")
    if agreement < _SAME_MAP_FROM:
        reason = (
            f"Several maps fit, and they send {1 - agreement:.0%} of the rows to different places. "
            + bring
        )
        return Outcome("ambiguous", reason, needed, "unpaired")
    reason = (
        "The mapped rows look like those of the second space, and independent searches found the "
        "same map."
    )
    return Outcome("aligned", reason, None, "unpaired")
