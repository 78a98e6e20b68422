"""From trained ensembles to a run: choose a model, learn from any labels, and evaluate it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from raydal.adaptation.diagnosing import shift_record
from raydal.adaptation.domains.labels import updated
from raydal.adaptation.domains.records import finished
from raydal.adaptation.held_out_source import public_case, source_rows
from raydal.adaptation.learning import Learning
from raydal.adaptation.preparation import Prepared
from raydal.adaptation.sampled_target import SampledTarget
from raydal.adaptation.summary import AdaptSummary
from raydal.adaptation.training import Outcome
from raydal.cluster.runner import Runner
from raydal.data.rows import Rows
from raydal.data.target_labels import TargetLabels
from raydal.evaluate import labels as design
from raydal.evaluate import regression
from raydal.evaluate.coverage import Calibration
from raydal.evaluate.evaluation import Candidate, Ensemble, choose, evaluate
from raydal.evaluate.labels import Labelled
from raydal.evaluate.measured import without_rejected
from raydal.evaluate.observing import HeldOutRows
from raydal.evaluate.own_domains import LEVEL, OwnDomains, Public
from raydal.evaluate.scores import Oracle
from raydal.evaluate.summary import DomainRecord, Evaluation
from raydal.models.predictor import CLASS_WEIGHTS, Predictor, stored_whole
from raydal.records import Notice
from raydal.runs.folder import Run
from raydal.runs.predictor import PredictorRecord
from raydal.runs.records import JobRecord
from raydal.shift.columns import moved_columns
from raydal.tasks.contract import Task
from raydal.track_record import TrackRecord

if TYPE_CHECKING:
    from raydal.nn.networks import MakeEncoder

_EVALUATE = {"classification": evaluate, "regression": regression.evaluate}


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
        self._problem, self._ensembles = prepared.problem, trained.ensembles
        self._goal = trained.ensembles[0].worst_case.context.goal
        self._learning: Learning | None = None
        self._sample = sample = SampledTarget(prepared)
        self._choose()
        numbers = self._predictor().domain_numbers(target) if trained.by_domain else None
        sample.domains = None if numbers is None else numbers[sample.rows]
        # The order comes from the model without labels, so that every copy of the run has it.
        if drawn is None or drawn["round"].null_count == len(drawn):
            drawn = sample.drawing_order(self._model.probabilities, self._goal)
        self._order = design.with_labels(drawn, labels.rows) if labels else drawn

    @property
    def _task(self) -> Task:
        return self._learning.task if self._learning else self._problem.task

    @property
    def _model(self) -> Candidate:
        return self._winner.candidates[-1]

    @property
    def _learnt(self) -> Labelled | None:
        """The labelled rows, unless there are none or all were set aside."""
        labelled = self._learning.labelled if self._learning else None
        return labelled if labelled and not labelled.doubt else None

    @property
    def _measuring(self) -> Labelled | None:
        """The labelled rows, unless there are none or they speak for only some targets."""
        return self._learning.labelled if self._learning and not self._learning.covered else None

    def run(self, source_name: str, record: JobRecord, runner: Runner) -> Run:
        problem, target, sample = self._problem, self._target, self._sample
        if self._labels:
            self._take_labels(self._labels, runner)
        source = source_rows(self._winner, self._trained.predictions, problem)
        public, unrefined = self._by_public_record(source), self._model
        self._refine()
        self._update_targets(unrefined)

        level = problem.settings.coverage or self._task.usual_coverage
        calibration = self._calibration(source, public, level or LEVEL)
        predictor = self._predictor(level and calibration.limit(self._task, level))
        outputs = predictor.predict(target)
        table = predictor.table(
            outputs, np.arange(len(target)) if target.ids is None else target.ids
        )
        learnt = self._learnt.places if self._learnt else np.empty(0, int)
        self._arrays |= sample.drift_arrays(predictor, learnt)

        unused = self._learnt.unused if self._learnt and self._measuring else learnt
        oracle = Oracle.of(target, self._task, sample.rows, sample.rows[np.union1d(learnt, unused)])
        found = _EVALUATE[self._task.name](
            self._ensembles, self._model.name, outputs, oracle, self._measuring
        )
        diagnosis, by_domain = problem.diagnosis, self._trained.by_domain
        struck_out = [m.name for each in self._ensembles for m in each.worst_case.rejected]
        summary = AdaptSummary(
            source=source_name,
            target=target.name,
            protocol=self._prepared.protocol,
            columns=self._prepared.columns,
            warnings=[*self._notices(), *found.notices],
            shift=shift_record(self._winner, problem),
            shift_rule=diagnosis.shift.rule if diagnosis else None,
            shift_evidence=diagnosis.evidence if diagnosis else None,
            target_labels=self._learning
            and self._learning.record(unrefined, self._model, struck_out),
            source_copies=int(sample.copies.sum()),
            coverage=calibration.record(level, table, oracle) if level else None,
            decided_alone=calibration.decided_alone(self._task, self._model.probabilities),
            domains=self._domain_records(found.evaluation, outputs, oracle, sample.rows[learnt]),
            candidates=list(by_domain.candidates) if by_domain else [],
            **self._against_baseline(outputs, oracle),
            **dict(found.evaluation)
            | {"signals": found.evaluation.signals or (public and public.signals)},
        )
        tables = {"predictions": table, **found.tables, **calibration.tables(self._task)}
        tables |= self._tables(predictor)
        return Run(summary, record, tables, {"models": self._arrays}, predictor=predictor.record)

    def _choose(self) -> None:
        labelled = self._learning.labelled if self._learning else None
        self._winner, name = choose(self._ensembles, labelled)
        self._parts, arrays = self._trained.stored[name]
        self._arrays = arrays | stored_whole(self._sample.space)

    def _take_labels(self, labels: TargetLabels, runner: Runner) -> None:
        """Sort the labels, and choose again among the members that they do not refute."""
        self._learning = learning = Learning(
            labels, self._order, self._sample, self._problem, runner
        )
        learning.sort(self._model, self._predictor(), self._goal, self._target.independent_units())
        self._ensembles = [
            each._replace(worst_case=without_rejected(each.worst_case, learning.labelled))
            for each in self._ensembles
        ]
        self._choose()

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
        outputs = self._model.probabilities
        case = public_case(self._target.name, outputs, source, problem, self._track_record)
        if not (own or self._task.has_accuracy):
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

    def _refine(self) -> None:
        """Make the model learn from the target labels and suit the metric, and store both."""
        model, changes, by_domain = self._model, [], self._trained.by_domain
        if self._learning and self._learnt:
            model, arrays = self._learning.refine(model, self._predictor())
            self._arrays |= arrays
            changes.append(f"refined by {len(self._learnt.truth):,} target labels")
        weights = by_domain.class_weights if by_domain and not self._learnt else None
        weights = self._goal.class_weights(model.probabilities) if weights is None else weights
        if weights is not None:
            self._arrays[CLASS_WEIGHTS] = weights
            model = replace(model, class_weights=weights)
            changes.append(f"weighted for {self._goal.name}")
        if changes:
            protocol = f"{model.name}, {' and '.join(changes)}"
            model = replace(
                model, name="refined", family="refined", kind="refined", protocol=protocol
            )
            self._replace_winner(
                self._winner._replace(candidates=[*self._winner.candidates, model])
            )

    def _update_targets(self, unrefined: Candidate) -> None:
        """Let the labels correct the estimates of each of several targets."""
        own, by_domain = self._winner.worst_case.context.own_domains, self._trained.by_domain
        if own and by_domain and self._learnt and len(own.by_target) > 1:
            domains, models = np.asarray(self._sample.domains), (unrefined, self._model)
            numbers = [n for n, each in enumerate(by_domain.domains) if each.target]
            by_target = [
                updated(prior, domains == number, self._goal, self._task, models, self._learnt)
                for number, prior in zip(numbers, own.by_target, strict=True)
            ]
            self._expect(own._replace(by_target=by_target))

    def _calibration(self, source: HeldOutRows, public: Public | None, level: float) -> Calibration:
        """Target labels if they are enough for this `level`, else domains, and else the source."""
        labelled, by_domain = self._measuring, self._trained.by_domain
        if labelled and labelled.counted + 1 >= round(1 / (1 - level), 6):
            assert self._model.cross_validated is not None
            outputs = self._model.cross_validated[: labelled.counted]
            rows = HeldOutRows(outputs, labelled.truth[: labelled.counted], labelled.weights)
            return Calibration([rows], "labels")
        if by_domain and by_domain.held_out:
            return Calibration(by_domain.held_out, "own-domains")
        return Calibration([source], public and "public-shifts", public)

    def _predictor(self, limit: float | None = None) -> Predictor:
        """The predictor with the arrays that are stored so far."""
        domains = self._trained.by_domain.predictor if self._trained.by_domain else None
        if domains and self._learning:
            domains = domains.model_copy(update={"refined": self._learning.covered})
        record = PredictorRecord(
            **PredictorRecord.fields_of(self._task),
            limit=limit,
            shape=self._sample.x.shape[1:],
            reading=self._prepared.reading,
            parts=self._parts,
            new_classes=len(self._task.classes) - len(self._problem.task.classes),
            domains=domains,
            shows_weighted=self._goal.name == "balanced-accuracy" and self._goal.threshold is None,
        )
        return Predictor(record, self._arrays, self._encoder)

    def _against_baseline(self, outputs: np.ndarray, oracle: Oracle) -> dict[str, Any]:
        """The summary's fields on the model that does not adapt."""
        if (baseline := self._trained.baseline) is None:
            return {"oracle_source_only_accuracy": None}
        decisions = map(self._task.decide, (baseline, outputs[self._sample.rows]))
        accuracy = oracle.accuracy(baseline) if self._task.has_accuracy else None
        return {
            "oracle_source_only_accuracy": accuracy,
            "oracle_source_only_metric": oracle.metric(self._goal, baseline),
            "changed_by_adapting": self._task.loss(*decisions).mean(),
        }

    def _domain_records(
        self, evaluation: Evaluation, outputs: np.ndarray, oracle: Oracle, learnt: np.ndarray
    ) -> list[DomainRecord]:
        if not (by_domain := self._trained.by_domain):
            return []
        ends = evaluation.metric_range or (None, None)
        estimates: list[Sequence[float | None]] = [(evaluation.metric_estimate, *ends)]
        if (own := self._winner.worst_case.context.own_domains) and len(own.by_target) > 1:
            estimates = [each[self._goal.name] for each in own.by_target]
        given = self._target, outputs, oracle, self._goal, estimates, learnt
        return list(finished(by_domain.domains, *given))

    def _tables(self, predictor: Predictor) -> dict[str, pa.Table]:
        """The tables on the labels, and on the columns that moved."""
        problem, by_domain, tables = self._problem, self._trained.by_domain, {"sample": self._order}
        if self._labels:
            tables["labels"] = self._labels.table()
        if by_domain and by_domain.columns:
            tables["domain_shift"] = by_domain.columns
        if problem.comparable and problem.coded:
            coding, diagnosis = problem.coded.codings[0], problem.diagnosis
            rescaled = diagnosis.shift.rescaled if diagnosis else range(len(coding.inputs))
            tables["shift"] = moved_columns(
                problem.source.x, problem.target.x, coding, rescaled, predictor.coarsely
            )
        return tables

    def _notices(self) -> list[Notice]:
        domains = self._trained.by_domain.domains if self._trained.by_domain else []
        failures = (
            f"the family {name} failed, and is left out: {error}. Run it alone to see more"
            for name, error in self._trained.failures.items()
        )
        return [
            *self._prepared.notices,
            *(self._learning.notices(domains) if self._learning else ()),
            *self._sample.notices(),
            *(Notice(code="family-failed", message=each) for each in failures),
        ]
