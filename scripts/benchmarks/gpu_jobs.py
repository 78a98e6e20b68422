"""A small job of each kind, with the figures in which a GPU must agree with a CPU."""

import tempfile
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from planted import skewed

import raydal
from raydal.data.named import NAMED
from raydal.machine import data_folder

Figures = dict[str, float]
Job = Callable[[str, Mapping[str, object]], Figures]
"""From a device, and changes to the settings, of which it takes those that it has."""

WITHIN = 0.1
"""The devices draw other batches, so their figures agree only as those of two seeds do."""
_TABLE_FAMILIES = ("standardised", "ranked", "linear", "transport", "shared", "self-trained")
_NETWORKS = {"network.steps": 300, "womp.steps": 500, "classifier.steps": 500}
_ADDA = {f"{family}.steps": 300 for family in ("mlp", "orthogonal", "cnn")}


def clusters(seed: int, rows: int = 1500) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, rows, p=[0.55, 0.3, 0.15])
    centres = np.array([[0, 0, 0, 0], [7, 0, 0, 1], [1, 8, 0, 0]])
    return skewed(rng, rows, 4) * (1 + 2 * np.eye(4)[1:])[labels] + centres[labels], labels


def _digits(half: int) -> tuple[np.ndarray, np.ndarray]:
    images, labels = NAMED["digits"](data_folder(None))
    return images[half::2], labels[half::2]


def _options(device: str, own: Mapping[str, object], changes: Mapping[str, object]) -> dict:
    return {"device": device, "workers": 0, "settings": {k: changes.get(k, own[k]) for k in own}}


def _certify(mapper: str, mirrored: bool, device: str, changes: Mapping[str, object]) -> Figures:
    x, labels = clusters(0, 9000)
    x[::2, 3] *= -1 if mirrored else 1
    own = {"restarts": 32 if mapper == "moments" else 8, "adversarial.steps": 500}
    own |= {"adversarial.refine.steps": 500}
    found = raydal.certify((x, labels), mapper=mapper, **_options(device, own, changes))
    verdict = {"identifiable": found.verdict == "identifiable"} if mapper == "moments" else {}
    return verdict | {"margin": found.margin}


def _adapt(
    data: Callable, family: object, more: Mapping, device: str, changes: Mapping[str, object]
) -> Figures:
    source, target = data(0), data(1)
    with tempfile.TemporaryDirectory() as folder:
        options = _options(device, _NETWORKS | _ADDA, changes)
        found = raydal.adapt(source, target, family=family, seeds=2, out=folder, **more, **options)
        again = raydal.predict(folder, target[0], device=device).predictions["label"]
    same = np.mean(again.to_numpy() == found.predictions["label"].to_numpy())
    right = [each.source_accuracy for each in found.models if each.source_accuracy is not None]
    failed = sum(each.code in ("family-failed", "no-graph", "diverged") for each in found.warnings)
    figures = {"predict agrees": same, "source accuracy": np.mean(right), "failures": failed}
    # Which alignment two separate encoders find is a matter of chance.
    return figures | ({} if "mlp" in (family or ()) else {"accuracy": found.oracle_accuracy})


def _invariant(data: Callable, device: str, changes: Mapping[str, object]) -> Figures:
    options = _options(device, {"steps": 300, "vat.weight": 0.3, "umap": False}, changes)
    found = raydal.invariant(data(0), data(1), critic=["class", "joint"], **options)
    failed = sum(each.code in ("no-relevance", "diverged") for each in found.warnings)
    return {"accuracy": np.mean(list(found.accuracy.values())), "failures": failed}


_LABELS = {"target_labels": dict(enumerate(clusters(1)[1][:40].tolist()))}
JOBS: dict[str, Job] = {
    "certify": partial(_certify, "moments", False),
    "certify, with a symmetry": partial(_certify, "moments", True),
    "certify, adversarial": partial(_certify, "adversarial", False),
    "adapt, trees and labels": partial(_adapt, clusters, None, _LABELS),
    "adapt, table networks": partial(_adapt, clusters, _TABLE_FAMILIES, {}),
    "adapt, map": partial(_adapt, clusters, ["map"], {}),
    "adapt, ADDA": partial(_adapt, _digits, ["mlp", "orthogonal", "cnn"], {}),
    "adapt, images": partial(_adapt, _digits, None, {}),
    "invariant, tables": partial(_invariant, clusters),
    "invariant, images": partial(_invariant, _digits),
}
