"""Start a private Ray, or join one. Ray is imported here first, once its environment is set."""

import contextlib
import importlib
import json
import logging
import os
import secrets
import signal
import site
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from raydal.cluster import head
from raydal.cluster.scratch import scratch_folder
from raydal.errors import InputError, JobError
from raydal.machine import ray_is_running
from raydal.runs.locations import SUBMITTED

_NO_SURPRISES = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_ENABLE_AUTO_CONNECT": "0",
    "TUNE_DISABLE_AUTO_INIT": "1",
    # Under `uv run`, Ray would build a new environment for its workers.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
_MOST_WARMED = 8
"""A job may have too few units for more processes, each of which would hold PyTorch."""
_JOIN_ATTEMPTS = 5
"""Behind `ray://`, the head forks a server for each client, and gRPC at times aborts that fork."""
_HOME = "RAYDAL_HOME"
"""The user's home folder, while a private Ray runs."""


@contextlib.contextmanager
def session(
    address: str | None, cpus: int, gpus: int = 0, imports: Sequence[str] = ()
) -> Iterator[None]:
    """A running Ray: the caller's own, else the cluster at `address`, else a private one."""
    if ray_is_running():
        yield
    else:
        with _cluster(address) if address else _private(cpus, gpus, imports):
            yield


def private_is_running() -> bool:
    return _HOME in os.environ


def restore_home() -> None:
    """In a worker. A runtime environment could set it, but would need new processes."""
    if home := os.environ.get(_HOME):
        os.environ["HOME"] = home


def import_ray() -> None:
    """Import Ray with its reporting turned off, without starting it."""
    with environment(_NO_SURPRISES):
        importlib.import_module("ray")


@contextlib.contextmanager
def environment(changes: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextlib.contextmanager
def _configured(changes: Mapping[str, str], **constants: bool) -> Iterator[None]:
    """Ray under these variables, even if the caller imported it earlier, and as it was after."""
    import_ray()
    import ray
    from ray._private import ray_constants

    def reread() -> None:
        core: Any = ray._raylet
        core.Config.initialize("")
        core.AuthenticationTokenLoader.instance().reset_cache()

    constants = {"RAY_ENABLE_UV_RUN_RUNTIME_ENV": False, **constants}
    before = {name: getattr(ray_constants, name) for name in constants}
    terminate = signal.getsignal(signal.SIGTERM)
    try:
        with environment({**_NO_SURPRISES, **changes}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"ray\b")
            vars(ray_constants).update(constants)
            reread()
            try:
                yield
            finally:
                ray.shutdown()
    finally:
        vars(ray_constants).update(before)
        reread()
        if terminate is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, terminate)


@contextlib.contextmanager
def on_loopback() -> Iterator[Path]:
    """A Ray that starts in here, with HOME at the given folder, keeps to this machine.

    It listens on loopback alone, asks for a token, and contacts nobody.
    """
    private = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        # Ray's own niceness of 15 would let any other load starve the workers.
        "RAY_worker_niceness": "0",
        # Packages from `pip install --user` would be lost with HOME.
        "PYTHONUSERBASE": site.getuserbase(),
    }
    # Ray makes its own folder world-writable, so that goes inside one that is not.
    with (
        scratch_folder() as home,
        _configured(private | {"RAY_TMPDIR": str(home)}, ENABLE_RAY_CLUSTER=False),
    ):
        # Only this file stops Ray from asking cloud metadata addresses where it runs.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        yield home


def _init(**options: Any) -> None:
    """`ray.init`, keeping a program's SIGTERM handler: Ray's own aborts a slow shutdown."""
    import ray

    terminate = signal.getsignal(signal.SIGTERM)
    ray.init(logging_level=logging.ERROR, log_to_driver=False, **options)
    if callable(terminate) and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, terminate)


@contextlib.contextmanager
def _private(cpus: int, gpus: int, imports: Sequence[str]) -> Iterator[None]:
    if sys.platform == "win32":
        raise InputError("raydal cannot start Ray on Windows: use WSL, or --workers 0")
    with on_loopback() as home, environment({_HOME: str(Path.home())}):
        with environment({"HOME": str(home)}):
            _init(
                address="local",
                include_dashboard=False,
                num_cpus=cpus,
                num_gpus=gpus or None,
                _temp_dir=str(home / "r"),
            )
        _warm_up(min(cpus, _MOST_WARMED), [*imports, *{"torch"}.intersection(sys.modules)])
        yield


def _warm_up(processes: int, imports: Sequence[str]) -> None:
    """Have Ray's idle processes, which become the actors, import while the driver prepares."""
    import ray

    def importing() -> None:
        restore_home()
        for name in ("raydal.cluster.worker", *imports):
            importlib.import_module(name)

    task = ray.remote(max_retries=0)(importing)
    for _ in range(processes):
        task.remote()


def _join(address: str, runtime_env: Mapping[str, object]) -> None:
    import ray

    for attempt in range(1, _JOIN_ATTEMPTS + 1):
        try:
            return _init(address=address, runtime_env=dict(runtime_env))
        except ConnectionAbortedError:
            if attempt == _JOIN_ATTEMPTS:
                raise
            ray.shutdown()


@contextlib.contextmanager
def _cluster(address: str) -> Iterator[None]:
    """Join a cluster, and ship this package to its nodes."""
    head.check_reachable(address)
    with _configured({}):
        import ray

        # Ray refuses a second list of modules in a submitted job, whose own list must then serve.
        job = json.loads(os.environ.get(SUBMITTED, "{}")).get("runtime_env") or {}
        package = {} if job.get("py_modules") else {"py_modules": [str(Path(__file__).parents[1])]}
        try:
            head.check_on_a_node(address)
            _join(address, package)
        except InputError:
            raise
        except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
            raise JobError(
                f"could not join the Ray cluster at {address}: {error}. Check it with ray status"
            ) from error
        with head.watching(ray.get_runtime_context().gcs_address if address == "auto" else address):
            yield
