"""Align with pairs: each method is cross-validated on them, and the best is fitted to all."""

from collections.abc import Callable
from functools import partial

import torch
from scipy.stats import binomtest
from torch import Generator, Tensor

from raydal.align import methods as alignment
from raydal.align.methods import Affine
from raydal.align.outcome import AlignSettings, Outcome
from raydal.align.summary import Method, MethodFigures
from raydal.certify.growing import Pairs
from raydal.cluster.runner import Runner
from raydal.nn.training import stream
from raydal.sampling import derive
from raydal.units import Unit

_FITS: dict[Method, Callable[[Tensor, Tensor, Pairs, Generator], Affine]] = {
    "procrustes": alignment.procrustes,
    "least-squares": alignment.least_squares,
    "grown": alignment.grown,
}
_FOLDS, _MOST_TESTED = 3, 700
_AMPLE = 8
"""With so many pairs a dimension, unpaired rows have nothing to add."""
_STRETCHES, _STRETCH_MUST_GAIN = (1.0, 1.5, 2.0), 0.05
"""Rows near B's mean are the nearest to too many others. A stretch moves the mapped rows away."""
_MOST, _NEARLY_ALL, _CLOSE = 0.5, 0.9, 0.25


def align(a: Tensor, b: Tensor, pairs: Pairs, settings: AlignSettings, runner: Runner) -> Outcome:
    count, width = len(pairs.a), min(a.shape[1], b.shape[1])
    folds = torch.randperm(count, generator=stream(derive(settings.seed, "folds"))) % _FOLDS

    def fit(method: Method, without: int) -> Unit[Affine]:
        generator = stream(derive(settings.seed, method, without))
        known = Pairs(*(rows[folds != without] for rows in pairs))
        call = (
            partial(alignment.unpaired, a, b, settings.restarts, False, generator)
            if method == "unpaired"
            else partial(_FITS[method], a, b, known, generator)
        )
        return Unit(f"fitting: {method}", call, threadable=True)

    methods: list[Method] = [m for m in _FITS if m != "grown" or count < _AMPLE * width]
    fitted = {m: runner.defer([fit(m, fold) for fold in range(_FOLDS)]) for m in methods}
    whole = {"unpaired": runner.defer([fit("unpaired", _FOLDS)])} if count < 2 * width else {}
    tests = [Pairs(*(rows[folds == f][:_MOST_TESTED] for rows in pairs)) for f in range(_FOLDS)]
    figures = [_figures(method, maps(), a, b, tests) for method, maps in fitted.items()]
    figures += [_figures("unpaired", maps() * _FOLDS, a, b, tests) for maps in whole.values()]

    best = max(figures, key=lambda each: (each.found_first + each.found_near, -each.error))
    (found,) = (
        whole[best.method]() if best.method in whole else runner.run([fit(best.method, _FOLDS)])
    )
    tested = sum(len(each.a) for each in tests)
    interval = binomtest(round(best.found_first * tested), tested).proportion_ci()
    return _judged(best, count, width, len(b))._replace(
        map=found.stretched(best.stretch),
        figures={
            "found_first": best.found_first,
            "found_first_interval": (interval.low, interval.high),
            "methods": figures,
        },
    )


def _figures(
    method: Method, maps: list[Affine], a: Tensor, b: Tensor, tests: list[Pairs]
) -> MethodFigures:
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


def _judged(best: MethodFigures, count: int, width: int, rows: int) -> Outcome:
    first = (
        f"Of held-out pairs, {best.found_first:.0%} find their counterpart first among {rows:,} "
        f"rows, and {best.found_near:.0%} in the nearest 1%."
    )
    if best.found_first >= _MOST or (best.found_near >= _NEARLY_ALL and best.error <= _CLOSE):
        return Outcome("aligned", first, None, best.method)
    needed = min(max(4 * count, min(100, 3 * width)), _AMPLE * width)
    more = needed if needed > count else None
    advice = f"Bring about {more:,} pairs." if more else "More pairs will not help a linear map."
    if best.found_near >= _MOST:
        return Outcome("approximate", f"{first} {advice}", more, best.method)
    check = "Check that each pair is one item, and that row numbers count from 0."
    return Outcome("failed", f"{first} {check} {advice}", more, best.method)
