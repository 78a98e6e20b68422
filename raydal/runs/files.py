"""Write files so that a crash, a full disk or a second driver spoils none, and no work is lost.

There is one rule for writing over a file: raydal wrote it, and it has not changed since. A file is
known by its SHA-256. A run's `job.json` holds those of its files. Any other output has a receipt
beside it, a hidden file such as `.predictions.csv.sha256`.
"""

import contextlib
import errno
import functools
import hashlib
import os
import re
import stat
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import filelock

from raydal.errors import InputError, StorageError
from raydal.runs.locations import Location, Remote
from raydal.runs.privacy import Privacy

_LOCK = ".lock"
_PARTIAL = re.compile(r"\..+\.\d+\.partial")
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
"""How Lustre without its option `flock`, and NFS without its lock service, refuse a lock."""
_LONGEST_LOG = 5 << 20


@functools.cache
def _staging() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="raydal-")


def _partial(path: Location) -> Path:
    """The local file in which the content for a `path` is gathered."""
    if isinstance(path, Remote):
        return Path(_staging().name, sha256(str(path).encode()))
    return path.with_name(f".{path.name}.{os.getpid()}.partial")


def _put_in_place(path: Location) -> None:
    if isinstance(path, Remote):
        path.upload(_partial(path))
    else:
        _partial(path).replace(path)


def is_scratch(path: Location) -> bool:
    """Whether a file is only left over from writing."""
    return path.name == _LOCK or bool(_PARTIAL.fullmatch(path.name))


@contextlib.contextmanager
def writing(path: Location) -> Iterator[None]:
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
def _partial_file(path: Location, privacy: Privacy | None) -> Iterator[BinaryIO]:
    """A temporary file with the permissions of the one it will replace, as far as `privacy` allows.

    Without a `privacy`, as within a run, a new file is as private as its folder.
    """
    if isinstance(path, Remote):
        with writing(_partial(path)), _partial(path).open("wb") as file:
            yield file
        return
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


def _discard(path: Location) -> None:
    with contextlib.suppress(OSError):
        path.unlink()


@contextlib.contextmanager
def whole_file(path: Location, privacy: Privacy | None = None) -> Iterator[BinaryIO]:
    """A file of which a reader finds all or none, whenever the writer is stopped."""
    try:
        with _partial_file(path, privacy) as file:
            yield file
        with writing(path):
            _put_in_place(path)
    finally:
        _discard(_partial(path))


def write_whole(path: Location, content: bytes, privacy: Privacy | None = None) -> None:
    with whole_file(path, privacy) as file:
        file.write(content)


def write_together(files: Mapping[Location, bytes | None], marker: Location) -> None:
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
                    _put_in_place(path)
    finally:
        for path in files:
            _discard(_partial(path))


def restrict(paths: Iterable[Location], privacy: Privacy) -> None:
    """Who may read an object is for its store to say."""
    for path in (each for each in paths if isinstance(each, Path)):
        with writing(path):
            privacy.restrict(path)


@contextlib.contextmanager
def locked(folder: Location) -> Iterator[None]:
    """The folder, for this driver alone. The system frees the lock of one that is killed.

    Where there are no such locks there is none, since any other kind would outlast a killed driver
    and keep its job from resuming.
    """
    if isinstance(folder, Remote):
        yield
        return
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    lock = filelock.FileLock(folder / _LOCK, fallback_to_soft=False)
    try:
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                message = "is in use by another raydal: wait for it, or choose another folder"
                raise InputError(f"{folder} {message}") from None
            except OSError as error:
                if error.errno not in _NO_LOCKS:
                    raise
        for path in folder.rglob(".*.partial") if lock.is_locked else ():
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

    def __init__(self, folder: Location) -> None:
        self._folder = folder

    def read(self, name: str) -> bytes | None:
        try:
            return (self._folder / name).read_bytes()
        except OSError:
            return None

    def write(self, name: str, content: bytes) -> None:
        write_whole(self._folder / name, content)

    def append(self, name: str, content: bytes) -> None:
        """Add to a log, of which only the end is kept."""
        self.write(name, ((self.read(name) or b"") + content)[-_LONGEST_LOG:])

    def remove(self, name: str) -> None:
        _discard(self._folder / name)


def sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def file_hash(path: Location) -> str | None:
    """The SHA-256 of a file, or None if there is no file to read."""
    if path.is_file():
        if isinstance(path, Remote):
            return sha256(path.read_bytes())
        with contextlib.suppress(OSError), path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return None


def is_replaceable(path: Location, written: Collection[str]) -> bool:
    """Whether no work is lost: a file is absent or empty, or has one of the `written` hashes."""
    return not path.exists() or file_hash(path) in (*written, sha256(b""))


def check_replaceable(path: Location, written: Collection[str]) -> None:
    if not is_replaceable(path, written):
        cause = "has changed since raydal wrote it" if written else "exists, and may hold your work"
        raise InputError(f"{path} {cause}: move or delete it, or write elsewhere")


def check_output(path: Location) -> list[str]:
    """Refuse a path outside a run that `output_file` would refuse. Returns its receipt's hashes."""
    written = []
    with contextlib.suppress(OSError, UnicodeError):
        written = _receipt(path.resolve()).read_bytes().decode().split()
    check_replaceable(path, written)
    return written


@contextlib.contextmanager
def output_file(path: Location, privacy: Privacy, *, receipt: bool = True) -> Iterator[BinaryIO]:
    """A whole file outside a run. Without a `receipt`, no later command will replace it."""
    check_output(path)
    real = path.resolve() if isinstance(path, Path) and path.is_symlink() else path
    with whole_file(real, privacy) as file:
        yield file
        check_output(path)  # Writing may have taken long.
        if receipt:
            file.flush()
            # Both hashes are raydal's, whether or not the new file then takes the old one's place.
            hashes = file_hash(Path(file.name)), file_hash(path)
            write_whole(_receipt(real), "\n".join(filter(None, hashes)).encode(), privacy)


def _receipt(path: Location) -> Location:
    return path.parent / f".{path.name}.sha256"
