"""The one rule for writing over a file: raydal wrote it, and it has not changed since.

A file is known by its SHA-256. A run's `job.json` holds those of its files. Any other output has
a receipt beside it, a hidden file such as `.predictions.csv.sha256`.
"""

import contextlib
import hashlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import BinaryIO

from raydal.errors import InputError
from raydal.runs.files import whole_file, write_whole
from raydal.runs.privacy import Privacy


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def file_hash(path: Path) -> str | None:
    """None if there is no file to read."""
    if path.is_file():
        with contextlib.suppress(OSError), path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def is_replaceable(path: Path, written: Collection[str]) -> bool:
    """Whether nothing would be lost: it is absent or empty, or has one of the `written` hashes."""
    return not path.exists() or file_hash(path) in (*written, sha256(b""))


def check_replaceable(path: Path, written: Collection[str]) -> None:
    if not is_replaceable(path, written):
        cause = "has changed since raydal wrote it" if written else "exists, and may hold your work"
        raise InputError(f"{path} {cause}: move or delete it, or write elsewhere")


def check_output(path: Path) -> list[str]:
    """Refuse a path outside a run that `output_file` would refuse. Returns its receipt's hashes."""
    written = []
    with contextlib.suppress(OSError, UnicodeError):
        written = _receipt(path.resolve()).read_text().split()
    check_replaceable(path, written)
    return written


@contextlib.contextmanager
def output_file(path: Path, privacy: Privacy, *, receipt: bool = True) -> Iterator[BinaryIO]:
    """A whole file outside a run. Without a `receipt`, no later command will replace it."""
    check_output(path)
    real = path.resolve() if path.is_symlink() else path
    with whole_file(real, privacy) as file:
        yield file
        check_output(path)  # Writing may have taken long.
        if receipt:
            file.flush()
            # Both hashes are raydal's, whether or not the new file then takes the old one's place.
            hashes = file_hash(Path(file.name)), file_hash(path)
            write_whole(_receipt(real), "\n".join(filter(None, hashes)).encode(), privacy)


def _receipt(path: Path) -> Path:
    return path.with_name(f".{path.name}.sha256")
