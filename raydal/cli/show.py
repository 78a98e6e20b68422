"""Each job's result on the terminal: its answer, its main figures, and if `verbose` the rest."""

from pathlib import Path
from typing import TYPE_CHECKING

from raydal import (
    Adaptation,
    Alignment,
    Assessment,
    Benchmark,
    Certificate,
    Invariance,
    Prediction,
    Sample,
    Tuning,
)
from raydal.cli.terminal import ending, last_line, notices, opening, say, table
from raydal.errors import listed
from raydal.reports.words import (
    adapt,
    align,
    benchmark,
    certify,
    invariant,
    labels,
    new_rows,
    shift,
    tune,
)
from raydal.reports.words.answer import Names
from raydal.reports.words.answers import answer

if TYPE_CHECKING:
    from raydal.api.results import AnyResult, Demo


def result(found: "AnyResult", inputs: tuple[str, ...], verbose: bool) -> None:
    """`inputs` are the command's arguments, for the next command."""
    opening(first := answer(found, Names(str(found.folder), inputs)))
    match found:
        case Adaptation():
            _adaptation(found, verbose)
        case Assessment():
            table(adapt.accuracies(found, found.predictions))
            table(*adapt.models(found))
            say(adapt.SCORES)
            say(adapt.proviso(found) * verbose)
        case Certificate():
            _certificate(found, verbose)
        case Alignment():
            say(align.extent(found))
            table(align.checks(found))
            table(*align.methods(found))
        case Invariance():
            _invariance(found, verbose)
        case Tuning():
            _tuning(found)
        case Benchmark():
            table(*benchmark.pairs(found))
            table(*benchmark.families(found))
            say(benchmark.LEGEND)
    ending(found, first.why, verbose)


def _adaptation(found: Adaptation, verbose: bool) -> None:
    table(adapt.accuracies(found, found.predictions))
    moved = shift.seen(found), shift.most_moved(found.moved_columns)
    say(" ".join(filter(None, moved)))
    say(" ".join(filter(None, [adapt.against_unadapted(found), labels.learnt(found)])))
    if verbose:
        say(f"Predicting with {found.predictor}. Protocol: {found.protocol}.")
        say(labels.blend(found), gap=False)
        table(*adapt.checks(found))
        table(*adapt.by_class(found))
        table(*adapt.families(found))
        say(adapt.proviso(found))


def _certificate(found: Certificate, verbose: bool) -> None:
    say(certify.QUESTION)
    say(certify.extent(found))
    table([*certify.main_figures(found), *(certify.bounds(found) if verbose else ())])
    if found.evidence and verbose:
        say(certify.evidence(found))
    if found.rival:
        say(f"The other alignment is saved as rival.safetensors. {certify.swaps(found)}")
    if found.diagnostics and verbose:
        say("Moment conditions, which are diagnostics and not certificates:")
        table(certify.conditions(found))
    say(certify.not_covered(found))


def _invariance(found: Invariance, verbose: bool) -> None:
    table(*invariant.domains(found))
    if verbose:
        say(f"Predicting with {found.predictor}. Protocol: {found.protocol}.")
        table(*invariant.critics(found))
        say(invariant.distances(found))
        table(*invariant.theorems(found))


def _tuning(found: Tuning) -> None:
    table(*tune.trials(found))
    for place, remark in enumerate(tune.remarks(found)):
        say(remark, gap=not place)
    if found.best_run and isinstance(run := found.run(), Certificate):
        say(f"With these settings the verdict on all rows is {run.verdict}.")


def sample(found: Sample, out: str) -> None:
    each = ", and the same for each earlier file" * (found.round > 1)
    opening(
        new_rows.drawn(len(found.rows), found.drawn, found.interval_width)._replace(
            next=f'Fill in the column "label" of {out}. Then repeat your adapt command, adding:',
            command=f"--target-labels {out}{each}",
        )
    )
    say(f"The classes are {listed(found.classes, 20)}.")
    notices(found.warnings)
    last_line(f"Saved in {out}")


def prediction(found: Prediction, out: str) -> None:
    if out.lower().endswith(".npy"):
        opening(new_rows.mapped(found.rows, bool(found.warnings)))
    else:
        opening(new_rows.predicted(found.rows, found.drifted, found.trust, found.accuracy_interval))
    notices(found.warnings)
    last_line(f"Saved in {out}")


def demo(found: "Demo", verbose: bool) -> None:
    parts: dict[str, AnyResult] = {
        "1. A shift that raydal repairs. Half of scikit-learn's digits have labels. The other half "
        "are seen through an unknown rotation of their 64 pixels.": found.adaptation,
        "2. Could another alignment fit as well, and label them wrongly? This asks it of the "
        "digits, slightly deformed to make more rows.": found.certificate,
        "3. The same with every second digit mirrored, which is a symmetry to be "
        "caught.": found.symmetric,
    }
    for place, (story, each) in enumerate(parts.items()):
        say(story, "bold", gap=bool(place))
        if verbose:
            result(each, (), verbose)
            continue
        opening(answer(each)._replace(next="", command=""))
        say(adapt.against_unadapted(each) if isinstance(each, Adaptation) else "", gap=False)
    say("Next, on your own tables: raydal adapt source.csv target.csv --label COLUMN", "bold")
    last_line(f"Each part has a report.html, under {Path(str(found.adaptation.folder)).parent}")
