"""The fields of `summary.json` for `invariant`."""

from typing import Literal

from pydantic import Field

from raydal.records import Figure, Label, Record
from raydal.runs.records import Summary


class DomainRecord(Record):
    name: str
    """The domain's name."""
    rows: int
    """The number of its rows."""
    training_rows: int
    """How many of them were trained on, with or without a label."""
    training_labels: int
    """How many labels were trained on."""
    held_out_labels: int
    """How many labels were held out to measure the accuracy."""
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
    """The sum of the four terms."""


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
    """The domain's name."""
    theorem_1: Theorem1 | None
    theorem_2: Theorem2 | None


class Measures(Distances):
    """A model's figures on held-out rows. The distances are means over the comparisons."""

    accuracy: dict[str, Figure]
    """The accuracy on each domain's held-out labels."""
    mean_accuracy: Figure = None
    """The mean of the accuracy over the domains."""
    min_accuracy: Figure = None
    """The accuracy on the worst domain."""
    probe_accuracy: Figure = None
    """How often a new network predicts a row's domain from its features. Guessing gets 1 /
    domains."""
    validation_accuracy: dict[str, Figure] = Field(default_factory=dict)
    """The accuracy on the training labels that the setting `validation` set aside."""


class Model(Measures):
    """One trained model: a critic, a seed, and whether it was fine-tuned."""

    name: str
    """The model's name."""
    critic: str
    """The kind of critic that it was trained with."""
    fine_tuned: bool
    """Whether it was fine-tuned."""
    diverged: bool
    """Whether its training ended in values that are not finite."""
    domain_weights: list[Figure]
    """Each domain's weight in its loss."""
    comparisons: list[Comparison]


class CriticRecord(Measures):
    """A critic's figures, as means over the seeds that did not diverge."""

    name: str
    """The kind of critic."""
    fine_tuned: bool
    """Whether these are the figures after fine-tuning."""
    seeds: int
    """The number of seeds that the means are taken over."""
    min_accuracy_range: tuple[float, float] | None
    """The lowest and the highest `min_accuracy` among those seeds."""


class WeightChoice(Record):
    """A critic's weight, as cross-validation on the training labels chose it."""

    critic: str
    """The kind of critic."""
    weight: float
    """The largest weight that was shown not to harm the predictions, or 0."""
    tried: tuple[float, ...]
    """The weights that were compared."""
    losses: list[Figure]
    """The Brier score at each weight in `tried`, as a mean over the domains."""


class InvariantSummary(Measures, Summary):
    """The summary of an `invariant` run. Its top-level measures are those of the predictor."""

    job: Literal["invariant"] = "invariant"
    protocol: str
    """How the rows were prepared, and what was trained on them."""
    domains: list[DomainRecord]
    """The domains, and how their rows were divided."""
    classes: list[Label]
    """The classes, in the order in which probabilities are stored."""
    predictor: str
    """The name of the model that made the predictions."""
    distance_labels: Literal["true", "predicted"]
    comparisons: list[Comparison]
    critics: list[CriticRecord]
    models: list[Model]
    critic_weights: list[WeightChoice] = Field(default_factory=list)
    """Empty unless `critic.weight` is unset, and every domain has labels."""

    def required_files(self) -> list[str]:
        return ["predictions.parquet", "curves.parquet", "models.safetensors", "predictor.json"]
