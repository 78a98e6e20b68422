"""A certificate in words."""

from raydal import Certificate
from raydal.cli.terminal import ending, say, table
from raydal.reports.words import certify as words

_COLOURS = {"identifiable": "green", "ambiguous": "red", "undecided": "yellow"}


def certificate(result: Certificate) -> None:
    say(f"{result.data}: {result.verdict}", f"bold {_COLOURS[result.verdict]}", gap=False)
    say(result.reason, gap=False)
    say(words.extent(result))
    table(words.bounds(result))
    if result.evidence:
        say(words.evidence(result))
    if result.rival:
        say(f"That map is in rival.safetensors. {words.swaps(result)}", gap=False)
    if result.diagnostics:
        say("Moment conditions, which are diagnostics and not certificates:")
        table(words.conditions(result))
    say(words.not_covered(result))
    ending(result)
