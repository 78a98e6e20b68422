"""The result of `tune` in words and figures: on the terminal, and on its page."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from matplotlib.figure import Figure

from raydal.certification.summary import CertifySummary
from raydal.metrics import METRICS
from raydal.reports.figures import below, crossed_out, logarithmic, panel, short
from raydal.reports.page import Outline, Plot, Section
from raydal.reports.wording import (
    Answer,
    Names,
    Table,
    command,
    figure,
    name_of_metric,
    predict_command,
)
from raydal.runs.folder import Run, load
from raydal.sweeps.summary import Trial, TuneSummary

_SCORES = {
    (
        "adapt",
        "womp",
    ): "WOMP, an upper bound on the error if at least one of the models is as accurate on the "
    "target as on the source",
    (
        "adapt",
        "divergence",
    ): "the divergence, which is how well the source can be told from the target inside the models",
    (
        "certify",
        "error",
    ): "the largest error in recovering a hidden rotation, on the first split of the rows",
    ("invariant", "error"): "the worst domain's error on training labels that were set aside",
    (
        "invariant",
        "divergence",
    ): "how well a separate classifier tells the domains apart, from 0 to 1",
}


def setting(value: object) -> str:
    if isinstance(value, list):
        return "+".join(map(str, value))
    return f"{value:.3g}" if isinstance(value, float) else "none" if value is None else str(value)


def best(result: TuneSummary) -> str:
    return ", ".join(f"{key}={setting(value)}" for key, value in (result.best or {}).items())


def _cause(trial: Trial) -> str:
    """Why a trial has no score, without the advice that concerns a single run."""
    return (trial.reason or trial.status).partition(". To check, ")[0]


def answer(result: TuneSummary, names: Names) -> Answer:
    count = len(result.trials)
    if result.best_trial is None:
        ((reason, _),) = Counter(map(_cause, result.trials)).most_common(1)
        found, step = (
            f"No trial of {count} has a score.",
            'Fix that cause, or add other values under "space" in the config.',
        )
        return Answer(
            found, "There is no best setting.", f"The commonest cause: {reason}.", step, "", "bad"
        )
    found = f"Best of {count} trials of {result.tuned}: {best(result)}."
    trust = (
        "The best score is a little optimistic, since that trial may have been lucky. To see "
        "whether it wins by more than luck, repeat the sweep with another --seed."
    )
    why = f"Its score is {figure(result.trials[result.best_trial].score)}. {score(result)}"
    if result.tuned == "certify":
        trust = (
            "The final certificate is valid: the search saw only the first split of the rows, and "
            "the certificate tests on the others."
        )
        return Answer(
            found,
            trust,
            why,
            "Read that certificate.",
            command("report", f"{names.run}/{result.best_run}"),
        )
    return Answer(
        found, trust, why, "Predict new rows with the best trial.", predict_command(names)
    )


def score(result: TuneSummary) -> str:
    if result.scored_by != "held-out":
        return f"The score is {_SCORES[result.tuned, result.scored_by]}. Lower is better."
    metric = next((each.metric for each in result.trials if each.metric), None)
    name = f"the {name_of_metric(metric or 'metric')}"
    name = name if metric and METRICS[metric].is_loss else f"1 minus {name}"
    return f"The score is {name}, averaged over the held-out domains. Lower is better."


def _checked(result: TuneSummary) -> bool:
    return any(trial.oracle_accuracy is not None for trial in result.trials)


def trials_table(result: TuneSummary) -> Table:
    checked = _checked(result)
    rows = [
        [
            f"{trial.number}" + (" *" if trial.number == result.best_trial else ""),
            *map(setting, trial.settings.values()),
            trial.status,
            figure(trial.score),
            *([figure(trial.oracle_accuracy)] if checked else []),
        ]
        for trial in result.trials
    ]
    return Table(
        rows,
        [
            "trial",
            *result.trials[0].settings,
            "status",
            "score",
            *(["true accuracy"] if checked else []),
        ],
    )


def remarks(result: TuneSummary) -> list[str]:
    oracle = (
        "The true accuracy comes from labels that were kept for checking, and played no part in "
        "the choice."
    )
    faults = [f"Trial {trial.number}: {_cause(trial)}." for trial in result.trials if trial.reason]
    early = "A stopped trial was ended early, so its score is not comparable with the others."
    stopped = any(trial.status == "stopped" for trial in result.trials)
    return ([oracle] if _checked(result) else []) + ([early] if stopped else []) + faults


def details(result: TuneSummary, run: Run, verbose: bool) -> Iterator[str | Table]:
    yield trials_table(result)
    yield " ".join(remarks(result))
    if result.tuned == "certify" and result.best_run and run.folder:
        certificate = load(run.folder / result.best_run, {"certify": CertifySummary}).summary
        assert isinstance(certificate, CertifySummary)
        yield f"With these settings the verdict on all rows is {certificate.verdict}."


def outline(summary: TuneSummary, run: Run) -> Outline:
    trials, best = summary.trials, summary.best_trial
    where = (
        [f"The best run is in {summary.best_run}, with its own report."] if best is not None else []
    )
    listed: list[str | Table] = [trials_table(summary), *remarks(summary), *where]
    sections = [Section("The trials", listed)]

    names = dict.fromkeys([summary.scored_by, *(name for each in trials for name in each.scores)])
    figures = {name: [trial.scores.get(name) for trial in trials] for name in names}
    captions = dict.fromkeys(names, "Another score, which played no part in the choice.")
    captions[summary.scored_by] = "The score by which the best trial was chosen. Lower is better."
    if any(trial.oracle_accuracy is not None for trial in trials):
        figures["true accuracy"] = [trial.oracle_accuracy for trial in trials]
        captions["true accuracy"] = (
            "From labels that were kept for checking. They played no part in the choice."
        )
    for key in trials[0].settings:
        plots = [
            Plot(
                re.sub(r"\W+", "-", f"{name} by {key}"),
                captions[name],
                partial(_plot_against, trials, key, values, name, best),
            )
            for name, values in figures.items()
        ]
        sections.append(Section(f"By {key}", plots))
    title = f"{len(trials)} trials of {summary.tuned}"
    return Outline(title, sections)


_LOGARITHMIC_FROM = 8


def _plot_against(
    trials: Sequence[Trial], key: str, values: Sequence[float | None], name: str, best: int | None
) -> Figure:
    """One of the `values` for each trial."""
    figure, axes = panel(xlabel=short(key), ylabel=name)
    places = [trial.settings[key] for trial in trials]
    numeric = all(type(place) in (int, float) for place in places)
    if not numeric:
        labels = list(dict.fromkeys(map(setting, places)))
        places = [labels.index(setting(place)) for place in places]
        axes.set_xticks(range(len(labels)), map(short, labels), rotation=30 * (len(labels) > 4))
        axes.set_xlim(-0.5, len(labels) - 0.5)
    marks = {}
    for trial, place, value in zip(trials, places, values, strict=True):
        if value is None:
            marks["no value"] = crossed_out(axes, [place])
        elif trial.number == best:
            (marks["best"],) = axes.plot(place, value, "*", color="C1", markersize=14, zorder=3)
        else:
            kind = trial.status if trial.status in ("done", "stopped") else "with a fault"
            form = {"done": "oC0", "stopped": "sC7", "with a fault": "XC3"}[kind]
            (marks[kind],) = axes.plot(place, value, form)
    if numeric and 0 < _LOGARITHMIC_FROM * min(places) <= max(places):
        logarithmic(axes, "x")
    elif numeric and len(set(places)) <= 8 and all(type(place) is int for place in places):
        axes.set_xticks(sorted(set(places)))
    below(axes, list(marks.values()), list(marks))
    return figure
