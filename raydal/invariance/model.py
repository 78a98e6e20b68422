"""The functions that workers run for `invariant`: train, measure and explain one network."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Generator, Tensor, nn

from raydal.features.images import Format
from raydal.invariance.batches import AugmentSettings, TrainingRows, augment, batches
from raydal.invariance.measures import HeldOutFeatures, compare, lipschitz_bound, probe_accuracy
from raydal.invariance.relevance import gammas_by_depth, relevance
from raydal.invariance.summary import Comparison
from raydal.invariance.training import Objective, adaptive_radii, train
from raydal.nn.checkpoints import Tensors
from raydal.nn.networks import Network, seeded
from raydal.nn.training import in_chunks, stream, stream_on
from raydal.sampling import derive

_VALUES_A_CHUNK = 1 << 18
_UNCERTAINTY_ROWS = 2000
_UMAP_NEIGHBOURS = 75


class DomainRows(NamedTuple):
    """Some rows of a domain. Images keep their compact stored form until they are `read`."""

    x: Tensor
    labels: Tensor
    format: Format | None

    def read(self, x: Tensor) -> Tensor:
        """Convert `x`, which is a selection of these rows, to network input."""
        return self.format(x) if self.format else x

    def first(self, count: int) -> "DomainRows":
        return DomainRows(self.x[:count], self.labels[:count], self.format)

    def through(self, module: nn.Module) -> Tensor:
        """Apply a module to all rows, in evaluation mode and in chunks."""
        values = _VALUES_A_CHUNK * self.x[0].numel() // self.read(self.x[:1]).numel()
        return in_chunks(lambda x: module.eval()(self.read(x)), self.x, values)


class NetworkState(NamedTuple):
    """A network as it is sent to a worker: its constructor, and any trained weights."""

    make: Callable[[], Network]
    state: Tensors

    def network(self, device: torch.device) -> Network:
        network = self.make()
        if self.state:
            network.load_state_dict(self.state)
        return network.to(device)


class TrainingResult(NamedTuple):
    """The weights of a trained network, and the record of its training."""

    state: Tensors
    history: Tensor
    """(steps, losses): each step's losses, in the order of the fields of `training.Losses`."""
    weights: list[float]
    """The weights of the domains' losses."""


def fit(
    model: NetworkState,
    domains: Sequence[DomainRows],
    radii: Sequence[Tensor],
    objective: Objective,
    augmentation: AugmentSettings,
    steps: int,
    weights: Sequence[float] | None,
    seed: int,
) -> TrainingResult:
    """Train the network, from scratch or from the weights that `model` holds.

    `radii` holds each domain's perturbation lengths for virtual adversarial training. `weights` are
    the weights of the domains' losses. If they are None, uncertain domains get more weight.
    """
    device = domains[0].x.device
    generator = stream_on(device, stream(seed))
    rows = [
        TrainingRows(
            x=domain.x,
            labels=domain.labels,
            radii=radius,
            prepare=partial(_augmented, domain, augmentation, generator),
        )
        for domain, radius in zip(domains, radii, strict=True)
    ]
    with seeded(derive(seed, "layers"), device):
        network = model.network(device)
        weights = weights or _by_uncertainty(network, domains)
        # Batch norm must meet a domain without labels even when no loss needs its rows.
        needed = objective.passes() or any((each.labels < 0).all() for each in rows)
        drawn = batches(rows, objective.batch if needed else 0, objective.labelled_batch, generator)
        history = train(network, drawn, weights, steps, objective, generator)
    return TrainingResult(state=network.state_dict(), history=history, weights=list(weights))


def _augmented(
    domain: DomainRows, settings: AugmentSettings, generator: Generator, x: Tensor
) -> Tensor:
    rows = domain.read(x)
    if rows.ndim == 2 or not len(rows):
        return rows
    return augment(rows, settings, generator, grey=x.shape[1] == 1)


