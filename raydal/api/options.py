"""The options that several jobs take, each declared once for Python and for the command line.

A command's help shows the description of each argument up to the words "In Python,".
"""

import difflib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, cast

from raydal.errors import InputError
from raydal.progress import ProgressCallback


class Flag(NamedTuple):
    """What the command line takes for an argument that has more forms in Python."""

    kind: Any
    required: bool = False


AnyPath = str | os.PathLike[str]
Data = Annotated[object, Flag(str)]
"""Anything that can be read: in Python also arrays and data frames, and otherwise a path."""
Several = Annotated[object, Flag(list[str])]
"""One value or a list of them. The flag may be repeated."""
Files = Annotated[object, Flag(list[Path])]
Folder = Annotated[AnyPath | None, Flag(str)]
Function = Annotated[str | Callable[..., Any] | None, Flag(str)]
"""A user's function, or its name as `module:function`."""
Columns = Annotated[str | int | Sequence[str | int] | None, Flag(list[str])]
"""One column's name, or several."""
Every = Literal["day", "week", "month", "quarter", "year"]
TaskName = Literal["classification", "regression"]
Device = Literal["auto", "cpu", "cuda"]


class FileOptions(TypedDict, total=False):
    """The options of everything that reads data.

    Attributes:
        data_dir: The folder in which named data sets such as `mnist` are kept. By default
            `RAYDAL_DATA`, or `~/.cache/raydal`.
        encoding: The encoding of text files, such as `cp1251`.
        separator: The separator of text files: one character, `tab` or `space`. By default it is
            detected.
    """

    data_dir: Folder
    encoding: str | None
    separator: str | None


class Options(FileOptions, total=False):
    """The options of every job, beside the `FileOptions`.

    Attributes:
        out: The folder to save the run in, or an address such as `s3://bucket/run`. By default, a
            folder under `raydal-runs` that is named after the command and the job's hash. In
            Python, the default is to save nothing, and "{hash}" in the path is replaced by the
            job's hash.
        preset: A named set of settings. The default, `quick`, is the right one for normal use.
            `paper` has the published methods' much larger networks, and is slow without a GPU. To
            reproduce published results, `adapt` also has `figure-2`, and `invariant` has
            `table-1`, `table-2` and `table-3`.
        seed: The random seed; 0 by default.
        settings: Changes to the preset, by dotted key. In Python, a mapping: {"cnn.steps": 500}.
        workers: The maximum number of Ray workers. With 0, the job runs in this process, without
            Ray.
        device: Where to train. By default on GPUs, if there are any.
        gpus_per_worker: The fraction of a GPU that each worker gets. By default 1, or as little as
            a quarter with the preset `quick`.
        address: The Ray cluster to run on, instead of a private local one: `HEAD:6379` or `auto`
            from one of its nodes, and `ray://HEAD:10001` from elsewhere.
        wait: If no node has room for a worker, wait for the autoscaler to add one instead of
            failing.
        label: The column that holds the labels. By default, one called `label` or similar.
        id: The column that identifies each row. It is not used as a feature.
        categorical: A column to read as categories, even if it holds numbers. In Python, also a
            list.
        keep: A column to use as a feature, although raydal would leave it out, for example because
            it looks like an id. In Python, also a list.
        drop: A column to leave out. In Python, also a list.
        progress: Called with a stage's name, how much of it is done, and how much there is.
    """

    out: Folder
    preset: str
    seed: int | None
    settings: Mapping[str, object] | None
    workers: int | None
    device: Device
    gpus_per_worker: float | None
    address: str | None
    wait: bool
    label: str | None
    id: str | None
    categorical: Columns
    keep: Columns
    drop: Columns
    progress: ProgressCallback | None


class MetricOptions(Options, total=False):
    """The options of the jobs that judge a model, beside the `Options` of every job.

    Attributes:
        task: Whether the labels are classes or numbers. By default, labels are taken for numbers if
            they have decimals, or if they are many different whole numbers that look like amounts.
        metric: What the predictions are judged by: `accuracy` (the default), `balanced-accuracy`,
            `auc`, `f1`, `precision`, `recall`, `log-loss` or `cost`. For numbers, `mae` (the
            default), `rmse` or `r2`.
        coverage: How often a row's prediction interval, or its set of classes, should contain the
            true label. By default 0.9 for regression. Classification gives sets only if you pass
            this.
        positive: The positive class. By default one such as 1 or yes, or else the rarer of two.
            With more than two classes, the default is to average the metric over the classes.
        threshold: A row is predicted as positive if its probability or score is at least this. By
            default `adapt` chooses it to suit the metric, and `assess` uses 0.5.
        cost: The costs of a false positive and a false negative, as `fp=1,fn=5`. It implies the
            metric `cost`. In Python, also a mapping with those keys.
    """

    task: TaskName | None
    metric: str | None
    coverage: float | None
    positive: Annotated[str | int | bool | None, Flag(str)]
    threshold: float | None
    cost: Annotated[str | Mapping[str, float] | None, Flag(str)]


def metric_changes(options: MetricOptions) -> dict[str, object]:
    """The settings that the `MetricOptions` stand for."""
    given: Mapping[str, object] = options
    changed = {
        name: given.get(name) for name in ("metric", "coverage", "positive", "threshold", "cost")
    }
    if changed["cost"] is not None and changed["metric"] not in (None, "cost"):
        raise InputError(f"--cost is for the metric cost: leave out --metric {changed['metric']}")
    # A class may be called "none", which as a setting would mean that there is none.
    changed["positive"] = " none" if changed["positive"] == "none" else changed["positive"]
    return changed | ({"metric": "cost"} if changed["cost"] is not None else {})


READING = ("label", "id", "categorical", "keep", "drop", "encoding", "separator")
"""The options that a reader's `Request` takes."""


def check(options: Mapping[str, object], kind: Any = Options) -> None:
    """Refuse a keyword that this `kind` of options lacks. Python lets it through `**options`."""
    for name in options.keys() - kind.__optional_keys__:
        close = difflib.get_close_matches(name, kind.__optional_keys__, n=1)
        hint = ": a setting goes in settings={...}" if "settings" in kind.__optional_keys__ else ""
        hint = f': did you mean "{close[0]}"?' if close else hint
        raise TypeError(f'unexpected keyword argument "{name}"{hint}')


def refuse(options: Options, why: str, names: Sequence[str] = READING) -> None:
    """Refuse any of these options, which the job cannot honour."""
    for name in names:
        if options.get(name) not in (None, [], ()):
            raise InputError(f"{why}: leave out --{name}")


def changes(options: Options, **arguments: object) -> dict[str, object]:
    """The `settings` option, with the settings that have an argument of their own."""
    changed = dict(options.get("settings") or {})
    for name, value in {"seed": options.get("seed"), **arguments}.items():
        if value is not None and str(changed.setdefault(name, value)) != str(value):
            raise InputError(f"{name} is given twice: as {value} and as {changed[name]}")
    return changed


def as_list(given: object) -> list[object]:
    """One value, several or none, as a list. A forest or a pipeline is one, though iterable."""
    if isinstance(given, Iterable) and not (isinstance(given, str) or hasattr(given, "fit")):
        return list(cast(Iterable[object], given))
    return [] if given is None else [given]
