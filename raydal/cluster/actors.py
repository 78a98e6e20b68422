"""A pool of long-lived Ray actors. Import this only inside a session."""

import collections
import contextlib
import itertools
import math
import secrets
import time
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import ray
from ray.actor import ActorHandle

from raydal.cluster.execution import (
    Assignment,
    Execution,
    Hardware,
    Outcome,
    Place,
    Report,
    job_error,
)
from raydal.cluster.nodes import needs, nodes, room, unusable
from raydal.cluster.shipping import pack
from raydal.cluster.worker import DeadGpuError, Shared, Worker
from raydal.errors import JobError
from raydal.units import Failure, map_arguments, torch_type

ATTEMPTS = 3
_POLL_SECONDS, _SURVEY_SECONDS = 0.5, 2.0

_Running = dict[ray.ObjectRef, tuple[ActorHandle, Assignment]]


class ActorPool:
    """Sends assignments to whichever actor is free, and repeats those whose actor died.

    `ray.util.ActorPool` would lose them in silence.
    """

    def __init__(
        self,
        threads: int,
        hardware: Hardware,
        most: int | None,
        *,
        wait: bool = False,
        pools: int = 1,
    ) -> None:
        """The pool grows with the cluster, shared among `pools`, up to `most` actors.

        With `wait` it asks for actors that no node has room for, which an autoscaler answers.
        All compute on the `hardware`'s device, so that no result depends on where a unit is placed.
        """
        self._device, gpus = hardware.device, hardware.gpus_per_worker
        options = {"num_cpus": threads, "num_gpus": gpus, "scheduling_strategy": "SPREAD"}
        self._class = ray.remote(max_concurrency=2, **options)(Worker)  # type: ignore[call-overload]
        self._threads, self._gpus = threads, gpus
        self._most, self._wait, self._pools = most or math.inf, wait, pools
        self._room, self._surveyed = 0, -math.inf
        self._places: dict[ActorHandle, Place] = {}
        """The place of every actor, whether it is starting, idle or busy."""
        self._starting: dict[ray.ObjectRef, ActorHandle] = {}
        self._idle: list[ActorHandle] = []
        self._names = (f"worker-{number}" for number in itertools.count(1))
        self._shared: dict[int, ray.ObjectRef] = {}
        """The copy in the object store of each array or tensor that is alive, by its id."""
        self._failed_starts, self.skipped_ray = 0, False

    def close(self) -> None:
        for actor in list(self._places):
            self._kill(actor)
        self._shared.clear()

    def run(self, assignments: collections.deque[Assignment], report: Report) -> Iterator[Outcome]:
        running: _Running = {}
        polls: dict[ray.ObjectRef, ray.ObjectRef] = {}
        deaths = collections.Counter[int]()
        try:
            while assignments or running:
                self._grow(len(assignments) + len(running))
                self._deal(assignments, running)
                done, _ = ray.wait([*running, *self._starting], timeout=_POLL_SECONDS)
                if not done:
                    _poll(running, polls, report)
                elif done[0] in self._starting:
                    self._register(done[0])
                elif isinstance(outcome := self._collect(done[0], *running.pop(done[0])), Outcome):
                    del deaths[outcome.assignment.number]
                    if outcome.execution.ending == "finished":
                        self._deal(assignments, running)  # No actor waits while a result is stored.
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
        most = min(wanted, self._most, math.inf if self._wait else fitting)
        while len(self._places) < most:
            name = next(self._names)
            # Ray's name for an actor must be unique among all trials of a sweep.
            named = self._class.options(name=f"raydal-{name}-{secrets.token_hex(4)}")
            self._start(named.remote(name, self._device, self._threads))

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
            if fault:
                raise JobError(unusable(self._places[actor].host, fault))
            self._failed_starts = 0
            self._idle.append(actor)

    def _deal(self, assignments: collections.deque[Assignment], running: _Running) -> None:
        """Give each assignment to the idle actor whose GPU or node has the least to do."""
        while assignments and self._idle:
            load = collections.Counter(self._places[busy].device for busy, _ in running.values())
            actor = min(self._idle, key=lambda actor: load[self._places[actor].device])
            assignment = assignments.popleft()
            running[self._submit(actor, assignment)] = actor, assignment

    def _submit(self, actor: ActorHandle, assignment: Assignment) -> ray.ObjectRef:
        """Send an assignment. An array goes into the object store once, however many take it."""
        arrays: list[ray.ObjectRef] = []

        def stored(value: Any) -> object:
            is_tensor = isinstance(value, torch_type("Tensor"))
            if not (is_tensor or isinstance(value, np.ndarray)):
                return value
            if id(value) not in self._shared:
                self._shared[id(value)] = ray.put(value.numpy() if is_tensor else value)
                weakref.finalize(value, self._shared.pop, id(value), None)
            arrays.append(self._shared[id(value)])
            return Shared(len(arrays) - 1, is_tensor)

        unit = replace(assignment.unit, call=map_arguments(stored, assignment.unit.call), halves=())
        packed = pack(unit.stage, replace(assignment, unit=unit, checkpoint={}))
        self._idle.remove(actor)
        call: Any = actor.run.options(name=f"Worker: {unit.stage}")
        started: ray.ObjectRef = call.remote(packed, assignment.checkpoint, *arrays)
        return started

    def _collect(
        self, done: ray.ObjectRef, actor: ActorHandle, assignment: Assignment
    ) -> Outcome | tuple[Assignment, str]:
        """The outcome, or else the assignment and the cause of its actor's death."""
        try:
            execution = ray.get(done)
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, DeadGpuError):
                self._kill(actor)
                return assignment, str(error.cause)
            self._idle.append(actor)
            raise job_error(assignment.unit, error.cause) from error
        except ray.exceptions.RayError as error:
            self._kill(actor)
            # If its node is gone, idle actors may be dead too, and must not use up attempts.
            while self._idle:
                self._start(self._idle.pop())
            return assignment, _cause(error)
        outcome = Outcome(assignment, execution, self._places[actor])
        if execution.ending == "no graph":
            self._kill(actor)  # PyTorch goes on as if it were still capturing.
        else:
            self._idle.append(actor)
        return outcome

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
