"""The pool that needs no Ray."""

import collections
import contextlib
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import torch

from raydal.cluster.units import Outcome, Report, Task, arithmetic, execute, failure


@dataclass
class InProcess:
    """Runs `threadable` units so many `at_once`, and others one by one."""

    device: str
    threads: int
    at_once: int = 1
    idle_gpus: bool = False
    skipped_ray: bool = False

    def run(
        self, tasks: collections.deque[Task], report: Report, until: Callable[[], bool] = bool
    ) -> Iterator[Outcome]:
        """It starts no further task once `until` is true."""
        while tasks and not until():
            if min(self.at_once, sum(task.unit.threadable for task in tasks)) > 1:
                yield from self._in_threads(tasks, until)
            else:
                yield self._outcome(tasks.popleft(), report)

    def _in_threads(
        self, tasks: collections.deque[Task], until: Callable[[], bool]
    ) -> Iterator[Outcome]:
        done, running, over = queue.SimpleQueue[Future[Outcome]](), 0, threading.Event()

        def stop_if_over(number: int, steps: int) -> None:
            if over.is_set():
                raise KeyboardInterrupt

        # The threads restore PyTorch's global state out of order, so it is also restored here.
        with (
            arithmetic(self.threads),
            torch.random.fork_rng([]),
            ThreadPoolExecutor(self.at_once) as threads,
            contextlib.ExitStack() as leaving,
        ):
            leaving.callback(over.set)
            while True:
                while running < self.at_once and not until() and (task := _take_threadable(tasks)):
                    threads.submit(self._outcome, task, stop_if_over).add_done_callback(done.put)
                    running += 1
                if not running:
                    return
                running -= 1
                yield done.get().result()

    def _outcome(self, task: Task, report: Report) -> Outcome:
        try:
            return Outcome(task, execute(task, self.device, self.threads, report))
        except Exception as error:
            raise failure(task.unit, error) from error

    def close(self) -> None:
        """It holds nothing."""


def _take_threadable(tasks: collections.deque[Task]) -> Task | None:
    for place, task in enumerate(tasks):
        if task.unit.threadable:
            del tasks[place]
            return task
    return None
