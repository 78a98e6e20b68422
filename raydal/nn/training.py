"""What every training loop needs: random streams, batches, a step, and chunked inference."""

from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Generator, Tensor

from raydal.nn.pacing import STEPS_A_DRAW

_ROWS_A_CHUNK = 1024


def stream(seed: int) -> Generator:
    """A generator on the CPU, so that a seed draws the same numbers for every device."""
    return Generator().manual_seed(seed)


def batches(
    rows: int, size: int, generators: Sequence[Generator], device: torch.device
) -> Iterator[Tensor]:
    """Endless (members, size) row numbers, drawn with replacement from each member's stream."""
    while True:
        draws = [torch.randint(rows, (STEPS_A_DRAW, size), generator=g) for g in generators]
        yield from torch.stack(draws, dim=1).to(device)


def descend(optimiser: torch.optim.Optimizer, losses: Tensor) -> None:
    """One step on each member's own loss. Summing keeps the members' gradients apart."""
    optimiser.zero_grad()
    losses.sum().backward()
    optimiser.step()


@torch.no_grad()
def infer(network: Callable[[Tensor], Tensor], x: Tensor, members: int) -> Tensor:
    """Every member's output for the same rows: (rows, ...) → (members, rows, ...)."""
    chunks = [network(chunk.expand(members, *chunk.shape)) for chunk in x.split(_ROWS_A_CHUNK)]
    return torch.cat(chunks, dim=1)


@torch.no_grad()
def in_chunks(function: Callable[[Tensor], Tensor], x: Tensor, values: int) -> Tensor:
    """A function of rows, given about this many values at a time.

    The results go straight to their place: kept between large temporaries, they fragment the heap.
    """
    size = max(16, values // x[0].numel())
    first = function(x[:size])
    results = first.new_empty(len(x), *first.shape[1:])
    results[:size] = first
    for start in range(size, len(x), size):
        results[start : start + size] = function(x[start : start + size])
    return results
