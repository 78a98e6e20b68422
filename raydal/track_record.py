"""The numbers that were fitted to public data sets, and how they apply to a new pair of domains.

The files `track_record*.json` hold them. The scripts `scripts/fit-*` write those, and nothing in
them is set by hand. docs/trust.md describes the method.
"""

import functools
import math
import os
from pathlib import Path
from typing import NamedTuple

import pydantic

from raydal.errors import InputError, listed
from raydal.records import Record
from raydal.settings import complaint


class Signals(Record):
    """How the members' behaviour changes on the target. Each is about 0 if nothing has shifted."""

    outputs_moved: float
    """The Kolmogorov–Smirnov statistic between their probabilities on held-out source rows and on
    the target, times the accuracy at stake: the confidence less 1 / classes."""
    shares_moved: float
    """The total variation between the predicted class shares and those of the source."""
    confidence_fell: float
    """By how much the confidence on the target is below their accuracy on the source, or 0."""


class Linear(Record):
    """A constant plus a weighted sum of named figures."""

    constant: pydantic.FiniteFloat
    weights: dict[str, pydantic.FiniteFloat]

    def __call__(self, **figures: float) -> float:
        return self.constant + sum(self.weights.get(name, 0.0) * figures[name] for name in figures)


class Forecast(NamedTuple):
    """What accuracy to expect on the target."""

    estimate: float
    range: tuple[float, float]
    """It is fitted to hold nine times in ten, or more."""
    spread: float
    """The mean error of the estimate on public shifts with such signals."""


class NumberSignals(Record):
    """How far a target is from the source, for a regression. Each is 0 if nothing has shifted."""

    outputs_moved: float
    """The Kolmogorov–Smirnov statistic between the domains' predictions, less its noise."""
    columns_moved: float
    """The distance between the columns' means and deviations, in standard units, up to 1."""


class RegressionRecord(Record):
    """How the default regressors fared on public pairs. `scripts/fit-regression-record` fits it."""

    data_sets: int
    pairs: int
    rise: Linear
    """The logarithm of the true error over the expected one, from `NumberSignals`."""
    spread: Linear
    """The mean size of the logarithm of the true error over its estimate."""
    widening: Linear
    """The logarithm of the factor by which the source's intervals must grow."""
    below: float
    """How many spreads the range reaches towards larger errors."""
    above: float

    def forecast(self, signals: NumberSignals) -> tuple[float, float, float]:
        """The `rise`, the `spread`, and the factor on the intervals."""
        rise, spread, widening = (
            line(**dict(signals)) for line in (self.rise, self.spread, self.widening)
        )
        return rise, max(spread, 1e-3), math.exp(widening)


class ImageSignals(NamedTuple):
    """What is known of fine-tuned networks without the target's labels."""

    agreement: float
    """The mean share of the target on which a member agrees with the predictor."""
    source_accuracy: float
    """The members' mean accuracy on held-out source images."""
    classes: int
    rows: int
    """The number of target rows."""

    def beyond_chance(self, share: float) -> float:
        """An accuracy or an agreement, on a scale on which guessing gets 0."""
        return (share * self.classes - 1) / (self.classes - 1)

    def as_share(self, beyond_chance: float) -> float:
        return _as_share((1 + beyond_chance * (self.classes - 1)) / self.classes)


class ImageRecord(Record):
    """How the default families fared with a pretrained encoder. `scripts/fit-image-record` fits it.

    The networks' confidence says little of their accuracy, so this goes by how well the four
    methods agree. All its numbers are on the scale of `ImageSignals.beyond_chance`. The pairs are
    too few to support a floor, or to say how often the range holds.
    """

    targets: int
    pairs: int
    accuracy: Linear
    """From the `agreement`."""
    below: float
    """The furthest that a pair's accuracy was below that line."""
    above: float

    def forecast(self, signals: ImageSignals) -> Forecast:
        """Networks also share a hard task's mistakes, so the source's accuracy caps the low end."""
        line = self.accuracy(agreement=signals.beyond_chance(signals.agreement))
        estimate = signals.as_share(line)
        # Two standard errors of an accuracy on so many rows, at most.
        sampling = 1 / math.sqrt(signals.rows)
        start = min(line, signals.beyond_chance(signals.source_accuracy))
        low = signals.as_share(start - math.hypot(self.below, sampling))
        high = signals.as_share(line + math.hypot(self.above, sampling))
        return Forecast(estimate=estimate, range=(low, high), spread=(high - low) / 4)


