"""How many restarts or members train as one stacked model."""

import collections
import functools
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

from raydal.cluster.execution import (
    Assignment,
    Hardware,
    Pool,
)
from raydal.runs.records import GroupSizes
from raydal.units import Unit, unflatten

_FEWEST_CPU_GROUPS = 4
_CACHE_BYTES = 16 << 20
"""About a core's share of the last cache. It is fixed, so that machines make equal groups."""
_SHARE_OF_GPU_MEMORY = 0.25
"""The rest is for the data, the probes, and a CUDA graph's own copy of the temporaries."""


def fitting(values: int, memory: float = _CACHE_BYTES) -> int:
    """The largest group of members that each touch so many `values` in a step."""
    return max(1, int(memory // (4 * values)))


@dataclass
class Groups:
    """Chooses the groups of a job's stages, and keeps those that a resumed job had."""

    pool: Pool
    hardware: Hardware
    size: int | None
    sizes: GroupSizes
    on_sizes: Callable[[GroupSizes], None]

    def __call__(self, stage: str, count: int, *, values: int, copies: int = 1) -> list[list[int]]:
        """Cut `count` members, of each of `copies` problems, into groups that train together.

        A member touches so many `values` in a step. More members leave the earlier groups as they
        were.
        """
        sizes = self.sizes.get(stage, [])
        if self.size and sizes[:1] != [self.size]:
            sizes = []
        while sum(sizes) < count:
            size = sizes[0] if sizes else self.size or self._suited(count, values, copies)
            sizes = [*sizes, min(size, count - sum(sizes))]
        if sizes != self.sizes.get(stage):
            self.sizes[stage] = sizes
            self.on_sizes(self.sizes)
        edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        return [list(range(start, min(end, count))) for start, end in edges if start < count]

    def _suited(self, count: int, values: int, copies: int) -> int:
        """A group size. Up to four CPU workers get the same, and so the same last digits."""
        workers, most = max(self.hardware.workers, _FEWEST_CPU_GROUPS), fitting(values)
        if self.hardware.device == "cuda":
            workers, most = self.hardware.workers, max(most, fitting(values, self._gpu_bytes))
        # Whole rounds of equal groups leave no worker to finish alone.
        rounds = math.ceil(count * copies / (workers * most))
        groups = max(rounds * workers // copies, math.ceil(count / most))
        return math.ceil(count / groups)

    @functools.cached_property
    def _gpu_bytes(self) -> float:
        from raydal.nn.devices import gpu_memory

        unit: Unit[int] = Unit("measuring the GPU", functools.partial(gpu_memory))
        waiting = collections.deque([Assignment(0, unit)])
        (outcome,) = self.pool.run(waiting, lambda number, steps: None)
        share = _SHARE_OF_GPU_MEMORY * (self.hardware.gpus_per_worker or 1)
        return share * int(unflatten(outcome.execution.arrays, int))