def _by_uncertainty(network: Network, domains: Sequence[DomainRows]) -> list[float]:
    """Domain weights: half is shared evenly, and half by the error that the model expects."""
    logits = (domain.first(_UNCERTAINTY_ROWS).through(network) for domain in domains)
    errors = torch.stack([1 - each.double().softmax(1).amax(1).mean() for each in logits]) + 1e-9
    return ((1 / len(domains) + errors / errors.sum()) / 2).tolist()


def vat_radii(domain: DomainRows) -> Tensor:
    """The unit that computes each row's perturbation length for virtual adversarial training."""
    return adaptive_radii(domain.x, domain.read)


class Measurement(NamedTuple):
    """The figures of one trained model."""

    correct: list[int]
    """For each domain, the number of held-out rows that the model labels correctly."""
    validation: list[float]
    """The model's accuracy on each domain's validation rows, or NaN if there are none."""
    comparisons: list[Comparison]
    probe: float
    """The accuracy with which a new network predicts the domain from the features."""


def measure(
    model: NetworkState,
    names: Sequence[str],
    held_out: Sequence[DomainRows],
    validation: Sequence[DomainRows],
    labelled: Sequence[float],
    most: int,
    seed: int,
) -> Measurement | None:
    """Measure a trained model, or return None if it has diverged.

    The sequences have an entry for each domain. `labelled` is the share of a domain's training rows
    that have a label, and `most` limits its rows in a distance.
    """
    network, domains = model.network(held_out[0].x.device), []
    for name, rows, share in zip(names, held_out, labelled, strict=True):
        z = rows.through(network.encoder)
        if not (logits := network.head(z).detach().cpu()).isfinite().all():
            return None
        domains.append(
            HeldOutFeatures(
                name=name, z=z.cpu(), logits=logits, labels=rows.labels.cpu(), labelled=share
            )
        )

    def accuracy(rows: DomainRows) -> float:
        return int((rows.through(network).argmax(1) == rows.labels).sum()) / len(rows.x)

    return Measurement(
        correct=[int((each.logits.argmax(1) == each.labels).sum()) for each in domains],
        validation=[accuracy(rows) if len(rows.x) else torch.nan for rows in validation],
        comparisons=compare(domains, lipschitz_bound(network.head), most),
        probe=probe_accuracy([each.z for each in domains], seed),
    )


class Explanation(NamedTuple):
    """The relevance of each input value, and the class that is explained for each row."""

    relevance: Tensor
    classes: Tensor


def explain(model: NetworkState, x: Tensor, classes: Tensor | None = None) -> Explanation:
    """Explain the logits of `classes`, or of the predicted classes, for the network input `x`."""
    network = model.network(x.device)
    classes = network.logits(x).argmax(1) if classes is None else classes
    gammas, size = gammas_by_depth(network), max(1, _VALUES_A_CHUNK // x[0].numel())
    pieces = zip(x.split(size), classes.split(size), strict=True)
    return Explanation(torch.cat([relevance(network, *each, gammas) for each in pieces]), classes)


def map_features(model: NetworkState, domains: Sequence[DomainRows], seed: int) -> Tensors:
    """Embed the features in two dimensions by UMAP, as in appendix C.1 of the paper.

    `seed` is the one that trained the model, so that its initial weights can be rebuilt. Returns
    (rows, 2) coordinates from `before` and `after` training.
    """
    coordinates, device = {}, domains[0].x.device
    with warnings.catch_warnings(action="ignore"):
        import umap  # an extra, and slow to import

        for stage, state in (("before", {}), ("after", model.state)):
            with seeded(derive(seed, "layers"), device):
                encoder = model._replace(state=state).network(device).encoder
            z = torch.cat([domain.through(encoder) for domain in domains])
            layout = umap.UMAP(min(_UMAP_NEIGHBOURS, len(z) - 1), random_state=seed % 2**32)
            coordinates[stage] = torch.from_numpy(layout.fit_transform(z.cpu().numpy()))
    return coordinates
