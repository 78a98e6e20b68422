"""The results of `adapt`, `assess` and `predict` in words."""

from collections.abc import Iterable, Sequence

import pyarrow.compute as pc

from raydal import Adaptation, Assessment, Prediction
from raydal.cli.words import ending, figure, last_line, notices, say, share, table

_CONFIDENT = 0.9
_CONDITION = (
    "It holds if one of them errs no more on the target than on the source. A shift in class "
    "shares can break that, and so can a mistake that all of them share."
)


def adaptation(result: Adaptation) -> None:
    say(f"{result.source} → {result.target}: predicting with {result.predictor}", "bold", gap=False)
    say(f"Protocol: {result.protocol}.", gap=False)
    table(accuracies(result))
    checked = result.oracle_accuracy is not None
    table(
        (
            [family.name, figure(family.accuracy_floor), figure(family.accuracy_estimate)]
            + [figure(family.oracle_accuracy)] * checked
            + [family.protocol]
            for family in result.families
        ),
        ["family", "floor", "estimate", *["oracle"] * checked, "sees"],
    )
    if result.accuracy_floor is not None:
        say(proviso(result))
    ending(result)


def accuracies(result: Adaptation | Assessment) -> Iterable[Sequence[str]]:
    yield "accuracy floor", figure(result.accuracy_floor), "computed without target labels"
    yield "accuracy estimate", figure(result.accuracy_estimate), "likewise; a guess, not a bound"
    confident = pc.mean(pc.greater(result.predictions["confidence"], _CONFIDENT)).as_py()
    yield "confident rows", share(confident), f"have a confidence above {_CONFIDENT}"
    if result.oracle_accuracy is not None:
        origin = "the target's labels"
        if interval := result.oracle_interval:
            low, high = map(figure, interval)
            origin = f"{result.oracle_rows:,} labelled rows (95% interval {low} to {high})"
        meaning = f"from {origin}, which steered nothing; ECE {figure(result.oracle_ece)}"
        yield "oracle accuracy", figure(result.oracle_accuracy), meaning
    if isinstance(result, Adaptation) and result.oracle_source_only_accuracy is not None:
        yield (
            "oracle, source only",
            figure(result.oracle_source_only_accuracy),
            "with no adaptation",
        )


def proviso(result: Adaptation) -> str:
    family = next(each for each in result.families if f"{each.name}-womp" == result.predictor)
    heard = {*family.worst_case_set, *family.witnesses}
    names = dict.fromkeys(model.family for model in result.models if model.name in heard)
    return (
        f"The floor is the worst case over {len(heard)} members of {', '.join(names)}. {_CONDITION}"
    )


def assessment(result: Assessment) -> None:
    say(
        f"{result.source} → {result.target}: the best model is {result.predictor}",
        "bold",
        gap=False,
    )
    table(accuracies(result))
    columns = {
        "source": "source_accuracy",
        "WOMP": "womp",
        "floor": "accuracy_floor",
        "estimate": "accuracy_estimate",
        "ATC": "atc",
        "vote": "agreement",
    } | ({} if result.oracle_accuracy is None else {"oracle": "oracle_accuracy"})
    table(
        (
            [model.name + " *" * model.kept, *(figure(getattr(model, f)) for f in columns.values())]
            for model in result.models
        ),
        ["model", *columns],
    )
    say("summary.json has more scores.")
    if result.accuracy_floor is not None:
        say(
            f"The floor is the worst case over the models marked *. {_CONDITION} It also needs "
            "source rows that no model trained on, and models that align the domains in ways of "
            "their own: seeds of one recipe agree for nothing."
        )
    ending(result)


def prediction(result: Prediction, out: str) -> None:
    say(
        "The run's figures are for its own rows, and are not checked on these.",
        gap=False,
    )
    notices(result.warnings)
    last_line(f"Labelled {result.rows:,} rows. Saved in {out}")
