"""The result of `invariant` in words and figures: on the terminal, and on its page."""

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from matplotlib.figure import Figure

from raydal.errors import listed
from raydal.invariance.summary import CriticRecord, DomainRecord, InvariantSummary
from raydal.reports.figures import colours, legend, panel, short
from raydal.reports.page import Outline, Plot, Section
from raydal.reports.wording import Answer, Names, Table, figure, percent, predict_command
from raydal.runs.folder import Run


def answer(result: InvariantSummary, names: Names) -> Answer:
    known = {name: value for name, value in result.accuracy.items() if value is not None}
    done = f"Trained one classifier for {len(result.domains)} domains."
    trust, why = "Unknown: no domain has labels to measure it by.", _alikeness(result)
    if known:
        worst = next(d for d in result.domains if d.name == min(known, key=known.__getitem__))
        done += f" Accuracy: {percent(result.mean_accuracy or 0)} on average."
        low, high = worst.accuracy_interval or (0, 1)
        span = f"{percent(low, math.floor)} to {percent(high, math.ceil)}"
        trust = (
            f'Measured on held-out rows. The least accurate domain is "{worst.name}": {span}, at '
            "95% confidence."
        )
    if unknown := [each.name for each in result.domains if each.name not in known]:
        trust = f"Unknown for {listed(unknown)}, for lack of labels. " + (trust if known else "")
    step = "Predict new rows of any of these domains."
    return Answer(done, trust.strip(), why, step, predict_command(names))


def _alikeness(result: InvariantSummary) -> str:
    distance, floor = map(figure, (result.wasserstein_normalised, result.wasserstein_floor))
    plain = f"none-{result.predictor.partition('-')[2]}"
    without = "".join(
        f", against {figure(model.wasserstein_normalised)} for a model trained without aligning "
        "them"
        for model in result.models
        if model.name == plain != result.predictor and not model.diverged
    )
    return (
        f"In the classifier's features, the distance between the domains is {distance}{without}. "
        f"Identical domains would give {floor}."
    )


def domains(result: InvariantSummary) -> Table:
    rows = [_domain(domain, result.accuracy[domain.name]) for domain in result.domains]
    return Table(
        rows,
        [
            "domain",
            "accuracy",
            "95% interval",
            "rows",
            "training labels",
            "held-out labels",
        ],
    )


def critics(result: InvariantSummary) -> Table:
    header = [
        "critic",
        "mean accuracy",
        "lowest accuracy",
        "distance",
        "normalised",
        "if identical",
        "probe",
    ]
    return Table(list(map(_critic, result.critics)), header)


def distances(result: InvariantSummary) -> str:
    seeds = max(critic.seeds for critic in result.critics)
    opening = (f"Each row is a mean over {seeds} seeds. " if seeds > 1 else "") + "".join(
        f'Cross-validation gave the critic "{each.critic}" a weight of {each.weight:g}. '
        for each in result.critic_weights
    )
    return opening + (
        "A critic is a network that tries to tell the domains apart, and the classifier learns "
        'features that fool it; "none" is trained without one. The distance is the Wasserstein '
        "distance between the domains' features and labels. Compare models by the normalised one, "
        'since smaller features alone would reduce the other. "if identical" is the normalised '
        'distance between two halves of one domain. "probe" is how often a separate network can '
        "tell a row's domain from its features, where guessing gets "
        f"{1 / len(result.domains):.2f}."
    )


def theorems(result: InvariantSummary) -> Iterator[str | Table]:
    proved = [
        [each.domain, *map(figure, (each.wasserstein, first.bound, second.risk_gap, second.bound))]
        for each in result.comparisons
        if (first := each.theorem_1) and (second := each.theorem_2)
    ]
    if proved:
        yield (
            "Theorems 1 and 2 of Andéol et al. (2021) bound the distance between a domain and the "
            "rest, and how much the classifier's loss differs between them. The bounds hold for "
            "the held-out rows, and are usually loose."
        )
    yield Table(
        proved,
        ["domain, against the rest", "distance", "its bound", "difference in loss", "its bound"],
    )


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
        critic.name + (", fine-tuned" if critic.fine_tuned else ""),
        figure(critic.mean_accuracy),
        least,
        *map(figure, (*distances, critic.probe_accuracy)),
    ]


