"""Gradient-boosted trees."""

from raydal.families.classical import ClassicalFamily
from raydal.learners.boosted import Boosted


class BoostedTrees(ClassicalFamily):
    name = "boosted"
    learner = Boosted
