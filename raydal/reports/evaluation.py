"""An evaluation in words and tables, for `adapt` and `assess`."""

import math
from collections.abc import Iterable, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from raydal.adaptation.summary import AdaptSummary, LabelsRecord
from raydal.assessment.summary import Comparison
from raydal.errors import listed
from raydal.evaluate.summary import Basis, ClassFigures, Sampled, Trust
from raydal.evaluate.trust import deciding
from raydal.reports.wording import (
    Answer,
    Names,
    Table,
    Tone,
    at_least,
    command,
    figure,
    metric_name,
    metric_value,
    percent,
    predict_command,
    sentence,
    share,
    span,
)

_CONFIDENT, _MOST_CLASSES = 0.9, 10
_REASSURING_FROM = 0.7
"""The lower end of a range from which an answer is shown as good."""
_WARNINGS_OF_CHECKS = {
    "overlap": ("no-overlap",),
    "categories": ("unseen-categories",),
    "class shares": ("class-shares",),
    "uniqueness": ("no-floor",),
    "diversity": ("no-floor",),
}
"""The warnings that only repeat the finding of a failed check."""
SETTLED_BY_LABELS = (
    *("collapsed", "no-alignment", "loose-alignment", "unfamiliar-target", "no-floor"),
    *("premise-refuted", "no-overlap", "class-shares", "floor-at-chance"),
)
"""The warnings about the floor and the estimate, which a measured interval replaces."""
SCORES = (
    "WOMP (worst case over maps) is an upper bound on a model's error rate on the target. It "
    "assumes that at least one of the reference models, marked * in the table, is as accurate on "
    "the target as on the source. The floor turns that bound into an accuracy. In the table, "
    '"source" is a model\'s accuracy on held-out source rows, ATC (average thresholded confidence) '
    'guesses its accuracy on the target from its confidence, and "vote" is how often it agrees '
    "with the reference models' vote."
)
FAMILIES = "A family is one training method. Each row gives the result of that family alone."
BASES: dict[Basis | None, str] = {
    "own-domains": (
        "The range is based on how far such estimates were off on your labelled domains, each held "
        "out in turn. It assumes that the target is similar to them, which only its labels can "
        "confirm."
    ),
    "public-images": (
        "The range spans how far off this estimate was on a few public sets of images. They are "
        "too few to say how often it holds, so confirm it with target labels."
    ),
    "public-shifts": (
        "On public data sets with a similar shift, such a range contained the true value 9 times "
        "in 10. Only target labels can confirm it for your data."
    ),
    None: "No range can be given without target labels, and the true accuracy may be far lower.",
}
TRUSTS: dict[Trust, str] = {
    "supported": "Supported by raydal's checks.",
    "doubtful": "Doubtful: a check failed.",
    "unknown": "Unknown: the checks were inconclusive.",
}
_PREMISE = (
    "It assumes that at least one of these models is as accurate on the target as on the source. "
    "It allows for sampling error, at 95% confidence. But if the same feature values now go with "
    "other labels (concept drift), the assumption fails and no check can notice."
)


def answer(result: Comparison, names: Names) -> Answer:
    if isinstance(result, AdaptSummary) and result.accuracy_interval:
        return _measured_answer(result, names)
    done = (
        f"Predicted a label for each row of {targets(result)}."
        if isinstance(result, AdaptSummary)
        else f'The best model is "{result.predictor}".'
    )
    low = result.estimate_range[0] if result.basis and result.estimate_range else 0
    sure = result.trust == "supported" and low >= _REASSURING_FROM
    tone: Tone = "bad" if result.trust == "doubtful" else "good" if sure else "open"
    basis = (
        "Do not rely on the predictions."
        if result.accuracy_estimate is None
        else BASES[result.basis]
    )
    trust = f"{TRUSTS[result.trust]} {basis}"
    if not isinstance(result, AdaptSummary):
        step = (
            (
                "Label 50 random target rows to measure its accuracy, or add a model of another "
                "kind."
            ),
            "",
        )
    elif sure:
        step = supported_step(result, names, metric_name(result))
    else:
        step = (
            "Label 50 random target rows. That measures the accuracy, and often improves it. To "
            "draw them:",
            sample_command(result, names, 50),
        )
    why, covers = reason(result)
    return Answer(f"{done} {_expectation(result)}", trust, why, *step, tone, covers)