_LOSSES = {
    "classification": "The loss on the labelled rows.",
    "critics": (
        "How well the critics tell the domains apart during training. The classifier tries to "
        "lower it."
    ),
    "entropy": "The entropy of the predictions.",
    "vat": "The virtual adversarial loss.",
    "mixup": "The virtual mixup loss.",
}


def details(result: InvariantSummary, run: Run, verbose: bool) -> Iterator[str | Table]:
    yield domains(result)
    if verbose:
        yield _training(result)
        yield from (critics(result), distances(result), *theorems(result))


def _training(result: InvariantSummary) -> str:
    return (
        f'The predictions come from the model "{result.predictor}". Data and training: '
        f"{result.protocol}."
    )


def outline(summary: InvariantSummary, run: Run) -> Outline:
    title = f"One classifier for {len(summary.domains)} domains"
    return Outline(title, list(_sections(summary, run)))


def _sections(summary: InvariantSummary, run: Run) -> Iterator[Section]:
    yield Section("Accuracy", [domains(summary), _training(summary)])
    alike: list[str | Table] = [distances(summary), critics(summary), *theorems(summary)]
    yield Section("How alike the domains have become", alike)
    curves = run.tables["curves"]
    drawn = (loss for loss in _LOSSES if any(curves[loss].to_pylist()))
    yield Section(
        "Training", [Plot(k, _LOSSES[k], partial(_plot_curves, curves, k)) for k in drawn]
    )
    if found := [plot._replace(saved=True) for plot in explanations(run)]:
        yield Section("The features, and what the predictions rest on", found)


def explanations(run: Run) -> Iterator[Plot]:
    """The pictures that also stand in the run's folder."""
    assert run.predictor
    domains = [record.name for record in run.record.data]
    if umap := run.tables.get("umap"):
        caption = (
            "A two-dimensional map (UMAP) of the features of held-out rows. The domains are "
            "aligned if their colours mix within each class."
        )
        yield Plot("umap", caption, partial(_plot_feature_map, umap))
    caption = (
        "How much each input contributes to the predictions for held-out rows, by layer-wise "
        "relevance propagation (LRP-γ)."
    )
    if columns := run.tables.get("columns"):
        yield Plot("relevance", caption, partial(_plot_column_relevance, columns, domains))
    if arrays := run.weights.get("relevance"):
        draw = partial(_plot_image_relevance, arrays, domains, run.predictor.classes)
        yield Plot("relevance", caption, draw)
        if "grid" in arrays:
            caption = "An invariant model responds to the digit, and alike in every colour."
            draw = partial(_plot_response_grid, arrays["grid"], arrays["responses"])
            yield Plot("responses", caption, draw)


_MOST_COLUMNS = 20


def _plot_curves(table: pa.Table, loss: str) -> Figure:
    """A colour for each critic. Fine-tuning goes on from the last step of its model."""
    figure, axes = panel(xlabel="step", ylabel=loss)
    models = table["model"].unique().to_pylist()
    critics = list(dict.fromkeys(model.partition("-")[0] for model in models))
    last = 0
    for model in models:
        own = table.filter(pc.equal(table["model"], model))
        steps = own["step"].to_numpy()
        steps, last = (steps + last, last) if model.endswith("-tuned") else (steps, steps[-1])
        colour = colours(len(critics))[critics.index(model.partition("-")[0])]
        axes.plot(steps, own[loss].to_numpy(), color=colour, linewidth=1.2)
    legend(axes, critics)
    return figure


