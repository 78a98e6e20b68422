"""List the files in a folder or an archive, and find the table among them.

In an archive, a path that leads outside it is refused, and only a table's files are unpacked.
"""

import os
import re
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from raydal.data.limits import MOST_FILES, check_count, check_size, check_unpacking
from raydal.data.roles import Request, archive_of
from raydal.errors import InputError, listed

ARCHIVE_DAMAGE = (OSError, EOFError, zlib.error, tarfile.TarError, zipfile.BadZipFile)

_SYSTEM_FILES = ("__macosx", "thumbs.db", "desktop.ini")
_BYTES_A_READ = 1 << 30


class Entry(NamedTuple):
    """A file's size in bytes, and a function that reads it."""

    size: int
    read: Callable[[], bytes]


Entries = Iterator[tuple[str, Entry]]
Listing = dict[PurePosixPath, Entry]


def listing(path: Path) -> Listing:
    """List the visible files in a folder, an archive, or a folder in an archive, sorted by path."""
    archive = None if path.is_dir() else archive_of(path)
    inner = PurePosixPath(path.relative_to(archive or path).as_posix())
    found, unpacked = {}, 0
    for count, (name, entry) in enumerate(entries(archive or path, inner), 1):
        file = PurePosixPath(os.fsencode(name).decode(errors="replace"))
        check_count(path.name, count, MOST_FILES, "files or more")
        if archive:
            check_unpacking(archive.name, archive.stat().st_size, unpacked := unpacked + entry.size)
        if file.is_absolute() or ".." in file.parts:
            raise InputError(f"{path.name} holds a path that leads outside it: {file}")
        hidden = any(part[0] == "." or part.lower() in _SYSTEM_FILES for part in file.parts)
        if file.is_relative_to(inner) and not hidden:
            found[file.relative_to(inner.parent if file == inner else inner)] = entry
    return dict(sorted(found.items()))


def entries(path: Path, inner: PurePosixPath) -> Entries:
    """Yield every file of a folder or an archive. Of a tar, only `inner` can then be read."""
    if path.is_dir():
        return _in_folder(path)
    return _in_zip(path) if path.suffix.lower() == ".zip" else _in_tar(path, inner)


def _in_folder(root: Path) -> Entries:
    for folder, subfolders, names in os.walk(root, followlinks=True):
        here = Path(folder)
        above = {p.resolve() for p in (here, *here.parents)}
        subfolders[:] = [s for s in subfolders if s[0] != "." and (here / s).resolve() not in above]
        for path in (here / name for name in names if (here / name).is_file()):
            yield path.relative_to(root).as_posix(), Entry(path.stat().st_size, path.read_bytes)


def _in_zip(path: Path) -> Entries:
    archive = zipfile.ZipFile(path)
    for entry in archive.infolist():
        if entry.flag_bits & 1:
            raise InputError(f"{path.name} has a password: unpack it first")
        if not entry.is_dir():
            read = partial(archive.read, entry)
            yield entry.filename.replace("\\", "/"), Entry(entry.file_size, read)


def _in_tar(path: Path, inner: PurePosixPath) -> Entries:
    """Yield a tar's files. It can only be read in order, so they are copied to a temporary file."""
    spool = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (it lives as long as its readers)

    def read(size: int, offset: int) -> bytes:
        starts, end = range(offset, offset + size, _BYTES_A_READ), offset + size
        return b"".join(os.pread(spool.fileno(), min(_BYTES_A_READ, end - n), n) for n in starts)

    with tarfile.open(path) as archive:
        for entry in archive:
            if entry.isfile():
                # The caller checks the size before anything is read.
                yield entry.name, Entry(entry.size, partial(read, entry.size, spool.tell()))
                wanted = PurePosixPath(entry.name).is_relative_to(inner)
                if wanted and (file := archive.extractfile(entry)):
                    spool.write(file.read())


IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")


def is_image(file: PurePosixPath) -> bool:
    return file.suffix.lower() in IMAGE_SUFFIXES


_TABLE = re.compile(
    r"(?i)\.(csv|tsv|txt|data?|jsonl?|ndjson|xls[xm]|parquet|pq|arrow|feather|np[yz]|mat)"
    r"(\.(gz|bz2|xz))?$"
)
_ARCHIVE_SUFFIX = re.compile(r"(?i)(?<=.)\.tar(\.\w+)?$")
"""Matches the suffix of a tar, which pandas leaves on the name of the table inside it."""
_NO_DATA = re.compile(r"(?i)^(_|~\$|readme|licen[cs]e|citation)")
_MOST_ILLUSTRATIONS = 1
"""The most images that may lie beside a table. With more, the folder is one of images."""


def table_files(path: Path, files: Listing, request: Request) -> tuple[Path, list[Path]] | None:
    """Find the one table among a folder's or an archive's `files`, or return None.

    The result is a folder on disk, and the table's file or Parquet parts in it. An archive's files
    are unpacked to a temporary folder.
    """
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
    if path.is_dir():
        return folder, paths
    for file, copy in zip(tables, paths, strict=True):
        check_size(f"{path.name}/{file}", (files[file].size // 8,))
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(files[file].read())
    return folder, paths


def _are_parts(files: list[PurePosixPath]) -> bool:
    """Whether `files` are Parquet parts, with paths that differ only in numbers and partitions.

    train.parquet and test.parquet are not parts, and must not be read as one table.
    """
    numbered = r"=[^/]*|\b[0-9a-f]+\b|\d+"
    patterns = {re.sub(numbered, "", str(file)) for file in files}
    return len(patterns) == 1 and files[0].suffix.lower() in (".parquet", ".pq")
