"""Members that are orthogonal maps from the whitened target onto the whitened source.

The restarts' optima make a poor ensemble: the top few are one map, and the rest are wrong. So the
members are the best maps of bootstrap resamples, and the data's optima that nearly tie.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, TypeVar

import torch
from pydantic import Field, PositiveInt
from torch import Generator, Tensor

from raydal.adaptation import views
from raydal.adaptation.classifier import ClassifierSettings, train_classifier
from raydal.adaptation.problem import Problem, Side
from raydal.certify.class_swaps import swaps_classes
from raydal.certify.growing import Isometry, grow
from raydal.certify.mappers import MomentMapper
from raydal.certify.moments import MOST_DIM, SAME_OPTIMUM_WITHIN, Candidates, MomentObjective
from raydal.certify.rival import AS_GOOD_WITHIN, COMPARISONS, NEAR_ALIGNS_AT, two_sample_accuracy
from raydal.constants import Validity
from raydal.families.contract import Family, Group, Plan, RunUnits, TrainingData
from raydal.families.rows import Domain
from raydal.nn.stacked import StackedMLP
from raydal.nn.training import infer, stream
from raydal.sampling import derive
from raydal.units import Unit

T = TypeVar("T")

_SEARCHES = 4
_MOST_TIES = 16
_MOST_ROWS = 30_000
_WIDTH_MUST_GAIN = 0.01


class MapSettings(MomentMapper):
    """The moment mapper between the whitened domains, under a source classifier."""

    dim: Annotated[int, Field(gt=0, le=MOST_DIM)] | None = None
    """Principal components to keep. Unset, the rule of `certify` chooses."""
    restarts: PositiveInt = 128
    """Restarts of each search."""


class Map(Family):
    name = "map"
    needs_same_columns = False
    independent_seeds = True
    seeds = 8
    presets = dict.fromkeys(["quick", "paper"], MapSettings(mixtures=1))

    def unsuitable(self, problem: Problem) -> str | None:
        return views.too_wide(problem)

    def automatic(self, problem: Problem) -> bool:
        return True

    def plan(self, problem: Problem, run: RunUnits) -> Plan:
        settings, seed = self.settings(problem, MapSettings), problem.settings.seed
        view = views.whitened(problem, settings.dim)
        source, target = view.source, view.target
        rows = source.x[source.train()], target.x[target.train()]
        held_out = source.x[source.held_out()], target.x[target.held_out()]

        def repeated(stage: str, count: int, call: Callable[[Generator], T]) -> list[T]:
            generators = (stream(derive(seed, stage, index)) for index in range(count))
            return run([Unit(stage, partial(call, g), threadable=True) for g in generators])

        found = repeated("map: restarts", _SEARCHES, partial(optima, *rows, settings))
        ties, count = near_ties(Candidates.joined(found)), problem.settings.seeds or self.seeds
        resample = partial(resampled_map, *rows, ties.maps, settings)
        resampled = torch.stack(repeated("map: resamples", count, resample))
        (tied,) = run(
            [Unit("map: near ties", partial(admissible, *held_out, resampled, ties.maps))]
        )
        labelled, aligned = (rows[0], problem.labels[source.train()]), rows[1] @ resampled[0].T
        (swapping,) = repeated("map: class swaps", 1, partial(swaps_classes, *labelled, aligned))

        matrices = torch.cat([resampled, ties.maps])
        wide = views.wider(problem, rows[0].shape[1])
        if wide and _classifies_better(wide, view, problem, run):
            view, both = wide, [side.x[side.train()] for side in (wide.source, wide.target)]
            streams = (stream(derive(seed, "map: growing", n)) for n in range(len(matrices)))
            calls = map(partial(partial, grown_map, both[0], both[1]), matrices, streams)
            matrices = torch.stack(run([Unit("map: growing", c, threadable=True) for c in calls]))
        seed = derive(seed, "map", "classifier")
        return Plan(
            view,
            partial(_fit, matrices, problem.settings.classifier, seed),
            problem.settings.classifier.steps,
            seeds=[derive(seed, index) for index in range(len(matrices))],
            kept=torch.cat([tied.new_ones(count), tied]),
            invalid_reason=_invalid_reason(float(ties.scores[0]), swapping),
        )


def _classifies_better(
    wide: views.View, narrow: views.View, problem: Problem, run: RunUnits
) -> bool:
    """Whether the further components say more of the source's labels than they add noise."""
    settings, generator = (
        problem.settings.classifier,
        stream(derive(problem.settings.seed, "width")),
    )
    calls = (
        partial(source_accuracy, v.source, problem.labels, settings, generator)
        for v in (wide, narrow)
    )
    with_all, with_leading = run([Unit("map: choosing the width", call) for call in calls])
    return with_all > with_leading + _WIDTH_MUST_GAIN


