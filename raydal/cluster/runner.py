"""Send units to a pool, unless the store has their results, and report their progress."""

import collections
import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar, cast

import numpy as np

from raydal.arrays import Arrays
from raydal.cluster import printing
from raydal.cluster.execution import (
    Assignment,
    Execution,
    Hardware,
    Outcome,
    Place,
    Pool,
)
from raydal.cluster.groups import Groups
from raydal.errors import InputError, JobError, listed
from raydal.progress import ProgressCallback
from raydal.records import Notice, notices
from raydal.runs.files import FileStore
from raydal.runs.records import GroupSizes, Wave, WorkerRecord
from raydal.runs.store import Store
from raydal.settings import Precision
from raydal.units import Failure, Unit, unflatten

R = TypeVar("R")

_CHECKPOINT = ".checkpoint"
_STEPS_WORTH_A_PAUSE = 500
PRINTED = "printed.log"
"""The file, beside the stored units, of what users' code has printed."""


@dataclass
class Runner:
    """Runs a job's units: from the store if it has their results, and else on the pool."""

    pool: Pool
    hardware: Hardware
    threads: int
    group_size: int | None = None
    """The size of all groups, if the user has chosen one."""
    group_sizes: GroupSizes = field(default_factory=dict)
    """The sizes chosen so far. A job that is run again starts with its earlier ones."""
    on_group_sizes: Callable[[GroupSizes], None] = lambda sizes: None
    precision: Precision = "float32"
    checkpoint_seconds: float = math.inf
    store: Store | None = None
    progress: ProgressCallback | None = None
    log: FileStore | None = None
    """Where to keep what users' code prints."""
    started: float = field(default_factory=time.monotonic)
    reused: int = 0
    waves: list[Wave] = field(default_factory=list)
    computed: collections.Counter[Place] = field(default_factory=collections.Counter)
    _split: dict[str, None] = field(default_factory=dict)
    """The stages that ran out of memory."""

    _busy: dict[Place, float] = field(default_factory=dict)
    _products: dict[Place, str] = field(default_factory=dict)
    _capture_failure: str = ""
    _deferred: list[tuple[Sequence[Unit[object]], list[object]]] = field(default_factory=list)

    @functools.cached_property
    def groups(self) -> Groups:
        sizes = self.group_size, self.group_sizes, self.on_group_sizes
        return Groups(self.pool, self.hardware, *sizes)

    def run(self, units: Sequence[Unit[R]]) -> list[R]:
        """The units' results, in their order. Deferred units run with them."""
        return self.defer(units)()

    def defer(self, units: Sequence[Unit[R]]) -> Callable[[], list[R]]:
        """A function that returns the units' results.

        The first such call runs all deferred units together, which keeps the workers busy.
        """
        self._deferred.append((units, results := list[object]()))

        def collect() -> list[R]:
            if len(results) < len(units):
                deferred, self._deferred = self._deferred, []
                found = dict(self.each([unit for batch, _ in deferred for unit in batch]))
                ordered = (found[number] for number in range(len(found)))
                for batch, place in deferred:
                    place.extend(itertools.islice(ordered, len(batch)))
            return cast(list[R], results)

        return collect

    def each(self, units: Sequence[Unit[R]]) -> Iterator[tuple[int, R]]:
        """Each unit's number and result, as they come."""
        for number, result in self._flat_results(units):
            if isinstance(result, Failure):
                yield number, cast(R, result)
            else:
                yield number, unflatten(result, units[number].result_type)

    def _flat_results(
        self, units: Sequence[Unit[object]]
    ) -> Iterator[tuple[int, Arrays | Failure]]:
        keys, assignments = [self._key(unit) for unit in units], collections.deque[Assignment]()
        for number, (unit, key) in enumerate(zip(units, keys, strict=True)):
            if (result := self._get(key)) is not None:
                self.reused += 1
                yield number, result
            else:
                # A user's code may have state that no checkpoint holds.
                seconds = self.checkpoint_seconds if unit.stored else math.inf
                checkpoint = self._get(key, _CHECKPOINT) or {}
                how = self.precision, not self._capture_failure
                assignments.append(Assignment(number, unit, seconds, checkpoint, *how))

        _even_out(assignments, self.hardware.workers)
        meter, too_large, started = _Meter(assignments, self.progress), [], time.monotonic()
        taken = dict.fromkeys((each.number for each in assignments), 0.0)
        for assignment, execution, place in self._outcomes(assignments, meter):
            ending, arrays, key = execution.ending, execution.arrays, keys[assignment.number]
            taken[assignment.number] += execution.seconds
            self._note(assignment, execution, place)
            if ending == "no graph":
                waiting = [assignment, *assignments]
                assignments.clear()
                assignments.extend(replace(each, graphs=False) for each in waiting)
            elif ending == "paused":
                if self.store and key:
                    self.store.put(key + _CHECKPOINT, arrays)
                rest = replace(assignment, checkpoint=arrays, halfway=False)
                assignments.insert(len(assignments) if assignment.halfway else 0, rest)
            elif ending == "out of memory":
                too_large.append(assignment)
            else:
                if self.store and key and ending == "finished":
                    self.store.put(key, arrays)
                    self.store.remove(key + _CHECKPOINT)
                self.computed[place] += 1
                meter.finish(assignment.number)
                yield assignment.number, ending if isinstance(ending, Failure) else arrays
        if taken:
            stages = {units[number].stage: list[float]() for number in taken}
            for number, seconds in taken.items():
                stages[units[number].stage].append(round(seconds, 2))
            start, end = (round(each - self.started, 2) for each in (started, time.monotonic()))
            self.waves.append(Wave(start=start, end=end, stages=stages))
        if too_large:
            yield from self._in_halves(too_large)

    def _outcomes(
        self, assignments: collections.deque[Assignment], meter: "_Meter"
    ) -> Iterator[Outcome]:
        try:
            yield from self.pool.run(assignments, meter.advance)
        except (InputError, JobError) as error:
            for note in getattr(error, "__notes__", ()):
                self._keep(note)
            raise

    def _keep(self, printed: str) -> None:
        if self.log:
            self.log.append(PRINTED, f"{printed.rstrip()}\n\n".encode(errors="backslashreplace"))

    def _note(self, assignment: Assignment, execution: Execution, place: Place) -> None:
        self._products[place] = execution.products or self._products.get(place, "")
        self._busy[place] = self._busy.get(place, 0.0) + execution.seconds
        self._capture_failure = execution.capture_failure or self._capture_failure
        if execution.printed:
            heading = f"==> {assignment.unit.stage}, unit {assignment.number}, on {place.host} <=="
            self._keep(f"{heading}\n{execution.printed}")

    def _in_halves(
        self, assignments: Sequence[Assignment]
    ) -> Iterator[tuple[int, Arrays | Failure]]:
        for unit in (assignment.unit for assignment in assignments):
            if not unit.halves:
                raise JobError(
                    f"{unit.stage} ran out of GPU memory, even with one model: lower its batch, "
                    "or give each worker a whole GPU with --gpus-per-worker 1"
                )
            self._split[unit.stage] = None
        halves = [replace(h, may_fail=t.unit.may_fail) for t in assignments for h in t.unit.halves]
        results = dict(self._flat_results(halves))
        for place, assignment in enumerate(assignments):
            first, second = results[2 * place], results[2 * place + 1]
            if isinstance(first, Failure) or isinstance(second, Failure):
                yield assignment.number, first if isinstance(first, Failure) else second
            else:
                yield assignment.number, {k: np.concatenate([first[k], second[k]]) for k in first}

    def _key(self, unit: Unit[object]) -> str | None:
        if not (self.store and unit.stored):
            return None
        return self.store.key(unit.call, self.hardware.device, self.threads, self.precision)

    def _get(self, key: str | None, suffix: str = "") -> Arrays | None:
        return self.store.get(key + suffix) if self.store and key else None

    def work(self) -> dict[str, object]:
        """The fields of the job's record that say who computed what, and when."""
        return {
            "device": self.hardware.device,
            "group_sizes": self.group_sizes,
            "skipped_ray": self.pool.skipped_ray,
            "workers": self._workers(),
            "waves": self.waves,
            "waited": round(sum(wave.end - wave.start for wave in self.waves), 2),
        }

    def _workers(self) -> list[WorkerRecord]:
        """Nodes get numbers, since their ids end with the cluster."""
        nodes = list(dict.fromkeys(place.node for place in self._busy))
        return [
            WorkerRecord(
                name=place.worker,
                host=place.host,
                node=nodes.index(place.node),
                gpu=place.gpu,
                units=self.computed[place],
                seconds=round(seconds, 2),
                products=self._products[place],
            )
            for place, seconds in self._busy.items()
        ]

    def notices(self) -> list[Notice]:
        damaged = self.store.damaged if self.store else 0
        messages = {
            "gpu-unused": self.hardware.device == "cpu"
            and self.hardware.gpus_per_worker
            and "PyTorch could not use the workers' GPUs, so their CPUs ran: check with nvidia-smi "
            "that the driver is new enough, which for CUDA 13 is 580",
            "no-graph": self._capture_failure
            and "a training step could not be captured as a CUDA graph, and so ran more slowly: "
            + self._capture_failure,
            "groups-split": self._split
            and f"groups of {listed([*self._split])} ran out of GPU memory and were split, so the "
            "rounding differs from a run that does not: a smaller group_size avoids that",
            "damaged-units": damaged
            and f"{damaged:,} saved pieces of work in the run's folder were damaged, and were "
            "computed again: check its disk",
        }
        return notices(messages)


