"""The families whose members read both domains with one network, which the run can store."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from torch import Generator, Tensor
from torch.nn import functional as F

from raydal.adaptation.network import Labelled, NetworkSettings, train_network
from raydal.adaptation.problem import Problem
from raydal.adaptation.views import View
from raydal.constants import Networks
from raydal.families.contract import Group, Plan, TrainingData
from raydal.families.rows import Domain
from raydal.nn.networks import MakeEncoder, Network, built_in
from raydal.runs.predictor import Part
from raydal.tensors import Tensors

RowMap = Callable[[Tensor], Tensor]
FitMap = Callable[[Tensor, Tensor, Tensor, Generator], RowMap]
"""From the source's rows, their weights and the target's rows to a map of source rows."""
Train = Callable[[Callable[[], Network], Labelled, Tensor, NetworkSettings, Generator], Network]
"""From a maker of fresh networks, the source's rows and the target's to a trained network."""


def supervised(
    fresh: Callable[[], Network],
    rows: Labelled,
    _: Tensor,
    settings: NetworkSettings,
    rng: Generator,
) -> Network:
    return train_network(fresh(), rows, settings, rng)


def adversarial(
    fresh: Callable[[], Network],
    rows: Labelled,
    x: Tensor,
    settings: NetworkSettings,
    rng: Generator,
) -> Network:
    return train_network(fresh(), rows, settings, rng, target=x)


def network_plan(
    problem: Problem,
    view: View,
    protocol: str = "",
    *,
    train: Train = supervised,
    fit_map: FitMap | None = None,
    encoder: MakeEncoder | None = None,
    **changes: object,
) -> Plan:
    """A plan in which each member is one network, which `train` returns.

    `protocol` is added to the view's, and `changes` apply to the settings `network`.
    """
    source = problem.source
    settings = problem.settings.network.with_defaults_for(source.x[source.train()]).changed(changes)
    make = encoder or partial(built_in, width=settings.width)
    part = Part(network="own" if encoder else "built-in", width=settings.width)
    many = problem.images and len(source.x) >= Networks.MANY_IMAGES
    return Plan(
        view._replace(protocol=view.protocol + protocol),
        partial(_fit, train, fit_map, make, settings),
        steps=settings.steps or 0,
        stored_form=part,
        members=Networks.FEWER_MEMBERS if many else None,
    )


def _fit(
    train: Train,
    fit_map: FitMap | None,
    encoder: MakeEncoder,
    settings: NetworkSettings,
    data: TrainingData,
    generators: Sequence[Generator],
) -> Group:
    (generator,), classes = generators, len(data.sorted_classes)
    moved = fit_map(*data.whole_source, data.target, generator) if fit_map else lambda x: x
    rows = Labelled(moved(data.source), F.one_hot(data.labels, classes).float(), data.weights)
    fresh = partial(Network, encoder, rows.x.shape[1:], classes)
    return _NetworkMember(train(fresh, rows, data.target, settings, generator), moved)


@dataclass(frozen=True)
class _NetworkMember(Group):
    network: Network
    source_map: RowMap

    def _inputs(self, x: Tensor, domain: Domain) -> Tensor:
        return self.source_map(x) if domain == "source" else x

    def logits(self, x: Tensor, domain: Domain) -> Tensor:
        return self.network.logits(self._inputs(x, domain))[None]

    def latents(self, x: Tensor, domain: Domain) -> Tensor:
        return self.network.latents(self._inputs(x, domain))[None]

    def features(self, x: Tensor, domain: Domain) -> Tensor:
        return self.network.features(self._inputs(x, domain))[None]

    def weights(self) -> Tensors:
        return self.network.state_dict()
