"""Networks that learn from the source's rows, moved onto the target by optimal transport."""

import torch
from torch import Generator, Tensor
from torch.nn import functional as F

from raydal.adaptation import views
from raydal.adaptation.problem import Problem
from raydal.constants import Transport
from raydal.families.contract import Family, Plan, RunUnits
from raydal.families.one_network import RowMap, network_plan
from raydal.nn.neighbours import several_nearest

_MOST_PIVOTS = 10**8


class OptimalTransport(Family):
    name = "transport"
    data = ("tables",)

    def plan(self, problem: Problem, run: RunUnits) -> Plan:
        view = views.in_own_units(problem, ranks=False)
        return network_plan(problem, view, ", the source transported", fit_map=barycentric_map)


def barycentric_map(
    source: Tensor, weights: Tensor, target: Tensor, generator: Generator
) -> RowMap:
    """The exact plan's barycentric map (Courty et al. 2017), averaged over neighbouring rows."""
    import ot  # slow to import

    drawn = torch.multinomial(
        weights.cpu(), min(len(source), Transport.MOST_ANCHORS), True, generator=generator
    )
    rows, counts = drawn.unique(return_counts=True)
    anchors, ends, mass = (
        source[rows],
        target[: Transport.MOST_ANCHORS],
        counts.double() / counts.sum(),
    )
    # Given tensors, POT would open a GPU wherever there is one.
    costs = torch.cdist(anchors, ends).square().double().numpy(force=True)
    plan, log = ot.emd(mass.numpy(), [], costs, numItermax=_MOST_PIVOTS, log=True)
    if log["warning"]:
        raise ArithmeticError(f"optimal transport did not converge: {log['warning']}")
    moves = (torch.from_numpy(plan) / mass[:, None]).to(ends) @ ends - anchors
    return lambda x: (
        x + F.embedding_bag(several_nearest(x, anchors, Transport.NEIGHBOURS), moves, mode="mean")
    )
