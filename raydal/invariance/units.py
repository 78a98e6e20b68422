"""Hand out the work of `invariant` as units: choosing critic weights, training and measuring."""

import math
import statistics
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from raydal.cluster.runner import Runner
from raydal.errors import InputError
from raydal.invariance.batches import AugmentSettings
from raydal.invariance.model import (
    DomainRows,
    Measurement,
    NetworkState,
    TrainingResult,
    fit,
    measure,
    vat_radii,
)
from raydal.invariance.problem import Problem
from raydal.invariance.settings import InvariantSettings
from raydal.invariance.summary import WeightChoice
from raydal.invariance.training import Objective
from raydal.nn.backbones import BACKBONES, NORMALISED, STORED
from raydal.nn.checkpoints import Tensors
from raydal.nn.networks import MakeEncoder, Network, seeded
from raydal.nn.pretrained import pretrained_weights
from raydal.sampling import assign_folds, derive
from raydal.units import Unit
from raydal.user_code import find_function

_IMAGENET = "resnet18.a1_in1k"
_QUICK_EPOCHS = 40
_TABLE_STEPS, _IMAGE_STEPS = (1000, 3000), (1000, 8000)
"""The fewest and the most training steps, where the settings give neither steps nor epochs."""
_FINE_TUNING_RATE = 0.05
"""After annealed training, fine-tuning starts at this fraction of the learning rate."""

_WEIGHTS = (0.0, 0.1, 0.6)
"""The critic weights among which cross-validation chooses."""
_FOLDS = 3
"""Fewer folds than usual, because every fold trains a whole network for each weight."""
_MOST_SCORED = 2000
_ONE_ERROR = 2.0
"""The Brier score of a confident mistake."""
_TOLERATED = 0.01 * _ONE_ERROR
"""The rise in Brier score that a critic may cause: that of one more mistake in 100 rows."""


class TrainedModel(NamedTuple):
    """A trained network, with the critic and the seed that it came from."""

    critic: str
    number: int
    """The index of the model's seed, from 0."""
    fine_tuned: bool
    result: TrainingResult

    @property
    def name(self) -> str:
        name = f"{self.critic}-{self.number}"
        return f"{name}-tuned" if self.fine_tuned else name


