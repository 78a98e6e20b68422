"""A certificate in words."""

from collections.abc import Iterable, Sequence

from raydal.reports.words.numbers import at_most, figure, share
from raydal.runs.summaries import CertifySummary


def extent(result: CertifySummary) -> str:
    kept = f", {result.variance_kept:.0%} of the variance" if result.dimensions_dropped else ""
    rows = f"{result.rows:,} {'deformed ' * result.augmented}rows in {result.splits} splits"
    return (
        f"{rows}; {result.dim} dimensions{kept}. Bounds hold at confidence {result.confidence:.4g}."
    )


def not_covered(result: CertifySummary) -> str:
    return f"Not covered: {'; '.join(result.not_covered)}."


def evidence(result: CertifySummary) -> str:
    assert result.evidence
    near, far = result.evidence.near_accuracy, result.evidence.far_accuracy
    return (
        f"Held-out rows are told from mapped ones with accuracy {near:.3f} under a map near the "
        f"identity, and {far:.3f} under the best far map (0.5 is a perfect alignment). This is "
        "evidence, not a certificate."
    )


def swaps(result: CertifySummary) -> str:
    """The classes that the rival map swaps. Empty without labels, or without such a map."""
    if not result.evidence or result.evidence.swaps is None:
        return ""
    moves = ", ".join(f"{s.label} → {s.becomes} ({s.share:.0%})" for s in result.evidence.swaps)
    return f"It takes {moves}." if moves else "It swaps no classes."


def bounds(result: CertifySummary) -> Iterable[Sequence[str]]:
    each = result.whiten == "each"
    meaning = (
        f"on ‖S − I‖₂ for every {'affine' if each else 'orthogonal'} symmetry S of the features"
    )
    if result.bound is None or result.bound >= 2:
        meaning = "not certified: a bound of 2 or more says nothing"
    elif each:
        meaning += "; below √3 there is none"
    yield "bound", at_most(result.bound), meaning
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
