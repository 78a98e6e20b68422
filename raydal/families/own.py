"""ADDA with one encoder for both domains, which the user's function makes."""

import torch

from raydal.adaptation import views
from raydal.adaptation.problem import Problem
from raydal.families.contract import Family, Plan, RunUnits
from raydal.families.one_network import adversarial, network_plan
from raydal.nn.networks import MakeEncoder, Network, seeded


class Own(Family):
    name = "own"
    reusable = False

    def __init__(self, encoder: MakeEncoder | None = None) -> None:
        self.encoder = encoder

    def unsuitable(self, problem: Problem) -> str | None:
        if not self.encoder:
            return "needs an encoder, as module:function"
        if not (reason := super().unsuitable(problem)):
            with seeded(0, torch.device("cpu")):
                # This raises if the encoder does not fit the rows.
                Network(self.encoder, problem.source.x.shape[1:], len(problem.priors))
        return reason

    def plan(self, problem: Problem, run: RunUnits) -> Plan:
        view, protocol = views.default(problem, ranks=False), ", aligned by ADDA"
        return network_plan(problem, view, protocol, train=adversarial, encoder=self.encoder)
