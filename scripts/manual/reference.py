"""Write the four reference pages of docs/ from the code's docstrings and help texts."""

import inspect
import re
import textwrap
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pydantic
from cyclopts import Argument

import raydal
from raydal.alignment.job import AlignSettings
from raydal.api import options
from raydal.assessment.job import PRESETS as ASSESS
from raydal.certification import settings as certify
from raydal.cli.commands import COMMANDS, app
from raydal.families import settings as adapt
from raydal.invariance import settings as invariant
from raydal.runs.records import Summary
from raydal.settings import JobSettings, Settings

DOCS = Path(__file__).parents[2] / "docs"
_NOTICE = "<!-- Written by scripts/manual/reference.py. Edit the docstrings, and run it again. -->"
_KINDS = [
    (types.NoneType, "null"),
    (bool, "boolean"),
    (int | float, "number"),
    (str, "text"),
    (Sequence, "list"),
]

_COMMANDS = """\
# Commands

This page lists every command with its arguments and flags. `raydal COMMAND --help` prints the same
text. [Running jobs](running.md) explains the exit statuses and how an interrupted job resumes.
"""
_PYTHON = """\
# Python

Every [command](commands.md) is also a function of the same name, and its flags are keyword
arguments. Every [field of the summary](fields.md) is an attribute of the result. Tables in a result
are Arrow tables, which `.to_pandas()` converts.

A function saves nothing unless you pass `out`, or call `result.save(folder)` afterwards. Bad input
raises `raydal.InputError`, which is a `ValueError`. A job that cannot finish raises
`raydal.JobError`.
"""
_SETTINGS = """\
# Settings

A *preset* gives every setting of a job a value. The default preset, `quick`, suits a laptop, and
its values may change between releases. The preset `paper` has the papers' values, and needs a GPU
to finish in reasonable time.

To change one setting, pass `--set key=value`, or `settings={"key": value}` in Python. The value
`none` unsets it. A run's `job.json` lists the values that it used.

Some presets depend on the data:

- When `adapt` runs between `mnist` and `usps`, `paper` uses 1,800 rows, no whitening, and weight
  decays of 1e-3 (1e-2 for `cnn.classifier_decay`).
- In `invariant`, `paper` means `table-3` for PACS and `table-1` otherwise. On data other than the
  paper's it hides no labels, and it uses the encoder `mlp` for tables.
- In `demo`, each key starts with `adapt.` or `certify.`.

In the tables below, an empty cell means the same value as in the first preset.
"""
_FIELDS = """\
# Fields of a result

These fields are stored in a run's `summary.json`, are printed by `--json`, and are attributes of
the result in Python. Accuracies are fractions from 0 to 1. A figure that is missing or infinite is
null.

Fields that start with `oracle_` are computed from the target's own labels, if it has any. They only
check the result, and never influence training.
"""


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def cell(text: str) -> str:
        return _escaped(" ".join(text.split())).replace("|", r"\|")

    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(cell, line))} |\n" for line in lines)


def _escaped(text: str) -> str:
    """The text with no "<" outside code, which Markdown would take for the start of a tag."""
    return re.sub(r"`[^`]*`|<", lambda found: "&lt;" if found[0] == "<" else found[0], text)


