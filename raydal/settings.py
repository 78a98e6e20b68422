"""Validated, immutable settings, and their change by dotted key."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

import pydantic

from raydal.errors import InputError, no_such


class Settings(pydantic.BaseModel):
    """A group of settings. Subclasses stand beside the code that they steer."""

    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    def changed(self, changes: Mapping[str, object]) -> Self:
        """A copy with `changes` such as {"cnn.steps": "500"}. Text is read as the key's type."""
        values = self.model_dump()
        known = list(dotted_keys(values))
        for key, value in changes.items():
            if key not in known:
                raise no_such("there is no setting", key, known)
            *groups, name = key.split(".")
            group = values
            for part in groups:
                group = group[part]
            group[name] = None if isinstance(value, str) and value == "none" else value
        try:
            return self.model_validate(values)
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
            key = ".".join(map(str, fault["loc"]))
            cause = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
            raise InputError(f"{key} cannot be {fault['input']!r}: {cause}") from None


def dotted_keys(values: Mapping[str, Any]) -> Iterator[str]:
    """The path to every value in nested mappings."""
    for name, value in values.items():
        if isinstance(value, Mapping):
            yield from (f"{name}.{key}" for key in dotted_keys(value))
        else:
            yield name
