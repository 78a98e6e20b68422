"""The base of every record that a run stores as JSON, and the record of a warning."""

import math
from collections.abc import Iterable, Mapping
from typing import Annotated

import pydantic

Figure = Annotated[
    float | None,
    pydantic.AfterValidator(lambda value: value if value is None or math.isfinite(value) else None),
]
"""A measured number. It is null in JSON if it is missing, infinite or NaN."""
Label = bool | int | str


class Record(pydantic.BaseModel):
    """An immutable, validated record. The docstrings of its fields are the manual's."""

    model_config = pydantic.ConfigDict(frozen=True, use_attribute_docstrings=True, defer_build=True)


class Notice(Record):
    """A warning. Programs go by its `code`, since its `message` may be reworded."""

    code: str
    """A short name for the kind of warning."""
    message: str
    """The warning as it is printed."""


def notices(messages: Mapping[str, object]) -> list[Notice]:
    """A notice for each code whose message is not empty or false."""
    return [Notice(code=code, message=str(text)) for code, text in messages.items() if text]


def data_notices(*notes: Iterable[str]) -> list[Notice]:
    """A notice for each distinct note of what the readers guessed, filled in or left out."""
    distinct = dict.fromkeys(note for each in notes for note in each)
    return [Notice(code="data", message=note) for note in distinct]
