"""Run a sweep's trials by Tune's searchers and ASHA, under a `Tuner` or in this process.

A search is resumed from the driver's trial store, since `Tuner.restore` would unpickle files from
the run's folder, and may repeat a finished trial. Import Ray before this module.
"""

import collections
import contextlib
import itertools
import logging
import math
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher
from ray.tune.search.variant_generator import generate_variants

from raydal.cluster.execution import Pool
from raydal.cluster.placement import Workers
from raydal.cluster.session import environment, restore_home
from raydal.cluster.shipping import pack, unpack
from raydal.sampling import derive
from raydal.sweeps.exchange import Proxy, Server, beside_the_driver, is_client
from raydal.sweeps.trials import Point, Range, Space, TrialStore

_WORST = 1e6
"""ASHA's percentile of infinite scores is NaN, and then it stops nothing."""


def metrics(space: Space, rung: int, score: float) -> dict[str, float]:
    """What a trial reports."""
    return {"score": min(score, _WORST), "budget": space.reduction**rung}


def _distributions(space: Space) -> dict[str, object]:
    def distribution(axis: list[object] | Range) -> object:
        if isinstance(axis, list):
            return (tune.grid_search if space.method == "grid" else tune.choice)(
                [*range(len(axis))]
            )
        if axis.whole:
            return (tune.lograndint if axis.log else tune.randint)(
                int(axis.low), int(axis.high) + 1
            )
        return (tune.loguniform if axis.log else tune.uniform)(axis.low, axis.high)

    return {key: distribution(axis) for key, axis in space.axes.items()}


def _planned(space: Space) -> Iterator[Point]:
    """Endless points, which are the same however many are taken."""
    generator = np.random.default_rng(derive(space.seed, "search"))
    while True:
        for _, point in generate_variants(_distributions(space), random_state=generator):
            yield point


class _Unsaved:
    """Pickles as nothing: a `Tuner` saves its searcher and scheduler, and nothing reads them."""

    def __getstate__(self) -> dict[str, object]:
        return {}


class Search(_Unsaved, Searcher):
    """A searcher that suggests the store's unfinished trials, and then adds new ones."""

    def __init__(self, space: Space, store: TrialStore) -> None:
        super().__init__("score", "min")
        self._store, states = store, store.states()[: space.size]
        self._unfinished = collections.deque(n for n, s in enumerate(states) if not s.over)
        self._fresh = iter(range(len(states), space.size))
        self.remaining = len(self._unfinished) + space.size - len(states)
        self._numbers: dict[str, int] = {}
        self._asked: set[str] = set()
        self._planned = itertools.islice(_planned(space), len(states), None)
        self._optuna = _optuna(space, len(states)) if space.method == "optuna" else None
        self._space = space
        for number in (n for n, state in enumerate(states) if state.over):
            self._tell(number)

    def suggest(self, trial_id: str) -> dict[str, int]:
        if self._unfinished:
            number = self._unfinished.popleft()
        else:
            number = next(self._fresh)
            self._store.add(self._optuna.suggest(trial_id) if self._optuna else next(self._planned))
            self._asked.add(trial_id)
        self._numbers[trial_id] = number
        return {"number": number}

    def on_trial_complete(
        self, trial_id: str, result: dict[str, object] | None = None, error: bool = False
    ) -> None:
        number = self._numbers[trial_id]
        if error:
            self._store.fail(number, "its process kept dying")
        self._tell(number, trial_id)

    def _tell(self, number: int, trial_id: str = "") -> None:
        if self._optuna:
            point, scores, _ = self._store.states()[number]
            # Scores grow with the members, so only those of the first rung can all be compared.
            result = metrics(self._space, 0, scores[0] if scores else math.inf)
            if trial_id in self._asked:
                self._optuna.on_trial_complete(trial_id, result)
            else:
                self._optuna.add_evaluated_point(point, result["score"])


def _optuna(space: Space, earlier: int) -> Any:
    import optuna  # an extra
    from ray.tune.search.optuna import OptunaSearch

    optuna.logging.set_verbosity(logging.WARNING)
    # With the same seed, a resumed search would make its first random guesses again.
    seed = derive(space.seed, "search", earlier) % 2**32
    distributions = OptunaSearch.convert_search_space(_distributions(space))
    return OptunaSearch(distributions, "score", "min", seed=seed)


class Halving(_Unsaved, ASHAScheduler):
    """ASHA, which remembers the scores of the store's trials, and notes those that it stops."""

    def __init__(self, space: Space, store: TrialStore) -> None:
        last = space.reduction ** (space.rungs - 1)
        super().__init__("budget", "score", "min", max_t=last, reduction_factor=space.reduction)
        self._store = store
        for number, state in enumerate(store.states()):
            if state.over:
                self.on_trial_add(None, trial := placeholder(number))  # type: ignore[arg-type]
                for rung, score in enumerate(state.scores):
                    super().on_trial_result(None, trial, metrics(space, rung, score))  # type: ignore[arg-type]

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, float]) -> str:
        decision = super().on_trial_result(tune_controller, trial, result)
        if decision == self.STOP:
            self._store.stop(trial.config["number"])
        return decision


