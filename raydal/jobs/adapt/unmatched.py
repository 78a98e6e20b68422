"""The families of the paper, and `map`, which find which column is which for themselves."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from raydal.adaptation.adda import AddaSettings, CNNSettings
from raydal.adaptation.calibration import fit_temperature, tempered
from raydal.adaptation.jury import Jury
from raydal.adaptation.maps import POOR_SCORE, near_ties
from raydal.adaptation.members import Members
from raydal.cluster.units import Unit
from raydal.errors import DivergedError
from raydal.identifiability.moments import Candidates
from raydal.jobs.adapt import unmatched_units, views
from raydal.jobs.adapt.problem import Problem
from raydal.jobs.adapt.settings import AdaptSettings
from raydal.jobs.panel import Panel, Seat, WompModel
from raydal.jobs.predictor import part_tensors
from raydal.jobs.runner import Runner
from raydal.runs.predictor import Part
from raydal.seeds import derive
from raydal.tensors import Tensors

NAMES = ("map", "cnn", "orthogonal", "mlp")

_ADDA_SEEDS = 16
_RESAMPLES = 8
_SEARCHES = 4
_ROWS_TO_CALIBRATE_BY = 10_000


class Ensemble(NamedTuple):
    """A family's members, before a model has been trained against them."""

    family: str
    view: views.View
    jury: Jury

    def womp_unit(self, settings: AdaptSettings) -> Unit:
        target = self.view.target
        arguments = {
            "all_target": target.x,
            "rows": target.train() if settings.rows else torch.arange(len(target.x)),
            "probabilities": self.jury.members.probabilities[self.jury.kept],
            "settings": settings.womp,
            "seed": derive(settings.seed, self.family, "womp"),
        }
        return Unit(
            "WOMP-trained models", unmatched_units.womp_model, arguments, settings.womp.steps
        )

    def _temperature(self, probabilities: Tensor) -> float:
        """A few members agree on some rows by chance. The witnesses show how many."""
        heard = self.jury.members.probabilities[self.jury.witnesses, :_ROWS_TO_CALIBRATE_BY]
        if len(heard) < 2:
            return 1.0
        logits = probabilities[None, :_ROWS_TO_CALIBRATE_BY].clamp(min=1e-30).log()
        return max(1.0, float(fit_temperature(logits, heard.mean(0))))

    def panel(self, trained: Tensors | None, settings: AdaptSettings) -> Panel:
        """`trained` is the result of `womp_unit`, if there were members to run it for."""
        family, step, models = self.family, self.view.step, []
        if trained is not None:
            if not (probabilities := trained.pop("probabilities")).isfinite().all():
                raise DivergedError("the WOMP-trained model diverged: lower womp.lr")
            temperature = self._temperature(probabilities) if settings.womp.calibrate else 1.0
            if temperature > 1:
                probabilities = tempered(probabilities, temperature)
            part = Part(
                model=f"{family}-womp",
                family=family,
                step=step and type(step).__name__,
                network="womp",
                width=settings.womp.width,
                temperature=temperature,
            )
            tensors = part_tensors(part, step, trained)
            models = [WompModel(family, self.view.protocol, probabilities, [part], tensors)]
        seats = [Seat(family, f"{family}-{index}") for index in range(len(self.jury.kept))]
        return Panel(family, seats, self.jury, models)


def _rows(problem: Problem, view: views.View, settings: AdaptSettings) -> dict[str, Any]:
    source, target = view.source, view.target
    return {
        "source": source.x[source.train()],
        "labels": problem.labels[source.train()],
        "target": target.x[target.train()],
        "held_source": source.x[source.held_out()],
        "held_labels": problem.labels[source.held_out()],
        "held_target": target.x[target.held_out()],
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
            views.pixels(problem, reframe=adda.reframe)
            if isinstance(adda, CNNSettings)
            else views.rotated(problem, adda, settings.seed)
        )

    def units(self, runner: Runner) -> list[Unit]:
        settings, rows = self.settings, _rows(self.problem, self.view, self.settings)
        values = self.adda.values(rows["source"].shape[1:])
        return [
            Unit(
                f"{self.name}: members",
                unmatched_units.adda_group,
                rows
                | {
                    "settings": self.adda,
                    "seeds": [derive(settings.seed, self.name, i) for i in group],
                },
                self.adda.steps + 2 * settings.divergence.steps,
            )
            for group in runner.groups(self.name, settings.seeds or _ADDA_SEEDS, values=values)
        ]

    def gather(self, results: Sequence[Tensors], runner: Runner) -> Ensemble:
        members = Members.of(results)
        kept = members.better_half()
        jury = Jury.of_restarts(members, kept, members.finite() & ~kept, self.problem.shares)
        return Ensemble(self.name, self.view, jury)


class MapFamily:
    """The best map of each bootstrap resample, and every distinct optimum that nearly ties."""

    name = "map"

    def __init__(self, problem: Problem, settings: AdaptSettings) -> None:
        self.settings, self.view = settings, views.whitened(problem, settings.map.dim)
        self.rows, self.shares = _rows(problem, self.view, settings), problem.shares

    def _unit(self, stage: str, function: Callable[..., Tensors], index: int, **more: Any) -> Unit:
        arguments = {
            "source": self.rows["source"],
            "target": self.rows["target"],
            "settings": self.settings.map,
            "seed": derive(self.settings.seed, stage, index),
        }
        return Unit(stage, function, arguments | more)

    def units(self, runner: Runner) -> list[Unit]:
        return [
            self._unit("map: restarts", unmatched_units.optima, index) for index in range(_SEARCHES)
        ]

    def gather(self, results: Sequence[Tensors], runner: Runner) -> Ensemble:
        settings = self.settings
        ties = near_ties(Candidates.joined(Candidates(**result) for result in results))
        resamples = [
            self._unit("map: resamples", unmatched_units.resampled_map, index, known=ties.maps)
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
                Unit("map: members", unmatched_units.map_members, self.rows | classifier, ticks),
                Unit(
                    "map: near ties",
                    unmatched_units.admissible_ties,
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
        jury = Jury.of_restarts(
            members, kept & members.finite(), torch.zeros_like(kept), self.shares
        )
        return Ensemble(
            "map", self.view, jury.discredited(poor * bool(ties.scores[0] < POOR_SCORE))
        )


def family(name: str, problem: Problem, settings: AdaptSettings) -> AddaFamily | MapFamily:
    return MapFamily(problem, settings) if name == "map" else AddaFamily(name, problem, settings)
