"""Cut the training of each critic and seed into units, and then their measurement."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from raydal.cluster.units import Unit
from raydal.errors import InputError
from raydal.invariance.training import Objective
from raydal.jobs.invariant import units
from raydal.jobs.invariant.problem import Problem
from raydal.jobs.invariant.settings import InvariantSettings
from raydal.jobs.own import find_function
from raydal.jobs.runner import Runner
from raydal.nn.backbones import BACKBONES
from raydal.nn.networks import MakeEncoder, seeded
from raydal.nn.pretrained import pretrained_weights
from raydal.seeds import derive
from raydal.tensors import NETWORK, Tensors

_IMAGENET = "resnet18.a1_in1k"
_QUICK_EPOCHS = 40
_TABLE_STEPS, _IMAGE_STEPS = (1000, 3000), (1000, 8000)
_FINE_TUNING_RATE = 0.05
"""Of an annealed learning rate, which has come down to nothing."""


class Trained(NamedTuple):
    critic: str
    number: int
    """Among the seeds."""
    fine_tuned: bool
    result: Tensors

    @property
    def name(self) -> str:
        return f"{self.critic}-{self.number}" + "-tuned" * self.fine_tuned

    @property
    def network(self) -> Tensors:
        return {k: v for k, v in self.result.items() if k.startswith(NETWORK)}


class Training:
    """It checks the settings against the data, and fetches any weights, before Ray starts."""

    def __init__(
        self, problem: Problem, settings: InvariantSettings, own: MakeEncoder | None
    ) -> None:
        self.problem, self.settings = problem, settings
        self.domains = range(len(problem.domains))
        encoder = settings.encoder or ("mlp" if problem.scaling else "cnn")
        if not own and encoder not in BACKBONES:
            own = find_function(encoder, "encoder", f"{', '.join(BACKBONES)} or ")
        self.own, self.start = own, dict[str, Tensor]()
        self._check(encoder)
        if settings.pretrained:
            weights = pretrained_weights(_IMAGENET).items()
            self.start = {units.START + name: value.contiguous() for name, value in weights}
        self.blueprint = units.Blueprint(
            encoder=encoder,
            shape=problem.shape,
            width=settings.width,
            hidden=settings.hidden,
            classes=len(problem.classes),
            scales=tuple(problem.scales),
        )
        with seeded(0, torch.device("cpu")):
            self.blueprint.network(own, self.start)

    def _check(self, encoder: str) -> None:
        problem, settings = self.problem, self.settings
        images, weights = not problem.scaling, settings.fine_tune.weights
        if not self.own and images == (encoder == "mlp"):
            kinds = ("tables", "images") if images else ("images", "tables")
            raise InputError("the encoder {} reads {}, and these are {}".format(encoder, *kinds))
        if settings.pretrained and encoder != "resnet18":
            raise InputError(f"pretrained weights need the encoder resnet18, not {encoder}")
        if weights is not None and (len(weights) != len(self.domains) or not any(weights)):
            raise InputError(
                f"fine_tune.weights needs a number for each of the {len(self.domains)} domains, "
                "and one above 0"
            )
        changed = problem.domains if images and settings.augment.operations else []
        if any(domain.x.shape[1] not in (1, 3) or domain.x.min() < 0 for domain in changed):
            raise InputError("RandAugment needs grey or RGB images with no negative pixels")

    def unit(
        self,
        stage: str,
        function: Callable[..., Tensors],
        arguments: Mapping[str, Any],
        ticks: int = 1,
    ) -> Unit:
        """A user's encoder may change unseen, so nothing that it made is kept."""
        shared = {"blueprint": self.blueprint, "own": self.own}
        return Unit(stage, function, shared | dict(arguments), ticks, stored=not self.own)

    def seed(self, number: int) -> int:
        """The same for every critic, so that they are compared from one start."""
        return derive(self.settings.seed, "invariant", number)

    @property
    def epoch(self) -> int:
        rows = max(len(split.train) for split in self.problem.splits)
        return math.ceil(rows / self.settings.batch)

    @property
    def steps(self) -> int:
        settings = self.settings
        if given := settings.steps or (settings.epochs or 0) * self.epoch:
            return given
        fewest, most = _TABLE_STEPS if self.problem.scaling else _IMAGE_STEPS
        # Every critic gets the steps that the costliest can afford.
        passes = self._objective("class").passes()
        work = (passes + 1) / 2 * len(self.domains) / 2
        return max(fewest, min(_QUICK_EPOCHS * self.epoch, round(most / work)))

    def _objective(self, critic: str, **changes: object) -> Objective:
        values = self.settings.model_dump(include=set(Objective.model_fields))
        return Objective.model_validate(values).changed({"critic.kind": critic, **changes})

    def models(self, critics: Sequence[str], runner: Runner) -> list[Trained]:
        """For each critic and seed a model, and then any fine-tuned ones."""
        settings, rows = self.settings, self._rows(runner)

        def unit(stage: str, objective: Objective, steps: int, **more: Any) -> Unit:
            arguments = {"objective": objective, "augmentation": settings.augment, "steps": steps}
            return self.unit(stage, units.fit, arguments | rows | more, steps)

        even = (1.0,) * len(self.domains)
        wanted = [(critic, number) for critic in critics for number in range(settings.seeds)]
        results = runner.run(
            [
                unit(
                    f"critic {critic}",
                    self._objective(critic),
                    self.steps,
                    weights=even,
                    seed=self.seed(number),
                    **self.start,
                )
                for critic, number in wanted
            ]
        )
        models = [Trained(*k, False, result) for k, result in zip(wanted, results, strict=True)]
        if not settings.fine_tune.epochs:
            return models

        rate = settings.lr * (_FINE_TUNING_RATE if settings.anneal else 1)
        results = runner.run(
            [
                unit(
                    "fine-tuning",
                    self._objective("none", lr=rate, ramp=0),
                    settings.fine_tune.epochs * self.epoch,
                    weights=settings.fine_tune.weights,
                    seed=derive(self.seed(model.number), "fine-tuning"),
                    **model.network,
                )
                for model in models
            ]
        )
        return models + [Trained(*k, True, tuned) for k, tuned in zip(wanted, results, strict=True)]

    def _rows(self, runner: Runner) -> Tensors:
        problem, vat = self.problem, self.settings.vat
        x = [problem.x(domain, split.train) for domain, split in enumerate(problem.splits)]
        radii = [torch.full((len(rows),), vat.radius or 0.0) for rows in x]
        if vat.weight and not vat.radius:
            arguments = [
                {"blueprint": self.blueprint, "domain": d, "x": x[d]} for d in self.domains
            ]
            found = runner.run([Unit("neighbours", units.find_radii, each) for each in arguments])
            radii = [result["radii"] for result in found]
        labels = list(map(problem.shown_labels, self.domains))
        return by_domain(x=x, labels=labels, radii=radii)

    @functools.cached_property
    def held_out(self) -> dict[str, list[Tensor]]:
        rows = list(enumerate(split.held_out for split in self.problem.splits))
        return {
            "x": [self.problem.x(*each) for each in rows],
            "labels": [self.problem.labels(*each) for each in rows],
        }

    @functools.cached_property
    def _validation(self) -> dict[str, list[Tensor]]:
        rows = list(enumerate(split.validation for split in self.problem.splits))
        return {
            "validation_x": [self.problem.x(*each) for each in rows],
            "validation_labels": [self.problem.labels(*each) for each in rows],
        }

    def measuring(self, model: Trained) -> Unit:
        arguments = {
            "labelled": tuple(len(each.shown) / len(each.train) for each in self.problem.splits),
            "most": self.settings.transport_rows,
            "seed": derive(self.settings.seed, "probe"),
        }
        tensors = by_domain(**self.held_out, **self._validation) | model.network
        return self.unit("measuring", units.measure, arguments | tensors)


def by_domain(**kinds: Sequence[Tensor]) -> Tensors:
    return {
        f"{kind}.{d}": each for kind, tensors in kinds.items() for d, each in enumerate(tensors)
    }
