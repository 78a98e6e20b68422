"""How the target differs from the source, and what was done about it."""

from collections.abc import Iterator
from functools import partial

import pyarrow as pa

from raydal.adaptation.summary import AdaptSummary, ShiftRecord
from raydal.errors import listed
from raydal.reports import adapt_figures as plots
from raydal.reports.page import Plot, Section
from raydal.reports.wording import figure
from raydal.runs.folder import Run
from raydal.shift.rules import ShiftKind

_MOST_COLUMNS, _HISTOGRAMS = 10, 3
_NAMED, _MOVED, _MATTERS, _WHOLE_FROM = 3, 0.2, 0.01, 0.995
_SEEN: dict[ShiftKind, str] = {
    "none": "No shift was seen: the target's rows look like the source's",
    "label": (
        "Label shift was seen: each class looks the same as in the source, but the class shares "
        "differ"
    ),
    "units": (
        "Changed units were seen: some columns have the same distribution as in the source, but on "
        "a different scale or with an offset"
    ),
    "covariate": (
        "Covariate shift was seen: some kinds of row are more common in the target than in the "
        "source"
    ),
    "batch": (
        "A batch effect was seen: many columns changed scale at once, as between two laboratories"
    ),
    "unexplained": "The domains differ, in a way that raydal does not recognise",
}


def seen(result: AdaptSummary) -> str:
    if not (shift := result.shift):
        return ""
    moved = (
        f" In {listed(shift.moved)} the target has values that the source lacks."
        if shift.moved
        else ""
    )
    seen = _SEEN[shift.kind]
    if shift.kind == "label" and not result.classes:
        seen = (
            "Label shift was seen: some values of the label are more common in the target than in "
            "the source"
        )
    return f"{seen}.{moved} {_done(shift, [each.name for each in result.families])}"


def most_moved(columns: pa.Table | None) -> str:
    """The first rows of `shift.parquet`, as far as they moved and matter."""
    first = [] if columns is None else columns.slice(0, _NAMED).to_pylist()
    names = [
        c["column"] for c in first if c["distance"] >= _MOVED and (c["importance"] or 0) >= _MATTERS
    ]
    return (
        f"Some columns that matter to the model are distributed differently in the target: "
        f"{listed(names)}. Check that they are recorded in the same way there."
        if names
        else ""
    )


def _done(shift: ShiftRecord, families: list[str]) -> str:
    steps = []
    if shift.class_shares:
        shares = sorted(shift.class_shares.items(), key=lambda each: -each[1])[:3]
        found = ", ".join(f'{share:.0%} "{label}"' for label, share in shares)
        steps.append(f"adjust for the target's estimated class shares ({found})")
    if shift.rescaled:
        which = "all columns" if shift.kind == "batch" else listed(shift.rescaled)
        steps.append(f"rescale {which} separately in each domain")
    if shift.left_out:
        steps.append("leave those columns out")
    if not shift.applied and steps:
        return "The families that you chose do not apply raydal's corrections for this shift."
    sentences = [f"The models {', and '.join(steps)}."] if steps else []
    blended = any(name.startswith("unscaled-") for name in families)
    if blended and shift.rescaled_weight is not None and shift.rescaled_weight < _WHOLE_FROM:
        sentences.append(
            "A different population could look the same as changed units, so models that do not "
            f"rescale get {1 - shift.rescaled_weight:.0%} of the weight."
        )
    if "self-trained-logistic" in families:
        sentences.append(
            "One model also learns from its own confident predictions for the target "
            "(self-training)."
        )
    if "reweighted" in families:
        without = ", and leaves those columns out" if shift.moved and not shift.left_out else ""
        sentences.append(
            f"One model gives more weight to source rows that resemble the target's{without}."
        )
    return " ".join(sentences) or "Several models are combined, with no correction."


def sections(summary: AdaptSummary, run: Run) -> Iterator[Section]:
    moved = run.tables.get("shift")
    if summary.shift or moved is not None:
        yield Section("What moved", [seen(summary), *(() if moved is None else _moved(moved))])


def _moved(table: pa.Table) -> Iterator[Plot]:
    columns = table.slice(0, _MOST_COLUMNS).to_pylist()
    caption = (
        "A change in a column is most likely to affect the predictions if both of its bars are "
        "long. Each runs from 0 to 1."
    )
    yield Plot("moved", caption, partial(plots.ranking, columns))
    binned = [each for each in columns if len(each["bins"] or ()) > 1]
    for number, column in enumerate(binned[:_HISTOGRAMS], 1):
        caption = (
            f"The distribution of {column['column']} moved by {figure(column['distance'])}, where "
            "0 is no change and 1 is no overlap."
        )
        yield Plot(f"moved-{number}", caption, partial(plots.histograms, column))
