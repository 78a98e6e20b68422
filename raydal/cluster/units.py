"""How a worker executes a unit, and the pool that does so in this process."""

import collections
import contextlib
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple, Protocol

import torch
from torch import Generator, Tensor

from raydal.errors import InputError, JobError
from raydal.nn.checkpoints import Paused, Progress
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


class Outcome(NamedTuple):
    task: Task
    execution: Execution
    place: Place = Place()


class Pool(Protocol):
    idle_gpus: bool
    """Whether a worker was given a GPU that its PyTorch cannot use."""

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
    except torch.OutOfMemoryError:
        ending, result = "out of memory", {}
    except Exception as error:
        if not unit.may_fail or isinstance(error, InputError):
            raise
        ending, result = "failed", {FAILURE: from_text(f"{type(error).__name__}: {error}")}
    tensors = {name: value.detach().cpu().contiguous() for name, value in result.items()}
    return Execution(ending, tensors, time.monotonic() - started, progress.capture_failure)


def failure(unit: Unit[object], error: BaseException) -> Exception:
    """The error with which a job ends when one of its units raises."""
    if isinstance(error, InputError):
        return InputError(str(error))
    return JobError(f"{unit.stage} failed: {type(error).__name__}: {error}")


@contextlib.contextmanager
def arithmetic(threads: int) -> Iterator[None]:
    """Set the state of PyTorch that a unit's last digits depend on, the same on every worker."""
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    # Weight decay drives idle weights into subnormal numbers, which a CPU handles very slowly.
    torch.set_flush_denormal(True)
    try:
        with torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True):
            yield
    finally:
        torch.set_flush_denormal(False)
        torch.set_num_threads(before)


@dataclass
class InProcess:
    """Runs units without Ray: `threadable` ones so many `at_once`, and others one by one."""

    device: str
    threads: int
    at_once: int = 1
    idle_gpus: bool = False

    def run(self, tasks: collections.deque[Task], report: Report) -> Iterator[Outcome]:
        together = [task for task in tasks if task.unit.threadable]
        if min(self.at_once, len(together)) > 1:
            others = [task for task in tasks if not task.unit.threadable]
            tasks.clear()
            tasks.extend(others)
            yield from self._in_threads(together)
        while tasks:
            yield self._outcome(tasks.popleft(), report)

    def _in_threads(self, tasks: list[Task]) -> Iterator[Outcome]:
        # The threads restore PyTorch's global state out of order, so it is also restored here.
        with arithmetic(self.threads), torch.random.fork_rng([]):
            threads = ThreadPoolExecutor(self.at_once)
            try:
                yield from threads.map(partial(self._outcome, report=lambda *_: None), tasks)
            finally:
                threads.shutdown(cancel_futures=True)

    def _outcome(self, task: Task, report: Report) -> Outcome:
        try:
            return Outcome(task, execute(task, self.device, self.threads, report))
        except Exception as error:
            raise failure(task.unit, error) from error

    def close(self) -> None:
        """It holds nothing."""
