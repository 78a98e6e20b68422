"""The demo's two results in words."""

from raydal import Adaptation, Certificate
from raydal.cli.show_certify import certificate
from raydal.cli.terminal import ending, say, table
from raydal.reports.words.adapt import accuracies, proviso


def demo(adapted: Adaptation, certified: Certificate) -> None:
    say(
        "Half of scikit-learn's 1,797 digits have labels. The other half are seen through "
        "an unknown rotation of their 64 pixels.",
        gap=False,
    )
    say("1. Adapt: label the rotated half", "bold")
    table(accuracies(adapted, adapted.predictions))
    say(proviso(adapted))
    ending(adapted)
    say("2. Certify: could another map align the digits just as well?", "bold")
    certificate(certified)
    say("What so few rows cannot show", "bold")
    say(
        f"A certificate cuts the digits into {certified.splits} splits of "
        f"{certified.rows // certified.splits} rows. That is too few to pin down a map, so "
        'an "undecided" says nothing about the digits. The floor is loose for the same reason: '
        "maps fitted to a few hundred rows disagree. For tight figures, try the 70,000 digits of "
        "`raydal certify mnist`.",
        gap=False,
    )
