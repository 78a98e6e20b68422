"""Networks that learn from the source under the linear optimal-transport map onto the target."""

import torch
from torch import Generator, Tensor

from raydal.adaptation import views
from raydal.adaptation.problem import Problem
from raydal.constants import Transport
from raydal.families.contract import Family, Plan, RunUnits
from raydal.families.one_network import RowMap, network_plan


class Linear(Family):
    name = "linear"
    data = ("tables",)

    def plan(self, problem: Problem, run: RunUnits) -> Plan:
        view = views.in_own_units(problem, ranks=False)
        return network_plan(problem, view, ", the source mapped linearly", fit_map=linear_map)


def linear_map(source: Tensor, weights: Tensor, target: Tensor, generator: Generator) -> RowMap:
    """The Monge map between Gaussians (Flamary et al. 2019), within the leading principal axes."""
    import ot  # slow to import

    pooled = torch.cat([source[: Transport.MOST_ANCHORS], target[: Transport.MOST_ANCHORS]])
    axes = torch.randn(
        source.shape[1], min(Transport.MOST_AXES, *pooled.shape), generator=generator
    )
    axes = axes.to(source.device)
    for _ in range(3):
        axes = torch.linalg.qr(pooled.T @ (pooled @ axes)).Q
    a, b = (source @ axes).double(), (target @ axes).double()
    mass, shrinkage = (
        (weights / weights.sum()).double(),
        Transport.SHRINKAGE * torch.eye(len(axes.T)),
    )
    covariances = (a.T.cov(aweights=mass, correction=0), b.T.cov(correction=0))
    moments = mass @ a, b.mean(0), *(each + shrinkage.to(a) for each in covariances)
    # Given tensors, POT would open a GPU wherever there is one.
    found = ot.gaussian.bures_wasserstein_mapping(*(each.numpy(force=True) for each in moments))
    matrix, offset = (torch.from_numpy(each).to(a) for each in found)

    def moved(x: Tensor) -> Tensor:
        z = (x @ axes).double()
        return x + (z @ matrix + offset - z).float() @ axes.T

    return moved
