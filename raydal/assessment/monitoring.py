"""`assess` for a log of one model's scores: its metric in each domain, measured or estimated."""

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from raydal import track_record
from raydal.assessment.calibrating import LogDomains
from raydal.assessment.causes import moved_columns
from raydal.assessment.job import AssessSettings
from raydal.assessment.log import Log
from raydal.assessment.partly_labelled import Updated, by_some_labels
from raydal.assessment.summary import AssessSummary
from raydal.cluster.job import describe
from raydal.cluster.runner import Runner
from raydal.data.domains import domain_notices
from raydal.data.identifiers import row_ids
from raydal.data.roles import ColumnType
from raydal.data.rows import make_rows
from raydal.data.target_labels import TargetLabels
from raydal.errors import InputError, listed
from raydal.evaluate import labels as design
from raydal.evaluate.own_domains import Case, OwnDomains, domain_record, estimate
from raydal.evaluate.summary import DomainRecord, MetricFigures, with_coherent_constant
from raydal.evaluate.trust import Verdict, deciding
from raydal.metrics import Goal
from raydal.records import Notice, data_notices, notices
from raydal.runs.folder import Run, labelling_tables
from raydal.runs.locations import Location
from raydal.sampling import generator
from raydal.scored import Scored

_IDENTIFYING_ROWS = 200
"""A job is known by its first rows, so that it stays the same as its log grows."""


