"""A trained family: its measured members, and the networks that the run saves for them."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Generator, Tensor

from raydal.adaptation.problem import Problem
from raydal.ensemble.calibration import fit_temperature, tempered
from raydal.ensemble.ensemble import MemberId
from raydal.ensemble.members import Members
from raydal.ensemble.mixing import Component, FamilyMembers
from raydal.ensemble.womp import WompSettings, train_womp
from raydal.ensemble.worst_case import WorstCaseSet
from raydal.errors import DivergedError
from raydal.families.contract import Family, Plan
from raydal.families.training import Trained
from raydal.nn.scaling import Scaling
from raydal.nn.training import infer, stream
from raydal.prediction.storing import stored
from raydal.runs.predictor import Part
from raydal.sampling import FOLDS, derive
from raydal.tensors import Tensors
from raydal.units import Unit

_ROWS_TO_CALIBRATE_BY = 10_000


class WompNetwork(NamedTuple):
    """A network that minimises its worst cross-entropy to some members, on the target."""

    probabilities: Tensor
    state: Tensors


def _learn_from_votes(
    x: Tensor, rows: Tensor, votes: Tensor, settings: WompSettings, generator: Generator
) -> WompNetwork:
    network = train_womp(x[rows], votes[:, rows], settings, generator)
    return WompNetwork(infer(network, x, 1)[0].softmax(1), network.state_dict())


class TrainedFamily:
    """The results of a family's units. Without a stored form, it needs the further `units`."""

    def __init__(
        self, family: Family, plan: Plan, results: Sequence[Trained], problem: Problem
    ) -> None:
        self._family, self._plan, self._settings = family, plan, problem.settings
        self._weight = family.weight(problem)
        self._states, self._step = [each.weights for each in results], plan.view.steps[1]
        self._members, self._worst = Members.joined(each.members for each in results), None
        if family.independent_seeds:
            worst = WorstCaseSet.of_restarts(self._members, problem.priors, plan.kept)
            self._worst = worst.invalidated(plan.invalid_reason)
        else:
            self._members = self._members.cross_validated(FOLDS)
        voters = self._worst.kept if self._worst else self._members.finite()
        # A saved network reads numbers, whatever the members read.
        x = problem.target.x if family.typed_table else plan.view.target.x
        self.units = [self._unit(x, voters)] if voters.any() and not plan.stored_form else []

    def _unit(self, x: Tensor, voters: Tensor) -> Unit[WompNetwork]:
        settings = self._settings
        if not self._step and x.ndim == 2:
            self._step = Scaling.of(x)
            x = self._step(x)
        side = self._plan.view.target
        rows = side.train() if settings.rows else torch.arange(len(side.known))
        votes, seed = (
            self._members.probabilities[voters],
            derive(settings.seed, self._family.name, "womp"),
        )
        call = partial(_learn_from_votes, x, rows, votes, settings.womp, stream(seed))
        return Unit("WOMP-trained models", call, settings.womp.steps)

    def members(self, networks: Sequence[WompNetwork]) -> FamilyMembers:
        """The members as an ensemble takes them, given the results of the `units`."""
        family, view, members = self._family, self._plan.view, self._members
        components = [self._from_votes(network) for network in networks] * len(members.temperature)
        if form := self._plan.stored_form:
            each = FOLDS if family.classical else 1
            forms = [
                stored(form, f"{family.name}-{n}", family.name, self._step, state, float(t))
                for n, (state, t) in enumerate(zip(self._states, members.temperature, strict=True))
            ]
            members = members.averaged(each)
            components = [
                Component.of(forms[n * each : (n + 1) * each], probabilities)
                for n, probabilities in enumerate(members.probabilities)
            ]
        traits = family.adapts, view.rescales, view.skips_moved
        ids = [
            MemberId(family.name, f"{family.name}-{n}", *traits)
            for n in range(len(members.temperature))
        ]
        about = family.name, family.method, view.protocol, family.needs_same_columns, self._weight
        return FamilyMembers(*about, ids, members, components, self._worst)

    def _from_votes(self, network: WompNetwork) -> Component:
        """The network, temperature-scaled to any valid members that it was not trained on.

        A few members agree on some rows by chance, and members that it never saw show how many.
        """
        probabilities, temperature, few = network.probabilities, 1.0, slice(_ROWS_TO_CALIBRATE_BY)
        if not probabilities.isfinite().all():
            raise DivergedError("the WOMP-trained model diverged: lower womp.lr")
        if self._settings.womp.calibrate and self._worst and self._worst.witnesses.sum() >= 2:
            votes = self._members.probabilities[self._worst.witnesses, few].mean(0)
            logits = probabilities[None, few].clamp(min=1e-30).log()
            temperature = max(1.0, float(fit_temperature(logits, votes)))
        if temperature > 1:
            probabilities = tempered(probabilities, temperature)
        form, name = Part(network="womp", width=self._settings.womp.width), self._family.name
        saved = stored(form, f"{name}-womp", name, self._step, network.state, temperature)
        return Component.of([saved], probabilities)
