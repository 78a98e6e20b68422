"""The result of `assess`: for a log of one model's scores, or else as that of `adapt`."""

from collections.abc import Iterator

from raydal.assessment.summary import AssessSummary
from raydal.errors import listed
from raydal.reports import adapt, domains, evaluation, regression, rows
from raydal.reports.page import Outline, Section
from raydal.reports.wording import Answer, Names, Table, Tone, command, metric_name
from raydal.runs.folder import Run

_UNSEEN = (
    "Without labels, raydal can only detect changes that show in the model's scores. If the same "
    "scores have come to mean other outcomes (concept drift), that shows only when labels arrive."
)


def answer(result: AssessSummary, names: Names) -> Answer:
    """Three sentences: how good the model is now, whether that has slipped, and how it is known."""
    if not result.domains:
        return adapt.answer(result, names)
    targets = [each for each in result.domains if each.target]
    verb = "is measured at" if result.basis == "labels" else "is estimated at"
    found = (
        f"In {listed([each.name for each in targets], 3)}, the {metric_name(result)} of the model "
        f'"{result.predictor}" {verb} {evaluation.estimate_and_range(result)}.'
    )
    # The latest labels may be the first news of a fall that the scores do not show.
    measured = [each for each in result.domains if each.measured is not None and not each.target]
    recent = measured[-1:] if domains.in_time_order(result) else measured
    alerts = [each for each in (*recent, *targets) if each.alert]
    state = "No alert: the model is not clearly worse than usual."
    if alerts:
        where, columns = listed([each.name for each in alerts], 3), alerts[-1].moved_columns
        how = "" if all(each.measured is not None for each in alerts) else "probably "
        moved = f", where the columns {listed(columns)} have moved" if columns else ""
        state = f"Alert: the model is {how}worse than usual in {where}{moved}."
        if not any(each.alert for each in targets):
            state += f" There is no alert for {listed([each.name for each in targets], 3)}."
    trust = "Measured by the labels of these rows."
    covers: tuple[str, ...] = ()
    if result.checks:
        reason, covers = evaluation.reason(result)
        trust = f"{evaluation.TRUSTS[result.trust]} {reason}"
    tone: Tone = "bad" if alerts else "good" if result.trust == "supported" else "open"
    step = "Run it again when there are newer rows.", ""
    if any(each.measured is None for each in targets):
        log = names.input(1, result.target)
        draw = command("sample", names.run, log, "--rows", 50, "--out", "to_label.csv")
        step = (
            f"To measure the {metric_name(result)} now, label 50 random rows. To draw them:",
            draw,
        )
    return Answer(f"{found} {state}", trust, "", *step, tone, covers)


def details(result: AssessSummary, run: Run, verbose: bool) -> Iterator[str | Table]:
    if result.domains:
        yield from domains.table(result, whole=verbose)
        yield from (regression.metrics(result), rows.coverage(result))
        yield f"{evaluation.decisions(result)} {_UNSEEN}".strip()
        return
    yield Table(evaluation.accuracies(result, run.tables["predictions"]))
    yield from (evaluation.models(result), evaluation.SCORES)
    if verbose:
        yield evaluation.proviso(result)


def outline(summary: AssessSummary, run: Run) -> Outline:
    if not summary.domains:
        return adapt.outline(summary, run)
    chart, *others = domains.sections(summary, run)
    limits = Section(
        "What cannot be seen without labels",
        [_UNSEEN, evaluation.decisions(summary), evaluation.checks(summary)],
    )
    return Outline(
        f'The model "{summary.predictor}" in {summary.target}',
        [chart, limits, *rows.sections(summary), *others],
    )
