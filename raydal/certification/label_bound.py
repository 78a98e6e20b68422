"""Bound the share of rows whose predicted label a symmetry of the data can change.

Fix a classifier h on the first split. For a trial's map K, let d(K) be the share of rows whose
label under h changes when they are mapped. For a symmetry S, K and S·K have the same distribution.
So if m trials all have d ≤ ε, then at confidence 1 − 2⁻ᵐ some K has d(K) ≤ ε and d(S·K) ≤ ε. Since
S x is distributed as x, the triangle inequality gives P[h(S x) ≠ h(x)] ≤ 2ε.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from raydal.certification.features import Features
from raydal.certification.mapping import MapUnits
from raydal.certification.pairing import Pairing
from raydal.certification.splits import Split
from raydal.nn.checkpoints import Tensors
from raydal.nn.classifier import CLASSIFIER_WIDTH, train_classifier
from raydal.nn.projection import Projection
from raydal.nn.settings import ClassifierSettings
from raydal.nn.stacked import StackedMLP
from raydal.nn.training import infer, stream
from raydal.stats import upper_limit
from raydal.units import Unit

_LEAST_SAMPLING_RISK = 0.1
"""The risk allowed for sampling error, as a fraction of 2⁻ᵐ, where the trials alone use up δ."""

_STAGE = "label bound"
_HELD_OUT_ROWS = 20_000
_MOST_ROWS = 30_000
_CLASSIFIER = ClassifierSettings(steps=1000, lr=5e-3)
"""Training is brief, so that the classifier nearly ignores dimensions unrelated to the labels."""


class Changes(NamedTuple):
    """The number of held-out `rows` whose predicted label a trial's map `changed`."""

    changed: int
    rows: int

    @property
    def share(self) -> float:
        return self.changed / self.rows


def label_bound(trials: Sequence[Changes], delta: float) -> tuple[float, float]:
    """The bound 2ε and its confidence, where ε is the worst trial's Clopper–Pearson limit.

    The trials use 2⁻ᵐ of the risk `delta`. The remainder is divided among their limits.
    """
    trial_risk = 2.0 ** -len(trials)
    sampling_risk = max(delta - trial_risk, _LEAST_SAMPLING_RISK * trial_risk)
    worst = max(
        upper_limit(trial.share, trial.rows, sampling_risk / len(trials)) for trial in trials
    )
    return min(1.0, 2 * worst), 1 - trial_risk - sampling_risk


class LabelTrials(NamedTuple):
    """The outcome of each trial, and the quality of the classifier that they are about."""

    changes: list[Changes]
    accuracy: float
    """The classifier's accuracy on the later splits."""
    commonest_share: float
    """The accuracy of always predicting the commonest class."""


def fit_classifier(x: Tensor, labels: Tensor, classes: int, generator: Generator) -> Tensors:
    """The unit that trains the classifier h. Returns its weights."""
    return dict(train_classifier(x, labels, classes, _CLASSIFIER, generator).state_dict())


def inverse_of_trial(
    pairing: Pairing, t: Tensor, a: Tensor, b: Tensor, generator: Generator
) -> Projection:
    """The projection that undoes a trial's map `t`, from raw rows to whitened components.

    If `t` covers too few dimensions, it is first grown on the two splits' raw rows `a` and `b`.
    """
    return pairing.undo(pairing.grown(t, a, b, generator) if len(t) < pairing.first.rank else t)


def label_trials(
    splits: Sequence[Split],
    labels: Tensor,
    features: Features,
    pairings: Sequence[Pairing],
    maps: Iterable[Tensor],
    mapping: MapUnits,
) -> Callable[[], LabelTrials] | None:
    """Start the units of the label bound, and return a function that waits for their result.

    `labels` holds the class number of each row of the data, or −1. The `maps` may cover only the
    leading components of their `pairings`. Returns None if a trial failed, or if there are too few
    labels to train and test a classifier.
    """
    (first, *others), trials = splits, list(zip(pairings, maps, strict=True))
    size = _HELD_OUT_ROWS // max(1, len(others) - 1)
    chosen = [split.independent[:size] for split in others]
    known = labels[first.origins]
    truth = torch.cat([labels[s.origins[rows]] for s, rows in zip(others, chosen, strict=True)])
    usable = all(t.isfinite().all() and pairing.full_rank for pairing, t in trials)
    if not (
        usable and len(others) > 1 and len(known[known >= 0].unique()) > 1 and truth.max() >= 0
    ):
        return None

    components, classes = features.components.first(features.label_dim), int(labels.max()) + 1
    plain = components.whitening()
    # Whitened, the weak components of wide data would drown the strong ones.
    weights = (
        1.0
        if features.dim == features.components.rank
        else components.spreads / components.spreads[0]
    )

    def inputs(read: Projection, x: Tensor) -> Tensor:
        return (read(x) * weights).float()

    rows = (known >= 0).nonzero()[:_MOST_ROWS, 0]
    training = inputs(plain, first.x[rows]), known[rows], classes, mapping.stream(_STAGE)
    trained = mapping.runner.defer(
        [Unit(f"{_STAGE}: classifier", partial(fit_classifier, *training))]
    )
    a = first.x[:_MOST_ROWS]
    calls = [
        partial(inverse_of_trial, *trial, a, split.x[:_MOST_ROWS], mapping.stream(_STAGE, number))
        for number, (trial, split) in enumerate(zip(trials, others, strict=True))
    ]
    reads = mapping.runner.defer([Unit(f"{_STAGE}: maps", c, threadable=True) for c in calls])

    def results() -> LabelTrials:
        network = StackedMLP([features.label_dim, CLASSIFIER_WIDTH, classes], [stream(0)])
        network.load_state_dict(trained()[0])
        x = torch.cat([split.x[rows] for split, rows in zip(others, chosen, strict=True)])
        owner = torch.repeat_interleave(torch.tensor([len(rows) for rows in chosen]))
        usual, changes = infer(network, inputs(plain, x), 1)[0].argmax(1), []
        for trial, read in enumerate(reads()):
            fresh = owner != trial
            found = infer(network, inputs(read, x[fresh]), 1)[0].argmax(1)
            changes.append(Changes(int((found != usual[fresh]).sum()), len(found)))
        tested = truth[truth >= 0]
        accuracy = float((usual[truth >= 0] == tested).double().mean())
        return LabelTrials(
            changes=changes,
            accuracy=accuracy,
            commonest_share=float(tested.bincount().max() / len(tested)),
        )

    return results
