"""What target labels did, or could do, in words."""

from raydal.errors import listed
from raydal.reports.words.numbers import at_least, at_most, share
from raydal.runs.summaries import AdaptSummary, Sampled

_BASES: dict[Sampled, str] = {
    "drawn": "that raydal sample drew",
    "assumed": "assumed to be a random sample",
    "not-random": "that are no random sample, so it does not hold",
}
_CANDIDATES = {
    "unchanged": "the predictor as it was",
    "shares": "a correction of the class shares",
    "members": "new weights for the members",
    "linear": "a linear correction by the columns",
    "forest": "a forest of the labelled rows",
}


def interval(result: AdaptSummary) -> tuple[str, str]:
    """Its ends, and what it rests on."""
    assert result.accuracy_interval and result.target_labels
    (low, high), labels = result.accuracy_interval, result.target_labels
    basis = f"at 95%, from {labels.counted:,} labelled rows {_BASES[labels.sampling]}"
    return f"{at_least(low)} to {at_most(high)}", basis


def answer(result: AdaptSummary) -> str:
    span, basis = interval(result)
    guess = f"The best guess is {share(result.accuracy_estimate)}."
    return f"The accuracy on the unlabelled rows is {span}: {basis}. {guess}"


def learnt(result: AdaptSummary) -> str:
    if not (labels := result.target_labels):
        return ""
    best = max(labels.weights, key=labels.weights.__getitem__)
    struck = f" They refute {listed(labels.struck_out)}." * bool(labels.struck_out)
    return (
        f"Learnt from {labels.rows:,} target labels, which give the most weight "
        f"({labels.weights[best]:.0%}) to {_CANDIDATES[best]}.{struck}"
    )


def advice(result: AdaptSummary) -> str:
    if result.target_labels:
        return (
            "The interval does not rest on the floor's premise, and holds whatever the trust."
            * (result.trust != "supported" and result.target_labels.sampling != "not-random")
        )
    return (
        "Fifty labels would test this result, and often improve it: raydal sample draws the rows."
    )
