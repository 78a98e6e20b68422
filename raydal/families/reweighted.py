"""Boosted trees under importance weights, on the columns in which the domains overlap."""

from raydal.adaptation import views
from raydal.adaptation.problem import Problem
from raydal.families.classical import ClassicalFamily, with_target_priors
from raydal.families.contract import Plan, RunUnits, TrainingData
from raydal.learners.boosted import Boosted
from raydal.learners.learner import Learner


class Reweighted(ClassicalFamily):
    name = "reweighted"
    method = "boosted"
    learner = Boosted

    def automatic(self, problem: Problem) -> bool:
        shift = problem.shift
        return bool(super().automatic(problem) and shift and (shift.importance != 1).any())

    def plan(self, problem: Problem, run: RunUnits) -> Plan:
        view = views.corrected(problem, without_moved=True)
        return self.planned(view._replace(protocol=f"{view.protocol}, reweighted"), _reweighted)


def _reweighted(data: TrainingData, seed: int) -> Learner:
    # The root flattens the weights (Shimodaira 2000): it trades a little bias for much variance.
    rows = data.source, data.labels, data.importance.sqrt()
    return with_target_priors(Boosted.fit(*rows, len(data.sorted_classes), seed), data)
