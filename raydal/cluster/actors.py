"""A pool of long-lived Ray actors. Import this only inside a session."""

import collections
import contextlib
import math
import pickle
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import ray
import torch
from ray.actor import ActorHandle
from torch.utils.weak import WeakIdKeyDictionary

from raydal.arrays import Arrays
from raydal.cluster import capacity
from raydal.cluster.session import restore_home
from raydal.cluster.shipping import pack
from raydal.cluster.units import FAILURE, Execution, Outcome, Place, Report, Task, execute, failure
from raydal.errors import JobError
from raydal.nn.devices import gpu_fault
from raydal.tensors import as_arrays, as_tensors, from_text
from raydal.units import map_arguments

ATTEMPTS = 3
_POLL_SECONDS, _SURVEY_SECONDS = 0.5, 2.0


def _tensor(array: np.ndarray) -> torch.Tensor:
    """A copy, since an array from the object store is shared memory that a tensor could change."""
    return torch.from_numpy(np.array(array))


@dataclass
class _Stored:
    """In place of a tensor argument: its number among the arrays from the object store."""

    number: int


class _Worker:
    """Runs one task at a time. A second thread answers for its progress."""

    def __init__(self, threads: int) -> None:
        restore_home()
        self._threads, self._steps = threads, 0
        # An actor without a GPU still sees them all, so ask Ray.
        gpu = next(map(str, ray.get_gpu_ids()), None)
        self._place = Place(ray.get_runtime_context().get_node_id(), gpu)
        self._fault = gpu and gpu_fault()
        self._device = "cuda" if gpu and not self._fault else "cpu"

    def ready(self) -> tuple[Place, str | None]:
        """Where it is, and why it cannot use the GPU that it was given, if it cannot."""
        return self._place, self._fault

    def progress(self) -> int:
        return self._steps

    def run(
        self, packed: bytes, checkpoint: Arrays, *arrays: np.ndarray
    ) -> tuple[Execution, Arrays]:
        def report(number: int, steps: int) -> None:
            self._steps = steps

        def fetched(value: object) -> object:
            return _tensor(arrays[value.number]) if isinstance(value, _Stored) else value

        self._steps, task = 0, pickle.loads(packed)
        unit = replace(task.unit, call=map_arguments(fetched, task.unit.call))
        task = replace(task, unit=unit, checkpoint=as_tensors(checkpoint))
        execution = execute(task, self._device, self._threads, report)
        if execution.ending == "out of memory":
            torch.cuda.empty_cache()
        return execution._replace(tensors={}), as_arrays(execution.tensors)


