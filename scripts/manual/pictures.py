"""The manual's pictures. `examples.py --write` draws them from the runs of each guide.

Most are figures of those runs' own reports. The rings are a guide's data with raydal's verdicts,
and the cluster is a diagram.
"""

import io
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

import raydal
from raydal.reports.figures import content, styled

_DOCS = Path(__file__).parents[2] / "docs"
FIGURES = {
    "tutorial": {"units.png": ("run", "moved-1")},
    "domains": {"domains.png": ("by-airport", "domains")},
    "monitoring": {"monitoring.png": ("monitor", "domains")},
    "regression": {"regression.png": ("air-time", "residuals")},
    "tune": {"sweep.png": ("sweep", "held-out-by-rows")},
}
"""For each guide: the picture's file, the run's folder, and the figure's name in the report."""
_COLOURS = 64
_RING_POINTS = 500
_RING_ROTATION = 2
"""The angle by which the guide rotates each ring, in radians."""


def draw(page: str, folder: Path) -> None:
    """Draw the pictures of the guide `page`, whose examples have run in `folder`."""
    for name, (run, figure) in FIGURES.get(page, {}).items():
        raydal.report(folder / run, figures=folder / "figures" / run, format="png")
        _save((folder / "figures" / run / f"{figure}.png").read_bytes(), name)
    with styled():
        if page == "certify":
            _save(content(_rings(folder), "png"), "rings.png")
        if page == "clusters":
            _save(content(_cluster(), "png"), "cluster.png")


def _save(png: bytes, name: str) -> None:
    """Save with a palette, which makes a plot about a third of the size."""
    image = Image.open(io.BytesIO(png)).convert("RGB")
    image.quantize(_COLOURS, Image.Quantize.MAXCOVERAGE).save(_DOCS / name, optimize=True)


def _rings(folder: Path) -> Figure:
    """Each ring, and its rotated copy as three different alignments would turn it back."""
    figure = Figure((7.4, 3.9), layout="constrained")
    for name, panels in zip(("even", "lopsided"), figure.subplots(2, 4), strict=True):
        source, target = (pd.read_csv(folder / f"{name}{end}.csv") for end in ("", "-rotated"))
        shown = [("The source", (source.x + 1j * source.y).to_numpy(), source.side == "right")]
        for wrong_by in (0, 120, 180):
            angle = np.radians(wrong_by) - _RING_ROTATION
            points = (target.x + 1j * target.y).to_numpy() * np.exp(1j * angle)
            accuracy = ((points.real > 0) == (target.side == "right")).mean()
            title = f"Target, {wrong_by}° off: {accuracy:.0%} right"
            shown.append((title, points, target.side == "right"))
        for axes, (title, points, classes) in zip(panels, shown, strict=True):
            drawn, colours = points[:_RING_POINTS], np.where(classes[:_RING_POINTS], "C1", "C0")
            axes.scatter(drawn.real, drawn.imag, c=colours, s=5, linewidths=0)
            axes.set(xlim=(-1.3, 1.3), ylim=(-1.3, 1.3), xticks=[], yticks=[], aspect=1)
            axes.set_frame_on(False)
            axes.set_title(title, size=8)
        verdict = raydal.load(folder / f"{name}-certificate").verdict
        panels[0].set_ylabel(f"{name}: {verdict}", weight="bold")
    return figure


def _cluster() -> Figure:
    """A diagram of what the driver and the nodes exchange."""
    figure = Figure((7.4, 2.5), layout="constrained")
    axes = figure.add_subplot(xlim=(0, 100), ylim=(0, 34))
    axes.set_axis_off()

    def box(x: float, y: float, text: str, colour: str) -> None:
        frame = {"boxstyle": "round,pad=0.7", "facecolor": colour, "edgecolor": "0.35"}
        axes.text(x, y, text, ha="center", va="center", bbox=frame)

    def arrow(start: tuple[float, float], end: tuple[float, float]) -> None:
        axes.annotate("", end, start, arrowprops={"arrowstyle": "-|>", "color": "0.25"})

    box(8, 27, "Your data\nfiles", "0.95")
    box(8, 7, "Run folder\nor s3://…", "0.95")
    box(32, 17, "Driver\n\nraydal adapt …\n--address …", "#d6e6f4")
    arrow((15, 25), (22, 21))
    arrow((22, 13), (15, 9))
    arrow((42.5, 19), (71, 19))
    arrow((71, 15), (42.5, 15))
    axes.text(57, 20.5, "code, rows and\nunits of work", ha="center", va="bottom")
    axes.text(57, 13.5, "trained models\nand checkpoints", ha="center", va="top")
    nodes = ["Node 1: workers 1, 2", "Node 2: workers 3, 4", "Node 3: workers 5, 6"]
    for y, node in zip((24, 16, 8), nodes, strict=True):
        box(86, y, node, "#dcefd9")
    axes.plot([72, 99.5, 99.5, 72, 72], [2.5, 2.5, 33, 33, 2.5], "--", color="0.5", linewidth=1)
    axes.text(86, 30, "Ray cluster", ha="center", va="center", weight="bold")
    return figure
