"""The fields of `summary.json` for `certify`."""

from typing import Literal

from raydal.records import Figure, Label, Record
from raydal.runs.records import Summary

Verdict = Literal["identifiable", "ambiguous", "undecided"]


class ClassSwap(Record):
    """A class that the rival map turns into another."""

    label: Label
    """The class before the map."""
    becomes: Label
    """The class after it."""
    share: float
    """The share of the rows with `label` that land in the class `becomes`."""


class RivalEvidence(Record):
    """How well two maps align held-out rows.

    A two-sample accuracy of 0.5 is a perfect alignment.
    """

    near_accuracy: float
    """The two-sample accuracy of the best map near the identity."""
    far_accuracy: float
    """The two-sample accuracy of the best map far from the identity."""
    standard_error: float
    """The standard error of the difference between the two accuracies."""
    near_mismatch: Figure = None
    """The near map's mismatch of rank moments between halves of the rows, where 1 is pure noise.
    Null unless the accuracies tie."""
    far_mismatch: Figure = None
    """The far map's mismatch, on the scale of `near_mismatch`."""
    swaps: list[ClassSwap] | None
    """The classes that the saved rival map swaps. Null without labels, or without such a map."""


class SecondMoments(Record):
    """The test of Proposition 3.2 on the kept principal components."""

    holds: bool
    """Whether all neighbouring eigenvalues differ, and every axis is skewed."""
    gaps: int
    """The number of gaps between neighbouring eigenvalues."""
    distinct_gaps: int
    """How many of those gaps exceed the sampling noise."""
    axes: int
    """The number of principal axes that were tested."""
    skewed_axes: int
    """How many of them have an odd moment that exceeds the sampling noise."""


class ThirdMoments(Record):
    """The test of Proposition 3.3 on the whitened features."""

    holds: bool
    """Whether all three conditions are met, and the rank is full."""
    rank: int
    """Condition 1: the multilinear rank of the third moment, as far as it exceeds the noise."""
    terms: int
    """The number of rank-one terms in the third moment's decomposition."""
    residual: Figure
    """The share of the tensor's norm that the decomposition leaves unexplained."""
    noise: Figure
    """The share of the tensor's norm that sampling noise could explain."""
    unique: bool
    """Condition 2: the decomposition is unique."""
    distinct_weights: bool
    """Condition 3: no two of its weights are equal."""
    pinned_dim: int
    """The dimension of the subspace that every symmetry leaves fixed."""


class Diagnostics(Record):
    rows: int
    """The number of rows that the tests used."""
    second_moments: SecondMoments
    third_moments: ThirdMoments


class LabelClassifier(Record):
    """The classifier whose predictions `label_bound` is about, and its trials."""

    dim: int
    """The number of principal components that the classifier reads."""
    accuracy: float
    """Its accuracy on held-out rows."""
    commonest_share: float
    """The accuracy of always predicting the commonest class."""
    confidence: float
    """The probability with which `label_bound` holds."""
    changed: list[float]
    """The share of held-out rows to which each trial's map gave another label."""


class CertifySummary(Summary):
    job: Literal["certify"] = "certify"
    data: str
    """The name of the data."""
    verdict: Verdict
    finding: str
    """What led to the verdict, in one sentence."""
    next_step: str
    """What to do about a verdict that is not `identifiable`."""
    reason: str
    """The `finding` and the `next_step` together."""
    cause: str | None = None
    """Why the verdict is `undecided`: `few-rows`, `near-symmetry`, `discrete-columns`,
    `dependent-rows`, `mapper-failed`, `mapper-missed` or `whiten-once`."""
    rows_needed: int | None = None
    """About how many rows would certify the same dimensions."""
    symmetric_columns: list[str] = []
    """The columns that the suspected symmetry moves most."""
    not_covered: list[str]
    """What the verdict and the bounds of this run do not cover."""
    confidence: float
    """The probability with which `bound` holds. It is 1 − 2⁻ⁿ after n trials."""
    rows: int
    """The number of rows that were used."""
    splits: int
    """The number of disjoint parts into which the rows were split."""
    augmented: bool
    """Whether deformed copies of the images were added."""
    whiten: Literal["each", "once"]
    dim: int
    """The number of principal components that the verdict is about."""
    dimensions_dropped: bool
    """Whether the data have more dimensions than `dim`."""
    variance_kept: float
    """The share of the variance that the kept components explain."""
    bound: Figure
    """Every symmetry S of the whitened features has ‖S − I‖₂ at most this. Under `--whiten each`, a
    bound below √3 shows that there is no symmetry. A bound of 2 or more says nothing, and null
    means that there is no bound. A large bound means "not certified", never "symmetric"."""
    column_bound: Figure
    """Algorithm 1's own figure: 2√d × the worst column error. Under `--whiten each` it is only for
    comparison."""
    projection_bound: Figure
    """An orthogonal symmetry of the raw data moves the kept components by at most this, in root
    mean square and relative to their spread. The check passes up to 0.5. Null if nothing was
    dropped, or under `--whiten once`."""
    direction_bound: Figure
    """An orthogonal symmetry of the raw data moves any unit direction among the kept components by
    at most this, however little variance the direction has. The check passes up to 1."""
    margin: Figure
    """With labels: the median distance from a row to the nearest row with another label, after
    whitening and scaling to unit norm. It is taken over up to 10,000 random rows, against all
    rows."""
    share_beyond_bound: Figure
    """The share of those rows whose own margin exceeds `bound`. No symmetry carries one onto a row
    with another label."""
    share_beyond_twice_bound: Figure
    """The share whose margin exceeds twice `bound`. No symmetry changes the label of such a row's
    nearest neighbour."""
    label_bound: Figure = None
    """The largest share of rows whose predicted label an orthogonal symmetry can change."""
    label_trials: LabelClassifier | None = None
    evidence: RivalEvidence | None
    """Null unless a rival map was sought."""
    diagnostics: Diagnostics | None
    """The tests of the paper's conditions on moments. They do not affect the verdict."""

    def required_files(self) -> list[str]:
        files = ["trials.parquet"]
        if self.verdict == "ambiguous":
            files.append("rival.safetensors")
        if self.diagnostics:
            files.append("axes.parquet")
        return files
