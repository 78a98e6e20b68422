"""A benchmark's pairs of domains, from lists of files, lists of data sets, or mappings."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from raydal import machine
from raydal.data.named import NAMED_PAIRS, located
from raydal.data.readers import read_pair
from raydal.data.roles import Request
from raydal.data.rows import Rows
from raydal.data.sheets import Sheet
from raydal.errors import InputError, listed, no_such
from raydal.sweeps.data_sets import DataSet, data_sets
from raydal.sweeps.listing import Listing

_SETS = "sets.csv"
"""The list of data sets to which a list of pairs in the same folder may refer."""


class Pair(NamedTuple):
    """A source and a target, read as `adapt` would read them."""

    name: str
    data_set: str
    """The data set that the pair is from. The pairs of one set count as one in the totals."""
    source: Rows
    target: Rows
    given: tuple[str, str]
    """The domains as the user wrote them, but for the folders of an absolute path."""


class Pairs(NamedTuple):
    """What `read_pairs` returns."""

    pairs: list[Pair]
    notes: list[str]
    """Sentences for the user on what was left out."""


class _Unread(NamedTuple):
    """A listed pair. Its `inputs` are for `read_pair`, and `written` are their names, if any."""

    name: str
    data_set: str
    inputs: Sequence[object]
    written: Sequence[str | None]
    of_set: DataSet | None = None
    pooled: bool = False
    """Whether the source is all of that set's other domains, or all its earlier periods."""


def read_pairs(lists: object, request: Request, folder: Path) -> Pairs:
    """Read all pairs before any is trained on, so that a bad file costs no time.

    Parameters
    ----------
    lists
        A table of pairs, targets or data sets, a mapping from names to (source, target), the name
        of a set of images such as "pacs", or a tuple of those. Paths may also come in a list.
    request
        How tables are read. Its `domain` and `time` name those columns of all tables.
    folder
        Where named data sets, such as MNIST, are kept.
    """
    entries = [entry for given in _several(lists) for entry in _entries(given, request)]
    unread = [entry for entry in entries if isinstance(entry, _Unread)]
    skipped = list(dict.fromkeys(entry.name for entry in entries if isinstance(entry, DataSet)))
    notes = [f"left out as no {request.task}: {listed(skipped)}"] if skipped else []
    if not unread:
        advice = notes[0] if notes else "add a row with a name, a source and a target"
        raise InputError(f"there are no pairs: {advice}")
    if (name := _repeated([each.name for each in unread])) is not None:
        raise InputError(f'there are two pairs called "{name}": list each pair once')
    sheets = [data for each in unread for data in each.inputs if isinstance(data, Sheet)]
    _check_memory(sheets, len(unread))
    return Pairs([_read(each, request, folder) for each in unread], notes)


def _several(lists: object) -> Iterator[object]:
    """Yield each list that is given. A Python list of mappings is one table, with a row each."""
    is_table = isinstance(lists, list) and lists and isinstance(lists[0], Mapping)
    if isinstance(lists, list | tuple) and not is_table:
        for each in lists:
            yield from _several(each)
    else:
        yield lists


def _entries(given: object, request: Request) -> Iterator[_Unread | DataSet]:
    """Yield the pairs of one list, and in place of its pairs each data set that is left out."""
    if isinstance(given, Mapping):
        for name, inputs in given.items():
            yield _of_files(str(name), inputs, Path())
        return
    if isinstance(given, str) and given in NAMED_PAIRS and not request.path(given).is_file():
        for source, target in NAMED_PAIRS[given]:
            inputs = f"{given}:{source}", f"{given}:{target}"
            yield _of_files(f"{given}:{source}->{target}", inputs, Path())
        return
    listing = Listing.read(given, request)
    if "name" in listing.columns and not {"source", "target"} & {*listing.columns}:
        yield from _all_pairs(data_sets(listing, request))
        return
    if "source" not in listing.columns and (listing.folder / _SETS).is_file():
        listing.require(["name", "target"], "target")
        yield from _listed_pairs(
            listing, data_sets(Listing.read(listing.folder / _SETS, request), request)
        )
        return
    listing.require(["name", "source", "target"], "pair")
    if sets := _sets_beside(listing, request):
        yield from _listed_pairs(listing, sets)
        return
    if (name := _repeated([row["name"] for row in listing.rows])) is not None:
        raise InputError(
            f'{listing.name} has two pairs called "{name}": rename one, or if that is a data set, '
            f"list it in a {_SETS} in the same folder"
        )
    for row in listing.rows:
        inputs = row["source"], row["target"]
        yield _of_files(row["name"], inputs, listing.folder, row.get("data_set", ""))


