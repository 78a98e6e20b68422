"""Target labels in a run: which of them can be used, what they teach, and their record."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from raydal.adaptation.cross_fitting import cross_fit
from raydal.adaptation.domains.labels import covered
from raydal.adaptation.sampled_target import SampledTarget
from raydal.adaptation.summary import LabelsRecord
from raydal.arrays import Arrays
from raydal.cluster.runner import Runner
from raydal.data.target_labels import TargetLabels
from raydal.errors import listed
from raydal.evaluate.evaluation import Candidate
from raydal.evaluate.labels import Labelled, TargetBeliefs, drawn_rows
from raydal.evaluate.summary import DomainRecord
from raydal.families.problem import Problem
from raydal.metrics import Goal
from raydal.models.predictor import Predictor, stored_whole
from raydal.records import Notice, notices
from raydal.sampling import derive


class Learning:
    """The constructor reads the labels, and `sort` sets aside those that would mislead."""

    labelled: Labelled

    def __init__(
        self,
        labels: TargetLabels,
        order: pa.Table,
        sample: SampledTarget,
        problem: Problem,
        runner: Runner,
    ) -> None:
        """`order` is `sample.parquet` with these labels."""
        self._labels, self._order, self._sample, self._runner = labels, order, sample, runner
        self._known, self._seed = len(problem.task.classes), derive(problem.settings.seed, "labels")
        self._truth, self.task = problem.task.with_labels(labels)
        self._places, self._blend = sample.places(labels.rows), dict[str, float]()
        self.covered: list[int] | None = None
        """The only targets that the labels speak for, unless they speak for all."""
        self._uncovered = np.zeros_like(sample.copies)
        if sample.domains is not None and not np.isin(labels.rows, drawn_rows(order)).all():
            self.covered = covered(sample.domains, self._places)
            if self.covered is not None:
                self._uncovered = ~np.isin(sample.domains, self.covered)

    def sort(self, model: Candidate, predictor: Predictor, goal: Goal, groups: np.ndarray) -> None:
        """Find the `labelled` rows that can be used. A class that only they have joins the `task`.

        The `predictor` is the `model` in its stored form, and `groups` cover all target rows.
        """
        task, sample = self.task, self._sample

        def decisions(outputs: np.ndarray) -> np.ndarray:
            weights = goal.class_weights(outputs)
            return task.strata(task.decide(outputs if weights is None else outputs * weights))

        def cross_validated(some: Labelled) -> np.ndarray:
            inputs = predictor.inputs(sample.x, sample.domains)
            return decisions(cross_fit(inputs, some, task, self._seed, self._runner)[1])

        labelled = Labelled.of(
            rows=self._labels.rows,
            places=self._places,
            truth=self._truth,
            groups=groups[self._labels.rows],
            order=self._order,
            beliefs=TargetBeliefs(
                probabilities=task.coarsened(model.probabilities),
                task=None if task.has_accuracy else task,
                decisions=decisions(model.probabilities),
                features=sample.features(),
                copies=sample.copies | self._uncovered,
            ),
            cross_validate=cross_validated,
        )
        truth, self.task = task.as_far_as_learnt(labelled.truth, self._known)
        self.labelled = replace(labelled, truth=truth)

    def refine(self, model: Candidate, predictor: Predictor) -> tuple[Candidate, Arrays]:
        """The model after it has learnt from the labels, and the arrays that store the change."""
        inputs = predictor.inputs(self._sample.x, self._sample.domains)
        refinement, held_out = cross_fit(inputs, self.labelled, self.task, self._seed, self._runner)
        self._blend = dict(zip(refinement.CANDIDATES, refinement.weights.tolist(), strict=True))
        outputs = np.where(self._uncovered[:, None], inputs.probabilities, refinement(inputs))
        refined = replace(model, probabilities=outputs, cross_validated=held_out)
        return refined, stored_whole(refinement)

    def record(self, before: Candidate, after: Candidate, struck_out: list[str]) -> LabelsRecord:
        labelled, given = self.labelled, len(self._labels.rows)
        record = LabelsRecord(
            rows=given,
            unused=given - len(labelled.truth),
            counted=labelled.counted,
            sampling=labelled.sampling,
            new_classes=list(self.task.classes[self._known :]),
            struck_out=struck_out,
            weights=self._blend,
        )
        if after.cross_validated is None or not self.task.has_accuracy:
            return record
        counted, truth = slice(labelled.counted), labelled.truth[: labelled.counted]

        def right(probabilities: np.ndarray) -> int:
            return int((self.task.decide(after.weighted(probabilities[counted])) == truth).sum())

        counts = {
            "right_before": right(self.task.widened(before.probabilities[labelled.places])),
            "right_after": right(after.cross_validated),
            "commonest": int(np.bincount(truth).max()),
        }
        return record.model_copy(update=counts)

    def notices(self, domains: Sequence[DomainRecord]) -> list[Notice]:
        new, count = self.task.classes[self._known :], (self.labelled.truth >= self._known).sum()
        names = [domains[number].name for number in self.covered or ()]
        found = notices(
            {
                "new-classes": new
                and f"the source lacks {listed(new)}, which {count:,} target labels have. It is "
                "learnt from those alone. If it is a misspelling, correct it",
                "labels-of-some-targets": names
                and "the labels are not a random sample of all targets together, so they count "
                f"only for {listed(names)}, each by itself",
            }
        )
        return found + (self.labelled.notices() if names else [])
