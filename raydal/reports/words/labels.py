"""What target labels did, or could do, in words."""

import math

from raydal.errors import listed
from raydal.reports.words.answer import Answer, Names, Tone, command
from raydal.reports.words.numbers import percent, span
from raydal.runs.summaries import AdaptSummary, Sampled

_GOOD_FROM = 0.7
_BASES: dict[Sampled, str] = {
    "drawn": "that raydal sample drew",
    "assumed": "assumed to be a random sample",
    "not-random": "that are no random sample, so it does not hold",
}
_CANDIDATES = {
    "unchanged": "the model as it was",
    "shares": "a correction of the class shares",
    "members": "new weights for the models",
    "linear": "a linear correction by the columns",
    "forest": "a forest of the labelled rows",
}


def interval(result: AdaptSummary) -> tuple[str, str]:
    """Its ends, and what it rests on."""
    assert result.accuracy_interval and result.target_labels
    labels = result.target_labels
    basis = f"at 95%, from {labels.counted:,} labelled rows {_BASES[labels.sampling]}"
    return span(*result.accuracy_interval), basis


def predict(names: Names, rows: str = "NEW.csv") -> str:
    return command("predict", names.run, rows, "--out", "predictions.csv")


def sample(result: AdaptSummary, names: Names, rows: int) -> str:
    out = (
        "to_label.csv" if not result.target_labels else f"to_label_{result.target_labels.rows}.csv"
    )
    return command("sample", names.run, names.input(1, result.target), "--rows", rows, "--out", out)


def answer(result: AdaptSummary, names: Names) -> Answer:
    assert result.accuracy_interval and result.target_labels
    (low, high), labels = result.accuracy_interval, result.target_labels
    estimate = percent(result.accuracy_estimate or 0)
    done = (
        f"Predicted {result.target}, learning from your {labels.rows:,} labels. Accuracy: about "
        f"{estimate}."
    )
    if labels.sampling == "not-random":
        why = "Your labelled rows are no random sample of the target, so they cannot measure it."
        draw = "Label rows that raydal draws.", sample(result, names, 50)
        return Answer(done, "Unknown: do not rely on that figure.", why, *draw, "bad")
    trust = f"Measured: the accuracy on the other rows is {span(low, high)}, at 95% confidence."
    chosen = "were drawn at random" if labels.sampling == "drawn" else "are taken to be random"
    why = (
        f"{labels.counted:,} labelled rows {chosen}, and each was scored by models that had not "
        "seen it."
    )
    step = "Four times the labels would halve that range. To predict these rows or new ones as CSV:"
    tone: Tone = "good" if low >= _GOOD_FROM else "open"
    return Answer(done, trust, why, step, predict(names, names.input(1, result.target)), tone)


def learnt(result: AdaptSummary) -> str:
    if not (labels := result.target_labels) or labels.right_before is None:
        return ""
    return (
        f"Of your {labels.counted:,} labelled rows, raydal got {labels.right_before:,} right "
        f"before it learnt from them and {labels.right_after:,} after, by cross-validation; "
        f"always guessing one class gets {labels.commonest:,}. Gaps of up to "
        f"{math.isqrt(labels.counted):,} may be chance. These rows too are given a prediction, and "
        "not your label."
    )


def blend(result: AdaptSummary) -> str:
    if not (labels := result.target_labels):
        return ""
    parts = sorted(labels.weights.items(), key=lambda each: -each[1])
    weights = ", ".join(f"{weight:.0%} {_CANDIDATES[name]}" for name, weight in parts)
    struck = f" The labels rule out {listed(labels.struck_out)} for the floor."
    return f"It is a blend: {weights}.{struck * bool(labels.struck_out)}"
