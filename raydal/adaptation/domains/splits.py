"""Which domains train and which are predicted, in each fold and for each target."""

import functools
import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from raydal.adaptation import preparation
from raydal.adaptation.preparation import Prepared
from raydal.data.dependence import independent_rows, related_notices, with_related_rows
from raydal.data.domains import Domain, domains_of, next_period
from raydal.data.limits import FEWEST_ROWS
from raydal.data.matching import paired_columns
from raydal.data.rows import Rows
from raydal.errors import InputError
from raydal.families.problem import DomainSample, Problem
from raydal.families.settings import AdaptSettings
from raydal.features.coding import Coding
from raydal.features.coding_choice import Coded, coding_for, from_source
from raydal.records import data_notices
from raydal.runs.predictor import DomainsRecord, Reading
from raydal.sampling import FOLDS, assign_folds, generator
from raydal.tasks.choice import task_of
from raydal.tasks.contract import Task

MOST_FOLDS = 12
"""With more labelled domains or periods, groups of them are held out together."""
_FOLD_ROWS, _FOLD_ROWS_A_DOMAIN = 7500, 100
"""A fold trains on a sample, which still shows each of many domains' scales."""
_FINAL_ROWS, _FEWEST_FINAL_MODELS = 40_000, 2
"""The rows of all final models of a family together. With many rows, few models differ little."""
DOMAIN_ROWS: int = DomainsRecord.model_fields["most_rows"].default


class Training(NamedTuple):
    """A sample of some labelled domains in random order. Its `domains` are their numbers."""

    rows: Rows
    task: Task
    labels: np.ndarray
    folds: np.ndarray
    ages: np.ndarray
    """By how many periods each row is older than the latest."""


