"""The results of `adapt` and `assess` in words."""

from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from raydal.reports.words.numbers import Tabled, at_least, figure, share
from raydal.runs.summaries import AdaptSummary, Evaluation

_CONFIDENT = 0.9
_PREMISE = (
    "It holds if one of these errs no more on the target than on the source. Its 95% confidence "
    "covers sampling alone. No unlabelled rows can show that the labels' meaning has changed."
)


def trust(result: Evaluation) -> str:
    return f"Trust: {result.trust}. {result.trust_reason[0].upper()}{result.trust_reason[1:]}."


def checks(result: Evaluation) -> Tabled:
    outcomes = {True: "passed", False: "failed", None: "not run"}
    rows = [[check.name, outcomes[check.passed], check.finding] for check in result.checks]
    return rows, ["check", "result", "finding"]


def accuracies(result: Evaluation, predictions: pa.Table) -> Iterable[Sequence[str]]:
    status = {
        "supported": "supported, and computed without target labels",
        "doubtful": "doubtful: a check of its premise failed",
        "unknown": "unchecked: its premise could not be tested",
    }[result.trust]
    floor = result.accuracy_floor
    yield "accuracy floor", at_least(floor), "none can be given" if floor is None else status
    span = "from {} to {}; ".format(*map(figure, r)) if (r := result.estimate_range) else ""
    yield "accuracy estimate", figure(result.accuracy_estimate), f"{span}a guess, not a bound"
    confident = pc.mean(pc.greater(predictions["confidence"], _CONFIDENT)).as_py()
    yield "confident rows", share(confident), f"have a confidence above {_CONFIDENT}"
    if result.oracle_accuracy is not None:
        origin = "the target's labels"
        if interval := result.oracle_interval:
            low, high = map(figure, interval)
            origin = f"{result.oracle_rows:,} labelled rows (95% interval {low} to {high})"
        meaning = f"from {origin}, which steered nothing; ECE {figure(result.oracle_ece)}"
        yield "oracle accuracy", figure(result.oracle_accuracy), meaning
    if isinstance(result, AdaptSummary) and result.oracle_source_only_accuracy is not None:
        yield (
            "oracle, source only",
            figure(result.oracle_source_only_accuracy),
            "with no adaptation",
        )


def proviso(result: Evaluation) -> str:
    """What the floor rests on, if there is one."""
    if result.accuracy_floor is None:
        return ""
    if not isinstance(result, AdaptSummary):
        return (
            f"The floor is the worst case over the models marked *. {_PREMISE} It also needs "
            "source rows that no model trained on, and models that align the domains in ways of "
            "their own: seeds of one method can share a mistake."
        )
    family = next(each for each in result.families if f"{each.name}-womp" == result.predictor)
    counted = {*family.worst_case_set, *family.witnesses}
    names = dict.fromkeys(model.family for model in result.models if model.name in counted)
    members = f"{len(counted)} members of {', '.join(names)}"
    return f"The floor is the worst case over {members}. {_PREMISE}"


def families(result: AdaptSummary) -> Tabled:
    checked = result.oracle_accuracy is not None
    rows = [
        [family.name, at_least(family.accuracy_floor), figure(family.accuracy_estimate)]
        + [figure(family.oracle_accuracy)] * checked
        + [family.protocol]
        for family in result.families
    ]
    return rows, ["family", "floor", "estimate", *["oracle"] * checked, "sees"]


def models(result: Evaluation) -> Tabled:
    """The table of all models. Those of a worst-case set have a star."""
    columns = {
        "source": "source_accuracy",
        "WOMP": "womp",
        "floor": "accuracy_floor",
        "estimate": "accuracy_estimate",
        "ATC": "atc",
        "vote": "agreement",
    } | ({} if result.oracle_accuracy is None else {"oracle": "oracle_accuracy"})
    rows = [
        [model.name + " *" * (model.kept and model.kind == "member")]
        + [(at_least if k == "floor" else figure)(getattr(model, f)) for k, f in columns.items()]
        for model in result.models
    ]
    return rows, ["model", *columns]
