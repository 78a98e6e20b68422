"""Where a job runs. It imports PyTorch late, so that Ray can start meanwhile."""

import contextlib
import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field, NonNegativeInt

from raydal import machine
from raydal.cluster.session import is_running, private_is_running, session
from raydal.errors import InputError
from raydal.settings import Settings

if TYPE_CHECKING:
    from raydal.cluster.workers import Workers

_LIGHT_UNITS_A_GPU = 4
_BYTES_A_PROCESS = 1 << 30
"""About what an actor takes, with PyTorch and a small job's data. The driver takes two."""


class Placement(Settings):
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
    """Whether a GPU would be of no use to them."""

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
        if self.wait and self.workers != 0 and not (self.cluster or is_running()):
            raise InputError("wait needs a cluster: no node can join a private Ray")

    def ray(self, threads: int) -> contextlib.AbstractContextManager[None]:
        """Start or join Ray. A private one has as many CPUs as the memory has room for."""
        return session(self.cluster, (self.workers or local_workers(threads)) * threads)

    @contextlib.contextmanager
    def workers_for(self, threads: int, *, lazily: bool = False) -> Iterator["Workers"]:
        """The workers that fit, after starting or joining Ray unless there are to be none.

        `lazily`, a job on this machine's CPUs starts Ray only once that would save time.
        """
        import torch

        from raydal.cluster.units import Hardware
        from raydal.cluster.workers import Workers
        from raydal.nn.devices import chosen_device

        self.check()
        if self.workers == 0:
            yield Workers(self, Hardware(1, chosen_device(self.device)), threads)
            return
        device = self.device
        if not self.cluster and (private_is_running() or not is_running()):
            # Ray counts GPUs that PyTorch cannot use, such as Apple's.
            if device == "cuda" and not torch.cuda.is_available():
                chosen_device(device)
            if device == "auto" and not self.gpus_per_worker:
                device = "cuda" if torch.cuda.is_available() and not self.on_cpus else "cpu"
        if lazily and device == "cpu" and not (self.asks_for_ray or is_running()):
            yield Workers(self, Hardware(local_workers(threads), device), threads, lazy=True)
            return

        with self.ray(threads):
            from raydal.cluster import capacity

            sharing = _LIGHT_UNITS_A_GPU if self.light else 1
            found = capacity.survey(self.workers, device, self.gpus_per_worker, threads, sharing)
            if self.wait:
                found = found._replace(workers=self.workers or max(1, found.workers))
            if not found.workers:
                raise InputError(capacity.needs(threads, found.gpus_per_worker))
            yield Workers(self, found, threads)


def local_workers(threads: int) -> int:
    """How many this machine, or this container, has the cores and the memory for."""
    return max(1, min(machine.cores() // threads, machine.memory() // _BYTES_A_PROCESS - 2))