class ModelUnits:
    """Makes and runs the units that train and measure the models.

    The constructor checks the settings and fetches any pretrained weights, before Ray starts. `own`
    is a user's encoder. Its units are never stored, since a hash cannot tell that its code changed.
    """

    def __init__(
        self, problem: Problem, settings: InvariantSettings, own: MakeEncoder | None
    ) -> None:
        self.problem, self.settings = problem, settings
        self.domains = range(len(problem.domains))
        encoder = settings.encoder or ("mlp" if problem.scaling else "cnn")
        if not own and encoder not in BACKBONES:
            own = find_function(encoder, "encoder", f"{', '.join(BACKBONES)} or ")
        self.own, self.encoder = own, encoder
        self._check(encoder)
        normalised = settings.pretrained and problem.shape[0] in (1, 3)
        self.network = "own" if own else NORMALISED if normalised else encoder
        """What a predictor calls the encoder."""
        self.choices: list[WeightChoice] = []
        start = {"start": pretrained_weights(_IMAGENET)} if settings.pretrained else {}
        make = own or partial(STORED[self.network], width=settings.width, **start)
        self._make = partial(Network, make, problem.shape, len(problem.classes), settings.hidden)
        with seeded(0, torch.device("cpu")):
            self._make()
        self.held_out = [problem.rows(d, split.held_out) for d, split in enumerate(problem.splits)]

    def _check(self, encoder: str) -> None:
        """Refuse settings that do not suit the data."""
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

    def model(self, trained: TrainedModel | None = None) -> NetworkState:
        """The network with the weights of `trained`, or else untrained."""
        return NetworkState(self._make, trained.result.state if trained else {})

    def seed(self, number: int) -> int:
        """The seed of model `number`. All critics share it, so that their networks start alike."""
        return derive(self.settings.seed, "invariant", number)

    @property
    def epoch(self) -> int:
        """The number of steps in one pass over the largest domain."""
        rows = max(len(split.train) for split in self.problem.splits)
        return math.ceil(rows / self.settings.batch)

    @property
    def steps(self) -> int:
        """The number of training steps: from the settings, or else by the size of the data."""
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

    def _at_weight(self, critic: str, weight: float) -> Objective:
        return self._objective(critic if weight else "none", **{"critic.weight": weight})

    def _folds(self, domain: int, rows: DomainRows) -> Tensor:
        """The fold of each labelled row among a domain's training `rows`, by groups if possible."""
        labelled = self.problem.splits[domain].train[rows.labels >= 0].numpy()
        own, groups = self.problem.domains[domain], labelled
        if own.groups is not None:
            groups = own.independent_units()[labelled]
        enough = len(np.unique(groups)) >= _FOLDS
        return torch.from_numpy(assign_folds(groups if enough else labelled, _FOLDS))

    def _weighted(
        self, critic: str, domains: Sequence[DomainRows], radii: Sequence[Tensor], runner: Runner
    ) -> Objective:
        """The objective with this critic. An unset weight becomes the largest that does no harm."""
        if critic == "none" or self.settings.critic.weight is not None:
            return self._objective(critic)
        if not can_cross_validate(domains):
            return self._at_weight(critic, max(_WEIGHTS))

        folds = [self._folds(number, rows) for number, rows in enumerate(domains)]

        def unit(weight: float, fold: int) -> Unit[Tensors]:
            how = self._at_weight(critic, weight), self.settings.augment, self.steps, self.seed(0)
            call = partial(fold_losses, fold, self.model(), domains, folds, radii, *how)
            return Unit(f"critic {critic}: choosing its weight", call, self.steps, not self.own)

        pending = {
            w: runner.defer([unit(w, fold) for fold in range(_FOLDS)]) for w in _WEIGHTS[::-1]
        }
        losses = {w: by_domain(pending[w]()) for w in _WEIGHTS}
        weight = max(w for w in _WEIGHTS if not w or is_harmless(losses[w], losses[0]))
        means = [statistics.fmean(float(each.mean()) for each in losses[w]) for w in _WEIGHTS]
        self.choices.append(
            WeightChoice(critic=critic, weight=weight, tried=_WEIGHTS, losses=means)
        )
        return self._at_weight(critic, weight)

    def models(self, critics: Sequence[str], runner: Runner) -> list[TrainedModel]:
        """Train a model for each critic and seed. Any fine-tuned copies follow in the list."""
        settings, domains = self.settings, list(map(self.problem.training_rows, self.domains))
        radii, stored = self._radii(domains, runner), not self.own

        def unit(
            stage: str,
            model: NetworkState,
            objective: Objective,
            steps: int,
            weights: Sequence[float] | None,
            seed: int,
        ) -> Unit[TrainingResult]:
            how = objective, settings.augment, steps, weights, seed
            return Unit(stage, partial(fit, model, domains, radii, *how), steps, stored)

        even = [1.0] * len(domains)
        objectives = {critic: self._weighted(critic, domains, radii, runner) for critic in critics}
        wanted = [(critic, number) for critic in critics for number in range(settings.seeds)]
        units = [
            unit(f"critic {c}", self.model(), objectives[c], self.steps, even, self.seed(n))
            for c, n in wanted
        ]
        models = [
            TrainedModel(critic=critic, number=number, fine_tuned=False, result=result)
            for (critic, number), result in zip(wanted, runner.run(units), strict=True)
        ]
        if not settings.fine_tune.epochs:
            return models

        rate = settings.lr * (_FINE_TUNING_RATE if settings.anneal else 1)
        objective, weights = self._objective("none", lr=rate, ramp=0), settings.fine_tune.weights
        steps = settings.fine_tune.epochs * self.epoch
        seeds = [derive(self.seed(model.number), "fine-tuning") for model in models]
        units = [
            unit("fine-tuning", self.model(model), objective, steps, weights, seed)
            for model, seed in zip(models, seeds, strict=True)
        ]
        results = zip(models, runner.run(units), strict=True)
        return models + [model._replace(fine_tuned=True, result=tuned) for model, tuned in results]

    def _radii(self, domains: Sequence[DomainRows], runner: Runner) -> list[Tensor]:
        """The perturbation length of each training row in VAT, for each domain."""
        vat = self.settings.vat
        if vat.weight and not vat.radius:
            return runner.run([Unit("neighbours", partial(vat_radii, each)) for each in domains])
        return [torch.full((len(each.x),), vat.radius or 0.0) for each in domains]

    def measuring(self, models: Sequence[TrainedModel]) -> list[Unit[Measurement | None]]:
        """A unit for each model, which measures it on the held-out and validation rows."""
        splits, settings = self.problem.splits, self.settings
        validation = [self.problem.rows(d, split.validation) for d, split in enumerate(splits)]
        labelled = [len(split.shown) / len(split.train) for split in splits]
        measure_on_rows = partial(
            measure,
            names=[domain.name for domain in self.problem.domains],
            held_out=self.held_out,
            validation=validation,
            labelled=labelled,
            most=settings.transport_rows,
            seed=derive(settings.seed, "probe"),
        )
        calls = (partial(measure_on_rows, self.model(each)) for each in models)
        return [Unit("measuring", call, stored=not self.own) for call in calls]


