"""What this process may use of the machine: its cores, memory, libraries and cache folder."""

import contextlib
import functools
import importlib
import importlib.metadata
import math
import os
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

import numpy as np
import psutil
from threadpoolctl import ThreadpoolController

_threads = ContextVar("threads", default=1)
_LIBRARIES = ("raydal", "torch", "ray", "numpy", "scipy", "scikit-learn", "lightgbm", "tensorly")
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")
"""The device files of NVIDIA's driver, of a GPU under WSL, and of AMD's driver."""


def _group_limits(*files: str) -> Iterator[list[int]]:
    """The numbers in these files, for each control group around this process that sets them.

    Slurm puts its limits on a group between the root and the process's own.
    """
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        own = Path(name.lstrip("/"))
        for group in (own, *own.parents):
            with contextlib.suppress(OSError):
                texts = ((_GROUPS / controllers / group / file).read_text() for file in files)
                if all(map(str.isdigit, words := " ".join(texts).split())):
                    yield [*map(int, words)]


@functools.cache
def cores() -> int:
    """The cores within this process's CPU affinity and its control groups' quotas."""
    quotas = [*_group_limits("cpu.max"), *_group_limits("cpu.cfs_quota_us", "cpu.cfs_period_us")]
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min([allowed, *(math.ceil(quota / period) for quota, period in quotas)])


@functools.cache
def memory() -> int:
    """The bytes of memory within the limits of this process's control groups."""
    limits = [*_group_limits("memory.max"), *_group_limits("memory.limit_in_bytes")]
    return min([int(psutil.virtual_memory().total), *(limit for (limit,) in limits)])


def has_gpu_driver() -> bool:
    return any(Path(each).exists() for each in _GPU_DRIVERS)


@functools.cache
def processor() -> frozenset[str]:
    """The CPU's maker and instruction sets, in Linux's words, such as `AuthenticAMD` and `avx2`."""
    path = Path("/proc/cpuinfo")
    return frozenset(path.read_text().partition("\n\n")[0].split() if path.exists() else ())


def threads() -> int:
    """How many threads the running computation may use."""
    return _threads.get()


@contextlib.contextmanager
def limited(count: int) -> Iterator[None]:
    """Compute on this many `threads`, so that the last digits do not depend on the machine's cores.

    NumPy does not warn of NaN here, which is how a model that diverged in training is found.
    """
    token = _threads.set(count)
    try:
        with _blas().limit(limits=count), np.errstate(all="ignore"):
            yield
    finally:
        _threads.reset(token)


@functools.cache
def _blas() -> ThreadpoolController:
    """NumPy's and SciPy's BLAS libraries. Finding them takes milliseconds."""
    importlib.import_module("scipy.linalg")
    return ThreadpoolController().select(internal_api="openblas")


def cache_folder() -> Path:
    """Return raydal's folder in the user's cache."""
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "raydal").expanduser()


def data_folder(given: str | os.PathLike[str] | None) -> Path:
    """Return the folder of the named data sets: `given`, else `RAYDAL_DATA`, else the cache."""
    return Path(given or os.environ.get("RAYDAL_DATA") or cache_folder()).expanduser()


@functools.cache
def library_versions() -> dict[str, str]:
    """The versions of raydal and of the installed libraries that its results depend on."""
    found = {name: importlib.metadata.distributions(name=name) for name in _LIBRARIES}
    return {name: match.version for name, matches in found.items() for match in matches}


def ray_is_running() -> bool:
    """Whether this process has started or joined Ray. Asking does not import it."""
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())
