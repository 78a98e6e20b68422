"""The fields of `summary.json`. A missing or infinite figure is null."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import pydantic

from raydal.data.domain import Domain
from raydal.data.roles import ColumnType

FORMAT_VERSION = 2
CALIBRATION_BINS = 10
"""Each model's rows in `calibration.parquet`."""

Figure = Annotated[
    float | None,
    pydantic.AfterValidator(lambda value: value if value is None or math.isfinite(value) else None),
]
Label = bool | int | str
ShiftKind = Literal["none", "label", "units", "covariate", "batch", "unexplained"]
Trust = Literal["supported", "doubtful", "unknown"]
Metric = Literal["accuracy", "balanced-accuracy"]
Sampled = Literal["drawn", "assumed", "not-random"]
GroupSizes = dict[str, list[int]]
"""For each stage, the number of members in each of its groups."""


class Record(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(frozen=True, use_attribute_docstrings=True)


class Notice(Record):
    """A warning."""

    code: str
    message: str


def data_notices(*domains: Domain) -> list[Notice]:
    """What the readers guessed, filled in or left out."""
    notes = dict.fromkeys(note for domain in domains for note in domain.notes)
    return [Notice(code="data", message=note) for note in notes]


def notices(messages: Mapping[str, object]) -> list[Notice]:
    """A notice for each code whose message is not empty or false."""
    return [Notice(code=code, message=str(text)) for code, text in messages.items() if text]


class UnitCount(Record):
    computed: int = 0
    reused: int = 0


class Summary(Record):
    format_version: int = FORMAT_VERSION
    job: str
    """The command."""
    seconds: float = 0.0
    warnings: list[Notice]
    units: UnitCount = UnitCount()
    columns: list[ColumnType] = []
    """What each column of the job's tables was taken for."""


class ClassSwap(Record):
    label: Label
    becomes: Label
    share: float
    """The share of the rows with that label."""


class RivalEvidence(Record):
    """Held-out two-sample accuracies, where 0.5 is a perfect alignment."""

    near_accuracy: float
    far_accuracy: float
    standard_error: float
    near_mismatch: Figure = None
    far_mismatch: Figure = None
    """Of rank moments between halves of the rows, where 1 is noise. Only if the accuracies tie."""
    swaps: list[ClassSwap] | None
    """The classes that the saved rival map swaps. Null without labels, or without such a map."""


class SecondMoments(Record):
    """Proposition 3.2 on the kept principal components."""

    holds: bool
    gaps: int
    distinct_gaps: int
    axes: int
    skewed_axes: int


class ThirdMoments(Record):
    """Proposition 3.3 on the whitened features."""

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
    """The classifier of which `label_bound` speaks, and its trials."""

    dim: int
    """The principal components that it reads."""
    accuracy: float
    commonest_share: float
    """The accuracy of always naming the commonest class."""
    confidence: float
    changed: list[float]
    """The share of held-out rows to which each trial's map gave another label."""


class CertifySummary(Summary):
    job: Literal["certify"] = "certify"
    data: str
    verdict: Literal["identifiable", "ambiguous", "undecided"]
    reason: str
    cause: str | None = None
    """Why it is `undecided`, as a code."""
    rows_needed: int | None = None
    """About how many rows would certify the same dimensions."""
    symmetric_columns: list[str] = []
    """Those that a far map which fits the data moves most."""
    not_covered: list[str]
    confidence: float
    rows: int
    splits: int
    augmented: bool
    whiten: Literal["each", "once"]
    dim: int
    dimensions_dropped: bool
    variance_kept: float
    bound: Figure
    column_bound: Figure
    projection_bound: Figure
    direction_bound: Figure
    margin: Figure
    share_beyond_bound: Figure
    share_beyond_twice_bound: Figure
    label_bound: Figure = None
    """The most share of rows whose predicted label any orthogonal symmetry can change."""
    label_trials: LabelClassifier | None = None
    evidence: RivalEvidence | None
    diagnostics: Diagnostics | None

    def _files(self) -> list[str]:
        rival = ["rival.safetensors"] * (self.verdict == "ambiguous")
        return ["trials.parquet", *rival, *["axes.parquet"] * bool(self.diagnostics)]


class Family(Record):
    """A family's result. Its figures are those of its WOMP-trained model."""

    name: str
    protocol: str
    """What its members see of the rows."""
    accuracy_floor: Figure
    accuracy_estimate: Figure
    oracle_accuracy: Figure
    worst_case_set: list[str]
    """The kept members, which `womp` is the worst case over."""
    witnesses: list[str]
    """Valid members outside that set. The floor is the worst case over both."""


class Model(Record):
    name: str
    family: str
    kind: Literal["member", "womp-trained", "refined"]
    kept: bool
    divergence: Figure = None
    score_divergence: Figure = None
    source_accuracy: Figure = None
    womp: Figure = None
    accuracy_floor: Figure = None
    accuracy_estimate: Figure = None
    entropy: Figure = None
    infomax: Figure = None
    nuclear_norm: Figure = None
    agreement: Figure = None
    atc: Figure = None
    discrepancy_bound: Figure = None
    oracle_accuracy: Figure = None
    oracle_ece: Figure = None


class Check(Record):
    """A test that could refute the floor's premise."""

    name: Literal["overlap", "uniqueness", "categories", "class shares", "diversity", "labels"]
    passed: bool | None
    """Null if it could not be run."""
    finding: str


class ShiftRecord(Record):
    """How two tables differ, and what was done about it."""

    kind: ShiftKind
    outside: float
    """The share of the target's rows with next to no source rows like them, once corrected."""
    class_shares: dict[str, float] | None
    """Those that the target is estimated to have, if the predictions are corrected for them."""
    rescaled: list[str]
    """Columns that each domain scales by itself."""
    moved: list[str]
    """Columns without which the domains overlap."""
    left_out: list[str]
    """Those of them that the corrected members do without."""
    applied: bool
    """Whether any family that was trained follows these corrections."""


class LabelsRecord(Record):
    """The target labels that were learnt from."""

    rows: int
    counted: int
    """Those that the interval rests on."""
    sampling: Sampled
    """Whether those were drawn by `sample`, are assumed to be random, or plainly are not."""
    new_classes: list[Label]
    struck_out: list[str]
    """Members that they took out of a worst-case set."""
    weights: dict[str, float]
    """Of the models that were fitted to them, and of the `unchanged` predictor."""


class ClassFigures(Record):
    """One class against the rest. All but the `oracle_` figures are estimates."""

    label: Label
    share: Figure = None
    recall: Figure = None
    precision: Figure = None
    auc: Figure = None
    oracle_share: Figure = None
    oracle_recall: Figure = None
    oracle_precision: Figure = None
    oracle_auc: Figure = None


class Evaluation(Summary):
    """What `adapt` and `assess` both say: which model to trust, and how far."""

    source: str
    target: str
    classes: list[Label]
    predictor: str
    accuracy_floor: Figure
    accuracy_estimate: Figure
    estimate_range: tuple[float, float] | None = None
    """How far off the estimate may be. It is no confidence interval."""
    trust: Trust = "unknown"
    """`supported` if all `checks` passed, and `doubtful` if one failed."""
    trust_reason: str = "the run holds no checks of its floor"
    checks: list[Check] = []
    oracle_accuracy: Figure
    oracle_interval: tuple[float, float] | None
    """At confidence 0.95, where only some of the target's rows have labels."""
    oracle_rows: int
    oracle_ece: Figure
    models: list[Model]

    def _files(self) -> list[str]:
        return ["predictions.parquet", "calibration.parquet", "disagreement.parquet"]


class AdaptSummary(Evaluation):
    job: Literal["adapt"] = "adapt"
    protocol: str
    """What was done to the rows before any model saw them."""
    shift: ShiftRecord | None = None
    """Null unless the domains are tables with the same columns."""
    oracle_source_only_accuracy: Figure
    changed_by_adapting: Figure = None
    """The share of the target's rows that a model of the source alone labels otherwise."""
    families: list[Family]
    metric: Metric = "accuracy"
    target_labels: LabelsRecord | None = None
    accuracy_interval: tuple[float, float] | None = None
    """At confidence 0.95, for the rows without a target label. It needs no premise."""
    balanced_accuracy_estimate: Figure = None
    oracle_balanced_accuracy: Figure = None
    by_class: list[ClassFigures] = []

    def _files(self) -> list[str]:
        return [*super()._files(), "models.safetensors", "predictor.json"]


class AssessSummary(Evaluation):
    job: Literal["assess"] = "assess"


class DataRecord(Record):
    name: str
    shape: list[int]
    columns: list[str] | None
    sha256: str


class WorkerRecord(Record):
    """How many units a node, or one of its GPUs, computed."""

    node: int
    gpu: str | None
    units: int
    seconds: float = 0.0
    """The time of computing, summed over its workers."""
    products: str = ""
    """The library and the precision of the matrix products in its stacked training steps."""


class JobRecord(Record):
    """`job.json`: what was run, on what, and with what."""

    format_version: int = FORMAT_VERSION
    job: str
    hash: str
    settings: dict[str, Any]
    data: list[DataRecord]
    versions: dict[str, str]
    device: str | None = None
    skipped_ray: bool = False
    """Whether it ran in one process because that is quicker."""
    group_sizes: GroupSizes = {}
    workers: list[WorkerRecord] = []
    waited: float = 0.0
    """Seconds that the driver waited for them."""
    files: dict[str, str] | None = None
    """The SHA-256 of each file that the result wrote, but this one, the summary and the report."""
