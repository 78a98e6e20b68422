"""Units' results and checkpoints, kept under a hash of all that they depend on."""

import contextlib
import functools
import hashlib
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FunctionType, MethodType

import safetensors.torch
import torch
from torch import Generator, Tensor

from raydal.runs.files import FileStore
from raydal.settings import Settings
from raydal.tensors import Tensors, as_text, from_text
from raydal.units import is_ours

_CHECKSUM = "checksum"


@functools.cache
def code_version() -> str:
    """A hash of the package's source, so that no edit can meet a stale result."""
    digest = hashlib.sha256(torch.__version__.encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


class Store:
    def __init__(self, files: FileStore) -> None:
        self._files = files
        self.damaged = 0
        self._digests: dict[int, bytes] = {}

    def key(self, *parts: object) -> str:
        digest = hashlib.sha256(code_version().encode())
        for piece in self._pieces(parts):
            digest.update(len(piece).to_bytes(8) + piece)
        return digest.hexdigest()[:32]

    def _pieces(self, value: object) -> Iterator[bytes]:
        yield type(value).__name__.encode()
        if isinstance(value, Tensor):
            yield self._tensor_digest(value)
        elif isinstance(value, Generator):
            yield value.get_state().numpy().tobytes()
        elif isinstance(value, functools.partial):
            yield from self._pieces((value.func, value.args, value.keywords))
        elif isinstance(value, MethodType):
            yield from self._pieces((value.__func__, value.__self__))
        elif isinstance(value, FunctionType | type) and "<" not in value.__qualname__:
            yield f"{value.__module__}.{value.__qualname__}".encode()
        elif isinstance(value, Settings):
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

    def _tensor_digest(self, tensor: Tensor) -> bytes:
        """The hash of a tensor, computed once however many units share it."""
        if id(tensor) not in self._digests:
            digest = hashlib.sha256(f"{tensor.dtype}{tuple(tensor.shape)}".encode())
            digest.update(tensor.contiguous().numpy().data)
            self._digests[id(tensor)] = digest.digest()
            weakref.finalize(tensor, self._digests.pop, id(tensor))
        return self._digests[id(tensor)]

    def get(self, key: str) -> Tensors | None:
        """The tensors, unless they are missing or damaged."""
        if (content := self._files.read(f"{key}.safetensors")) is None:
            return None
        with contextlib.suppress(safetensors.SafetensorError):
            tensors = safetensors.torch.load(content)
            checksum = tensors.pop(_CHECKSUM, None)
            if checksum is not None and as_text(checksum) == self.key(tensors):
                return tensors
        self.damaged += 1
        return None

    def put(self, key: str, tensors: Tensors) -> None:
        separate = {name: tensor.clone() for name, tensor in tensors.items()}
        separate[_CHECKSUM] = from_text(self.key(separate))
        self._files.write(f"{key}.safetensors", safetensors.torch.save(separate))

    def remove(self, key: str) -> None:
        self._files.remove(f"{key}.safetensors")