def predict_step(result: Comparison, names: Names) -> tuple[str, str]:
    """How to get predictions, and the command. One table would bring its labelled rows along."""
    if _is_one_table(result):
        return "To predict new rows:", predict_command(names)
    return "To predict these rows or new ones:", predict_command(
        names, names.input(1, result.target)
    )


def supported_step(result: Comparison, names: Names, measured: str) -> tuple[str, str]:
    """What to do after a supported result. `measured` names the figure that labels would give."""
    predict, line = predict_step(result, names)
    return f"To measure the {measured}, label the rows that raydal sample draws. {predict}", line


def _is_one_table(result: Comparison) -> bool:
    """Whether the source and the target are domains of the same table."""
    return bool(result.domains) and result.source == result.target


def targets(result: Comparison) -> str:
    """The target's name, or if it is a part of the source's table or many, its domains'."""
    names = [each.name for each in result.domains if each.target]
    if not names or names == [result.target]:
        return result.target
    return f"{listed(names, 3)} in {result.target}"


def title(result: Comparison) -> str:
    """The page's title. One table may hold both the source and the target."""
    if _is_one_table(result):
        return targets(result)
    return f"{result.source} → {result.target}"


def reason(result: Comparison) -> tuple[str, tuple[str, ...]]:
    """The finding that best explains the trust, and the warnings that only repeat it."""
    if not (decisive := deciding(result.checks, result.trust)):
        return sentence(result.trust_reason), ()
    # Any other check says more of these data than that of the track record does.
    first = min(decisive, key=lambda check: check.name == "track record")
    if result.trust == "supported" and result.basis == "own-domains":
        return sentence(decisive[-1].finding), ()
    if first.name == "reach":
        backtest = [check for check in decisive if check.name == "own domains"]
        return " ".join(sentence(check.finding) for check in (*backtest, first)), ("further-out",)
    if result.trust == "supported":
        return (
            "Every check passed. But no check can notice if the same feature values now go with "
            "other labels (concept drift)."
        ), ()
    if result.trust == "doubtful":
        return sentence(first.finding), _WARNINGS_OF_CHECKS.get(first.name, ())
    if first.name == "track record":
        return f"The other checks passed, but {first.finding}.", ()
    return sentence(first.finding), ()


def _predates_track_record(result: Comparison) -> bool:
    return all(check.name not in ("track record", "own domains") for check in result.checks)


def _expectation(result: Comparison) -> str:
    """The estimate and its range, beside what guessing would get."""
    if result.accuracy_estimate is None:
        return "The accuracy is unknown."
    if result.metric != "accuracy":
        return f"Estimated {metric_name(result)}: {estimate_and_range(result)}."
    estimate = percent(result.accuracy_estimate)
    found = (
        f"Going by their own confidence, the models expect to be right on {estimate} of the rows."
    )
    if result.basis and result.estimate_range:
        kind = "rough" if result.basis == "public-images" else "90%"
        ends = span(*result.estimate_range)
        found = f"Estimated accuracy: {estimate}, with a {kind} range of {ends}."
    commonest = max(result.by_class, key=lambda each: each.share or 0, default=None)
    if commonest and commonest.share:
        found += (
            f' Going by the predicted probabilities, always answering "{commonest.label}" '
            f"would get {percent(commonest.share)}"
            f"{_if_within(result, commonest.share, result.estimate_range)}."
        )
    return found


