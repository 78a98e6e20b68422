"""Measure how invariant a trained model's features are, on held-out rows.

`compare` gives the exact 1-Wasserstein distance between the domains' joint distributions of
features and labels, and the computable terms of Theorems 1 and 2 of Andéol et al. (2021). Both
theorems hold exactly for the empirical distributions. `probe_accuracy` tests whether a new network
can still recognise the domain.
"""

import math
import warnings
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from raydal.errors import JobError
from raydal.invariance.summary import Comparison, Theorem1, Theorem2
from raydal.nn.adam import Adam, ParameterGroup
from raydal.nn.critics import with_critics
from raydal.nn.networks import Network, mlp, seeded
from raydal.nn.training import minimise

T = TypeVar("T")

_MOST_PIVOTS = 100_000_000
_OPTIMAL = 1

_NO_MASS = 1e-12
_ROWS_A_BLOCK = 512
ENOUGH_LABELS = 20
"""With fewer held-out labels, a domain's distances use predicted labels for its other rows."""
_STEPS, _BATCH, _WIDTH = 300, 32, 128
"""The probe's training steps, rows of each domain in a step, and hidden width."""
_LR, _DECAY = 2e-3, 1e-3


class Sample(NamedTuple):
    """An empirical distribution on features and labels, in float64."""

    z: Tensor
    """(rows, features)."""
    y: Tensor
    """(rows, classes), one-hot."""
    mass: Tensor
    """(rows,): probabilities that sum to 1."""

    @classmethod
    def of(cls, z: Tensor, y: Tensor) -> "Sample":
        return cls(z.double(), y.double(), torch.full((len(z),), 1 / len(z), dtype=torch.float64))

    def halves(self, rows: int) -> list["Sample"]:
        """Two disjoint samples: the even and the odd rows among the first `rows`."""
        return [Sample.of(self.z[half:rows:2], self.y[half:rows:2]) for half in (0, 1)]


def mixture(samples: Sequence[Sample]) -> Sample:
    """The mixture in which each sample counts equally, whatever its size."""
    z, y, mass = map(torch.cat, zip(*samples, strict=True))
    return Sample(z, y, mass / len(samples))


def others(items: Sequence[T], number: int) -> list[T]:
    """All `items` except the one at position `number`."""
    return [*items[:number], *items[number + 1 :]]


def distances(a: Tensor, b: Tensor) -> Tensor:
    """Euclidean distances. Centring keeps a large common offset from costing digits."""
    centre = a.mean(0)
    return torch.cdist(a - centre, b - centre)


def transport_cost(first: Tensor, second: Tensor, costs: Tensor) -> float:
    """The least cost of moving the masses `first` onto `second`, by the network simplex."""
    import ot  # slow to import

    with warnings.catch_warnings(action="ignore"):
        cost, log = ot.emd2(
            first.numpy(), second.numpy(), costs.numpy(), numItermax=_MOST_PIVOTS, log=True
        )
    # POT only warns, and returns the cost of some other plan.
    if log["result_code"] != _OPTIMAL:
        raise JobError(f"optimal transport did not converge: {log['warning']}")
    return float(cost)


def joint_distance(p: Sample, q: Sample) -> float:
    """The exact 1-Wasserstein distance, with the Euclidean cost on [z, y]."""
    points = (torch.cat([sample.z, sample.y], dim=1) for sample in (p, q))
    return transport_cost(p.mass, q.mass, distances(*points))


def with_unit_spread(samples: Sequence[Sample]) -> list[Sample]:
    """Rescale the features to a root-mean-square distance of 1 from their mean over all domains."""
    z, _, mass = mixture(samples)
    spread = float((mass @ (z - mass @ z).square().sum(1)).sqrt())
    return [sample._replace(z=sample.z / (spread or 1.0)) for sample in samples]


