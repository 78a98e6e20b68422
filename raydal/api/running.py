"""From a job's options to its reading, its workers and its folder."""

import concurrent.futures
import contextlib
import importlib
import os
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from raydal.api.options import READING, FileOptions, Options
from raydal.cluster.job import Job, run_jobs
from raydal.cluster.placement import Placement
from raydal.data.roles import Request
from raydal.machine import data_folder
from raydal.runs.folder import Run
from raydal.runs.locations import SUBMITTED, Location, Remote, to_write
from raydal.runs.privacy import Privacy
from raydal.settings import JobSettings, Settings, choose_preset
from raydal.sweeps.tracking import Tracking

S = TypeVar("S", bound=Settings)
T = TypeVar("T")
_SLOW_READ_SECONDS = 1.0


def request(options: FileOptions, **roles: Any) -> Request:
    """The options that say how tables are read, with any further `roles` of columns."""
    given: Mapping[str, Any] = options
    return Request(**{name: given[name] for name in READING if name in given}, **roles)


def preset(presets: Mapping[str, Callable[..., S]], options: Options) -> Callable[..., S]:
    return choose_preset(presets, options.get("preset", "quick"))


def placement(options: Options) -> Placement:
    given: Mapping[str, object] = options
    light = {"light": options.get("preset", "quick") == "quick"}
    return Placement().changed({k: given[k] for k in Placement.model_fields if k in given} | light)


def folder(options: Options, hash: str) -> Location | None:
    """The folder of the job with this `hash`, if the run is to be kept."""
    out = options.get("out")
    return (
        None
        if out is None
        else to_write(
            (str(out) if isinstance(out, Remote) else os.fspath(out)).replace("{hash}", hash)
        )
    )


@contextlib.contextmanager
def loaded(options: Options, read: Callable[[Path], T], *imports: str) -> Iterator[T]:
    """What `read` makes of the data folder. If the options ask for Ray, it starts meanwhile.

    So do the `imports`, which the job needs both here and on the workers. A short wait first
    spares most bad input the start of Ray.
    """
    folder(options, hash="")  # An unknown kind of store is refused before anything is read.
    data = data_folder(options.get("data_dir"))

    def compactly() -> T:
        found = read(data)
        # Arrow would keep the cells' memory, which is several times that of their values.
        pa.default_memory_pool().release_unused()
        return found

    # Nodes that share a disk unpack a submitted job's folder anew once their workers start.
    if not (where := placement(options)).asks_for_ray or SUBMITTED in os.environ:
        yield compactly()
        return
    reading = concurrent.futures.Future[list[T]]()

    def work() -> None:
        try:
            reading.set_result([compactly()])
        except BaseException as error:
            reading.set_exception(error)
        else:
            for name in imports:
                importlib.import_module(name)

    # An executor's thread would hold up the exit after Ctrl-C.
    (thread := threading.Thread(target=work, daemon=True)).start()
    with contextlib.ExitStack() as stack:
        concurrent.futures.wait([reading], _SLOW_READ_SECONDS)
        if not (reading.done() and reading.exception()):
            threads = {"threads": (options.get("settings") or {}).get("threads", 1)}
            where.check()
            stack.enter_context(where.ray(JobSettings().changed(threads).threads, imports))
        thread.join()
        # Nothing here may keep the rows, of which a job may want only a sample.
        yield reading.result().pop()


def illustrated(run: Run) -> Run:
    """The run with its page. matplotlib is slow to import, so only a saved run gets one."""
    from raydal.reports import page

    return page.illustrated(run)


def run(
    jobs: Mapping[str, Job], options: Options, inputs: Sequence[Path], *, on_cpus: bool = False
) -> Sequence[Run]:
    """Run the jobs where the options say. Each is saved in the subfolder that its key names.

    The runs are as private as the `inputs`. Jobs that compute `on_cpus` get a GPU only if one is
    asked for.
    """
    root = folder(options, next(iter(jobs.values())).record.hash)
    placed = [(job, root and root / name) for name, job in jobs.items()]
    where = placement(options).changed({"on_cpus": on_cpus})
    with concurrent.futures.ThreadPoolExecutor(1) as importer:
        if root:
            importer.submit(importlib.import_module, "matplotlib.figure")
        return run_jobs(placed, where, options.get("progress"), illustrated, Privacy.of(inputs))


def run_sweep(
    sweep: Any, options: Options, inputs: Sequence[Path], tracking: Tracking
) -> tuple[Run, object]:
    """Run a `Sweep` or a `BenchmarkJob`, whose inner runs need a folder.

    Without `out` that is a temporary one, and the object that keeps it is returned too.
    """
    scratch = None
    if not (root := folder(options, sweep.record.hash)):
        scratch = tempfile.TemporaryDirectory(prefix="raydal-")
        root = Path(scratch.name)
    where, progress = placement(options), options.get("progress")
    with tracking.experiment(f"raydal-{sweep.record.job}-{sweep.record.hash}") as log:
        return sweep.run(root, where, progress, illustrated, Privacy.of(inputs), log), scratch
