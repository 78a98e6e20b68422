"""What a sweep searches, and the driver's record of its trials, their runs and their units."""

import math
import threading
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import pydantic

from raydal.errors import InputError
from raydal.progress import ProgressCallback
from raydal.records import Figure
from raydal.runs import folder as folders
from raydal.runs.files import FileStore
from raydal.runs.folder import Run
from raydal.runs.locations import Location
from raydal.runs.records import GroupSizes, UnitCount
from raydal.sweeps.summary import Outcome, Status, Trial
from raydal.sweeps.tracking import Entry, Log

Point = dict[str, int | float]
"""For each axis, a number in its range or the place of one of its choices."""


class Range(NamedTuple):
    low: float
    high: float
    log: bool
    whole: bool
    """Whether it holds integers only. Both ends belong to it."""


class Space(NamedTuple):
    axes: dict[str, list[object] | Range]
    method: Literal["grid", "random", "optuna"]
    samples: int
    """The number of trials, or for a grid the draws from the ranges at each of its points."""
    seed: int
    rungs: int = 1
    """How often a trial reports a score. ASHA may stop it at all but the last."""
    reduction: int = 2
    """One trial in so many passes a rung."""

    @property
    def size(self) -> int:
        lists = (axis for axis in self.axes.values() if isinstance(axis, list))
        return self.samples * (math.prod(map(len, lists)) if self.method == "grid" else 1)

    def values(self, point: Point) -> dict[str, object]:
        return {
            key: axis[int(point[key])] if isinstance(axis, list) else point[key]
            for key, axis in self.axes.items()
        }


class TrialState(NamedTuple):
    point: Point
    scores: list[float]
    """One for each rung that it reached. Lower is better, and infinity is the worst."""
    over: bool


class _Entry(pydantic.BaseModel):
    point: Point
    group_sizes: GroupSizes = {}
    rungs: list[Figure] = []
    """The score at each rung."""
    status: Status | Literal["running"] = "running"
    outcome: dict[str, object] = {}
    """Further fields of its `Trial`."""
    units: int = 0


class _Contents(pydantic.BaseModel):
    version: str
    entries: list[_Entry] = []


class TrialStore(FileStore):
    """A sweep's trials and units. Trials call it in one thread, and the search in another."""

    def __init__(
        self,
        folder: Location,
        space: Space,
        version: str,
        illustrate: Callable[[Run], Run],
        progress: ProgressCallback | None,
        log: Log = lambda entry: None,
    ) -> None:
        """The trials of another `version` keep their points, and are scored anew."""
        super().__init__(folder / "units")
        self._root, self._space, self._illustrate = folder, space, illustrate
        self._progress = progress or (lambda stage, done, total: None)
        self._lock, self._log = threading.RLock(), log
        try:
            earlier = _Contents.model_validate_json(self.read("trials.json") or b"")
        except pydantic.ValidationError:
            earlier = _Contents(version=version)
        self._contents = _Contents(version=version, entries=earlier.entries)
        self._entries = self._contents.entries
        self._computed = self._reused = 0
        for number, entry in enumerate(self._entries):
            if earlier.version == version and self._is_finished(entry):
                self._reused += entry.units * (number < space.size)
                self._track(number)
            else:
                self._reopen(number)
        self._show()

    def _is_finished(self, entry: _Entry) -> bool:
        """Whether a trial can be kept. A `failed` one may have met a passing fault."""
        try:
            if name := entry.outcome.get("run"):
                folders.load(self._root / str(name))
        except InputError:
            return False
        return entry.status not in ("running", "failed")

    def _reopen(self, number: int) -> None:
        entry = self._entries[number]
        self._entries[number] = _Entry(point=entry.point, group_sizes=entry.group_sizes)

    def _save(self) -> None:
        self.write("trials.json", self._contents.model_dump_json().encode())
        self._show()

    def _show(self) -> None:
        over = sum(entry.status != "running" for entry in self._entries[: self._space.size])
        self._progress("trials", over, self._space.size)

    def _track(self, number: int) -> None:
        entry, settings = self._entries[number], self._space.values(self._entries[number].point)
        outcome: dict[str, Any] = entry.outcome
        figures = outcome.get("scores", {}) | {
            k: outcome.get(k) for k in ("score", "oracle_accuracy")
        }
        self._log(
            Entry(number, f"trial {number}", settings, figures, entry.status, len(entry.rungs))
        )

    def states(self) -> list[TrialState]:
        with self._lock:
            return [
                TrialState(
                    entry.point,
                    [math.inf if score is None else score for score in entry.rungs],
                    entry.status != "running",
                )
                for entry in self._entries
            ]

    def add(self, point: Point) -> None:
        with self._lock:
            self._entries.append(_Entry(point=point))
            self._save()

    def start(self, number: int) -> tuple[dict[str, object], GroupSizes]:
        with self._lock:
            self._reopen(number)
            entry = self._entries[number]
            return self._space.values(entry.point), entry.group_sizes

    def note_groups(self, number: int, sizes: GroupSizes) -> None:
        with self._lock:
            self._entries[number].group_sizes = dict(sizes)
            self._save()

    def advance(self, number: int, stage: str, done: int, total: int) -> None:
        self._progress(f"trial {number}: {stage}", done, total)

    def record(
        self, number: int, run: Run | None, outcome: Outcome, score: float | None, last: bool
    ) -> None:
        name = f"trials/{number:03}" if run else None
        if run and name:
            # An earlier result of the sweep would speak of the run that this replaces.
            folders.unfinish(self._root)
            folders.save(self._illustrate(run), self._root / name)
        with self._lock:
            entry = self._entries[number]
            entry.rungs.append(score)
            entry.status = outcome.fault or ("done" if last else "running")
            entry.outcome = {
                "score": score,
                "scores": outcome.scores,
                "reason": outcome.reason,
                "oracle_accuracy": outcome.oracle_accuracy,
                "metric": outcome.metric,
                "run": name,
            }
            if run:
                entry.units = run.summary.units.computed + run.summary.units.reused
                self.count(run.summary.units)
            self._save()
            self._track(number)

    def stop(self, number: int) -> None:
        self._end(number, "stopped")

    def fail(self, number: int, cause: str) -> None:
        self._end(number, "failed", score=None, reason=cause)

    def _end(self, number: int, status: Status, **outcome: object) -> None:
        with self._lock:
            if (entry := self._entries[number]).status == "running":
                entry.status, entry.outcome = status, entry.outcome | outcome
                self._save()
                self._track(number)

    def count(self, units: UnitCount) -> None:
        self._computed += units.computed
        self._reused += units.reused

    def units(self) -> UnitCount:
        return UnitCount(computed=self._computed, reused=self._reused)

    def trials(self) -> list[Trial]:
        return [
            Trial.model_validate(
                {"number": number, "settings": self._space.values(e.point), "status": e.status}
                | e.outcome
            )
            for number, e in enumerate(self._entries[: self._space.size])
        ]
