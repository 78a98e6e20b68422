"""Hand units to a pool, unless the store has their results, and say how far they are."""

import collections
import functools
import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch

from raydal.cluster.units import Hardware, Place, Pool, Task, Unit
from raydal.errors import JobError, listed
from raydal.jobs.groups import Groups
from raydal.jobs.progress import Progress
from raydal.nn.pacing import Precision
from raydal.runs.store import Store
from raydal.runs.summaries import GroupSizes, Notice, WorkerRecord
from raydal.tensors import Tensors

_CHECKPOINT = ".checkpoint"


@dataclass
class Runner:
    pool: Pool
    hardware: Hardware
    threads: int
    group_size: int | None = None
    """The user's choice, for every stage."""
    group_sizes: GroupSizes = field(default_factory=dict)
    """Those chosen so far. A job that is run again starts with its earlier ones."""
    on_group_sizes: Callable[[GroupSizes], None] = lambda sizes: None
    precision: Precision = "float32"
    checkpoint_seconds: float = math.inf
    store: Store | None = None
    progress: Progress | None = None
    reused: int = 0
    waited: float = 0.0
    """Seconds from the handing out of waves to their last results."""
    computed: collections.Counter[Place] = field(default_factory=collections.Counter)
    _split: dict[str, None] = field(default_factory=dict)
    """The stages that ran out of memory."""

    _busy: dict[Place, float] = field(default_factory=dict)
    _capture_failure: str = ""
    _riders: list[tuple[Sequence[Unit], list[Tensors]]] = field(default_factory=list)

    @functools.cached_property
    def groups(self) -> Groups:
        sizes = self.group_size, self.group_sizes, self.on_group_sizes
        return Groups(self.pool, self.hardware, *sizes)

    def run(self, units: Sequence[Unit]) -> list[Tensors]:
        """The units' results, in their order."""
        riders, self._riders = self._riders, []
        everything = [*(unit for batch, _ in riders for unit in batch), *units]
        found = dict(self.each(everything))
        results = (found[number] for number in range(len(everything)))
        for batch, place in riders:
            place.extend(itertools.islice(results, len(batch)))
        return list(results)

    def later(self, units: Sequence[Unit]) -> Callable[[], list[Tensors]]:
        """The way to the results of units that ride with the next wave, and keep workers busy."""
        self._riders.append((units, results := list[Tensors]()))

        def collect() -> list[Tensors]:
            if len(results) < len(units):
                self.run([])
            return results

        return collect

    def wave(self, batches: Mapping[str, Sequence[Unit]]) -> dict[str, list[Tensors]]:
        """Run several batches at once, and give each its results."""
        results = iter(self.run(list(itertools.chain(*batches.values()))))
        return {name: [next(results) for _ in units] for name, units in batches.items()}

    def each(self, units: Sequence[Unit]) -> Iterator[tuple[int, Tensors]]:
        """Each unit's number and result, as they come."""
        keys, tasks = [self._key(unit) for unit in units], collections.deque[Task]()
        for number, (unit, key) in enumerate(zip(units, keys, strict=True)):
            if (result := self._get(key)) is not None:
                self.reused += 1
                yield number, result
            else:
                # A user's code may have state that no checkpoint holds.
                seconds = self.checkpoint_seconds if unit.stored else math.inf
                checkpoint = self._get(key, _CHECKPOINT) or {}
                tasks.append(Task(number, unit, seconds, checkpoint, self.precision))

        meter, too_large, started = _Meter(tasks, self.progress), [], time.monotonic()
        for task, (ending, tensors, seconds, failure), place in self.pool.run(tasks, meter.advance):
            self._busy[place] = self._busy.get(place, 0.0) + seconds
            key, self._capture_failure = keys[task.number], failure or self._capture_failure
            if ending == "paused":
                if self.store and key:
                    self.store.put(key + _CHECKPOINT, tensors)
                tasks.appendleft(replace(task, checkpoint=tensors))
            elif ending == "out of memory":
                too_large.append(task)
            else:
                if self.store and key:
                    self.store.put(key, tensors)
                    self.store.remove(key + _CHECKPOINT)
                self.computed[place] += 1
                meter.finish(task.number)
                yield task.number, tensors
        self.waited += time.monotonic() - started
        if too_large:
            yield from self._in_halves(too_large)

    def _in_halves(self, tasks: Sequence[Task]) -> Iterator[tuple[int, Tensors]]:
        for unit in (task.unit for task in tasks):
            if not unit.halves():
                raise JobError(
                    f"{unit.stage} ran out of GPU memory, even with one model: lower its batch, "
                    "or give each worker a whole GPU with --gpus-per-worker 1"
                )
            self._split[unit.stage] = None
        results = self.run([half for task in tasks for half in task.unit.halves()])
        for task, first, second in zip(tasks, results[::2], results[1::2], strict=True):
            yield task.number, {name: torch.cat([first[name], second[name]]) for name in first}

    def _key(self, unit: Unit) -> str | None:
        if not (self.store and unit.stored):
            return None
        function = f"{unit.function.__module__}.{unit.function.__qualname__}"
        arithmetic = self.hardware.device, self.threads, self.precision
        return self.store.key(function, unit.arguments, *arithmetic)

    def _get(self, key: str | None, suffix: str = "") -> Tensors | None:
        return self.store.get(key + suffix) if self.store and key else None

    def workers(self) -> list[WorkerRecord]:
        """Nodes get numbers, since their names say nothing once the cluster is gone."""
        nodes = list(dict.fromkeys(place.node for place in self._busy))
        return [
            WorkerRecord(
                node=nodes.index(place.node),
                gpu=place.gpu,
                units=self.computed[place],
                seconds=round(seconds, 2),
            )
            for place, seconds in self._busy.items()
        ]

    def notices(self) -> list[Notice]:
        damaged = self.store.damaged if self.store else 0
        messages = {
            "gpu-unused": self.pool.idle_gpus
            and "PyTorch could not use a worker's GPU, so its CPU ran",
            "no-graph": self._capture_failure
            and "a training step could not be captured as a CUDA graph, and so ran more slowly: "
            + self._capture_failure,
            "groups-split": self._split
            and f"groups of {listed([*self._split])} ran out of GPU memory and were split, so the "
            "rounding differs from a run that does not: a smaller group_size avoids that",
            "damaged-units": damaged
            and f"the run folder had {damaged:,} of its units damaged, which were computed again",
        }
        return [Notice(code=code, message=text) for code, text in messages.items() if text]


class _Meter:
    """Sums the tasks' ticks by stage. A unit's last tick counts only when its result is in."""

    def __init__(self, tasks: Sequence[Task], progress: Progress | None) -> None:
        self._units, self._progress = {task.number: task.unit for task in tasks}, progress
        self._totals, self._done = collections.Counter[str](), collections.Counter[str]()
        self._counted = dict.fromkeys(self._units, 0)
        for unit in self._units.values():
            self._totals[unit.stage] += unit.ticks
        for number in {unit.stage: number for number, unit in self._units.items()}.values():
            self._count(number, 0)

    def advance(self, number: int, ticks: int) -> None:
        self._count(number, min(ticks, self._units[number].ticks - 1))

    def finish(self, number: int) -> None:
        self._count(number, self._units[number].ticks)

    def _count(self, number: int, ticks: int) -> None:
        stage, ticks = self._units[number].stage, max(ticks, self._counted[number])
        self._done[stage] += ticks - self._counted[number]
        self._counted[number] = ticks
        if self._progress:
            self._progress(stage, self._done[stage], self._totals[stage])
