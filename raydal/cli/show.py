"""Results in words. Users' text is never read as markup."""

import math
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.table import Table

from raydal import Adaptation, Certificate
from raydal.runs.summaries import Family

_WIDEST = 100
_COLOURS = {"identifiable": "green", "ambiguous": "red", "undecided": "yellow"}


def _console() -> Console:
    console = Console(markup=False, highlight=False, emoji=False)
    console.width = min(console.width, _WIDEST)
    return console


def printable(text: object) -> str:
    """Control characters in a label or a file's name must not reach the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def _say(text: str, style: str | None = None, *, gap: bool = True) -> None:
    _console().print("\n" * gap + printable(text), style=style)


def _table(rows: Iterable[Sequence[str]], header: Sequence[str] = ()) -> None:
    table = Table(*header, box=None, show_header=bool(header), pad_edge=False)
    for row in rows:
        table.add_row(*map(printable, row))
    _console().line()
    _console().print(Padding.indent(table, 2))


def _figure(value: float | None) -> str:
    return "none" if value is None else f"{value:.3f}"


def _share(value: float | None) -> str:
    """Rounded down, so that 100% means every row."""
    return "none" if value is None else f"{math.floor(value * 1000) / 10}%"


def _ending(result: Certificate | Adaptation) -> None:
    for warning in result.warnings:
        _say(f"Warning: {warning.message}.", "yellow")
    reused = f", reusing {result.units.reused} units" if result.units.reused else ""
    _console().print(
        "\n" + printable(f"Done in {result.seconds:.0f} s{reused}. Saved in {result.folder}"),
        style="dim",
        soft_wrap=True,
    )


def certificate(result: Certificate) -> None:
    kept = f", {result.variance_kept:.0%} of the variance" if result.dimensions_dropped else ""
    rows = f"{result.rows:,} {'deformed ' * result.augmented}rows in {result.splits} splits"
    _say(f"{result.data}: {result.verdict}", f"bold {_COLOURS[result.verdict]}", gap=False)
    _say(result.reason, gap=False)
    _say(
        f"{rows}; {result.dim} dimensions{kept}. Bounds hold at confidence {result.confidence:.4g}."
    )
    _table(_bounds(result))
    if evidence := result.evidence:
        _say(
            f"Held-out rows are told from mapped ones with accuracy {evidence.near_accuracy:.3f} "
            f"under a map near the identity, and {evidence.far_accuracy:.3f} under the best far "
            "map (0.5 is a perfect alignment). This is evidence, not a certificate."
        )
    if result.rival:
        swaps = evidence.swaps if evidence else None
        moves = ", ".join(f"{s.label} → {s.becomes} ({s.share:.0%})" for s in swaps or [])
        effect = (
            "" if swaps is None else f" It takes {moves}." if moves else " It swaps no classes."
        )
        pictured = result.folder and (result.folder / "rival.png").exists()
        files = "rival.safetensors" + ", and pictured in rival.png" * bool(pictured)
        _say(f"That map is in {files}.{effect}", gap=False)
    if result.diagnostics:
        _say("Moment conditions, which are diagnostics and not certificates:")
        _table(_conditions(result))
    _say(f"Not covered: {'; '.join(result.not_covered)}.")
    _ending(result)


def _bounds(result: Certificate) -> Iterable[Sequence[str]]:
    each = result.whiten == "each"
    meaning = (
        f"on ‖S − I‖₂ for every {'affine' if each else 'orthogonal'} symmetry S of the features"
    )
    if result.bound is None or result.bound >= 2:
        meaning = "not certified: a bound of 2 or more says nothing"
    elif each:
        meaning += "; below √3 there is none"
    yield "bound", _figure(result.bound), meaning
    yield (
        "column bound",
        _figure(result.column_bound),
        "Algorithm 1's own figure" + ", for comparison" * each,
    )
    if each and result.dimensions_dropped:
        yield (
            "projection bound",
            _figure(result.projection_bound),
            "how far a raw orthogonal symmetry can move the features; passes up to 0.5",
        )
        yield (
            "direction bound",
            _figure(result.direction_bound),
            "the same for the worst single direction; passes up to 1",
        )
    if result.margin is not None:
        yield (
            "margin",
            _figure(result.margin),
            "median distance to the nearest unit-norm row with another label",
        )
        yield (
            "beyond the bound",
            _share(result.share_beyond_bound),
            "of rows: no symmetry carries them onto a row with another label",
        )
        yield (
            "beyond twice it",
            _share(result.share_beyond_twice_bound),
            "of rows: no symmetry changes their nearest neighbour's label",
        )


def _conditions(result: Certificate) -> Iterable[Sequence[str]]:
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


def adaptation(result: Adaptation) -> None:
    _say(
        f"{result.source} → {result.target}: predicting with {result.predictor}", "bold", gap=False
    )
    _say(f"Protocol: {result.protocol}.", gap=False)
    _table(_accuracies(result))
    checked = result.oracle_accuracy is not None
    _table(
        (
            [family.name, _figure(family.accuracy_floor), _figure(family.accuracy_estimate)]
            + [_figure(family.oracle_accuracy)] * checked
            + [f"{_jury(family)}, on {family.protocol}"]
            for family in result.families
        ),
        ["family", "floor", "estimate", *["oracle"] * checked, "worst-case set"],
    )
    if result.accuracy_floor is not None:
        _say(_proviso(result))
    _ending(result)


def _jury(family: Family) -> str:
    witnesses = f" and {len(family.witnesses)} others" * bool(family.witnesses)
    return f"{len(family.worst_case_set)} kept members{witnesses}"


def _accuracies(result: Adaptation) -> Iterable[Sequence[str]]:
    yield "accuracy floor", _figure(result.accuracy_floor), "computed without target labels"
    yield "accuracy estimate", _figure(result.accuracy_estimate), "likewise; a guess, not a bound"
    if result.oracle_accuracy is not None:
        yield (
            "oracle accuracy",
            _figure(result.oracle_accuracy),
            f"from the target's labels, which steered nothing; ECE {_figure(result.oracle_ece)}",
        )
    if result.oracle_source_only_accuracy is not None:
        yield (
            "oracle, source only",
            _figure(result.oracle_source_only_accuracy),
            "with no adaptation",
        )


def _proviso(result: Adaptation) -> str:
    family = next(model.family for model in result.models if model.name == result.predictor)
    members = next(_jury(each) for each in result.families if each.name == family)
    return (
        f"The floor is the worst case over {members} of the family {family}. It holds if "
        "one of them errs no more on the target than on the source. A shift in class shares can "
        "break that, and so can a mistake that all of them share."
    )


def demo(adapted: Adaptation, certified: Certificate) -> None:
    _say(
        "Half of scikit-learn's 1,797 digits have labels. The other half are seen through "
        "an unknown rotation of their 64 pixels.",
        gap=False,
    )
    _say("1. Adapt: label the rotated half", "bold")
    _table(_accuracies(adapted))
    _say(_proviso(adapted))
    _ending(adapted)
    _say("2. Certify: could another map align the digits just as well?", "bold")
    certificate(certified)
    _say("What so few rows cannot show", "bold")
    _say(
        f"A certificate cuts the digits into {certified.splits} splits of "
        f"{certified.rows // certified.splits} rows. That is too few to pin down a map, so "
        'an "undecided" says nothing about the digits. The floor is loose for the same reason: '
        "maps fitted to a few hundred rows disagree. For tight figures, try the 70,000 digits of "
        "`raydal certify mnist`.",
        gap=False,
    )
