"""From trained ensembles to a run: choose a model, learn from any labels, and evaluate it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from raydal.adaptation.cross_fitting import cross_fit
from raydal.adaptation.domains.labels import covered, updated
from raydal.adaptation.domains.records import finished
from raydal.adaptation.held_out_source import public_case, source_rows
from raydal.adaptation.preparation import Prepared, source_copies
from raydal.adaptation.summary import AdaptSummary, LabelsRecord, ShiftRecord
from raydal.adaptation.training import Outcome
from raydal.arrays import Arrays, in_chunks, normalised
from raydal.cluster.runner import Runner
from raydal.data.rows import Rows
from raydal.data.target_labels import TargetLabels
from raydal.errors import listed
from raydal.evaluate import labels as design
from raydal.evaluate import regression
from raydal.evaluate.coverage import Calibration
from raydal.evaluate.evaluation import Candidate, Ensemble, choose, evaluate
from raydal.evaluate.labels import Labelled, TargetBeliefs
from raydal.evaluate.measured import without_rejected
from raydal.evaluate.observing import HeldOutRows
from raydal.evaluate.own_domains import LEVEL, OwnDomains, Public
from raydal.evaluate.scores import Oracle
from raydal.families.problem import Problem
from raydal.features.scaling import FeatureOrigins
from raydal.metrics import Scored
from raydal.models.drift import SPACE_ROWS, ImpliedAccuracy, Profile, TargetSpace
from raydal.models.predictor import CLASS_WEIGHTS, Predictor, stored_whole
from raydal.models.recalibration import Recalibration
from raydal.models.refinement import Refinement
from raydal.records import Notice, notices
from raydal.runs.folder import Run
from raydal.runs.predictor import PredictorRecord
from raydal.runs.records import JobRecord
from raydal.sampling import derive, generator
from raydal.shift.columns import moved_columns
from raydal.tasks import Classification
from raydal.track_record import TrackRecord

if TYPE_CHECKING:
    from raydal.nn.networks import MakeEncoder

_EVALUATE = {"classification": evaluate, "regression": regression.evaluate}
_VALUES_A_CHUNK = 1 << 20
_COMPARED_AXES = 4
"""The principal axes along which labelled rows are compared with the others, beside the columns."""


class Finishing:
    """The steps after training: choose a model, learn from any labels, and evaluate."""

    def __init__(
        self,
        prepared: Prepared,
        trained: Outcome,
        target: Rows,
        labels: TargetLabels | None,
        drawn: pa.Table | None,
        encoder: "MakeEncoder | None",
        record: TrackRecord,
    ) -> None:
        """`drawn` is the `sample.parquet` of an earlier run of the job, if there is one."""
        self._prepared, self._trained, self._target = prepared, trained, target
        self._labels, self._encoder, self._track_record = labels, encoder, record
        self._limit: float | None = None
        self._problem = problem = prepared.problem
        self._task, self._ensembles = problem.task, trained.ensembles
        self._goal = trained.ensembles[0].worst_case.context.goal
        self._labelled: Labelled | None = None
        self._covered: list[int] | None = None
        """The only targets that the labels speak for, unless they speak for all."""
        self._blend: dict[str, float] = {}
        self._space, self._copies = _target_space(problem), source_copies(problem)
        self._choose()
        numbers = self._predictor().domain_numbers(target) if trained.by_domain else None
        self._domains = None if numbers is None else numbers[prepared.rows]
        self._components = in_chunks(self._space.components, problem.target.x, _VALUES_A_CHUNK)
        # The order comes from the model without labels, so that every copy of the run has it.
        in_use = drawn is not None and drawn["round"].null_count < len(drawn)
        self._order = drawn if in_use else self._drawing_order()

    def _choose(self) -> None:
        self._winner, name = choose(self._ensembles, self._labelled)
        self._parts, arrays = self._trained.stored[name]
        self._arrays = arrays | stored_whole(self._space)

    @property
    def _learnt(self) -> Labelled | None:
        """The labelled rows, unless there are none or all were set aside."""
        return self._labelled if self._labelled and not self._labelled.doubt else None

    @property
    def _uncovered(self) -> np.ndarray:
        """The mask of the rows of those targets that the labels do not speak for."""
        if self._domains is None or self._covered is None:
            return np.zeros_like(self._copies)
        return ~np.isin(self._domains, self._covered)

    def run(self, source_name: str, record: JobRecord, runner: Runner) -> Run:
        problem, target, rows = self._problem, self._target, self._prepared.rows
        if self._labels:
            self._order = design.with_labels(self._order, self._labels.rows)
            self._labelled = labelled = self._read_labels(self._labels, runner)
            self._ensembles = [
                each._replace(worst_case=without_rejected(each.worst_case, labelled))
                for each in self._ensembles
            ]
            self._choose()
        source = source_rows(self._winner, self._trained.predictions, problem)
        public = self._by_public_record(source)
        unrefined, by_domain = self._winner.candidates[-1], self._trained.by_domain
        if (final := self._refined(unrefined, runner)) is not unrefined:
            self._replace_winner(
                self._winner._replace(candidates=[*self._winner.candidates, final])
            )
        self._update_targets(unrefined, final)

        learnt, level = self._learnt, problem.settings.coverage or self._task.usual_coverage
        calibration = self._calibration(final, source, public, level or LEVEL)
        self._limit = level and calibration.limit(self._task, level)
        predictor = self._predictor()
        outputs = predictor.predict(target)
        self._arrays |= self._drift_arrays()
        # Labels of only some targets have gone into those targets' estimates.
        sample = self._labelled if self._covered is None else None
        unused = learnt.unused if learnt and sample else np.empty(0, int)
        left_out = rows[np.r_[learnt.places, unused]] if learnt else None
        oracle = Oracle.of(target, self._task, rows, left_out)
        found = _EVALUATE[self._task.name](self._ensembles, final.name, outputs, oracle, sample)
        ids = np.arange(len(target)) if target.ids is None else target.ids
        table = predictor.table(outputs, ids)
        of_rows: dict[str, object] = {
            "coverage": level and calibration.record(level, table, oracle)
        }
        if self._task.classes and calibration.basis in ("labels", "own-domains"):
            of_rows["decided_alone"] = calibration.decided_alone(final.probabilities.max(1))
        if public and public.signals:
            of_rows["signals"] = public.signals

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
            oracle_source_only_accuracy=oracle.accuracy(baseline)
            if baseline is not None and self._task.classes
            else None,
            oracle_source_only_metric=None
            if baseline is None
            else oracle.metric(self._goal, baseline),
            changed_by_adapting=changed,
            target_labels=self._labels_record(unrefined, final),
            source_copies=int(self._copies.sum()),
            **dict(found.evaluation) | of_rows,
        )
        if by_domain:
            own = self._winner.worst_case.context.own_domains
            estimates: list[Sequence[float | None]] = [
                (summary.metric_estimate, *(summary.metric_range or (None, None)))
            ]
            if own and len(own.by_target) > 1:
                estimates = [each[self._goal.name] for each in own.by_target]
            taught = rows[learnt.places] if learnt else rows[:0]
            records = finished(
                by_domain.domains, target, outputs, oracle, self._goal, estimates, taught
            )
            fields = {"domains": list(records), "candidates": list(by_domain.candidates)}
            summary = summary.model_copy(update=fields)
        tables = {
            "predictions": table,
            "sample": self._order,
            **found.tables,
        }
        if self._labels:
            tables["labels"] = self._labels.table()
        if by_domain and by_domain.columns:
            tables["domain_shift"] = by_domain.columns
        if not self._task.classes:
            tables["fit"] = calibration.fit_table(self._task)
        if problem.comparable and problem.coded:
            coding = problem.coded.codings[0]
            rescaled = diagnosis.shift.rescaled if diagnosis else range(len(coding.inputs))
            tables["shift"] = moved_columns(
                problem.source.x, problem.target.x, coding, rescaled, predictor.coarsely
            )
        return Run(summary, record, tables, {"models": self._arrays}, predictor=predictor.record)

    def _by_public_record(self, source: HeldOutRows) -> Public | None:
        """What public shifts say of the target, if they apply. For numbers that gives the range."""
        problem, worst = self._problem, self._winner.worst_case
        own = worst.context.own_domains
        if (
            worst.independent
            or not problem.comparable
            or problem.chosen_families
            or (own and own.basis == "own-domains")
        ):
            return None
        outputs = self._winner.candidates[-1].probabilities
        case = public_case(self._target.name, outputs, source, problem, self._track_record)
        if not (own or self._task.classes):
            self._expect(OwnDomains.of({case: []}, [], self._goal, self._track_record))
        return case.public

    def _replace_winner(self, winner: Ensemble) -> None:
        self._ensembles = [winner if each is self._winner else each for each in self._ensembles]
        self._winner = winner

    def _expect(self, own: OwnDomains) -> None:
        """Make these the estimates of the ensemble that predicts."""
        worst = self._winner.worst_case
        context = replace(worst.context, own_domains=own)
        self._replace_winner(self._winner._replace(worst_case=replace(worst, context=context)))

    def _update_targets(self, before: Candidate, after: Candidate) -> None:
        """Let the labels correct the estimates of each of several targets."""
        own, by_domain = self._winner.worst_case.context.own_domains, self._trained.by_domain
        if own and by_domain and self._learnt and len(own.by_target) > 1:
            assert self._domains is not None
            numbers = [n for n, each in enumerate(by_domain.domains) if each.target]
            by_target = [
                updated(
                    prior, self._domains == n, self._goal, self._task, (before, after), self._learnt
                )
                for n, prior in zip(numbers, own.by_target, strict=True)
            ]
            self._expect(own._replace(by_target=by_target))

    def _calibration(
        self, model: Candidate, source: HeldOutRows, public: Public | None, level: float
    ) -> Calibration:
        """Target labels if they are enough for this `level`, else domains, and else the source."""
        labelled, by_domain = self._learnt, self._trained.by_domain
        if labelled and self._covered is None and labelled.counted + 1 >= round(1 / (1 - level), 6):
            assert model.cross_validated is not None
            outputs, truth = (
                x[: labelled.counted] for x in (model.cross_validated, labelled.truth)
            )
            return Calibration([HeldOutRows(outputs, truth, labelled.weights)], "labels")
        if by_domain and by_domain.held_out:
            return Calibration(by_domain.held_out, "own-domains")
        return Calibration([source], public and "public-shifts", public)

    def _predictor(self) -> Predictor:
        """The predictor with the arrays that are stored so far."""
        by_domain = self._trained.by_domain
        record = PredictorRecord(
            **PredictorRecord.fields_of(self._task),
            limit=self._limit,
            shape=self._problem.target.x.shape[1:],
            reading=self._prepared.reading,
            parts=self._parts,
            new_classes=len(self._task.classes) - len(self._problem.task.classes),
            domains=by_domain.predictor.model_copy(update={"refined": self._covered})
            if by_domain
            else None,
            shows_weighted=self._goal.name == "balanced-accuracy" and self._goal.threshold is None,
        )
        return Predictor(record, self._arrays, self._encoder)

    def _drift_arrays(self) -> Arrays:
        """What `predict` compares new rows with."""
        problem, predictor = self._problem, self._predictor()
        worth = problem.context.independent_target_rows / len(problem.target.x)
        columns = FeatureOrigins.of(problem.coded.codings[1]).column if problem.coded else None
        profile = Profile.fit(
            self._space, problem.usable_target, worth, predictor.coarsely, columns
        )
        # The models are surer of the rows that they trained on than they will be of new ones.
        unseen = ~self._copies
        if self._learnt:
            unseen[self._learnt.places] = False
        if (
            len(rows := np.flatnonzero(unseen)[:SPACE_ROWS]) < profile.fewest_rows
            or not self._task.classes
        ):
            return stored_whole(profile)
        domains = None if self._domains is None else self._domains[rows]
        batch = predictor.monitored(problem.target.x[rows], domains)
        implied = ImpliedAccuracy.fit(batch, profile.importances[profile.columns[:-1]])
        return stored_whole(profile) | stored_whole(implied)

    def _drawing_order(self) -> pa.Table:
        few = np.flatnonzero(~self._copies[self._problem.target.usable])[: design.DESIGN_ROWS]
        probabilities = self._winner.candidates[-1].probabilities[few]
        rng = generator(self._problem.settings.seed, "rows to label")
        probabilities = self._task.coarsened(probabilities)
        weights = self._goal.class_weights(probabilities) if len(few) else None
        outputs = probabilities if weights is None else normalised(probabilities * weights)
        chances = design.drawing_chances(self._goal, Scored.by_belief(outputs, probabilities))
        rows, components = self._prepared.rows[few], self._components[few]
        return design.drawing_order(rows, components, probabilities, rng, chances)

    def _read_labels(self, labels: TargetLabels, runner: Runner) -> Labelled:
        """The labelled rows that can be used. Any class that only they have joins the task."""
        problem, rows = self._problem, self._prepared.rows
        (truth, self._task), by_number = problem.task.with_labels(labels), rows.argsort()
        probabilities = self._winner.candidates[-1].probabilities
        features = in_chunks(self._space, problem.target.x, _VALUES_A_CHUNK)

        def decisions(some: np.ndarray) -> np.ndarray:
            weights = self._goal.class_weights(some)
            return self._task.strata(self._task.decide(some if weights is None else some * weights))

        places = by_number[rows[by_number].searchsorted(labels.rows)]
        drawn = design.drawn_rows(self._order)
        if self._domains is not None and not np.isin(labels.rows, drawn).all():
            self._covered = covered(self._domains, places)
        labelled = Labelled.of(
            rows=labels.rows,
            places=places,
            truth=truth,
            groups=self._target.independent_units()[labels.rows],
            order=self._order,
            beliefs=TargetBeliefs(
                probabilities=self._task.coarsened(probabilities),
                task=None if self._task.classes else self._task,
                decisions=decisions(probabilities),
                features=np.hstack([features, self._components[:, :_COMPARED_AXES]]),
                copies=self._copies | self._uncovered,
            ),
            cross_validate=lambda some: decisions(self._cross_fit(some, runner)[2]),
        )
        if not self._task.classes:
            return labelled
        # A class whose labels were all set aside cannot be learnt.
        kept = np.union1d(np.arange(len(problem.task.classes)), labelled.truth)
        self._task = Classification(tuple(self._task.classes[number] for number in kept))
        return replace(labelled, truth=kept.searchsorted(labelled.truth))

    def _cross_fit(
        self, labelled: Labelled, runner: Runner
    ) -> tuple[Refinement | Recalibration, np.ndarray, np.ndarray]:
        """A refinement, its probabilities on the target, and the labelled rows' held-out ones."""
        inputs = self._predictor().inputs(self._problem.target.x, self._domains)
        seed = derive(self._problem.settings.seed, "labels")
        refinement, held_out = cross_fit(inputs, labelled, self._task, seed, runner)
        outputs = np.where(self._uncovered[:, None], inputs.probabilities, refinement(inputs))
        return refinement, outputs, held_out

    def _refined(self, model: Candidate, runner: Runner) -> Candidate:
        """The model after the target labels and the metric, whose arrays are stored too."""
        settings, name, changes = self._problem.settings, model.name, []
        if labelled := self._learnt:
            refinement, probabilities, held_out = self._cross_fit(labelled, runner)
            self._arrays |= stored_whole(refinement)
            self._blend = dict(zip(refinement.CANDIDATES, refinement.weights.tolist(), strict=True))
            model = replace(model, probabilities=probabilities, cross_validated=held_out)
            changes.append(f"refined by {len(labelled.truth):,} target labels")
        by_domain = self._trained.by_domain
        weights = by_domain.class_weights if by_domain and not labelled else None
        weights = self._goal.class_weights(model.probabilities) if weights is None else weights
        if weights is not None:
            self._arrays[CLASS_WEIGHTS] = weights
            model = replace(model, class_weights=weights)
            changes.append(f"weighted for {settings.metric}")
        if not changes:
            return model
        protocol = f"{name}, {' and '.join(changes)}"
        return replace(model, name="refined", family="refined", kind="refined", protocol=protocol)

    def _labels_record(self, unrefined: Candidate, final: Candidate) -> LabelsRecord | None:
        if not self._labels or not (labelled := self._labelled):
            return None
        given = len(self._labels.rows)
        record = LabelsRecord(
            rows=given,
            unused=given - len(labelled.truth),
            counted=labelled.counted,
            sampling=labelled.sampling,
            new_classes=list(self._task.classes[len(self._problem.task.classes) :]),
            struck_out=[m.name for each in self._ensembles for m in each.worst_case.rejected],
            weights=self._blend,
        )
        if final.cross_validated is None or not self._task.classes:
            return record
        counted, truth = slice(labelled.counted), labelled.truth[: labelled.counted]
        padding = (0, 0), (0, len(record.new_classes))
        before = np.pad(unrefined.probabilities[labelled.places], padding)

        def right(probabilities: np.ndarray) -> int:
            return int((self._task.decide(final.weighted(probabilities[counted])) == truth).sum())

        counts = {
            "right_before": right(before),
            "right_after": right(final.cross_validated),
            "commonest": int(np.bincount(truth).max()),
        }
        return record.model_copy(update=counts)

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
        copies = self._copies.any() and (
            f"{self._copies.sum():,} of {len(self._copies):,} target rows are copies of source "
            "rows, on which the models were trained. raydal sample does not draw them, and what "
            "labels measure leaves them out. Remove them from the target if you can"
        )
        found = notices({"new-classes": message, "source-copies": copies}) + failed
        if self._covered is None or not (self._labelled and self._trained.by_domain):
            return found
        names = [self._trained.by_domain.domains[number].name for number in self._covered]
        uneven = (
            "the labels are no random sample of all targets together, so they count only for "
            f"{listed(names)}, each by itself"
        )
        return [
            *found,
            Notice(code="labels-of-some-targets", message=uneven),
            *self._labelled.notices(),
        ]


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
        map(str, problem.task.coarse.classes), problem.context.target_priors.tolist(), strict=True
    )
    weights = ensemble.worst_case.estimators
    rescaled = sum(w for each, w in weights.items() if each.family.rescales)
    rescaled /= sum(weights.values()) or 1
    follows = [
        any(each.rescales for each in families) or not shift.rescaled,
        any(each.adapts for each in families),
    ]
    return ShiftRecord(
        kind=shift.kind,
        outside=shift.outside,
        class_shares=dict(sorted(shares)) if shift.priors else None,
        rescaled=diagnosis.names(shift.rescaled),
        moved=diagnosis.names(shift.moved),
        rescaled_weight=rescaled if shift.rescaled and weights else None,
        applied=all(follows),
    )
