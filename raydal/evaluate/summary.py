"""The fields of `summary.json` that `adapt` and `assess` share."""

import math
from typing import Literal

import pydantic

from raydal.records import Figure, Label, Record
from raydal.track_record import NumberSignals, Signals

CALIBRATION_BINS = 10
"""The number of each model's rows in `calibration.parquet`."""
Trust = Literal["supported", "doubtful", "unknown"]
Basis = Literal["labels", "own-domains", "public-shifts", "public-images"]
Sampled = Literal["drawn", "assumed", "not-random"]
Fault = Literal["uninformative", "collapsed", "misaligned"]
NoFloorCause = Literal[
    Fault, "few-members", "one-method", "poor-map", "unrelated-columns", "refuted"
]


class FamilyRecord(Record):
    """A family's result. Its figures are those of its WOMP-trained model."""

    name: str
    """The family's name."""
    protocol: str
    """What its members see of the rows."""
    accuracy_floor: Figure
    """The floor on the model's accuracy."""
    accuracy_estimate: Figure
    """The estimate of the model's accuracy."""
    oracle_accuracy: Figure
    """The model's true accuracy."""
    worst_case_set: list[str]
    """The kept members, which `womp` is the worst case over."""
    witnesses: list[str]
    """Valid members outside that set. The floor is the worst case over both."""
    no_floor: NoFloorCause | None = None
    """Why the members' agreement gives no floor: most are `uninformative`, `collapsed` or
    `misaligned`; `few-members`; `one-method`; `poor-map`; `unrelated-columns`; or target labels
    have `refuted` them all."""


class ModelRecord(Record):
    """The figures of one member, or of a model that was made from the members."""

    # A stored run keeps every score that it has, also one that is no longer computed.
    model_config = pydantic.ConfigDict(extra="allow")

    name: str
    """The model's name."""
    family: str
    """The family that it comes from."""
    kind: Literal["member", "womp-trained", "refined"]
    """`refined` is the predictor after target labels or the metric. A WOMP-trained model reads only
    the target, so it has no figure that needs the source."""
    kept: bool
    """Whether a member is in the worst-case set."""
    divergence: Figure = None
    """log 2 minus the test loss of a fresh discriminator between the domains' latents. About 0 if
    they are alike, at most 0.69, and sometimes negative."""
    score_divergence: Figure = None
    """The divergence between their class scores: the part of the misalignment that reaches the
    labels. For a classical member, small trees give both figures from its scores."""
    source_accuracy: Figure = None
    """The accuracy on held-out source rows. A matched family's members share the figure of all
    their folds, under the target's class priors if those were estimated."""
    source_error: Figure = None
    """For numbers: the mean absolute error on those rows."""
    womp: Figure = None
    """The worst case over the kept members of source error plus disagreement, with no sampling
    term."""
    accuracy_floor: Figure = None
    """The floor on its accuracy."""
    accuracy_estimate: Figure = None
    """The estimate of its accuracy."""
    entropy: Figure = None
    """The mean entropy of the probabilities on the target, in nats."""
    infomax: Figure = None
    """The entropy of the mean probabilities, less the mean entropy."""
    agreement: Figure = None
    """The share of rows on which it agrees with the kept members' vote (EnsV)."""
    atc: Figure = None
    """The share of the target above the confidence that reproduces the source error: an estimate of
    accuracy."""
    oracle_accuracy: Figure = None
    """The accuracy on the labelled target rows that the members saw. A label that the source lacks
    counts as an error."""
    oracle_ece: Figure = None
    """The expected calibration error on those rows, in ten equal bins."""


class Check(Record):
    """A test that could refute the floor's premise."""

    name: Literal[
        "overlap",
        "track record",
        "leakage",
        "uniqueness",
        "categories",
        "class shares",
        "diversity",
        "labels",
        "reach",
        "own domains",
        "families",
    ]
    passed: bool | None
    """Null if it could not be run."""
    finding: str
    """What the check found, in words."""


class ClassFigures(Record):
    """One class against the rest. All but the `oracle_` figures are estimates."""

    label: Label
    """The class."""
    share: Figure = None
    """The share of the target's rows that belong to the class."""
    recall: Figure = None
    """The share of those rows for which it is predicted."""
    precision: Figure = None
    """The share of its predictions that are right."""
    auc: Figure = None
    """The area under its ROC curve."""
    oracle_share: Figure = None
    """The true share."""
    oracle_recall: Figure = None
    """The true recall."""
    oracle_precision: Figure = None
    """The true precision."""
    oracle_auc: Figure = None
    """The true AUC."""


class DomainRecord(Record):
    """One site or period. Its figures are in the run's metric."""

    name: str
    """The name of the site or period."""
    rows: int
    """The number of its rows."""
    labelled: int = 0
    """How many of its rows have a label that the run may use."""
    target: bool = False
    """Whether its rows are predicted."""
    measured: Figure = None
    """What a model reached on it that had not learnt from it. Null for a target, and for a domain
    that could not be held out."""
    estimate: Figure = None
    """What to expect of a target. For a labelled domain, what would have been said without its
    labels."""
    low: Figure = None
    """The lower end of the estimate's 90% range."""
    high: Figure = None
    """The upper end of that range."""
    alert: bool = False
    """Whether it is probably worse than the usual domain, or than recent periods, by an amount that
    matters."""
    further_out: bool = False
    """Whether it lies further from its training rows than any other held-out domain did. Its range
    is then wider."""
    blend: dict[str, float] = {}
    """The weight of each candidate that predicts it, which its own labels had no part in."""
    womp: Figure = None
    """The first paper's bound on the error."""
    error: Figure = None
    """A held-out domain's share of wrong labels, or its mean absolute error."""
    coverage: Figure = None
    """The share of them that intervals or sets held which were calibrated on the other domains."""
    residuals: list[float] = []
    """For numbers: the 5, 25, 50, 75 and 95% quantiles of its labels less their predictions."""
    premise_held: bool | None = None
    """Whether some member erred no more on it than on held-out rows of its own training domains."""
    moved_columns: list[str] = []
    """For an alert of `assess`: the columns that moved and go with the score, the likeliest cause
    first."""
    oracle_measured: Figure = None
    """The metric by a target's own labels."""

    @property
    def holds(self) -> bool | None:
        """Whether the range holds the measured value, if there are both."""
        if self.measured is None or self.low is None or self.high is None:
            return None
        return self.low <= self.measured <= self.high


