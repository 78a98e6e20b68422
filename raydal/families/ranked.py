"""Networks that see each value as its rank within its own domain's column."""

from raydal.adaptation import views
from raydal.adaptation.problem import Problem
from raydal.families.contract import Family, Plan, RunUnits
from raydal.families.one_network import network_plan


class Ranked(Family):
    name = "ranked"
    data = ("tables",)

    def plan(self, problem: Problem, run: RunUnits) -> Plan:
        return network_plan(problem, views.in_own_units(problem, ranks=True))
