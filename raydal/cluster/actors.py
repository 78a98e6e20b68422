"""A pool of long-lived Ray actors, and how many the cluster has room for.

Import this only inside a session.
"""

import collections
import contextlib
import math
import pickle
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import ray
import torch
from ray.actor import ActorHandle

from raydal.arrays import Arrays
from raydal.cluster.execution import (
    Assignment,
    Execution,
    Hardware,
    Outcome,
    Place,
    Report,
    execute,
    job_error,
)
from raydal.cluster.session import restore_home
from raydal.cluster.shipping import pack
from raydal.errors import JobError
from raydal.nn.devices import gpu_fault
from raydal.units import Failure, map_arguments

Node = dict[str, float]


def nodes() -> list[Node]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def room(among: Sequence[Node], threads: int, gpus: float) -> int:
    def fits(node: Node) -> int:
        by_cpu = int(node.get("CPU", 0) // threads)
        return min(by_cpu, int(node.get("GPU", 0)) * int(1 / gpus + 1e-9)) if gpus else by_cpu

    return sum(map(fits, among))


def needs(threads: int, gpus: float) -> str:
    amounts = f"{threads} CPU" + (f" and {gpus:g} GPU" if gpus else "")
    return f"no node has what one worker needs ({amounts}); --wait waits for one to join"


def survey(
    workers: int | None, device: str, gpus_per_worker: float | None, threads: int, most_a_gpu: int
) -> Hardware:
    """The device and the workers that fit now, which may be none."""
    found = nodes()
    with_gpus = [node for node in found if node.get("GPU")]
    if device == "auto":
        device = "cuda" if gpus_per_worker or with_gpus else "cpu"
    gpus = 0.0
    if device == "cuda":
        gpus = gpus_per_worker or 1 / _sharing(with_gpus, workers, threads, most_a_gpu)
    fitting = room(found, threads, gpus)
    return Hardware(min(workers or fitting, fitting), device, gpus)


def _sharing(among: Sequence[Node], workers: int | None, threads: int, most: int) -> int:
    """Workers per GPU. Ray fills one GPU before the next, so it is no more than all can get."""
    limits = [most, *(node.get("CPU", 0) / threads / node["GPU"] for node in among)]
    if workers and among:
        limits.append(workers / sum(node["GPU"] for node in among))
    return max(count for count in (1, 2, 4) if count <= max(1, min(limits)))


ATTEMPTS = 3
_POLL_SECONDS, _SURVEY_SECONDS = 0.5, 2.0


@dataclass
class _Shared:
    """In place of an argument: its number among the arrays from the object store."""

    number: int
    is_tensor: bool


class _Worker:
    """Runs one assignment at a time. A second thread answers for its progress."""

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

    def run(self, packed: bytes, checkpoint: Arrays, *arrays: np.ndarray) -> Execution:
        def report(number: int, steps: int) -> None:
            self._steps = steps

        def fetched(value: object) -> object:
            if not isinstance(value, _Shared):
                return value
            # The object store's arrays are read-only. A tensor cannot be, so it gets a copy.
            return torch.tensor(arrays[value.number]) if value.is_tensor else arrays[value.number]

        self._steps, assignment = 0, pickle.loads(packed)
        unit = replace(assignment.unit, call=map_arguments(fetched, assignment.unit.call))
        assignment = replace(assignment, unit=unit, checkpoint=checkpoint)
        execution = execute(assignment, self._device, self._threads, report)
        if execution.ending == "out of memory":
            torch.cuda.empty_cache()
        return execution


class ActorPool:
    """Sends assignments to whichever actor is free, and repeats those whose actor died.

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
        self._shared: dict[int, ray.ObjectRef] = {}
        """The copy in the object store of each array or tensor that is alive, by its id."""
        self._failed_starts, self._needs_gpus = 0, needs_gpus
        self.idle_gpus = self.skipped_ray = False

    def close(self) -> None:
        for actor in list(self._places):
            self._kill(actor)
        self._shared.clear()

    def run(self, assignments: collections.deque[Assignment], report: Report) -> Iterator[Outcome]:
        running: dict[ray.ObjectRef, tuple[ActorHandle, Assignment]] = {}
        polls: dict[ray.ObjectRef, ray.ObjectRef] = {}
        deaths = collections.Counter[int]()
        try:
            while assignments or running:
                self._grow(len(assignments) + len(running))
                while assignments and self._idle:
                    actor = self._free_actor([self._places[busy] for busy, _ in running.values()])
                    assignment = assignments.popleft()
                    running[self._submit(actor, assignment)] = actor, assignment
                done, _ = ray.wait([*running, *self._starting], timeout=_POLL_SECONDS)
                if not done:
                    _poll(running, polls, report)
                elif done[0] in self._starting:
                    self._register(done[0])
                elif isinstance(outcome := self._collect(done[0], *running.pop(done[0])), Outcome):
                    del deaths[outcome.assignment.number]
                    yield outcome
                else:
                    assignment, cause = outcome
                    deaths[assignment.number] += 1
                    cause = f"lost its worker {ATTEMPTS} times: {cause}"
                    if deaths[assignment.number] < ATTEMPTS:
                        assignments.appendleft(assignment)
                    elif assignment.unit.may_fail:
                        yield Outcome(assignment, Execution(Failure("", f"it {cause}"), {}))
                    else:
                        raise JobError(
                            f"{assignment.unit.stage} {cause}. If memory ran out, lower --workers"
                        )
        finally:
            for actor, _ in running.values():
                self._kill(actor)

    def _grow(self, assignments: int) -> None:
        if time.monotonic() - self._surveyed > _SURVEY_SECONDS:
            self._room = room(nodes(), self._threads, self._gpus)
            self._surveyed = time.monotonic()
        if not (self._room or self._wait):
            raise JobError(f"a node was lost, and {needs(self._threads, self._gpus)}")
        fitting = max(1, self._room // self._pools)
        # Actors that share GPUs start all together, or the first GPU would get them all.
        wanted = max(assignments, fitting if 0 < self._gpus < 1 else 0)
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

    def _submit(self, actor: ActorHandle, assignment: Assignment) -> ray.ObjectRef:
        """Send an assignment. An array goes into the object store once, however many take it."""
        arrays: list[ray.ObjectRef] = []

        def stored(value: object) -> object:
            if not isinstance(value, np.ndarray | torch.Tensor):
                return value
            if id(value) not in self._shared:
                self._shared[id(value)] = ray.put(
                    value.numpy() if isinstance(value, torch.Tensor) else value
                )
                weakref.finalize(value, self._shared.pop, id(value), None)
            arrays.append(self._shared[id(value)])
            return _Shared(len(arrays) - 1, isinstance(value, torch.Tensor))

        unit = replace(assignment.unit, call=map_arguments(stored, assignment.unit.call), halves=())
        packed = pack(unit.stage, replace(assignment, unit=unit, checkpoint={}))
        self._idle.remove(actor)
        started: ray.ObjectRef = actor.run.remote(packed, assignment.checkpoint, *arrays)
        return started

    def _collect(
        self, done: ray.ObjectRef, actor: ActorHandle, assignment: Assignment
    ) -> Outcome | tuple[Assignment, str]:
        """The outcome, or else the assignment and the cause of its actor's death."""
        try:
            execution = ray.get(done)
        except ray.exceptions.RayTaskError as error:
            self._idle.append(actor)
            raise job_error(assignment.unit, error.cause) from error
        except ray.exceptions.RayError as error:
            self._kill(actor)
            # If its node is gone, idle actors may be dead too, and must not use up attempts.
            while self._idle:
                self._start(self._idle.pop())
            return assignment, _cause(error)
        self._idle.append(actor)
        return Outcome(assignment, execution, self._places[actor])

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
    running: Mapping[ray.ObjectRef, tuple[ActorHandle, Assignment]],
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
