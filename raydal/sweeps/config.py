"""A sweep's config: read from YAML or a mapping, and checked before any data is read."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
import yaml
from pydantic import BeforeValidator, Field, PositiveInt

from raydal.data.named import located
from raydal.data.roles import Every
from raydal.errors import InputError, no_such
from raydal.settings import S, Settings, complaint, flattened


def _listed(given: object) -> object:
    return given if isinstance(given, list | dict) else [given]


Columns = Annotated[list[str | int], BeforeValidator(_listed)]
_SETTINGS_WITH_FLAGS = (
    *("encoder", "features", "seed", "seeds", "metric", "positive", "threshold", "cost", "labels"),
    *("mapper", "dim", "delta", "restarts", "whiten"),
)


class Bounds(Settings):
    low: float
    high: float
    log: bool = False


class Asha(Settings):
    setting: str
    """The setting that grows from rung to rung."""
    rungs: Annotated[list[PositiveInt], Field(min_length=2)]
    reduction: Annotated[int, Field(ge=2)] = 2


class Config(Settings):
    job: Literal["adapt", "certify", "invariant"]
    data: Annotated[list[object] | dict[str, object], BeforeValidator(_listed)]
    space: Annotated[dict[str, list[object] | Bounds], Field(min_length=1)]
    settings: dict[str, object] = Field(default_factory=dict)
    family: Annotated[list[str], BeforeValidator(_listed)] = Field(default_factory=list)
    search: Literal["grid", "random", "optuna"] = "grid"
    samples: PositiveInt | None = None
    asha: Asha | None = None
    score: str | None = None
    parallel: PositiveInt | None = None
    preset: str | None = None
    label: str | int | None = None
    id: str | int | None = None
    group: str | None = None
    domain: str | None = None
    time: str | None = None
    every: Every | None = None
    task: Literal["classification", "regression"] | None = None
    categorical: Columns | None = None
    keep: Columns | None = None
    drop: Columns | None = None
    encoding: str | None = None
    separator: str | None = None
    data_dir: str | None = None


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """PyYAML would keep the last of two equal keys in silence."""
        keys = [key.value for key, _ in node.value]
        for place, (key, _) in enumerate(node.value):
            if key.value in keys[:place]:
                problem = f'the key "{key.value}" comes twice'
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


def read_config(given: object) -> tuple[Config, Path]:
    """The config, and the folder at which its relative paths and its modules start."""
    if isinstance(given, Mapping):
        return _checked("the config", given), Path()
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"the config must be a path or a mapping, not {type(given).__name__}")
    path = Path(given).expanduser()
    try:
        content = yaml.load(path.read_bytes(), _Loader)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path.name}, line {line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError):
        raise InputError(f"{path.name} is not YAML in UTF-8") from None
    if not isinstance(content, Mapping):
        raise InputError(f"{path.name} must hold keys and values, such as job, data and space")
    return _anchored(_checked(path.name, content), path.parent), path.parent


def _checked(name: str, content: Mapping[str, Any]) -> Config:
    def check_keys(values: Mapping[str, object], kind: type[Settings], within: str = "") -> None:
        for key in values:
            if key not in kind.model_fields:
                raise no_such(f"{name}{within} has no key", str(key), kind.model_fields)

    content = {key: value for key, value in content.items() if value is not None}
    for key in (key for key in _SETTINGS_WITH_FLAGS if key in content):
        raise InputError(f'{name}: "{key}" is a setting, so it goes under "settings" or "space"')
    check_keys(content, Config)
    # To certify, a tuple is (rows, labels).
    if isinstance(content.get("data"), tuple) and content.get("job") != "certify":
        content["data"] = list(content["data"])
    if isinstance(content.get("asha"), Mapping):
        check_keys(content["asha"], Asha, ": asha")
    if isinstance(content.get("settings"), Mapping):
        content["settings"] = flattened(content["settings"])
    for key, axis in content["space"].items() if isinstance(content.get("space"), Mapping) else ():
        if isinstance(axis, Mapping):
            check_keys(axis, Bounds, f": the range of {key}")
            _validated(f"{name}: the range of {key}", Bounds, axis)
        elif not (isinstance(axis, list | tuple | range) and axis):
            raise InputError(f"{name}: {key} needs a list of values, or {{low: ..., high: ...}}")
    return _validated(name, Config, content)


def _validated(name: str, kind: type[S], values: Mapping[str, object]) -> S:
    try:
        return kind.model_validate(values)
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"]))
        if fault["type"] == "missing":
            raise InputError(f'{name} lacks the key "{key}"') from None
        raise InputError(f"{name}: {complaint(error)}") from None


def _anchored(config: Config, folder: Path) -> Config:
    def path(given: object) -> str:
        return str(folder / Path(str(given)).expanduser())

    def data(given: object) -> str:
        return located(str(given), folder)

    named = config.data if isinstance(config.data, dict) else None
    changes = {
        "data": {k: data(v) for k, v in named.items()} if named else [*map(data, config.data)],
        "data_dir": config.data_dir and path(config.data_dir),
        "label": path(config.label) if str(config.label).lower().endswith(".npy") else config.label,
    }
    return config.model_copy(update=changes)