def _if_within(result: Comparison, constant: float | None, ends: Sequence[float] | None) -> str:
    """A remark on a constant prediction's score, if that lies within the model's range."""
    if result.basis and ends and constant is not None and ends[0] <= constant <= ends[1]:
        return ". That is inside the range, so the model may be no better"
    return ""


def estimate_and_range(result: Comparison) -> str:
    """The chosen metric's estimate, with any range, beside what a constant prediction would get."""
    value = partial(metric_value, result.metric)
    found = value(result.metric_estimate)
    if result.basis and result.metric_range:
        low, high = map(value, result.metric_range)
        kinds = {"labels": "a 95% interval", "public-images": "a rough range"}
        kind = kinds.get(result.basis, "a 90% range")
        found += f", with {kind} of {low} to {high}"
    remark = _if_within(result, result.metric_baseline, result.metric_range)
    constant = f"{value(result.metric_baseline)}{remark}"
    if result.metric in ("auc", "r2") or result.basis == "labels":
        return f"{found}; a constant prediction would get {constant}"
    return f"{found}. A rough guess of what a constant prediction would get is {constant}"


def decisions(result: Comparison) -> str:
    if result.threshold is None:
        return ""
    return (
        f'A row is predicted as "{result.positive}" if its score is {result.threshold:.4g} or '
        "higher."
    )


def against_unadapted(result: AdaptSummary) -> str:
    if (changed := result.changed_by_adapting) is None:
        return ""
    found = (
        f"{share(changed)} of the predictions differ from those of the baseline, a plain model "
        "that is trained on the source."
    )
    if result.threshold is not None and result.metric != "accuracy":
        found += " The threshold changes predictions too, and can lower the accuracy."
    if result.oracle_accuracy is None or result.oracle_source_only_accuracy is None:
        return found
    before, after = result.oracle_source_only_accuracy, result.oracle_accuracy
    found += f" The true accuracy is {after:.1%}, and the baseline's is {before:.1%}."
    if commonest := max((each.oracle_share or 0 for each in result.by_class), default=0):
        found += f" Always predicting the commonest class gets {commonest:.1%}."
    return found


def checks(result: Comparison) -> Table:
    outcomes = {True: "passed", False: "failed", None: "inconclusive"}
    rows = [[check.name, outcomes[check.passed], check.finding] for check in result.checks]
    return Table(rows, ["check", "result", "finding"])


def accuracies(result: Comparison, predictions: pa.Table) -> Iterable[Sequence[str]]:
    status = {
        "supported": "Such bounds nearly always held on public data sets like this",
        "doubtful": "A check of that assumption failed",
        "unknown": "That assumption could not be checked",
    }[result.trust]
    if result.trust == "supported" and _predates_track_record(result):
        status = "The checks of that assumption passed"
    floor, adapted = result.accuracy_floor, result if isinstance(result, AdaptSummary) else None
    labelled = adapted and adapted.accuracy_interval
    if adapted and labelled:
        yield "accuracy interval", *_interval(adapted)
    origin = {
        "labels": "from your labels, combined with the model's confidence on the other rows",
        "public-images": (
            "from how well the networks agree, by a line that was fitted to a few public image sets"
        ),
        "public-shifts": (
            "the models' confidence, corrected by how far off it was on public data sets"
        ),
        "own-domains": (
            "the models' confidence, corrected by how far off it was on your held-out domains"
        ),
        None: "a guess: the models' own confidence",
    }[result.basis]
    yield "accuracy estimate", figure(result.accuracy_estimate), origin
    meaning = (
        "a lower bound, if at least one of the models is as accurate on the target as on the "
        f"source. {status}"
    )
    if result.basis == "own-domains":
        meaning = (
            "a pessimistic bound, from how much raydal's models disagree. It is never set above "
            "the low end of the range"
        )
    lacking = "not needed, since the accuracy was measured" if labelled else "no bound can be given"
    yield "accuracy floor", at_least(floor), lacking if floor is None else meaning
    if adapted and (balanced := adapted.balanced_accuracy_estimate) is not None:
        true = adapted.oracle_balanced_accuracy
        checked = f"; the true value is {figure(true)}" if true is not None else ""
        yield (
            "balanced accuracy",
            figure(balanced),
            f"estimated mean recall of the classes{checked}",
        )
    if result.metric not in ("accuracy", "balanced-accuracy"):
        checked = (
            ""
            if result.oracle_metric is None
            else f"; the true value is {figure(result.oracle_metric)}"
        )
        yield (
            result.metric,
            figure(result.metric_estimate),
            f"estimate of the metric that you chose{checked}",
        )
    confident = pc.mean(pc.greater(predictions["confidence"], _CONFIDENT)).as_py()
    yield "confident rows", share(confident), f"have a predicted probability above {_CONFIDENT}"
    if result.oracle_accuracy is not None:
        origin = "the target's own labels"
        if interval := result.oracle_interval:
            low, high = map(figure, interval)
            span = f"95% interval {low} to {high}, if they are a random sample"
            origin = f"{result.oracle_rows:,} labelled rows ({span})"
        yield (
            "true accuracy",
            figure(result.oracle_accuracy),
            f"from {origin}, which were not used in training",
        )


