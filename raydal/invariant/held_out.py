"""Draw the rows to hold out and the labels to show. What a label says plays no part."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from raydal.data.rows import Rows
from raydal.errors import InputError
from raydal.invariant.settings import FEWEST_HELD_OUT, InvariantSettings
from raydal.nn.training import stream
from raydal.sampling import derive


class Split(NamedTuple):
    """Numbers of a domain's rows, in random order."""

    train: Tensor
    shown: Tensor
    """Those of `train` whose labels training sees."""
    held_out: Tensor
    """Those with a label come first."""
    validation: Tensor
    """Rows whose labels training could have seen, and that are not in `train`."""
    repeats: Tensor
    """Copies of held-out rows. Memorised, they would hide those rows' errors."""


def draw_splits(domains: Sequence[Rows], settings: InvariantSettings) -> list[Split]:
    seeds = (derive(settings.seed, "split", number) for number in range(len(domains)))
    orders = [
        (domain, torch.randperm(len(domain), generator=stream(seed)))
        for domain, seed in zip(domains, seeds, strict=True)
    ]
    held_out = [_held_out(*order, settings) for order in orders]
    fingerprints = [d.fingerprints[rows.numpy()] for d, rows in zip(domains, held_out, strict=True)]
    return [
        _split(domain, order, rows, np.hstack(fingerprints), settings)
        for (domain, order), rows in zip(orders, held_out, strict=True)
    ]


def _known(domain: Rows) -> Tensor:
    if domain.labels is None:
        return torch.zeros(len(domain), dtype=torch.bool)
    return torch.from_numpy(domain.labels.is_valid().to_numpy(zero_copy_only=False))


def _held_out(domain: Rows, order: Tensor, settings: InvariantSettings) -> Tensor:
    """The rows to hold out. Of equal rows only one may be drawn: the first with a label."""
    known = _known(domain)
    preferred = (~known).argsort(stable=True).numpy()
    distinct = preferred[np.unique(domain.copies()[preferred], return_index=True)[1]]
    order = order[torch.isin(order, torch.from_numpy(distinct))]

    def some(rows: Tensor, fewest: int = 0) -> Tensor:
        count = max(int(settings.held_out * len(rows)), fewest)
        return rows[: min(count, settings.held_out_rows)]

    labelled, rest = some(order[known[order]]), order[~known[order]]
    if len(rest) < FEWEST_HELD_OUT - len(labelled):
        labelled = some(order[known[order]], FEWEST_HELD_OUT)
    return torch.cat([labelled, some(rest, FEWEST_HELD_OUT - len(labelled))])


def _split(
    domain: Rows,
    order: Tensor,
    held_out: Tensor,
    fingerprints: NDArray[np.int64],
    settings: InvariantSettings,
) -> Split:
    """A domain's split. `fingerprints` are those of all domains' held-out rows."""
    order = order[~torch.isin(order, held_out)]
    repeats = torch.from_numpy(np.isin(domain.fingerprints, fingerprints) & domain.varied)[order]
    train = order[~repeats]
    if not len(train):
        raise InputError(f"{domain.name}: every row is a copy of a held-out one: lower held_out")
    shown = train[_known(domain)[train]][: settings.labels][: settings.rows]
    validation = shown[: min(int(settings.validation * len(shown)), settings.held_out_rows)]
    copies = torch.from_numpy(domain.copies())
    train, shown = (rows[~torch.isin(copies[rows], copies[validation])] for rows in (train, shown))
    unshown = ~torch.isin(train, shown)
    kept = ~unshown | (unshown.cumsum(0) <= settings.rows - len(shown))
    return Split(train[kept], shown, held_out, validation, order[repeats])
