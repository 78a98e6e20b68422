"""The training loop of stacked models, whose steps set their own gradients and skip autograd.

A step runs at the job's precision, and on a GPU is replayed as one CUDA graph. So it must do the
same operations every time, change its state in place, and read no tensor's value on the host.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from raydal.errors import CaptureFailed
from raydal.nn.checkpoints import Progress, State, current_progress
from raydal.nn.devices import is_out_of_memory
from raydal.nn.products import products_at

_EAGER_STEPS = 3
"""The steps before a capture, which make the workspaces that a graph must find ready."""

Replay = Callable[[], None]


def train_stacked(
    step: Callable[..., None],
    inputs: Callable[[int], Sequence[Tensor] | None],
    steps: int,
    state: Sequence[State],
    after_step: Callable[[int], None] = lambda number: None,
) -> None:
    """Call `step` on the `inputs` for each number, unless None. `state` is all that it changes."""
    progress = current_progress()
    take_step = _Step(step, progress)
    for number in progress.steps(steps, *state):
        if (tensors := inputs(number)) is not None:
            take_step(*tensors)
            after_step(number)


class _Step:
    def __init__(self, function: Callable[..., None], progress: Progress) -> None:
        self._function, self._progress = function, progress
        self._taken = 0
        self._replay: Replay | None = None
        self._inputs: Sequence[Tensor] = ()
        """Where the graph reads them."""

    def __call__(self, *inputs: Tensor) -> None:
        if self._taken == _EAGER_STEPS and self._progress.graphs and can_capture(inputs[0].device):
            self._capture(inputs)
        self._taken += 1
        if self._replay:
            for place, value in zip(self._inputs, inputs, strict=True):
                place.copy_(value)
            self._replay()
        else:
            self._run(inputs)

    def _run(self, inputs: Sequence[Tensor]) -> None:
        with torch.inference_mode(), products_at(self._progress.precision, inputs[0].device):
            self._function(*inputs)

    def _capture(self, inputs: Sequence[Tensor]) -> None:
        self._inputs = [value.clone() for value in inputs]
        try:
            self._replay = capture(lambda: self._run(self._inputs))
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            raise CaptureFailed(str(error).strip().partition("\n")[0]) from error


def can_capture(device: torch.device) -> bool:
    return device.type == "cuda"


def capture(work: Callable[[], None]) -> Replay:
    graph = torch.cuda.CUDAGraph()
    # A failed capture would leave its own stream as the current one.
    with torch.cuda.stream(torch.cuda.current_stream()), torch.cuda.graph(graph):
        work()
    return graph.replay
