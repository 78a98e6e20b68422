"""Embeddings, kept between jobs under the hashes of the model and of each image or text."""

import contextlib
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

_WAIT_SECONDS = 60


class FeatureCache:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.trouble: str | None = None
        """Why the cache could not be used. A job goes on without it."""

    @contextlib.contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.parent.chmod(0o700)  # Embeddings tell much of the texts and images.
            connection = sqlite3.connect(self._path, timeout=_WAIT_SECONDS)
        except (OSError, sqlite3.Error) as error:
            connection, self.trouble = sqlite3.connect(":memory:"), str(error)
        try:
            with contextlib.closing(connection), connection:
                yield connection
        except sqlite3.Error as error:
            self.trouble = str(error)

    def get(self, keys: Sequence[bytes]) -> dict[bytes, NDArray[np.float32]]:
        found = {}
        with self._opened() as cache:
            cache.execute("CREATE TABLE IF NOT EXISTS features (image BLOB PRIMARY KEY, x BLOB)")
            for key in keys:
                for (x,) in cache.execute("SELECT x FROM features WHERE image = ?", [key]):
                    found[key] = np.frombuffer(x, "<f4")
        return found

    def put(self, features: Mapping[bytes, NDArray[np.float32]]) -> None:
        rows = [(key, x.astype("<f4").tobytes()) for key, x in features.items()]
        with self._opened() as cache:
            cache.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", rows)