def by_class(result: AdaptSummary, most: int | None = _MOST_CLASSES) -> Table:
    """The estimates, with any oracle's figures in brackets. Of many classes, the commonest."""
    measures = {"share": "share", "recall": "recall", "precision": "precision", "auc": "AUC"}
    checked = result.oracle_accuracy is not None

    def cell(each: ClassFigures, name: str) -> str:
        return figure(getattr(each, name)) + (
            f" ({figure(getattr(each, f'oracle_{name}'))})" if checked else ""
        )

    shown = sorted(result.by_class, key=lambda each: -(each.share or 0))[:most]
    rows = [[str(each.label), *(cell(each, name) for name in measures)] for each in shown]
    return Table(rows, ["class, estimated" + (" (true)" if checked else ""), *measures.values()])


def proviso(result: Comparison) -> str:
    """What the floor rests on, if there is one."""
    if result.accuracy_floor is None:
        return ""
    if not isinstance(result, AdaptSummary):
        return (
            "The accuracy floor is a worst case over the reference models, which are marked *. "
            f"{_PREMISE} It also needs source rows that no model was trained on, and models that "
            "are really different: seeds of one method can share a mistake."
        )
    own = next(model.family for model in result.models if model.name == result.predictor)
    family = next(each for each in result.families if each.name == own)
    counted = {*family.worst_case_set, *family.witnesses}
    names = dict.fromkeys(model.family for model in result.models if model.name in counted)
    members = f"{len(counted)} reference models ({', '.join(names)})"
    outside = ""
    if result.shift and not _predates_track_record(result):
        outside = ", with rows unlike the source's counted as wrong"
    return f"The accuracy floor is a worst case over {members}{outside}. {_PREMISE}"


def predictor(result: Comparison) -> str:
    return f'The predictions come from the model "{result.predictor}".'


def families(result: AdaptSummary) -> Table:
    checked = result.oracle_accuracy is not None
    rows = [
        [family.name, at_least(family.accuracy_floor), figure(family.accuracy_estimate)]
        + ([figure(family.oracle_accuracy)] if checked else [])
        + [family.protocol]
        for family in result.families
    ]
    return Table(
        rows,
        ["family", "floor", "estimate", *(["true accuracy"] if checked else []), "description"],
    )


def models(result: Comparison) -> Table:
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
        [model.name + (" *" if model.kept and model.kind == "member" else "")]
        + [(at_least if k == "floor" else figure)(getattr(model, f)) for k, f in columns.items()]
        for model in result.models
    ]
    return Table(rows, ["model", *columns])


