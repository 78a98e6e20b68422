"""The fields of `summary.json`. A missing or infinite figure is null."""

from typing import Any, Literal

from raydal.data.roles import ColumnType
from raydal.records import Figure, Label, Notice, Record

FORMAT_VERSION = 3
CALIBRATION_BINS = 10
"""Each model's rows in `calibration.parquet`."""

ShiftKind = Literal["none", "label", "units", "covariate", "batch", "unexplained"]
Trust = Literal["supported", "doubtful", "unknown"]
Metric = Literal["accuracy", "balanced-accuracy"]
Sampled = Literal["drawn", "assumed", "not-random"]
GroupSizes = dict[str, list[int]]
"""For each stage, the number of members in each of its groups."""


class UnitCount(Record):
    computed: int = 0
    reused: int = 0


class Summary(Record):
    format_version: int = FORMAT_VERSION
    """3. Runs of formats 1 and 2 still open."""
    job: str
    """The command."""
    seconds: float = 0.0
    warnings: list[Notice]
    units: UnitCount = UnitCount()
    """How many were computed, and how many reused from the folder."""
    columns: list[ColumnType] = []
    """What each column of the job's tables was taken for."""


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
    """`refined` is the predictor after target labels or the metric. A WOMP-trained model reads only
    the target, so it has no figure that needs the source."""
    kept: bool
    """Whether a member is in the worst-case set."""
    divergence: Figure = None
    """log 2 minus the test loss of a fresh discriminator between the domains' latents. About 0 if
    they are alike, at most 0.69, and sometimes negative."""
    score_divergence: Figure = None
    """The same between their class scores: the part of the misalignment that reaches the labels.
    For a classical member, small trees give both figures from its scores."""
    source_accuracy: Figure = None
    """On held-out source rows. A matched family's members share the figure of all their folds,
    under the target's class shares if those were estimated."""
    womp: Figure = None
    """The worst case over the kept members of source error plus disagreement, with no sampling
    term."""
    accuracy_floor: Figure = None
    accuracy_estimate: Figure = None
    entropy: Figure = None
    """The mean on the target, in nats."""
    infomax: Figure = None
    """The entropy of the mean probabilities, less that."""
    nuclear_norm: Figure = None
    """Of the matrix of target probabilities, over its rows."""
    agreement: Figure = None
    """With the kept members' vote (EnsV)."""
    atc: Figure = None
    """The share of the target above the confidence that reproduces the source error: an estimate of
    accuracy."""
    discrepancy_bound: Figure = None
    """Source error, plus what a linear critic of the scores can disagree on the target beyond the
    source, plus a sampling term: a bound on the error if the true labels do no better than the
    critic. Null for classical members, over 100 classes, or with groups."""
    oracle_accuracy: Figure = None
    """On the labelled target rows that the members saw. A label that the source lacks counts as an
    error."""
    oracle_ece: Figure = None
    """The expected calibration error on those rows, in ten equal bins."""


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
    """Of the predictor `unchanged`, which starts with twice the weight of each other; with other
    class `shares`; with new weights for its `members` and a map from its classes to the true ones;
    with a `linear` correction by the columns too; and of a `forest` of the labelled rows that also
    reads its probabilities."""
    right_before: int | None = None
    """Of the counted rows, those that the model got right before it learnt from any label."""
    right_after: int | None = None
    """Those that it got right when it had learnt from the other folds."""
    commonest: int | None = None
    """Those of their commonest class."""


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
    """The model that made the predictions."""
    accuracy_floor: Figure
    """The least share of the target that is labelled rightly, if a member of the worst-case set
    errs no more there than on the source."""
    accuracy_estimate: Figure
    """A guess from the members' confidence, or a measurement by target labels."""
    estimate_range: tuple[float, float] | None = None
    """How far off the estimate may be. Without target labels it is no confidence interval; with
    them it repeats `accuracy_interval`."""
    trust: Trust = "unknown"
    """`supported` if all `checks` passed, and `doubtful` if one failed. A run of format 1 has no
    checks, and its trust is `unknown`."""
    trust_reason: str = "the run holds no checks of its floor"
    """The findings that decide."""
    checks: list[Check] = []
    oracle_accuracy: Figure
    """By the target's own labels, on the rows that were not learnt from."""
    oracle_interval: tuple[float, float] | None
    """At confidence 0.95, where only some of the target's rows have labels, if those are a random
    part."""
    oracle_rows: int
    """The target rows that have a label of their own."""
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
    """That of a model that does not adapt."""
    changed_by_adapting: Figure = None
    """The share of the target's rows that a model of the source alone labels otherwise."""
    families: list[Family]
    metric: Metric = "accuracy"
    target_labels: LabelsRecord | None = None
    accuracy_interval: tuple[float, float] | None = None
    """At confidence 0.95, for the rows without a target label. It needs no premise."""
    balanced_accuracy_estimate: Figure = None
    """The classes' mean recall."""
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
    written: dict[str, list[str]] = {}
    """For each file but this one, the SHA-256 of what raydal last wrote there and of what that
    replaced. A file with another hash holds someone's work, and is never written over."""

    def hashes_of(self, name: str) -> list[str]:
        """The hashes by which raydal knows the file of this `name` for its own."""
        listed = [self.files[name]] if self.files and name in self.files else []
        return [*listed, *self.written.get(name, ())]
