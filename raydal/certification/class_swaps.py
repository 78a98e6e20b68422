"""Detect whether a map that swaps classes would fit the target under other class priors.

Suppose that the source is nearly symmetric except for its class priors. A target with other priors
is then aligned best by a map that swaps classes, and every resample agrees on that wrong map. The
symmetry shows once the classes are balanced.
"""

import torch
from torch import Generator, Tensor

from raydal.certification.likelihood import as_affine, components_for, with_free_priors
from raydal.certification.mixture import Mixture, Sample, fit_mixture
from raydal.certification.moments import ASCENT_STEPS, MomentObjective
from raydal.nn.projection import Spread

_MOST_ROWS = 4000
_RARE_BELOW = 0.1
"""Classes smaller than this fraction of the mean class are left out. Balancing against them would
leave too few rows of the others."""
_RESTARTS, _CANDIDATES, _TRIED = 64, 24, 6
_RELABELS_FROM = 0.1
"""A map counts as swapping classes if it changes the label of this fraction of the target."""
_AS_LIKELY_WITHIN = 0.1
"""Log-likelihoods within this many nats a row are tied. Two mixtures fitted to a few hundred rows
of one distribution differ by about as much."""


def swaps_classes(x: Tensor, labels: Tensor, aligned: Tensor, generator: Generator) -> bool:
    """Whether a class-swapping map explains the target about as well as the map that was found.

    `x` is the (rows, d) source, with (rows,) class numbers in `labels`. `aligned` is the target,
    taken into the source's coordinates by its best map. Each map is scored by its likelihood under
    class-conditional mixtures of the source, with the class priors left free.
    """
    counts = labels.bincount()
    common = (counts >= _RARE_BELOW * counts.double().mean()).nonzero()[:, 0]
    per_class = min(int(counts[common].min()), _MOST_ROWS // len(common))
    balanced = torch.cat([x[labels == label][:per_class] for label in common])
    whitening = Spread.of(balanced).components().whitening()
    balanced, target = whitening(balanced).float(), Sample(whitening(aligned[:_MOST_ROWS]).float())
    if len(common) < 2 or per_class < 2 or balanced.shape[1] < x.shape[1]:
        return False

    components = max(1, components_for(per_class, x.shape[1]) // 2)
    fitted = [
        fit_mixture(Sample(rows), components, generator) for rows in balanced.split(per_class)
    ]
    mixture = Mixture(
        forms=torch.cat([one.forms for one in fitted]),
        log_weights=torch.cat([one.log_weights for one in fitted]),
    )

    def relabelled(affine: Tensor) -> float:
        found, usual = (
            mixture.pulled_back(t).likeliest(target) // components for t in (affine, identity)
        )
        return float((found != usual).double().mean())

    identity = torch.eye(target.size).to(mixture.forms)
    _, own = with_free_priors(mixture, len(common), target, identity)
    starts = map(as_affine, _symmetries(balanced, generator))
    for start in [start for start in starts if relabelled(start) >= _RELABELS_FROM][:_TRIED]:
        affine, likelihood = with_free_priors(mixture, len(common), target, start)
        if likelihood > own - _AS_LIKELY_WITHIN and relabelled(affine) >= _RELABELS_FROM:
            return True
    return False


def _symmetries(x: Tensor, generator: Generator) -> list[Tensor]:
    """Candidate symmetries of whitened `x`: negation, and the optima of its third moments."""
    objective, identity = MomentObjective(x, x), torch.eye(x.shape[1]).to(x)
    starts = [objective.starts([generator] * _RESTARTS), objective.neighbours(identity, generator)]
    return [
        -identity,
        *objective.ascend(torch.cat(starts), ASCENT_STEPS).distinct(_CANDIDATES).maps,
    ]
