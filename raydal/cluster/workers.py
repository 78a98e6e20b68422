"""The workers that one job may have, and the pools that follow from them."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from raydal import machine
from raydal.cluster.automatic import Automatic
from raydal.cluster.in_process import InProcess
from raydal.cluster.placement import Placement
from raydal.cluster.units import Hardware, Pool

_MOST_THREADS = 8
"""Each holds a copy of the rows that it trains on."""


class Workers(NamedTuple):
    placement: Placement
    hardware: Hardware
    threads: int
    jobs: int = 1
    """How many jobs run at once, each with as many."""
    lazy: bool = False
    """Whether Ray is still to be started, if that turns out to save time."""

    @property
    def on_ray(self) -> bool:
        return self.placement.workers != 0

    def shared(self, jobs: int) -> "Workers":
        """The workers for each of so many jobs, or of fewer if there are too few workers."""
        jobs = min(jobs, self.hardware.workers)
        hardware = self.hardware._replace(workers=self.hardware.workers // jobs)
        return self._replace(hardware=hardware, jobs=jobs)

    def pool(self) -> Pool:
        if self.on_ray and not self.lazy:
            return self._actors()
        at_once = machine.cores() // self.threads if self.hardware.device == "cpu" else 1
        here = InProcess(self.hardware.device, self.threads, max(1, min(at_once, _MOST_THREADS)))
        return Automatic(here, self.hardware.workers, self._started) if self.lazy else here

    @contextlib.contextmanager
    def _started(self) -> Iterator[Pool]:
        with self.placement.ray(self.threads), contextlib.closing(self._actors()) as actors:
            yield actors

    def _actors(self) -> Pool:
        from raydal.cluster.actors import ActorPool

        where, gpus = self.placement, self.hardware.gpus_per_worker
        most, needed = where.workers and where.workers // self.jobs, where.device == "cuda"
        return ActorPool(
            self.threads, gpus, most, wait=where.wait, pools=self.jobs, needs_gpus=needed
        )
