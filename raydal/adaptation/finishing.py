"""From trained ensembles to a run: choose a model, learn from any labels, and evaluate it."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from raydal.adaptation.cross_fitting import cross_fit
from raydal.adaptation.preparation import Prepared
from raydal.adaptation.summary import AdaptSummary, LabelsRecord, ShiftRecord
from raydal.adaptation.training import Outcome
from raydal.arrays import in_chunks
from raydal.cluster.runner import Runner
from raydal.data.rows import Rows
from raydal.data.target_labels import TargetLabels
from raydal.errors import listed
from raydal.evaluate import labels as design
from raydal.evaluate.evaluation import Candidate, Ensemble, choose, evaluate
from raydal.evaluate.labels import Labelled
from raydal.evaluate.measured import without_rejected
from raydal.evaluate.scores import Oracle
from raydal.families.problem import Problem
from raydal.features.scaling import FeatureOrigins
from raydal.models.drift import SPACE_ROWS, Profile, TargetSpace
from raydal.models.predictor import CLASS_WEIGHTS, Predictor, stored_whole
from raydal.models.refinement import CANDIDATES
from raydal.records import Notice, notices
from raydal.runs.folder import Run
from raydal.runs.predictor import PredictorRecord
from raydal.runs.records import JobRecord
from raydal.sampling import derive, generator
from raydal.shift.columns import moved_columns
from raydal.tasks import METRICS, Classification

if TYPE_CHECKING:
    from raydal.nn.networks import MakeEncoder

_VALUES_A_CHUNK = 1 << 20


class Finishing:
    """The steps after training. The constructor chooses the model, and `run` does the rest."""

    def __init__(
        self,
        prepared: Prepared,
        trained: Outcome,
        target: Rows,
        labels: TargetLabels | None,
        drawn: pa.Table | None,
        encoder: "MakeEncoder | None",
    ) -> None:
        """`drawn` is the `sample.parquet` of an earlier run of the job, if there is one."""
        self._prepared, self._trained, self._target = prepared, trained, target
        self._labels, self._encoder = labels, encoder
        self._problem = problem = prepared.problem
        self._task, self._labelled, self._ensembles = problem.task, None, trained.ensembles
        self._winner, name = choose(self._ensembles)

        space = _target_space(problem)
        components = in_chunks(space.components, problem.target.x, _VALUES_A_CHUNK)
        # The order comes from the model without labels, so that every copy of the run has it.
        in_use = drawn is not None and drawn["round"].null_count < len(drawn)
        self._order = drawn if in_use else self._drawing_order(components)
        if labels:
            self._order = design.with_labels(self._order, labels.rows)
            self._labelled = labelled = self._read_labels(labels, components)
            self._ensembles = [
                each._replace(worst_case=without_rejected(each.worst_case, labelled))
                for each in self._ensembles
            ]
            self._winner, name = choose(self._ensembles, labelled)

        worth = problem.context.independent_target_rows / len(problem.target.x)
        self._parts, arrays = trained.stored[name]
        self._arrays = arrays | stored_whole(space)
        self._arrays |= stored_whole(Profile.fit(space, problem.usable_target, worth))

    def run(self, source_name: str, record: JobRecord, runner: Runner) -> Run:
        problem, target, rows = self._problem, self._target, self._prepared.rows
        unrefined, ensembles = self._winner.candidates[-1], self._ensembles
        final = self._refined(unrefined, runner)
        if final is not unrefined:
            winner = self._winner._replace(candidates=[*self._winner.candidates, final])
            ensembles = [winner if each is self._winner else each for each in ensembles]

        predictor = self._predictor()
        outputs = predictor.predict(target)
        oracle = Oracle.of(target, self._task, rows, self._labels.rows if self._labels else None)
        found = evaluate(ensembles, final.name, outputs, oracle, self._labelled)

        baseline, diagnosis, changed = self._trained.baseline, problem.diagnosis, None
        if baseline is not None:
            changed = self._task.loss(*map(self._task.decide, (baseline, outputs[rows]))).mean()
        summary = AdaptSummary(
            source=source_name,
            target=target.name,
            protocol=self._prepared.protocol,
            columns=self._prepared.columns,
            warnings=[*self._prepared.notices, *self._notices(), *found.notices],
            shift=_shift_record(self._winner, problem),
            shift_rule=diagnosis.shift.rule if diagnosis else None,
            shift_evidence=diagnosis.evidence if diagnosis else None,
            oracle_source_only_accuracy=None if baseline is None else oracle.accuracy(baseline),
            changed_by_adapting=changed,
            target_labels=self._labels_record(unrefined, final),
            **dict(found.evaluation),
        )
        ids = np.arange(len(target)) if target.ids is None else target.ids
        tables = {
            "predictions": self._task.table(outputs, ids),
            "sample": self._order,
            **found.tables,
        }
        if self._labels:
            tables["labels"] = self._labels.table()
        if problem.comparable and problem.coded:
            coding = problem.coded.codings[0]
            rescaled = diagnosis.shift.rescaled if diagnosis else range(len(coding.inputs))
            tables["shift"] = moved_columns(
                problem.source.x, problem.target.x, coding, rescaled, predictor.probabilities
            )
        return Run(summary, record, tables, {"models": self._arrays}, predictor=predictor.record)

    def _predictor(self) -> Predictor:
        """The predictor with the arrays that are stored so far."""
        record = PredictorRecord(
            classes=list(self._task.classes),
            shape=self._problem.target.x.shape[1:],
            reading=self._prepared.reading,
            parts=self._parts,
            new_classes=len(self._task.classes) - len(self._problem.task.classes),
        )
        return Predictor(record, self._arrays, self._encoder)

    def _drawing_order(self, components: np.ndarray) -> pa.Table:
        few = slice(min(design.DESIGN_ROWS, len(self._problem.usable_target)))
        probabilities = self._winner.candidates[-1].probabilities[few]
        rng = generator(self._problem.settings.seed, "rows to label")
        return design.drawing_order(self._prepared.rows[few], components[few], probabilities, rng)

    def _read_labels(self, labels: TargetLabels, components: np.ndarray) -> Labelled:
        """The labelled rows. Any class that only they have joins the task."""
        truth, classes = labels.coded(pa.array(self._task.classes))
        self._task, rows = Classification.of(classes), self._prepared.rows
        by_number = rows.argsort()
        return Labelled.of(
            rows=labels.rows,
            places=by_number[rows[by_number].searchsorted(labels.rows)],
            truth=truth,
            groups=self._target.independent_units()[labels.rows],
            order=self._order,
            probabilities=self._winner.candidates[-1].probabilities,
            components=components,
        )

    def _refined(self, model: Candidate, runner: Runner) -> Candidate:
        """The model after the target labels and the metric, whose arrays are stored too."""
        settings, name, changes = self._problem.settings, model.name, []
        if labelled := self._labelled:
            inputs = self._predictor().inputs(self._problem.target.x)
            refinement, held_out = cross_fit(
                inputs, labelled, derive(settings.seed, "labels"), runner
            )
            self._arrays |= stored_whole(refinement)
            self._blend = dict(zip(CANDIDATES, refinement.weights.tolist(), strict=True))
            model = replace(model, probabilities=refinement(inputs), cross_validated=held_out)
            changes.append(f"refined by {len(labelled.truth):,} target labels")
        if class_weights := METRICS[settings.metric].class_weights:
            self._arrays[CLASS_WEIGHTS] = weights = class_weights(model.probabilities)
            model = replace(model, class_weights=weights)
            changes.append(f"weighted for {settings.metric}")
        if not changes:
            return model
        protocol = f"{name}, {' and '.join(changes)}"
        return replace(model, name="refined", family="refined", kind="refined", protocol=protocol)

    def _labels_record(self, unrefined: Candidate, final: Candidate) -> LabelsRecord | None:
        if not (labelled := self._labelled) or final.cross_validated is None:
            return None
        counted, truth = slice(labelled.counted), labelled.truth[: labelled.counted]
        new_classes = self._task.classes[len(self._problem.task.classes) :]
        before = np.pad(unrefined.probabilities[labelled.places], ((0, 0), (0, len(new_classes))))

        def right(probabilities: np.ndarray) -> int:
            return int((self._task.decide(final.weighted(probabilities[counted])) == truth).sum())

        return LabelsRecord(
            rows=len(labelled.truth),
            counted=labelled.counted,
            sampling=labelled.sampling,
            new_classes=list(new_classes),
            struck_out=[m.name for each in self._ensembles for m in each.worst_case.rejected],
            weights=self._blend,
            right_before=right(before),
            right_after=right(final.cross_validated),
            commonest=int(np.bincount(truth).max()),
        )

    def _notices(self) -> list[Notice]:
        known = len(self._problem.task.classes)
        new = self._task.classes[known:]
        count = int((self._labelled.truth >= known).sum()) if self._labelled else 0
        message = new and (
            f"the source lacks {listed(new)}, which {count:,} target labels have. It is learnt "
            "from those alone. If it is a misspelling, correct it"
        )
        failures = (
            f"the family {name} failed, and is left out: {error}. Run it alone to see more"
            for name, error in self._trained.failures.items()
        )
        failed = [Notice(code="family-failed", message=each) for each in failures]
        return notices({"new-classes": message}) + failed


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


def _shift_record(ensemble: Ensemble, problem: Problem) -> ShiftRecord | None:
    """The diagnosis by the columns' names, for the ensemble that predicts."""
    if ensemble.worst_case.independent or not (diagnosis := problem.diagnosis):
        return None
    shift, families = diagnosis.shift, [each.family for each in ensemble.worst_case.members]
    shares = zip(
        map(str, problem.task.classes), problem.context.target_priors.tolist(), strict=True
    )
    follows = [
        any(each.rescales for each in families) or not shift.rescaled,
        any(each.skips_moved for each in families) or not shift.moved,
        any(each.adapts for each in families),
    ]
    return ShiftRecord(
        kind=shift.kind,
        outside=shift.outside,
        class_shares=dict(sorted(shares)) if shift.priors else None,
        rescaled=diagnosis.names(shift.rescaled),
        moved=diagnosis.names(shift.moved),
        left_out=diagnosis.names(shift.left_out),
        applied=all(follows),
    )
