"""Write files so that a crash, a full disk or a second driver spoils none."""

import contextlib
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import filelock

from raydal.errors import InputError, StorageError
from raydal.runs.privacy import Privacy

_LOCK = ".lock"
_PARTIAL = re.compile(r"\..+\.\d+\.partial")


def _partial(path: Path) -> Path:
    return path.with_name(f".{path.name}.{os.getpid()}.partial")


def is_scratch(path: Path) -> bool:
    """Whether it is only left over from writing."""
    return path.name == _LOCK or bool(_PARTIAL.fullmatch(path.name))


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Report a full disk or the like as a failure to write this `path`."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"cannot write {path}: {error.strerror}") from error


def _make_folders(folder: Path, privacy: Privacy) -> None:
    if not folder.is_dir():
        _make_folders(folder.parent, privacy)
        folder.mkdir(exist_ok=True)
        privacy.restrict(folder)


@contextlib.contextmanager
def _partial_file(path: Path, privacy: Privacy | None) -> Iterator[BinaryIO]:
    """It has the permissions of the file that it will replace, as far as `privacy` allows.

    Without a `privacy`, as within a run, a new file is as private as its folder.
    """
    with writing(path):
        if privacy is None:
            nearest = next(each for each in path.absolute().parents if each.exists())
            privacy = Privacy() if path.exists() else Privacy.of([nearest])
        _make_folders(path.parent, privacy)
        with _partial(path).open("wb") as file:
            if path.exists():
                _copy_permissions(path, _partial(path))
            privacy.restrict(_partial(path))
            yield file
            file.flush()
            os.fsync(file.fileno())


def _copy_permissions(old: Path, new: Path) -> None:
    status = old.stat()
    mode = stat.S_IMODE(status.st_mode)
    try:
        if new.stat().st_gid != status.st_gid:
            os.chown(new, -1, status.st_gid)
    except PermissionError:
        mode &= ~stat.S_IRWXG
    new.chmod(mode)


def _discard(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


@contextlib.contextmanager
def whole_file(path: Path, privacy: Privacy | None = None) -> Iterator[BinaryIO]:
    """A file of which a reader finds all or none, whenever the writer is stopped."""
    try:
        with _partial_file(path, privacy) as file:
            yield file
        with writing(path):
            _partial(path).replace(path)
    finally:
        _discard(_partial(path))


def write_whole(path: Path, content: bytes, privacy: Privacy | None = None) -> None:
    with whole_file(path, privacy) as file:
        file.write(content)


def write_together(files: Mapping[Path, bytes | None], marker: Path) -> None:
    """Replace the files, or remove those that are None, once all have found room on the disk.

    If the `marker` is among them, it is gone while the others change, so it never stands beside
    another result's files.
    """
    changes = [(path, content) for path, content in files.items() if path != marker]
    if marker in files:
        changes = [(marker, None), *changes, (marker, files[marker])]
    try:
        for path, content in files.items():
            if content is not None:
                with _partial_file(path, None) as file:
                    file.write(content)
        for path, content in changes:
            with writing(path):
                if content is None:
                    path.unlink(missing_ok=True)
                else:
                    _partial(path).replace(path)
    finally:
        for path in files:
            _discard(_partial(path))


def restrict(paths: Iterable[Path], privacy: Privacy) -> None:
    for path in paths:
        with writing(path):
            privacy.restrict(path)


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The folder, for this driver alone. The system frees the lock of one that is killed."""
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    lock = filelock.FileLock(folder / _LOCK)
    try:
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                message = "is in use by another raydal: wait for it, or choose another folder"
                raise InputError(f"{folder} {message}") from None
        for path in folder.rglob(".*.partial"):
            if is_scratch(path):
                _discard(path)
        yield
    finally:
        with contextlib.suppress(OSError):
            # A job that wrote nothing leaves nothing.
            if lock.is_locked and all(map(is_scratch, folder.iterdir())):
                (folder / _LOCK).unlink()
                for path in made:
                    path.rmdir()
        lock.release()


class FileStore:
    """Named files in a folder. A trial of a sweep reaches the driver's through a proxy."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def read(self, name: str) -> bytes | None:
        try:
            return (self._folder / name).read_bytes()
        except OSError:
            return None

    def write(self, name: str, content: bytes) -> None:
        write_whole(self._folder / name, content)

    def remove(self, name: str) -> None:
        _discard(self._folder / name)
