"""From the evidence to the kind of shift and its corrections: a pure function of named rules.

Each correction does harm where its explanation is wrong. So the simplest explanations come first,
and one is accepted only if the domains differ without it, and hardly differ with it. The rules
only propose a correction: the track record says how far it is used.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from raydal.arrays import normalised
from raydal.metrics import RAREST_PRIOR
from raydal.records import Record
from raydal.shift.domains import Remoteness
from raydal.stats import Distance

ShiftKind = Literal["none", "label", "units", "covariate", "batch", "unexplained"]

FEWEST_ROWS = 100
"""With fewer rows in a domain, no test can tell the explanations apart."""
MOST_OUTSIDE = 0.1
"""The domains overlap if at most this share of the target's rows is outside the source."""
SEPARATE_CLASSES = 0.9
"""Below this source accuracy the classes overlap, and then fit almost any priors in some units."""
_UNRESOLVED = 0.002
"""The gap in mean probabilities that using different models for the two domains alone makes."""
_LEFT_UNEXPLAINED = 0.25
"""The share of a distance that other priors may leave: they must be the main difference."""
_AS_CONFIDENT_WITHIN = 0.03
"""Wrong units put rows between the classes, which lowers the mean confidence by more than this."""
_WIDE_FROM = 50
"""This many features rarely all move with the population: their instrument or protocol did."""
_ALIGNED_WITHIN = 0.01
"""The energy distance that rescaling may leave: that of a shift by a tenth of a deviation."""


class Overlap(Record):
    """What a classifier of the domains finds."""

    separation: Distance
    """Its area under the ROC curve, less ½."""
    outside: float
    """The share of the target's rows that have next to no source rows like them."""
    partly_outside: float
    """The same, where a row on the way there counts in part."""
    moved: list[int] | None
    """The few columns without which the domains overlap. Null if no few columns suffice."""


class PriorFit(Record):
    """How well other class priors explain the target."""

    priors: list[float]
    """The estimate, in the order in which the source first has the classes."""
    energy: Distance
    """The energy distance that is left under them."""
    sensitivity: float = 1.0
    """How far the mean predicted probabilities move, per unit by which the priors move towards
    the estimate. An error in those probabilities enters the estimate divided by this."""
    separation: Distance | None = None
    """What the classifier of the domains still finds. Null in the target's own units."""
    confidence_drop: float | None = None
    """How much less confident a classifier is of the rescaled target. Null in the same units."""


class UnitFit(Record):
    """Columns that seem to be in other units, and how the domains differ in the rest."""

    columns: list[int]
    """The numbers of those columns."""
    rest: Overlap
    remoteness: Remoteness
    """Of the target as it is, and with these columns rescaled."""


class ShiftEvidence(Record):
    """The figures that the kind of shift is decided by. Columns are numbered as they are coded."""

    rows: int
    """The number of rows of the smaller domain."""
    columns: int
    """The number of coded columns."""
    number_columns: list[int]
    """The columns that hold numbers, and so can be in other units."""
    varying_features: int
    """The number of features that are not constant."""
    measured_features: int
    """How many of the varying features take more than two values."""
    new_categories: dict[int, float]
    """For each column of categories, the share of the target's rows with a new value."""
    leaking: dict[int, float] = {}
    """Columns that seem to be filled in after the outcome, with the share of rows that wait."""
    source_priors: list[float]
    """Each class's share of the source."""
    source_accuracy: float
    """The cross-validated accuracy of a quick classifier."""
    prediction_gap: float
    """The largest change in a class's mean probability, beyond what chance explains."""
    remoteness: Remoteness
    """Of the target as it is, and with all columns rescaled."""
    energy: Distance
    """The energy distance between the domains as they are."""
    energy_standardised: Distance
    """The same once each domain is standardised by itself."""
    energy_of_shapes: Distance
    """The standardised one, with features weighted by how well they show the class."""
    overlap: Overlap
    priors: PriorFit
    """Other class priors, in the source's units."""
    priors_and_units: PriorFit | None
    """Other priors and other units at once. Null if the classes overlap, the target lies among the
    source or the shapes agree, since the search is then slow and in vain."""
    units: UnitFit | None
    """Null if no column seems to be in other units."""
    gross_units: UnitFit | None
    """The same, if some column moved far more than a population does."""
    other_spreads: list[int]
    """The columns that are at least four times as wide or as narrow in the target."""


class Shift(NamedTuple):
    """How the target differs, and what is to be done about it. The corrections are independent."""

    kind: ShiftKind
    priors: tuple[float, ...] = ()
    """The target's class priors, if the predictions are to be corrected for them."""
    rescaled: tuple[int, ...] = ()
    """Columns that each domain scales by itself."""
    rows_closer: float | None = None
    """If rescaling might be wrong, so that members without it are mixed in: by how much it lowers
    the logarithm of the target's remoteness from the source's rows."""
    moved: tuple[int, ...] = ()
    """Columns without which the domains overlap, if a few such were found."""
    remainder: Literal["none", "covariate", "unexplained"] = "none"
    """How the domains differ in the columns that are not rescaled, if importance weights apply."""
    outside: float = 0.0
    """The share of the target's rows that have next to no source rows like them."""
    partly_outside: float = 0.0
    """The same, where a row on the way there counts in part."""
    rule: str = ""
    """The name of the rule that decided."""


def class_weights(priors: np.ndarray, source_priors: np.ndarray) -> np.ndarray:
    """The target's `priors` over the source's. No class becomes too rare to be predicted."""
    priors = normalised(np.maximum(priors, RAREST_PRIOR * source_priors))
    return np.divide(priors, source_priors, out=np.ones_like(priors), where=source_priors > 0)


