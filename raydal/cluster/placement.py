"""Where a job runs, and the pool that follows from it."""

import contextlib
import os
from collections.abc import Iterator
from typing import Annotated, Literal

import torch
from pydantic import Field, NonNegativeInt

from raydal.cluster.session import session
from raydal.cluster.units import Hardware, InProcess, Pool
from raydal.errors import InputError
from raydal.settings import Settings


class Placement(Settings):
    workers: NonNegativeInt | None = None
    """The most actors; 0 runs the units in this process. Unset, as many as there is room for."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    gpus_per_worker: Annotated[float, Field(gt=0, le=1)] | None = None
    address: str | None = None
    """A Ray cluster's address. Unset, `RAY_ADDRESS`, or else a private Ray on this machine."""

    @contextlib.contextmanager
    def pool(self, threads: int) -> Iterator[tuple[Pool, Hardware]]:
        if self.workers == 0 and self.address:
            raise InputError("workers=0 runs without Ray, so it cannot use an address")
        if self.device == "cpu" and self.gpus_per_worker:
            raise InputError("gpus_per_worker has no use with the device cpu")
        if self.workers == 0:
            has_gpu = self.device != "cpu" and torch.cuda.is_available()
            if self.device == "cuda" and not has_gpu:
                raise InputError("the device is cuda, but PyTorch finds no GPU")
            device = "cuda" if has_gpu else "cpu"
            yield InProcess(device, threads), Hardware(1, device)
            return

        address = self.address or os.environ.get("RAY_ADDRESS")
        # To Ray, "local" means a new instance with its outward-facing defaults.
        with session(
            None if address == "local" else address, self.workers and self.workers * threads
        ):
            from raydal.cluster.actors import ActorPool, survey

            hardware = survey(self.workers, self.device, self.gpus_per_worker, threads)
            with contextlib.closing(ActorPool(hardware, threads)) as pool:
                yield pool, hardware
