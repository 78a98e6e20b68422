"""The target rows that the members predicted: which to label, and what new rows must be like."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from raydal.adaptation.preparation import Prepared, source_copies
from raydal.arrays import Arrays, in_chunks, normalised
from raydal.evaluate import labels as design
from raydal.families.problem import Problem
from raydal.features.scaling import FeatureOrigins
from raydal.metrics import Goal
from raydal.models.drift import SPACE_ROWS, ImpliedAccuracy, Profile, TargetSpace
from raydal.models.predictor import Predictor, stored_whole
from raydal.records import Notice, notices
from raydal.sampling import generator
from raydal.scored import Scored

_VALUES_A_CHUNK = 1 << 20
_COMPARED_AXES = 4
"""The principal axes along which labelled rows are compared with the others, beside the columns."""


class SampledTarget:
    """A row's *place* is its number in this sample, and `rows` has its number in the target."""

    def __init__(self, prepared: Prepared) -> None:
        self._problem = problem = prepared.problem
        self.x, self.rows = problem.target.x, prepared.rows
        self.space, self.copies = _target_space(problem), source_copies(problem)
        self.domains: np.ndarray | None = None
        """Each row's place among the predictor's known domains, if it has any."""
        self._components = in_chunks(self.space.components, self.x, _VALUES_A_CHUNK)

    def places(self, rows: np.ndarray) -> np.ndarray:
        by_number = self.rows.argsort()
        return np.asarray(by_number[self.rows[by_number].searchsorted(rows)])

    def features(self) -> np.ndarray:
        """The (rows, features) in which labelled rows might differ from the others."""
        columns = in_chunks(self.space, self.x, _VALUES_A_CHUNK)
        return np.hstack([columns, self._components[:, :_COMPARED_AXES]])

    def drawing_order(self, outputs: np.ndarray, goal: Goal) -> pa.Table:
        """`sample.parquet`, for a model with these calibrated outputs."""
        problem = self._problem
        few = np.flatnonzero(~self.copies[problem.target.usable])[: design.DESIGN_ROWS]
        belief = problem.task.coarsened(outputs[few])
        weights = goal.class_weights(belief) if len(few) else None
        weighted = belief if weights is None else normalised(belief * weights)
        chances = design.drawing_chances(goal, Scored.by_belief(weighted, belief))
        rng = generator(problem.settings.seed, "rows to label")
        return design.drawing_order(self.rows[few], self._components[few], belief, rng, chances)

    def drift_arrays(self, predictor: Predictor, learnt: np.ndarray) -> Arrays:
        """What `predict` compares new rows with. `learnt` are the places of the labelled rows."""
        problem = self._problem
        worth = problem.context.independent_target_rows / len(self.x)
        columns = FeatureOrigins.of(problem.coded.codings[1]).column if problem.coded else None
        profile = Profile.fit(self.space, problem.usable_target, worth, predictor.coarsely, columns)
        # The models are surer of the rows that they trained on than they will be of new ones.
        unseen = np.setdiff1d(np.flatnonzero(~self.copies), learnt)[:SPACE_ROWS]
        if len(unseen) < profile.fewest_rows or not problem.task.has_accuracy:
            return stored_whole(profile)
        domains = None if self.domains is None else self.domains[unseen]
        batch = predictor.monitored(self.x[unseen], domains)
        implied = ImpliedAccuracy.fit(batch, profile.importances[profile.columns[:-1]])
        return stored_whole(profile) | stored_whole(implied)

    def notices(self) -> list[Notice]:
        message = self.copies.any() and (
            f"{self.copies.sum():,} of {len(self.copies):,} target rows are copies of source rows, "
            "on which the models were trained. raydal sample does not draw them, and the measured "
            "figures leave them out. Remove them from the target if you can"
        )
        return notices({"source-copies": message})


def _target_space(problem: Problem) -> TargetSpace:
    """The target in its own units. Pixels share one unit, and a constant column keeps one."""
    x = problem.usable_target[:SPACE_ROWS].reshape(-1, problem.target.x[0].size)
    if problem.coded:
        scaling = FeatureOrigins.of(problem.coded.codings[1]).scaling(x)
        units = np.where(
            np.isinf(scaling.deviation), np.abs(scaling.mean).clip(min=1) / 2, scaling.deviation
        )
    else:
        scaling = FeatureOrigins.of_numbers(x.shape[1]).scaling(x)
        units = np.full(x.shape[1], float(x.std()))
    return TargetSpace.fit(x, replace(scaling, deviation=units))
