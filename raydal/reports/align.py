"""The result of `align` in words and tables: on the terminal, and on its page."""

from collections.abc import Iterable, Sequence

from raydal.alignment.summary import AlignSummary, AlignVerdict, Method
from raydal.reports.page import Outline, Section
from raydal.reports.wording import Answer, Names, Table, Tone, command, figure, share
from raydal.runs.folder import Run

_METHODS: dict[Method, str] = {
    "procrustes": "a rotation fitted to the pairs (Procrustes)",
    "least-squares": "a ridge regression on the pairs",
    "grown": "a rotation fitted to the pairs, then to all rows",
    "unpaired": "a map fitted without pairs",
}
_VERDICTS: dict[AlignVerdict, tuple[str, str, Tone]] = {
    "aligned": (
        "Aligned: found the map from {a} into the space of {b}.",
        "Good evidence, but no proof. To measure the map, give a few items that are in both spaces "
        "as --pairs.",
        "good",
    ),
    "approximate": (
        "Approximate: the map takes rows of {a} only near their place in {b}.",
        "Use the map to shortlist candidates, not to pick a single match.",
        "open",
    ),
    "ambiguous": (
        "Ambiguous: {a} may fit onto {b} in more than one way.",
        "Do not use the saved map: it is one guess among several.",
        "bad",
    ),
    "failed": ("Failed: no map from {a} to {b} was found.", "Do not use the saved map.", "bad"),
}


def answer(result: AlignSummary, names: Names) -> Answer:
    a, b = result.source, result.target
    found, trust, tone = _VERDICTS[result.verdict]
    why, _, rest = result.reason.partition(". ")
    if result.verdict == "aligned":
        trust = "Measured on pairs that the map was not fitted to." if result.pairs else trust
        step = (
            "To map rows of the first space into the second:",
            command("predict", names.run, names.input(0, a), "--out", "mapped.npy"),
        )
    else:
        again = command("align", names.input(0, a), names.input(1, b), "--pairs", "PAIRS.csv")
        step = rest, again if result.pairs_needed else ""
    return Answer(found.format(a=a, b=b), trust, why.removesuffix(".") + ".", *step, tone)


def extent(result: AlignSummary) -> str:
    spaces = zip(result.rows, result.widths, strict=True)
    a, b = (f"{rows:,} rows of {width:,} values" for rows, width in spaces)
    pairs, saved = f"with {result.pairs or 'no'} pairs", _METHODS[result.method]
    best = ", which no other method beat on the pairs" if result.pairs else ""
    return f"The map goes from {a} to {b}, and was found {pairs}. The saved map is {saved}{best}."


def checks(result: AlignSummary) -> Iterable[Sequence[str]]:
    if result.found_first_interval:
        span = "95% interval {} to {}".format(*map(share, result.found_first_interval))
        yield (
            "found first",
            share(result.found_first),
            f"of the held-out pairs have their counterpart as the nearest neighbour; {span}",
        )
    if result.uncovered:
        meaning = "of the rows are unlike all pairs. The figures below do not apply to them"
        yield "not covered", share(result.uncovered), meaning
    if result.separation is not None:
        meaning = (
            "of the rows have their nearest neighbour in their own file after mapping. "
            "Well-aligned files give about 50%, or less if they hold the same items; up to 60% "
            "passes"
        )
        yield "separation", share(result.separation), meaning
    if result.agreement is not None:
        meaning = (
            "of the rows go to the same place under other maps that fit as well; 90% or more passes"
        )
        yield "agreement", share(result.agreement), meaning


def methods(result: AlignSummary) -> Table:
    rows = [
        [
            _METHODS[each.method]
            + (f", stretched {each.stretch:g} times" if each.stretch > 1 else ""),
            *map(share, (each.found_first, each.found_near)),
            figure(each.error),
        ]
        for each in result.methods
    ]
    return Table(
        rows, ["method, on held-out pairs", "found first", "in nearest 1%", "error (0 is exact)"]
    )


def details(result: AlignSummary, run: Run, verbose: bool) -> list[str | Table]:
    return [extent(result), Table(checks(result)), methods(result)]


def outline(summary: AlignSummary, run: Run) -> Outline:
    section = Section("The map", details(summary, run, verbose=True))
    return Outline(f"{summary.source} → {summary.target}", [section])