class MonitorJob:
    def __init__(
        self, log: Log, settings: AssessSettings, folder_of: Callable[[str], Location | None]
    ) -> None:
        self._log, self.settings, self._track_record = log, settings, track_record.read()
        self._domains = LogDomains(log, settings.seed)
        self._start = len(log.truth) - len(log.tables[-1])
        """The number of the last table's first row. Labels and predictions go by that table."""
        start = make_rows("", log.scores[: min(_IDENTIFYING_ROWS, len(log.tables[0]))])
        hash = describe("assess", settings, (start, False), model=log.model).hash
        record = describe("assess", settings, *((each, False) for each in log.tables))
        self.record, folder = record.model_copy(update={"hash": hash}), folder_of(hash)
        self._earlier = labelling_tables(folder, self.record) if folder else {}

    def run(self, runner: Runner) -> Run:
        log, domains, record = self._log, self._domains, self._track_record
        cases = domains.cases(record, runner)
        evidence = {number: domains.evidence(number, cases) for number in cases}
        beliefs = {number: domains.belief(number) for number in self._targets(cases)}
        rows = np.hstack([domains.all[number].rows for number in beliefs]) - self._start
        everything = functools.reduce(Scored.joined, beliefs.values())
        order, targets = self._order(rows, everything), dict[int, Updated]()
        for number, belief in beliefs.items():
            priors = {
                g: estimate(cases[number], evidence[number], g, record) for g in log.goal.reported
            }
            own = domains.all[number].rows
            targets[number] = by_some_labels(
                priors, belief, log.task, log.truth[own], order, own - self._start
            )

        records = [self._record(n, cases, evidence, targets) for n in range(len(domains.all))]
        samples = {each.name: domains.shuffled(n) for n, each in enumerate(domains.all)}
        columns, causes = moved_columns(log, samples, [each.name for each in records if each.alert])
        records = [r.model_copy(update={"moved_columns": causes.get(r.name, [])}) for r in records]
        own_domains = OwnDomains.of(
            {cases[n]: evidence[n] for n in targets}, records, log.goal, record
        )
        summary, limit = self._summary(records, targets, own_domains, everything), None
        if level := self.settings.coverage or log.task.usual_coverage:
            calibration = domains.calibration(next(iter(targets)), cases)
            limit = calibration.limit(log.task, level)
        tables = self._tables(rows, everything, order, limit)
        if level:
            found = calibration.record(level, tables["predictions"])
            summary = summary.model_copy(update={"coverage": found})
        return Run(summary, self.record, tables | columns)

    def _targets(self, cases: Mapping[int, Case]) -> list[int]:
        """The domains that lack labels. With none, the answer is about the latest ones."""
        domains = self._domains
        if cases and all(domains.all[n].rows[0] < self._start for n in cases):
            raise InputError(
                f"no labelled period comes before those of {self._log.tables[-1].name}: give the "
                "earlier table first, or if the order does not matter, pass --domain instead of "
                "--time"
            )
        latest = [n for n in cases if domains.all[n].period == domains.all[-1].period]
        live = [n for n in latest if domains.all[n].rows[0] >= self._start]
        if not (found := [n for n in cases if n not in domains.complete] or live or latest):
            raise InputError(
                f"the {self._log.goal.name} is undefined here: choose another --metric"
            )
        return found

    def _record(
        self,
        number: int,
        cases: Mapping[int, Case],
        evidence: Mapping[int, Sequence[Case]],
        targets: Mapping[int, Updated],
    ) -> DomainRecord:
        log, (name, rows, _) = self._log, self._domains.all[number]
        known, complete = rows[log.known[rows]], number in self._domains.complete
        if number in cases:
            updated = (
                None
                if complete or not targets[number].sampling
                else targets[number].estimates[log.goal]
            )
            reference = [] if evidence[number] else self._domains.reference_values(number)
            found = domain_record(
                cases[number], evidence[number], log.goal, self._track_record, updated, reference
            )
        else:
            scored = log.scored(self._domains.shuffled(number) if complete else known)
            found = DomainRecord(
                name=name, rows=len(rows), measured=log.goal(scored) if complete else None
            )
        return found.model_copy(update={"labelled": len(known), "target": number in targets})

    def _summary(
        self,
        records: list[DomainRecord],
        targets: Mapping[int, Updated],
        own: OwnDomains,
        belief: Scored,
    ) -> AssessSummary:
        log, goal, first = self._log, self._log.goal, self._log.tables[0]
        sizes = [records[number].rows for number in targets]

        def figures(metric: Goal) -> MetricFigures:
            value, low, high = np.average(
                [each.estimates[metric] for each in targets.values()], 0, sizes
            )
            return MetricFigures(
                estimate=value, range=(low, high), baseline=metric.baseline(belief)
            )

        metrics = {each.name: figures(each) for each in goal.reported}
        if goal.of_numbers:
            metrics = with_coherent_constant(metrics)
        accuracy, metric = metrics.get("accuracy"), metrics[goal.name]
        measured = all(each.measured for each in targets.values())
        checks = [] if measured else own.checks
        trust = Verdict(checks).trust
        return AssessSummary(
            source=first.name,
            target=log.tables[-1].name,
            columns=[ColumnType(**dict(each)) for each in first.layout.columns]
            if first.layout
            else [],
            warnings=self._notices(
                [records[n].name for n in targets if targets[n].sampling == "not-random"]
            ),
            classes=sorted(log.task.classes),
            predictor=log.model,
            accuracy_floor=None,
            task=log.task.name,
            metrics={} if accuracy else metrics,
            accuracy_estimate=accuracy and accuracy.estimate,
            estimate_range=accuracy and accuracy.range,
            basis="labels" if measured else own.basis,
            trust=trust,
            trust_reason="; ".join(each.finding for each in deciding(checks, trust)),
            checks=checks,
            metric=goal.name,
            positive=None if goal.positive is None else log.task.classes[goal.positive],
            threshold=goal.threshold,
            fail_below=self.settings.fail_below,
            metric_estimate=metric.estimate,
            metric_range=metric.range,
            metric_baseline=metric.baseline,
            oracle_accuracy=None,
            oracle_interval=None,
            oracle_rows=0,
            oracle_ece=None,
            models=[],
            domains=records,
        )

    def _notices(self, not_random: Sequence[str]) -> list[Notice]:
        tables = self._log.tables
        thinned = self._domains.thinned and (
            "whether a row gets a label depends on its score. To avoid that bias, the measured "
            "figures use a subsample of the labelled rows whose scores are distributed like those "
            "of all rows"
        )
        message = not_random and (
            f"the labels that have come for {listed(not_random)} are not a random sample of the "
            "rows, so they are used only as far as that bias can be corrected. For an unbiased "
            "measurement, label the rows that raydal sample draws"
        )
        found = data_notices(*(each.notes for each in tables), self._log.notes)
        found += domain_notices(tables[0], tables[-1]) if tables[0].has_domains else []
        return found + notices({"labels-not-random": message, "labels-by-score": thinned})

    def _order(self, rows: np.ndarray, belief: Scored) -> pa.Table:
        """`sample.parquet` for the targets' `rows`. An earlier one stays if it drew some."""
        order, rng = self._earlier.get("sample"), generator(self.settings.seed, "rows to label")
        if not (order and np.isin(design.drawn_rows(order), rows).any()):
            few = rng.permutation(np.flatnonzero(rows >= 0))[: design.DESIGN_ROWS]
            chances = design.drawing_chances(self._log.goal, belief := belief.take(few))
            order = design.drawing_order(
                rows[few],
                belief.truth[:, :0],
                self._log.task.coarsened(belief.calibrated),
                rng,
                chances,
            )
            table = self._log.tables[-1]
            order = order.append_column("id", row_ids(table.ids, len(table)).take(order["row"]))
        labelled = np.isin(order["row"], np.flatnonzero(self._log.known[self._start :]))
        return order.set_column(2, "labelled", pa.array(labelled))

    def _tables(
        self, rows: np.ndarray, belief: Scored, order: pa.Table, limit: float | None
    ) -> dict[str, pa.Table]:
        log, table = self._log, self._log.tables[-1]
        own = np.argsort(rows)[(rows < 0).sum() :]
        ids = np.arange(len(table)) if table.ids is None else table.ids
        belief = belief.take(own)
        outputs = log.task.shown(belief.calibrated, belief.probabilities)
        predictions = log.task.table(outputs, ids.take(rows[own]), belief.decisions)
        for name, column in log.task.regions(outputs, limit).items() if limit is not None else ():
            predictions = predictions.append_column(name, column)
        # A repeated job must still have the labels that it was given, in a file or in the log.
        truth = log.truth[self._start :]
        given = [np.asarray(each["row"]) for each in self._earlier.values()]
        given.append(log.given.rows if log.given else np.empty(0))
        kept = np.intersect1d(
            np.hstack(given).astype(int), np.flatnonzero(log.known[self._start :])
        )
        names = (
            np.array([*map(str, log.task.classes), ""])[truth[kept]]
            if log.task.classes
            else truth[kept]
        )
        labels = TargetLabels(kept, names.tolist())
        return {"predictions": predictions, "sample": order} | (
            {"labels": labels.table()} if len(kept) else {}
        )
