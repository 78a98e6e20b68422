"""The one training loop, with its random streams and batches, and chunked inference."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Generator, Tensor

from raydal.nn.adam import Adam
from raydal.nn.checkpoints import STEPS_A_DRAW, State, current_progress
from raydal.nn.products import convolutions_as

_ROWS_A_CHUNK = 1024


def stream(seed: int) -> Generator:
    """A generator on the CPU, so that a seed gives the same start on every device."""
    return Generator().manual_seed(seed)


def stream_on(device: torch.device, generator: Generator) -> Generator:
    """A generator on the device: the given one on the CPU, and else one that it seeds."""
    if device.type == "cpu":
        return generator
    return Generator(device).manual_seed(int(torch.randint(1 << 62, (), generator=generator)))


def batches(
    rows: int, size: int, generators: Sequence[Generator], device: torch.device
) -> Iterator[Tensor]:
    """Endless (members, size) row numbers, drawn with replacement from each member's stream."""
    while True:
        streams = (stream_on(device, generator) for generator in generators)
        shape = STEPS_A_DRAW, size
        yield from torch.stack(
            [torch.randint(rows, shape, generator=g, device=device) for g in streams], dim=1
        )


def take(x: Tensor, rows: Tensor) -> Tensor:
    """`x[rows]`, which on a CPU copies value by value, where this copies whole rows."""
    return x.index_select(0, rows.flatten()).unflatten(0, rows.shape)


@torch.enable_grad()
def minimise(
    loss: Callable[[int], Tensor],
    optimiser: Adam,
    steps: int,
    *,
    state: Sequence[State] = (),
    rate: Callable[[int], float | None] = lambda step: None,
    after_step: Callable[[], None] = lambda: None,
) -> None:
    """Take `steps` gradient steps on `loss`, which like `rate` is a function of the step's number.

    Given `state`, which is all else that a step changes, the loop reports progress and can pause.
    """
    progress = current_progress()
    with convolutions_as("ieee" if progress.precision == "float32" else "tf32"):
        for step in progress.steps(steps, *optimiser.state, *state) if state else range(steps):
            optimiser.zero_grad()
            loss(step).sum().backward()
            optimiser.step(rate(step))
            after_step()


@torch.no_grad()
def infer(network: Callable[[Tensor], Tensor], x: Tensor, members: int) -> Tensor:
    """Every member's output for the same rows: (rows, ...) → (members, rows, ...)."""
    chunks = [network(chunk.expand(members, *chunk.shape)) for chunk in x.split(_ROWS_A_CHUNK)]
    return torch.cat(chunks, dim=1)


@torch.no_grad()
def in_chunks(function: Callable[[Tensor], Tensor], x: Tensor, values: int) -> Tensor:
    """`function(x)`, computed on about this many `values` at a time.

    The results go straight to their place: kept between large temporaries, they fragment the heap.
    """
    size = max(16, values // x.shape[1:].numel())
    first = function(x[:size])
    results = first.new_empty(len(x), *first.shape[1:])
    results[:size] = first
    for start in range(size, len(x), size):
        results[start : start + size] = function(x[start : start + size])
    return results