class TrackRecord(Record):
    """How the default families fared on public pairs of tables with the same columns."""

    model_config = pydantic.ConfigDict(allow_inf_nan=False)

    data_sets: pydantic.PositiveInt
    pairs: pydantic.PositiveInt
    priors_believed_from: pydantic.PositiveFloat
    """The sensitivity of a classifier from which its estimate of the class priors counts fully."""
    rescaling: Linear
    """The log-odds of the weight that the rescaling members get, from `rows_closer`."""
    overconfidence: Linear
    """The median of the confidence less the accuracy, from `Signals`."""
    spread: Linear
    """The estimate's mean error beyond that of sampling, from `Signals`."""
    below: pydantic.NonNegativeFloat
    """How many spreads the range reaches below the estimate."""
    above: pydantic.NonNegativeFloat
    supported_up_to: pydantic.NonNegativeFloat
    """The largest spread at which a floor is `supported`."""
    partly_outside_counts: pydantic.NonNegativeFloat
    """The share of the rows on the way out of the source that the floor counts as wrong."""

    @pydantic.field_validator("rescaling", "overconfidence", "spread")
    @classmethod
    def _usable(cls, line: Linear, field: pydantic.ValidationInfo) -> Linear:
        known = ["rows_closer"] if field.field_name == "rescaling" else [*Signals.model_fields]
        if line.weights.keys() - known:
            raise ValueError(f"it can weigh only {listed(known)}")
        if field.field_name == "spread" and min([line.constant, *line.weights.values()]) < 0:
            raise ValueError("none of its numbers may be negative")
        return line

    @property
    def numbers(self) -> RegressionRecord:
        """The record for regression, which is always raydal's own."""
        return _shipped_for_numbers()

    def belief_in_priors(self, sensitivity: float) -> float:
        """How far, from 0 to 1, to move the source's class priors towards their estimate."""
        return min(1.0, (sensitivity / self.priors_believed_from) ** 2)

    def rescaling_weight(self, rows_closer: float) -> float:
        """The share of the mixture that goes to the members which rescale the target.

        `rows_closer` is by how much rescaling lowers the logarithm of the target's remoteness.
        """
        return (1 + math.tanh(self.rescaling(rows_closer=rows_closer) / 2)) / 2

    def forecast(self, confidence: float, signals: Signals, sampling_error: float) -> Forecast:
        """The `sampling_error` is the mean error that finite samples alone would give."""
        estimate = _as_share(confidence - self.overconfidence(**dict(signals)))
        spread = self.spread(**dict(signals)) + sampling_error
        low, high = estimate - self.below * spread, estimate + self.above * spread
        return Forecast(estimate=estimate, range=(_as_share(low), _as_share(high)), spread=spread)


def _as_share(value: float) -> float:
    return min(1.0, max(0.0, value))


def read(path: str | os.PathLike[str] | None = None) -> TrackRecord:
    """The track record in a file, or else the one that ships with raydal."""
    if path is None:
        return _shipped()
    try:
        return TrackRecord.model_validate_json(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise InputError(f"cannot read the track record {path}: {error.strerror}") from None
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        cause = complaint(error) if fault["loc"] and fault["type"] != "missing" else None
        raise InputError(
            f"{path} is no track record: {cause or 'give a file that fit-track-record wrote'}"
        ) from None


@functools.cache
def _shipped() -> TrackRecord:
    return read(Path(__file__).with_suffix(".json"))


@functools.cache
def _shipped_for_numbers() -> RegressionRecord:
    return RegressionRecord.model_validate_json(
        Path(__file__).with_name("track_record_regression.json").read_bytes()
    )


@functools.cache
def for_images() -> ImageRecord:
    return ImageRecord.model_validate_json(
        Path(__file__).with_name("track_record_images.json").read_bytes()
    )
