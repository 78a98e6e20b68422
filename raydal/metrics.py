"""The metrics by which a model is judged, and the decisions that suit each of them."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat

from raydal.data.labels import label_key
from raydal.errors import InputError, listed, no_such
from raydal.records import Label
from raydal.scored import Residuals, Scored
from raydal.settings import Settings

RAREST_PRIOR = 0.02
"""No class is weighted as rarer than this fraction of its usual prior, so that it can still be
predicted."""
_USUAL_POSITIVES = ("1", "true", "yes", "y", "positive", "pos")


@dataclass(frozen=True)
class Goal:
    """A metric with its parameters, for the classes of one job."""

    name: str = "accuracy"
    positive: int | None = None
    """The number of the positive class. Without one, a metric is the mean over the classes."""
    threshold: float | None = None
    costs: tuple[float, float] = (1.0, 1.0)
    """Of a false positive, and of a false negative."""

    def __call__(self, scored: Scored) -> float:
        """The metric's value, or NaN where it is undefined, as the AUC is for one class."""
        return float(METRICS[self.name].score(scored, self))

    @property
    def sign(self) -> int:
        """1 if higher is better, and −1 for a loss."""
        return -1 if METRICS[self.name].is_loss else 1

    def clipped(self, values: Sequence[float]) -> list[float]:
        """The values within those that the metric can have."""
        return list(
            np.clip(values, METRICS[self.name].least, 1 if self.sign > 0 else math.inf).tolist()
        )

    def scaled(self, value: float) -> float:
        """A value on the scale on which misses add up. Errors in numbers miss by factors."""
        if not self.of_numbers:
            return value
        return -self.sign * math.log(max(value if self.sign < 0 else 1 - value, 1e-100))

    def unscaled(self, scaled: float) -> float:
        if not self.of_numbers:
            return scaled
        loss = math.exp(min(-self.sign * scaled, 300))
        return loss if self.sign < 0 else 1 - loss

    @property
    def of_numbers(self) -> bool:
        return self.name in _OF_NUMBERS

    @property
    def reported(self) -> list["Goal"]:
        """The metrics that a run estimates. The first is the task's own: accuracy or MAE."""
        return (
            [*map(Goal, _OF_NUMBERS)]
            if self.of_numbers
            else [*{g.name: g for g in (ACCURACY, self)}.values()]
        )

    @property
    def changes_decisions(self) -> bool:
        return self.threshold is not None or METRICS[self.name].class_weights is not None

    def class_weights(self, probabilities: np.ndarray) -> np.ndarray | None:
        """The weights under which the likeliest class is the best decision, if it needs any."""
        if self.threshold is not None:
            return _at_threshold(self.threshold, probabilities, self)
        weigh = METRICS[self.name].class_weights
        return weigh(probabilities, self) if weigh else None

    def baseline(self, scored: Scored) -> float:
        """The best value that a constant prediction would get on these rows."""
        return self.sign * max(self.sign * self(each) for each in scored.constants(self.positive))


ACCURACY = Goal()


class Metric(NamedTuple):
    score: Callable[[Scored, Goal], float]
    class_weights: Callable[[np.ndarray, Goal], np.ndarray | None] | None = None
    """From (rows, classes) probabilities to the (classes,) weights that suit the metric."""
    is_loss: bool = False
    """Whether lower is better, and there is no upper limit."""
    least: float = 0.0


def _mean(values: Sequence[float] | np.ndarray) -> float:
    known = np.asarray(values)[~np.isnan(values)]
    return float(known.mean()) if len(known) else math.nan


