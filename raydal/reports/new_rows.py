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
    gain = "raydal can measure the error, improve the predictions and calibrate their intervals"
    if interval_width is not None:
        gain = (
            f"the 95% interval of the accuracy will be about {100 * interval_width:.0f} percentage "
            "points wide"
        )
    return Answer(
        f"Drew {rows:,} rows to label{earlier}.",
        f"With all {in_all:,} labels, {gain}.",
        "The rows are a random sample. Label all of them: skipping the hard ones would bias the "
        "result.",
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
            "Unknown: the run's estimate does not cover all of these rows.",
            "It covers only the run's targets, and the file has rows from "
            f"{listed(other_domains)}.",
            "To get an estimate for a new domain, run raydal adapt with its rows as the target.",
        )
    if trust in ("doubtful", "unknown"):
        return Answer(
            done,
            "Doubtful: a check of the run failed, so do not rely on them."
            if trust == "doubtful"
            else f"Unknown: the run's checks were inconclusive, so measure the {metric} before you "
            "rely on them.",
            f"The run's {metric} was neither measured nor supported by its checks.",
            "Draw 50 of the run's target rows with raydal sample, label them, and run adapt again "
            "with --target-labels.",
            tone="bad" if trust == "doubtful" else "open",
        )
    expect = (
        f"The run's estimate of the {metric} and its range apply to these rows too, unless the "
        "same feature values now go with other labels (concept drift)."
    )
    why = "In the features that the model relies on, these rows look like the run's target."
    if drifted is None:
        expect = f"The run's {metric} applies only if these rows are like its target's."
        why = (
            "Drift was not tested: there are too few rows, they cover only some of the run's "
            "target domains, or this kind of run has no drift test."
        )
    measured = f" at {span(*interval)}" if interval else ""
    return Answer(
        done, f"{trust.capitalize()}{measured}. {expect}" if trust else expect, why, check
    )


def mapped(rows: int, warned: bool) -> Answer:
    trust = (
        "Do not rely on them: see below." if warned else "Aligned: the run's map passed its checks."
    )
    return Answer(
        f"Mapped {rows:,} rows.",
        trust,
        "",
        "You can now compare them with vectors of the second space, as in a nearest-neighbour "
        "search.",
    )
