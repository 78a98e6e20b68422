"""The pipeline of `adapt`: prepare, diagnose the shift, train the families, and finish."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from raydal import machine, track_record
from raydal.adaptation.backbone import described, frozen_blocks
from raydal.adaptation.diagnosing import diagnose
from raydal.adaptation.domains.pooling import Pooling
from raydal.adaptation.domains.records import of_a_pair
from raydal.adaptation.domains.splits import from_the_past
from raydal.adaptation.finishing import Finishing
from raydal.adaptation.preparation import prepare, thinned
from raydal.adaptation.training import ByDomain, Outcome, Training
from raydal.arrays import Arrays
from raydal.cluster.job import describe
from raydal.cluster.runner import Runner
from raydal.data.domains import domain_notices, domains_of, suggested_flags
from raydal.data.roles import Request
from raydal.data.rows import Rows
from raydal.data.target_labels import TargetLabels, read_target_labels
from raydal.errors import InputError
from raydal.families.choice import choose, resolve
from raydal.families.networks import Own
from raydal.families.problem import Problem
from raydal.families.settings import AdaptSettings
from raydal.records import Notice, notices
from raydal.runs.folder import Run, check_keeps_labels, labelling_tables
from raydal.runs.locations import Location
from raydal.runs.predictor import Reading
from raydal.tasks.choice import check_pair, task_of
from raydal.tasks.contract import Task
from raydal.track_record import TrackRecord
from raydal.user_code import find_function, imported

if TYPE_CHECKING:
    from raydal.models.embedding import ImageFeatures
    from raydal.models.sentences import SentenceFeatures
    from raydal.nn.networks import MakeEncoder


class AdaptJob:
    """Adapts a source to a target. The constructor refuses bad input before any unit runs."""

    def __init__(
        self,
        source: Rows,
        target: Rows,
        settings: AdaptSettings,
        families: Sequence[object] = (),
        encoder: "MakeEncoder | None" = None,
        *,
        target_labels: object = None,
        new_classes: Sequence[object] = (),
        request: Request | None = None,
        folder_of: Callable[[str], Location | None] = lambda hash: None,
        fitted: TrackRecord | None = None,
        weights: Arrays | None = None,
    ) -> None:
        """Check the input, and prepare the problem unless it needs embeddings first.

        Args:
            source: The labelled rows.
            target: The rows to label. Labels inside it only evaluate.
            settings: The job's settings.
            families: Names and users' objects. Without any, those that suit the data are chosen.
            encoder: A user's encoder, for the family `own`.
            target_labels: Labels to learn from, in any form that `raydal.adapt` takes.
            new_classes: Target labels that are no misspellings of the source's classes.
            request: How files of target labels are read.
            folder_of: Gives the folder for the job's hash. An earlier run there may have drawn
                rows and stored labels, which still count.
            fitted: The track record, if the file that the settings name has been read already.
            weights: Those of a pretrained encoder, if they have been fetched already.
        """
        source = from_the_past(source, target)
        self.source, self.target, self.settings = source, target, settings
        self.track_record = fitted or track_record.read(settings.track_record)
        named = None if settings.pretrained else settings.encoder
        self.encoder = encoder or (find_function(named, "encoder") if named else None)
        self.families = resolve([imported(each, "family") for each in families])
        check_pair(source, target)
        _check_metric(task := task_of(source), settings)
        self.record = describe("adapt", settings, (source, True), (target, False))
        folder = folder_of(self.record.hash)
        earlier = labelling_tables(folder, self.record) if folder else {}
        self.drawn, stored = earlier.get("sample"), earlier.get("labels")
        self.labels: TargetLabels | None = None
        if target_labels is not None or stored:
            classes = [*map(str, [*task.classes, *new_classes])]
            self.labels = read_target_labels(
                target_labels, target, classes, request or Request(), stored
            )
        if self.labels:
            task.with_labels(self.labels)
        if folder:
            check_keeps_labels(
                folder, earlier, {"labels": self.labels.table()} if self.labels else {}
            )
        if stored:
            self.target = target.noted(
                f"the {len(stored):,} labels that the run was given earlier still count. To do "
                "without them, choose another --out"
            )
        self._notices = (
            domain_notices(source, target) if source.has_domains else _suggestion(source)
        )
        self._pooling: Pooling | None = None
        self._pair: ByDomain | None = None
        self.embedding: ImageFeatures | SentenceFeatures | None = None
        self._backbone = None
        if settings.pretrained:
            self.embedding = frozen_blocks(settings, weights, source, target)
            self.source, self._backbone = thinned(source, settings), self.embedding.encoder
        elif settings.features == "pixels":
            self._prepare()
        else:
            from raydal.models.embedding import embedding_for

            self.embedding = embedding_for(settings.features, source, target)

    def _prepare(self) -> None:
        with machine.limited(self.settings.threads):
            source = self.source
            target = self.target
            labelled = self.labels.rows if self.labels else None
            if source.has_domains and len([*domains_of(source), *domains_of(target)]) > 2:
                families = [*self.families, *([Own(self.encoder)] if self.encoder else [])]
                self._pooling = Pooling(source, target, self.settings, families, labelled)
                self.prepared = self._pooling.prepared
            else:
                self._prepare_pair(labelled)
        self.prepared = self.prepared._replace(
            reading=_with_domain_columns(self.prepared.reading, source),
            notices=[*self.prepared.notices, *self._notices],
        )
        self.target = replace(self.target, groups=self.prepared.target_groups)
        # The rest of the source's rows would only take up memory.
        self.source = self.source.take(np.arange(0))

    def _prepare_pair(self, labelled: np.ndarray | None) -> None:
        if self.source.has_domains:
            self._pair = of_a_pair(self.source, self.target)
            self.source = self.source.noted("it has one labelled domain, so none can be held out")
        self.prepared = prepare(self.source, self.target, self.settings, labelled)
        problem = replace(self.prepared.problem, backbone=self._backbone)
        self.prepared = self.prepared._replace(problem=problem)
        self.choice = choose(self.families, self.encoder, self.prepared.problem)
        unmatched = not self.choice.matched and all(
            each.independent_seeds for each in self.choice.added
        )
        if unmatched and self.prepared.clumped and not self._backbone:
            # A map can be found only if both domains have the same clumps. Those are then
            # clusters, and holding some out of each domain would make the domains differ.
            by_rows = self.settings.changed({"check_order": False})
            self.prepared = prepare(self.source, self.target, by_rows, labelled)

    @property
    def classical(self) -> bool:
        """Whether the job trains only classical classifiers, and so has no use for a GPU."""
        if self.embedding:
            return False
        if self._pooling:
            return all(each.classical for each in self._pooling.asked)
        return all(each.classical for each in self.choice.families(self.prepared.problem))

    def run(self, runner: Runner) -> Run:
        return self.finish(self.train(runner), runner)

    def train(self, runner: Runner) -> Outcome:
        """Do all that needs no target labels."""
        if self.embedding:
            self.source, self.target = (
                self.embedding(d, runner) for d in (self.source, self.target)
            )
            self._prepare()
            embedder = self.embedding.embedder
            self.prepared = self.prepared._replace(
                reading=self.prepared.reading.model_copy(update={"embedder": embedder}),
                protocol=f"{described(embedder)}; {self.prepared.protocol}",
            )
        if self._pooling:
            with machine.limited(self.settings.threads):
                return self._pooling.run(self.track_record, self.encoder, runner)
        problem = replace(self.prepared.problem, unrelated_columns=self.choice.unrelated_columns)
        with machine.limited(self.settings.threads):
            independent = all(each.independent_seeds for each in self.choice.families(problem))
            if problem.comparable and not independent:
                diagnosis = diagnose(problem, self.track_record, runner)
                problem = self._with_track_record(replace(problem, diagnosis=diagnosis))
            elif problem.backbone:
                problem = self._with_image_record(problem)
            self.prepared = self.prepared._replace(problem=problem)
            trained = Training(self.choice.families(problem), problem, runner).run()
        return trained._replace(by_domain=self._pair)

    def _with_track_record(self, problem: Problem) -> Problem:
        """The record holds only for what it was measured on: tables, and the default families."""
        if self.embedding:
            return problem if problem.task.has_accuracy else replace(problem, chosen_families=True)
        matched = [each for each in self.choice.families(problem) if not each.independent_seeds]
        if self.choice.matched and all(each.classical for each in matched):
            return replace(
                problem, track_record=self.track_record if problem.task.has_accuracy else None
            )
        return replace(problem, chosen_families=True)

    def _with_image_record(self, problem: Problem) -> Problem:
        """The record reads the families' agreement, so it holds only if they train as usual."""
        usual, backbone = AdaptSettings(), self.settings.backbone.changed({"side": None})
        unchanged = (self.settings.network, backbone) == (usual.network, usual.backbone)
        if unchanged and self.choice.matched and not self.choice.added:
            return replace(problem, image_record=track_record.for_images())
        return problem

    def finish(self, trained: Outcome, runner: Runner) -> Run:
        """Make the run, with the `labels` as they are now."""
        with machine.limited(self.settings.threads):
            finishing = Finishing(
                self.prepared,
                trained,
                self.target,
                self.labels,
                self.drawn,
                self.encoder,
                self.track_record,
            )
            return finishing.run(self.source.name, self.record, runner)


