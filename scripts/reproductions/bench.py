"""Where an experiment's runs, tables and figures go."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
from matplotlib.figure import Figure

import raydal
from raydal.cli.progress import progress_bars
from raydal.machine import data_folder
from raydal.reports.figures import content
from raydal.runs.files import write_whole
from raydal.runs.store import code_version


@dataclass(frozen=True)
class Bench:
    name: str
    folder: Path
    preset: str
    trials: int | None
    workers: int | None

    def seeds(self, count: int) -> range:
        return range(self.trials or count)

    def run(self, name: str, job: Callable[..., Any], *data: Any, **options: Any) -> Any:
        """Experiments share a run if its code, data and options are the same."""
        options = {"preset": self.preset, **options}
        key = joblib.hash([code_version(), data_folder(None), *map(_content, data), options])
        folder = self.folder / f"{name}-{key[:8]}"
        if (folder / "summary.json").exists():
            return raydal.load(folder)
        with progress_bars() as progress:
            return job(*data, out=folder, progress=progress, **{"workers": self.workers, **options})

    def save(self, figure: Figure, part: str = "") -> None:
        stem = f"{self.name}-{part}".rstrip("-")
        for format in ("pdf", "png"):
            write_whole(self.folder / f"{stem}.{format}", content(figure, format))
        print(f"Saved {self.folder / stem}.pdf and .png")


def _content(data: object) -> object:
    """A config's text, where a named data set or an array stands for itself."""
    return data.read_bytes() if isinstance(data, Path) else data


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In Markdown."""
    print()
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(f"{v:.3f}" if isinstance(v, float) else str(v) for v in row), "|")
    print()


def spread(values: Iterable[float]) -> str:
    """The mean, and of several values the standard deviation."""
    values = list(values)
    mean = f"{statistics.fmean(values):.3f}"
    return f"{mean} ± {statistics.stdev(values):.3f}" if len(values) > 1 else mean
