"""The pools of this machine: in this process, and the default, which moves to Ray if that pays."""

import collections
import contextlib
import queue
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from raydal import machine
from raydal.cluster import printing
from raydal.cluster.execution import (
    Assignment,
    Outcome,
    Pool,
    Report,
    execute,
    job_error,
)
from raydal.units import Unit


@dataclass
class InProcess:
    """Runs up to `at_once` of the `threadable` units in threads, and the others one by one."""

    device: str
    threads: int
    at_once: int = 1
    skipped_ray: bool = False

    def run(
        self,
        assignments: collections.deque[Assignment],
        report: Report,
        until: Callable[[], bool] = bool,
    ) -> Iterator[Outcome]:
        """As `Pool.run`, but no further assignment starts once `until` is true."""
        while assignments and not until():
            if min(self.at_once, sum(assignment.unit.threadable for assignment in assignments)) > 1:
                yield from self._in_threads(assignments, until)
            else:
                yield self._outcome(assignments.popleft(), report)

    def _in_threads(
        self, assignments: collections.deque[Assignment], until: Callable[[], bool]
    ) -> Iterator[Outcome]:
        done, running, over = queue.SimpleQueue[Future[Outcome]](), 0, threading.Event()

        def stop_if_over(number: int, steps: int) -> None:
            if over.is_set():
                raise KeyboardInterrupt

        with contextlib.ExitStack() as stack:
            # The threads restore the libraries' global state out of order, so it is also done here.
            stack.enter_context(machine.limited(self.threads))
            stack.enter_context(printing.listening())
            if any(each.unit.uses_torch and each.unit.threadable for each in assignments):
                from raydal.cluster.tensor_units import torch_state

                stack.enter_context(torch_state(self.threads))
            threads = stack.enter_context(ThreadPoolExecutor(self.at_once))
            stack.callback(over.set)
            while True:
                while (
                    running < self.at_once
                    and not until()
                    and (assignment := _take_threadable(assignments))
                ):
                    threads.submit(self._outcome, assignment, stop_if_over).add_done_callback(
                        done.put
                    )
                    running += 1
                if not running:
                    return
                running -= 1
                yield done.get().result()

    def _outcome(self, assignment: Assignment, report: Report) -> Outcome:
        try:
            return Outcome(assignment, execute(assignment, self.device, self.threads, report))
        except Exception as error:
            raise job_error(assignment.unit, error) from error

    def close(self) -> None:
        """There is nothing to release."""


def _take_threadable(assignments: collections.deque[Assignment]) -> Assignment | None:
    for place, assignment in enumerate(assignments):
        if assignment.unit.threadable:
            del assignments[place]
            return assignment
    return None


RAY_SECONDS = 10.0
"""About what it takes to start Ray and its actors, and to stop them."""
_TRIAL_SECONDS = 0.5
"""A unit's steps are timed for so long, and no more is lost if it then moves to an actor."""


class _MoveToRay(BaseException):
    """Ends a unit that is to run on an actor. Like an interrupt, it passes all error handlers."""


class Automatic:
    """Times each stage in this process, and starts `actors` once the waiting units repay that."""

    def __init__(
        self,
        here: InProcess,
        workers: int,
        actors: Callable[[], contextlib.AbstractContextManager[Pool]],
    ) -> None:
        self._here, self._workers, self._make_actors = here, workers, actors
        self._stack, self._actors = contextlib.ExitStack(), list[Pool]()
        self._step_seconds: dict[str, float] = {}
        self._forgone = 0.0
        """The seconds that actors would have saved so far."""

    @property
    def skipped_ray(self) -> bool:
        return not self._actors

    def close(self) -> None:
        self._stack.close()

    def run(self, assignments: collections.deque[Assignment], report: Report) -> Iterator[Outcome]:
        if not self._actors:
            yield from self._run_here(assignments, report)
        if assignments and not self._actors:
            self._actors.append(self._stack.enter_context(self._make_actors()))
        for actors in self._actors:
            yield from actors.run(assignments, report)

    def _run_here(
        self, assignments: collections.deque[Assignment], report: Report
    ) -> Iterator[Outcome]:
        untimed = {assignment.number: assignment for assignment in assignments}
        at_once = min(self._workers, len(assignments))
        first_steps: dict[int, tuple[float, int]] = {}

        def timing(number: int, steps: int) -> None:
            report(number, steps)
            since, before = first_steps.setdefault(number, (now := time.monotonic(), steps))
            if now - since > _TRIAL_SECONDS and steps > before and number in untimed:
                assignment = untimed.pop(number)
                self._step_seconds[assignment.unit.stage] = (now - since) / (steps - before)
                if self._ray_pays([assignment.unit, *(each.unit for each in assignments)]):
                    assignments.appendleft(assignment)
                    raise _MoveToRay

        def enough() -> bool:
            return self._ray_pays([assignment.unit for assignment in assignments])

        with contextlib.suppress(_MoveToRay):
            for outcome in self._here.run(assignments, timing, until=enough):
                unit, (ending, _, seconds, *_) = outcome.assignment.unit, outcome.execution
                self._forgone += max(0, seconds / self._threads(unit) - seconds / at_once)
                if ending == "finished" and not outcome.assignment.checkpoint:
                    self._step_seconds[unit.stage] = seconds / max(1, unit.steps)
                yield outcome

    def _threads(self, unit: Unit[object]) -> int:
        return self._here.at_once if unit.threadable else 1

    def _ray_pays(self, units: list[Unit[object]]) -> bool:
        """A unit of a stage that has not been timed is taken to be like the others."""
        known = self._step_seconds
        timed = {id(u): known[u.stage] * u.steps for u in units if u.stage in known}
        if not timed:
            return False
        usual = statistics.fmean(timed.values())
        seconds = [timed.get(id(unit), usual) for unit in units]
        here = sum(each / self._threads(unit) for each, unit in zip(seconds, units, strict=True))
        saving = here - max(sum(seconds) / self._workers, *seconds)
        # A job that hands out a few units at a time may go on for long, and never shows it.
        return saving > RAY_SECONDS or (saving > 0 and self._forgone > 2 * RAY_SECONDS)
