"""Why a certificate failed: trials at several sample sizes, run as units."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from raydal.certify.mapping import MapUnits
from raydal.certify.pairing import Pairing
from raydal.certify.rival import Rival
from raydal.certify.sample_size import rows_needed, trial_of_size
from raydal.certify.splits import Split, independent_rows
from raydal.certify.verdict import Outlook
from raydal.data.rows import Rows
from raydal.units import Unit

_STAGE = "other sample sizes"
_MOST_ROWS = 36_000
_SHARES = (6, 6, 3, 3, 2, 2, 2)
"""A sample is the rows over each of these."""
_FEW_VALUES = 10
_NAMED_FROM = 0.5
"""Of the most that a column moves."""


def outlook(
    domain: Rows, splits: Sequence[Split], like: Pairing, rival: Rival | None, maps: MapUnits
) -> Outlook | None:
    """None if the independent rows are too few for more trials."""
    x = independent_rows(splits, _MOST_ROWS)
    if len(x) // max(_SHARES) <= 2 * like.first.rank:
        return None
    calls = [
        partial(trial_of_size, x, like, len(x) // share, maps.stream(_STAGE, number))
        for number, share in enumerate(_SHARES)
    ]
    trials = maps.runner.run([Unit(_STAGE, call, threadable=True) for call in calls])
    columns = []
    if rival and not domain.images:
        moved, order = rival.moved.sort(descending=True)
        columns = [domain.names[n] for n in order[moved >= _NAMED_FROM * moved[0]].tolist()]
    return Outlook(rows_needed(trials), columns)


def mostly_discrete(domain: Rows) -> bool:
    """Whether at least half of a table's varying columns have only a few values."""
    if domain.images:
        return False
    rows = np.sort(domain.x[:: 1 + len(domain) // 2000], axis=0)
    values = 1 + (rows[1:] != rows[:-1]).sum(0)
    return bool((values[values > 1] <= _FEW_VALUES).mean() >= 0.5)
