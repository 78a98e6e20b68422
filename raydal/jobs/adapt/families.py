"""The families of members: what each sees of the data, and the units that train it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from raydal.adaptation.adda import AddaSettings, CNNSettings
from raydal.adaptation.maps import POOR_SCORE, near_ties
from raydal.adaptation.members import Members
from raydal.cluster.units import Tensors, Unit
from raydal.errors import InputError
from raydal.identifiability.moments import Candidates
from raydal.jobs.adapt import training, views
from raydal.jobs.adapt.problem import Problem
from raydal.jobs.adapt.settings import AdaptSettings
from raydal.jobs.runner import Runner
from raydal.seeds import derive

NAMES = ("map", "cnn", "orthogonal", "mlp")

_ADDA_SEEDS = 16
_RESAMPLES = 8
_SEARCHES = 4


@dataclass(frozen=True)
class Ensemble:
    family: str
    view: views.View
    members: Members
    kept: torch.Tensor
    """Which members are in the worst-case set."""
    spare: torch.Tensor
    """Which of the others might as well have been."""
    flaw: str | None = None
    """A reason of the family's own why agreement in that set is no evidence."""


def choose(asked: Sequence[str], problem: Problem) -> list[str]:
    """The families that were asked for, or else all that fit the data."""
    images = problem.same_features and problem.source.x.ndim == 4
    for name in asked:
        if name not in NAMES:
            raise InputError(f'there is no family "{name}": choose from {", ".join(NAMES)}')
        if name == "cnn" and not images:
            raise InputError("the family cnn needs images in both domains, with matching channels")
    return list(dict.fromkeys(asked)) or [name for name in NAMES if images or name != "cnn"]


def _rows(problem: Problem, view: views.View, settings: AdaptSettings) -> dict[str, Any]:
    source, target = view.source, view.target
    return {
        "source": source.x[source.train],
        "labels": problem.labels[source.train],
        "target": target.x[target.train],
        "held_source": source.x[source.held_out],
        "held_labels": problem.labels[source.held_out],
        "held_target": target.x[target.held_out],
        "all_target": target.x,
        "classes": len(problem.classes),
        "probe": settings.divergence,
    }


class AddaFamily:
    def __init__(self, name: str, problem: Problem, settings: AdaptSettings) -> None:
        self.name, self.problem, self.settings = name, problem, settings
        adda = getattr(settings, name)
        self.adda: AddaSettings = adda
        self.view = (
            views.pixels(problem, adda)
            if isinstance(adda, CNNSettings)
            else views.rotated(problem, adda, settings.seed)
        )

    def units(self, runner: Runner) -> list[Unit]:
        settings, rows = self.settings, _rows(self.problem, self.view, self.settings)
        most = 2 if self.name == "cnn" else 4
        return [
            Unit(
                f"{self.name}: members",
                training.adda_group,
                rows
                | {
                    "settings": self.adda,
                    "seeds": [derive(settings.seed, self.name, i) for i in group],
                },
                self.adda.steps + 2 * settings.divergence.steps,
            )
            for group in runner.groups(self.name, settings.seeds or _ADDA_SEEDS, most=most)
        ]

    def gather(self, results: Sequence[Tensors], runner: Runner) -> Ensemble:
        members = Members.joined(Members(**result) for result in results)
        kept = members.better_half()
        return Ensemble(self.name, self.view, members, kept, members.finite() & ~kept)


class MapFamily:
    """The best map of each bootstrap resample, and every distinct optimum that nearly ties."""

    name = "map"

    def __init__(self, problem: Problem, settings: AdaptSettings) -> None:
        self.settings, self.view = settings, views.whitened(problem, settings.map.dim)
        self.rows = _rows(problem, self.view, settings)

    def _unit(self, stage: str, function: Callable[..., Tensors], index: int, **more: Any) -> Unit:
        arguments = {
            "source": self.rows["source"],
            "target": self.rows["target"],
            "settings": self.settings.map,
            "seed": derive(self.settings.seed, stage, index),
        }
        return Unit(stage, function, arguments | more)

    def units(self, runner: Runner) -> list[Unit]:
        return [self._unit("map: restarts", training.optima, index) for index in range(_SEARCHES)]

    def gather(self, results: Sequence[Tensors], runner: Runner) -> Ensemble:
        settings = self.settings
        ties = near_ties(Candidates.joined(Candidates(**result) for result in results))
        resamples = [
            self._unit("map: resamples", training.resampled_map, index, known=ties.maps)
            for index in range(settings.seeds or _RESAMPLES)
        ]
        resampled = torch.stack([result["map"] for result in runner.run(resamples)])
        held_out = {name: self.rows[name] for name in ("held_source", "held_target")}
        classifier = {
            "settings": settings.classifier,
            "matrices": torch.cat([resampled, ties.maps]),
            "seed": derive(settings.seed, "map", "classifier"),
        }
        ticks = settings.classifier.steps + 2 * settings.divergence.steps
        measured, tested = runner.run(
            [
                Unit("map: members", training.map_members, self.rows | classifier, ticks),
                Unit(
                    "map: near ties",
                    training.admissible_ties,
                    held_out | {"resampled": resampled, "ties": ties.maps},
                ),
            ]
        )
        members = Members(**measured)
        kept = torch.cat([torch.ones(len(resampled), dtype=torch.bool), tested["kept"]])
        poor = (
            f"the best map matches the third moments poorly ({ties.scores[0]:.2f} of 1): no linear "
            "map relates the domains, or there are too few rows to find it"
        )
        flaw = poor if ties.scores[0] < POOR_SCORE else None
        return Ensemble(
            "map", self.view, members, kept & members.finite(), torch.zeros_like(kept), flaw
        )


def family(name: str, problem: Problem, settings: AdaptSettings) -> AddaFamily | MapFamily:
    return MapFamily(problem, settings) if name == "map" else AddaFamily(name, problem, settings)
