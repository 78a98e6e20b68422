"""The Ray actor that executes units. It imports PyTorch only for a GPU or a unit that needs it."""

import socket
import sys
from dataclasses import dataclass, replace

import numpy as np
import ray

from raydal.arrays import Arrays
from raydal.cluster.execution import Execution, Place, execute
from raydal.cluster.session import private_is_running, restore_home
from raydal.cluster.shipping import unpack
from raydal.units import Failure, map_arguments


@dataclass
class Shared:
    """In place of an argument: its number among the arrays from the object store."""

    number: int
    is_tensor: bool


class DeadGpuError(RuntimeError):
    """A CUDA error has left the process unable to use its GPU, which only a new process can."""


class Worker:
    """Runs one assignment at a time. A second thread answers for its progress."""

    def __init__(self, name: str, device: str, threads: int) -> None:
        restore_home()
        self._device, self._threads, self._steps = device, threads, 0
        self._place = Place(
            node=ray.get_runtime_context().get_node_id(),
            # An actor without a GPU still sees them all, so ask Ray.
            gpu=next(map(str, ray.get_gpu_ids()), None),
            host="localhost" if private_is_running() else socket.gethostname(),
            worker=name,
        )

    def __repr__(self) -> str:
        """What Ray's dashboard shows."""
        return f"{self._place.worker} on {self._place.host}"

    def ready(self) -> tuple[Place, str | None]:
        """Where it is, and why it cannot use the GPU that it was given, if it cannot."""
        return self._place, gpu_fault() if self._device == "cuda" else None

    def progress(self) -> int:
        return self._steps

    def run(self, packed: bytes, checkpoint: Arrays, *arrays: np.ndarray) -> Execution:
        def report(number: int, steps: int) -> None:
            self._steps = steps

        def fetched(value: object) -> object:
            if not isinstance(value, Shared):
                return value
            if not value.is_tensor:
                return arrays[value.number]
            import torch

            # The object store's arrays are read-only. A tensor cannot be, so it gets a copy.
            return torch.tensor(arrays[value.number])

        self._steps, assignment = 0, unpack(packed)
        unit = replace(assignment.unit, call=map_arguments(fetched, assignment.unit.call))
        assignment = replace(assignment, unit=unit, checkpoint=checkpoint)
        try:
            execution = execute(assignment, self._device, self._threads, report)
        except Exception as error:
            _check_gpu(self._device, str(error))
            raise
        if execution.ending == "out of memory":
            sys.modules["torch"].cuda.empty_cache()
        elif execution.ending != "no graph":
            failure = execution.ending
            _check_gpu(self._device, failure.cause if isinstance(failure, Failure) else "")
        return execution


def gpu_fault() -> str | None:
    from raydal.nn import devices

    return devices.gpu_fault()


def _check_gpu(device: str, cause: str) -> None:
    if device == "cuda" and (fault := gpu_fault()):
        raise DeadGpuError((cause or fault).strip().partition("\n")[0])
