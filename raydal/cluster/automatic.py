"""The default pool of a machine without GPUs: this process, until Ray would be quicker."""

import collections
import contextlib
import statistics
import time
from collections.abc import Callable, Iterator

from raydal.cluster.in_process import InProcess
from raydal.cluster.units import Outcome, Pool, Report, Task
from raydal.units import Unit

RAY_SECONDS = 10.0
"""About what it takes to start Ray and its actors, and to stop them."""
_TRIAL_SECONDS = 0.5
"""A unit's steps are timed for so long, and no more is lost if it then moves to an actor."""


class _MoveToRay(BaseException):
    """Like an interrupt, it passes through code that catches errors."""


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
        self.idle_gpus = False

    @property
    def skipped_ray(self) -> bool:
        return not self._actors

    def close(self) -> None:
        self._stack.close()

    def run(self, tasks: collections.deque[Task], report: Report) -> Iterator[Outcome]:
        if not self._actors:
            yield from self._run_here(tasks, report)
        if tasks and not self._actors:
            self._actors.append(self._stack.enter_context(self._make_actors()))
        for actors in self._actors:
            yield from actors.run(tasks, report)

    def _run_here(self, tasks: collections.deque[Task], report: Report) -> Iterator[Outcome]:
        untimed, at_once = {task.number: task for task in tasks}, min(self._workers, len(tasks))
        first_steps: dict[int, tuple[float, int]] = {}

        def timing(number: int, steps: int) -> None:
            report(number, steps)
            since, before = first_steps.setdefault(number, (now := time.monotonic(), steps))
            if now - since > _TRIAL_SECONDS and steps > before and number in untimed:
                task = untimed.pop(number)
                self._step_seconds[task.unit.stage] = (now - since) / (steps - before)
                if self._ray_pays([task.unit, *(each.unit for each in tasks)]):
                    tasks.appendleft(task)
                    raise _MoveToRay

        def enough() -> bool:
            return self._ray_pays([task.unit for task in tasks])

        with contextlib.suppress(_MoveToRay):
            for outcome in self._here.run(tasks, timing, until=enough):
                unit, (ending, _, seconds, *_) = outcome.task.unit, outcome.execution
                self._forgone += max(0, seconds / self._threads(unit) - seconds / at_once)
                if ending == "finished" and not outcome.task.checkpoint:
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
