"""Members that are orthogonal maps from the whitened target onto the whitened source.

The restarts' optima make a poor ensemble: the top few are one map, and the rest are wrong. So the
members are the best maps of bootstrap resamples, and the data's optima that nearly tie.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import numpy as np
import torch
from torch import Generator, Tensor

from raydal.certification.class_swaps import swaps_classes
from raydal.certification.growing import Isometry, grow
from raydal.certification.mappers import MomentMapper
from raydal.certification.moments import SAME_OPTIMUM_WITHIN, Candidates, MomentObjective
from raydal.certification.two_sample import (
    AS_GOOD_WITHIN,
    COMPARISONS,
    NEAR_ALIGNS_AT,
    two_sample_accuracy,
)
from raydal.families import components
from raydal.families.contract import Domain, Group, Plan, RunUnits, TrainingData
from raydal.families.problem import Problem, View
from raydal.nn.classifier import train_classifier
from raydal.nn.devices import on_device
from raydal.nn.settings import ClassifierSettings
from raydal.nn.stacked import StackedMLP
from raydal.nn.training import infer, stream
from raydal.sampling import derive
from raydal.units import Unit

T = TypeVar("T")

_SEARCHES = 4
_MOST_TIES = 16
_MOST_ROWS = 30_000
_WIDTH_MUST_GAIN = 0.01
_POOR_MAP_BELOW = 0.8
"""The cosine of third moments below which even agreeing maps do not align the domains."""
_NEAR_TIE = 0.05
"""Optima this close to the best score may change places in another sample."""


def map_plan(problem: Problem, run: RunUnits, resamples: int) -> Plan:
    """Find the maps as units. The plan then only has to train their common classifier."""
    settings, seed = problem.settings.map, problem.settings.seed
    mapper = MomentMapper(**settings.model_dump(exclude={"dim", "restarts"}))
    view = components.whitened(problem, settings.dim)
    source, target = _tensors(view, problem.source.train(), problem.target.train())

    def repeated(stage: str, count: int, call: Callable[[Generator], T]) -> list[T]:
        generators = (stream(derive(seed, stage, index)) for index in range(count))
        return run([Unit(stage, partial(call, each), threadable=True) for each in generators])

    search = partial(optima, source, target, mapper, settings.restarts)
    ties = near_ties(Candidates.joined(repeated("map: restarts", _SEARCHES, search)))
    resample = partial(resampled_map, source, target, ties.maps, mapper, settings.restarts)
    resampled = torch.stack(repeated("map: resamples", resamples, resample))
    held_out = _tensors(view, problem.source.held_out(), problem.target.held_out())
    (tied,) = run([Unit("map: near ties", partial(admissible, *held_out, resampled, ties.maps))])
    labels = torch.from_numpy(problem.labels[problem.source.train()])
    swaps = partial(swaps_classes, source, labels, target @ resampled[0].T)
    (swapping,) = repeated("map: class swaps", 1, swaps)

    matrices, wide = torch.cat([resampled, ties.maps]), components.wider(problem, source.shape[1])
    if wide and _classifies_better(wide, view, problem, run):
        view, rows = wide, _tensors(wide, problem.source.train(), problem.target.train())
        calls = (
            partial(grown_map, *rows, matrix, stream(derive(seed, "map: growing", number)))
            for number, matrix in enumerate(matrices)
        )
        matrices = torch.stack(run([Unit("map: growing", c, threadable=True) for c in calls]))
    return Plan(
        view,
        partial(_fit, matrices, problem.settings.classifier),
        steps=problem.settings.classifier.steps,
        chosen=np.append(np.ones(resamples, bool), tied.numpy()),
        doubt=_doubt(float(ties.scores[0]), swapping),
    )


def _tensors(view: View, source_rows: np.ndarray, target_rows: np.ndarray) -> tuple[Tensor, Tensor]:
    return torch.from_numpy(view.source[source_rows]), torch.from_numpy(view.target[target_rows])


def _classifies_better(wide: View, narrow: View, problem: Problem, run: RunUnits) -> bool:
    """Whether the further components say more of the source's labels than they add noise."""
    settings, seed = problem.settings.classifier, derive(problem.settings.seed, "width")
    rows = problem.labels, problem.source.train(), problem.source.held_out()
    calls = (partial(_source_accuracy, v.source, *rows, settings, seed) for v in (wide, narrow))
    with_all, with_leading = run([Unit("map: choosing the width", call) for call in calls])
    return with_all > with_leading + _WIDTH_MUST_GAIN


