"""The fields of `summary.json` for `invariant`."""

from typing import Literal

from pydantic import Field

from raydal.records import Figure, Label, Record
from raydal.runs.records import Summary


class DomainRecord(Record):
    name: str
    rows: int
    training_rows: int
    training_labels: int
    held_out_labels: int
    accuracy_interval: tuple[float, float] | None
    """The interval of the predictor's accuracy, at confidence 0.95."""


class Theorem1(Record):
    """The terms of the paper's Theorem 1. Their sum, `bound`, is at least the distance."""

    own_labels: Figure
    """The term for errors in the domain's predicted labels."""
    classes: Figure
    """The term for the distance within classes."""
    shares: Figure
    """The term for the difference in class priors."""
    rest_labels: Figure
    """The term for errors in the other domains' predicted labels."""
    bound: Figure


class Theorem2(Record):
    """The paper's Theorem 2: the distance bounds the difference in risk between domains."""

    risk_gap: Figure
    """The observed difference in risk between the domain and the rest."""
    lipschitz: Figure
    """λ, a Lipschitz constant of the classifier."""
    bound: Figure
    """The bound on `risk_gap`: √(λ² + 1) · W₁."""


class Distances(Record):
    wasserstein: Figure = None
    """The exact W₁ between a domain and the rest, with Euclidean cost on features and one-hot
    label. It is the paper's figure, and shrinks when the features do."""
    wasserstein_normalised: Figure = None
    """The distance after scaling the features to unit spread, measured between halves of the
    samples. Use this figure to compare models."""
    wasserstein_floor: Figure = None
    """The normalised distance between two halves of the same side. Finite samples get no closer."""


class Comparison(Distances):
    """One domain against the rest. The theorems are null without true labels."""

    domain: str
    theorem_1: Theorem1 | None
    theorem_2: Theorem2 | None


class Measures(Distances):
    """A model's figures on held-out rows. The distances are means over the comparisons."""

    accuracy: dict[str, Figure]
    """The accuracy on each domain's held-out labels."""
    mean_accuracy: Figure = None
    min_accuracy: Figure = None
    probe_accuracy: Figure = None
    """How often a new network predicts a row's domain from its features. Guessing gets 1 /
    domains."""
    validation_accuracy: dict[str, Figure] = Field(default_factory=dict)
    """The accuracy on the training labels that the setting `validation` set aside."""


class Model(Measures):
    """One trained model: a critic, a seed, and whether it was fine-tuned."""

    name: str
    critic: str
    fine_tuned: bool
    diverged: bool
    domain_weights: list[Figure]
    comparisons: list[Comparison]


class CriticRecord(Measures):
    """A critic's figures, as means over the seeds that did not diverge."""

    name: str
    fine_tuned: bool
    seeds: int
    min_accuracy_range: tuple[float, float] | None


class WeightChoice(Record):
    """A critic's weight, as cross-validation on the training labels chose it."""

    critic: str
    weight: float
    """The largest weight that was shown not to harm the predictions, or 0."""
    tried: tuple[float, ...]
    losses: list[Figure]
    """The Brier score at each weight in `tried`, as a mean over the domains."""


class InvariantSummary(Measures, Summary):
    """The summary of an `invariant` run. Its top-level measures are those of the predictor."""

    job: Literal["invariant"] = "invariant"
    protocol: str
    domains: list[DomainRecord]
    classes: list[Label]
    predictor: str
    distance_labels: Literal["true", "predicted"]
    comparisons: list[Comparison]
    critics: list[CriticRecord]
    models: list[Model]
    critic_weights: list[WeightChoice] = Field(default_factory=list)
    """Empty unless `critic.weight` is unset, and every domain has labels."""

    def required_files(self) -> list[str]:
        return ["predictions.parquet", "curves.parquet", "models.safetensors", "predictor.json"]