def _plot_feature_map(table: pa.Table) -> Figure:
    figure = Figure((12, 4.8), layout="constrained")
    # Or the last domain would cover the others.
    table = table.take(np.random.default_rng(0).permutation(len(table)))
    panels = [
        ("before", "domain", "Before training, by domain"),
        ("after", "domain", "After training, by domain"),
        ("after", "label", "After training, by predicted class"),
    ]
    for axes, (stage, by, title) in zip(figure.subplots(1, 3), panels, strict=True):
        names, numbers = np.unique(table[by].to_pylist(), return_inverse=True)
        places = (table[f"{stage}_{axis}"].to_numpy() for axis in "xy")
        axes.scatter(*places, c=colours(len(names))[numbers], s=7, alpha=0.7, linewidths=0)
        axes.set(title=title, xticks=[], yticks=[])
        columns = 5 if max(len(short(name)) for name in names) < 8 else 2
        legend(axes, names.tolist(), loc="upper center", bbox_to_anchor=(0.5, 0), ncols=columns)
    return figure


def _plot_column_relevance(table: pa.Table, domains: Sequence[str]) -> Figure:
    shares = table["relevance"].to_numpy().reshape(len(domains), -1)
    top = np.argsort(-shares.mean(0), kind="stable")[:_MOST_COLUMNS]
    figure = Figure((8, 1.5 + 0.25 * max(len(top), len(domains))), layout="constrained")
    axes, places = figure.subplots(), np.arange(len(top))
    for share, colour in zip(shares, colours(len(domains)), strict=True):
        axes.plot(share[top], places, "o", color=colour, alpha=0.8)
    axes.set_yticks(places, [short(name) for name in table["column"].take(top).to_pylist()])
    axes.set(title="The columns that the predictions rest on", xlabel="share of the relevance")
    axes.set_xlim(left=0)
    axes.invert_yaxis()
    axes.grid(axis="y", alpha=0.3)
    legend(axes, domains, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def _visible(image: np.ndarray) -> np.ndarray:
    """(channels, height, width) as RGB from 0 to 1."""
    image = (image + 1) / 2 if image.min() < 0 else image
    rgb = image if len(image) == 3 else image.mean(0, keepdims=True).repeat(3, 0)
    return rgb.transpose(1, 2, 0).clip(0, 1)


def _signed(values: np.ndarray) -> np.ndarray:
    """From −1 to 1, where a few peaks do not wash out the rest."""
    return np.clip(values / (np.quantile(np.abs(values), 0.995) or 1.0), -1, 1)


def _plot_image_relevance(
    arrays: dict[str, np.ndarray], domains: Sequence[str], classes: Sequence[object]
) -> Figure:
    columns = np.bincount(arrays["domains"]).max()
    figure = Figure((1.2 * columns + 0.5, 2.6 * len(domains) + 0.4), layout="constrained")
    figure.suptitle("Means of similar held-out images: red speaks for the class, and blue against")
    grid = figure.subplots(2 * len(domains), columns, squeeze=False)
    for axes in grid.flat:
        axes.set(xticks=[], yticks=[], frame_on=False)
    for domain, name in enumerate(domains):
        above, below = grid[2 * domain : 2 * domain + 2]
        above[0].set_ylabel(short(name))
        for column, row in enumerate(np.flatnonzero(arrays["domains"] == domain)):
            above[column].imshow(_visible(arrays["images"][row]))
            above[column].set_title(short(classes[arrays["classes"][row]]))
            below[column].imshow(_signed(arrays["relevance"][row].sum(0)), "bwr", vmin=-1, vmax=1)
    return figure


def _plot_response_grid(images: np.ndarray, responses: np.ndarray) -> Figure:
    """Each response keeps its three channels, about a middle grey."""

    def tiled(tiles: np.ndarray) -> np.ndarray:
        framed = np.pad(tiles, [(0, 0)] * 3 + [(1, 1)] * 2, constant_values=1)
        return np.vstack([np.hstack([_visible(tile) for tile in row]) for row in framed])

    figure = Figure((12, 4), layout="constrained")
    shown = np.array([[(_signed(tile) + 1) / 2 for tile in row] for row in responses])
    titles = "Digits by colour", "The relevance of each pixel and channel for the digit"
    for axes, tiles, title in zip(figure.subplots(1, 2), (images, shown), titles, strict=True):
        axes.imshow(tiled(tiles))
        axes.set(title=title, xticks=[], yticks=[], frame_on=False)
    return figure
