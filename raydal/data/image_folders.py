"""Read a folder or an archive of image files, whose subfolders are the classes."""

import collections
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath

import numpy as np
import pyarrow as pa

from raydal.data.folders import ARCHIVE_DAMAGE, IMAGE_SUFFIXES, Listing, entries, is_image, listing
from raydal.data.limits import LARGEST_IMAGE_BYTES, check_count
from raydal.data.pixels import deep_windows
from raydal.data.roles import Request, archive_of
from raydal.data.rows import Files, Rows
from raydal.errors import InputError, listed

_NO_CLASS = ("unlabelled", "unlabeled")
_SAMPLE_IMAGES = 200


def find_image_folder(root: Path, name: str) -> Path | None:
    """Find the folder called `name` up to three levels under `root`, or in an archive there."""
    folders = (path for depth in range(3) for path in sorted(root.glob("*/" * depth + name)))
    if found := next((path for path in folders if path.is_dir()), None):
        return found
    for archive in sorted(path for path in root.glob("*") if archive_of(path) == path):
        try:
            for file, _ in entries(archive, PurePosixPath(name)):
                if name in (parts := PurePosixPath(file).parts[:-1]) and parts[0] != "__MACOSX":
                    return archive.joinpath(*parts[: parts.index(name) + 1])
        except ARCHIVE_DAMAGE as error:
            raise InputError(f"cannot read {archive}: {error}") from None
    return None


def images_among(path: Path, files: Listing) -> Listing:
    """Keep the image files. In an archive, strip the folders that all their paths start with."""
    images = [file for file in files if is_image(file)]
    if not images:
        raise InputError(f"{path} holds no table, and no images ({', '.join(IMAGE_SUFFIXES)})")
    for file in images:
        check_count(f"{path.name}/{file}", files[file].size, LARGEST_IMAGE_BYTES, "bytes")
    top = "" if path.is_dir() else os.path.commonpath([file.parent for file in images])
    return {file.relative_to(top): files[file] for file in images}


def _labels(name: str, files: Sequence[PurePosixPath], needed: bool) -> pa.Array | None:
    """Label each file by the first folder in which the paths differ, or null if it has none."""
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
    """Return the names of the `count` class folders with the most images. Ties go by name."""
    sizes = collections.Counter(file.parent.name for file in images_among(path, listing(path)))
    return [name for name, _ in sizes.most_common(count)]


def read_image_folder(
    path: Path, found: Listing, request: Request, classes: Collection[str] = ()
) -> Iterator[Rows]:
    """Yield the images `found` at `path`, undecoded. With `classes`, read only those folders."""
    name = path.resolve().name
    images, others = images_among(path, found), sum(not is_image(file) for file in found)
    files = [file for file in images if not classes or file.parent.name in classes]
    if lacking := sorted({*classes} - {file.parent.name for file in files}):
        raise InputError(f"{path} has no images of {listed(lacking)}: download it again")
    labels = _labels(name, files, request.needs_labels)
    notes = (f"{name}: files that are no images are left out: {others:,}",) if others else ()
    readers = tuple(images[file].read for file in files)
    all_files = Files(paths=tuple(map(str, files)), readers=readers)
    yield from image_rows(name, all_files, labels, request, notes)


def image_rows(
    name: str, files: Files, labels: pa.Array | None, request: Request, notes: tuple[str, ...] = ()
) -> Iterator[Rows]:
    """Yield image files as rows, in the batches that the `request` asks for."""
    rows = np.arange(len(files.paths))
    sample = files.take(rows[:: 1 + len(rows) // _SAMPLE_IMAGES])
    windows, size = request.windows or deep_windows(name, sample), request.batch or len(rows)
    for start in range(0, len(rows), size):
        part = files.take(rows[start : start + size])
        yield Rows(
            name=name,
            x=part.hashes(),
            labels=labels and labels[start : start + size],
            ids=pa.array(part.paths),
            notes=notes,
            files=part,
            windows=windows,
        )
