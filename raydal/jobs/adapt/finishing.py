"""From trained ensembles to the predictor: choose one, learn from any labels, apply the metric."""

from dataclasses import replace
from typing import Self

import pyarrow as pa
import torch
from torch import Tensor

from raydal.arrays import in_chunks, prefixed
from raydal.cluster.runner import Runner
from raydal.constants import Design
from raydal.data.rows import Rows
from raydal.data.target_labels import TargetLabels
from raydal.ensemble.by_class import balancing_weights
from raydal.ensemble.ensemble import Ensemble, WompModel
from raydal.ensemble.oracle import Oracle
from raydal.families.selection import Judged, best_of
from raydal.few_labels import cross_fitting, design
from raydal.few_labels.labelled import Labelled, with_labels
from raydal.few_labels.outcome import Decided
from raydal.few_labels.refutation import premise_check, without_refuted
from raydal.jobs.adapt.training import Training
from raydal.nn.networks import MakeEncoder
from raydal.nn.training import stream
from raydal.prediction.drift import Profile
from raydal.prediction.predictor import CLASS_WEIGHTS, PROFILE, REFINEMENT, SPACE, Predictor
from raydal.preparation.pair import Prepared
from raydal.runs.predictor import PredictorRecord
from raydal.sampling import derive
from raydal.tensors import as_arrays

_VALUES_A_CHUNK = 1 << 20


class Finishing:
    """After `run`, the `winner`'s last model predicts."""

    def __init__(
        self,
        prepared: Prepared,
        training: Training,
        target: Rows,
        labels: TargetLabels | None,
        encoder: MakeEncoder | None,
    ) -> None:
        self.prepared, self.training, self.target = prepared, training, target
        self._problem, self._given, self._encoder = prepared.problem, labels, encoder
        self.classes = labels.coded(prepared.classes)[1] if labels else prepared.classes
        self.learnt_rows = torch.from_numpy(labels.rows) if labels else torch.arange(0)
        self.oracle = Oracle.of(target.labels, len(target), self.classes).without(self.learnt_rows)
        self.labelled: Labelled | None = None
        self.fitted: cross_fitting.CrossFitted | None = None

    def run(self, runner: Runner, drawn: pa.Table | None) -> Self:
        problem = self._problem
        self._judge(self.training.ensembles)
        rows = problem.target.x.numpy()
        components = torch.from_numpy(in_chunks(problem.space.components, rows, _VALUES_A_CHUNK))
        earlier = drawn and (drawn["round"].null_count < len(drawn))
        self.order = drawn if earlier else self._order(components)
        if self._given:
            self.order = with_labels(self.order, self._given.rows)
            self.labelled = labelled = self._labelled(self._given, components)
            self._judge([without_refuted(each, labelled) for each in self.training.ensembles])
        worth = problem.independent_target_rows / len(problem.target.x)
        profile = Profile.of(problem.space, problem.target.known.numpy(), worth)
        self.arrays = as_arrays(self.model.tensors) | prefixed(SPACE, problem.space._asdict())
        self.arrays |= prefixed(PROFILE, profile._asdict())
        self.decided = Decided(self.model.probabilities, 1.0)
        changes = [self._learn(self.labelled, runner)] if self.labelled else []
        changes += [self._balance()] if problem.settings.metric == "balanced-accuracy" else []
        if changes:
            self._add_refined(f"{self.model.name}, {' and '.join(changes)}")
        return self

    @property
    def model(self) -> WompModel:
        return self.winner.ensemble.trained[-1]

    def predictor(self) -> Predictor:
        record = PredictorRecord(
            classes=self.classes.to_pylist(),
            shape=self._problem.target.x.shape[1:],
            reading=self.prepared.reading,
            parts=self.model.parts,
            new_classes=len(self.classes) - len(self.prepared.classes),
        )
        return Predictor(record, self.arrays, self._encoder)

    def _judge(self, ensembles: list[Ensemble]) -> None:
        self.judged = list(map(self._judged, ensembles))
        self.winner = best_of(self.judged, self._problem, self.training.choice)

    def _judged(self, ensemble: Ensemble) -> Judged:
        checks = [premise_check(ensemble.worst_case, self.labelled)] if self.labelled else []
        classes, oracle = self.prepared.classes.to_pylist(), self.oracle.take(self.prepared.rows)
        return Judged.of(ensemble, self._problem, classes, oracle, checks)

    def _order(self, components: Tensor) -> pa.Table:
        few = slice(min(Design.MOST_ROWS, len(self._problem.target.known)))
        generator = stream(derive(self._problem.settings.seed, "rows to label"))
        places = design.drawing_order(components[few], self.model.probabilities[few], generator)
        return design.order_table(self.prepared.rows[places])

    def _labelled(self, given: TargetLabels, components: Tensor) -> Labelled:
        rows, order = self.prepared.rows.sort()
        places = order[torch.searchsorted(rows, self.learnt_rows)]
        labels = torch.from_numpy(given.coded(self.prepared.classes)[0])
        units = torch.from_numpy(self.target.independent_units()[given.rows])
        sampled = self.model.probabilities, components, units
        return Labelled.of(given.rows, places, labels, self.order, *sampled)

    def _learn(self, labelled: Labelled, runner: Runner) -> str:
        inputs = self.predictor().inputs(self._problem.target.x.numpy())
        units = cross_fitting.units(inputs, labelled, derive(self._problem.settings.seed, "labels"))
        self.fitted = cross_fitting.gathered(runner.run(units), labelled)
        self.arrays |= prefixed(REFINEMENT, self.fitted.refinement.state)
        self.decided = Decided(torch.from_numpy(self.fitted.refinement(inputs)), 1.0)
        return f"refined by {len(labelled.labels):,} target labels"

    def _balance(self) -> str:
        weights = balancing_weights(self.decided.chances)
        self.arrays[CLASS_WEIGHTS] = weights.numpy()
        self.decided = self.decided._replace(class_weights=weights)
        return "weighted to equal class shares"

    def _add_refined(self, protocol: str) -> None:
        parts, ensemble = self.model.parts, self.winner.ensemble
        model = WompModel("refined", protocol, self.decided.probabilities, parts, {}, "refined")
        final = self._judged(replace(ensemble, trained=[*ensemble.trained, model]))
        self.judged = [final if each is self.winner else each for each in self.judged]
        self.winner = final
