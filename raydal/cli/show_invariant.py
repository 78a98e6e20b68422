"""The result of `invariant` in words."""

from raydal import Invariance
from raydal.cli.words import ending, figure, say, table
from raydal.runs.invariant import CriticRecord, DomainRecord


def invariance(result: Invariance) -> None:
    count = len(result.domains)
    say(
        f"One classifier for {count} domains: predicting with {result.predictor}", "bold", gap=False
    )
    say(f"Protocol: {result.protocol}.", gap=False)
    table(
        (_domain(domain, result.accuracy[domain.name]) for domain in result.domains),
        ["domain", "rows", "training labels", "held-out labels", "accuracy", "95% interval"],
    )
    table(
        map(_critic, result.critics),
        ["critic", "mean accuracy", "least", "distance", "normalised", "its floor", "probe"],
    )
    seeds = result.settings["seeds"]
    say(
        f"Each row is a mean over {seeds} seeds. "
        * (seeds > 1)
        + "The distance between the domains shrinks with the features, so judge by the normalised "
        "one. Its floor is that between two halves of one domain. The probe is how often a fresh "
        f"network tells a row's domain from its features, where guessing gets {1 / count:.2f}."
    )
    proved = [
        [each.domain, *map(figure, (each.wasserstein, first.bound, second.risk_gap, second.bound))]
        for each in result.comparisons
        if (first := each.theorem_1) and (second := each.theorem_2)
    ]
    if proved:
        table(proved, ["against the rest", "distance", "≤ Theorem 1", "gap in risk", "≤ Theorem 2"])
    ending(result)


def _domain(domain: DomainRecord, accuracy: float | None) -> list[str]:
    counts = domain.rows, domain.training_labels, domain.held_out_labels
    interval = " to ".join(map(figure, domain.accuracy_interval or ()))
    return [domain.name, *(f"{count:,}" for count in counts), figure(accuracy), interval]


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
