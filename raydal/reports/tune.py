"""The page of `tune`."""

import re
from functools import partial

from raydal.reports.outline import Outline, Plot, Section, Table
from raydal.reports.plots.tune import against
from raydal.reports.words import tune as words
from raydal.runs.folder import Run
from raydal.runs.sweep import TuneSummary


def outline(summary: TuneSummary, run: Run) -> Outline:
    trials, best = summary.trials, summary.best_trial
    where = [f"The best run is in {summary.best_run}, with its own report."] * (best is not None)
    listed: list[str | Table] = [Table(*words.trials(summary)), *words.remarks(summary), *where]
    sections = [Section("The trials", listed)]

    names = dict.fromkeys([summary.scored_by, *(name for each in trials for name in each.scores)])
    figures = {name: [trial.scores.get(name) for trial in trials] for name in names}
    captions = dict.fromkeys(names, "Another score, which played no part in the choice.")
    captions[summary.scored_by] = "The score that chose."
    if any(trial.oracle_accuracy is not None for trial in trials):
        figures["true accuracy"] = [trial.oracle_accuracy for trial in trials]
        captions["true accuracy"] = "From evaluation labels, which played no part in the choice."
    for key in trials[0].settings:
        plots = [
            Plot(
                re.sub(r"\W+", "-", f"{name} by {key}"),
                captions[name],
                partial(against, trials, key, values, name, best),
            )
            for name, values in figures.items()
        ]
        sections.append(Section(f"By {key}", plots))
    title = f"{len(trials)} trials of {summary.tuned}"
    return Outline(title, sections)