class ActorPool:
    """Sends tasks to whichever actor is free, and repeats those whose actor died.

    `ray.util.ActorPool` would lose them in silence.
    """

    def __init__(
        self,
        threads: int,
        gpus: float,
        most: int | None,
        *,
        wait: bool = False,
        pools: int = 1,
        needs_gpus: bool = False,
    ) -> None:
        """The pool grows with the cluster, shared among `pools`, up to `most` actors.

        With `wait` it asks for actors that no node has room for, which an autoscaler answers.
        Unless it `needs_gpus`, an actor that cannot use its GPU computes on its CPU.
        """
        options = {"num_cpus": threads, "num_gpus": gpus, "scheduling_strategy": "SPREAD"}
        self._class = ray.remote(max_concurrency=2, **options)(_Worker)  # type: ignore[call-overload]
        self._threads, self._gpus = threads, gpus
        self._most, self._wait, self._pools = most or math.inf, wait, pools
        self._room, self._surveyed = 0, -math.inf
        self._places: dict[ActorHandle, Place] = {}
        """The place of every actor, whether it is starting, idle or busy."""
        self._starting: dict[ray.ObjectRef, ActorHandle] = {}
        self._idle: list[ActorHandle] = []
        self._stored = WeakIdKeyDictionary()
        self._failed_starts, self._needs_gpus = 0, needs_gpus
        self.idle_gpus = self.skipped_ray = False

    def close(self) -> None:
        for actor in list(self._places):
            self._kill(actor)

    def run(self, tasks: collections.deque[Task], report: Report) -> Iterator[Outcome]:
        running: dict[ray.ObjectRef, tuple[ActorHandle, Task]] = {}
        polls: dict[ray.ObjectRef, ray.ObjectRef] = {}
        deaths = collections.Counter[int]()
        try:
            while tasks or running:
                self._grow(len(tasks) + len(running))
                while tasks and self._idle:
                    actor = self._free_actor([self._places[busy] for busy, _ in running.values()])
                    task = tasks.popleft()
                    running[self._submit(actor, task)] = actor, task
                done, _ = ray.wait([*running, *self._starting], timeout=_POLL_SECONDS)
                if not done:
                    _poll(running, polls, report)
                elif done[0] in self._starting:
                    self._register(done[0])
                elif isinstance(outcome := self._collect(done[0], *running.pop(done[0])), Outcome):
                    del deaths[outcome.task.number]
                    yield outcome
                else:
                    task, cause = outcome
                    deaths[task.number] += 1
                    cause = f"lost its worker {ATTEMPTS} times: {cause}"
                    if deaths[task.number] < ATTEMPTS:
                        tasks.appendleft(task)
                    elif task.unit.may_fail:
                        yield Outcome(
                            task, Execution("failed", {FAILURE: from_text(f"it {cause}")})
                        )
                    else:
                        raise JobError(
                            f"{task.unit.stage} {cause}. If memory ran out, lower --workers"
                        )
        finally:
            for actor, _ in running.values():
                self._kill(actor)

    def _grow(self, tasks: int) -> None:
        if time.monotonic() - self._surveyed > _SURVEY_SECONDS:
            self._room = capacity.room(capacity.nodes(), self._threads, self._gpus)
            self._surveyed = time.monotonic()
        if not (self._room or self._wait):
            raise JobError(f"a node was lost, and {capacity.needs(self._threads, self._gpus)}")
        fitting = max(1, self._room // self._pools)
        # Actors that share GPUs start all together, or the first GPU would get them all.
        wanted = max(tasks, fitting if 0 < self._gpus < 1 else 0)
        while len(self._places) < min(wanted, self._most, math.inf if self._wait else fitting):
            self._start(self._class.remote(self._threads))

    def _start(self, actor: ActorHandle) -> None:
        self._places[actor] = Place()
        self._starting[actor.ready.remote()] = actor

    def _register(self, started: ray.ObjectRef) -> None:
        actor = self._starting.pop(started)
        try:
            self._places[actor], fault = ray.get(started)
        except ray.exceptions.RayError as error:
            self._kill(actor)
            self._failed_starts += 1
            if self._failed_starts >= ATTEMPTS * max(1, self._room):
                raise JobError(f"workers keep failing to start: {_cause(error)}") from error
        else:
            if fault and self._needs_gpus:
                raise JobError(
                    f"the device is cuda, but on a worker {fault}. Use --device cpu, or mend "
                    "that node"
                )
            self._failed_starts = 0
            self.idle_gpus |= bool(fault)
            self._idle.append(actor)

    def _free_actor(self, busy: list[Place]) -> ActorHandle:
        """The idle actor whose GPU or node has the least to do."""
        load = collections.Counter(busy)
        return min(self._idle, key=lambda actor: load[self._places[actor]])

    def _submit(self, actor: ActorHandle, task: Task) -> ray.ObjectRef:
        """Send a task. Each tensor goes into the object store once, however many tasks take it."""
        arrays: list[ray.ObjectRef] = []

        def stored(value: object) -> object:
            if not isinstance(value, torch.Tensor):
                return value
            if value not in self._stored:
                self._stored[value] = ray.put(value.numpy())
            arrays.append(self._stored[value])
            return _Stored(len(arrays) - 1)

        unit = replace(task.unit, call=map_arguments(stored, task.unit.call), halves=())
        packed = pack(unit.stage, replace(task, unit=unit, checkpoint={}))
        self._idle.remove(actor)
        started: ray.ObjectRef = actor.run.remote(packed, as_arrays(task.checkpoint), *arrays)
        return started

    def _collect(
        self, done: ray.ObjectRef, actor: ActorHandle, task: Task
    ) -> Outcome | tuple[Task, str]:
        """The outcome, or else the task and the cause of its actor's death."""
        try:
            execution, arrays = ray.get(done)
        except ray.exceptions.RayTaskError as error:
            self._idle.append(actor)
            raise failure(task.unit, error.cause) from error
        except ray.exceptions.RayError as error:
            self._kill(actor)
            # If its node is gone, idle actors may be dead too, and must not use up attempts.
            while self._idle:
                self._start(self._idle.pop())
            return task, _cause(error)
        self._idle.append(actor)
        return Outcome(task, execution._replace(tensors=as_tensors(arrays)), self._places[actor])

    def _kill(self, actor: ActorHandle) -> None:
        del self._places[actor]
        if ray.is_initialized():
            ray.kill(actor)


def _cause(error: Exception) -> str:
    """Ray's message, without its lines of ids and addresses."""
    lines = [line for line in str(error).splitlines() if line and not line[0].isspace()]
    said = lines[0] if isinstance(error, ray.exceptions.OutOfMemoryError) else lines[-1]
    return said.partition(" Some common causes")[0].partition(" There are some potential")[0]


def _poll(
    running: Mapping[ray.ObjectRef, tuple[ActorHandle, Task]],
    polls: dict[ray.ObjectRef, ray.ObjectRef],
    report: Report,
) -> None:
    """Report the answers to earlier questions about progress, and ask again."""
    answered, _ = ray.wait(list(polls), num_returns=len(polls), timeout=0) if polls else ([], [])
    for answer in answered:
        if (call := polls.pop(answer)) in running:
            with contextlib.suppress(ray.exceptions.RayError):
                report(running[call][1].number, ray.get(answer))
    for call in running.keys() - polls.values():
        polls[running[call][0].progress.remote()] = call
