"""Draw each step's rows, equally many of every domain whatever its size."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Generator, Tensor


class TrainingRows(NamedTuple):
    """One domain's training rows."""

    x: Tensor
    labels: Tensor
    """−1 where there is none."""
    radii: Tensor
    """For virtual adversarial training."""
    prepare: Callable[[Tensor], Tensor]
    """From some of `x` to what the network reads, with any augmentation."""


class Batch(NamedTuple):
    x: Tensor
    labels: Tensor
    domains: Tensor
    shares: Tensor
    """1 over the number of rows that were drawn with this one."""
    labelled: slice
    """The rows that were drawn from those with a label."""
    free: slice
    """The rows that were drawn from all. The last two fields are theirs alone."""
    radii: Tensor
    partners: Tensor
    """For each, the place of another from its domain."""


def batches(
    domains: Sequence[TrainingRows], free: int, labelled: int, generator: Generator
) -> Iterator[Batch]:
    """Endless batches, drawn with replacement. A domain without labels gives free rows alone."""
    device = domains[0].x.device
    known = [(rows.labels >= 0).nonzero()[:, 0] for rows in domains]
    sizes = [(labelled * bool(len(numbers)), free) for numbers in known]
    # Rows are prepared domain by domain, and then the labelled ones are moved to the front.
    counts = torch.tensor(sizes).flatten()
    draws = torch.arange(len(counts)).repeat_interleave(counts)
    order = (draws % 2).argsort(stable=True).to(device)
    numbering, shares = (draws // 2).to(device)[order], (1 / counts[draws]).to(device)[order]
    front = sum(size for size, _ in sizes)
    partners = torch.arange(len(domains) * free).view(len(domains), free).roll(1, 1).flatten()
    partners, draw = partners.to(device), partial(torch.randint, generator=generator, device=device)
    while True:
        parts = []
        for rows, numbers, (size, _) in zip(domains, known, sizes, strict=True):
            chosen = numbers[draw(max(1, len(numbers)), (size,))]
            drawn = torch.cat([chosen, draw(len(rows.x), (free,))])
            parts.append((rows.prepare(rows.x[drawn]), rows.labels[drawn], rows.radii[drawn]))
        x, labels, radii = (torch.cat(pieces)[order] for pieces in zip(*parts, strict=True))
        yield Batch(
            x,
            labels,
            numbering,
            shares,
            slice(front),
            slice(front, None),
            radii[front:],
            partners,
        )