def distance_and_floor(own: Sample, rest: Sequence[Sample]) -> tuple[float, float]:
    """The distance from a domain to the rest, and its floor: the distance within each side.

    Two samples of one distribution lie apart, and the more so the smaller they are. So both figures
    are measured between half samples of equal size, which makes them comparable.
    """
    each = max(2, min(len(own.z) // len(rest), *(len(sample.z) for sample in rest)))
    p = own.halves(each * len(rest))
    q = [mixture(parts) for parts in zip(*(sample.halves(each) for sample in rest), strict=True)]
    across = joint_distance(p[0], q[0]) + joint_distance(p[1], q[1])
    return across / 2, (joint_distance(*p) + joint_distance(*q)) / 2


class ScoredSample(NamedTuple):
    """A domain's labelled sample, and the classifier's (rows, classes) log-probabilities on it."""

    sample: Sample
    log_probabilities: Tensor
    labelled: float
    """α, the share of the domain's training rows that have a label."""

    def observed(self) -> Sample:
        """The distribution α Pᵗ + (1 − α) Pᶠ that training sees: true and predicted labels mixed.

        Its `y` gives each row's mass in each class.
        """
        mixed = self.log_probabilities.exp().lerp(self.sample.y, self.labelled)
        return self.sample._replace(y=mixed)

    def label_error(self) -> float:
        """(1 − α) √(KL / 2): the cost of predicted labels (Lemmas 1 and 2), for a diameter of 1."""
        divergence = -self.log_probabilities[self.sample.y.bool()].mean()
        return (1 - self.labelled) * math.sqrt(divergence / 2) if self.labelled < 1 else 0.0

    def risk(self) -> float:
        """The risk under the loss ‖softmax − one-hot‖₂, whose Lipschitz constant κ is 1."""
        return float((self.log_probabilities.exp() - self.sample.y).norm(dim=1).mean())


def theorem_1(own: ScoredSample, rest: Sequence[ScoredSample]) -> Theorem1:
    """The terms of equation 7, whose sum bounds the distance between a domain and the rest.

    As printed, the middle term is infinite unless the class priors are equal. Here it has two
    parts: the mass that a class has on both sides moves within the class, and the remainder costs
    the diameter. With equal priors that is the paper's term.
    """
    p, q = own.observed(), mixture([each.observed() for each in rest])
    everything = torch.cat([p.z, q.z])
    longest = max(distances(some, everything).max() for some in everything.split(_ROWS_A_BLOCK))
    diameter, across = math.hypot(longest, math.sqrt(2)), distances(p.z, q.z)
    within = common = 0.0
    for ours, theirs in zip(p.y.T * p.mass, q.y.T * q.mass, strict=True):
        if (share := float(min(ours.sum(), theirs.sum()))) > _NO_MASS:
            within += share * transport_cost(ours / ours.sum(), theirs / theirs.sum(), across)
            common += share
    rest_error = sum(each.label_error() for each in rest) / len(rest)
    terms = {
        "own_labels": diameter * own.label_error(),
        "classes": within,
        "shares": diameter * max(0.0, 1 - common),
        "rest_labels": diameter * rest_error,
    }
    return Theorem1(**terms, bound=sum(terms.values()))


def lipschitz_bound(head: nn.Module) -> float:
    """λ, a Lipschitz constant of the classifier: the product of its layers' spectral norms.

    ReLU and softmax are 1-Lipschitz, and so add no factor.
    """
    weights = (layer.weight for layer in head.modules() if isinstance(layer, nn.Linear))
    return math.prod(float(torch.linalg.matrix_norm(w.detach().double(), 2)) for w in weights)


def theorem_2(
    own: ScoredSample, rest: Sequence[ScoredSample], distance: float, lipschitz: float
) -> Theorem2:
    """The difference in risk and its bound √(λ² + 1) · W₁: equation 10 without sampling error."""
    gap = abs(own.risk() - sum(each.risk() for each in rest) / len(rest))
    return Theorem2(risk_gap=gap, lipschitz=lipschitz, bound=math.hypot(lipschitz, 1) * distance)


class HeldOutFeatures(NamedTuple):
    """A model's features and logits on one domain's held-out rows, labelled rows first."""

    name: str
    z: Tensor
    logits: Tensor
    labels: Tensor
    """(rows,): class numbers. −1 is no label, and the number of classes is an unknown class."""
    labelled: float
    """The share of the domain's training rows that have a label."""

    def scored(self, most: int) -> ScoredSample:
        """Up to `most` rows: the labelled ones, or, if those are few, all with predicted labels."""
        count = int((self.labels >= 0).sum()) if has_true_labels(self.labels) else len(self.z)
        z, logits, labels = (
            each[: min(count, most)] for each in (self.z, self.logits, self.labels)
        )
        y = F.one_hot(labels.where(labels >= 0, logits.argmax(1)), logits.shape[1] + 1)
        log_probabilities = F.pad(logits.double().log_softmax(1), (0, 1), value=-math.inf)
        return ScoredSample(Sample.of(z, y), log_probabilities, self.labelled)


def has_true_labels(labels: Tensor) -> bool:
    """Whether a domain has enough held-out labels to measure distances without predicted ones."""
    return int((labels >= 0).sum()) >= min(ENOUGH_LABELS, len(labels))


def compare(domains: Sequence[HeldOutFeatures], lipschitz: float, most: int) -> list[Comparison]:
    """Compare each domain that has a critic with the rest, on at most `most` rows of each."""
    scored = [domain.scored(most) for domain in domains]
    samples = [each.sample for each in scored]
    normalised = with_unit_spread(samples)
    true_labels = all(has_true_labels(domain.labels) for domain in domains)
    comparisons = []
    for own in with_critics(len(domains)):
        rest = others(scored, own)
        distance = joint_distance(samples[own], mixture(others(samples, own)))
        between_halves, floor = distance_and_floor(normalised[own], others(normalised, own))
        comparisons.append(
            Comparison(
                domain=domains[own].name,
                wasserstein=distance,
                wasserstein_normalised=between_halves,
                wasserstein_floor=floor,
                theorem_1=theorem_1(scored[own], rest) if true_labels else None,
                theorem_2=theorem_2(scored[own], rest, distance, lipschitz)
                if true_labels
                else None,
            )
        )
    return comparisons


def probe_accuracy(features: Sequence[Tensor], seed: int) -> float:
    """The balanced accuracy of a new network that predicts the domain from the features.

    `features` holds a (rows, features) tensor for each domain. Guessing gets 1 / domains. The probe
    learns from one half of each domain and is tested on the other, both ways round. It sees
    standardised features, so that shrinking them hides nothing.
    """
    deviation, mean = torch.std_mean(torch.cat(list(features)), dim=0)
    standard = [((z - mean) / deviation.where(deviation > 0, 1)).float() for z in features]
    accuracies = []
    with seeded(seed, torch.device("cpu")):
        for half in (0, 1):
            probe = _train_probe([z[half::2] for z in standard])
            for domain, z in enumerate(standard):
                accuracies.append(
                    (probe.logits(z[1 - half :: 2]).argmax(1) == domain).double().mean()
                )
    return float(torch.stack(accuracies).mean())


def _train_probe(features: Sequence[Tensor]) -> Network:
    probe = Network(partial(mlp, width=_WIDTH), features[0].shape[1:], len(features))
    optimiser = Adam(ParameterGroup(probe, _LR, _DECAY))
    domains = torch.arange(len(features)).repeat_interleave(_BATCH)

    def loss(step: int) -> Tensor:
        batch = torch.cat([z[torch.randint(len(z), (_BATCH,))] for z in features])
        return F.cross_entropy(probe(batch), domains)

    minimise(loss, optimiser, _STEPS)
    return probe
