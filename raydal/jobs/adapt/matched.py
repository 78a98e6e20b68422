"""The families that take each column or pixel of the target for its twin in the source."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from raydal.adaptation.correspondence import same_units
from raydal.adaptation.jury import Jury
from raydal.adaptation.members import MISALIGNED, Members, sound
from raydal.adaptation.womp import womp_mixture
from raydal.cluster.units import Unit
from raydal.jobs.adapt import matched_units, views
from raydal.jobs.adapt.matched_units import Method
from raydal.jobs.adapt.problem import FOLDS, Problem
from raydal.jobs.adapt.settings import AdaptSettings
from raydal.jobs.panel import Panel, Seat, WompModel
from raydal.jobs.predictor import part_tensors
from raydal.nn.networks import MakeEncoder
from raydal.runs.predictor import Part
from raydal.seeds import derive
from raydal.tensors import NETWORK, Tensors, under

BASELINE = "source-only"
COMBINED = "combined"

_ROWS_FOR_SHARES = 10_000


class Recipe(NamedTuple):
    rescales: bool | None
    """Whether the target gets units or a framing of its own. None leaves that to the evidence."""
    ranks: bool = False
    method: Method = "plain"


TABLES = {
    BASELINE: Recipe(False),
    "standardised": Recipe(True),
    "ranked": Recipe(True, ranks=True),
    "linear": Recipe(True, method="linear"),
    "transport": Recipe(True, method="transport"),
    "shared": Recipe(None, ranks=True, method="adversarial"),
    "self-trained": Recipe(None, ranks=True, method="self-training"),
    "own": Recipe(None, method="adversarial"),
}
IMAGES = {
    BASELINE: Recipe(False),
    "augmented": Recipe(True),
    "shared": Recipe(True, method="adversarial"),
    "self-trained": Recipe(True, method="self-training"),
    "own": Recipe(True, method="adversarial"),
}
_DOING = {
    "plain": "",
    "linear": ", the source mapped linearly",
    "transport": ", the source transported",
    "adversarial": ", aligned by ADDA",
    "self-training": ", self-trained",
}


def recipes(problem: Problem) -> dict[str, Recipe]:
    return IMAGES if problem.images else TABLES


class Matched:
    """All of one job's matched families, which share their views and the source rows' weights."""

    def __init__(self, problem: Problem, settings: AdaptSettings, encoder: MakeEncoder | None):
        self.problem, self.settings, self.encoder = problem, settings, encoder
        self.recipes = recipes(problem)
        self.network = settings.network.fitting(problem.source.x[problem.source.train()])
        self.class_weights = torch.ones(len(problem.classes))
        """Each class's share in the target over that in the source, once it has been estimated."""
        tables = bool(problem.match) and not problem.images
        self.same_units = tables and same_units(problem.source.x, problem.target.x)
        self._views: dict[tuple[bool, bool], views.View] = {}

    def class_weights_unit(self) -> Unit:
        problem, few = self.problem, slice(_ROWS_FOR_SHARES)
        settings = self.settings.network.fitting(problem.source.x[few])
        arguments = {
            "source": problem.source.x[few],
            "labels": problem.labels[few],
            "folds": problem.source.folds[few],
            "target": problem.target.x[few],
            "classes": len(problem.classes),
            "settings": settings,
            "seed": derive(self.settings.seed, "class shares"),
        }
        ticks = matched_units.SHARE_FOLDS * (settings.steps or 0)
        return Unit("class shares", matched_units.class_weights, arguments, ticks)

    def shares(self) -> Tensor:
        """Of the classes in the target, as far as is known before any family has been trained."""
        return self.problem.shares * self.class_weights

    def _weights(self, family: str) -> Tensor:
        weights = self.class_weights[self.problem.labels]
        return torch.ones_like(weights) if family == BASELINE else weights

    def _rescales(self, family: str) -> bool:
        rescales = self.recipes[family].rescales
        return not self.same_units if rescales is None else rescales

    def _view(self, family: str) -> views.View:
        problem, rescales = self.problem, self._rescales(family)
        # Ranks among the source's values would give all that lies beyond them one rank.
        ranks = self.recipes[family].ranks and rescales
        if (rescales, ranks) not in self._views:
            if problem.images:
                view = views.pixels(problem, reframe=rescales)
            elif rescales:
                view = views.in_own_units(problem, self._weights(family), ranks=ranks)
            else:
                view = views.in_source_units(problem)
            self._views[rescales, ranks] = view
        return self._views[rescales, ranks]

    def units(self, family: str) -> list[Unit]:
        """One a member. They take turns to hold out each fold of the source."""
        problem, settings, method = self.problem, self.settings, self.recipes[family].method
        view, network = self._view(family), self.network
        if problem.images and family == BASELINE:
            network = network.model_copy(update={"perturbation": 0.0})
        rounds = (settings.rounds or (2 if problem.images else 3)) * (method == "self-training")
        arguments = {
            "source": view.source.x,
            "labels": problem.labels,
            "weights": self._weights(family),
            "target": view.target.x,
            "classes": len(problem.classes),
            "method": method,
            "rounds": rounds,
            "most_rows": settings.rows,
            "settings": network,
            "probe": settings.divergence,
            "encoder": self.encoder if family == "own" else None,
        }
        return [
            Unit(
                f"{family}: members",
                matched_units.member,
                arguments
                | {
                    "train": view.source.train(index % FOLDS),
                    "held_out": view.source.held_out(index % FOLDS),
                    "seed": derive(settings.seed, family, index),
                },
                (1 + rounds) * (network.steps or 0) + 2 * settings.divergence.steps,
                # A name does not say what a user's function does today.
                stored=family != "own",
            )
            for index in range(settings.seeds or FOLDS)
        ]

    def panel(self, results: Mapping[str, Sequence[Tensors]], flaw: str | None) -> Panel:
        """One jury for all the families, since a family's own members differ by little."""
        groups = [Members.of(each).cross_validated(FOLDS) for each in results.values()]
        seats = [
            Seat(family, f"{family}-{n}")
            for family, each in results.items()
            for n in range(len(each))
        ]
        methods = torch.tensor([list(results).index(seat.family) for seat in seats])
        alone = "its members share one alignment, and so are not free to differ: add a family"
        jury = Jury.of_methods(Members.joined(groups), methods, self.shares(), alone)
        networks = [result for each in results.values() for result in each]

        finite = jury.members.finite()
        voters = {family: finite & (methods == n) for n, family in enumerate(results)}
        if len(results) > 1:
            voters[COMBINED] = chosen = self._voters(jury, seats)
            if (chosen & jury.kept).any():
                jury = dataclasses.replace(jury, believed=chosen & jury.kept)
        models = [
            self._mixture(family, jury, which, seats, networks)
            for family, which in voters.items()
            if which.any()
        ]
        return Panel("the matched families", seats, jury.discredited(flaw), models)

    def _voters(self, jury: Jury, seats: list[Seat]) -> Tensor:
        """The combined model's members. They may be right though they leave the domains apart."""
        finite = jury.members.finite()
        sane = sound({cause: which for cause, which in jury.faults.items() if cause != MISALIGNED})
        if self.same_units:
            suited = torch.tensor([not self._rescales(seat.family) for seat in seats])
        else:
            suited = torch.tensor([seat.family != BASELINE for seat in seats]) | jury.kept
        choices = (finite & sane & suited, finite & suited)
        return next((which for which in choices if which.any()), finite)

    def _mixture(
        self, family: str, jury: Jury, which: Tensor, seats: list[Seat], results: list[Tensors]
    ) -> WompModel:
        probabilities = jury.members.probabilities[which]
        weights = womp_mixture(probabilities, jury.labels[jury.kept], jury.worst_errors[jury.kept])
        parts: list[Part] = []
        tensors: Tensors = {}
        for index, weight in zip(which.nonzero()[:, 0].tolist(), weights.tolist(), strict=True):
            seat, result = seats[index], results[index]
            step = self._view(seat.family).step
            parts.append(
                Part(
                    model=seat.name,
                    family=seat.family,
                    step=step and type(step).__name__,
                    network="own" if seat.family == "own" else "built-in",
                    width=self.network.width,
                    temperature=float(jury.members.temperature[index]),
                    weight=weight,
                )
            )
            tensors |= part_tensors(parts[-1], step, under(NETWORK, result))
        if family == COMBINED:
            protocol = f"a mixture of {len(parts)} of the matched members"
        else:
            protocol = self._view(family).protocol + _DOING[self.recipes[family].method]
        mixed = torch.tensordot(weights, probabilities, 1)
        return WompModel(family, protocol, mixed, parts, tensors)
