"""Fetch the files of a named data set."""

import hashlib
import http.client
import os
import urllib.request
from collections.abc import Mapping
from pathlib import Path

from raydal.errors import InputError

_TIMEOUT_SECONDS = 30


def download(site: str, checksums: Mapping[str, str], folder: Path) -> None:
    """Put each named file of `site` into `folder`. A file appears whole and checked, or not."""
    waiting = list(checksums)
    for name, checksum in checksums.items():
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with urllib.request.urlopen(site + name, timeout=_TIMEOUT_SECONDS) as response:
                content = response.read()
            if hashlib.md5(content, usedforsecurity=False).hexdigest() != checksum:
                raise OSError("its checksum is wrong")
            partial = folder / f".{name}.{os.getpid()}"
            partial.write_bytes(content)
            partial.replace(folder / name)
        except (OSError, http.client.HTTPException) as error:
            raise InputError(
                f"could not download {name} ({getattr(error, 'reason', error)}): "
                f"fetch {', '.join(waiting)} from {site} into {folder}"
            ) from None
        waiting.remove(name)
