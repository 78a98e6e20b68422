"""Where a job runs: the options that say so, the workers that fit, and the pools that follow."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, NonNegativeInt

from raydal import machine
from raydal.cluster.execution import Hardware, Pool
from raydal.cluster.local import Automatic, InProcess
from raydal.cluster.session import private_is_running, session
from raydal.errors import InputError
from raydal.machine import ray_is_running
from raydal.packages import require
from raydal.runs.records import JobRecord
from raydal.settings import Settings

_LIGHT_UNITS_A_GPU = 4
_BYTES_A_PROCESS = 1 << 30
"""About what an actor takes, with PyTorch and a small job's data. The driver takes two."""


class Placement(Settings):
    """The options that say where a job runs."""

    workers: NonNegativeInt | None = None
    """The most actors; 0 runs the units in this process. Unset, as many as there is room for."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    gpus_per_worker: Annotated[float, Field(gt=0, le=1)] | None = None
    address: str | None = None
    """A Ray cluster's address. Unset, `RAY_ADDRESS`, or else a private Ray on this machine."""
    wait: bool = False
    """Whether to wait for nodes that an autoscaler may add."""
    light: bool = False
    """Whether the units are too small for one to keep a GPU busy."""
    on_cpus: bool = False
    """Whether a GPU would be of no use to the units."""

    @property
    def cluster(self) -> str | None:
        address = self.address or os.environ.get("RAY_ADDRESS")
        # To Ray, "local" means a new instance with its outward-facing defaults.
        return None if address == "local" else address

    @property
    def asks_for_ray(self) -> bool:
        wanted = self.workers or self.cluster or self.wait or self.gpus_per_worker
        return self.workers != 0 and bool(wanted)

    def check(self) -> None:
        if self.workers == 0 and self.address:
            raise InputError("workers=0 runs without Ray, so it cannot use an address")
        if self.device == "cpu" and self.gpus_per_worker:
            raise InputError("gpus_per_worker has no use with the device cpu")
        if self.wait and self.workers != 0 and not (self.cluster or ray_is_running()):
            raise InputError("wait needs a cluster: no node can join a private Ray")
        if self.workers != 0:
            # A job may move to Ray only after some training, which would then be lost.
            require("a job", "ray", otherwise="pass --workers 0")

    def ray(
        self, threads: int, imports: Sequence[str] = ()
    ) -> contextlib.AbstractContextManager[None]:
        """Start or join Ray. A private one has as many CPUs as the memory has room for.

        Its workers begin with the `imports`, which the job's units will need.
        """
        cpus = (self.workers or local_workers(threads)) * threads
        gpus = 0 if self.cluster or self.device == "cpu" else _local_gpus()
        return session(self.cluster, cpus, gpus, imports)

    @contextlib.contextmanager
    def workers_for(self, threads: int, *, lazily: bool = False) -> Iterator["Workers"]:
        """The workers that fit, after starting or joining Ray unless there are to be none.

        `lazily`, a job on this machine's CPUs starts Ray only once that would save time.
        """
        self.check()
        device = self._device()
        if self.workers == 0:
            yield Workers(self, Hardware(1, device), threads)
            return
        if lazily and device == "cpu" and not (self.asks_for_ray or ray_is_running()):
            yield Workers(self, Hardware(local_workers(threads), device), threads, lazy=True)
            return

        with self.ray(threads):
            from raydal.cluster import nodes

            sharing = _LIGHT_UNITS_A_GPU if self.light else 1
            found = nodes.survey(self.workers, device, self.gpus_per_worker, threads, sharing)
            if self.wait:
                found = found._replace(workers=self.workers or max(1, found.workers))
            if not found.workers:
                raise InputError(nodes.needs(threads, found.gpus_per_worker))
            yield Workers(self, found, threads, dead_nodes=nodes.dead())

    def _device(self) -> str:
        """The device if the units run on this machine, and else what was asked of the cluster."""
        if self.device == "auto" and self.on_cpus and not self.gpus_per_worker:
            return "cpu"
        here = self.workers == 0 or not (
            self.cluster or (ray_is_running() and not private_is_running())
        )
        if (
            not here
            or self.device == "cpu"
            or (self.gpus_per_worker and self.workers != 0 and self.device == "auto")
        ):
            return self.device
        import torch

        from raydal.nn.devices import chosen_device

        # Ray counts GPUs that PyTorch cannot use, such as Apple's. The driver leaves a GPU
        # unopened if actors are to use it.
        return (
            "cuda"
            if self.workers != 0 and torch.cuda.is_available()
            else chosen_device(self.device)
        )


def _local_gpus() -> int:
    """The GPUs that PyTorch sees, which Ray may not. It is slow to import where there are none."""
    if not ("torch" in sys.modules or machine.has_gpu_driver()):
        return 0
    import torch

    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def local_workers(threads: int) -> int:
    """How many workers this machine, or this container, has the cores and the memory for."""
    return max(1, min(machine.cores() // threads, machine.memory() // _BYTES_A_PROCESS - 2))


_MOST_THREADS = 8
"""The limit on threads in one process, since each holds a copy of its training rows."""


class Workers(NamedTuple):
    """The workers that one job may have."""

    placement: Placement
    hardware: Hardware
    threads: int
    jobs: int = 1
    """How many jobs run at once, each with this much hardware."""
    lazy: bool = False
    """Whether Ray is still to be started, if that turns out to save time."""
    dead_nodes: frozenset[str] | None = None
    """The nodes that had left before the job. None if it did not begin on Ray."""

    @property
    def on_ray(self) -> bool:
        return self.placement.workers != 0

    def with_losses(self, record: JobRecord) -> JobRecord:
        """The job's record, with the nodes that have been lost since it began."""
        if self.dead_nodes is None:
            return record
        from raydal.cluster import nodes

        return record.model_copy(update={"lost_nodes": nodes.lost(self.dead_nodes)})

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

        most = self.placement.workers and self.placement.workers // self.jobs
        return ActorPool(
            self.threads, self.hardware, most, wait=self.placement.wait, pools=self.jobs
        )