def _of_classes(
    measure: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> Callable[[Scored, Goal], float]:
    """The metric of a function of precision and recall. As in scikit-learn, 0 / 0 is 0.

    But rows without the positive class say nothing of how well it is found.
    """

    def score(scored: Scored, goal: Goal) -> float:
        _, recall, precision, _ = scored.confusion()
        values = measure(np.nan_to_num(precision), np.nan_to_num(recall))
        if goal.positive is not None:
            return math.nan if np.isnan(recall[goal.positive]) else float(values[goal.positive])
        return _mean(values[~(np.isnan(recall) & np.isnan(precision))])

    return score


def _auc(scored: Scored, goal: Goal) -> float:
    numbers = range(scored.probabilities.shape[1]) if goal.positive is None else [goal.positive]
    return _mean([scored.auc(number) for number in numbers])


def _log_loss(scored: Scored, goal: Goal) -> float:
    least = np.finfo(scored.probabilities.dtype).eps
    logs = np.log(
        np.pad(scored.probabilities, ((0, 0), (0, 1))).clip(least, 1 - least), dtype=float
    )
    return float(-(scored.truth * logs).sum() / scored.truth.sum())


def _cost(scored: Scored, goal: Goal) -> float:
    called, positive = scored.decisions == goal.positive, scored.truth[:, goal.positive]
    mistakes = (scored.truth.sum(1) - positive)[called].sum(), positive[~called].sum()
    return float(np.dot(goal.costs, mistakes) / scored.truth.sum())


def _at_threshold(threshold: float, probabilities: np.ndarray, goal: Goal) -> np.ndarray:
    threshold = min(max(threshold, 1e-6), 1 - 1e-6)
    return np.where(np.arange(probabilities.shape[1]) == goal.positive, 1 - threshold, threshold)


def _inverse_priors(probabilities: np.ndarray, goal: Goal) -> np.ndarray:
    priors = probabilities.mean(0)
    return np.asarray(1 / priors.clip(min=RAREST_PRIOR / len(priors)))


def _best_for_f1(probabilities: np.ndarray, goal: Goal) -> np.ndarray | None:
    """The best threshold is half of the best expected F1 (Lipton et al. 2014)."""
    if goal.positive is None:
        return None
    p = np.sort(probabilities[:, goal.positive])[::-1].astype(float)
    best = (2 * p.cumsum() / (p.sum() + np.arange(1, len(p) + 1))).max()
    return _at_threshold(best / 2, probabilities, goal)


def _cheapest(probabilities: np.ndarray, goal: Goal) -> np.ndarray:
    return _at_threshold(goal.costs[0] / sum(goal.costs), probabilities, goal)


def _mean_error(scored: Scored, power: int) -> float:
    assert isinstance(scored, Residuals)
    return scored.mean_error(power)


def _r2(scored: Scored, goal: Goal) -> float:
    variance = _mean_error(scored.constants(None)[1], 2)
    return 1 - _mean_error(scored, 2) / variance if variance else math.nan


_OF_NUMBERS = ("mae", "rmse", "r2")
METRICS = {
    "accuracy": Metric(lambda scored, _: scored.confusion().accuracy),
    "balanced-accuracy": Metric(
        lambda scored, _: _mean(scored.confusion().recall), _inverse_priors
    ),
    "auc": Metric(_auc),
    "f1": Metric(_of_classes(lambda p, r: 2 * p * r / (p + r).clip(min=1e-300)), _best_for_f1),
    "precision": Metric(_of_classes(lambda precision, _: precision)),
    "recall": Metric(_of_classes(lambda _, recall: recall)),
    "log-loss": Metric(_log_loss, is_loss=True),
    "cost": Metric(_cost, _cheapest, is_loss=True),
    "mae": Metric(lambda scored, _: _mean_error(scored, 1), is_loss=True),
    "rmse": Metric(lambda scored, _: math.sqrt(_mean_error(scored, 2)), is_loss=True),
    "r2": Metric(_r2, least=-math.inf),
}
"""The choices of `--metric`. A new entry needs no other change."""


def _known_metric(name: str) -> str:
    if (usual := re.sub(r"[\s_]", "-", name.strip().lower()).removeprefix("roc-")) not in METRICS:
        raise ValueError(f"it should be one of {listed([*METRICS], len(METRICS))}")
    return usual


def _costs(given: object) -> object:
    """Read "fp=1,fn=5" or a mapping with those keys."""
    if isinstance(given, str):
        pairs = re.findall(r"(f[pn])\s*[=:]\s*([^\s,;]+)", given.lower())
        given = dict(pairs) if len(pairs) == len(re.split(r"[,;]", given)) else {}
    if isinstance(given, dict):
        if given.keys() != {"fp", "fn"}:
            raise ValueError(
                "write the costs of a false positive and a false negative as fp=1,fn=5"
            )
        return given["fp"], given["fn"]
    return given


class MetricSettings(Settings):
    """The settings of a job that judges a model."""

    metric: Annotated[str, AfterValidator(_known_metric)] = "accuracy"
    """What the predictions are judged by. For numbers the default is `mae`."""
    coverage: Annotated[float, Field(ge=0.5, lt=1)] | None = None
    """The share of the rows whose interval or set is to hold their label. Unset, 0.9 for numbers,
    and classes get no sets."""
    positive: Annotated[
        str | None, BeforeValidator(lambda label: None if label is None else str(label).strip())
    ] = None
    """The positive class. Unset and of two classes, one such as 1 or yes, or else the rarer."""
    threshold: float | None = None
    """The probability or score from which a row is labelled positive."""
    cost: Annotated[tuple[NonNegativeFloat, NonNegativeFloat] | None, BeforeValidator(_costs)] = (
        None
    )
    """The costs of a false positive and of a false negative, for the metric `cost`."""

    def goal(self, classes: Sequence[Label], counts: np.ndarray) -> Goal:
        """The metric for these `classes`, of which the source has so many rows each.

        Without classes, the labels are numbers.
        """
        if not classes:
            if self.metric not in ("accuracy", *_OF_NUMBERS) or (self.positive, self.threshold) != (
                None,
                None,
            ):
                raise InputError(
                    "the labels are numbers, whose metrics are mae, rmse and r2, with no positive "
                    "class or threshold. For classes, pass --task classification"
                )
            return Goal(self.metric if self.metric in _OF_NUMBERS else "mae")
        if self.metric in _OF_NUMBERS:
            raise InputError(
                f"the metric {self.metric} is for numbers, and the labels are classes: pass --task "
                "regression"
            )
        keys, positive = [label_key(each) for each in classes], None
        if self.positive is not None:
            if label_key(self.positive) not in keys:
                raise no_such("--positive: there is no class", self.positive, map(str, classes))
            positive = keys.index(label_key(self.positive))
        elif len(classes) == 2:
            usual = [n for n, each in enumerate(classes) if str(each).lower() in _USUAL_POSITIVES]
            positive = usual[0] if len(usual) == 1 else int(counts.argmin())
        if (self.metric == "cost") != (self.cost is not None) or self.cost == (0, 0):
            raise InputError("--metric cost needs the cost of each mistake, as --cost fp=1,fn=5")
        if self.cost and positive is None:
            raise InputError("with more than two classes, --cost needs the --positive one")
        if self.threshold is not None and len(classes) > 2:
            raise InputError(
                f"--threshold decides between two classes, and there are {len(classes)}"
            )
        return Goal(self.metric, positive, self.threshold, self.cost or (1.0, 1.0))
