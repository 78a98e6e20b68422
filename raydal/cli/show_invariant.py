"""The result of `invariant` in words."""

from raydal import Invariance
from raydal.cli.terminal import ending, say, table
from raydal.reports.words import invariant as words


def invariance(result: Invariance) -> None:
    title = f"One classifier for {len(result.domains)} domains: predicting with {result.predictor}"
    say(title, "bold", gap=False)
    say(f"Protocol: {result.protocol}.", gap=False)
    table(*words.domains(result))
    table(*words.critics(result))
    say(words.distances(result))
    table(*words.theorems(result))
    ending(result)
