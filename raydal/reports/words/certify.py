"""A certificate in words."""

import math
from collections.abc import Iterable, Sequence

from raydal.certify.summary import CertifySummary
from raydal.reports.words.answer import Answer, Names, command, label_flag
from raydal.reports.words.numbers import at_most, figure, percent, share

QUESTION = (
    "The question: if a target held such rows in other coordinates, could the map back be found "
    "without labels? Only if the data have no symmetry, which is a linear change that leaves them "
    "looking the same."
)
_LEARNT_FROM = 0.05
"""A classifier's gain over the commonest class, below which a bound on its labels says little."""


def answer(result: CertifySummary, names: Names) -> Answer:
    data, (why, _, step) = names.input(0, result.data), result.reason.partition(". ")
    why, sure = why.removesuffix(".") + ".", percent(result.confidence, math.floor)
    harm, adapt = "", command("adapt", data, "TARGET.csv", *label_flag(result))
    if result.label_bound is not None and result.label_bound < 0.5 and _learnt(result):
        most = percent(result.label_bound, math.ceil)
        harm = f" A wrong rotation changes at most {most} of one classifier's predictions."
    if result.verdict == "identifiable":
        found = f"Identifiable: other data can be aligned with {result.data} in at most one way."
        trust = f"Certified at {sure} confidence, for linear maps in {result.dim} dimensions."
        why = (
            f"Hidden rotations of the data were undone in all {result.splits - 1} trials, which a "
            "symmetry would prevent."
        )
        return Answer(
            found, trust, why, "Adapt to a target. A right map need not exist.", adapt, "good"
        )
    if result.verdict == "ambiguous":
        found = f"Ambiguous: other data can be aligned with {result.data} in several ways."
        trust = f"Strong evidence, but no proof. An alignment without labels may be wrong.{harm}"
        return Answer(found, trust, why, step, f"{adapt} --target-labels LABELS.csv", "bad")
    found = f"Undecided: other data may align with {result.data} in one way, or in several."
    trust = f"An alignment without labels may or may not be right.{harm}"
    return Answer(found, trust, why, f"{step} Or go on, since adapt needs no certificate:", adapt)


def _learnt(result: CertifySummary) -> bool:
    trials = result.label_trials
    return bool(trials and trials.accuracy > trials.commonest_share + _LEARNT_FROM)


def main_figures(result: CertifySummary) -> Iterable[Sequence[str]]:
    each = result.whiten == "each"
    meaning = "how far a symmetry could move a row, relative to its size"
    if result.bound is None or result.bound >= 2:
        meaning += "; a certificate needs less than 1.73"
    elif each:
        meaning += "; below 1.73 none can exist"
    yield "bound", "unknown" if result.bound is None else at_most(result.bound), meaning
    if trials := result.label_trials:
        weak = "" if _learnt(result) else ", which is hardly above guessing, so this says little"
        if (result.label_bound or 0) >= 1:
            weak = ". At 1 it rules nothing out"
        yield (
            "label bound",
            at_most(result.label_bound),
            "at most this share of predictions could be changed by a symmetry that is a rotation, "
            f"for a classifier of {trials.dim} dimensions with accuracy "
            f"{trials.accuracy:.2f}{weak}",
        )


def extent(result: CertifySummary) -> str:
    kept = f", {result.variance_kept:.0%} of the variance" if result.dimensions_dropped else ""
    rows = f"{result.rows:,} {'deformed ' * result.augmented}rows in {result.splits} splits"
    return f"It used {rows}, and {result.dim} dimensions{kept}."


def not_covered(result: CertifySummary) -> str:
    return f"Not covered: {'; '.join(result.not_covered)}."


def evidence(result: CertifySummary) -> str:
    assert result.evidence
    near, far = result.evidence.near_accuracy, result.evidence.far_accuracy
    moments = ""
    if result.evidence.far_mismatch is not None:
        both = result.evidence.near_mismatch, result.evidence.far_mismatch
        moments = " Their moments differ by {:.2f} and {:.2f} times the noise.".format(*both)
    return (
        f"Held-out rows are told from mapped ones with accuracy {near:.3f} under a map near the "
        f"identity, and {far:.3f} under the best far map (0.5 is a perfect alignment).{moments} "
        "This is evidence, not a certificate."
    )


def swaps(result: CertifySummary) -> str:
    """The classes that the rival map swaps. Empty without labels, or without such a map."""
    if not result.evidence or result.evidence.swaps is None:
        return ""
    moves = ", ".join(f"{s.label} → {s.becomes} ({s.share:.0%})" for s in result.evidence.swaps)
    return f"It takes {moves}." if moves else "It swaps no classes."


def bounds(result: CertifySummary) -> Iterable[Sequence[str]]:
    each = result.whiten == "each"
    yield (
        "column bound",
        at_most(result.column_bound),
        "Algorithm 1's own figure" + ", for comparison" * each,
    )
    if each and result.dimensions_dropped:
        yield (
            "projection bound",
            at_most(result.projection_bound),
            "how far a raw orthogonal symmetry can move the features; passes up to 0.5",
        )
        yield (
            "direction bound",
            at_most(result.direction_bound),
            "the same for the worst single direction; passes up to 1",
        )
    if result.margin is not None:
        yield (
            "margin",
            figure(result.margin),
            "median distance to the nearest unit-norm row with another label",
        )
        yield (
            "beyond the bound",
            share(result.share_beyond_bound),
            "of rows: no symmetry carries them onto a row with another label",
        )
        yield (
            "beyond twice it",
            share(result.share_beyond_twice_bound),
            "of rows: no symmetry changes their nearest neighbour's label",
        )


def conditions(result: CertifySummary) -> Iterable[Sequence[str]]:
    assert result.diagnostics
    second, third = result.diagnostics.second_moments, result.diagnostics.third_moments
    states = {True: "holds", False: "not shown"}
    yield (
        "Proposition 3.2",
        states[second.holds],
        (
            f"{second.distinct_gaps} of {second.gaps} eigenvalue gaps and the skew of "
            f"{second.skewed_axes} of {second.axes} axes stand out from the noise"
        ),
    )
    if not third.rank:
        finding = "the third moment does not stand out from the noise"
    elif not third.unique:
        finding = "no unique CP decomposition was found (condition 2)"
    else:
        weights = (
            "distinct weights" if third.distinct_weights else "tied weights (condition 3 fails)"
        )
        finding = f"a unique CP decomposition with {weights} pins {third.pinned_dim} dimensions"
    yield "Proposition 3.3", states[third.holds], f"rank {third.rank} of {result.dim}; {finding}"
