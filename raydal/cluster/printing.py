"""Keep a copy of what a unit prints, also while other threads run other units."""

import contextlib
import io
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, TextIO

_copies = ContextVar[tuple[io.StringIO, ...]]("copies", default=())


class _Tee:
    """A stream that also writes to the copies of the thread that prints."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        for copy in _copies.get():
            copy.write(text)
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def listening() -> Iterator[None]:
    """The standard streams as tees. With several threads, enter this before any starts."""
    streams = {name: getattr(sys, name) for name in ("stdout", "stderr")}
    plain = {name: stream for name, stream in streams.items() if not isinstance(stream, _Tee)}
    vars(sys).update({name: _Tee(stream) for name, stream in plain.items()})
    try:
        yield
    finally:
        vars(sys).update(plain)


@contextlib.contextmanager
def copied_to(copy: io.StringIO) -> Iterator[None]:
    token = _copies.set((*_copies.get(), copy))
    try:
        with listening():
            yield
    finally:
        _copies.reset(token)


@contextlib.contextmanager
def uncopied() -> Iterator[None]:
    """For raydal's own lines, such as those on a unit's progress."""
    token = _copies.set(())
    try:
        yield
    finally:
        _copies.reset(token)
