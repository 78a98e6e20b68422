"""The forms in which `Family.fit` and its members get the rows of a view."""

from typing import Literal, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from torch import Tensor

Domain = Literal["source", "target"]
GivenRows: TypeAlias = np.ndarray | pa.Table


class NumericRows(NamedTuple):
    """For a view that holds the rows themselves."""

    as_table: bool = False

    def given(self, x: Tensor, domain: Domain) -> GivenRows:
        """A floating-point copy, which a family may change."""
        rows = (x if x.is_floating_point() else x.float()).cpu().numpy().copy()
        return pa.table({str(n): each for n, each in enumerate(rows.T)}) if self.as_table else rows

    def coded(self, x: Tensor, domain: Domain) -> Tensor:
        return x.flatten(1)


class TypedRows(NamedTuple):
    """For a view that holds the rows' numbers, since a typed table is no tensor."""

    tables: dict[Domain, pa.Table]
    codings: dict[Domain, Tensor]

    def given(self, x: Tensor, domain: Domain) -> GivenRows:
        return self.tables[domain].take(x[:, 0].cpu().numpy())

    def coded(self, x: Tensor, domain: Domain) -> Tensor:
        return self.codings[domain][x[:, 0]]
