"""Send users' functions and classes with their code, since a worker may not find their files."""

import dis
import functools
import importlib.abc
import importlib.util
import io
import pickle
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ray import cloudpickle

from raydal.errors import InputError

_INSTALLED = ("site-packages", "dist-packages", sysconfig.get_path("stdlib"))


def _is_users(name: str, path: str) -> bool:
    """Whether the module of this name, in this file or folder, is neither installed nor ours."""
    return name.partition(".")[0] != "raydal" and not any(each in path for each in _INSTALLED)


class _Pickler(cloudpickle.Pickler):
    """Pickles by value whatever it meets from a module that is not installed."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[ModuleType] = set()
        self.imports: set[str] = set()
        """The packages that those functions import when they are called."""

    def reducer_override(self, value: object) -> Any:
        defined = isinstance(value, type | FunctionType)
        module = sys.modules.get(value.__module__) if defined else value
        if isinstance(module, ModuleType):
            name, path = module.__name__, getattr(module, "__file__", None) or ""
            if name == "__main__" or (path.endswith(".py") and _is_users(name, path)):
                cloudpickle.register_pickle_by_value(module)
                self.modules.add(module)
                if isinstance(value, FunctionType):
                    self.imports.update(_imports(value.__code__, module.__package__ or ""))
        return super().reducer_override(value)


def _imports(code: CodeType, package: str = "") -> Iterator[str]:
    """The top-level names that the code imports. A relative import is of its own `package`."""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            yield from (each.partition(".")[0] for each in (instruction.argval, package) if each)
        elif isinstance(instruction.argval, CodeType):
            yield from _imports(instruction.argval, package)


@functools.lru_cache(maxsize=1024)
def _imports_of_file(source: bytes) -> set[str]:
    try:
        return set(_imports(compile(source, "", "exec")))
    except SyntaxError:
        return set()  # A package may hold a broken file that nothing imports.


def _files(name: str) -> dict[str, Path]:
    """The Python files of a user's top-level module or package, by their paths from its parent."""
    if name == "__main__" or not (spec := importlib.util.find_spec(name)):
        return {}
    is_file = (spec.origin or "").endswith(".py")
    places = spec.submodule_search_locations or ([str(spec.origin)] if is_file else [])
    return {
        file.relative_to(root.parent).as_posix(): file
        for root in (Path(place) for place in places if _is_users(name, place))
        for file in (root.rglob("*.py") if root.is_dir() else [root])
        if file.is_file()
    }


def _sources(imports: Iterable[str]) -> dict[str, bytes]:
    """The user's files that these imports need, and those that they need in turn."""
    waiting, seen, sources = set(imports), set[str](), {}
    while waiting:
        seen.add(name := waiting.pop())
        for path, file in _files(name).items():
            sources[path] = file.read_bytes()
            waiting |= _imports_of_file(sources[path]) - seen
    return sources


def pack(what: str, value: object) -> bytes:
    """`value` in a form that any worker can `unpack`. `what` names it in an error."""
    pickler = _Pickler(file := io.BytesIO())
    try:
        pickler.dump(value)
        # A sweep's trial hands on to its actors what it was sent.
        return pickle.dumps((_sources(pickler.imports) | _received.sources, file.getvalue()))
    except Exception as error:
        raise InputError(
            f"{what} cannot be sent to a worker: {error}. Define it in a module, or use --workers 0"
        ) from error
    finally:
        for module in pickler.modules:
            cloudpickle.unregister_pickle_by_value(module)


def unpack(packed: bytes) -> Any:
    sources, pickled = pickle.loads(packed)
    _received.sources |= sources
    if sources and _received not in sys.meta_path:
        sys.meta_path.append(_received)
    return pickle.loads(pickled)


class _Received(importlib.abc.MetaPathFinder, importlib.abc.SourceLoader):  # type: ignore[misc]
    """Imports from memory the files that this process was sent, so that none stays on a node."""

    def __init__(self) -> None:
        self.sources: dict[str, bytes] = {}

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        stem = name.replace(".", "/")
        sent = f"{stem}.py" in self.sources or any(p.startswith(f"{stem}/") for p in self.sources)
        return importlib.util.spec_from_loader(name, self) if sent else None

    def get_filename(self, name: str) -> str:
        stem = name.replace(".", "/")
        return f"{stem}.py" if f"{stem}.py" in self.sources else f"{stem}/__init__.py"

    def get_data(self, path: str) -> bytes:
        return self.sources.get(path, b"")


_received = _Received()
