"""Two small examples of why an alignment may have more than one answer."""

import numpy as np
from bench import Bench, table
from matplotlib.figure import Figure
from numpy.typing import NDArray

import raydal
from raydal.reports.adapt_figures import by_model
from raydal.reports.figures import colours

_ROWS, _DRAWN = 12_000, 700
_TRUE_TURN = 1.0


def _ring(seed: int, lopsided: bool) -> tuple[NDArray, NDArray]:
    """Points on a circle, labelled by their half of it."""
    rng = np.random.default_rng(seed)
    angles = 2 * np.pi * (rng.beta(1.1, 2.2, _ROWS) if lopsided else rng.random(_ROWS))
    radii = rng.normal(1, 0.07, (_ROWS, 1))
    return radii * np.stack([np.cos(angles), np.sin(angles)], 1), (np.cos(angles) > 0).astype(int)


def _turned(x: NDArray, angle: float) -> NDArray:
    return x @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]


def figure_1(bench: Bench) -> None:
    """Every rotation aligns an even ring, and only one aligns a lopsided ring."""
    figure, rows = Figure((9, 4.9), layout="constrained"), []
    for name, panels in zip(("even", "lopsided"), figure.subplots(2, 4), strict=True):
        (source, labels), (target, truth) = (_ring(seed, name != "even") for seed in (0, 1))
        verdict = bench.run(f"ring-{name}", raydal.certify, source, workers=0).verdict
        shown = [(source, labels, "The source")]
        for extra in (0, 120, 180):
            mapped = _turned(target, np.radians(extra))
            right = ((mapped[:, 0] > 0) == truth).mean()
            shown.append((mapped, truth, f"The target, {extra}° off: {right:.0%} right"))
        for axes, (x, y, title) in zip(panels, shown, strict=True):
            axes.scatter(*x[:_DRAWN].T, c=colours(2)[y[:_DRAWN]], s=6, linewidths=0)
            axes.set(title=title, xticks=[], yticks=[], aspect=1, frame_on=False)
            axes.set(xlim=(-1.3, 1.3), ylim=(-1.3, 1.3))
            axes.title.set_size(9)
        panels[0].set_ylabel(f"{name}: {verdict}", weight="bold")
        rows.append([name, verdict])
    table(["Ring", "Verdict"], rows)
    bench.save(figure)


def _clusters(seed: int) -> tuple[NDArray, NDArray]:
    """Three equally common classes of different shapes, which no linear map exchanges."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=_ROWS)
    centres = np.array([[0, 0], [6, 0], [1, 5]])
    spreads = np.array([[1, 0.3], [0.3, 1], [0.5, 0.5]])
    return centres[labels] + spreads[labels] * rng.normal(size=(_ROWS, 2)), labels


def proposition_4_2(bench: Bench) -> None:
    """Where the map is identifiable, invertible encoders that align the domains are right."""
    (x, labels), families = _clusters(1), ["orthogonal", "mlp"]
    target = _turned(x, _TRUE_TURN), labels
    verdict = bench.run("clusters-certificate", raydal.certify, x, workers=0).verdict
    sizes = {"batch": 64, "discriminator_width": 64} if bench.preset == "quick" else {}
    settings = {f"{family}.{key}": size for family in families for key, size in sizes.items()}
    result = bench.run(
        "clusters", raydal.adapt, _clusters(0), target, family=families, settings=settings
    )
    members, rows = [model for model in result.models if model.kind == "member"], []
    for family in families:
        for answer, right in [("right", True), ("wrong", False)]:
            own = (m for m in members if m.family == family and (m.oracle_accuracy > 0.95) == right)
            if found := [model.divergence for model in own]:
                rows.append([family, answer, len(found), min(found), max(found)])
    print(f"The clusters are {verdict}.")
    table(["Encoders", "Labels", "Members", "Least divergence", "Greatest"], rows)
    bench.save(by_model(members, "divergence"))
