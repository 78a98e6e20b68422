"""The cores and the memory that this process may use, which a container may limit, and its CPU."""

import functools
from pathlib import Path

import psutil

_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@functools.cache
def cores() -> int:
    """Within its CPU affinity and its control group's quota."""
    import joblib  # slow to import

    return int(joblib.cpu_count())


@functools.cache
def memory() -> int:
    """In bytes."""
    limits = (path.read_text().strip() for path in map(Path, _MEMORY_LIMITS) if path.is_file())
    return min([psutil.virtual_memory().total, *(int(n) for n in limits if n.isdigit())])


@functools.cache
def processor() -> frozenset[str]:
    """Its maker and its instruction sets, in Linux's words, such as `AuthenticAMD` and `avx2`."""
    path = Path("/proc/cpuinfo")
    return frozenset(path.read_text().partition("\n\n")[0].split() if path.exists() else ())
