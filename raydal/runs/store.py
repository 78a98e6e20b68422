"""Units' results and checkpoints, kept under a hash of all that they depend on."""

import contextlib
import functools
import hashlib
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FunctionType, MethodType
from typing import Any

import numpy as np
import pydantic
import safetensors.numpy

from raydal.arrays import Arrays, from_text
from raydal.data.rows import Rows
from raydal.machine import library_versions
from raydal.runs.files import FileStore
from raydal.units import is_ours, torch_type

_CHECKSUM = "checksum"


@functools.cache
def code_version() -> str:
    """A hash of the package's source and of its libraries' versions, so that no result is stale."""
    digest = hashlib.sha256(repr(library_versions()).encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


class Store:
    """Arrays under keys. A damaged file counts as a missing one, and is counted."""

    def __init__(self, files: FileStore) -> None:
        self._files = files
        self.damaged = 0
        self._digests: dict[int, bytes] = {}

    def key(self, *parts: object) -> str:
        """A hash of the `parts` and of raydal's code."""
        digest = hashlib.sha256(code_version().encode())
        for piece in self._pieces(parts):
            digest.update(len(piece).to_bytes(8) + piece)
        return digest.hexdigest()[:32]

    def _pieces(self, value: Any) -> Iterator[bytes]:
        yield type(value).__name__.encode()
        if isinstance(value, (np.ndarray, torch_type("Tensor"))):
            yield self._array_digest(value)
        elif isinstance(value, torch_type("Generator")):
            yield value.get_state().numpy().tobytes()
        elif isinstance(value, functools.partial):
            yield from self._pieces((value.func, value.args, value.keywords))
        elif isinstance(value, MethodType):
            yield from self._pieces((value.__func__, value.__self__))
        elif isinstance(value, FunctionType | type) and "<" not in value.__qualname__:
            yield f"{value.__module__}.{value.__qualname__}".encode()
        elif isinstance(value, Rows):
            yield from self._pieces((value.digest(labels=True), value.names, value.kinds))
        elif isinstance(value, pydantic.BaseModel):
            yield value.model_dump_json().encode()
        elif isinstance(value, Mapping):
            yield from self._pieces(sorted(value.items()))
        elif isinstance(value, tuple | list):
            yield str(len(value)).encode()
            for item in value:
                yield from self._pieces(item)
        elif isinstance(value, str | int | float | None):
            yield repr(value).encode()
        elif is_ours(type(value)):
            yield from self._pieces((type(value), vars(value)))
        else:
            raise TypeError(f"a stored unit cannot take a {type(value).__name__}")

    def _array_digest(self, value: Any) -> bytes:
        """The hash of an array or a tensor, computed once however many units share it."""
        if id(value) not in self._digests:
            array = np.asarray(value if isinstance(value, np.ndarray) else value.numpy(), order="C")
            digest = hashlib.sha256(f"{array.dtype}{array.shape}".encode())
            digest.update(array.ravel().data)
            self._digests[id(value)] = digest.digest()
            weakref.finalize(value, self._digests.pop, id(value))
        return self._digests[id(value)]

    def get(self, key: str) -> Arrays | None:
        """The arrays, unless they are missing or damaged."""
        if (content := self._files.read(f"{key}.safetensors")) is None:
            return None
        with contextlib.suppress(safetensors.SafetensorError, KeyError):
            arrays = safetensors.numpy.load(content)
            if arrays.pop(_CHECKSUM).tobytes() == self.key(arrays).encode():
                return arrays
        self.damaged += 1
        return None

    def put(self, key: str, arrays: Arrays) -> None:
        content = safetensors.numpy.save(arrays | {_CHECKSUM: from_text(self.key(arrays))})
        self._files.write(f"{key}.safetensors", content)

    def remove(self, key: str) -> None:
        self._files.remove(f"{key}.safetensors")
