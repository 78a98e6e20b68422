"""The result of `invariant` in words."""

import math

from raydal.errors import listed
from raydal.invariant.summary import CriticRecord, DomainRecord, InvariantSummary
from raydal.reports.words import labels
from raydal.reports.words.answer import Answer, Names
from raydal.reports.words.numbers import Tabled, figure, percent


def answer(result: InvariantSummary, names: Names) -> Answer:
    known = {name: value for name, value in result.accuracy.items() if value is not None}
    done = f"Trained one classifier for {len(result.domains)} domains."
    trust, why = "Unknown: no domain has labels to measure it by.", _alikeness(result)
    if known:
        worst = next(d for d in result.domains if d.name == min(known, key=known.__getitem__))
        done += f" Accuracy: {percent(result.mean_accuracy or 0)} on average."
        low, high = worst.accuracy_interval or (0, 1)
        span = f"{percent(low, math.floor)} to {percent(high, math.ceil)}"
        trust = f"Measured on held-out rows. The worst is {worst.name}: {span}, at 95% confidence."
    if unknown := [each.name for each in result.domains if each.name not in known]:
        trust = f"Unknown for {listed(unknown)}, without labels to measure by. " + trust * bool(
            known
        )
    step = "Predict new rows of any of these domains."
    return Answer(done, trust.strip(), why, step, labels.predict(names))


def _alikeness(result: InvariantSummary) -> str:
    distance, floor = map(figure, (result.wasserstein_normalised, result.wasserstein_floor))
    plain = f"none-{result.predictor.partition('-')[2]}"
    without = "".join(
        f", and {figure(model.wasserstein_normalised)} without a critic"
        for model in result.models
        if model.name == plain != result.predictor and not model.diverged
    )
    return f"Its features put the domains {distance} apart{without}; alike ones would be {floor}."


def domains(result: InvariantSummary) -> Tabled:
    rows = [_domain(domain, result.accuracy[domain.name]) for domain in result.domains]
    return rows, [
        "domain",
        "accuracy",
        "95% interval",
        "rows",
        "training labels",
        "held-out labels",
    ]


def critics(result: InvariantSummary) -> Tabled:
    header = ["critic", "mean accuracy", "least", "distance", "normalised", "its floor", "probe"]
    return list(map(_critic, result.critics)), header


def distances(result: InvariantSummary) -> str:
    seeds = max(critic.seeds for critic in result.critics)
    opening = f"Each row is a mean over {seeds} seeds. " * (seeds > 1) + "".join(
        f"Cross-validation gave the critic {each.critic} a weight of {each.weight:g}. "
        for each in result.critic_weights
    )
    return opening + (
        "The distance between the domains shrinks with the features, so judge by the normalised "
        "one. Its floor is that between two halves of one domain. The probe is how often a fresh "
        "network tells a row's domain from its features, where guessing gets "
        f"{1 / len(result.domains):.2f}."
    )


def theorems(result: InvariantSummary) -> Tabled:
    proved = [
        [each.domain, *map(figure, (each.wasserstein, first.bound, second.risk_gap, second.bound))]
        for each in result.comparisons
        if (first := each.theorem_1) and (second := each.theorem_2)
    ]
    return proved, ["against the rest", "distance", "≤ Theorem 1", "gap in risk", "≤ Theorem 2"]


def _domain(domain: DomainRecord, accuracy: float | None) -> list[str]:
    counts = domain.rows, domain.training_labels, domain.held_out_labels
    interval = " to ".join(map(figure, domain.accuracy_interval or ()))
    return [domain.name, figure(accuracy), interval, *(f"{count:,}" for count in counts)]


def _critic(critic: CriticRecord) -> list[str]:
    least = figure(critic.min_accuracy)
    if critic.seeds > 1 and critic.min_accuracy_range:
        least += f" ({' to '.join(map(figure, critic.min_accuracy_range))})"
    distances = critic.wasserstein, critic.wasserstein_normalised, critic.wasserstein_floor
    return [
        critic.name + ", fine-tuned" * critic.fine_tuned,
        figure(critic.mean_accuracy),
        least,
        *map(figure, (*distances, critic.probe_accuracy)),
    ]
