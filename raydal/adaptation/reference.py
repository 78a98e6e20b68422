"""A quick classifier of the source, by which a shift's effect on the labels is judged."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from raydal.constants import Trees
from raydal.ensemble.calibration import cautious_temperature, skill
from raydal.learners.boosted import Boosted
from raydal.learners.learner import Learner
from raydal.learners.logistic import Logistic


@dataclass(frozen=True)
class Reference:
    """Logistic regression and boosted trees, each trained on both halves of the source in turn."""

    models: list[tuple[Learner, float]]
    """Each with its temperature."""
    held_out: Tensor
    """(rows, classes): each row's probabilities from the models that did not train on it."""
    skill: float

    @classmethod
    def fit(cls, x: Tensor, labels: Tensor, folds: Tensor, classes: int, seed: int) -> Self:
        kinds: list[type[Learner]] = [Logistic, *[Boosted] * (classes <= Trees.MOST_CLASSES)]
        models, held_out, ones = [], x.new_zeros(len(x), classes), x.new_ones(len(x))
        halves = folds % 2 == 0, folds % 2 == 1
        for kind in kinds:
            fitted = [kind.fit(x[~h], labels[~h], ones[~h], classes, seed) for h in halves]
            logits = torch.empty_like(held_out)
            for model, half in zip(fitted, halves, strict=True):
                logits[half] = model.logits(x[half])
            temperature = cautious_temperature(logits[None], labels, ones)
            models += [(model, float(temperature)) for model in fitted]
            held_out += (logits / temperature).softmax(1) / len(kinds)
        return cls(models, held_out, float(skill(held_out[None], labels, ones)))

    def predict(self, x: Tensor) -> Tensor:
        return torch.stack([(m.logits(x) / t).softmax(1) for m, t in self.models]).mean(0)
