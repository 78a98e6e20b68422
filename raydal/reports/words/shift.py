"""Which kind of shift was seen, and what was done about it."""

import pyarrow as pa

from raydal.errors import listed
from raydal.runs.summaries import AdaptSummary, ShiftKind, ShiftRecord

_NAMED, _MOVED, _MATTERS = 3, 0.2, 0.01
_SEEN: dict[ShiftKind, str] = {
    "none": "No shift was seen: the target's rows look like more of the source's",
    "label": "Label shift was seen: the classes look the same, and have other shares",
    "units": "Changed units were seen: columns keep their shapes, and have other scales or origins",
    "covariate": "Covariate shift was seen: the target holds another mix of rows",
    "batch": "A batch effect was seen: many columns changed scale at once, as with other units",
    "unexplained": "The domains differ, in a way that raydal does not recognise",
}


def seen(result: AdaptSummary) -> str:
    if not (shift := result.shift):
        return ""
    moved = f" In {listed(shift.moved)} the target has values that the source lacks." * bool(
        shift.moved
    )
    return f"{_SEEN[shift.kind]}.{moved} {_done(shift, [each.name for each in result.families])}"


def most_moved(columns: pa.Table | None) -> str:
    """The first rows of `shift.parquet`, as far as they moved and matter."""
    first = [] if columns is None else columns.slice(0, _NAMED).to_pylist()
    names = [
        c["column"] for c in first if c["distance"] >= _MOVED and (c["importance"] or 0) >= _MATTERS
    ]
    return f"Of the columns that moved, these matter most to the model: {listed(names)}." * bool(
        names
    )


def _done(shift: ShiftRecord, families: list[str]) -> str:
    steps = []
    if shift.class_shares:
        shares = sorted(shift.class_shares.items(), key=lambda each: -each[1])[:3]
        found = ", ".join(f'{share:.0%} "{label}"' for label, share in shares)
        steps.append(f"correct for the target's shares ({found})")
    if shift.rescaled:
        which = "all columns" if shift.kind == "batch" else listed(shift.rescaled)
        steps.append(f"scale {which} in each domain by itself")
    if shift.left_out:
        steps.append("leave those columns out")
    if not shift.applied and (steps or shift.moved):
        return "The families that were asked for do not follow raydal's corrections for it."
    sentences = [f"The models {', and '.join(steps)}."] * bool(steps)
    if "self-trained-logistic" in families:
        sentences.append("One also learns from its own confident labels for the target.")
    if "reweighted" in families:
        without = ", and does without those columns" * bool(shift.moved and not shift.left_out)
        sentences.append(f"One model gives more weight to rows like the target's{without}.")
    return " ".join(sentences) or "Several models are combined, with no correction."
