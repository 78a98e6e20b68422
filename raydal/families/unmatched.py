"""The families that need no correspondence between the columns: each member finds an alignment.

These are the methods of Gulrajani and Hashimoto (2022). Their members' agreement is evidence.
"""

from raydal.families.contract import Family, Plan, RunUnits
from raydal.families.problem import Problem

_MOST_COLUMNS = 8192
"""The limit for principal components, whose cost grows with the cube of the columns."""


class UnmatchedFamily(Family):
    needs_same_columns = False
    independent_seeds = True

    def automatic(self, problem: Problem) -> bool:
        return True

    def unsuitable(self, problem: Problem) -> str | None:
        width = max(side.x[0].size for side in (problem.source, problem.target))
        if "tables" in self.data and width > _MOST_COLUMNS:
            return f"takes rows of up to {_MOST_COLUMNS:,} values, not {width:,}"
        return super().unsuitable(problem)


class Map(UnmatchedFamily):
    """Orthogonal maps from the whitened target onto the whitened source, under one classifier."""

    name = "map"
    seeds = 8

    def plan(self, problem: Problem, run: RunUnits) -> Plan:
        from raydal.families.maps import map_plan

        return map_plan(problem, run, problem.settings.seeds or self.seeds)


class AddaFamily(UnmatchedFamily):
    """ADDA with a separate encoder for each domain (B.2). Its settings have the family's name."""

    seeds = 16

    def plan(self, problem: Problem, run: RunUnits) -> Plan:
        from raydal.families.adda import adda_plan

        return adda_plan(problem, getattr(problem.settings, self.name))


class CNN(AddaFamily):
    name = "cnn"
    data = ("images",)


class Orthogonal(AddaFamily):
    name = "orthogonal"


class MLP(AddaFamily):
    name = "mlp"

    def automatic(self, problem: Problem) -> bool:
        return False


FAMILIES: list[Family] = [Map(), CNN(), Orthogonal(), MLP()]
"""The most general one comes first."""
