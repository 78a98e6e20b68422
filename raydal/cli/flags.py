"""The flags that every job takes."""

import contextlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Literal

from cyclopts import Parameter

from raydal.errors import InputError

if TYPE_CHECKING:
    from raydal.api.options import Options
    from raydal.api.results import AnyResult


@Parameter(name="*", group="Every job")
@dataclass(frozen=True, kw_only=True)
class Flags:
    out: str | None = None
    """The run's folder. By default `raydal-runs/<command>-<job hash>`."""
    preset: str | None = None
    """`quick` (the default) suits a laptop; `paper` has the paper's settings, and wants a GPU.
    `invariant` also has `table-1`, `table-2` and `table-3`."""
    seed: int | None = None
    """The source of all randomness; 0 by default."""
    set: list[str] | None = None
    """Change a setting, as `key=value`. May be repeated."""
    workers: int | None = None
    """The most Ray actors. 0 runs the same units in this process, without Ray."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """By default GPUs, where there are any."""
    gpus_per_worker: float | None = None
    """The share of a GPU for each actor. By default 1, or down to a quarter at `quick`."""
    address: str | None = None
    """A Ray cluster to join, in place of a private local one."""
    wait: bool = False
    """Wait for an autoscaler, and do not fail, if no node can take a worker."""
    data_dir: str | None = None
    """Where named data sets are kept. By default `RAYDAL_DATA`, or `~/.cache/raydal`."""
    label: str | None = None
    """The column of labels. By default `label`, or the like."""
    id: str | None = None
    """The column of row names."""
    categorical: list[str] | None = None
    """A column to read as categories, whatever it holds. May be repeated."""
    keep: list[str] | None = None
    """A column to learn from, though it looks like ids or the like. May be repeated."""
    drop: list[str] | None = None
    """A column to leave out. May be repeated."""
    encoding: str | None = None
    """The encoding of text files, such as `cp1251`."""
    separator: str | None = None
    """The separator of text files: one character, `tab` or `space`. By default it is found."""
    json: bool = False
    """Print the summary as JSON."""
    verbose: bool = False
    """Print every figure, and not only the main ones."""

    @contextlib.contextmanager
    def options(self, command: str) -> Iterator["Options"]:
        """The flags as the Python functions take them, with progress bars while the job runs."""
        from raydal.api.options import Options
        from raydal.cli.progress import progress_bars

        with progress_bars() as progress:
            options = Options(
                out=self.out or f"raydal-runs/{command}-{{hash}}",
                seed=self.seed,
                settings=dict(map(_change, self.set or [])),
                workers=self.workers,
                device=self.device,
                gpus_per_worker=self.gpus_per_worker,
                address=self.address,
                wait=self.wait,
                data_dir=self.data_dir,
                label=self.label,
                id=self.id,
                categorical=self.categorical,
                keep=self.keep,
                drop=self.drop,
                encoding=self.encoding,
                separator=self.separator,
                progress=progress,
            )
            yield options | Options(preset=self.preset) if self.preset else options

    def show(self, result: "AnyResult", *inputs: str) -> None:
        self.report(result.summary, lambda show: show.result(result, inputs, self.verbose))

    def report(self, summary: Mapping[str, object], in_words: Callable[[ModuleType], None]) -> None:
        """Print the `summary` as JSON, or else call `in_words` with the module `show`."""
        from raydal.cli import show

        if self.json:
            print(json.dumps(summary, indent=2, allow_nan=False))
        else:
            in_words(show)


def _change(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f'--set takes key=value, not "{text}"')
    return key.strip(), value.strip()


NO_FLAGS = Flags()
