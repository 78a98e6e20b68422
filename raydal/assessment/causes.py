"""Which of a log's columns differ between its domains, and which may explain an alert."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from raydal.assessment.log import Log
from raydal.data.matching import paired_columns
from raydal.data.roles import find
from raydal.errors import InputError
from raydal.features.coding_choice import coding_for, from_source
from raydal.features.scaling import FeatureOrigins, Scaling
from raydal.shift.columns import columns_by_domain

_MOVED_FROM, _NAMED, _CODING_ROWS, _DOMAIN_ROWS = 0.1, 3, 20_000, 5000


def moved_columns(
    log: Log, samples: Mapping[str, np.ndarray], alerts: Sequence[str]
) -> tuple[dict[str, pa.Table], dict[str, list[str]]]:
    """The table `domain_shift` if the log has features, and the columns behind each alert.

    Those are ranked by how far they moved, times their correlation with the model's confidence.
    `samples` has each domain's rows, in random order.
    """
    first, last = log.tables[0], log.tables[-1]
    samples = {name: rows[:_DOMAIN_ROWS] for name, rows in samples.items()}
    places = paired_columns(first, last)[0]
    features = [at for at in places if find(first.names[at], log.score_columns) is None]
    if not features or first.images:
        return {}, {}
    try:
        (coding,) = from_source(
            first.take(np.arange(0, len(first), 1 + len(first) // _CODING_ROWS)), features
        ).codings
    except InputError:
        return {}, {}  # No column can be coded, and the estimates need none.
    for_last = coding_for(last, coding, places)
    coded = {
        name: (
            coding(first.take(rows))
            if rows[0] < len(first)
            else for_last(last.take(rows - len(first)))
        ).x
        for name, rows in samples.items()
    }
    table, share = columns_by_domain(coded, coding), max(20, _CODING_ROWS // len(coded))
    x = np.vstack([each[:share] for each in coded.values()])
    scores = log.scores[np.hstack([rows[:share] for rows in samples.values()])]
    outputs = np.column_stack([scores, scores.max(1)])
    products = np.abs(Scaling.fit(x)(x).T @ Scaling.fit(outputs)(outputs)).max(1) / len(x)
    strength = np.zeros(len(coding.inputs))
    np.maximum.at(strength, FeatureOrigins.of(coding).column, products)
    strengths = {each.name: value for each, value in zip(coding.inputs, strength, strict=True)}
    moved = [each for each in table.to_pylist() if each["distance"] >= _MOVED_FROM]
    moved.sort(key=lambda each: -each["distance"] * strengths[each["column"]])
    causes = {
        name: [each["column"] for each in moved if each["domain"] == name][:_NAMED]
        for name in alerts
    }
    return {"domain_shift": table}, causes
