"""Run a unit that uses PyTorch: on a device, with fixed arithmetic, and able to pause."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch import Generator, Tensor

from raydal.arrays import Arrays
from raydal.nn.checkpoints import Progress
from raydal.nn.products import exact_float32
from raydal.units import Unit, flatten, map_arguments

_reading_state = threading.Lock()
"""Two threads that read one generator's state can deadlock: each holds a lock of PyTorch's or
Python's, and waits for the other."""


def run_with_torch(unit: Unit[object], threads: int, progress: Progress) -> Arrays:
    """The unit's flattened result. It raises `Paused` if the `progress` says so."""

    def placed(value: object) -> object:
        if isinstance(value, Generator):
            with _reading_state:
                return Generator().set_state(value.get_state())
        return value.to(progress.device) if isinstance(value, Tensor) else value

    # Weight decay drives idle weights into subnormal numbers, which a CPU handles very slowly.
    torch.set_flush_denormal(True)
    try:
        # Without autograd's bookkeeping, a small operation takes a quarter less time.
        mode = torch.inference_mode() if unit.threadable else _training()
        with torch_state(threads), mode, progress.current():
            return flatten(map_arguments(placed, unit.call)(), unit.result_type)
    finally:
        torch.set_flush_denormal(False)


@contextlib.contextmanager
def _training() -> Iterator[None]:
    """With gradients, and restoring the global generator, which a checkpoint may set."""
    with torch.enable_grad(), torch.random.fork_rng([]):
        yield


@contextlib.contextmanager
def torch_state(threads: int) -> Iterator[None]:
    """Set the global state that a unit's last digits depend on, and restore the caller's after.

    A caller's choice of reduced precision must not reach a bound.
    """
    cudnn: Any = torch.backends.cudnn
    before = torch.get_num_threads(), cudnn.benchmark, cudnn.deterministic
    torch.set_num_threads(threads)
    cudnn.benchmark, cudnn.deterministic = False, True
    try:
        with exact_float32():
            yield
    finally:
        torch.set_num_threads(before[0])
        cudnn.benchmark, cudnn.deterministic = before[1:]