def _no_difference(evidence: ShiftEvidence) -> Shift | None:
    """No test tells the domains apart."""
    differ = evidence.overlap.separation.significant or evidence.energy.significant
    return None if differ or evidence.prediction_gap > _UNRESOLVED else Shift("none")


def _few_rows(evidence: ShiftEvidence) -> Shift | None:
    """A small domain shows only gross changes of units, and among many columns not even those."""
    if evidence.rows >= FEWEST_ROWS:
        return None
    if evidence.gross_units and len(evidence.number_columns) < _WIDE_FROM:
        columns = {*evidence.gross_units.columns, *evidence.other_spreads}
        return Shift("units", rescaled=tuple(sorted(columns)))
    return _unexplained(evidence.overlap)


def _other_priors(evidence: ShiftEvidence) -> Shift | None:
    """Other class priors close most of the gap, and leave the domain classifier little to find."""
    fit = evidence.priors
    assert fit.separation
    units_would_do = not evidence.energy_of_shapes.significant
    closed = not fit.energy.significant or (
        _explains(evidence.energy, fit.energy) and not units_would_do
    )
    most_left = _LEFT_UNEXPLAINED * evidence.overlap.separation.value
    still_apart = fit.separation.significant and fit.separation.value > most_left
    if evidence.prediction_gap > _UNRESOLVED and closed and not still_apart:
        return Shift("label", priors=tuple(fit.priors))
    return None


def _other_priors_and_units(evidence: ShiftEvidence) -> Shift | None:
    """Under other priors, the rescaled target looks like the source to a test and a classifier."""
    if not (fit := evidence.priors_and_units):
        return None
    assert fit.confidence_drop is not None
    aligned = _explains(evidence.energy_of_shapes, fit.energy) and not fit.energy.significant
    if aligned and fit.confidence_drop < _AS_CONFIDENT_WITHIN:
        return Shift("units", priors=tuple(fit.priors), rescaled=tuple(evidence.number_columns))
    return None


def _other_units(evidence: ShiftEvidence) -> Shift | None:
    """Some columns are in other units, with whatever shift is left in the others."""
    for fit, gross in ((evidence.units, False), (evidence.gross_units, True)):
        if not fit:
            return None
        # Where most columns grow together, and stay among the source's rows, the subjects grew.
        if evidence.remoteness.among_source and len(fit.columns) > max(
            1, len(evidence.number_columns) / 2
        ):
            return None
        rest = _population(fit.rest) if fit.rest.separation.significant else Shift("none")
        if rest.kind != "none" and _is_batch_effect(evidence, rest):
            return None
        # Where all else has moved too, a column that looks rescaled may have moved with it.
        if gross or rest.kind != "unexplained":
            # No population moves a column so grossly, nor some columns and none of the others.
            certain = evidence.gross_units or rest.kind == "none"
            closer = None if certain else fit.remoteness.lowered_by
            return rest._replace(kind="units", rescaled=tuple(fit.columns), rows_closer=closer)
    return None


def _batch_effect(evidence: ShiftEvidence) -> Shift | None:
    """A wide table has moved in many columns at once, so all of them are rescaled."""
    population = _population(evidence.overlap)
    if not _is_batch_effect(evidence, population):
        return None
    left = evidence.energy_standardised
    aligned = not left.significant or left.value < _ALIGNED_WITHIN
    return Shift(
        "batch",
        rescaled=tuple(range(evidence.columns)),
        rows_closer=evidence.remoteness.lowered_by,
        outside=0.0 if aligned else population.outside,
        partly_outside=population.partly_outside,
    )


def _other_population(evidence: ShiftEvidence) -> Shift:
    """The target is another mix of rows. This rule always applies."""
    return _population(evidence.overlap)


RULES: dict[str, Callable[[ShiftEvidence], Shift | None]] = {
    "no-difference": _no_difference,
    "few-rows": _few_rows,
    "other-priors": _other_priors,
    "other-priors-and-units": _other_priors_and_units,
    "other-units": _other_units,
    "batch-effect": _batch_effect,
    "other-population": _other_population,
}


def decide(evidence: ShiftEvidence) -> Shift:
    """The shift by the first of the `RULES` that applies."""
    return next(
        shift._replace(rule=name) for name, rule in RULES.items() if (shift := rule(evidence))
    )


def _explains(before: Distance, after: Distance) -> bool:
    """Whether there was a gap, and little of it is left."""
    return before.significant and after.value < _LEFT_UNEXPLAINED * before.value


def _population(overlap: Overlap) -> Shift:
    """Covariate shift, if the domains overlap in all but a few columns."""
    if overlap.moved is None:
        return _unexplained(overlap)
    return Shift(
        "covariate",
        moved=tuple(overlap.moved),
        remainder="covariate",
        outside=overlap.outside,
        partly_outside=overlap.partly_outside,
    )


def _unexplained(overlap: Overlap) -> Shift:
    return Shift(
        "unexplained",
        remainder="unexplained",
        outside=overlap.outside,
        partly_outside=overlap.partly_outside,
    )


def _is_batch_effect(evidence: ShiftEvidence, population: Shift) -> bool:
    """Whether a wide table has moved in many columns, and off the source's rows.

    With few columns, or a few measurements among categories, another population is as likely.
    """
    if population.moved:
        return False
    remoteness, apart = evidence.remoteness, population.kind == "unexplained"
    elsewhere, closer = not remoteness.among_source, remoteness.lowered_by > 0
    if evidence.measured_features:
        return evidence.measured_features >= _WIDE_FROM and (apart or elsewhere or closer)
    return evidence.varying_features >= _WIDE_FROM and apart and elsewhere