class MetricFigures(Record):
    """One metric of a regression."""

    estimate: Figure
    """The value to expect on the target."""
    range: tuple[float, float] | None
    """The estimate's range, on the run's `basis`."""
    baseline: Figure
    """What the best constant prediction would get, if the labels vary as the model expects."""
    oracle_value: Figure = None
    """The true value."""
    oracle_baseline: Figure = None
    """What the best constant prediction really gets."""


def with_coherent_constant(metrics: dict[str, MetricFigures]) -> dict[str, MetricFigures]:
    """A regression's metrics, in which the constant's RMSE is the one that RMSE and R² imply.

    Each estimate is corrected by its own past misses. A constant's RMSE that is left as the model
    expects it could then say that the model loses to it, while R² says that the model wins.
    """
    rmse, r2 = metrics["rmse"].estimate, metrics["r2"].estimate
    if rmse is None or r2 is None or r2 >= 1:
        return metrics
    implied = rmse / math.sqrt(1 - r2)
    return metrics | {"rmse": metrics["rmse"].model_copy(update={"baseline": implied})}


class Coverage(Record):
    """What the rows' intervals or sets promise, and what that rests on."""

    level: float
    """The share of the rows whose label is to lie in its own."""
    basis: Basis | None
    """The rows that calibrate them: the target's `labels`, the user's `own-domains`, or the
    source's, widened by the record on `public-shifts`. Null for the source's alone."""
    mean_size: float
    """The mean width of an interval, or the mean number of classes in a set."""
    oracle_reached: Figure = None
    """The share of the target's labels that the intervals or sets really hold."""


class Automation(Record):
    """How many rows could be decided without a person, at one rate of error."""

    error: float
    """The share of wrong labels that is tolerated among those rows."""
    confidence: Figure
    """The confidence from which held-out rows kept to that rate. Null if no row reaches it."""
    share: float
    """The share of the target's rows that reach it."""


class Evaluation(Record):
    """Which model predicts, and how far it can be trusted."""

    task: Literal["classification", "regression"] = "classification"
    """For a regression there are no `classes`, and every figure of the accuracy is null."""
    classes: list[Label]
    """The classes, in the order in which probabilities are stored."""
    predictor: str
    """The model that made the predictions."""
    accuracy_floor: Figure
    """The least share of the target that is labelled rightly, if a member of the worst-case set
    errs no more there than on the source."""
    accuracy_estimate: Figure
    """The accuracy to expect, on the `basis`. Without one, it is the members' mean confidence."""
    estimate_range: tuple[float, float] | None = None
    """The range that holds the accuracy nine times in ten or more, on the `basis`. With target
    labels it repeats `accuracy_interval`. Without a basis nothing is known, and it is 0 to 1."""
    basis: Basis | None = None
    """What the estimate and its range rest on: `labels` of the target, the user's `own-domains`
    held out in turn, or the track record on `public-shifts` or on a few `public-images`. Null if
    none applies."""
    signals: Signals | NumberSignals | None = None
    """What the track record read, if it applies."""
    accuracy_interval: tuple[float, float] | None = None
    """The interval at confidence 0.95 that target labels give for the other rows. It needs no
    premise."""
    trust: Trust
    """Of the floor: `supported` if all `checks` passed, that of the track record among them;
    `doubtful` if one failed; and else `unknown`."""
    trust_reason: str
    """The findings that decide the `trust`."""
    checks: list[Check]
    metric: str = "accuracy"
    """What the predictions are judged by."""
    positive: Label | None = None
    """The positive class of the metric and the threshold. Null for a mean over the classes."""
    threshold: Figure = None
    """The probability or score from which a row is labelled positive, if that was set."""
    fail_below: Figure = None
    """The worst value of the metric that `assess` was to accept."""
    metric_estimate: Figure = None
    """The estimate of that metric."""
    metric_range: tuple[float, float] | None = None
    """Its 90% range on the `basis`, or with target labels its 95% interval."""
    metric_baseline: Figure = None
    """The estimate of that metric for the best constant prediction."""
    metrics: dict[str, MetricFigures] = {}
    """For a regression: `mae`, `rmse` and `r2`."""
    womp: Figure = None
    """The predictor's WOMP: for a regression, a bound on its mean absolute error."""
    balanced_accuracy_estimate: Figure = None
    """The estimate of the classes' mean recall."""
    oracle_accuracy: Figure
    """The accuracy by the target's own labels, on the rows that were not learnt from."""
    oracle_interval: tuple[float, float] | None
    """Its interval at confidence 0.95, where only some of the target's rows have labels, if those
    are a random part."""
    oracle_rows: int
    """The number of target rows that have a label of their own."""
    oracle_ece: Figure
    """The expected calibration error on those rows, in ten equal bins."""
    oracle_metric: Figure = None
    """The true value of the `metric`."""
    oracle_balanced_accuracy: Figure = None
    """The classes' true mean recall."""
    by_class: list[ClassFigures] = []
    families: list[FamilyRecord] = []
    """Empty for `assess`, which trains nothing."""
    models: list[ModelRecord]