def _even_out(assignments: collections.deque[Assignment], workers: int) -> None:
    """Halve the last round, if it would leave half of the workers idle.

    Of three equal units on two workers, the first pauses halfway and lets the third begin. Both
    workers then end after one unit and a half. A pause changes no digit.
    """
    long = [n for n, each in enumerate(assignments) if each.unit.steps >= _STEPS_WORTH_A_PAUSE]
    rounds, left_over = divmod(len(long), workers)
    if rounds and 2 * left_over <= workers:
        last_full_round = long[(rounds - 1) * workers : rounds * workers]
        for place in last_full_round[:left_over]:
            if assignments[place].unit.stored and not assignments[place].checkpoint:
                assignments[place] = replace(assignments[place], halfway=True)


class _Meter:
    """Sums the steps by stage. A unit's last step counts only when its result is in."""

    def __init__(
        self, assignments: Sequence[Assignment], progress: ProgressCallback | None
    ) -> None:
        self._units = {assignment.number: assignment.unit for assignment in assignments}
        self._progress = progress
        self._totals, self._done = collections.Counter[str](), collections.Counter[str]()
        self._counted = dict.fromkeys(self._units, 0)
        for unit in self._units.values():
            self._totals[unit.stage] += unit.steps
        for number in {unit.stage: number for number, unit in self._units.items()}.values():
            self._count(number, 0)

    def advance(self, number: int, steps: int) -> None:
        self._count(number, min(steps, self._units[number].steps - 1))

    def finish(self, number: int) -> None:
        self._count(number, self._units[number].steps)

    def _count(self, number: int, steps: int) -> None:
        stage, steps = self._units[number].stage, max(steps, self._counted[number])
        self._done[stage] += steps - self._counted[number]
        self._counted[number] = steps
        if self._progress:
            with printing.uncopied():
                self._progress(stage, self._done[stage], self._totals[stage])
