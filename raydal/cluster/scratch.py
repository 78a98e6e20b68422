"""The temporary folder of a private Ray, which goes with its driver, even if that is killed."""

import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import filelock

_LONGEST_TEMP_PATH = 20
"""Ray's socket paths add 80 characters or so, and a socket's path has at most 107."""
_LOCK, _MARK = "lock", "raydal"


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A new folder for this user alone. Those that killed drivers left beside it are removed."""
    temp = tempfile.gettempdir()
    parent = temp if len(os.fsencode(temp)) <= _LONGEST_TEMP_PATH and " " not in temp else "/tmp"
    for mark in Path(parent).glob(f"rd????????/{_MARK}"):
        _remove_if_abandoned(mark.parent)
    with (
        tempfile.TemporaryDirectory(prefix="rd", dir=parent, ignore_cleanup_errors=True) as name,
        filelock.FileLock(Path(name, _LOCK)),
        _watchdog(name),
    ):
        Path(name, _MARK).touch()
        yield Path(name)


def _remove_if_abandoned(folder: Path) -> None:
    """A folder is marked once it is locked, and the system frees a killed driver's lock."""
    with contextlib.suppress(OSError):
        if folder.lstat().st_uid == os.getuid() and (folder / _LOCK).is_file():
            with filelock.FileLock(folder / _LOCK, blocking=False):
                shutil.rmtree(folder)


@contextlib.contextmanager
def _watchdog(folder: str) -> Iterator[None]:
    script = Path(__file__).with_name("watchdog.py")
    command = [sys.executable, "-P", str(script), str(os.getpid()), folder]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        command, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True
    ) as process:
        try:
            yield
        finally:
            process.kill()
