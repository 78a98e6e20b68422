"""`certify` where the answer is known: the label bound, series, near-symmetries, rows needed."""

import argparse
import math
from collections import Counter
from typing import Any

import numpy as np
from planted import mirrored_labels, series, skewed_classes

import raydal
from raydal.data.named import NAMED
from raydal.machine import data_folder

_VERDICT_ALONE = {"rival": False, "diagnostics": False}


def _certify(data: object, seed: int, settings: dict[str, Any], **more: Any) -> raydal.Certificate:
    return raydal.certify(data, seed=seed, workers=0, settings=settings, **more)


def labels() -> None:
    for share, runs in ((0.2, 200), (0.0, 20)):
        found = [
            _certify(mirrored_labels(np.random.default_rng(run), 3000, share), run, _VERDICT_ALONE)
            for run in range(runs)
        ]
        bounds = np.array([each.label_bound for each in found])
        print(
            f"the symmetry changes {share:.0%} of the labels: the bound is below that in "
            f"{(bounds < share).sum()} of {runs}, with median {np.median(bounds):.3f} and maximum "
            f"{bounds.max():.3f}; {dict(Counter(each.verdict for each in found))}",
            flush=True,
        )


def ordered() -> None:
    for correlation in (0.5, 0.9, 0.99, 0.999):
        found = [
            _certify(
                series(np.random.default_rng(run), 12_000, 3, correlation), run, _VERDICT_ALONE
            )
            for run in range(25)
        ]
        print(correlation, dict(Counter((each.verdict, each.cause) for each in found)), flush=True)


def mixtures() -> None:
    """Two sets of twenty, and then twenty in which the first two columns are exchangeable."""
    for first, symmetric in ((0, False), (20, False), (40, True)):
        verdicts = Counter[str]()
        for run in range(first, first + 20):
            x = skewed_classes(rng := np.random.default_rng(run), 18_000, dim := 4 + run % 9)
            swapped = symmetric & (rng.random(len(x)) < 0.5)
            x[swapped, :2] = x[swapped, 1::-1]
            result = _certify(x, run, {"diagnostics": False})
            verdicts[result.verdict] += 1
            print(dim, result.verdict, result.cause, result.rows_needed, flush=True)
        print("symmetric" if symmetric else "asymmetric", dict(verdicts), flush=True)


def rows() -> None:
    """The truth is the first doubling of the size at which two runs of three pass."""
    rng, images = np.random.default_rng(0), NAMED["mnist"](data_folder(None))[0]
    topics = rng.dirichlet(np.full(8, 0.5), size=4)
    documents = raydal.sample_topic_model([0.1, 0.2, 0.3, 0.4], topics, 400_000).sum(0)
    cases = [("MNIST", images, 6, 1200), ("MNIST", images, 12, 1800), ("MNIST", images, 20, 3000)]
    cases += [("topics", documents, 7, 600), ("topics", documents, 7, 2400)]
    for name, x, dim, size in cases:

        def run(count: int, seed: int, settings: dict[str, Any]) -> raydal.Certificate:
            return _certify(x[rng.permutation(len(x))[:count]], seed, settings, dim=dim)  # noqa: B023

        def passes(count: int) -> bool:
            found = (
                run(count, seed, _VERDICT_ALONE).verdict == "identifiable" for seed in range(3)
            )
            first, second = next(found), next(found)
            return first if first == second else next(found)

        predicted = [run(size, seed, {"diagnostics": False}).rows_needed for seed in range(2)]
        sizes = (size << step for step in range(1, int(math.log2(len(x) / size)) + 1))
        truth = next(filter(passes, sizes), None)
        print(f"{name}, {dim} dimensions: {size} rows predict {predicted}; {truth} do", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (labels, ordered, mixtures, rows)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    for name in parser.parse_args().parts:
        parts[name]()


if __name__ == "__main__":
    main()
