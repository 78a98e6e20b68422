"""The answers of `sample` and `predict`, which give rows and make no run."""

from collections.abc import Sequence

from raydal.errors import listed
from raydal.reports.wording import Answer, span

_WORDS = {
    "classification": ("accuracy", 'Check the rows with the lowest "confidence" first.'),
    "regression": ("error", "Check the rows with the widest intervals first."),
}
"""Each task's own metric, and which of its rows to check."""


def drawn(rows: int, in_all: int, interval_width: float | None) -> Answer:
    earlier = f", and {in_all - rows:,} before" if in_all > rows else ""
    gain = "the predictions are corrected, and their error and their intervals are measured"
    if interval_width is not None:
        gain = f"the accuracy will be known to a range about {100 * interval_width:.0f} points wide"
    return Answer(
        f"Drew {rows:,} rows to label{earlier}.",
        f"With all {in_all:,} labels, {gain}.",
        "The rows are a random sample, so skip none, however hard it is to label.",
        "",
    )


def predicted(
    rows: int,
    drifted: bool | None,
    trust: str | None,
    interval: tuple[float, float] | None,
    other_domains: Sequence[str] = (),
    task: str = "classification",
) -> Answer:
    (metric, check), done = _WORDS[task], f"Predicted {rows:,} rows."
    if drifted:
        return Answer(
            done,
            f"Doubtful: do not rely on the run's {metric} for these rows.",
            "They have drifted from the run's target, in a way that is likely to move the "
            f"{metric}.",
            "Run raydal adapt again, with these rows as the target.",
            tone="bad",
        )
    if trust and other_domains:
        return Answer(
            done,
            "Unknown: the run's estimate is for its own targets.",
            f"These rows are of other domains: {listed(other_domains)}.",
            "For their own estimate, run raydal adapt with these rows as the target.",
        )
    if trust in ("doubtful", "unknown"):
        return Answer(
            done,
            "Doubtful, as the run was: do not rely on them."
            if trust == "doubtful"
            else f"Unknown, as the run was: measure the {metric} before you rely on them.",
            f"The run's {metric} was neither measured nor supported by its checks.",
            "Label 50 of the run's target rows with raydal sample, and adapt again.",
            tone="bad" if trust == "doubtful" else "open",
        )
    expect = f"Expect the run's {metric}, unless the labels' meaning has changed since."
    why = "These rows look like the run's target in what the model relies on."
    if drifted is None:
        expect = f"The run's {metric} holds only if these rows are like its own."
        why = (
            "That was not tested: the rows are too few or of only some targets, or the run has no "
            "drift test."
        )
    measured = f" at {span(*interval)}" if interval else ""
    return Answer(
        done, f"{trust.capitalize()}{measured}. {expect}" if trust else expect, why, check
    )


def mapped(rows: int, warned: bool) -> Answer:
    trust = "Do not rely on them: see below." if warned else "Aligned, as the run was."
    return Answer(f"Mapped {rows:,} rows.", trust, "", "Search the second space with them.")
