"""How a worker executes a unit, and what a pool of workers is."""

import collections
import contextlib
import io
import math
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, NamedTuple, Protocol

import numpy as np

from raydal import machine
from raydal.arrays import Arrays
from raydal.cluster import printing
from raydal.errors import CaptureFailed, InputError, JobError
from raydal.settings import Precision
from raydal.units import Failure, Unit, flatten, map_arguments

Report = Callable[[int, int], None]
"""Called with a running assignment's number, and the steps that it has taken."""
_MOST_PRINTED = 100_000
"""The last characters that are kept of what one unit prints."""


@dataclass(frozen=True)
class Assignment:
    """A unit, to run from its last checkpoint until it ends or pauses."""

    number: int
    unit: Unit[object]
    seconds: float = math.inf
    """The time after which it pauses."""
    checkpoint: Arrays = field(default_factory=dict)
    precision: Precision = "float32"
    graphs: bool = True
    """Whether its training steps may become CUDA graphs."""
    halfway: bool = False
    """Whether it pauses after half of its steps, to go on behind the other units."""


class Place(NamedTuple):
    """Where a worker is, by Ray's ids and by names that a person can read."""

    node: str = ""
    gpu: str | None = None
    host: str = "localhost"
    worker: str = "driver"

    @property
    def device(self) -> tuple[str, str | None]:
        """What it shares with the other workers of its GPU, or of its node's CPUs."""
        return self.node, self.gpu


class Execution(NamedTuple):
    """How an assignment ended on a worker."""

    ending: Literal["finished", "paused", "out of memory", "no graph"] | Failure
    arrays: Arrays
    """The flattened result, or the checkpoint."""
    seconds: float = 0.0
    capture_failure: str = ""
    """Why it ended with `no graph`."""
    products: str = ""
    """The library and the precision of the matrix products in its training steps."""
    printed: str = ""
    """What a user's code printed."""


class Outcome(NamedTuple):
    assignment: Assignment
    execution: Execution
    place: Place = Place()


class Pool(Protocol):
    """Workers that execute assignments."""

    @property
    def skipped_ray(self) -> bool:
        """Whether the pool has done without Ray only because that was quicker."""

    def run(self, waiting: collections.deque[Assignment], report: Report) -> Iterator[Outcome]:
        """Take assignments from the left until none remain. The caller may add some as it goes."""

    def close(self) -> None: ...


class Hardware(NamedTuple):
    """What a pool has to work with."""

    workers: int
    device: str
    """`cpu` or `cuda`."""
    gpus_per_worker: float = 0.0
    """With the device `cpu`, workers hold GPUs only if PyTorch turned out unable to use them."""


_running = ContextVar[Assignment | None]("running", default=None)
"""The assignment that this thread executes. That of a benchmark executes a whole job's in turn."""


def execute(assignment: Assignment, device: str, threads: int, report: Report) -> Execution:
    """Run an assignment in this thread. Every pool ends up here, and so gives the same digits."""

    def in_row_order(value: object) -> object:
        # The layout of an array can change a product's rounding, and does not survive shipping.
        return np.asarray(value, order="C") if isinstance(value, np.ndarray) else value

    unit, started = assignment.unit, time.monotonic()
    unit = replace(unit, call=map_arguments(in_row_order, unit.call))
    # glibc keeps blocks up to the largest yet freed, to 32 MB. Without this one it would hand a
    # step's temporaries back, and the next step would fault them in again.
    np.empty(31 << 20, np.uint8)
    printed, outer = io.StringIO(), _running.get()
    assignment = replace(assignment, unit=unit, graphs=(outer or assignment).graphs)
    token = _running.set(assignment)
    copying = contextlib.nullcontext() if unit.stored else printing.copied_to(printed)
    try:
        with machine.limited(threads), copying:
            if unit.uses_torch:
                done = _with_torch(assignment, device, threads, report)
            else:
                done = Execution("finished", flatten(unit.call(), unit.result_type))
    except CaptureFailed as failure:
        if outer:
            raise
        done = Execution("no graph", {}, capture_failure=str(failure))
    except Exception as error:
        if not unit.may_fail or isinstance(error, InputError):
            if text := printed.getvalue()[-_MOST_PRINTED:]:
                error.add_note(f"==> {unit.stage}, before it failed <==\n{text}")
            raise
        done = Execution(Failure(type(error).__name__, str(error)), {})
    finally:
        _running.reset(token)
    return done._replace(
        seconds=time.monotonic() - started, printed=printed.getvalue()[-_MOST_PRINTED:]
    )


def _with_torch(assignment: Assignment, device: str, threads: int, report: Report) -> Execution:
    from raydal.cluster.tensor_units import run_with_torch
    from raydal.nn.checkpoints import Paused, Progress
    from raydal.nn.devices import as_arrays, as_tensors, is_out_of_memory
    from raydal.nn.products import described

    progress = Progress(
        report=partial(report, assignment.number),
        seconds=assignment.seconds,
        checkpoint=as_tensors(assignment.checkpoint),
        precision=assignment.precision,
        device=device,
        graphs=assignment.graphs,
        last_step=assignment.unit.steps // 2 if assignment.halfway else math.inf,
    )
    try:
        done = Execution("finished", run_with_torch(assignment.unit, threads, progress))
    except Paused as pause:
        done = Execution("paused", as_arrays(pause.checkpoint))
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        done = Execution("out of memory", {})
    return done._replace(products=described(assignment.precision, device))


def job_error(unit: Unit[object], error: BaseException) -> Exception:
    """The error with which a job ends when a unit raises. Its notes have what that printed."""
    ending: Exception = JobError(f"{unit.stage} failed: {type(error).__name__}: {error}")
    if isinstance(error, InputError):
        ending = InputError(str(error))
    for note in getattr(error, "__notes__", ()):
        ending.add_note(note)
    return ending
