"""How a worker executes a unit, and what a pool of workers is."""

import collections
import contextlib
import functools
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol

import torch
from threadpoolctl import ThreadpoolController
from torch import Generator, Tensor

from raydal.errors import InputError, JobError
from raydal.nn.checkpoints import Paused, Progress
from raydal.nn.devices import is_out_of_memory
from raydal.nn.products import described, float32_as
from raydal.settings import Precision
from raydal.tensors import Tensors, from_text
from raydal.units import Unit, flatten, map_arguments

Report = Callable[[int, int], None]
"""Called with a running task's number, and the steps that it has taken."""

Ending = Literal["finished", "paused", "failed", "out of memory"]

FAILURE = "failure"
"""The name of the one tensor, which is text, that a failed execution returns."""


@dataclass(frozen=True)
class Task:
    """A unit, to run from its last checkpoint until it ends or pauses."""

    number: int
    unit: Unit[object]
    seconds: float = math.inf
    """The time after which it pauses."""
    checkpoint: Tensors = field(default_factory=dict)
    precision: Precision = "float32"


class Place(NamedTuple):
    """Where a worker is, by Ray's names."""

    node: str = ""
    gpu: str | None = None


class Execution(NamedTuple):
    """How a task ended on a worker."""

    ending: Ending
    tensors: Tensors
    """The flattened result, or the checkpoint."""
    seconds: float = 0.0
    capture_failure: str = ""
    products: str = ""
    """The library and the precision of its training steps."""


class Outcome(NamedTuple):
    task: Task
    execution: Execution
    place: Place = Place()


class Pool(Protocol):
    idle_gpus: bool
    """Whether a worker was given a GPU that its PyTorch cannot use."""

    @property
    def skipped_ray(self) -> bool:
        """Whether it has done without Ray only because that was quicker."""

    def run(self, tasks: collections.deque[Task], report: Report) -> Iterator[Outcome]:
        """Take tasks from the left until none remain. The caller may add some as it goes."""

    def close(self) -> None: ...


class Hardware(NamedTuple):
    """What a pool has to work with."""

    workers: int
    device: str
    """`cpu` or `cuda`."""
    gpus_per_worker: float = 0.0


def gpu_memory(here: Tensor) -> int:
    """The bytes of the GPU that holds `here`. The driver may have none like its workers'."""
    return torch.cuda.get_device_properties(here.device).total_memory if here.is_cuda else 0


def execute(task: Task, device: str, threads: int, report: Report) -> Execution:
    def placed(value: object) -> object:
        if isinstance(value, Generator):
            return Generator().set_state(value.get_state())
        return value.to(device) if isinstance(value, Tensor) else value

    progress = Progress(partial(report, task.number), task.seconds, task.checkpoint, task.precision)
    unit, started = task.unit, time.monotonic()
    ending: Ending = "finished"
    try:
        # A checkpoint may set the global generator, which in this process is the caller's.
        with (
            arithmetic(threads),
            torch.enable_grad(),
            torch.random.fork_rng([]),
            progress.current(),
        ):
            result = flatten(map_arguments(placed, unit.call)(), unit.result_type)
    except Paused as pause:
        ending, result = "paused", pause.checkpoint
    except Exception as error:
        if is_out_of_memory(error):
            ending, result = "out of memory", {}
        elif unit.may_fail and not isinstance(error, InputError):
            ending, result = "failed", {FAILURE: from_text(f"{type(error).__name__}: {error}")}
        else:
            raise
    tensors = {name: value.detach().cpu().contiguous() for name, value in result.items()}
    notes = progress.capture_failure, described(task.precision, device)
    return Execution(ending, tensors, time.monotonic() - started, *notes)


def failure(unit: Unit[object], error: BaseException) -> Exception:
    """The error with which a job ends when one of its units raises."""
    if isinstance(error, InputError):
        return InputError(str(error))
    return JobError(f"{unit.stage} failed: {type(error).__name__}: {error}")


@contextlib.contextmanager
def arithmetic(threads: int) -> Iterator[None]:
    """Set the state that a unit's last digits depend on, the same on every worker.

    A caller's choice of reduced precision must not reach a bound.
    """
    backends: Any = torch.backends
    cudnn = backends.cudnn
    before = torch.get_num_threads(), cudnn.benchmark, cudnn.deterministic
    torch.set_num_threads(threads)
    # Weight decay drives idle weights into subnormal numbers, which a CPU handles very slowly.
    torch.set_flush_denormal(True)
    # glibc keeps blocks up to the largest yet freed, to 32 MB. Without this one it would hand a
    # step's temporaries back, and the next step would fault them in again.
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")
    cudnn.benchmark, cudnn.deterministic = False, True
    exact = backends.cuda.matmul, cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv
    try:
        with _blas().limit(limits=threads), float32_as("ieee", *exact):
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before[0])
        cudnn.benchmark, cudnn.deterministic = before[1:]


@functools.cache
def _blas() -> ThreadpoolController:
    """NumPy's, and SciPy's if that is loaded. Finding them takes milliseconds."""
    return ThreadpoolController().select(internal_api="openblas")
