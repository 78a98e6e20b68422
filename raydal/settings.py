"""Validated, immutable settings, and their change by dotted key."""

from collections.abc import Callable, Mapping
from typing import Literal, Self, TypeVar

import pydantic
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from raydal.errors import InputError, no_such

S = TypeVar("S", bound="Settings")
Precision = Literal["auto", "float32", "tf32", "bfloat16"]


class Settings(pydantic.BaseModel):
    """A group of settings. Subclasses stand beside the code that they steer."""

    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True
    )

    def changed(self, changes: Mapping[str, object]) -> Self:
        """A copy with `changes` such as {"cnn.steps": "500"}. Text is read as the key's type."""
        values = self.model_dump()
        known = flattened(values)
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
            raise InputError(complaint(error)) from None


class JobSettings(Settings):
    """The settings that every job has."""

    seed: NonNegativeInt = 0
    """The source of all randomness."""
    threads: PositiveInt = 1
    """PyTorch's threads, and the CPUs reserved, for each worker."""
    group_size: PositiveInt | None = None
    """Restarts or members that train as one stacked model. Unset, it follows the hardware."""
    precision: Precision = "auto"
    """Of a stacked model's training steps. `auto` follows the hardware; to a CPU, `tf32` is
    `float32`."""
    checkpoint_seconds: NonNegativeFloat = 120
    """How long a unit trains before it returns a checkpoint."""


class SplittingSettings(JobSettings):
    """The settings of a job that splits its rows, to measure on some what it fitted to others."""

    check_order: bool = True
    """Whether to look for related rows (repeated ids, a series, near-copies), and keep them
    together in every split."""


def complaint(error: pydantic.ValidationError) -> str:
    """The first validation error, as one line."""
    fault = error.errors()[0]
    key = ".".join(map(str, fault["loc"]))
    cause = fault["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    return f"{key} cannot be {fault['input']!r}: {cause}"


def flattened(values: Mapping[str, object]) -> dict[str, object]:
    """Every value in nested mappings, by its dotted key."""
    flat: dict[str, object] = {}
    for name, value in values.items():
        inner = flattened(value) if isinstance(value, Mapping) else None
        flat |= (
            {str(name): value} if inner is None else {f"{name}.{k}": v for k, v in inner.items()}
        )
    return flat


def choose_preset(presets: Mapping[str, Callable[..., S]], name: str) -> Callable[..., S]:
    if name not in presets:
        raise InputError(f'there is no preset "{name}": choose from {", ".join(presets)}')
    return presets[name]
