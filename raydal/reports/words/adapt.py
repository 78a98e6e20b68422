"""The results of `adapt` and `assess` in words."""

from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from raydal.reports.words import labels
from raydal.reports.words.numbers import Tabled, at_least, figure, share
from raydal.runs.summaries import AdaptSummary, ClassFigures, Evaluation

_CONFIDENT, _MOST_CLASSES = 0.9, 10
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
        "supported": "supported by the checks of its premise",
        "doubtful": "doubtful: a check of its premise failed",
        "unknown": "unchecked: its premise could not be tested",
    }[result.trust]
    floor, adapted = result.accuracy_floor, result if isinstance(result, AdaptSummary) else None
    if adapted and adapted.target_labels:
        yield "accuracy interval", *labels.interval(adapted)
    yield "accuracy floor", at_least(floor), "none can be given" if floor is None else status
    span = "from {} to {}; ".format(*map(figure, r)) if (r := result.estimate_range) else ""
    origin = (
        "from the labels" if adapted and adapted.target_labels else f"{span}a guess, not a bound"
    )
    yield "accuracy estimate", figure(result.accuracy_estimate), origin
    if adapted and (balanced := adapted.balanced_accuracy_estimate) is not None:
        true = adapted.oracle_balanced_accuracy
        checked = f"; oracle {figure(true)}" * (true is not None)
        yield "balanced accuracy", figure(balanced), f"the classes' mean recall, estimated{checked}"
    confident = pc.mean(pc.greater(predictions["confidence"], _CONFIDENT)).as_py()
    yield "confident rows", share(confident), f"have a confidence above {_CONFIDENT}"
    if result.oracle_accuracy is not None:
        origin = "the target's labels"
        if interval := result.oracle_interval:
            low, high = map(figure, interval)
            span = f"95% interval {low} to {high}, if they are a random sample"
            origin = f"{result.oracle_rows:,} labelled rows ({span})"
        meaning = f"from {origin}, which steered nothing; ECE {figure(result.oracle_ece)}"
        yield "oracle accuracy", figure(result.oracle_accuracy), meaning
    if isinstance(result, AdaptSummary) and result.oracle_source_only_accuracy is not None:
        yield (
            "oracle, source only",
            figure(result.oracle_source_only_accuracy),
            "with no adaptation",
        )


def by_class(result: AdaptSummary, most: int | None = _MOST_CLASSES) -> Tabled:
    """The estimates, with any oracle's figures in brackets. Of many classes, the commonest."""
    measures = {"share": "share", "recall": "recall", "precision": "precision", "auc": "AUC"}
    checked = result.oracle_accuracy is not None

    def cell(each: ClassFigures, name: str) -> str:
        return (
            figure(getattr(each, name)) + f" ({figure(getattr(each, f'oracle_{name}'))})" * checked
        )

    shown = sorted(result.by_class, key=lambda each: -(each.share or 0))[:most]
    rows = [[str(each.label), *(cell(each, name) for name in measures)] for each in shown]
    return rows, ["class, estimated" + " (oracle)" * checked, *measures.values()]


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
    own = next(model.family for model in result.models if model.name == result.predictor)
    family = next(each for each in result.families if each.name == own)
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
