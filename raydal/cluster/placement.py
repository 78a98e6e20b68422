"""Where a job runs, and the pools that follow from it."""

import contextlib
import os
from collections.abc import Iterator
from typing import Annotated, Literal, NamedTuple

import joblib
import torch
from pydantic import Field, NonNegativeInt

from raydal.cluster.session import session
from raydal.cluster.units import Hardware, InProcess, Pool
from raydal.errors import InputError
from raydal.settings import Settings

_LIGHT_UNITS_A_GPU = 4
_MOST_THREADS = 8
"""Each holds a copy of the rows that it trains on."""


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
    skips_ray: bool = False
    """Whether there are no workers only because the job is quicker without Ray."""

    def for_quick_job(self) -> "Placement":
        """On this process's CPUs, unless workers, a cluster or a GPU were asked for."""
        asked = self.address or os.environ.get("RAY_ADDRESS") or self.wait or self.gpus_per_worker
        if asked or self.workers is not None or self.device == "cuda":
            return self
        return self.changed({"workers": 0, "device": "cpu", "skips_ray": True})

    @contextlib.contextmanager
    def workers_for(self, threads: int) -> Iterator["Workers"]:
        """The workers that fit, after starting or joining Ray unless there are to be none."""
        if self.workers == 0 and self.address:
            raise InputError("workers=0 runs without Ray, so it cannot use an address")
        if self.device == "cpu" and self.gpus_per_worker:
            raise InputError("gpus_per_worker has no use with the device cpu")
        if self.workers == 0:
            has_gpu = self.device != "cpu" and torch.cuda.is_available()
            if self.device == "cuda" and not has_gpu:
                raise InputError("the device is cuda, but PyTorch finds no GPU")
            yield Workers(self, Hardware(1, "cuda" if has_gpu else "cpu"), threads)
            return

        address = self.address or os.environ.get("RAY_ADDRESS")
        # To Ray, "local" means a new instance with its outward-facing defaults.
        address = None if address == "local" else address
        with session(address, self.workers and self.workers * threads) as private:
            from raydal.cluster import capacity

            if private and self.wait:
                raise InputError("wait needs a cluster: no node can join a private Ray")
            sharing = _LIGHT_UNITS_A_GPU if self.light else 1
            found = capacity.survey(
                self.workers, self.device, self.gpus_per_worker, threads, sharing
            )
            if self.wait:
                found = found._replace(workers=self.workers or max(1, found.workers))
            if not found.workers:
                raise InputError(capacity.needs(threads, found.gpus_per_worker))
            yield Workers(self, found, threads)


class Workers(NamedTuple):
    """The workers that one job may have."""

    placement: Placement
    hardware: Hardware
    threads: int
    jobs: int = 1
    """How many jobs run at once, each with as many."""

    @property
    def on_ray(self) -> bool:
        return self.placement.workers != 0

    def shared(self, jobs: int) -> "Workers":
        """The workers for each of so many jobs, or of fewer if there are too few workers."""
        jobs = min(jobs, self.hardware.workers)
        hardware = self.hardware._replace(workers=self.hardware.workers // jobs)
        return self._replace(hardware=hardware, jobs=jobs)

    def pool(self) -> Pool:
        if not self.on_ray:
            at_once = joblib.cpu_count() // self.threads if self.hardware.device == "cpu" else 1
            return InProcess(self.hardware.device, self.threads, min(at_once, _MOST_THREADS))
        from raydal.cluster.actors import ActorPool

        most = self.placement.workers and self.placement.workers // self.jobs
        gpus, wait = self.hardware.gpus_per_worker, self.placement.wait
        return ActorPool(self.threads, gpus, most, wait=wait, pools=self.jobs)
