"""The files that one command has read."""

import shutil
import tempfile
import weakref
from pathlib import Path


class Inputs:
    def __init__(self) -> None:
        self.paths: list[Path] = []
        """What a command writes must be as private as these are, and must not replace them."""

    def scratch(self) -> Path:
        """A private folder for unpacked copies, which lasts as long as this object."""
        folder = tempfile.mkdtemp(prefix="raydal-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)
