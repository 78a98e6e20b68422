"""Open a text file in whatever encoding and compression it was saved."""

import bz2
import codecs
import gzip
import io
import lzma
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Self

from raydal.data.limits import LONGEST_LINE
from raydal.errors import InputError

DECOMPRESSORS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}

_CHARACTERS_A_BLOCK = 8 << 20
_HEAD_BYTES = 1 << 16
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str
    guessed: bool

    @classmethod
    def of(cls, path: Path) -> Self:
        with _raw(path) as raw:
            head = raw.read(_HEAD_BYTES)
            for mark, encoding in _MARKS:
                if head.startswith(mark):
                    return cls(path, encoding, False)
            for start, encoding in enumerate(["utf-16-be", "utf-16-le"]):
                if head[start::2].count(0) > len(head) / 4 > 10 * head[1 - start :: 2].count(0):
                    return cls(path, encoding, True)
            if len(re.findall(rb"[\x00-\x08\x0e-\x19]", head)) > len(head) / 50 + 1:
                raise InputError(f"{path.name} is not text, nor a file of a known kind")
            decoder, block = codecs.getincrementaldecoder("utf-8")(), head
            try:
                while block:
                    decoder.decode(block)
                    block = raw.read(_CHARACTERS_A_BLOCK)
            except UnicodeDecodeError:
                return cls(path, _legacy_encoding(block), True)
        return cls(path, "utf-8-sig", False)

    def notes(self) -> list[str]:
        return [f"{self.path.name} is not UTF-8, and was read as {self.encoding}"] * self.guessed

    def lines(self) -> Iterator[str]:
        """Every line, ending in a line feed whatever it ended in."""
        with io.TextIOWrapper(_raw(self.path), self.encoding) as file:
            while line := file.readline(LONGEST_LINE):
                if len(line) == LONGEST_LINE:
                    raise InputError(f"{self.path.name} has a line of over {LONGEST_LINE:,} bytes")
                yield line


def blocks(lines: Iterator[str]) -> Iterator[str]:
    """The lines, a few megabytes at a time, never parted within quotes."""
    block, size, quotes = [], 0, 0
    for line in lines:
        block.append(line)
        size, quotes = size + len(line), quotes + line.count('"')
        if size > _CHARACTERS_A_BLOCK and quotes % 2 == 0:
            yield "".join(block)
            block, size = [], 0
    if block:
        yield "".join(block)


def _raw(path: Path) -> IO[bytes]:
    raw: IO[bytes] = DECOMPRESSORS.get(path.suffix.lower(), open)(path, "rb")
    return raw


def _legacy_encoding(sample: bytes) -> str:
    """Western text has lone high bytes, on which detectors go wrong. Other scripts have runs."""
    runs = re.findall(rb"[\x80-\xff]+", sample)
    if sum(map(len, runs)) > 2 * len(runs):
        import charset_normalizer

        lines = [line for line in sample.splitlines() if not line.isascii()]
        if match := charset_normalizer.from_bytes(b"\n".join(lines[:1000])).best():
            return match.encoding
    return "latin-1" if re.search(rb"[\x81\x8d\x8f\x90\x9d]", sample) else "cp1252"
