"""The fields of `summary.json` for `certify`."""

from typing import Literal

from raydal.records import Figure, Label, Record
from raydal.runs.records import Summary

Verdict = Literal["identifiable", "ambiguous", "undecided"]


class ClassSwap(Record):
    """A class that the rival map turns into another."""

    label: Label
    becomes: Label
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
    gaps: int
    distinct_gaps: int
    axes: int
    skewed_axes: int


class ThirdMoments(Record):
    """The test of Proposition 3.3 on the whitened features."""

    holds: bool
    rank: int
    terms: int
    residual: Figure
    noise: Figure
    unique: bool
    distinct_weights: bool
    pinned_dim: int


class Diagnostics(Record):
    rows: int
    second_moments: SecondMoments
    third_moments: ThirdMoments


class LabelClassifier(Record):
    """The classifier whose predictions `label_bound` is about, and its trials."""

    dim: int
    """The number of principal components that the classifier reads."""
    accuracy: float
    commonest_share: float
    """The accuracy of always predicting the commonest class."""
    confidence: float
    changed: list[float]
    """The share of held-out rows to which each trial's map gave another label."""


class CertifySummary(Summary):
    job: Literal["certify"] = "certify"
    data: str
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
    rows: int
    splits: int
    augmented: bool
    whiten: Literal["each", "once"]
    dim: int
    """The number of principal components that the verdict is about."""
    dimensions_dropped: bool
    variance_kept: float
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

    def required_files(self) -> list[str]:
        files = ["trials.parquet"]
        if self.verdict == "ambiguous":
            files.append("rival.safetensors")
        if self.diagnostics:
            files.append("axes.parquet")
        return files
