"""Small problems, and settings under which a whole job takes a second or two."""

import numpy as np
import torch
from planted import skewed

import raydal

SMALL = {
    "classifier.steps": 300,
    "womp.steps": 300,
    "womp.width": 32,
    "divergence.steps": 40,
    "divergence.width": 16,
    "map.restarts": 16,
    **{f"{family}.steps": 30 for family in ("cnn", "mlp", "orthogonal")},
}
_CENTRES = np.array([[0, 0, 0, 0], [7, 0, 0, 1], [1, 8, 0, 0]])
_SPREADS = np.array([[1, 1, 1, 1], [1, 1, 3, 1], [1, 1, 1, 3]])


def clusters(seed, rows=600):
    """Three skewed classes of unequal size, which have no symmetry."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, rows, p=[0.55, 0.3, 0.15])
    return skewed(rng, rows, 4) * _SPREADS[labels] + _CENTRES[labels], labels


def shifted(rows=600):
    """A source, and a target that is seen through an unknown affine map."""
    x, labels = clusters(1, rows)
    return clusters(0, rows), (x @ np.random.default_rng(2).normal(size=(4, 4)) + 5, labels)


def adapt(source, target, family="map", settings=None, **options):
    options = {"workers": 0, "seeds": 4, **options}
    return raydal.adapt(source, target, family=family, settings=SMALL | (settings or {}), **options)


def certify(data, settings=None, **options):
    options = {"workers": 0, "restarts": 32, **options}
    return raydal.certify(data, settings={"diagnostics": False, **(settings or {})}, **options)


def streams(count):
    return [torch.Generator().manual_seed(seed) for seed in range(count)]


def codes(result):
    return [warning.code for warning in result.warnings]


def results(result):
    """The summary without what differs from one run of a job to the next."""
    return {k: v for k, v in result.summary.items() if k not in ("seconds", "units")}