def _sets_beside(listing: Listing, request: Request) -> dict[str, DataSet]:
    """Return the data sets that a list of pairs refers to, or none if it is a list of files."""
    path = listing.folder / _SETS
    if not path.is_file() or all(
        Path(located(row["source"], listing.folder)).exists() for row in listing.rows
    ):
        return {}
    beside = Listing.read(path, request)
    names = {row.get("name") for row in beside.rows}
    return data_sets(beside, request) if any(row["name"] in names for row in listing.rows) else {}


def _all_pairs(sets: Mapping[str, DataSet]) -> Iterator[_Unread | DataSet]:
    for data_set in sets.values():
        if data_set.is_left_out:
            yield data_set
        else:
            yield from (_of_domains(data_set, *pair) for pair in data_set.all_pairs())


def _listed_pairs(listing: Listing, sets: Mapping[str, DataSet]) -> Iterator[_Unread | DataSet]:
    for number, row in enumerate(listing.rows, 1):
        where = f"{listing.name}, pair {number}"
        if (data_set := sets.get(row["name"])) is None:
            raise no_such(f"{where}: {_SETS} has no data set", row["name"], sets)
        if data_set.is_left_out:
            yield data_set
            continue
        if "source" not in row:
            yield _of_target(data_set, data_set.domain(row["target"]))
            continue
        source, target = data_set.domain(row["source"]), data_set.domain(row["target"])
        if source == target:
            raise InputError(f'{where}: "{source}" is both the source and the target')
        yield _of_domains(data_set, source, target)


def _of_domains(data_set: DataSet, source: str, target: str) -> _Unread:
    return _Unread(
        name=f"{data_set.name}:{source}->{target}",
        data_set=data_set.name,
        inputs=(data_set.domains[source], data_set.domains[target]),
        written=(source, target),
        of_set=data_set,
    )


def _of_target(data_set: DataSet, target: str) -> _Unread:
    return _Unread(
        name=f"{data_set.name}:{target}",
        data_set=data_set.name,
        inputs=data_set.against_the_rest(target),
        written=("the earlier periods" if data_set.ordered else "the other domains", target),
        of_set=data_set,
        pooled=True,
    )


def _of_files(name: str, inputs: object, home: Path, data_set: str = "") -> _Unread:
    """A pair of paths from the folder `home`, or of anything else that `adapt` takes."""
    if not (isinstance(inputs, tuple | list) and len(inputs) == 2):
        raise InputError(f'the pair "{name}" must be (source, target)')
    return _Unread(
        name=name,
        data_set=data_set or name.partition(":")[0].strip() or name,
        inputs=[located(each, home) if isinstance(each, str) else each for each in inputs],
        written=[
            each if isinstance(each, str) and not Path(each).is_absolute() else None
            for each in inputs
        ],
    )


def _repeated(names: Sequence[str]) -> str | None:
    return next((name for name, count in collections.Counter(names).items() if count > 1), None)


def _check_memory(sheets: Sequence[Sheet], pairs: int) -> None:
    """Refuse pairs of domains that cannot all be held, before the time is spent to read them.

    Each pair has its own copy of its domains, since a column's type depends on both of them.
    """
    needed = sum(8 * len(sheet.header) * len(part) for sheet in sheets for part in sheet.parts())
    if needed > (memory := machine.memory()):
        raise InputError(
            f"the {pairs:,} pairs need {needed / 1e9:.0f} GB, and this machine has "
            f"{memory / 1e9:.0f} GB: list fewer in a pairs.csv beside {_SETS}"
        )


def _read(pair: _Unread, request: Request, folder: Path) -> Pair:
    if pair.of_set:
        column = pair.of_set.request.domain if pair.pooled else None
        domain, time = (None, column) if pair.of_set.ordered else (column, None)
        # The table's text is decoded and split already.
        request = replace(
            request, domain=domain, time=time, task=pair.of_set.task, encoding=None, separator=None
        )
    try:
        source, target = read_pair(pair.inputs[0], pair.inputs[1], request, folder)
    except InputError as error:
        raise InputError(f'the pair "{pair.name}": {error}') from None
    given = pair.written[0] or source.name, pair.written[1] or target.name
    return Pair(name=pair.name, data_set=pair.data_set, source=source, target=target, given=given)
