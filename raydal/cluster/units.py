"""The unit of work, and the pool that runs units in this process."""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeVar

import torch
from torch import Tensor

from raydal.errors import InputError, JobError

T = TypeVar("T")
Tensors = dict[str, Tensor]

Report = Callable[[int, int], None]
"""Told a running unit's number, and how many ticks it has made."""


def under(prefix: str, named: Mapping[str, T]) -> dict[str, T]:
    """Those whose names start with `prefix`, by the rest of their names."""
    return {k.removeprefix(prefix): v for k, v in named.items() if k.startswith(prefix)}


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
    """About how often it calls `tick`."""
    stored: bool = True
    """Whether its result is kept for a later run of the job."""


class Pool(Protocol):
    idle_gpus: bool
    """Whether a worker was given a GPU that its PyTorch cannot use."""

    def run(self, units: Sequence[Unit], report: Report) -> Iterator[tuple[int, Tensors]]:
        """Each unit's number and result, as they finish."""


class Hardware(NamedTuple):
    """What a pool has to work with."""

    workers: int
    device: str
    """`cpu` or `cuda`."""
    gpus_per_worker: float = 0.0


def execute(
    function: Callable[..., Tensors],
    arguments: Mapping[str, Any],
    device: str,
    tick: Callable[[], None],
) -> Tensors:
    placed = {k: v.to(device) if isinstance(v, Tensor) else v for k, v in arguments.items()}
    with torch.enable_grad():
        result = function(tick, **placed)
    return {name: value.detach().cpu().contiguous() for name, value in result.items()}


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

    def run(self, units: Sequence[Unit], report: Report) -> Iterator[tuple[int, Tensors]]:
        for number, unit in enumerate(units):
            yield number, self._run(number, unit, report)

    def _run(self, number: int, unit: Unit, report: Report) -> Tensors:
        ticks = itertools.count(1)
        try:
            with arithmetic(self.threads):
                return execute(
                    unit.function, unit.arguments, self.device, lambda: report(number, next(ticks))
                )
        except Exception as error:
            raise failure(unit, error) from error
