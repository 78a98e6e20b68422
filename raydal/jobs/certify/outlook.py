"""Why a certificate failed: trials at several sample sizes, run as units."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch

from raydal.data.domain import Domain
from raydal.identifiability.pairing import Pairing
from raydal.identifiability.sample_size import rows_needed, trial_of_size
from raydal.identifiability.verdict import Outlook
from raydal.jobs.certify.mapping import MapUnits
from raydal.preparation.splits import Split, independent_rows
from raydal.units import Unit

_STAGE = "other sample sizes"
_MOST_ROWS = 36_000
_SHARES = (6, 6, 3, 3, 2, 2, 2)
"""A sample is the rows over each of these."""
_FEW_VALUES = 10
_NAMED_FROM = 0.5
"""Of the most that a column moves."""


def outlook(
    domain: Domain, splits: Sequence[Split], like: Pairing, maps: MapUnits
) -> Callable[[], Outlook] | None:
    """Defer the trials. None if the independent rows are too few for them."""
    x = independent_rows(splits, _MOST_ROWS)
    if len(x) // max(_SHARES) <= 2 * like.first.rank:
        return None
    calls = [
        partial(trial_of_size, x, like, len(x) // share, maps.stream(_STAGE, number))
        for number, share in enumerate(_SHARES)
    ]
    results = maps.runner.defer([Unit(_STAGE, call, threadable=True) for call in calls])

    def result() -> Outlook:
        moved = torch.stack([each.moved for each in results()[-_SHARES.count(2) :]]).mean(0)
        ranked = moved.argsort(descending=True)[: int((moved >= _NAMED_FROM * moved.max()).sum())]
        columns = [] if domain.images else [domain.names[n] for n in ranked.tolist()]
        return Outlook(rows_needed(results()), columns)

    return result


def mostly_discrete(domain: Domain) -> bool:
    """Whether at least half of a table's varying columns have only a few values."""
    if domain.images:
        return False
    rows = np.sort(domain.x[:: 1 + len(domain) // 2000], axis=0)
    values = 1 + (rows[1:] != rows[:-1]).sum(0)
    return bool((values[values > 1] <= _FEW_VALUES).mean() >= 0.5)