def can_cross_validate(domains: Sequence[DomainRows]) -> bool:
    """Whether every domain has a label for each fold. Without labels, no harm could be seen."""
    return all((rows.labels >= 0).sum() >= _FOLDS for rows in domains)


def fold_losses(
    fold: int,
    model: NetworkState,
    domains: Sequence[DomainRows],
    folds: Sequence[Tensor],
    radii: Sequence[Tensor],
    objective: Objective,
    augmentation: AugmentSettings,
    steps: int,
    seed: int,
) -> Tensors:
    """Train without one fold's labels, and return those rows' Brier scores by domain number.

    `folds` holds, for each domain, the fold of each labelled row.
    """
    hidden = []
    for rows, own in zip(domains, folds, strict=True):
        labelled = (rows.labels >= 0).nonzero()[:, 0]
        hidden.append((rows, labelled[own.to(labelled.device) == fold]))
    shown = [rows._replace(labels=rows.labels.index_fill(0, some, -1)) for rows, some in hidden]
    fitted = fit(model, shown, radii, objective, augmentation, steps, [1.0] * len(domains), seed)
    network = model._replace(state=fitted.state).network(domains[0].x.device)

    def losses(rows: DomainRows, some: Tensor) -> Tensor:
        probabilities = rows._replace(x=rows.x[some]).through(network).softmax(1)
        return (probabilities - F.one_hot(rows.labels[some], network.classes)).square().sum(1)

    return {str(n): losses(rows, some[:_MOST_SCORED]) for n, (rows, some) in enumerate(hidden)}


def by_domain(folds: Sequence[Tensors]) -> list[Tensor]:
    """Join the results of `fold_losses` into one tensor for each domain."""
    return [torch.cat([fold[str(n)] for fold in folds]) for n in range(len(folds[0]))]


def is_harmless(losses: Sequence[Tensor], without: Sequence[Tensor]) -> bool:
    """Whether a critic is shown to cost at most one point of accuracy, summed over the domains.

    `losses` and `without` hold each domain's Brier scores with and without the critic. To the mean
    excess are added two standard errors, and one more mistake in the domain with the fewest labels.
    So with few labels, the critic must be seen to help.
    """
    excess = [own - plain for own, plain in zip(losses, without, strict=True)]
    mean = sum(each.mean() for each in excess)
    error = torch.stack([each.var() / len(each) for each in excess]).sum().sqrt()
    return bool(mean + 2 * error + _ONE_ERROR / min(map(len, excess)) <= _TOLERATED)
