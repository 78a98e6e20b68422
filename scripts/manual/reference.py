"""A MkDocs hook that fills the reference pages from the docstrings, and takes in the README."""

import re
import typing
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pydantic

import raydal
from raydal.alignment.job import AlignSettings
from raydal.assessment.job import PRESETS as ASSESS
from raydal.certification import settings as certify
from raydal.cli.commands import app
from raydal.families import settings as adapt
from raydal.invariance import settings as invariant
from raydal.runs.records import Summary
from raydal.settings import JobSettings, Settings

_README = Path(__file__).parents[2] / "README.md"


def _table(header: Sequence[str], rows: Iterator[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(' '.join(c.split()) for c in line)} |\n" for line in lines)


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


def _fields(record: type[pydantic.BaseModel], prefix: str = "") -> Iterator[Sequence[str]]:
    for name, field in record.model_fields.items():
        if prefix or record is Summary or name not in Summary.model_fields:
            inner, choices = [*_records(field.annotation)], ", ".join(_choices(field.annotation))
            parts = [
                choices and f"One of {choices}.",
                *(r.__doc__ for r in inner),
                field.description,
            ]
            yield f"`{prefix}{name}`", " ".join(filter(None, parts))
            for each in inner:
                yield from _fields(each, f"{prefix}{name}.")


def fields() -> str:
    jobs = raydal.Adaptation, raydal.Assessment, raydal.Certificate, raydal.Alignment
    records = {"Every job": Summary} | {
        each.model_fields["job"].default: each
        for each in (*jobs, raydal.Invariance, raydal.Tuning, raydal.Benchmark)
    }
    return "\n".join(
        f"## {job}\n\n{_table(['Field', 'Meaning'], _fields(record))}"
        for job, record in records.items()
    )


def python() -> str:
    functions = sorted(raydal.__all__, key=lambda name: name[0].isupper())
    return "\n".join(
        f"::: raydal.{name}\n"
        for name in [*functions, "api.options.Options", "api.options.FileOptions"]
    )


def commands() -> str:
    return app.generate_docs(heading_level=2, flatten_commands=True)


def readme() -> str:
    return _README.read_text().replace("](docs/", "](")


def on_page_markdown(markdown: str, **_: object) -> str:
    """Replace each `<!-- generated: NAME -->` by what the function of that name returns."""
    parts = {part.__name__: part for part in (settings, fields, python, commands, readme)}
    return re.sub(r"<!-- generated: (\w+) -->", lambda found: parts[found[1]](), markdown)
