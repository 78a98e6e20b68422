"""A benchmark's data sets: tables with a domain column, which a list such as `sets.csv` names."""

import functools
import itertools
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import pyarrow as pa

from raydal.data.columns import category_keys
from raydal.data.readers import DomainSheets
from raydal.data.roles import Request
from raydal.data.sheets import Sheet
from raydal.errors import InputError, listed, no_such
from raydal.sweeps.listing import Listing

_TASKS: dict[str, Literal["classification", "regression"]] = {
    "classification": "classification",
    "regression": "regression",
}
_YES, _NO = ("yes", "y", "true", "1"), ("no", "n", "false", "0", "")


@dataclass(frozen=True)
class DataSet:
    """One row of a list of data sets. Its table is read when its domains are first needed."""

    name: str
    task: Literal["classification", "regression"] | None
    """None if it is to be inferred from the labels."""
    ordered: bool
    """Whether the domains are periods, so that a pair goes from an earlier to a later one."""
    folder: Path
    """The folder of the list."""
    table: str
    """The table's path from `folder`, or "" if it is to be found by the set's name."""
    request: Request
    """How the table is read. Its `domain` names the domain column."""

    @property
    def is_left_out(self) -> bool:
        """Whether only the sets of the other task were asked for."""
        return self.request.task not in (None, self.task)

    @functools.cached_property
    def _sheets(self) -> DomainSheets:
        try:
            return DomainSheets(self._path(), self.request)
        except InputError as error:
            raise InputError(f'the data set "{self.name}": {error}') from None

    @functools.cached_property
    def domains(self) -> dict[str, Sheet]:
        """The raw cells of each domain, by its name."""
        return {name: self._sheets.part([name], name) for name in self._sheets.names}

    def against_the_rest(self, target: str) -> tuple[Sheet, Sheet]:
        """All other domains, or all earlier periods, and the `target`, with the domain column."""
        names = _sorted(self._sheets.names)
        others = names[: names.index(target)] if self.ordered else [n for n in names if n != target]
        if not others:
            raise InputError(f'the data set "{self.name}" has no domain to predict "{target}" from')
        title = f"{'before' if self.ordered else 'without'} {target}"
        source = self._sheets.part(others, title, with_column=True)
        return source, self._sheets.part([target], target, with_column=True)

    def domain(self, written: str) -> str:
        """Return the name of the domain that a list calls `written`, in whatever letter case."""
        names = list(self.domains)
        wanted, *keys = category_keys(pa.array([written, *names])).to_pylist()
        if wanted not in keys:
            raise no_such(f'the data set "{self.name}" has no domain', written, names)
        return names[keys.index(wanted)]

    def all_pairs(self) -> list[tuple[str, str]]:
        """Every (source, target) of two domains. Of periods, the source is the earlier one."""
        names = _sorted(self.domains)
        if len(names) < 2:
            raise InputError(
                f'the data set "{self.name}" needs two domains or more, and its column '
                f'"{self.request.domain}" has one value'
            )
        return list((itertools.combinations if self.ordered else itertools.permutations)(names, 2))

    def _path(self) -> Path:
        if self.table:
            return self.folder / self.request.path(self.table)
        for folder in filter(
            Path.is_dir, (self.folder / (self.task or "classification"), self.folder)
        ):
            found = sorted(p.name for p in folder.iterdir() if p.name.startswith(f"{self.name}."))
            if len(found) > 1:
                raise InputError(
                    f'its table may be any of {listed(found)}: name one in a column "table"'
                )
            if found:
                return folder / found[0]
        raise InputError(
            f"there is no {self.name}.csv or other table of that name beside the list, or in "
            f'{self.task or "classification"}/: give its path in a column "table"'
        )


def data_sets(listing: Listing, request: Request) -> dict[str, DataSet]:
    """Return the sets of a list with the column `name`, and maybe `task`, `ordered` and `table`."""
    listing.require(["name"], "data set")
    if request.every or (request.domain and request.time):
        raise InputError(
            f"the tables of {listing.name} have one column of domains or periods: name it with "
            "either --domain or --time, and leave out --every"
        )
    in_time_order = bool(request.time)
    request = replace(request, domain=request.domain or request.time or "domain", time=None)
    found: dict[str, DataSet] = {}
    for row in listing.rows:
        name = row["name"]
        task, ordered = row.get("task", "").lower(), row.get("ordered", "").lower()
        where = f'{listing.name}, data set "{name}"'
        if name in found:
            raise InputError(f'{listing.name} has two data sets called "{name}"')
        if task and task not in _TASKS:
            raise InputError(
                f'{where}: the task must be classification or regression, not "{task}"'
            )
        if ordered not in (*_YES, *_NO):
            raise InputError(f'{where}: ordered must be yes or no, not "{ordered}"')
        found[name] = DataSet(
            name=name,
            task=_TASKS.get(task or request.task or ""),
            ordered=ordered in _YES or in_time_order,
            folder=listing.folder,
            table=row.get("table", ""),
            request=request,
        )
    return found


def _sorted(names: Iterable[str]) -> list[str]:
    """Sort as numbers if all names are, and otherwise as text with "week 9" before "week 10"."""

    def text_and_numbers(name: str) -> list[str | int]:
        parts = re.split(r"(\d+)", name.casefold())
        return [int(part) if index % 2 else part for index, part in enumerate(parts)]

    names = list(names)
    try:
        return sorted(names, key=float)
    except ValueError:
        return sorted(names, key=text_and_numbers)