class Split(NamedTuple):
    """What a unit gets. The `target` holds its domains one after the other, without labels."""

    training: Training
    target: Rows
    columns: list[int]
    """The source's columns that the run's target has too."""
    codings: list[Coding] | None = None
    """The run's codings of both sides. A fold has none, and fits its own."""

    @property
    def models(self) -> int:
        """How many models of each family are trained, each without another fifth of the rows."""
        if not self.codings:
            return 1
        return int(np.clip(_FINAL_ROWS // len(self.training.labels), _FEWEST_FINAL_MODELS, FOLDS))

    def problem(self, settings: AdaptSettings, own_scales: bool = False) -> Problem:
        source, task, labels, folds, _ = self.training
        codings = self.codings or 2 * from_source(source, self.columns).codings
        x = [coding(rows).x for coding, rows in zip(codings, (source, self.target), strict=True)]
        ours, theirs = (
            DomainSample(
                x=own,
                folds=its_folds,
                row_limit=settings.rows,
                groups=None if rows.groups is None else rows.independent_units(),
                domains=np.asarray(rows.domains),
            )
            for own, its_folds, rows in (
                (x[0], folds, source),
                (x[1], assign_folds(np.arange(len(x[1]))), self.target),
            )
        )
        coded = Coded([source, self.target], codings, [], "name")
        return Problem(task, ours, labels, theirs, "name", settings, coded, own_scales=own_scales)


def from_the_past(source: Rows, target: Rows) -> Rows:
    """The source in time order, without the periods that no target comes after.

    Its classes are then in the order in which they first appeared.
    """
    if source.periods is None:
        return source
    domains, targets = domains_of(source), domains_of(target)
    first, last = targets[0], targets[-1].period
    if first.period is not None and not any((each.period or 0) < first.period for each in domains):
        raise InputError(
            f'no labelled period comes before "{first.name}", so it cannot be predicted from its '
            "past: remove its rows, or if the order does not matter, pass --domain instead of "
            "--time"
        )
    past = [each.rows for each in domains if last is None or (each.period or 0) < last]
    kept = source.take(np.hstack(past))
    later = len(source) - len(kept)
    return kept.noted(
        f"{later:,} rows are not used, since they are not earlier than the target"
        if later
        else None
    )


class Domains:
    """The labelled domains and the targets, numbered in that order, and the samples of them."""

    def __init__(self, source: Rows, target: Rows, settings: AdaptSettings) -> None:
        self._source, self._target, self._settings = source, target, settings
        self.task = task_of(source, settings.metric)
        self._labels = self.task.encode(source.labels, len(source))
        self._strata = self.task.strata(self._labels)
        self.goal = settings.goal(
            self.task.classes, self.task.priors(self._labels[self._strata >= 0])
        )
        labelled, targets = domains_of(source), domains_of(target)
        if source.periods is not None and target.periods is None:
            targets = [each._replace(period=next_period(labelled)) for each in targets]
        self.all: list[Domain] = [*labelled, *targets]
        self.labelled = range(len(labelled))
        self.targets = range(len(labelled), len(self.all))
        self._places, match = paired_columns(source, target)
        if not match:
            raise InputError(
                f"{target.name} has other columns than {source.name}: rename them, or leave out "
                "--domain and --time to seek a map between the two"
            )
        self._columns = sorted(self._places)
        # No target may learn from its future, so the run's one coding is that of the first's past.
        self._coded = from_source(self._sample(self.past(self.targets[0]), None), self._columns)
        (coding,) = self._coded.codings
        self.codings = [coding, coding_for(target, coding, self._places)]
        self.training = functools.cache(self._training)

    def labelled_rows(self, number: int) -> np.ndarray:
        rows = self.all[number].rows
        return rows[self._strata[rows] >= 0] if number in self.labelled else rows[:0]

    def past(self, number: int) -> tuple[int, ...]:
        """The labelled domains that a target may learn from."""
        period = self.all[number].period
        return tuple(
            n for n in self.labelled if period is None or (self.all[n].period or 0) < period
        )

    def folds(self) -> list[tuple[tuple[int, ...], tuple[int, ...]]]:
        """The domains that train and those that are held out, in each fold.

        Periods are held out in blocks that grow towards the past, so the latest stand alone.
        """
        large = [n for n in self.labelled if len(self.labelled_rows(n)) >= FEWEST_ROWS]
        if self._source.periods is None:
            groups = [tuple(large[start::MOST_FOLDS]) for start in range(MOST_FOLDS)]
            found = [(tuple(n for n in self.labelled if n not in each), each) for each in groups]
        else:
            periods = sorted({self.all[n].period or 0 for n in self.labelled})[:0:-1]
            ends = np.geomspace(1, max(1, len(periods)), MOST_FOLDS).round().astype(int)
            ends = np.maximum(ends, np.arange(1, MOST_FOLDS + 1))
            blocks = (periods[a:b] for a, b in itertools.pairwise([0, *ends]))
            groups = [tuple(n for n in large if self.all[n].period in b) for b in blocks][::-1]
            found = [(self.past(self._first_in(each)), each) for each in groups if each]
        return [
            (training, held_out)
            for training, held_out in found
            if held_out and sum(len(self.labelled_rows(n)) for n in training) >= FEWEST_ROWS
        ]

    def _first_in(self, numbers: Sequence[int]) -> int:
        return min(numbers, key=lambda number: self.all[number].period or 0)

    def horizon(self, number: int, training: Sequence[int]) -> float:
        """How long after the last of the `training` domains a domain lies."""
        return (self.all[number].period or 0) - (self.all[training[-1]].period or 0)

    def sample_of(self, number: int) -> np.ndarray:
        """The numbers of the rows that stand for a domain. No other domain bears on them."""
        rows = self.labelled_rows(number) if number in self.labelled else self.all[number].rows
        path = (
            ("domain", number)
            if number in self.labelled
            else ("target", self.targets.index(number))
        )
        return generator(self._settings.seed, *path).permutation(rows)[:DOMAIN_ROWS]

    def truth(self, number: int) -> np.ndarray | None:
        """The labels of a labelled domain's sample."""
        return self._labels[self.sample_of(number)] if number in self.labelled else None

    def coded(self, number: int) -> np.ndarray:
        """A domain's sample, in the run's coding."""
        return self.codings[number in self.targets](self._rows([number])).x

    def fold(self, training: tuple[int, ...], held_out: Sequence[int]) -> Split:
        limit = max(_FOLD_ROWS, _FOLD_ROWS_A_DOMAIN * len(training))
        return Split(self.training(training, limit), self._rows(held_out), self._columns)

    def final(self, targets: Sequence[int]) -> Split:
        """The split for some targets that have the same past."""
        training = self.training(self.past(targets[0]), self._limit)
        return Split(training, self._rows(targets), self._columns, self.codings)

    @property
    def _limit(self) -> int:
        return preparation.sample_size(self._source, self._source, self._coded, self.task)

    def _rows(self, numbers: Sequence[int]) -> Rows:
        table = self._target if numbers[0] in self.targets else self._source
        samples = [self.sample_of(number) for number in numbers]
        domains = np.repeat(numbers, [len(each) for each in samples])
        return replace(_numbered(table.take(np.hstack(samples)), domains), labels=None)

    def _sample(self, numbers: Sequence[int], limit: int | None) -> Rows:
        parts = [self.labelled_rows(number) for number in numbers]
        domains, rows = np.repeat(numbers, [len(each) for each in parts]), np.hstack(parts)
        chosen = np.arange(len(rows))
        if limit:
            rng = generator(self._settings.seed, "training", *numbers)
            chosen = preparation.labelled_sample(
                self.task.narrowed(self._labels[rows]).strata(self._labels[rows]), limit, rng
            )
        return _numbered(self._source.take(rows[chosen]), domains[chosen])

    def _training(self, numbers: tuple[int, ...], limit: int) -> Training:
        rows = self._sample(numbers, limit)
        if len(rows) < FEWEST_ROWS:
            raise InputError(
                f"only {len(rows)} labelled rows come before a target, and at least {FEWEST_ROWS} "
                "are needed: remove the earliest unlabelled period"
            )
        labels = self.task.encode(rows.labels, len(rows))
        strata = (task := self.task.narrowed(labels)).strata(labels)
        folds = preparation.usable_folds(
            assign_folds(rows.independent_units(), strata=strata), rows, strata
        )
        periods = np.array([each.period or 0 for each in self.all])[np.asarray(rows.domains)]
        ranks = np.unique(periods, return_inverse=True)[1]
        return Training(rows, task, labels, folds, ranks.max() - ranks)

    def prepared(self, labelled: np.ndarray | None) -> Prepared:
        """The run as one problem: the last target's past, and a sample of all targets' rows.

        That sample holds the `labelled` rows.
        """
        settings, target = self._settings, replace(self._target, labels=None)
        if settings.check_order:
            (target,) = with_related_rows([target])
        rows = generator(settings.seed, "samples").permutation(len(target))[: self._limit]
        if labelled is not None:
            preparation.include(rows, labelled, self._limit)
        numbers = np.empty(len(target), int)
        for number in self.targets:
            numbers[self.all[number].rows] = number
        split = self.final(self.targets[-1:])._replace(
            target=_numbered(target.take(rows), numbers[rows])
        )
        problem = split.problem(settings)
        sample = problem.target._replace(independent_rows=independent_rows(target, rows))
        coded, source = self._coded, self._source
        limited = f", and train on at most {settings.rows:,} of them" if settings.rows else ""
        extra = [name for at, name in enumerate(target.names) if at not in self._places.values()]
        if target.name == source.name:
            target = replace(target, name=f"the target's rows in {target.name}")
        target = self.codings[1].noted(
            target.noted_without(dict.fromkeys(extra, "absent from the other domain"))
        )
        return Prepared(
            problem=replace(problem, task=self.task, target=sample),
            rows=rows,
            protocol=f"{len(self.labelled):,} labelled domains, held out in {len(self.folds())} "
            f"folds; the final models see {len(problem.source.x):,} rows{limited}",
            reading=Reading(layout=target.layout, coding=self.codings[1]),
            columns=coded.columns,
            notices=[
                *data_notices(coded.domains[0].notes, target.notes),
                *preparation.label_notices(source.name, self._labels, self.task),
                *(related_notices([target]) if labelled is not None else ()),
            ],
            target_groups=target.groups,
        )


def _numbered(rows: Rows, domains: np.ndarray) -> Rows:
    """The rows as a unit needs them: with their domains' numbers, and without their ids."""
    return replace(rows, domains=pa.array(domains), periods=None, ids=None, unused_ids=None)
