"""The result of `tune` in words."""

from collections import Counter

from raydal.reports.words import labels
from raydal.reports.words.answer import Answer, Names, command
from raydal.reports.words.numbers import Tabled, figure
from raydal.runs.sweep import TuneSummary

_SCORES = {
    ("adapt", "womp"): "the predictor's WOMP, which bounds its error if one member is right",
    ("adapt", "divergence"): "the mean divergence of the kept members",
    ("certify", "error"): "the mapper's worst error within the first split",
    ("invariant", "error"): "the worst domain's error on training labels that were set aside",
    ("invariant", "divergence"): "how well a probe tells the domains apart, from 0 to 1",
}


def setting(value: object) -> str:
    if isinstance(value, list):
        return "+".join(map(str, value))
    return f"{value:.3g}" if isinstance(value, float) else "none" if value is None else str(value)


def best(result: TuneSummary) -> str:
    return ", ".join(f"{key}={setting(value)}" for key, value in (result.best or {}).items())


def answer(result: TuneSummary, names: Names) -> Answer:
    count = len(result.trials)
    if result.best_trial is None:
        ((reason, _),) = Counter(t.reason or t.status for t in result.trials).most_common(1)
        found, step = f"No trial of {count} has a score.", "Mend that, or widen the config's space."
        return Answer(
            found, "There is no best setting.", f"The commonest cause: {reason}.", step, "", "bad"
        )
    found = f"Best of {count} trials of {result.tuned}: {best(result)}."
    trust = "The best of many scores flatters it: run those settings again under another seed."
    why = f"Its score is {figure(result.trials[result.best_trial].score)}. {score(result)}"
    if result.tuned == "certify":
        trust = "The final certificate holds: the trials saw only the first of its splits."
        return Answer(
            found,
            trust,
            why,
            "Read that certificate.",
            command("report", f"{names.run}/{result.best_run}"),
        )
    return Answer(found, trust, why, "Predict new rows with the best trial.", labels.predict(names))


def score(result: TuneSummary) -> str:
    return f"The score is {_SCORES[result.tuned, result.scored_by]}. Lower is better."


def _checked(result: TuneSummary) -> bool:
    return any(trial.oracle_accuracy is not None for trial in result.trials)


def trials(result: TuneSummary) -> Tabled:
    checked = _checked(result)
    rows = [
        [
            f"{trial.number}" + " *" * (trial.number == result.best_trial),
            *map(setting, trial.settings.values()),
            trial.status,
            figure(trial.score),
            *[figure(trial.oracle_accuracy)] * checked,
        ]
        for trial in result.trials
    ]
    return rows, [
        "trial",
        *result.trials[0].settings,
        "status",
        "score",
        *["true accuracy"] * checked,
    ]


def remarks(result: TuneSummary) -> list[str]:
    oracle = "The true accuracy uses evaluation labels, and played no part in the choice."
    faults = [f"Trial {trial.number}: {trial.reason}." for trial in result.trials if trial.reason]
    early = "A stopped trial's score is from an early rung, and is not comparable."
    stopped = any(trial.status == "stopped" for trial in result.trials)
    return [oracle] * _checked(result) + [early] * stopped + faults
