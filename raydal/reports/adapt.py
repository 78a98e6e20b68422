"""The result of `adapt` on the terminal and on its page, which `assess` shares."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from raydal.adaptation.summary import AdaptSummary, ShiftRecord
from raydal.assessment.summary import Comparison
from raydal.errors import listed
from raydal.reports import adapt_figures as plots
from raydal.reports import domains
from raydal.reports import evaluation as words
from raydal.reports.page import Outline, Plot, Section
from raydal.reports.wording import Table, figure
from raydal.runs.folder import Run
from raydal.shift.rules import ShiftKind

_LEAST_CERTAIN, _MOST_CLASSES, _MOST_COLUMNS, _HISTOGRAMS = 15, 100, 10, 3


answer = words.answer


def details(result: AdaptSummary, run: Run, verbose: bool) -> Iterator[str | Table]:
    yield from domains.table(result, whole=verbose)
    yield " ".join(filter(None, [domains.choice(result), domains.womp(result)]))
    yield Table(words.accuracies(result, run.tables["predictions"]))
    yield " ".join(filter(None, [seen(result), most_moved(run.tables.get("shift"))]))
    yield " ".join(
        filter(
            None, [words.decisions(result), words.against_unadapted(result), words.learnt(result)]
        )
    )
    if verbose:
        protocol = f"Predicting with {result.predictor}. Protocol: {result.protocol}."
        yield f"{protocol} {words.blend(result)}".strip()
        yield domains.candidates(result)
        yield from (words.checks(result), words.by_class(result), words.families(result))
        yield words.proviso(result)


def outline(summary: Comparison, run: Run) -> Outline:
    return Outline(f"{summary.source} → {summary.target}", list(_sections(summary, run)))


def _sections(summary: Comparison, run: Run) -> Iterator[Section]:
    predictions, checked = run.tables["predictions"], summary.oracle_accuracy is not None
    accuracies = Table(words.accuracies(summary, predictions))
    yield from domains.sections(summary, run)
    if isinstance(summary, AdaptSummary):
        compared = [
            words.decisions(summary),
            words.against_unadapted(summary),
            words.learnt(summary),
        ]
        yield Section("Adapted against unadapted", [*compared, accuracies])
        moved = run.tables.get("shift")
        if summary.shift or moved is not None:
            drawn = () if moved is None else _moved(moved)
            yield Section("What moved", [seen(summary), *drawn])
    else:
        yield Section("Accuracy", [accuracies])
    text = (
        "The model is least sure of these rows of the target, which are counted from 0. To measure "
        "the accuracy, label random rows instead."
    )
    yield Section("Which rows to check", [text, _least_certain(summary, predictions)])
    if isinstance(summary, AdaptSummary) and summary.by_class:
        yield Section("By class", [words.by_class(summary, _MOST_CLASSES)])

    parts: list[str | Table] = [
        f"The predictor is {summary.predictor}.",
        words.blend(summary) if isinstance(summary, AdaptSummary) else "",
        words.proviso(summary),
        words.checks(summary),
    ]
    if isinstance(summary, AdaptSummary):
        parts += [words.families(summary), f"Protocol: {summary.protocol}."]
    yield Section("The checks behind the trust", parts)

    marks = "Filled marks are the worst-case set, and stars are trained against it."
    line = " Above the dashed line, WOMP is at least the true error." if checked else ""
    blind = "A low divergence says that the domains are aligned, and not that the labels are right."
    scores = [
        Plot(score, caption, partial(plots.by_model, summary.models, score))
        for score, caption in [("womp", marks + line), ("divergence", blind)]
    ]
    table = words.models(summary)._replace(summary=f"All {len(summary.models)} models")
    yield Section("The models", [words.SCORES, *scores, table])

    text = (
        "Each row and column is a model. Where two that align the domains disagree, the data "
        "cannot say which is right, and the floor counts those rows as wrong."
    )
    draw = partial(plots.disagreement, run.tables["disagreement"], summary.models)
    yield Section("Disagreement", [text, Plot("disagreement", "Darker pairs differ more.", draw)])
    yield Section("Confidence", list(_calibration(summary, run.tables["calibration"])))


def _moved(table: pa.Table) -> Iterator[Plot]:
    columns = table.slice(0, _MOST_COLUMNS).to_pylist()
    caption = "A column matters if both bars are long. Each runs from 0 to 1."
    yield Plot("moved", caption, partial(plots.ranking, columns))
    for number, column in enumerate([each for each in columns if each["bins"]][:_HISTOGRAMS], 1):
        caption = (
            f"{column['column']} moved by {figure(column['distance'])}, where 1 is no overlap."
        )
        yield Plot(f"moved-{number}", caption, partial(plots.histograms, column))


def _calibration(summary: Comparison, table: pa.Table) -> Iterator[Plot]:
    family = next(model.family for model in summary.models if model.name == summary.predictor)
    members = [model for model in summary.models if model.kind == "member" and model.kept]
    names = [model.name for model in members if model.family == family]
    names = names or [model.name for model in members]
    curves = [(summary.predictor, plots.of_models(table, [summary.predictor]))]
    curves += [(f"{len(names)} kept members", plots.of_models(table, names))] if names else []
    caption = "Whiskers are standard deviations over the members."
    yield Plot("confidence", caption, partial(plots.confidences, curves))
    if summary.oracle_accuracy is not None:
        caption = "Below the dashed line a model is too sure. Bins of under ten rows are left out."
        yield Plot("reliability", caption, partial(plots.reliability, curves))


def _least_certain(summary: Comparison, predictions: pa.Table) -> Table:
    chosen = np.argsort(predictions["confidence"].to_numpy(), kind="stable")[:_LEAST_CERTAIN]
    rows = []
    for place, row in zip(chosen, predictions.take(chosen).to_pylist(), strict=True):
        others = {label: row[f"p_{label}"] for label in summary.classes if label != row["label"]}
        second = max(others, key=others.__getitem__)
        guesses = row["label"], figure(row["confidence"]), second, figure(others[second])
        rows.append([str(cell) for cell in (place, *guesses)])
    return Table(rows, ["row", "label", "confidence", "runner-up", "its probability"])


_NAMED, _MOVED, _MATTERS, _WHOLE_FROM = 3, 0.2, 0.01, 0.995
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
    moved = (
        f" In {listed(shift.moved)} the target has values that the source lacks."
        if shift.moved
        else ""
    )
    return f"{_SEEN[shift.kind]}.{moved} {_done(shift, [each.name for each in result.families])}"


def most_moved(columns: pa.Table | None) -> str:
    """The first rows of `shift.parquet`, as far as they moved and matter."""
    first = [] if columns is None else columns.slice(0, _NAMED).to_pylist()
    names = [
        c["column"] for c in first if c["distance"] >= _MOVED and (c["importance"] or 0) >= _MATTERS
    ]
    return (
        f"Of the columns that moved, these matter most to the model: {listed(names)}."
        if names
        else ""
    )


def _done(shift: ShiftRecord, families: list[str]) -> str:
    steps = []
    if shift.class_shares:
        shares = sorted(shift.class_shares.items(), key=lambda each: -each[1])[:3]
        found = ", ".join(f'{share:.0%} "{label}"' for label, share in shares)
        steps.append(f"move the class shares towards the target's (to {found})")
    if shift.rescaled:
        which = "all columns" if shift.kind == "batch" else listed(shift.rescaled)
        steps.append(f"scale {which} in each domain by itself")
    if shift.left_out:
        steps.append("leave those columns out")
    if not shift.applied and steps:
        return "The families that were asked for do not follow raydal's corrections for it."
    sentences = [f"The models {', and '.join(steps)}."] if steps else []
    blended = any(name.startswith("unscaled-") for name in families)
    if blended and shift.rescaled_weight is not None and shift.rescaled_weight < _WHOLE_FROM:
        sentences.append(
            "Another mix of rows could look the same, so models that do not rescale get "
            f"{1 - shift.rescaled_weight:.0%} of the weight."
        )
    if "self-trained-logistic" in families:
        sentences.append("One also learns from its own confident labels for the target.")
    if "reweighted" in families:
        without = ", and does without those columns" if shift.moved and not shift.left_out else ""
        sentences.append(f"One model gives more weight to rows like the target's{without}.")
    return " ".join(sentences) or "Several models are combined, with no correction."