def _check_metric(task: Task, settings: AdaptSettings) -> None:
    settings.goal(task.classes, np.ones(len(task.classes)))
    if settings.threshold is not None and not 0 < settings.threshold < 1:
        raise InputError(
            f"threshold cannot be {settings.threshold:g}: it should be between 0 and 1"
        )
    if settings.threshold is not None and settings.metric == "log-loss":
        raise InputError(
            "the log loss judges probabilities, so no threshold affects it: leave out --threshold"
        )


def _suggestion(source: Rows) -> list[Notice]:
    flags = suggested_flags(source)
    message = flags and (
        f"{source.name} seems to hold several sites or periods. With {flags}, raydal holds each "
        "out in turn, and so measures on your own data what helps and what accuracy to expect"
    )
    return notices({"domain-column": message})


def _with_domain_columns(reading: Reading, source: Rows) -> Reading:
    """New rows may name their domain and period, even if the run's target did not."""
    if not (reading.layout and reading.layout.named and source.layout):
        return reading
    roles = [each for each in source.layout.columns if each.kind in ("domain", "time")]
    columns = [*reading.layout.columns, *(c for c in roles if not reading.layout.role(c.kind))]
    layout = reading.layout.model_copy(update={"columns": tuple(columns)})
    return reading.model_copy(update={"layout": layout})
