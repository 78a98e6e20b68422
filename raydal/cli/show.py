"""Each job's result on the terminal."""

from raydal import (
    Adaptation,
    Assessment,
    Benchmark,
    Certificate,
    Invariance,
    Prediction,
    Sample,
    Tuning,
)
from raydal.cli.terminal import ending, last_line, notices, say, table
from raydal.errors import listed
from raydal.reports.words import adapt, benchmark, certify, invariant, labels, shift, tune

_COLOURS = {"identifiable": "green", "ambiguous": "red", "undecided": "yellow"}
_COLOURS |= {"supported": "green", "doubtful": "red", "unknown": "yellow"}


def _accuracies(result: Adaptation | Assessment) -> None:
    table(adapt.accuracies(result, result.predictions))
    say(adapt.trust(result), _COLOURS[result.trust])


def adaptation(result: Adaptation) -> None:
    say(f"{result.source} → {result.target}: predicting with {result.predictor}", "bold", gap=False)
    say(f"Protocol: {result.protocol}.", gap=False)
    say(shift.seen(result))
    say(shift.most_moved(result.moved_columns), gap=False)
    say(labels.learnt(result))
    _accuracies(result)
    table(*adapt.by_class(result))
    table(*adapt.families(result))
    say(adapt.proviso(result))
    say(labels.advice(result))
    ending(result)


def assessment(result: Assessment) -> None:
    title = f"{result.source} → {result.target}: the best model is {result.predictor}"
    say(title, "bold", gap=False)
    _accuracies(result)
    table(*adapt.models(result))
    say("summary.json has more scores.")
    say(adapt.proviso(result))
    ending(result)


def sample(result: Sample, out: str) -> None:
    earlier = f", and {result.drawn - len(result.rows):,} before" * (result.round > 1)
    say(f"Drew {len(result.rows):,} rows to label{earlier}.", "bold", gap=False)
    say(
        f"With all {result.drawn:,} labels, the 95% interval for the accuracy will be about "
        f"{100 * result.interval_width:.0f} points wide. Four times as many would halve that.",
        gap=False,
    )
    say(
        f'Fill in the column "label" from the top, and pass over no row. The classes are '
        f"{listed(result.classes, 20)}. Then repeat your adapt command with --target-labels {out}"
        + ", and the same for each earlier file"
        * (result.round > 1)
    )
    notices(result.warnings)
    last_line(f"Saved in {out}")


def prediction(result: Prediction, out: str) -> None:
    remarks = {
        None: "The run's figures are for its own rows, and are not checked on these.",
        False: "No drift from the run's target was seen. A new meaning of labels cannot be.",
        True: "These rows are unlike the run's target.",
    }
    say(remarks[result.drifted], gap=False)
    notices(result.warnings)
    last_line(f"Labelled {result.rows:,} rows. Saved in {out}")


def certificate(result: Certificate) -> None:
    say(f"{result.data}: {result.verdict}", f"bold {_COLOURS[result.verdict]}", gap=False)
    say(result.reason, gap=False)
    say(certify.extent(result))
    table(certify.bounds(result))
    if result.evidence:
        say(certify.evidence(result))
    if result.rival:
        say(f"That map is in rival.safetensors. {certify.swaps(result)}", gap=False)
    if result.diagnostics:
        say("Moment conditions, which are diagnostics and not certificates:")
        table(certify.conditions(result))
    say(certify.not_covered(result))
    ending(result)


def invariance(result: Invariance) -> None:
    title = f"One classifier for {len(result.domains)} domains: predicting with {result.predictor}"
    say(title, "bold", gap=False)
    say(f"Protocol: {result.protocol}.", gap=False)
    table(*invariant.domains(result))
    table(*invariant.critics(result))
    say(invariant.distances(result))
    table(*invariant.theorems(result))
    ending(result)


def tuning(result: Tuning) -> None:
    title = f"Best of {len(result.trials)} trials of {result.tuned}: {tune.best(result)}"
    say(tune.why_no_best(result) if result.best is None else title, "bold", gap=False)
    say(tune.score(result), gap=False)
    table(*tune.trials(result))
    for place, remark in enumerate(tune.remarks(result)):
        say(remark, gap=not place)
    if result.best_run and result.folder:
        path = result.folder / result.best_run
        if isinstance(run := result.run(), Certificate):
            say(f"With these settings the verdict on all rows is {run.verdict}: see {path}")
        else:
            say(f"The best trial is an ordinary run, which raydal predict opens: {path}")
    ending(result)


def comparison(result: Benchmark) -> None:
    say(benchmark.answer(result), "bold", gap=False)
    table(*benchmark.pairs(result))
    table(*benchmark.families(result))
    say(benchmark.LEGEND)
    ending(result)


def demo(adapted: Adaptation, certified: Certificate) -> None:
    say(
        "Half of scikit-learn's 1,797 digits have labels. The other half are seen through "
        "an unknown rotation of their 64 pixels.",
        gap=False,
    )
    say("1. Adapt: label the rotated half", "bold")
    _accuracies(adapted)
    say(adapt.proviso(adapted))
    ending(adapted)
    say("2. Certify: could another map align the digits just as well?", "bold")
    certificate(certified)
    say("What so few rows cannot show", "bold")
    say(
        f"A certificate cuts the digits into {certified.splits} splits of "
        f"{certified.rows // certified.splits} rows. That is too few to pin down a map, so "
        'an "undecided" says nothing about the digits. The floor is loose for the same reason: '
        "maps fitted to a few hundred rows disagree. For tight figures, try the 70,000 digits of "
        "`raydal certify mnist`.",
        gap=False,
    )
