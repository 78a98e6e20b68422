"""What the default would predict for a table if it corrected nothing, to compare it with."""

from functools import partial

import torch
from torch import Tensor

from raydal.adaptation import views
from raydal.adaptation.problem import Problem
from raydal.constants import Trees
from raydal.learners import LEARNERS
from raydal.learners.logistic import Logistic
from raydal.sampling import derive
from raydal.units import Unit


def unadapted_unit(problem: Problem) -> Unit[Tensor]:
    view, rows = views.uncorrected(problem), slice(problem.source.most)
    data = view.source.x[rows], problem.labels[rows], view.target.x, len(problem.priors)
    seed = derive(problem.settings.seed, "unadapted")
    return Unit("the unadapted baseline", partial(_vote, *data, seed), threadable=True)


def _vote(source: Tensor, labels: Tensor, target: Tensor, classes: int, seed: int) -> Tensor:
    kinds = LEARNERS.values() if classes <= Trees.MOST_CLASSES else [Logistic]
    fitted = (k.fit(source, labels, source.new_ones(len(source)), classes, seed) for k in kinds)
    return torch.stack([model.logits(target).softmax(1) for model in fitted]).mean(0)
