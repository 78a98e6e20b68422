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


def beside_the_driver() -> dict[str, Any]:
    """Ray's options for what must outlive any worker's node. A client has no node but the head."""
    if is_client():
        return {"num_cpus": 0, "resources": {"node:__internal_head__": 0.001}}
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    return {"num_cpus": 0, "scheduling_strategy": here}


def is_client() -> bool:
    """Whether this process reaches its cluster through `ray://`."""
    return bool(ray.util.client.ray.is_connected())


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
    """A thread that answers a `proxy`. If the object raises, so do all calls, and `running`."""

    def __init__(self, served: object) -> None:
        self._exchange: Any = ray.remote(_Exchange).options(**beside_the_driver()).remote()
        self._served, self.proxy = served, Proxy(self._exchange)
        self._error: Exception | None = None

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(target=self._serve, daemon=True)
        thread.start()
        try:
            yield
        finally:
            error = self._error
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
            self._error = error
            with contextlib.suppress(ConnectionError):
                ray.kill(exchange)
