"""The baseline: networks that learn from the source, with no adaptation."""

from raydal.adaptation import views
from raydal.adaptation.problem import Problem
from raydal.families.contract import Family, Plan, RunUnits
from raydal.families.one_network import network_plan


class SourceOnly(Family):
    name = "source-only"
    adapts = False

    def automatic(self, problem: Problem) -> bool:
        return problem.images or (problem.wants_networks and problem.same_units)

    def plan(self, problem: Problem, run: RunUnits) -> Plan:
        if problem.images:
            return network_plan(problem, views.as_given(problem), perturbation=0.0)
        return network_plan(problem, views.in_source_units(problem))
