"""Extremely randomised trees."""

from raydal.families.classical import ClassicalFamily
from raydal.learners.forest import Forest


class ExtraTrees(ClassicalFamily):
    name = "forest"
    learner = Forest
