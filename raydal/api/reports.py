"""`report`, and the drawing that every saved run gets. matplotlib is slow to import."""

import contextlib
import importlib
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

from raydal.errors import InputError, listed
from raydal.runs import folder as folders
from raydal.runs.folder import Run
from raydal.runs.overwriting import check_output, output_file
from raydal.runs.paths import to_read, to_write


@contextlib.contextmanager
def preloading() -> Iterator[None]:
    """Import what draws a page while a job computes."""
    with ThreadPoolExecutor(1) as importer:
        importer.submit(importlib.import_module, "matplotlib.figure")
        yield


def illustrated(run: Run) -> Run:
    from raydal.reports import page

    return page.illustrated(run)


def report(
    run: str | os.PathLike[str],
    *,
    figures: str | os.PathLike[str] | None = None,
    format: Literal["pdf", "svg", "png"] = "pdf",
) -> Path:
    """Write a saved run's `report.html` anew, with no training.

    A page or a figure that raydal did not write, or that has changed since, is refused.

    Args:
        run: The run's folder.
        figures: A folder that gets each figure as a file of its own, for a paper.
        format: The format of those files.

    Returns:
        The path of the page.

    Examples:
        >>> raydal.report("run").name
        'report.html'
    """
    folder = to_read(run)
    loaded = folders.load(folder)

    from raydal.reports import page
    from raydal.reports.plots.style import FORMATS

    if format not in FORMATS:
        raise InputError(f'there is no format "{format}": use {listed(FORMATS)}')
    # The figures come first, since a shared run's own folder may be read-only.
    if figures is not None:
        files = {to_write(figures) / name: x for name, x in page.figures(loaded, format).items()}
        for path in files:
            check_output(path)
        for path, content in files.items():
            with output_file(path, loaded.privacy) as file:
                file.write(content)
    folders.replace_report(folder, page.page(loaded))
    return folder / folders.REPORT
