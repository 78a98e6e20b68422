"""Run a sweep's trials under a `Tuner`, or in turn in this process. Import Ray before this."""

import contextlib
import logging
import pickle
import tempfile
import uuid
from collections.abc import Callable, Iterator

from ray import tune

from raydal.cluster.exchange import Proxy, Server
from raydal.cluster.search import Halving, Search, metrics, placeholder
from raydal.cluster.session import environment, restore_home
from raydal.cluster.shipping import pack
from raydal.cluster.space import Space
from raydal.cluster.trial_store import TrialStore
from raydal.cluster.units import Pool
from raydal.cluster.workers import Workers

RunTrial = Callable[[TrialStore, int, Pool], Iterator[float]]
"""Given the store or a proxy for it, a trial's number and a pool, it yields the scores."""

_RESTARTS = 3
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
    search, halving = Search(space, store), Halving(space, store)
    if not workers.on_ray:
        for _ in range(search.remaining):
            _in_process(space, store, trial, search, halving, workers.pool())
    elif search.remaining:
        packed, server = pack("the sweep", trial), Server(store)
        trainable = tune.with_parameters(
            _trainable, packed=packed, store=server.proxy, space=space, workers=workers
        )
        with server.running(), _quietly() as scratch:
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
                    name="sweep",
                    storage_path=scratch,
                    verbose=0,
                    stop=_OnError(server),
                    failure_config=tune.FailureConfig(max_failures=_RESTARTS),
                ),
            ).fit()
        # Tune catches Ctrl-C, and returns as if all were done.
        if sum(state.over for state in store.states()[: space.size]) < space.size:
            raise KeyboardInterrupt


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
    for rung, score in enumerate(pickle.loads(packed)(store, config["number"], _kept["pool"])):
        tune.report(metrics(space, rung, score))


class _OnError(tune.Stopper):
    """Stops the sweep after an error of the driver's, such as a full disk."""

    def __init__(self, server: Server) -> None:
        self._server = server

    def __call__(self, trial_id: str, result: dict[str, object]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._server.error is not None

    def __getstate__(self) -> dict[str, object]:
        return {}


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
