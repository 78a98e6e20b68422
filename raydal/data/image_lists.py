"""Read a list of image files, in which the field exchanges its splits of Office or DomainNet.

Each line of such a .txt file has a path, a space and a class number. The path may hold spaces. A
line without a number, or with -1, is an image without a label.
"""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from raydal.data.delimited import TextFile
from raydal.data.folders import IMAGE_SUFFIXES
from raydal.data.image_folders import image_rows
from raydal.data.limits import FILES_FOR_PRIVACY, LARGEST_IMAGE_BYTES, MOST_FILES, check_count
from raydal.data.roles import Request
from raydal.data.rows import Files, Rows
from raydal.errors import InputError

_LINE = re.compile(
    rf"(?i)(.+\.(?:{'|'.join(s[1:] for s in IMAGE_SUFFIXES)}))(?:\s+(?:(\d{{1,9}})|-1))?"
)
_FOLDERS_UP = 3
"""Lists often lie in a folder of their own, such as `image_list/`, beside the images' folders."""


def _lines(file: TextFile) -> Iterator[tuple[int, str]]:
    return ((n, text) for n, line in enumerate(file.lines(), 1) if (text := line.strip()))


def is_image_list(file: TextFile) -> bool:
    """Whether a .txt file starts with an image's path, and not with the cells of a table."""
    if ".txt" not in map(str.lower, file.path.suffixes[-2:]):
        return False
    first = _LINE.fullmatch(next(_lines(file), (0, ""))[1])
    return bool(first and not re.search(r"[,;\t]", first[1]))


def read_image_list(file: TextFile, request: Request) -> Iterator[Rows]:
    """Yield the listed images, undecoded. Their paths start at the list's folder, or above it."""
    name, paths, numbers = file.path.name, list[str](), list[int | None]()
    for number, line in _lines(file):
        if not (found := _LINE.fullmatch(line)):
            raise InputError(
                f"{name}, line {number}: each line must be an image's path, and then its class as "
                "a number"
            )
        paths.append(found[1].replace("\\", "/"))
        numbers.append(None if found[2] is None else int(found[2]))
        check_count(name, len(paths), MOST_FILES, "images or more")
    ((commonest, times),) = Counter(paths).most_common(1)
    if times > 1:
        raise InputError(f"{name} lists {commonest} {times} times: list each image once")
    images = _located(file.path, paths)
    request.inputs.paths += images[:FILES_FOR_PRIVACY]
    files = Files(paths=tuple(paths), readers=tuple(image.read_bytes for image in images))
    labels = pa.array(numbers, pa.int64())
    yield from image_rows(name, files, labels if labels.null_count < len(paths) else None, request)


def _located(listing: Path, paths: list[str]) -> list[Path]:
    folders = listing.absolute().parents[:_FOLDERS_UP]
    root = max(folders, key=lambda folder: sum((folder / path).is_file() for path in paths[:20]))
    for path in paths:
        if not (root / path).is_file():
            raise InputError(
                f"{listing.name} lists {path}, which is not in {root}: put the list in the folder "
                "at which its paths start"
            )
        check_count(path, (root / path).stat().st_size, LARGEST_IMAGE_BYTES, "bytes")
    return [root / path for path in paths]