def _source_accuracy(
    x: np.ndarray,
    labels: np.ndarray,
    train: np.ndarray,
    held_out: np.ndarray,
    settings: ClassifierSettings,
    seed: int,
) -> float:
    rows, truth = on_device(x[train]), on_device(labels[train])
    network = train_classifier(rows, truth, int(labels.max()) + 1, settings, stream(seed))
    predicted = infer(network, on_device(x[held_out]), 1)[0].argmax(1).numpy(force=True)
    return float((predicted == labels[held_out]).mean())


def _fit(
    matrices: Tensor, settings: ClassifierSettings, data: TrainingData, seeds: Sequence[int]
) -> Group:
    source, labels, classes = on_device(data.source), on_device(data.labels), len(data.task.classes)
    return _Maps(matrices, train_classifier(source, labels, classes, settings, stream(seeds[0])))


@dataclass(frozen=True)
class _Maps(Group):
    """Every map under one classifier of the source."""

    matrices: Tensor
    classifier: StackedMLP

    def latents(self, x: np.ndarray, domain: Domain) -> np.ndarray:
        if domain == "source":
            return np.broadcast_to(x, (len(self.matrices), *x.shape))
        return (on_device(x) @ self.matrices.mT).numpy(force=True)

    def scores(self, x: np.ndarray, domain: Domain) -> np.ndarray:
        rows = on_device(x)
        if domain == "source":
            logits = infer(self.classifier, rows, 1).repeat(len(self.matrices), 1, 1)
        else:
            logits = torch.cat([infer(self.classifier, rows @ t.T, 1) for t in self.matrices])
        return logits.numpy(force=True)


def _doubt(score: float, swapping: bool) -> str | None:
    """Why agreement among the maps would be no evidence, given the best one's `score`."""
    if score < _POOR_MAP_BELOW:
        return (
            f"the best map matches the third moments poorly ({score:.2f} of 1): no linear map "
            "relates the domains, or there are too few rows to find it"
        )
    swap = (
        "without labels, some classes can be told apart only by how common they are, so the map "
        "swaps them if their shares differ in the target"
    )
    return swap if swapping else None


def optima(
    source: Tensor, target: Tensor, mapper: MomentMapper, restarts: int, generator: Generator
) -> Candidates:
    """The local optima among maps from the target onto the source, best first."""
    objective = MomentObjective(target, source)
    found = objective.ascend(objective.starts([generator] * restarts), mapper.steps)
    return objective.search(found, mapper.steps, generator)


def near_ties(found: Candidates) -> Candidates:
    """The best map first, then distinct ones within 5% of it: of many, the most unlike."""
    found = found.ranked()
    found = found.take(found.scores >= found.scores[0] - _NEAR_TIE * found.scores[0].abs())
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
    source: Tensor,
    target: Tensor,
    known: Tensor,
    mapper: MomentMapper,
    restarts: int,
    generator: Generator,
) -> Tensor:
    """The best map of a bootstrap resample. The `known` optima compete with fresh restarts."""
    source, target = (
        x[torch.randint(len(x), (min(len(x), _MOST_ROWS),), generator=generator)]
        for x in (source, target)
    )
    objective = MomentObjective(target, source)
    starts = torch.cat([objective.starts([generator] * restarts), known])
    found = objective.ascend(starts, mapper.steps)
    return mapper.finish(target, source, found, orthogonal=True, generator=generator).float()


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
