"""Progress on standard error: bars in a terminal, and an occasional line in a log."""

import contextlib
import datetime
import sys
import time
from collections.abc import Iterator

import rich.progress
from rich.console import Console

from raydal.progress import ProgressCallback

_SECONDS_A_LINE = 30
_WORDS = {
    "the kind of shift": "diagnosing the shift",
    "the unadapted baseline": "training the unadapted baseline",
    "WOMP-trained models": "training the final model",
    "members": "training",
    "holding out domains": "testing on held-out domains",
    "domains": "assessing each domain or period",
    "projection check": "checking the dropped dimensions",
    "rival search": "looking for a second alignment",
    "restarts": "searching",
    "moment conditions": "testing the moments",
    "margins": "measuring the distances between classes",
    "other sample sizes": "estimating how many rows are needed",
    "critic class": "training with the class critic",
    "critic joint": "training with the joint critic",
    "critic marginal": "training with the marginal critic",
    "critic none": "training without a critic",
    "neighbours": "finding nearest neighbours",
    "measuring": "measuring accuracy and distances",
    "relevance": "explaining the predictions",
    "responses": "explaining the responses to colours",
    "UMAP": "mapping the features (UMAP)",
}
"""What to show for the parts of a stage's name. The names themselves must stay as they are, since
seeds are derived from them and runs record them."""


def _in_words(stage: str) -> str:
    return ": ".join(_WORDS.get(part, part) for part in stage.split(": "))


@contextlib.contextmanager
def progress_bars() -> Iterator[ProgressCallback]:
    if not sys.stderr.isatty():
        yield _lines()
        return
    bars = rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.TaskProgressColumn(),
        rich.progress.TimeElapsedColumn(),
        rich.progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=4,
        speed_estimate_period=300,
    )
    tasks: dict[str, rich.progress.TaskID] = {}
    starting = bars.add_task("starting", total=None)

    def update(stage: str, done: int, total: int) -> None:
        bars.update(starting, visible=False)
        if stage not in tasks:
            tasks[stage] = bars.add_task(_in_words(stage))
        bars.update(tasks[stage], completed=done, total=total, visible=done < total)

    with bars:
        yield update


def _lines() -> ProgressCallback:
    # Time left is measured from a stage's first step, since it may wait behind another.
    first: dict[str, tuple[float, int]] = {}
    finished: set[str] = set()
    last_line = time.monotonic()

    def update(stage: str, done: int, total: int) -> None:
        nonlocal last_line
        if not done or stage in finished:
            return
        now = time.monotonic()
        since, done_then = first.setdefault(stage, (now, done))
        if done == total:
            finished.add(stage)
            print(f"{_in_words(stage)}: done", file=sys.stderr)
        elif now - last_line > _SECONDS_A_LINE and done > done_then:
            left = datetime.timedelta(
                seconds=round((now - since) * (total - done) / (done - done_then))
            )
            print(f"{_in_words(stage)}: {done / total:.0%}, {left} left", file=sys.stderr)
        else:
            return
        last_line = now

    return update
