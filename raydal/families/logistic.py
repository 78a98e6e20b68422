"""Logistic regression."""

from raydal.adaptation.problem import Problem
from raydal.families.classical import ClassicalFamily
from raydal.learners.logistic import Logistic


class LogisticRegression(ClassicalFamily):
    name = "logistic"
    learner = Logistic

    def automatic(self, problem: Problem) -> bool:
        return True

    def weight(self, problem: Problem) -> float:
        """Off the source's rows it counts as much as both kinds of tree, which are flat there."""
        shift = problem.shift
        return 2 if shift and not shift.overlaps and shift.kind != "batch" else 1
