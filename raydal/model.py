"""`Model`: anything fitted that a run stores, from the scaling of columns to a forest."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import numpy as np

from raydal.arrays import Arrays, prefixed, under


@dataclass(frozen=True, eq=False)
class Model:
    """A fitted function of arrays, which is stored without pickling.

    A subclass is a frozen dataclass whose fields are arrays, numbers or other models. Calling it
    may read nothing but those fields, so a tunable constant must be a field too, with the constant
    as its default. A stored run then predicts the same whatever later releases choose.
    """

    tag: ClassVar[str]
    """The name under which runs store this kind of model. It must never change."""

    def __call__(self, x: Any) -> np.ndarray:
        """The model's output for each row of `x`."""
        raise NotImplementedError

    def state(self) -> Arrays:
        """Every field as an array, by its name."""
        state: Arrays = {}
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, Model):
                state |= prefixed(f"{field.name}.", value.state())
            else:
                state[field.name] = np.asarray(value, order="C")
        return state

    @classmethod
    def from_state(cls, state: Mapping[str, np.ndarray]) -> Self:
        """The inverse of `state`. Defaults play no part: every field must have been stored."""
        values: dict[str, Any] = {}
        for field in fields(cls):
            if isinstance(field.type, type) and issubclass(field.type, Model):
                values[field.name] = field.type.from_state(under(f"{field.name}.", state))
            else:
                array = state[field.name]
                values[field.name] = array if array.ndim else array.item()
        return cls(**values)
