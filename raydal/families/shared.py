"""ADDA with one encoder for both domains."""

from raydal.adaptation import views
from raydal.adaptation.problem import Problem
from raydal.families.contract import Family, Plan, RunUnits
from raydal.families.one_network import adversarial, network_plan


class Shared(Family):
    name = "shared"

    def automatic(self, problem: Problem) -> bool:
        return problem.images

    def plan(self, problem: Problem, run: RunUnits) -> Plan:
        view = views.default(problem, ranks=True)
        return network_plan(problem, view, ", aligned by ADDA", train=adversarial)
