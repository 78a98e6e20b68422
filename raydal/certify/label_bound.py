"""The most that a symmetry of the data can change a classifier's labels, as a share of the rows.

Fix a classifier h on the first split. A trial's map K reads rows anew, and d(K) is the share whose
label then differs from h's. For a symmetry S, K and S·K have the same law. So if m trials all have
d ≤ ε, then at confidence 1 − 2⁻ᵐ some K has d(K) ≤ ε and d(S·K) ≤ ε. Since S x is distributed as x,
the triangle inequality gives P[h(S x) ≠ h(x)] ≤ 2ε.
"""

from collections.abc import Sequence
from typing import NamedTuple

import scipy.special

_LEAST_SAMPLING_RISK = 0.1
"""Of 2⁻ᵐ, for a δ that the trials alone use up."""


class Changes(NamedTuple):
    """How many of a trial's held-out `rows` its map gave another label."""

    changed: int
    rows: int

    def upper_limit(self, risk: float) -> float:
        """Clopper and Pearson's, on the share."""
        if self.changed == self.rows:
            return 1.0
        return float(scipy.special.betaincinv(self.changed + 1, self.rows - self.changed, 1 - risk))


def label_bound(trials: Sequence[Changes], delta: float) -> tuple[float, float]:
    """The bound and its confidence. What the trials leave of `delta` covers their sampling."""
    chance = 2.0 ** -len(trials)
    risk = max(delta - chance, _LEAST_SAMPLING_RISK * chance)
    worst = max(trial.upper_limit(risk / len(trials)) for trial in trials)
    return min(1.0, 2 * worst), 1 - chance - risk
