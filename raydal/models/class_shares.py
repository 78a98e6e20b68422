"""Correct a classifier for a domain's own class priors, which are estimated without labels."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from raydal.arrays import normalised
from raydal.model import Model


@dataclass(frozen=True, eq=False)
class ClassShares(Model):
    """Bayes' rule from the class priors of training to those of one domain."""

    tag = "class-shares"

    priors: np.ndarray
    """The class priors under which the classifier is calibrated."""
    weights: np.ndarray
    """The domain's priors over those."""
    pull: float = 0.3
    """The weight of the `priors` in the estimate. Without it, any other shift that the classifier
    misreads is magnified, until one class takes over."""
    iterations: int = 50

    @classmethod
    def of(cls, priors: np.ndarray) -> Self:
        """The correction that changes nothing yet."""
        return cls(priors, np.ones_like(priors))

    def fitted_to(self, probabilities: np.ndarray) -> Self:
        """The correction for a domain's probabilities, by EM (Saerens et al. 2002)."""
        weights, p = np.ones_like(self.priors), probabilities[:, : len(self.priors)].astype(float)
        for _ in range(self.iterations):
            found = weights * (p.T @ (1 / (p @ weights).clip(min=1e-12))) / len(p)
            weights = (1 - self.pull) * found / self.priors.clip(min=1e-6) + self.pull
        return replace(self, weights=weights)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        weights = np.pad(self.weights, (0, x.shape[1] - len(self.weights)))
        return normalised(x * weights).astype(np.float32)