def _keys(settings: Settings, prefix: str = "") -> Iterator[tuple[str, object, str]]:
    for name, value in settings:
        if isinstance(value, Settings):
            yield from _keys(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value, type(settings).model_fields[name].description or ""


def _value(value: object) -> str:
    match value:
        case None:
            return "unset"
        case bool() | str():
            return f"`{str(value).lower()}`"
        case _:
            return f"{value:g}" if isinstance(value, float) else str(value)


def _presets(presets: Mapping[str, Settings], shared: bool = False) -> str:
    def rows() -> Iterator[Sequence[str]]:
        for each in zip(*map(_keys, presets.values()), strict=True):
            (key, first, meaning), others = each[0], [value for _, value, _ in each[1:]]
            if shared == (key in JobSettings.model_fields):
                changed = ("" if value == first else _value(value) for value in others)
                yield f"`{key}`", _value(first), *changed, meaning

    return _table(["Key", *presets, "Meaning"], rows())


def settings() -> str:
    digits = ["mnist", "svhn"]
    jobs: dict[str, dict[str, Settings]] = {
        "certify": {name: preset(False) for name, preset in certify.PRESETS.items()},
        "adapt": {name: preset("", "") for name, preset in adapt.PRESETS.items()},
        "align": {"quick": AlignSettings()},
        "assess": {name: preset() for name, preset in ASSESS.items()},
        "invariant": {
            "quick": invariant.quick([], images=False),
            "quick, images": invariant.quick(digits, images=True),
            **{f"table-{n}": invariant.PRESETS[f"table-{n}"](digits, True) for n in (1, 2, 3)},
        },
    }
    shared = f"## Every job\n\n{_presets({'Value': JobSettings()}, shared=True)}"
    return "\n".join([shared, *(f"## {job}\n\n{_presets(each)}" for job, each in jobs.items())])


def _records(annotation: Any) -> Iterator[type[pydantic.BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, pydantic.BaseModel):
        yield annotation
    for inner in typing.get_args(annotation):
        yield from _records(inner)


def _choices(annotation: Any) -> Iterator[str]:
    if typing.get_origin(annotation) is typing.Literal:
        yield from (f"`{value}`" for value in typing.get_args(annotation))
    else:
        yield from (choice for inner in typing.get_args(annotation) for choice in _choices(inner))


def _kind(annotation: Any) -> str:
    """The JSON type of a field, in words."""
    origin, inner = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if origin is typing.Annotated:
        return _kind(inner[0])
    if origin is typing.Literal:
        return _kind(type(inner[0]))
    if origin in (typing.Union, types.UnionType):
        return " or ".join(dict.fromkeys(map(_kind, inner)))
    return next((word for kind, word in _KINDS if issubclass(origin, kind)), "object")


def _fields(record: type[pydantic.BaseModel], prefix: str = "") -> Iterator[Sequence[str]]:
    for name, field in record.model_fields.items():
        if prefix or record is Summary or name not in Summary.model_fields:
            inner, choices = [*_records(field.annotation)], ", ".join(_choices(field.annotation))
            parts = [
                choices and f"One of {choices}.",
                *(r.__doc__ for r in inner),
                field.description,
            ]
            yield f"`{prefix}{name}`", _kind(field.annotation), " ".join(filter(None, parts))
            for each in inner:
                yield from _fields(each, f"{prefix}{name}.")


def fields() -> str:
    jobs = raydal.Adaptation, raydal.Assessment, raydal.Certificate, raydal.Alignment
    records = {"Every job": Summary} | {
        each.model_fields["job"].default: each
        for each in (*jobs, raydal.Invariance, raydal.Tuning, raydal.Benchmark)
    }
    return "\n".join(
        f"## {job}\n\n{_table(['Field', 'Type', 'Meaning'], _fields(record))}"
        for job, record in records.items()
    )


def _docstring(documented: object) -> Iterator[str]:
    """The paragraphs of a docstring in Google's style, as Markdown."""
    for part in re.split(r"\n\n(?=\S)", inspect.cleandoc(documented.__doc__ or "")):
        title, _, rest = part.partition(":\n")
        body = textwrap.dedent(rest)
        if title in ("Args", "Attributes"):
            entries = (each.partition(": ") for each in re.split(r"\n(?=\S)", body))
            header = ["Argument" if title == "Args" else "Attribute", "Meaning"]
            yield _table(header, ([f"`{name}`", said] for name, _, said in entries))
        elif title in ("Example", "Examples"):
            yield f"```pycon\n{body}\n```\n"
        elif title in ("Returns", "Raises"):
            yield f"**{title}:** {_escaped(body)}\n"
        elif part:
            yield f"{_escaped(part)}\n"


def _signature(name: str, function: Callable[..., Any]) -> str:
    """The call without annotations, whose text would depend on Python's version."""
    found = inspect.signature(function)
    plain = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return f"{name}{inspect.Signature(plain)}"


def _call(name: str, function: Callable[..., Any]) -> str:
    text = textwrap.fill(_signature(name, function), 96, subsequent_indent="    ")
    return f"```text\n{text}\n```\n"


def _members(kind: type) -> Iterator[Sequence[str]]:
    """The public methods and properties that raydal's own classes give to `kind`."""
    own = [each for each in kind.__mro__ if each.__module__.startswith("raydal.api")]
    members = {name: member for each in reversed(own) for name, member in vars(each).items()}
    for name, member in sorted(members.items()):
        # scikit-learn adds the methods "set_..._request".
        hidden = name.startswith(("_", "model_", "set_")) and name != "__call__"
        if not hidden and (isinstance(member, property) or inspect.isfunction(member)):
            shown = name if isinstance(member, property) else _signature(name, member)
            inherited = (vars(each)[name].__doc__ for each in own if name in vars(each))
            said = inspect.cleandoc(next(filter(None, inherited), ""))
            yield f"`{shown}`", re.split(r"\n\n(?:Args|Returns|Examples):", said)[0]


def _attributes(kind: type) -> Iterator[Sequence[str]]:
    """The fields of a dataclass or a named tuple, each with the docstring below it."""
    pattern = r'(?m)^    ([a-z]\w*): .*\n(?:    """((?s:.*?))""")?'
    for name, said in re.findall(pattern, inspect.getsource(kind)):
        yield f"`{name}`", said


def _class(name: str, kind: type) -> Iterator[str]:
    if hasattr(kind, "fit"):
        yield _call(f"raydal.{name}", kind)
    yield from _docstring(kind)
    if issubclass(kind, Summary):
        job = kind.model_fields["job"].default
        yield f"It has [the fields of `{job}`](fields.md#{job}), and these members:\n"
    plain = not (hasattr(kind, "fit") or issubclass(kind, Summary))
    if rows := [*(_attributes(kind) if plain else ()), *_members(kind)]:
        yield _table(["Member", "Meaning"], rows)


def python() -> str:
    public = {name: getattr(raydal, name) for name in raydal.__all__}
    parts = ["## Functions\n"]
    for name, each in public.items():
        if not inspect.isclass(each):
            parts += [f"### {name}\n", _call(f"raydal.{name}", each), *_docstring(each)]
    parts.append("## Shared options\n\nThe functions take these as keyword arguments.\n")
    for kind in (options.Options, options.MetricOptions, options.FileOptions):
        parts += [f"### {kind.__name__}\n", *_docstring(kind)]
    parts.append("## Classes\n")
    for name, each in public.items():
        if inspect.isclass(each):
            parts += [f"### {name}\n", *_class(name, each)]
    return "\n".join(parts)


def _flag(argument: Argument) -> Sequence[str]:
    choices = ", ".join(_choices(argument.hint))
    notes = [
        "Required." if argument.required and argument.name.startswith("-") else "",
        argument.parameter.help or "",
        f"One of {choices}." if choices else "",
    ]
    return f"`{argument.name}`", " ".join(filter(None, notes))


def commands() -> str:
    names = [function.__name__ for function in COMMANDS]
    arguments = {name: app[name].assemble_argument_collection() for name in names}
    flags = {name: [_flag(each) for each in arguments[name]] for name in names}
    jobs = [name for name in names if any(each.name == "--preset" for each in arguments[name])]
    shared = [row for row in flags[jobs[0]] if all(row in flags[name] for name in jobs)]
    said = {name: inspect.getdoc(app[name].default_command) or "" for name in names}
    overview = ([f"[`{name}`](#{name})", said[name].partition("\n\n")[0]] for name in names)
    parts = [_table(["Command", "What it does"], overview)]
    for name in names:
        inputs = [each for each in arguments[name] if not each.name.startswith("-")]
        usage = [each.name if each.required else f"[{each.name}]" for each in inputs]
        call = " ".join(["raydal", name, *usage, "[FLAGS]"])
        parts += [f"## {name}\n", f"```text\n{call}\n```\n", f"{_escaped(said[name])}\n"]
        if own := [row for row in flags[name] if name not in jobs or row not in shared]:
            parts.append(_table(["Argument or flag", "Meaning"], own))
        if name in jobs:
            parts.append("It takes [the flags of every job](#flags-of-every-job).\n")
    return "\n".join([*parts, "## Flags of every job\n", _table(["Flag", "Meaning"], shared)])


def pages() -> dict[str, str]:
    """The text of each reference page, by the name of its file."""
    parts = {
        "commands.md": (_COMMANDS, commands),
        "python.md": (_PYTHON, python),
        "settings.md": (_SETTINGS, settings),
        "fields.md": (_FIELDS, fields),
    }
    return {name: f"{start}\n{_NOTICE}\n\n{body()}" for name, (start, body) in parts.items()}


if __name__ == "__main__":
    for file, page in pages().items():
        (DOCS / file).write_text(page, encoding="utf-8")
