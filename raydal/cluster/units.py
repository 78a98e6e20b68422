"""The unit of work, and the pool that runs units in this process."""

import collections
import contextlib
import math
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol

import torch
from torch import Tensor

from raydal.errors import InputError, JobError
from raydal.nn.pacing import Paused, Precision, Tick
from raydal.tensors import Tensors

Report = Callable[[int, int], None]
"""Told a running task's number, and how many ticks it has made."""

Ending = Literal["finished", "paused", "out of memory"]


@dataclass(frozen=True)
class Unit:
    """A pure function with its arguments: it may run anywhere, and more than once.

    It is called as `function(tick, **arguments)`, with its tensors on the worker's device. It must
    not change them, since other units share them.
    """

    stage: str
    """What it does, in the words of the progress bar."""
    function: Callable[..., Tensors]
    arguments: Mapping[str, Any]
    ticks: int = 1
    """About how many steps it takes."""
    stored: bool = True
    """Whether its checkpoints and its result are kept for a later run of the job."""

    def halves(self) -> list["Unit"]:
        """Of a group, whose members have the `seeds` and a row each in every result. Else none."""
        seeds = self.arguments.get("seeds", [])
        parts = [seeds[: len(seeds) // 2], seeds[len(seeds) // 2 :]] if len(seeds) > 1 else []
        return [replace(self, arguments={**self.arguments, "seeds": part}) for part in parts]


@dataclass(frozen=True)
class Task:
    """A unit's next stretch of work."""

    number: int
    unit: Unit
    seconds: float = math.inf
    """After which it pauses."""
    checkpoint: Tensors = field(default_factory=dict)
    precision: Precision = "float32"


class Place(NamedTuple):
    """Where a worker is, by Ray's names."""

    node: str = ""
    gpu: str | None = None


class Stretch(NamedTuple):
    """What a worker made of a task."""

    ending: Ending
    tensors: Tensors
    """The result, or the checkpoint."""
    seconds: float
    capture_failure: str


class Outcome(NamedTuple):
    task: Task
    stretch: Stretch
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


def gpu_memory(tick: Tick, here: Tensor) -> Tensors:
    """A unit, since the driver may have no GPU like its workers'."""
    total = torch.cuda.get_device_properties(here.device).total_memory if here.is_cuda else 0
    return {"bytes": torch.tensor(total)}


def execute(task: Task, device: str, threads: int, report: Report) -> Stretch:
    tick = Tick(partial(report, task.number), task.seconds, task.checkpoint, task.precision)
    started, arguments = time.monotonic(), task.unit.arguments.items()
    ending: Ending = "finished"
    try:
        placed = {k: v.to(device) if isinstance(v, Tensor) else v for k, v in arguments}
        # A checkpoint may set the global generator, which in this process is the caller's.
        with arithmetic(threads), torch.enable_grad(), torch.random.fork_rng([]):
            result = task.unit.function(tick, **placed)
    except Paused as pause:
        ending, result = "paused", pause.checkpoint
    except torch.OutOfMemoryError:
        ending, result = "out of memory", {}
    tensors = {name: value.detach().cpu().contiguous() for name, value in result.items()}
    return Stretch(ending, tensors, time.monotonic() - started, tick.capture_failure)


def failure(unit: Unit, error: BaseException) -> Exception:
    """The error with which a job ends when one of its units raises."""
    if isinstance(error, InputError):
        return InputError(str(error))
    return JobError(f"{unit.stage} failed: {type(error).__name__}: {error}")


@contextlib.contextmanager
def arithmetic(threads: int) -> Iterator[None]:
    """The state of PyTorch that a unit's last digits depend on, the same on every worker."""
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
    """Runs units one after another, without Ray."""

    device: str
    threads: int
    idle_gpus: bool = False

    def run(self, tasks: collections.deque[Task], report: Report) -> Iterator[Outcome]:
        while tasks:
            task = tasks.popleft()
            try:
                stretch = execute(task, self.device, self.threads, report)
            except Exception as error:
                raise failure(task.unit, error) from error
            yield Outcome(task, stretch)

    def close(self) -> None:
        """It holds nothing."""
