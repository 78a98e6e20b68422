"""MNIST with a planted orthogonal symmetry: what is the verdict, and is the saved map that one?"""

import argparse
from collections import Counter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import raydal
from raydal.data.named import NAMED
from raydal.machine import data_folder

Matrix = NDArray[np.float64]


def symmetry(name: str, x: Matrix, rng: np.random.Generator) -> list[Matrix]:
    """The elements of the planted group other than the identity, acting on rows from the right."""
    pixels, identity = np.arange(784).reshape(28, 28), np.eye(784)
    permutations = {
        "mirror": [pixels[:, ::-1]],
        "flip": [pixels[::-1]],
        "transpose": [pixels.T],
        "half-turn": [pixels[::-1, ::-1]],
        "quarter-turns": [np.rot90(pixels, k) for k in (1, 2, 3)],
    }
    if name in permutations:
        return [identity[order.ravel()] for order in permutations[name]]
    if name == "negation":
        return [-identity]
    axes = np.linalg.eigh(np.cov(x.T)).eigenvectors[:, ::-1]
    reflected = {
        "random-reflection": np.linalg.qr(rng.normal(size=(784, 392))).Q,
        "first-components": axes[:, :4],
        "weak-component": axes[:, 29:30],
    }[name]
    return [identity - 2 * reflected @ reflected.T]


NAMES = (
    "mirror",
    "flip",
    "transpose",
    "half-turn",
    "quarter-turns",
    "negation",
    "random-reflection",
    "first-components",
    "weak-component",
)
_ABOUT_THE_MEAN = ("negation", "first-components", "weak-component")


def run(name: str, seed: int, out: Path | None, workers: int | None) -> str:
    images, labels = NAMED["mnist"](data_folder(None))
    rng = np.random.default_rng(seed)
    x = images.reshape(len(images), -1).astype(np.float32)
    x -= x.mean(0) * (name in _ABOUT_THE_MEAN)
    group = symmetry(name, x, rng)
    draws = rng.integers(len(group) + 1, size=len(x))
    for index, element in enumerate(group):
        x[draws == index] = x[draws == index] @ element

    result = raydal.certify(
        (x.reshape(-1, 28, 28), labels),
        seed=seed,
        workers=workers,
        out=out and out / f"{name}-{seed}",
        settings={"diagnostics": False},
    )
    line = f"{name} seed {seed}: {result.verdict}"
    if evidence := result.evidence:
        line += f", near {evidence.near_accuracy:.3f}, far {evidence.far_accuracy:.3f}"
    if rival := result.rival:
        found = rival(x[:2000]) - rival.offset
        planted = [(x[:2000] - rival.offset) @ element for element in group]
        cosine = max(np.vdot(found, p) / np.linalg.norm(found) / np.linalg.norm(p) for p in planted)
        # The saved map drops dimensions, so even the planted one would reach no more than this.
        best = result.variance_kept**0.5
        line += f", cosine with the planted map {cosine:.2f} of a possible {best:.2f}"
    print(line, flush=True)
    return result.verdict


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(NAMES)}; all by default")
    parser.add_argument("--seeds", type=int, default=10, help="run seeds 0 to N - 1")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", type=Path, help="keep the runs, with their pictures, here")
    flags = parser.parse_args()
    if unknown := set(flags.names) - set(NAMES):
        parser.error(f"there is no symmetry {unknown.pop()}")
    for name in flags.names or NAMES:
        verdicts = Counter(run(name, seed, flags.out, flags.workers) for seed in range(flags.seeds))
        print(f"{name}: {dict(verdicts)}", flush=True)


if __name__ == "__main__":
    main()
