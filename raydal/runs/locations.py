"""Where a run or an output lies: at a local path, or in an object store."""

import contextlib
import os
import re
import shutil
import urllib.parse
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any, Self

from raydal.errors import InputError, StorageError

SUBMITTED = "RAY_JOB_CONFIG_JSON_ENV_VAR"
"""The variable that Ray sets for a submitted job."""
_SCHEMES = ("s3", "gs", "gcs", "abfs", "abfss")


@dataclass(frozen=True)
class Remote:
    """An object, or the objects under a prefix, with those methods of a `Path` that runs use."""

    store: Any = field(compare=False, repr=False)
    """One of pyarrow's file systems."""
    key: PurePosixPath
    root: str
    """What comes before the key in its address. It holds no password."""
    query: str = ""

    @classmethod
    def at(cls, address: str) -> Self:
        import pyarrow.fs

        parts = urllib.parse.urlsplit(address, allow_fragments=False)
        if parts.scheme.lower() not in _SCHEMES:
            known = ", ".join(f"{each}://" for each in _SCHEMES)
            raise InputError(f"raydal knows no store {parts.scheme}://: use a path, or {known}")
        if parts.password:
            raise InputError(
                "an address would show its password in the output: use the environment"
            )
        parts = parts._replace(path=re.sub("/+", "/", parts.path))
        try:
            quoted = parts._replace(path=urllib.parse.quote(parts.path))
            store, key = pyarrow.fs.FileSystem.from_uri(quoted.geturl())
        except (OSError, ValueError, NotImplementedError) as error:
            raise InputError(f"cannot use {address}: {error}") from None
        key, whole = PurePosixPath(key), f"{parts.scheme}://{parts.netloc}{parts.path}".rstrip("/")
        # An S3 key begins with its bucket, and an Azure one with a container that stands elsewhere.
        return cls(store, key, whole.removesuffix(str(key)), parts.query)

    def __str__(self) -> str:
        return f"{self.root}{self.key}" + (f"?{self.query}" if self.query else "")

    def __truediv__(self, name: str) -> Self:
        return replace(self, key=self.key / name)

    @property
    def parent(self) -> Self:
        return replace(self, key=self.key.parent)

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def stem(self) -> str:
        return self.key.stem

    @property
    def suffix(self) -> str:
        return self.key.suffix

    def resolve(self) -> Self:
        return self

    @contextlib.contextmanager
    def _asking(self) -> Iterator[Any]:
        """An outage must not pass for a missing file."""
        try:
            yield self.store
        except FileNotFoundError:
            raise
        except OSError as error:
            raise StorageError(
                f"cannot use {self}: {error}. The same command goes on where this one stopped"
            ) from error

    def _kind(self) -> str:
        with self._asking() as store:
            return str(store.get_file_info(str(self.key)).type.name)

    def exists(self) -> bool:
        return self._kind() != "NotFound"

    def is_file(self) -> bool:
        return self._kind() == "File"

    def is_dir(self) -> bool:
        return self._kind() == "Directory"

    def _listed(self, recursive: bool) -> list[Self]:
        from pyarrow.fs import FileSelector

        with self._asking() as store:
            found = store.get_file_info(FileSelector(str(self.key), True, recursive))
        return [replace(self, key=PurePosixPath(each.path)) for each in found]

    def iterdir(self) -> list[Self]:
        return self._listed(recursive=False)

    def glob(self, pattern: str) -> list[Self]:
        depth = len((self.key / pattern).parts)
        below = self._listed(recursive="/" in pattern)
        return [each for each in below if len(each.key.parts) == depth and each.key.match(pattern)]

    def read_bytes(self) -> bytes:
        with self._asking() as store, store.open_input_stream(str(self.key), None) as stream:
            return bytes(stream.read())

    def upload(self, path: Path) -> None:
        """Replace the object by a local file. A store shows it once its stream is closed.

        Ctrl-C would close it halfway, and does not reach another thread.
        """
        with ThreadPoolExecutor(1) as thread:
            thread.submit(self._copy, path).result()

    def _copy(self, path: Path) -> None:
        with (
            path.open("rb") as file,
            self._asking() as store,
            store.open_output_stream(str(self.key), None) as stream,
        ):
            shutil.copyfileobj(file, stream)

    def rename(self, other: Any) -> None:
        with self._asking() as store:
            store.move(str(self.key), str(other.key))

    def unlink(self, missing_ok: bool = True) -> None:
        if self.is_file():
            with self._asking() as store:
                store.delete_file(str(self.key))


Location = Path | Remote
Named = str | os.PathLike[str] | Remote


def to_write(given: Named) -> Location:
    """The location. A submitted job's working folder is temporary, so its paths start at home."""
    if isinstance(given, Remote):
        return given
    # `Path` has already made one slash of the two in s3://bucket.
    if address := re.fullmatch(r"([A-Za-z][\w+.-]+):/+(.*)", os.fspath(given)):
        return Remote.at("{}://{}".format(*address.groups()))
    path = Path(given).expanduser()
    return Path.home() / path if SUBMITTED in os.environ else path


def to_read(given: Named) -> Location:
    """The path if it is there, or else where an earlier job would have written it."""
    if not isinstance(given, Remote) and (path := Path(given).expanduser()).exists():
        return path
    return to_write(given)


def portable(name: str) -> str:
    """A name as a run stores it. A path is relative to the working folder, or only its last part.

    An absolute path would tell a user's name, and would not exist on another machine.
    """
    if not (path := Path(name).expanduser()).exists():
        return name
    path, here = Path(os.path.normpath(path.absolute())), Path.cwd()
    return path.relative_to(here).as_posix() if here in path.parents else path.name
