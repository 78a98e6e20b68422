"""The options that every job takes."""

import concurrent.futures
import contextlib
import difflib
import importlib
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar, cast

import pyarrow as pa

from raydal.api.reports import illustrated, preloading
from raydal.data.inputs import Inputs
from raydal.data.named import data_folder
from raydal.data.roles import Request
from raydal.errors import InputError
from raydal.progress import ProgressCallback
from raydal.runs.paths import SUBMITTED, to_write
from raydal.runs.privacy import Privacy
from raydal.settings import JobSettings, Settings, choose_preset

if TYPE_CHECKING:
    from raydal.cluster.placement import Placement
    from raydal.jobs.job import Job
    from raydal.runs.folder import Run

AnyPath = str | os.PathLike[str]
S = TypeVar("S", bound=Settings)
T = TypeVar("T")
Columns = str | int | Sequence[str | int]
"""One column's name, or several."""

_SLOW_READ_SECONDS = 1.0
OF_TABLES = ("label", "id", "categorical", "keep", "drop", "encoding", "separator")


class Options(TypedDict, total=False):
    out: AnyPath | None
    """The run's folder, in which "{hash}" stands for the job's. None keeps nothing."""
    preset: str
    """`quick` or `paper`. `invariant` also has `table-1`, `table-2` and `table-3`."""
    seed: int | None
    """The source of all randomness; 0 by default."""
    settings: Mapping[str, object] | None
    """Changes to the preset, by dotted key: {"cnn.steps": 500}."""
    workers: int | None
    """The most Ray actors. 0 runs the same units in this process, without Ray."""
    device: Literal["auto", "cpu", "cuda"]
    """By default GPUs, where there are any."""
    gpus_per_worker: float | None
    """The share of a GPU for each actor, above 0 and up to 1."""
    address: str | None
    """A Ray cluster to join, in place of a private local one."""
    wait: bool
    """Whether to wait for an autoscaler, and not fail, if no node can take a worker."""
    data_dir: AnyPath | None
    """Where named data sets are kept."""
    label: str | None
    """The column of labels."""
    id: str | None
    """The column of row names."""
    categorical: Columns | None
    """Columns to read as categories, whatever they hold."""
    keep: Columns | None
    """Columns to learn from, though they look like ids or the like."""
    drop: Columns | None
    """Columns to leave out."""
    encoding: str | None
    """The encoding of text files, such as "cp1251"."""
    separator: str | None
    """The separator of text files: one character, "tab" or "space". By default it is found."""
    progress: ProgressCallback | None
    """Called with a stage's name, how much of it is done, and how much there is."""


def check(options: Options) -> None:
    """Refuse an unknown keyword, which Python lets through `**options`, and a remote `out`."""
    folder(options, hash="")
    for name in options.keys() - Options.__optional_keys__:
        close = difflib.get_close_matches(name, Options.__optional_keys__, n=1)
        hint = f'did you mean "{close[0]}"?' if close else "a setting goes in settings={...}"
        raise TypeError(f'unexpected keyword argument "{name}": {hint}')


def request(options: Options, group: str | None = None) -> Request:
    """The options that say how tables are read."""
    given: Mapping[str, Any] = options
    return Request(**{name: given[name] for name in OF_TABLES if name in given}, group=group)


def refuse(options: Options, why: str, names: Sequence[str] = OF_TABLES) -> None:
    """Refuse any of these options, which the job cannot honour."""
    for name in names:
        if options.get(name) not in (None, [], ()):
            raise InputError(f"{why}: leave out --{name}")


def preset(presets: Mapping[str, Callable[..., S]], options: Options) -> Callable[..., S]:
    return choose_preset(presets, options.get("preset", "quick"))


def changes(options: Options, **arguments: object) -> dict[str, object]:
    """The `settings` option, with the settings that have an argument of their own."""
    changed = dict(options.get("settings") or {})
    for name, value in {"seed": options.get("seed"), **arguments}.items():
        if value is not None and str(changed.setdefault(name, value)) != str(value):
            raise InputError(f"{name} is given twice: as {value} and as {changed[name]}")
    return changed


def placement(options: Options) -> "Placement":
    from raydal.cluster.placement import Placement

    given: Mapping[str, object] = options
    light = {"light": options.get("preset", "quick") == "quick"}
    return Placement().changed({k: given[k] for k in Placement.model_fields if k in given} | light)


def folder(options: Options, hash: str) -> Path | None:
    out = options.get("out")
    return None if out is None else to_write(os.fspath(out).replace("{hash}", hash))


def folder_or_scratch(options: Options, hash: str) -> tuple[Path, object]:
    """The `folder`, or else a temporary one, with the object that keeps it."""
    if found := folder(options, hash):
        return found, None
    scratch = tempfile.TemporaryDirectory(prefix="raydal-")
    return Path(scratch.name), scratch


def as_list(family: object) -> list[object]:
    """One family, several or none, as a list. Forests and pipelines are iterable too."""
    several = isinstance(family, Iterable) and not (
        isinstance(family, str) or hasattr(family, "fit")
    )
    return list(cast(Iterable[object], family)) if several else [] if family is None else [family]


@contextlib.contextmanager
def loaded(options: Options, read: Callable[[Path], T]) -> Iterator[T]:
    """What `read` makes of the data folder. If the options ask for Ray, it starts meanwhile.

    A short wait first spares most bad input the start of Ray.
    """
    folder = data_folder(options.get("data_dir"))

    def compactly() -> T:
        found = read(folder)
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
            importlib.import_module("torch")

    # An executor's thread would hold up the exit after Ctrl-C.
    (thread := threading.Thread(target=work, daemon=True)).start()
    with contextlib.ExitStack() as stack:
        concurrent.futures.wait([reading], _SLOW_READ_SECONDS)
        if not (reading.done() and reading.exception()):
            threads = {"threads": (options.get("settings") or {}).get("threads", 1)}
            where.check()
            stack.enter_context(where.ray(JobSettings().changed(threads).threads))
        thread.join()
        # Nothing here may keep the rows, of which a job may want only a sample.
        yield reading.result().pop()


def run(
    jobs: Mapping[str, "Job"], options: Options, inputs: Inputs, *, on_cpus: bool = False
) -> Sequence["Run"]:
    """Run the jobs where the options say. Each is saved in the subfolder that its key names.

    The runs are as private as the `inputs`. Jobs that compute `on_cpus` get a GPU only if one is
    asked for.
    """
    from raydal.jobs.job import run_jobs

    root = folder(options, next(iter(jobs.values())).record.hash)
    placed = [(job, root and root / name) for name, job in jobs.items()]
    where = placement(options).changed({"on_cpus": on_cpus})
    with preloading() if root else contextlib.nullcontext():
        return run_jobs(
            placed, where, options.get("progress"), illustrated, Privacy.of(inputs.paths)
        )
