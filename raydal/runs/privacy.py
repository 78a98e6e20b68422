"""Who may read a command's inputs, and so who may read what it makes of them."""

import contextlib
import os
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self


class _Barrier(NamedTuple):
    """A file or folder that shuts out other users."""

    group: int | None
    """The group that it still lets in."""
    around: Path | None
    """The folder, if the input only lies in it. That protects an output inside it too."""


@dataclass(frozen=True)
class Privacy:
    """The permissions of some inputs, as they were when the inputs were read."""

    barriers: frozenset[_Barrier] = frozenset()

    @classmethod
    def of(cls, inputs: Iterable[Path]) -> Self:
        return cls(frozenset(barrier for path in inputs for barrier in _barriers(path.resolve())))

    def __or__(self, other: "Privacy") -> "Privacy":
        return Privacy(self.barriers | other.barriers)

    def allowed(self, output: Path, group: int) -> int:
        """The permission bits that an `output` of this `group` may have."""
        parents = output.resolve().parents
        groups = {barrier.group for barrier in self.barriers if barrier.around not in parents}
        if not groups:
            return 0o7777
        return 0o7770 if groups == {group} else 0o7700

    def restrict(self, output: Path) -> None:
        """Take from an existing `output` the permissions that the inputs do not give."""
        status = output.stat()
        mode = stat.S_IMODE(status.st_mode)
        if mode & ~(allowed := self.allowed(output, status.st_gid)):
            output.chmod(mode & allowed)


def _barriers(path: Path) -> Iterator[_Barrier]:
    for each in (path, *path.parents):
        # To read a file takes the right to read it, and the right to pass its folders.
        right, around = (os.R_OK, None) if each == path else (os.X_OK, each)
        with contextlib.suppress(OSError):
            if not (status := each.stat()).st_mode & right:
                yield _Barrier(status.st_gid if status.st_mode & right << 3 else None, around)
