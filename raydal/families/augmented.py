"""Networks that learn from the source's images under random affine maps and gains."""

from raydal.adaptation import views
from raydal.adaptation.problem import Problem
from raydal.families.contract import Family, Plan, RunUnits
from raydal.families.one_network import network_plan


class Augmented(Family):
    name = "augmented"
    data = ("images",)

    def automatic(self, problem: Problem) -> bool:
        return True

    def plan(self, problem: Problem, run: RunUnits) -> Plan:
        return network_plan(problem, views.pixels(problem, reframe=True))
