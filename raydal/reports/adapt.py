"""The result of `adapt` on the terminal and on its page, which `assess` shares."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from raydal.adaptation.summary import AdaptSummary
from raydal.assessment.summary import Comparison
from raydal.reports import adapt_figures as plots
from raydal.reports import domains, regression, rows, shift
from raydal.reports import evaluation as words
from raydal.reports.page import Outline, Plot, Section
from raydal.reports.wording import Answer, Names, Table, figure, preparation
from raydal.runs.folder import Run

_LEAST_CERTAIN, _MOST_CLASSES = 15, 100


def answer(result: Comparison, names: Names) -> Answer:
    if isinstance(result, AdaptSummary) and result.task == "regression":
        return regression.answer(result, names)
    return words.answer(result, names)


def details(result: AdaptSummary, run: Run, verbose: bool) -> Iterator[str | Table]:
    if result.task == "regression":
        yield from regression.details(result, run, verbose)
        return
    yield from domains.table(result, whole=verbose)
    yield domains.choice(result)
    yield Table(words.accuracies(result, run.tables["predictions"]))
    yield rows.coverage(result)
    yield " ".join(filter(None, [shift.seen(result), shift.most_moved(run.tables.get("shift"))]))
    yield " ".join(
        filter(
            None, [words.decisions(result), words.against_unadapted(result), words.learnt(result)]
        )
    )
    if verbose:
        yield f"{words.predictor(result)} {words.blend(result)}".strip()
        yield from (preparation(result.protocol), domains.candidates(result), domains.womp(result))
        yield from (words.checks(result), words.by_class(result), words.families(result))
        yield words.proviso(result)


def outline(summary: Comparison, run: Run) -> Outline:
    if isinstance(summary, AdaptSummary) and summary.task == "regression":
        return regression.outline(summary, run)
    return Outline(words.title(summary), list(_sections(summary, run)))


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
        yield from shift.sections(summary, run)
    else:
        yield Section("Accuracy", [accuracies])
    yield from rows.sections(summary)
    text = (
        "The model is least sure of these rows, so review them first. The numbers are not ids: "
        "they are positions in predictions.parquet, counted from 0, where you can look up each "
        "row's id. Do not use them to measure the accuracy: that needs a random sample."
    )
    yield Section("Which rows to check", [text, _least_certain(summary, predictions)])
    if isinstance(summary, AdaptSummary) and summary.by_class:
        yield Section("By class", [words.by_class(summary, _MOST_CLASSES)])

    parts: list[str | Table] = [
        words.predictor(summary),
        words.blend(summary) if isinstance(summary, AdaptSummary) else "",
        words.proviso(summary),
        words.checks(summary),
    ]
    if isinstance(summary, AdaptSummary):
        parts += [words.FAMILIES, words.families(summary), preparation(summary.protocol)]
    yield Section("The checks behind the trust", parts)

    marks = (
        "Filled circles show the reference models. Star-shaped marks show models that raydal built "
        "by combining those."
    )
    line = " The bound held for the models above the dashed line." if checked else ""
    blind = (
        "The divergence is how well the source can be told from the target inside a model: 0 if "
        "not at all, and 0.69 if always. A low value does not show that its predictions are right."
    )
    scores = [
        Plot(score, caption, partial(plots.by_model, summary.models, score))
        for score, caption in [("womp", marks + line), ("divergence", blind)]
    ]
    table = words.models(summary)._replace(summary=f"All {len(summary.models)} models")
    yield Section("The models", [words.SCORES, *scores, table])

    text = (
        "Each cell compares the predictions of two models on the target. Without labels nothing "
        "shows which of two plausible models is right, so more disagreement means a lower floor."
    )
    draw = partial(plots.disagreement, run.tables["disagreement"], summary.models)
    yield Section(
        "Disagreement",
        [text, Plot("disagreement", "The darker a cell, the more the two models disagree.", draw)],
    )
    yield Section("Confidence", list(_calibration(summary, run.tables["calibration"])))


def _calibration(summary: Comparison, table: pa.Table) -> Iterator[Plot]:
    family = next(model.family for model in summary.models if model.name == summary.predictor)
    members = [model for model in summary.models if model.kind == "member" and model.kept]
    names = [model.name for model in members if model.family == family]
    names = names or [model.name for model in members]
    curves = [(summary.predictor, plots.of_models(table, [summary.predictor]))]
    curves += [(f"{len(names)} reference models", plots.of_models(table, names))] if names else []
    caption = (
        "A row's confidence is the probability of its predicted class. Whiskers are standard "
        "deviations over the models."
    )
    yield Plot("confidence", caption, partial(plots.confidences, curves))
    if summary.oracle_accuracy is not None:
        caption = (
            "Below the dashed line, a model is overconfident. Bins of under ten rows are left out."
        )
        yield Plot("reliability", caption, partial(plots.reliability, curves))


def _least_certain(summary: Comparison, predictions: pa.Table) -> Table:
    chosen = np.argsort(predictions["confidence"].to_numpy(), kind="stable")[:_LEAST_CERTAIN]
    found = []
    for place, row in zip(chosen, predictions.take(chosen).to_pylist(), strict=True):
        others = {label: row[f"p_{label}"] for label in summary.classes if label != row["label"]}
        second = max(others, key=others.__getitem__)
        guesses = row["label"], figure(row["confidence"]), second, figure(others[second])
        found.append([str(cell) for cell in (place, *guesses)])
    return Table(found, ["row", "prediction", "confidence", "runner-up", "its probability"])
