"""The answers of `sample` and `predict`, which give rows and make no run."""

from collections.abc import Sequence

from raydal.errors import listed
from raydal.reports.wording import Answer, span

_CHECK = 'Check the rows with the lowest "confidence" first.'
_DRIFT = {
    False: (
        "Expect the run's accuracy, unless the labels' meaning has changed since.",
        "These rows look like the run's target in what the model relies on.",
        _CHECK,
    ),
    True: (
        "Doubtful: do not rely on the run's accuracy for these rows.",
        "They have drifted from the run's target, in a way that is likely to move the accuracy.",
        "Run raydal adapt again, with these rows as the target.",
    ),
    None: (
        "The run's accuracy holds only if these rows are like its own.",
        "That was not tested: the rows are too few or of only some targets, or the run has no "
        "drift test.",
        _CHECK,
    ),
}
_UNSUPPORTED = {
    "doubtful": "Doubtful, as the run was: do not rely on them.",
    "unknown": "Unknown, as the run was: measure the accuracy before you rely on them.",
}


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
) -> Answer:
    found = Answer(f"Predicted {rows:,} rows.", *_DRIFT[drifted])
    if drifted:
        return found._replace(tone="bad")
    if not trust:
        return found
    if other_domains:
        return found._replace(
            trust="Unknown: the run's estimate is for its own targets.",
            why=f"These rows are of other domains: {listed(other_domains)}.",
            next="For their own estimate, run raydal adapt with these rows as the target.",
        )
    if trust in _UNSUPPORTED:
        return found._replace(
            trust=_UNSUPPORTED[trust],
            why="The run's accuracy was neither measured nor supported by its checks.",
            next="Label 50 of the run's target rows with raydal sample, and adapt again.",
            tone="bad" if trust == "doubtful" else "open",
        )
    measured = f" at {span(*interval)}" if interval else ""
    return found._replace(trust=f"{trust.capitalize()}{measured}. {found.trust}")


def in_words_of(task: str, answer: Answer) -> Answer:
    """An answer about predicted classes, as it reads for this task."""
    if task == "classification":
        return answer
    step = (
        "Check the rows with the widest intervals first." if answer.next == _CHECK else answer.next
    )
    return answer._replace(next=step)


def mapped(rows: int, warned: bool) -> Answer:
    trust = "Do not rely on them: see below." if warned else "Aligned, as the run was."
    return Answer(f"Mapped {rows:,} rows.", trust, "", "Search the second space with them.")
