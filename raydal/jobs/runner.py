"""Hand units to a pool, unless the store has their results, and say how far they are."""

import collections
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from raydal.cluster.units import Hardware, Pool, Tensors, Unit
from raydal.runs.store import Store

Progress = Callable[[str, int, int], None]
"""Told a stage's name, how much of it is done, and how much there is."""

_FEWEST_CPU_GROUPS = 4
_GPU_GROUPS_LARGER_BY = 16


@dataclass
class Runner:
    pool: Pool
    hardware: Hardware
    threads: int
    group_size: int | None = None
    """The user's choice, for every stage."""
    group_sizes: dict[str, int] = field(default_factory=dict)
    """Those chosen so far, by stage. A job that is run again starts with its earlier ones."""
    on_group_sizes: Callable[[], None] = lambda: None
    store: Store | None = None
    progress: Progress | None = None
    computed: int = 0
    reused: int = 0

    def groups(self, stage: str, count: int, *, most: int, copies: int = 1) -> list[list[int]]:
        """Cut `count` members, of each of `copies` problems, into groups that train together.

        `most` is the largest group that pays on a CPU. Up to four CPU workers get the same
        groups, and so the same result to the last digit.
        """
        if self.group_size or stage not in self.group_sizes:
            on_gpu = self.hardware.device == "cuda"
            shares = max(self.hardware.workers, 1 if on_gpu else _FEWEST_CPU_GROUPS)
            most *= _GPU_GROUPS_LARGER_BY if on_gpu else 1
            even = math.ceil(count / math.ceil(shares / copies))
            self.group_sizes[stage] = self.group_size or min(most, even)
            self.on_group_sizes()
        size = self.group_sizes[stage]
        return [list(range(start, min(start + size, count))) for start in range(0, count, size)]

    def run(self, units: Sequence[Unit]) -> list[Tensors]:
        """The units' results, in their order."""
        results = dict(self.each(units))
        return [results[number] for number in range(len(units))]

    def wave(self, batches: Mapping[str, Sequence[Unit]]) -> dict[str, list[Tensors]]:
        """Run several batches at once, and give each its results."""
        results = iter(self.run(list(itertools.chain(*batches.values()))))
        return {name: [next(results) for _ in units] for name, units in batches.items()}

    def each(self, units: Sequence[Unit]) -> Iterator[tuple[int, Tensors]]:
        """Each unit's number and result, as they come."""
        keys = [self._key(unit) for unit in units]
        todo = []
        for number, key in enumerate(keys):
            if self.store and key and (result := self.store.get(key)) is not None:
                self.reused += 1
                yield number, result
            else:
                todo.append(number)

        pending = [units[number] for number in todo]
        report = _reporter(pending, self.progress)
        for place, result in self.pool.run(
            pending, lambda place, ticks: report(place, ticks, False)
        ):
            if self.store and (key := keys[todo[place]]):
                self.store.put(key, result)
            self.computed += 1
            report(place, 0, True)
            yield todo[place], result

    def _key(self, unit: Unit) -> str | None:
        if not (self.store and unit.stored):
            return None
        function = f"{unit.function.__module__}.{unit.function.__qualname__}"
        return self.store.key(function, unit.arguments, self.hardware.device, self.threads)


def _reporter(units: Sequence[Unit], progress: Progress | None) -> Callable[[int, int, bool], None]:
    """Sums the units' ticks by stage. A unit's last tick counts only when its result is in."""
    totals, done = collections.Counter[str](), collections.Counter[str]()
    counted = [0] * len(units)
    for unit in units:
        totals[unit.stage] += unit.ticks

    def report(number: int, ticks: int, finished: bool) -> None:
        unit = units[number]
        ticks = unit.ticks if finished else min(ticks, unit.ticks - 1)
        done[unit.stage] += ticks - counted[number]
        counted[number] = ticks
        if progress:
            progress(unit.stage, done[unit.stage], totals[unit.stage])

    for number in {unit.stage: number for number, unit in enumerate(units)}.values():
        report(number, 0, False)
    return report
