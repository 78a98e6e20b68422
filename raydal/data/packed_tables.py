"""Find the one table that a folder or an archive holds, as a single file or as Parquet parts."""

import re
from pathlib import Path, PurePosixPath

from raydal.data.folders import Listing
from raydal.data.image_folders import is_image
from raydal.data.limits import check_size
from raydal.data.roles import Request
from raydal.errors import InputError, listed

_TABLE = re.compile(
    r"(?i)\.(csv|tsv|txt|data?|jsonl?|ndjson|xls[xm]|parquet|pq|arrow|feather|np[yz]|mat)"
    r"(\.(gz|bz2|xz))?$"
)
_ARCHIVE_SUFFIX = re.compile(r"(?i)(?<=.)\.tar(\.\w+)?$")
"""pandas names the table in a tar after the tar itself."""
_NO_DATA = re.compile(r"(?i)^(_|~\$|readme|licen[cs]e|citation)")
_MOST_ILLUSTRATIONS = 1


def table_files(path: Path, files: Listing, request: Request) -> tuple[Path, list[Path]] | None:
    """A folder on disk with the table's files in it, or None if `path` is not one for a table."""
    tables = [f for f in files if _TABLE.search(f.name) and not _NO_DATA.match(f.name)]
    if len(files) == 1 and not path.is_dir():
        tables = [file for file in files if not is_image(file)]  # pandas gives it no suffix.
    if not tables or sum(map(is_image, files)) > _MOST_ILLUSTRATIONS:
        return None
    if len(tables) > 1 and not _are_parts(tables):
        raise InputError(
            f"{path.name} holds several tables, {listed(tables)}: name one, like {path / tables[0]}"
        )
    tables.sort(key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), str(file)))
    folder = path if path.is_dir() else request.inputs.scratch()
    paths = [folder / _ARCHIVE_SUFFIX.sub("", str(file)) for file in tables]
    for file, copy in () if path.is_dir() else zip(tables, paths, strict=True):
        check_size(f"{path.name}/{file}", (files[file].size // 8,))
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(files[file].read())
    return folder, paths


def _are_parts(files: list[PurePosixPath]) -> bool:
    """Whether they are Parquet files whose paths differ only in numbers, hashes and partitions.

    train.parquet and test.parquet are not, and must not be read as one table.
    """
    numbered = r"=[^/]*|\b[0-9a-f]+\b|\d+"
    patterns = {re.sub(numbered, "", str(file)) for file in files}
    return len(patterns) == 1 and files[0].suffix.lower() in (".parquet", ".pq")
