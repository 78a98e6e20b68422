"""The fields of `summary.json` for `adapt`."""

from typing import Literal

from raydal.assessment.summary import Comparison
from raydal.evaluate.summary import Sampled
from raydal.records import Figure, Label, Record
from raydal.shift.rules import ShiftEvidence, ShiftKind


class ShiftRecord(Record):
    """How two tables differ, and what was done about it."""

    kind: ShiftKind
    outside: float
    """The share of the target's rows with next to no source rows like them, once corrected."""
    class_shares: dict[str, float] | None
    """The target's estimated class priors, if the predictions are corrected for them."""
    rescaled: list[str]
    """Columns that each domain scales by itself."""
    moved: list[str]
    """Columns without which the domains overlap."""
    left_out: list[str] = []
    """Moved columns that the members do without. Only runs of format 2 have any."""
    rescaled_weight: float | None = None
    """The share of the predictor's members that rescale. The others take the target as it is."""
    applied: bool
    """Whether any family that was trained follows these corrections."""


class LabelsRecord(Record):
    """The target labels that were given, and what became of them."""

    rows: int
    """The number of labelled target rows."""
    unused: int = 0
    """The number of them that were set aside, and so neither learnt from nor counted."""
    counted: int
    """The number of them that the interval rests on."""
    sampling: Sampled
    """Whether those were drawn by `sample`, or are assumed to be random. With `not-random`, all
    labels were set aside."""
    new_classes: list[Label]
    """The classes among them that the source lacks."""
    struck_out: list[str]
    """Members that the labels took out of a worst-case set."""
    weights: dict[str, float]
    """The weights in the final blend: of the predictor `unchanged`, which starts with twice the
    weight of each other; with other class `shares`; with new weights for its `members` and a map
    from its classes to the true ones; with a `linear` correction by the columns too; and of a
    `forest` of the labelled rows that also reads its probabilities. For numbers, `offset` and
    `slope` take the place of `shares` and `members`."""
    right_before: int | None = None
    """How many of the counted rows the model got right before it learnt from any label."""
    right_after: int | None = None
    """How many it got right when it had learnt from the other folds."""
    commonest: int | None = None
    """How many of the counted rows have their commonest class."""


class CandidateRecord(Record):
    """How one way to learn from several domains did on those that were held out."""

    name: str
    """The method's name."""
    domains: int
    """The number of held-out domains that it met, among those that speak for the last target."""
    gain: Figure
    """Its mean gain over plain pooling on them, in the run's metric."""
    standard_error: Figure
    """The gain's standard error between those domains."""
    weight: float
    """Its share of the blend that predicts the last target."""


class AdaptSummary(Comparison):
    job: Literal["adapt"] = "adapt"
    protocol: str
    """What was done to the rows before any model saw them."""
    shift: ShiftRecord | None = None
    """Null unless the predictor reads two tables with the same columns."""
    shift_rule: str | None = None
    """The name of the rule that decided the kind of shift, if one was diagnosed."""
    shift_evidence: ShiftEvidence | None = None
    """The figures that the rule read."""
    oracle_source_only_accuracy: Figure
    """The true accuracy of a model that does not adapt."""
    oracle_source_only_metric: Figure = None
    """Its true value of the metric."""
    changed_by_adapting: Figure = None
    """The share of the target's rows which that model labels otherwise. For numbers, by how much
    its predictions differ on average."""
    candidates: list[CandidateRecord] = []
    """Empty unless domains were held out."""
    target_labels: LabelsRecord | None = None
    source_copies: int = 0
    """The number of target rows that are copies of source rows, among those that the members saw.
    They are never drawn, and a measured accuracy leaves them out."""

    def required_files(self) -> list[str]:
        return [*super().required_files(), "models.safetensors", "predictor.json"]
