"""The WOMP-trained network (Gulrajani and Hashimoto 2022, B.4), for members that cannot be stored.

It reads the target alone, and minimises its worst cross-entropy to the members' votes.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from raydal.adaptation.mixing import Component
from raydal.arrays import Arrays
from raydal.errors import DivergedError
from raydal.evaluate.worst_case import WorstCaseSet
from raydal.families.contract import Family
from raydal.families.problem import Problem, View
from raydal.features.scaling import Scaling
from raydal.models.predictor import stored_part
from raydal.nn.classifier import train_womp
from raydal.nn.devices import as_arrays, on_device
from raydal.nn.settings import WompSettings
from raydal.nn.training import infer, stream
from raydal.runs.predictor import Part
from raydal.sampling import derive
from raydal.tasks.classification import fit_temperature, tempered
from raydal.units import Unit

_ROWS_TO_CALIBRATE_BY = 10_000


class WompNetwork(NamedTuple):
    probabilities: np.ndarray
    """On all of the target's rows."""
    state: Arrays


def learn_from_votes(
    x: np.ndarray, rows: np.ndarray, votes: np.ndarray, settings: WompSettings, seed: int
) -> WompNetwork:
    network = train_womp(on_device(x[rows]), on_device(votes), settings, stream(seed))
    probabilities = infer(network, on_device(x), 1)[0].softmax(1)
    return WompNetwork(probabilities.numpy(force=True), as_arrays(network.state_dict()))


class Distillation:
    """The `units` that train one family's network, and the `components` that follow from them."""

    def __init__(self, family: Family, view: View, worst: WorstCaseSet, problem: Problem) -> None:
        self._name, self._worst, self._settings = family.name, worst, problem.settings
        self._members = [each for each in worst.members if each.family.name == family.name]
        voters = (
            worst.kept if worst.independent else [each for each in self._members if each.finite]
        )
        # A stored network reads the coded rows, whatever the members read.
        self._step, x = view.step, view.target if view.step else problem.target.x
        if not self._step and not problem.images:
            self._step = Scaling.fit(x)
            x = self._step(x)
        target, settings = problem.target, problem.settings
        rows = target.train() if settings.rows else np.arange(len(x))[target.usable]
        self.units: list[Unit[WompNetwork]] = []
        if voters:
            votes = np.stack([each.outputs[rows] for each in voters])
            seed = derive(settings.seed, family.name, "womp")
            call = partial(learn_from_votes, x, rows, votes, settings.womp, seed)
            self.units.append(Unit("WOMP-trained models", call, settings.womp.steps))

    def components(self, results: Sequence[WompNetwork]) -> dict[str, Component]:
        """The network as the component of every member, by the members' names.

        It is temperature-scaled to any valid members that it was not trained on. A few members
        agree on some rows by chance, and members that it never saw show on how many.
        """
        if not results:
            return {}
        (probabilities, state), temperature, few = results[0], 1.0, slice(_ROWS_TO_CALIBRATE_BY)
        if not np.isfinite(probabilities).all():
            raise DivergedError("the WOMP-trained model diverged: lower womp.lr")
        if self._settings.womp.calibrate and len(self._worst.witnesses) >= 2:
            votes = np.mean([each.outputs[few] for each in self._worst.witnesses], axis=0)
            logits = np.log(probabilities[None, few].clip(min=1e-30))
            temperature = max(1.0, float(fit_temperature(logits, votes)[0]))
        form = Part(network="perceptron", width=self._settings.womp.width)
        model = stored_part(form, f"{self._name}-womp", self._name, self._step, state, temperature)
        component = Component([model], tempered(probabilities, temperature))
        return {each.name: component for each in self._members}
