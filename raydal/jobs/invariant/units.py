"""The units of `invariant`.

A unit's tensors are named by what they are and by their domain, as `x.0` and `labels.0`. A
network's are `network.` and their own names.
"""

import functools
import itertools
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Generator, Tensor

from raydal.data.images import Format
from raydal.invariance.batches import Rows, batches
from raydal.invariance.measures import HeldOut, compare
from raydal.invariance.probe import probe_accuracy
from raydal.invariance.regularisers import adaptive_radii
from raydal.invariance.relevance import gammas_by_depth, relevance
from raydal.invariance.theorems import lipschitz_bound
from raydal.invariance.training import Objective, train
from raydal.nn.augment import AugmentSettings, augment
from raydal.nn.backbones import BACKBONES
from raydal.nn.networks import MakeEncoder, Network, seeded
from raydal.nn.pacing import Tick
from raydal.nn.training import in_chunks, stream, stream_on
from raydal.seeds import derive
from raydal.settings import Settings
from raydal.tensors import NETWORK, Tensors, from_text, under

FAILURE = "failure"
START = "start."
"""For the pretrained weights of an encoder."""

_VALUES_A_CHUNK = 1 << 18
_DOUBT_ROWS = 2000
_UMAP_NEIGHBOURS = 75


def _dispensable(function: Callable[..., Tensors]) -> Callable[..., Tensors]:
    """A picture is not worth the run. If it fails, the result is the cause, as text."""

    @functools.wraps(function)
    def attempt(*arguments: Any, **keywords: Any) -> Tensors:
        try:
            return function(*arguments, **keywords)
        except Exception as error:
            return {FAILURE: from_text(f"{type(error).__name__}: {error}")}

    return attempt


class Blueprint(Settings):
    """What a unit needs to make the network, and to give it each domain's rows."""

    encoder: str
    shape: tuple[int, ...]
    width: int
    hidden: int
    classes: int
    scales: tuple[float | None, ...]
    """What each domain's pixels are divided by. Tables come ready."""

    def network(self, own: MakeEncoder | None, tensors: Mapping[str, Tensor]) -> Network:
        """With the trained weights among the `tensors`, or else fresh."""
        start = {"start": weights} if (weights := under(START, tensors)) else {}
        make = own or partial(BACKBONES[self.encoder], width=self.width, **start)
        network = Network(make, self.shape, self.classes, self.hidden)
        if trained := under(NETWORK, tensors):
            network.load_state_dict(trained)
        return network.to(next((t.device for t in tensors.values()), "cpu"))

    def prepare(self, domain: int, x: Tensor) -> Tensor:
        scale = self.scales[domain]
        return x if scale is None else Format(scale, self.shape)(x)

    def through(self, module: torch.nn.Module, domain: int, x: Tensor) -> Tensor:
        module.eval()
        values = _VALUES_A_CHUNK * x[0].numel() // torch.Size(self.shape).numel()
        return in_chunks(lambda rows: module(self.prepare(domain, rows)), x, values)

    def each(self, kind: str, tensors: Mapping[str, Tensor]) -> list[Tensor]:
        return [tensors[f"{kind}.{domain}"] for domain in range(len(self.scales))]


def find_radii(tick: Tick, /, blueprint: Blueprint, domain: int, x: Tensor) -> Tensors:
    return {"radii": adaptive_radii(x, partial(blueprint.prepare, domain))}


def fit(
    tick: Tick,
    /,
    blueprint: Blueprint,
    own: MakeEncoder | None,
    objective: Objective,
    augmentation: AugmentSettings,
    steps: int,
    weights: tuple[float, ...] | None,
    seed: int,
    **tensors: Tensor,
) -> Tensors:
    """Train a fresh network, or go on with the given one. Without `weights`, they follow doubt."""
    generator = stream_on(tensors["x.0"].device, stream(seed))
    rows = [
        Rows(x, labels, radii, _augmenting(blueprint, domain, augmentation, generator))
        for domain, (x, labels, radii) in enumerate(
            zip(*(blueprint.each(kind, tensors) for kind in ("x", "labels", "radii")), strict=True)
        )
    ]
    with seeded(derive(seed, "layers"), rows[0].x.device):
        network = blueprint.network(own, tensors)
        weights = weights or _by_doubt(blueprint, network, rows)
        # Batch norm must meet a domain without labels even when no loss needs its rows.
        needed = objective.passes() or any((each.labels < 0).all() for each in rows)
        free = objective.batch * bool(needed)
        drawn = batches(rows, free, objective.labelled_batch, generator)
        history = train(network, drawn, weights, steps, objective, generator, tick)
    trained = {NETWORK + name: value for name, value in network.state_dict().items()}
    return {"history": history, "weights": torch.tensor(weights, dtype=torch.float64), **trained}


