"""A pool of long-lived Ray actors. Import this only inside a session."""

import collections
import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import ray
import torch
from numpy.typing import NDArray

from raydal.cluster.units import Hardware, Report, Tensors, Unit, arithmetic, execute, failure
from raydal.errors import InputError, JobError

_ATTEMPTS = 3
_POLL_SECONDS = 0.5


def survey(
    workers: int | None, device: str, gpus_per_worker: float | None, threads: int
) -> Hardware:
    """What to ask of the running Ray. A request that no node can meet would wait for ever."""
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    if device == "auto":
        device = "cuda" if gpus_per_worker or any(node.get("GPU") for node in nodes) else "cpu"
    gpus = (gpus_per_worker or 1.0) if device == "cuda" else 0.0

    def fits(node: dict[str, float]) -> int:
        by_cpu = int(node.get("CPU", 0) // threads)
        return min(by_cpu, int(node.get("GPU", 0)) * int(1 / gpus + 1e-9)) if gpus else by_cpu

    room = sum(map(fits, nodes))
    if not room:
        needs = f"{threads} CPU" + (f" and {gpus:g} GPU" if gpus else "")
        raise InputError(f"no node has what one worker needs ({needs})")
    return Hardware(min(workers or room, room), device, gpus)


class _Worker:
    """Runs one unit at a time. A second thread answers for its progress."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._progress = (-1, 0)
        # An actor without a GPU still sees them all, so ask Ray.
        self._device = "cuda" if ray.get_gpu_ids() and torch.cuda.is_available() else "cpu"

    def ready(self) -> bool:
        """Whether it can use the GPU that it was given, if any."""
        return self._device == "cuda" or not ray.get_gpu_ids()

    def progress(self) -> tuple[int, int]:
        return self._progress

    def run(
        self, call: int, function: Callable[..., Tensors], plain: dict[str, Any], /, **arrays: Any
    ) -> dict[str, NDArray[Any]]:
        self._progress = (call, 0)

        def tick() -> None:
            self._progress = (call, self._progress[1] + 1)

        # An array from the object store is shared memory that a tensor could write to: copy it.
        tensors = {name: torch.from_numpy(np.array(array)) for name, array in arrays.items()}
        with arithmetic(self._threads):
            result = execute(function, plain | tensors, self._device, tick)
        return {name: value.numpy() for name, value in result.items()}


class ActorPool:
    """Deals units to whichever actor is free, and repeats those whose actor died.

    `ray.util.ActorPool` would lose them in silence.
    """

    def __init__(self, hardware: Hardware, threads: int) -> None:
        resources = {"num_cpus": threads, "num_gpus": hardware.gpus_per_worker}
        self._class = ray.remote(max_concurrency=2, **resources)(_Worker)  # type: ignore[call-overload]
        self._threads = threads
        self._most = hardware.workers
        self._starting: dict[ray.ObjectRef, Any] = {}
        self._idle: list[Any] = []
        self._actors: list[Any] = []
        self._stored: dict[torch.Tensor, ray.ObjectRef] = {}
        self._failed_starts = 0
        self._calls = 0
        self.idle_gpus = False

    def close(self) -> None:
        for actor in self._actors:
            ray.kill(actor)

    def _grow(self, wanted: int) -> None:
        """Start actors until there are `wanted`, or as many as the pool may have."""
        while len(self._actors) < min(wanted, self._most):
            actor = self._class.remote(self._threads)
            self._actors.append(actor)
            self._starting[actor.ready.remote()] = actor

    def run(self, units: Sequence[Unit], report: Report) -> Iterator[tuple[int, Tensors]]:
        waiting = collections.deque(range(len(units)))
        deaths = collections.Counter[int]()
        running: dict[ray.ObjectRef, tuple[Any, int]] = {}
        polls: dict[ray.ObjectRef, Any] = {}
        first_call, self._calls = self._calls, self._calls + len(units)

        while waiting or running:
            self._grow(len(waiting) + len(running))
            while waiting and self._idle:
                actor, number = self._idle.pop(), waiting.popleft()
                started = _submit(actor, first_call + number, units[number], self._stored)
                running[started] = actor, number
            done, _ = ray.wait([*running, *self._starting], timeout=_POLL_SECONDS)
            if not done:
                for call, ticks in _poll([actor for actor, _ in running.values()], polls):
                    if call - first_call in (number for _, number in running.values()):
                        report(call - first_call, ticks)
            elif done[0] in self._starting:
                self._welcome(done[0])
            else:
                actor, number = running.pop(done[0])
                try:
                    arrays = ray.get(done[0])
                except ray.exceptions.RayTaskError as error:
                    raise failure(units[number], error.cause) from error
                except ray.exceptions.RayError as error:
                    self._bury(actor)
                    deaths[number] += 1
                    if deaths[number] == _ATTEMPTS:
                        raise JobError(
                            f"{units[number].stage} lost its worker {_ATTEMPTS} times: {error}"
                        ) from error
                    waiting.appendleft(number)
                else:
                    self._idle.append(actor)
                    yield number, {k: torch.from_numpy(np.array(v)) for k, v in arrays.items()}

    def _welcome(self, started: ray.ObjectRef) -> None:
        actor = self._starting.pop(started)
        try:
            self.idle_gpus |= not ray.get(started)
        except ray.exceptions.RayError as error:
            self._bury(actor)
            self._failed_starts += 1
            if self._failed_starts >= _ATTEMPTS * self._most:
                raise JobError(f"workers keep failing to start: {error}") from error
        else:
            self._failed_starts = 0
            self._idle.append(actor)

    def _bury(self, actor: Any) -> None:
        self._actors.remove(actor)
        ray.kill(actor)


def _submit(
    actor: Any, call: int, unit: Unit, stored: dict[torch.Tensor, ray.ObjectRef]
) -> ray.ObjectRef:
    """Start a unit. Each tensor goes into the object store once, however many units take it."""
    plain, arrays = {}, {}
    for name, value in unit.arguments.items():
        if not isinstance(value, torch.Tensor):
            plain[name] = value
        else:
            if value not in stored:
                stored[value] = ray.put(value.numpy())
            arrays[name] = stored[value]
    with _by_value([value for value in plain.values() if callable(value)]):
        try:
            started: ray.ObjectRef = actor.run.remote(call, unit.function, plain, **arrays)
        except TypeError as error:
            cause = error.__cause__ or error
            raise InputError(f"{unit.stage} cannot be sent to a worker: {cause}") from error
    return started


@contextlib.contextmanager
def _by_value(functions: Sequence[Callable[..., Any]]) -> Iterator[None]:
    """Send users' own functions with their code, since a worker may not find their files."""
    names = {getattr(getattr(f, "func", f), "__module__", "") for f in functions}
    modules = [
        module
        for module in map(sys.modules.get, names - {"__main__"})
        if (path := getattr(module, "__file__", None))
        and not any(folder in path for folder in ("site-packages", "dist-packages"))
    ]
    for module in modules:
        ray.cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            ray.cloudpickle.unregister_pickle_by_value(module)


def _poll(actors: Sequence[Any], polls: dict[ray.ObjectRef, Any]) -> Iterator[tuple[int, int]]:
    """The answers that have come to earlier questions about progress. Asks again where it can."""
    answered, _ = ray.wait(list(polls), num_returns=len(polls), timeout=0) if polls else ([], [])
    for answer in answered:
        del polls[answer]
        with contextlib.suppress(ray.exceptions.RayError):
            yield ray.get(answer)
    polls.update({a.progress.remote(): a for a in actors if a not in polls.values()})