def source_accuracy(
    source: Side, labels: Tensor, settings: ClassifierSettings, generator: Generator
) -> float:
    train, held_out, classes = source.train(), source.held_out(), int(labels.max()) + 1
    network = train_classifier(source.x[train], labels[train], classes, settings, generator)
    predicted = infer(network, source.x[held_out], 1)[0].argmax(1)
    return float((predicted == labels[held_out]).double().mean())


def _invalid_reason(score: float, swapping: bool) -> str | None:
    if score < Validity.POOR_MAP_BELOW:
        return (
            f"the best map matches the third moments poorly ({score:.2f} of 1): no linear map "
            "relates the domains, or there are too few rows to find it"
        )
    swap = (
        "only their shares tell some classes apart without labels, so the map swaps them if the "
        "target has other shares"
    )
    return swap if swapping else None


def _fit(
    matrices: Tensor,
    settings: ClassifierSettings,
    seed: int,
    data: TrainingData,
    _: Sequence[Generator],
) -> Group:
    classes = len(data.sorted_classes)
    return _Maps(
        matrices, train_classifier(data.source, data.labels, classes, settings, stream(seed))
    )


@dataclass(frozen=True)
class _Maps(Group):
    """Every map under one classifier of the source."""

    matrices: Tensor
    classifier: StackedMLP

    def latents(self, x: Tensor, domain: Domain) -> Tensor:
        return x @ self.matrices.mT if domain == "target" else x.expand(len(self.matrices), -1, -1)

    def logits(self, x: Tensor, domain: Domain) -> Tensor:
        if domain == "source":
            return infer(self.classifier, x, 1).expand(len(self.matrices), -1, -1)
        return torch.cat([infer(self.classifier, x @ t.T, 1) for t in self.matrices])


def optima(
    source: Tensor, target: Tensor, settings: MapSettings, generator: Generator
) -> Candidates:
    """The local optima among maps from the target onto the source, best first."""
    objective = MomentObjective(target, source)
    found = objective.ascend(objective.starts([generator] * settings.restarts), settings.steps)
    return objective.search(found, settings.steps, generator)


def near_ties(found: Candidates) -> Candidates:
    """The best map first, then distinct ones within 5% of it: of many, the most unlike."""
    found = found.ranked()
    found = found.take(found.scores >= found.scores[0] - Validity.NEAR_TIE * found.scores[0].abs())
    chosen, gaps = [0], torch.full_like(found.scores, torch.inf)
    while len(chosen) < _MOST_TIES:
        differences = found.maps - found.maps[chosen[-1]]
        same = torch.linalg.matrix_norm(differences, ord=2) <= SAME_OPTIMUM_WITHIN
        gaps = gaps.minimum(torch.linalg.matrix_norm(differences).masked_fill(same, 0))
        if not gaps.any():
            break
        chosen.append(int(gaps.argmax()))
    return found.take(chosen)


def resampled_map(
    source: Tensor, target: Tensor, known: Tensor, settings: MapSettings, generator: Generator
) -> Tensor:
    """The best map of a bootstrap resample. The `known` optima compete with fresh restarts."""
    source, target = (
        x[torch.randint(len(x), (min(len(x), _MOST_ROWS),), generator=generator)]
        for x in (source, target)
    )
    objective = MomentObjective(target, source)
    starts = torch.cat([objective.starts([generator] * settings.restarts), known])
    found = objective.ascend(starts, settings.steps)
    return settings.finish(target, source, found, orthogonal=True, generator=generator).float()


def grown_map(source: Tensor, target: Tensor, t: Tensor, generator: Generator) -> Tensor:
    """`t`, between the leading whitened columns, grown to all columns on a part of the rows.

    Members that grew on the same rows would share their errors.
    """
    spreads = [x[:, : len(t)].std(0) for x in (source, target)]
    start = Isometry.nearest_to(spreads[0][:, None] * t * spreads[1])
    source, target = (
        x[torch.randperm(len(x), generator=generator)[: min(2 * len(x) // 3, _MOST_ROWS)]]
        for x in (source, target)
    )
    return grow(target, source, start, generator).matrix


def admissible(source: Tensor, target: Tensor, resampled: Tensor, ties: Tensor) -> Tensor:
    """Which ties may be the true map, going by these held-out rows.

    Third moments can tie where the distributions plainly differ. A tie is ruled out only if the
    resamples' maps align the rows, and it does clearly worse.
    """
    rows = min(len(source), len(target), COMPARISONS // 2)
    usual, tied = (
        torch.tensor([two_sample_accuracy(source[:rows], target[:rows] @ t.T) for t in matrices])
        for matrices in (resampled, ties)
    )
    # Mutual neighbours about double the binomial variance of each of the two accuracies.
    standard_error = math.sqrt(2 * 2 * 0.25 / (2 * rows))
    worse = tied - usual.median() > AS_GOOD_WITHIN + 2 * standard_error
    return ~(worse & (usual.median() <= NEAR_ALIGNS_AT))