def _augmenting(
    blueprint: Blueprint, domain: int, settings: AugmentSettings, generator: Generator
) -> Callable[[Tensor], Tensor]:
    def prepare(x: Tensor) -> Tensor:
        rows = blueprint.prepare(domain, x)
        if rows.ndim == 2 or not len(rows):
            return rows
        return augment(rows, settings, generator, grey=x.shape[1] == 1)

    return prepare


def _by_doubt(blueprint: Blueprint, network: Network, rows: list[Rows]) -> tuple[float, ...]:
    """Half of the weight goes evenly, and half by the error that the model itself expects."""
    logits = (blueprint.through(network, d, each.x[:_DOUBT_ROWS]) for d, each in enumerate(rows))
    doubts = torch.stack([1 - each.double().softmax(1).amax(1).mean() for each in logits]) + 1e-9
    return tuple(((1 / len(rows) + doubts / doubts.sum()) / 2).tolist())


def _restored(
    blueprint: Blueprint, own: MakeEncoder | None, tensors: Mapping[str, Tensor], seed: int = 0
) -> Network:
    with seeded(derive(seed, "layers"), torch.device("cpu")):
        return blueprint.network(own, tensors).eval()


def measure(
    tick: Tick,
    /,
    blueprint: Blueprint,
    own: MakeEncoder | None,
    labelled: tuple[float, ...],
    most: int,
    seed: int,
    **tensors: Tensor,
) -> Tensors:
    """From held-out rows. A model that has diverged gives nothing."""
    network, domains = _restored(blueprint, own, tensors), []
    for domain, x in enumerate(blueprint.each("x", tensors)):
        z = blueprint.through(network.encoder, domain, x)
        logits, labels = network.head(z).detach().cpu(), tensors[f"labels.{domain}"].cpu()
        if not logits.isfinite().all():
            return {}
        domains.append(HeldOut(z.cpu(), logits, labels, labelled[domain]))

    def validated(domain: int) -> float:
        x, labels = (tensors[f"validation_{kind}.{domain}"] for kind in ("x", "labels"))
        if not len(x):
            return torch.nan
        return int((blueprint.through(network, domain, x).argmax(1) == labels).sum()) / len(x)

    lipschitz = lipschitz_bound(network.head)
    figures = {
        "validation": list(map(validated, range(len(domains)))),
        "right": [int((each.logits.argmax(1) == each.labels).sum()) for each in domains],
        "comparisons": compare(domains, lipschitz, most),
        "lipschitz": lipschitz,
        "probe": probe_accuracy([each.z for each in domains], seed),
    }
    return {name: torch.tensor(value, dtype=torch.float64) for name, value in figures.items()}


def classify(
    tick: Tick,
    /,
    blueprint: Blueprint,
    own: MakeEncoder | None,
    domain: int,
    x: Tensor,
    **tensors: Tensor,
) -> Tensors:
    network = _restored(blueprint, own, tensors)
    return {"probabilities": blueprint.through(network, domain, x).softmax(1)}


@_dispensable
def explain(
    tick: Tick,
    /,
    blueprint: Blueprint,
    own: MakeEncoder | None,
    x: Tensor,
    classes: Tensor,
    **tensors: Tensor,
) -> Tensors:
    """The relevance of prepared rows for their `classes`. −1 stands for the predicted one."""
    network = _restored(blueprint, own, tensors)
    classes = classes.where(classes >= 0, network.logits(x).argmax(1))
    gammas, size = gammas_by_depth(network), max(1, _VALUES_A_CHUNK // x[0].numel())
    pieces = zip(x.split(size), classes.split(size), strict=True)
    found = torch.cat([relevance(network, *piece, gammas) for piece in pieces])
    return {"relevance": found, "classes": classes}


@_dispensable
def map_features(
    tick: Tick, /, blueprint: Blueprint, own: MakeEncoder | None, seed: int, **tensors: Tensor
) -> Tensors:
    """UMAP as in C.1, of the features of the network that started from `seed`, then and now."""
    untrained = {k: v for k, v in tensors.items() if not k.startswith(NETWORK)}
    places = {}
    with warnings.catch_warnings(action="ignore"):
        import umap  # an extra, and slow to import

        for stage, known in (("before", untrained), ("after", tensors)):
            encoder = _restored(blueprint, own, known, seed).encoder
            rows = enumerate(blueprint.each("x", tensors))
            z = torch.cat(list(itertools.starmap(partial(blueprint.through, encoder), rows)))
            layout = umap.UMAP(min(_UMAP_NEIGHBOURS, len(z) - 1), random_state=seed % 2**32)
            places[stage] = torch.from_numpy(layout.fit_transform(z.cpu().numpy()))
    return places
