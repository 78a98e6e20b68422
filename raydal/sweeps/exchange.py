"""Let other processes call an object of the driver's, so that only the driver needs its files."""

import asyncio
import contextlib
import itertools
import pickle
import threading
from collections.abc import Callable, Iterator
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


class _Exchange:
    """An actor that passes pickled calls on unopened, and so never imports PyTorch."""

    def __init__(self) -> None:
        self._calls = asyncio.Queue[tuple[int, bytes]]()
        self._answers: dict[int, asyncio.Future[bytes]] = {}
        self._numbers = itertools.count()

    async def call(self, call: bytes) -> bytes:
        number = next(self._numbers)
        self._answers[number] = answer = asyncio.Future[bytes]()
        self._calls.put_nowait((number, call))
        return await answer

    async def next_call(self) -> tuple[int, bytes]:
        return await self._calls.get()

    async def answer(self, number: int, answer: bytes) -> None:
        self._answers.pop(number).set_result(answer)


class Proxy:
    """An object whose methods call those of the served one."""

    def __init__(self, exchange: Any) -> None:
        self._exchange = exchange

    def __getattr__(self, name: str) -> Callable[..., object]:
        if name.startswith("_"):
            raise AttributeError(name)

        def call(*arguments: object) -> object:
            answer = self._exchange.call.remote(pickle.dumps((name, arguments)))
            return pickle.loads(ray.get(answer))

        return call


class Server:
    """A thread that answers a `proxy`. If the object raises, it stops and keeps the `error`."""

    def __init__(self, served: object) -> None:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._exchange: Any = (
            ray.remote(_Exchange).options(scheduling_strategy=here, num_cpus=0).remote()
        )
        self._served, self.proxy = served, Proxy(self._exchange)
        self.error: Exception | None = None

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(target=self._serve, daemon=True)
        thread.start()
        try:
            yield
        finally:
            error = self.error
            ray.kill(self._exchange)
            thread.join()
        if error:
            raise error

    def _serve(self) -> None:
        exchange = self._exchange
        try:
            while True:
                number, call = ray.get(exchange.next_call.remote())
                name, arguments = pickle.loads(call)
                answer = getattr(self._served, name)(*arguments)
                exchange.answer.remote(number, pickle.dumps(answer))
        except Exception as error:
            self.error = error
