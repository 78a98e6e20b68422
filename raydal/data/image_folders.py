"""Folders and archives of image files. An archive is read in place, never unpacked."""

import collections
import os
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from pathlib import Path, PurePosixPath

import pyarrow as pa

from raydal.data.domain import Domain, Files
from raydal.data.limits import LARGEST_IMAGE_BYTES, MOST_IMAGES, check_count, check_unpacking
from raydal.data.roles import Request
from raydal.errors import InputError, listed

Entries = Iterator[tuple[str, int, Callable[[], bytes]]]
"""Each file's path, its size, and the way to read it."""

ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")

_IMAGES = (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
_SYSTEM_FILES = ("__macosx", "thumbs.db", "desktop.ini")
_NO_CLASS = ("unlabelled", "unlabeled")


def archive_of(path: Path) -> Path | None:
    """The archive that `path` is, or that it names a folder in."""
    archives = (p for p in (path, *path.parents) if p.name.lower().endswith(ARCHIVES))
    return next((archive for archive in archives if archive.is_file()), None)


def find_image_folder(root: Path, name: str) -> Path | None:
    """The folder of this `name` up to three levels under `root`, or else in an archive there."""
    folders = (path for depth in range(3) for path in sorted(root.glob("*/" * depth + name)))
    if found := next((path for path in folders if path.is_dir()), None):
        return found
    for archive in sorted(path for path in root.glob("*") if archive_of(path) == path):
        try:
            for file, _, _ in _in_archive(archive, PurePosixPath(name)):
                if name in (parts := PurePosixPath(file).parts[:-1]) and parts[0] != "__MACOSX":
                    return archive.joinpath(*parts[: parts.index(name) + 1])
        except (OSError, EOFError, zlib.error, tarfile.TarError, zipfile.BadZipFile) as error:
            raise InputError(f"cannot read {archive}: {error}") from None
    return None


def _in_archive(path: Path, inner: PurePosixPath) -> Entries:
    return _in_zip(path) if path.suffix.lower() == ".zip" else _in_tar(path, inner)


def _in_folder(root: Path) -> Entries:
    for folder, subfolders, names in os.walk(root, followlinks=True):
        here = Path(folder)
        above = {p.resolve() for p in (here, *here.parents)}
        subfolders[:] = [s for s in subfolders if s[0] != "." and (here / s).resolve() not in above]
        for path in (here / name for name in names if (here / name).is_file()):
            yield path.relative_to(root).as_posix(), path.stat().st_size, path.read_bytes


def _in_zip(path: Path) -> Entries:
    archive = zipfile.ZipFile(path)
    for entry in archive.infolist():
        if entry.flag_bits & 1:
            raise InputError(f"{path.name} has a password: unpack it first")
        if not entry.is_dir():
            yield entry.filename.replace("\\", "/"), entry.file_size, partial(archive.read, entry)


def _in_tar(path: Path, inner: PurePosixPath) -> Entries:
    """A packed tar can only be read in order, so its images go to one nameless scratch file."""
    spool = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (it lives as long as its readers)

    def read(size: int, offset: int) -> bytes:
        return os.pread(spool.fileno(), size, offset)

    with tarfile.open(path) as archive:
        for entry in archive:
            if entry.isfile():
                # The caller checks the size before anything is read.
                yield entry.name, entry.size, partial(read, entry.size, spool.tell())
                wanted = PurePosixPath(entry.name).is_relative_to(inner)
                if wanted and _is_image(entry.name) and (file := archive.extractfile(entry)):
                    spool.write(file.read())


def _is_image(name: str) -> bool:
    return name.lower().endswith(_IMAGES)


def _contents(path: Path) -> tuple[dict[PurePosixPath, Callable[[], bytes]], list[str]]:
    """The image files, by their paths from the first folder that has two things, and the rest."""
    archive = None if path.is_dir() else archive_of(path)
    inner = PurePosixPath(path.relative_to(archive or path).as_posix())
    entries = _in_archive(archive, inner) if archive else _in_folder(path)
    images, others, unpacked = {}, [], 0
    for count, (name, size, read) in enumerate(entries, 1):
        file = PurePosixPath(os.fsencode(name).decode(errors="replace"))
        check_count(path.name, count, MOST_IMAGES, "files or more")
        check_count(f"{path.name}/{file}", size * _is_image(name), LARGEST_IMAGE_BYTES, "bytes")
        if archive:
            check_unpacking(archive.name, archive.stat().st_size, unpacked := unpacked + size)
        if file.is_absolute() or ".." in file.parts:
            raise InputError(f"{path.name} holds a path that leads outside it: {file}")
        hidden = any(part[0] == "." or part.lower() in _SYSTEM_FILES for part in file.parts)
        if file.is_relative_to(inner) and not hidden:
            if _is_image(name):
                images[file.relative_to(inner)] = read
            else:
                others.append(str(file.relative_to(inner)))
    if not images:
        raise InputError(f"{path} holds no images ({', '.join(_IMAGES)})")
    top = os.path.commonpath([file.parent for file in images]) if archive else ""
    return {file.relative_to(top): images[file] for file in sorted(images)}, sorted(others)


def _labels(name: str, files: Sequence[PurePosixPath], needed: bool) -> pa.Array | None:
    """Each file's label: its first folder in which the paths differ, or null without one."""
    top = os.path.commonpath([file.parent for file in files])
    folders = [file.relative_to(top).parts[:-1] for file in files]
    inner = {parts[:2] for parts in folders if len(parts) > 1}
    if needed and all(len(p) > 1 for p in folders) and len({b for _, b in inner}) < len(inner):
        outer, classes = (sorted({pair[level] for pair in inner}) for level in (0, 1))
        raise InputError(
            f"{name}: the classes may be {listed(outer)} or {listed(classes)}: "
            "name the folder that holds the class folders, such as "
            f"{PurePosixPath(name, top, outer[0])}"
        )
    labels = [
        parts[0] if parts and parts[0].lower() not in _NO_CLASS else None for parts in folders
    ]
    return pa.array(labels, pa.string()) if any(labels) else None


def commonest_classes(path: Path, count: int) -> list[str]:
    """The names of the `count` class folders with the most images. Ties go by name."""
    sizes = collections.Counter(file.parent.name for file in _contents(path)[0])
    return [name for name, _ in sizes.most_common(count)]


def read_image_folder(
    path: Path, request: Request, classes: Collection[str] = ()
) -> Iterator[Domain]:
    """The images as domains, in batches. With `classes`, only those folders' images."""
    name = path.resolve().name
    images, others = _contents(path)
    files = [file for file in images if not classes or file.parent.name in classes]
    if lacking := sorted({*classes} - {file.parent.name for file in files}):
        raise InputError(f"{path} has no images of {listed(lacking)}: download it again")
    labels = _labels(name, files, request.needs_labels)
    notes = (f"{name}: left out as no images: {listed(others)}",) * bool(others)
    size = request.batch or len(files)
    for start in range(0, len(files), size):
        chosen = files[start : start + size]
        part = Files(tuple(map(str, chosen)), tuple(images[file] for file in chosen))
        known = labels and labels[start : start + size]
        yield Domain(name, part.hashes(), known, pa.array(part.paths), notes=notes, files=part)
