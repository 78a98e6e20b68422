"""The commands, each made from the signature and the docstring of the function of its name."""

import contextlib
import inspect
import re
import sys
import typing
from collections.abc import Callable, Iterator
from typing import Annotated, Any

from cyclopts import App, Parameter

from raydal.api import jobs, runs
from raydal.api.options import FileOptions, Flag, MetricOptions, Options
from raydal.errors import InputError, LimitError, listed

COMMANDS: list[Callable[..., Any]] = [
    jobs.demo,
    jobs.certify,
    jobs.adapt,
    runs.sample,
    jobs.align,
    jobs.invariant,
    jobs.tune,
    jobs.benchmark,
    runs.predict,
    jobs.assess,
    runs.report,
]
"""In the order of the help."""
_OF_THE_TERMINAL = {
    "set": (
        list[str],
        "Change one of the preset's settings, as `key=value`. A run's report.html lists them all.",
    ),
    "json": (bool, "Print the result as JSON."),
    "verbose": (bool, "Print all results and checks, not only the main ones."),
}
"""The flags that have no argument of their name in Python."""


def _version() -> str:
    import importlib.metadata

    return importlib.metadata.version("raydal")


app = App(
    name="raydal",
    help="Domain adaptation that says how far its result can be trusted.",
    version=_version,
    default_parameter=Parameter(negative=(), show_default=False),
)


def _descriptions(*documented: object) -> dict[str, str]:
    """The text for each name in some docstrings, without what concerns Python alone."""
    text = "\n".join(inspect.getdoc(each) or "" for each in documented)
    entries = re.findall(r"(?m)^    (\w+): (.*(?:\n        .*)*)", text)
    return {
        name: _with_flags(" ".join(said.split()).partition(" In Python,")[0])
        for name, said in entries
    }


def _with_flags(text: str) -> str:
    """Name other arguments by their flags. The help drops the backticks that mark them."""
    return re.sub(r"`(address|model|score|time|workers)`", r"`--\1`", text)


def _parameter(
    declared: inspect.Parameter, description: str, group: str | None = None
) -> inspect.Parameter:
    """A parameter of a function, as cyclopts must see it."""
    kind, default = declared.annotation, declared.default
    if typing.get_origin(kind) is Annotated:
        flag: Flag = typing.get_args(kind)[1]
        kind, default = flag.kind, declared.empty if flag.required else default
    if typing.get_origin(kind) is list:
        description += " May be repeated."
    kind = kind | None if default is None else kind
    annotation: Any = Annotated[kind, Parameter(help=description, group=group or "Parameters")]
    positional = declared.kind is declared.POSITIONAL_OR_KEYWORD
    how = declared.POSITIONAL_ONLY if positional else declared.kind
    return declared.replace(annotation=annotation, default=default, kind=how)


def _parameters(function: Callable[..., Any], options: Any) -> Iterator[inspect.Parameter]:
    """A function's own parameters, those of its kind of `options`, and those of the terminal."""
    described = _descriptions(FileOptions, Options, MetricOptions, function)
    for declared in inspect.signature(function).parameters.values():
        if declared.kind is not declared.VAR_KEYWORD:
            yield _parameter(declared, described[declared.name])
    if not options:
        return
    declared_options = {
        name: (kind, described[name]) for name, kind in options.__annotations__.items()
    }
    is_job = "out" in declared_options
    shared = declared_options | _OF_THE_TERMINAL if is_job else declared_options
    for name, (kind, description) in (shared | {"json": _OF_THE_TERMINAL["json"]}).items():
        if name not in ("settings", "progress"):
            default = False if kind is bool else None
            declared = inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind
            )
            common = is_job and name in Options.__annotations__ | _OF_THE_TERMINAL
            yield _parameter(declared, description, "Every job" if common else None)


def _command(function: Callable[..., Any]) -> Callable[..., None]:
    """The command that calls `function` with the flags that were given, and prints its result."""
    (options,) = typing.get_args(function.__annotations__.get("options")) or [None]

    def command(*inputs: str, json: bool = False, verbose: bool = False, **flags: Any) -> None:
        from raydal.cli import progress, terminal

        given = {name: value for name, value in flags.items() if value is not None}
        with contextlib.ExitStack() as stack:
            if options in (Options, MetricOptions):
                given["out"] = given.get("out") or f"raydal-runs/{function.__name__}-{{hash}}"
                given["settings"] = dict(map(_change, given.pop("set", [])))
                given["progress"] = stack.enter_context(progress.progress_bars())
            # Ray and a user's code print to standard output, which is for the result alone.
            stack.enter_context(contextlib.redirect_stdout(sys.stderr))
            result = function(*inputs, **given)
        if not options:
            terminal.show_report(result)
        elif json:
            terminal.print_json(result)
        else:
            terminal.show(result, inputs, given["out"], verbose)
        if names := getattr(result, "below_limit", None):
            raise LimitError(
                f"the {result.metric} is worse than {result.fail_below:g} in {listed(names)}"
            )

    parameters = list(_parameters(function, options))
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    command.__doc__ = _with_flags((inspect.getdoc(function) or "").partition("\n\nArgs:")[0])
    return command


def _change(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f'--set takes key=value, not "{text}"')
    return key.strip(), value.strip()


for _place, _function in enumerate(COMMANDS):
    app.command(_command(_function), name=_function.__name__, sort_key=_place)
