"""The families of B.2, whose members are ADDA with a separate encoder for each domain."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Generator, Tensor, nn

from raydal.adaptation import views
from raydal.adaptation.adda import Adda, AddaSettings, VectorSettings, train_adda
from raydal.adaptation.problem import Problem
from raydal.families.contract import Family, Group, Plan, RunUnits, TrainingData
from raydal.families.rows import Domain
from raydal.nn.training import infer

QUICK: dict[str, Any] = {
    "steps": 3000,
    "batch": 128,
    "classifier_lr": 1e-3,
    "discriminator_lr": 2e-3,
    "discriminator_width": 128,
    "classifier_decay": 1e-3,
    "discriminator_decay": 1e-4,
}
"""The preset `quick` on principal components: smaller than the paper's, with bolder steps."""


class AddaFamily(Family):
    """A subclass gives a name and presets, whose settings make the encoders."""

    needs_same_columns = False
    independent_seeds = True
    seeds = 16

    def unsuitable(self, problem: Problem) -> str | None:
        return views.too_wide(problem) if "tables" in self.data else super().unsuitable(problem)

    def view(self, problem: Problem, settings: AddaSettings) -> views.View:
        assert isinstance(settings, VectorSettings)
        return views.rotated(problem, settings)

    def plan(self, problem: Problem, run: RunUnits) -> Plan:
        settings = self.settings(problem, AddaSettings)
        view = self.view(problem, settings)
        values = settings.values(view.source.x.shape[1:])
        return Plan(view, partial(_fit, settings), settings.steps, values)


def _fit(settings: AddaSettings, data: TrainingData, generators: Sequence[Generator]) -> Group:
    classes = len(data.sorted_classes)
    model = train_adda(data.source, data.labels, data.target, classes, settings, generators)
    return _AddaGroup(model, len(generators))


@dataclass(frozen=True)
class _AddaGroup(Group):
    model: Adda
    members: int

    def _encoder(self, domain: Domain) -> nn.Module:
        return self.model.source_encoder if domain == "source" else self.model.target_encoder

    def logits(self, x: Tensor, domain: Domain) -> Tensor:
        return infer(nn.Sequential(self._encoder(domain), self.model.classifier), x, self.members)

    def latents(self, x: Tensor, domain: Domain) -> Tensor:
        return infer(self._encoder(domain), x, self.members)
