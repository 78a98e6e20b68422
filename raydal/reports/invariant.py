"""The page of `invariant`."""

from collections.abc import Iterator
from functools import partial

from raydal.invariant.summary import InvariantSummary
from raydal.reports.outline import Outline, Plot, Section, Table
from raydal.reports.plots import invariant as plots
from raydal.reports.words import invariant as words
from raydal.runs.folder import Run

_LOSSES = {
    "classification": "The loss on the labelled rows.",
    "critics": "The critics' value, which the encoder lowers. It is no distance.",
    "entropy": "The entropy of the predictions.",
    "vat": "The virtual adversarial loss.",
    "mixup": "The virtual mixup loss.",
}


def outline(summary: InvariantSummary, run: Run) -> Outline:
    title = f"One classifier for {len(summary.domains)} domains"
    return Outline(title, list(_sections(summary, run)))


def _sections(summary: InvariantSummary, run: Run) -> Iterator[Section]:
    protocol = f"The predictor is {summary.predictor}. Protocol: {summary.protocol}."
    yield Section("Accuracy", [protocol, Table(*words.domains(summary))])
    rows, header = words.theorems(summary)
    critics = Table(*words.critics(summary)), words.distances(summary)
    yield Section(
        "How alike the domains have become", [*critics, *[Table(rows, header)] * bool(rows)]
    )
    curves = run.tables["curves"]
    drawn = (loss for loss in _LOSSES if any(curves[loss].to_pylist()))
    yield Section(
        "Training", [Plot(k, _LOSSES[k], partial(plots.curves, curves, k)) for k in drawn]
    )
    if found := list(explanations(run)):
        yield Section("The features, and what the predictions rest on", found)


def explanations(run: Run) -> Iterator[Plot]:
    """The pictures that also stand in the run's folder."""
    assert run.predictor
    domains = [record.name for record in run.record.data]
    if umap := run.tables.get("umap"):
        caption = "UMAP of held-out rows. Domains that mix within each class are aligned."
        yield Plot("umap", caption, partial(plots.feature_map, umap))
    caption = "Layer-wise relevance propagation, LRP-γ, on held-out rows."
    if columns := run.tables.get("columns"):
        yield Plot("relevance", caption, partial(plots.column_relevance, columns, domains))
    if arrays := run.weights.get("relevance"):
        draw = partial(plots.image_relevance, arrays, domains, run.predictor.classes)
        yield Plot("relevance", caption, draw)
        if "grid" in arrays:
            caption = "An invariant model responds to the digit, and alike in every colour."
            draw = partial(plots.response_grid, arrays["grid"], arrays["responses"])
            yield Plot("responses", caption, draw)