_SAMPLED: dict[Sampled, str] = {
    "drawn": "that raydal sample drew",
    "assumed": "assumed to be a random sample",
    "not-random": "that are not a random sample, so it is not valid",
}
_CANDIDATES = {
    "unchanged": "the model as it was",
    "shares": "a correction of the class shares",
    "offset": "a constant correction",
    "slope": "a correction of offset and slope",
    "members": "new weights for the models",
    "linear": "a linear correction by the columns",
    "forest": "a random forest trained on the labelled rows",
}


def _interval(result: AdaptSummary) -> tuple[str, str]:
    """Its ends, and what it rests on."""
    assert result.accuracy_interval and result.target_labels
    labels = result.target_labels
    basis = f"at 95% confidence, from {labels.counted:,} labelled rows {_SAMPLED[labels.sampling]}"
    return span(*result.accuracy_interval), basis


def sample_command(result: AdaptSummary, names: Names, rows: int) -> str:
    out = (
        "to_label.csv" if not result.target_labels else f"to_label_{result.target_labels.rows}.csv"
    )
    return command("sample", names.run, names.input(1, result.target), "--rows", rows, "--out", out)


def _measured_answer(result: AdaptSummary, names: Names) -> Answer:
    assert result.accuracy_interval and result.target_labels
    (low, high), labels = result.accuracy_interval, result.target_labels
    estimate = percent(result.accuracy_estimate or 0)
    done = (
        f"Predicted a label for each row of {targets(result)}, learning from your "
        f"{labels.rows - labels.unused:,} labels. Accuracy: about {estimate}."
    )
    if result.metric != "accuracy":
        done += f" {sentence(f'{metric_name(result)}: {estimate_and_range(result)}')}"
    if labels.sampling == "not-random":
        why = (
            "Your labelled rows are not a random sample of the target, so they cannot measure the "
            "accuracy."
        )
        draw = (
            "Label a random sample of the target. To draw it:",
            sample_command(result, names, 50),
        )
        return Answer(done, "Unknown: do not rely on that figure.", why, *draw, "bad")
    rows = (
        "rows that are not copies of source rows"
        if result.source_copies
        else "rows that you did not label"
    )
    trust = f"Measured: the accuracy on the {rows} is {span(low, high)}, at 95% confidence."
    predict, line = predict_step(result, names)
    step = f"Four times as many labels would halve the width of that interval. {predict}"
    tone: Tone = "good" if low >= _REASSURING_FROM else "open"
    return Answer(
        done,
        trust,
        how_measured(labels),
        step,
        line,
        tone,
        SETTLED_BY_LABELS,
    )


def how_measured(labels: LabelsRecord) -> str:
    chosen = (
        "were drawn at random"
        if labels.sampling == "drawn"
        else "are assumed to be a random sample"
    )
    return (
        f"{labels.counted:,} labelled rows {chosen}, and each was scored by models that had not "
        "seen it."
    )


def learnt(result: AdaptSummary) -> str:
    if not (labels := result.target_labels) or labels.right_before is None:
        return ""
    return (
        f"Of your {labels.counted:,} labelled rows, raydal got {labels.right_before:,} right "
        f"before it learnt from them and {labels.right_after:,} after, by cross-validation; always "
        f"predicting the commonest class gets {labels.commonest:,}. A difference of up to "
        f"{math.isqrt(labels.counted):,} rows could be due to chance. The saved predictions for "
        "these rows are the model's, not your labels."
    )


def blend(result: AdaptSummary) -> str:
    if not (labels := result.target_labels) or not labels.weights:
        return ""
    parts = sorted(labels.weights.items(), key=lambda each: -each[1])
    weights = ", ".join(f"{weight:.0%} {_CANDIDATES[name]}" for name, weight in parts)
    struck = (
        f" Your labels show that {listed(labels.struck_out)} make too many errors to count for the "
        "floor."
    )
    return (
        "After learning from your labels, it is a blend of: "
        f"{weights}.{struck if labels.struck_out else ''}"
    )