def placeholder(number: int) -> Any:
    """All that a scheduler reads of a trial."""
    return SimpleNamespace(trial_id=f"trial {number}", config={"number": number})


RunTrial = Callable[[TrialStore, int, Pool], Iterator[float]]
"""Given the store or a proxy for it, a trial's number and a pool, it yields the scores."""

_RESTARTS, _SECONDS_A_QUESTION = 3, 1.0
_TRIAL = {"memory": 2.0**20}
"""A trial mostly waits for its actors, so it holds no CPU. Tune insists on something."""
_TUNE = {
    # The newer output prints a banner to standard output, however quiet it is told to be.
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
}

_kept: dict[str, Pool] = {}
"""In a trial's process: its actors, which the next trial there takes over."""


def sweep(space: Space, store: TrialStore, trial: RunTrial, workers: Workers) -> None:
    """Run the trials that the store has not finished."""

    def finished() -> bool:
        return sum(state.over for state in store.states()[: space.size]) == space.size

    if not workers.on_ray:
        search, halving = Search(space, store), Halving(space, store)
        for _ in range(search.remaining):
            _in_process(space, store, trial, search, halving, workers.pool())
    elif not finished():
        packed, server = pack("the sweep", trial), Server(store)
        with server.running():
            given = space, server.proxy, packed, workers
            if is_client():
                # Tune would move there itself, and leave the searcher's state behind.
                on_the_head = ray.remote(_fit).options(max_retries=0, **beside_the_driver())
                ray.get(on_the_head.remote(*given))
            else:
                _fit(*given)
        # Tune catches Ctrl-C, and returns as if all were done.
        if not finished():
            raise KeyboardInterrupt


def _fit(space: Space, store: Any, packed: bytes, workers: Workers) -> None:
    """Run a `Tuner`. The `store` is a proxy of the driver's."""
    search, halving = Search(space, store), Halving(space, store)
    trainable = tune.with_parameters(
        _trainable, packed=packed, store=store, space=space, workers=workers
    )
    with _quietly() as scratch:
        tune.Tuner(
            tune.with_resources(trainable, _TRIAL),
            tune_config=tune.TuneConfig(
                search_alg=search,
                scheduler=halving,
                num_samples=search.remaining,
                max_concurrent_trials=workers.jobs,
                reuse_actors=True,
            ),
            run_config=tune.RunConfig(
                name="raydal-sweep",
                storage_path=scratch,
                verbose=0,
                stop=_OnError(store),
                failure_config=tune.FailureConfig(max_failures=_RESTARTS),
            ),
        ).fit()


def _in_process(
    space: Space, store: TrialStore, run: RunTrial, search: Search, halving: Halving, pool: Pool
) -> None:
    trial_id = uuid.uuid4().hex
    trial = placeholder(number := search.suggest(trial_id)["number"])
    halving.on_trial_add(None, trial)  # type: ignore[arg-type]
    for rung, score in enumerate(run(store, number, pool)):
        if halving.on_trial_result(None, trial, metrics(space, rung, score)) == halving.STOP:
            break
    search.on_trial_complete(trial_id)


def _trainable(
    config: dict[str, int], packed: bytes, store: Proxy, space: Space, workers: Workers
) -> None:
    if "pool" not in _kept:
        restore_home()
        _kept["pool"] = workers.pool()
    for rung, score in enumerate(unpack(packed)(store, config["number"], _kept["pool"])):
        tune.report(metrics(space, rung, score))


class _OnError(_Unsaved, tune.Stopper):
    """Stops the sweep after an error of the driver's, such as a full disk."""

    def __init__(self, store: TrialStore) -> None:
        self._store, self._asked, self._stopped = store, time.monotonic(), False

    def __call__(self, trial_id: str, result: dict[str, object]) -> bool:
        return False

    def stop_all(self) -> bool:
        # Tune asks many times a second, and each question to the store passes two processes.
        if time.monotonic() - self._asked > _SECONDS_A_QUESTION:
            self._asked = time.monotonic()
            try:
                self._store.units()
            except ray.exceptions.RayActorError:
                self._stopped = True
        return self._stopped


@contextlib.contextmanager
def _quietly() -> Iterator[str]:
    """A folder for Tune's own files. Its log speaks of those, and of restoring from them."""
    logger = logging.getLogger("ray.tune")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with environment(_TUNE), tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            yield scratch
    finally:
        logger.setLevel(level)
