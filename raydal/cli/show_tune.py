"""The result of `tune` in words."""

from raydal import Certificate, Tuning
from raydal.cli.words import ending, figure, say, table

_SCORES = {
    ("adapt", "womp"): "the predictor's WOMP, a bound on its error",
    ("adapt", "divergence"): "the mean divergence of the kept members",
    ("certify", "error"): "the mapper's worst error within the first split",
    ("invariant", "error"): "the worst domain's error on training labels that were set aside",
    ("invariant", "divergence"): "how well a probe tells the domains apart, from 0 to 1",
}


def _value(value: object) -> str:
    if isinstance(value, list):
        return "+".join(map(str, value))
    return f"{value:.3g}" if isinstance(value, float) else "none" if value is None else str(value)


def tuning(result: Tuning) -> None:
    best = ", ".join(f"{key}={_value(value)}" for key, value in (result.best or {}).items())
    say(
        f"Best of {len(result.trials)} trials of {result.tuned}: {best or 'none'}",
        "bold",
        gap=False,
    )
    meaning = _SCORES[result.tuned, result.scored_by]
    say(f"The score is {meaning}. Lower is better.", gap=False)
    checked = any(trial.oracle_accuracy is not None for trial in result.trials)
    table(
        (
            [
                f"{trial.number}" + " *" * (trial.number == result.best_trial),
                *map(_value, trial.settings.values()),
                trial.status,
                figure(trial.score),
                *[figure(trial.oracle_accuracy)] * checked,
            ]
            for trial in result.trials
        ),
        ["trial", *result.trials[0].settings, "status", "score", *["true accuracy"] * checked],
    )
    if checked:
        say("The true accuracy uses evaluation labels, and played no part in the choice.")
    for place, trial in enumerate(trial for trial in result.trials if trial.reason):
        say(f"Trial {trial.number}: {trial.reason}.", gap=not place)
    if result.best_run and result.folder:
        path = result.folder / result.best_run
        if isinstance(run := result.run(), Certificate):
            say(f"With these settings all rows are certified {run.verdict}: see {path}")
        else:
            say(f"The best trial is an ordinary run, which raydal predict opens: {path}")
    ending(result)
