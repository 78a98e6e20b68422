"""Progress reports and checkpoints, by which a training loop pauses and resumes exactly.

A resumed unit runs again from its start. Each loop that had finished takes no step, and gets the
state in which it ended. The loop that paused takes the steps that were left.
"""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextvars import ContextVar
from typing import Self

import torch
from torch import Generator, Tensor, nn

from raydal.arrays import under
from raydal.settings import Precision

STEPS_A_DRAW = 64
"""A loop pauses only after a multiple of this many steps, so it may draw that far ahead."""

Tensors = dict[str, Tensor]
State = nn.Module | Tensor | Generator
"""Something that a loop changes."""


class Paused(BaseException):
    """Raised with a checkpoint. Like an interrupt, it passes through code that catches errors."""

    def __init__(self, checkpoint: Tensors) -> None:
        self.checkpoint = checkpoint


class Progress:
    """The running unit's progress. It pauses the loops after `seconds`, or its `last_step`."""

    def __init__(
        self,
        report: Callable[[int], None] = lambda steps: None,
        seconds: float = math.inf,
        checkpoint: Mapping[str, Tensor] = {},
        precision: Precision = "float32",
        device: str = "cpu",
        graphs: bool = True,
        last_step: float = math.inf,
    ) -> None:
        self.precision, self.device, self.graphs = precision, device, graphs
        self._report, self._seconds, self._kept = report, seconds, dict(checkpoint)
        self._steps, self._loops, self._last_step = 0, 0, last_step
        self._deadline: float | None = None
        """Set by the first step, so that every execution takes some."""

    @contextlib.contextmanager
    def current(self) -> Iterator[Self]:
        """Make this the `current_progress`, so that a family's `fit` needs no argument for it."""
        token = _current.set(self)
        try:
            yield self
        finally:
            _current.reset(token)

    def advance(self, steps: int = 1) -> None:
        """Count steps. Even with none, a job that is ending can stop the unit here."""
        self._steps += steps
        self._report(self._steps)

    def steps(self, count: int, *state: State) -> Iterator[int]:
        """The numbers of the steps to take. `state` is all that they change."""
        loop, self._loops = f"{self._loops}.", self._loops + 1
        parts = {f"{loop}{place}.": part for place, part in enumerate(state)}
        for name, part in parts.items():
            if saved := under(name, self._kept):
                _restore(part, saved)
        start = int(self._kept.get(f"{loop}steps", 0))
        self._steps += start
        for step in range(start, count):
            if self._deadline is None:
                self._deadline = time.monotonic() + self._seconds
            elif step % STEPS_A_DRAW == 0 and (
                time.monotonic() >= self._deadline or self._steps >= self._last_step
            ):
                self._keep(loop, step, parts)
                raise Paused(self._kept)
            yield step
            self.advance()
        if start < count and min(self._seconds, self._last_step) < math.inf:
            self._keep(loop, count, parts)

    def _keep(self, loop: str, steps: int, parts: Mapping[str, State]) -> None:
        self._kept = {k: v for k, v in self._kept.items() if not k.startswith(loop)}
        self._kept[f"{loop}steps"] = torch.tensor(steps)
        for name, part in parts.items():
            for key, value in _state(part).items():
                self._kept[name + key] = value.detach().to("cpu", copy=True).contiguous()


_current = ContextVar[Progress | None]("progress", default=None)


def current_progress() -> Progress:
    """The running unit's progress. Outside a unit, one that neither reports nor pauses."""
    return _current.get() or Progress()


def _state(part: State) -> Mapping[str, Tensor]:
    if isinstance(part, nn.Module):
        return part.state_dict()
    return {"state": part.get_state() if isinstance(part, Generator) else part}


def _restore(part: State, saved: Tensors) -> None:
    if isinstance(part, nn.Module):
        part.load_state_dict(saved)
    elif isinstance(part, Generator):
        part.set_state(saved["state"].clone())
    else:
        part.copy_(saved["state"])
