"""The results of `adapt`, `assess` and `predict` in words."""

from raydal import Adaptation, Assessment, Prediction
from raydal.cli.terminal import ending, last_line, notices, say, table
from raydal.reports.words import adapt as words


def adaptation(result: Adaptation) -> None:
    say(f"{result.source} → {result.target}: predicting with {result.predictor}", "bold", gap=False)
    say(f"Protocol: {result.protocol}.", gap=False)
    table(words.accuracies(result, result.predictions))
    table(*words.families(result))
    say(words.proviso(result))
    ending(result)


def assessment(result: Assessment) -> None:
    title = f"{result.source} → {result.target}: the best model is {result.predictor}"
    say(title, "bold", gap=False)
    table(words.accuracies(result, result.predictions))
    table(*words.models(result))
    say("summary.json has more scores.")
    say(words.proviso(result))
    ending(result)


def prediction(result: Prediction, out: str) -> None:
    say(
        "The run's figures are for its own rows, and are not checked on these.",
        gap=False,
    )
    notices(result.warnings)
    last_line(f"Labelled {result.rows:,} rows. Saved in {out}")
