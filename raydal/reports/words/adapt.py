"""The results of `adapt` and `assess` in words."""

import math
from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from raydal.reports.words import labels
from raydal.reports.words.answer import Answer, Names, Tone, sentence
from raydal.reports.words.numbers import Tabled, at_least, figure, percent, share
from raydal.runs.summaries import AdaptSummary, ClassFigures, Evaluation

_CONFIDENT, _MOST_CLASSES = 0.9, 10
_REASSURING_FROM = 0.7
SCORES = (
    "WOMP is the most error that a model can have, if one of the worst-case set does as well on "
    "the target as on the source. ATC and the vote are guesses of its accuracy: from its "
    "confidence, and from its agreement with the others."
)
_PREMISE = (
    "It holds if one of these errs no more on the target than on the source. Its 95% confidence "
    "covers sampling alone. No unlabelled rows can show that the labels' meaning has changed."
)


def answer(result: Evaluation, names: Names) -> Answer:
    if isinstance(result, AdaptSummary) and result.target_labels:
        return labels.answer(result, names)
    floor, estimate = result.accuracy_floor, result.accuracy_estimate
    done = (
        f"Predicted {result.target}."
        if isinstance(result, AdaptSummary)
        else f'The best model is "{result.predictor}".'
    )
    guess = (
        "Its accuracy is unknown."
        if estimate is None
        else f"Estimated accuracy: {percent(estimate)}"
    )
    if estimate is not None:
        span = result.estimate_range
        guess += ", and plausibly {} to {}.".format(*map(percent, span)) if span else "."
    least = f"at least {percent(floor or 0, math.floor)}"
    trust = {
        "supported": f"Supported: {least} are right, unless the labels' meaning has changed.",
        "doubtful": f"Doubtful: {least} should be right, but a check of that failed.",
        "unknown": f"Unknown: {least} should be right, but that could not be checked.",
    }[result.trust]
    if floor is None:
        trust = f"{result.trust.capitalize()}: do not rely on it. No minimum accuracy can be given."
    sure = result.trust == "supported" and (floor or 0) >= _REASSURING_FROM
    tone: Tone = (
        "bad" if floor is None or result.trust == "doubtful" else "good" if sure else "open"
    )
    if not isinstance(result, AdaptSummary):
        step = "Label 50 random target rows to measure it, or add a model of another kind.", ""
    elif sure:
        step = (
            "raydal sample can measure the accuracy. To predict these rows or new ones as CSV:",
            labels.predict(names, names.input(1, result.target)),
        )
    else:
        step = (
            "Label 50 target rows, which measures the accuracy and often raises it.",
            labels.sample(result, names, 50),
        )
    return Answer(f"{done} {guess}", trust, _why(result), *step, tone)


def _why(result: Evaluation) -> str:
    """The first finding that decides the trust."""
    if result.trust == "supported":
        return "Every check passed: " + result.trust_reason.partition("; ")[0] + "."
    return sentence(result.trust_reason.partition("; ")[0])


def against_unadapted(result: AdaptSummary) -> str:
    if (changed := result.changed_by_adapting) is None:
        return ""
    found = f"{share(changed)} of the predictions differ from those of one unadapted model."
    if result.oracle_accuracy is None or result.oracle_source_only_accuracy is None:
        return found
    before, after = result.oracle_source_only_accuracy, result.oracle_accuracy
    return f"{found} The true accuracy is {after:.1%}, against that model's {before:.1%}."


def checks(result: Evaluation) -> Tabled:
    outcomes = {True: "passed", False: "failed", None: "not run"}
    rows = [[check.name, outcomes[check.passed], check.finding] for check in result.checks]
    return rows, ["check", "result", "finding"]


def accuracies(result: Evaluation, predictions: pa.Table) -> Iterable[Sequence[str]]:
    status = {
        "supported": "and the checks of that passed",
        "doubtful": "but a check of that failed",
        "unknown": "but that could not be checked",
    }[result.trust]
    floor, adapted = result.accuracy_floor, result if isinstance(result, AdaptSummary) else None
    labelled = adapted and adapted.target_labels
    if adapted and labelled:
        yield "accuracy interval", *labels.interval(adapted)
    meaning = f"the least accuracy if one model does as well here as on the source, {status}"
    lacking = "the interval takes its place" if labelled else "no minimum can be given"
    yield "accuracy floor", at_least(floor), lacking if floor is None else meaning
    origin = "a guess: the models' confidence" + ", lowered for unfamiliar rows" * bool(adapted)
    if labelled:
        origin = "from your labels, steadied by the model's confidence on the other rows"
    yield "accuracy estimate", figure(result.accuracy_estimate), origin
    if adapted and (balanced := adapted.balanced_accuracy_estimate) is not None:
        true = adapted.oracle_balanced_accuracy
        checked = f"; truly {figure(true)}" * (true is not None)
        yield "balanced accuracy", figure(balanced), f"the classes' mean recall, estimated{checked}"
    confident = pc.mean(pc.greater(predictions["confidence"], _CONFIDENT)).as_py()
    yield "confident rows", share(confident), f"have a predicted probability above {_CONFIDENT}"
    if result.oracle_accuracy is not None:
        origin = "the target's own labels"
        if interval := result.oracle_interval:
            low, high = map(figure, interval)
            span = f"95% interval {low} to {high}, if they are a random sample"
            origin = f"{result.oracle_rows:,} labelled rows ({span})"
        yield "true accuracy", figure(result.oracle_accuracy), f"by {origin}, used only to check"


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
    return rows, ["class, estimated" + " (true)" * checked, *measures.values()]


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
    members = f"{len(counted)} models of {', '.join(names)}"
    return f"The floor is the worst case over {members}. {_PREMISE}"


def families(result: AdaptSummary) -> Tabled:
    checked = result.oracle_accuracy is not None
    rows = [
        [family.name, at_least(family.accuracy_floor), figure(family.accuracy_estimate)]
        + [figure(family.oracle_accuracy)] * checked
        + [family.protocol]
        for family in result.families
    ]
    return rows, ["family", "floor", "estimate", *["true accuracy"] * checked, "sees"]


def models(result: Evaluation) -> Tabled:
    """The table of all models. Those of a worst-case set have a star."""
    columns = {
        "source": "source_accuracy",
        "WOMP": "womp",
        "floor": "accuracy_floor",
        "estimate": "accuracy_estimate",
        "ATC": "atc",
        "vote": "agreement",
    } | ({} if result.oracle_accuracy is None else {"true": "oracle_accuracy"})
    rows = [
        [model.name + " *" * (model.kept and model.kind == "member")]
        + [(at_least if k == "floor" else figure)(getattr(model, f)) for k, f in columns.items()]
        for model in result.models
    ]
    return rows, ["model", *columns]
