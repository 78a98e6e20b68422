"""Text files, compressed or not, as blocks of whole lines."""

import codecs
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

import chardet
from fsspec.compression import compr
from fsspec.utils import infer_compression

from raydal.data.limits import LARGEST_TEXT_BYTES, LONGEST_LINE, check_count, check_unpacking
from raydal.data.roles import Request
from raydal.errors import InputError

_CHARACTERS_A_BLOCK = 4 << 20
_BYTES_TO_DETECT_BY = 16 << 20
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_WESTERN = "cp1252"
"""A table has too little prose for any detector to tell code pages apart. So the commonest is
assumed, and any other must be named."""
_ACCENT = r"[^\x00-\x7f\xa0«»‘’“”–—…•€£°]"
_NOT_WESTERN = re.compile(
    rf"{_ACCENT}{{3}}|(?<![A-Za-z]){_ACCENT}{{2}}(?![A-Za-z])|[a-z][³¹¿¼¾][a-z]"
)
"""What other scripts look like in cp1252, and no word of a language that uses it."""


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str
    size: int
    """Its unpacked bytes, to judge by its start."""
    code_page: str | None = None
    """The `encoding`, unless it is one of Unicode's."""
    assumed: bool = False
    """Whether neither the file, an option nor a reference table gave the `encoding`."""

    @classmethod
    def of(cls, path: Path, request: Request) -> Self:
        with path.open("rb") as packed:
            head = _unpacked(path, packed).read(_BYTES_TO_DETECT_BY)
            size = path.stat().st_size * len(head) // max(1, packed.tell())
        check_unpacking(path.name, path.stat().st_size, size)
        if not request.batch:
            check_count(path.name, size, LARGEST_TEXT_BYTES, "bytes")
        found = chardet.detect(
            head,
            max_bytes=len(head) + 1,
            include_encodings=[*_UNICODE, _WESTERN],
            compat_names=False,
        )["encoding"]
        if found is None and not request.encoding:
            raise InputError(
                f"{path.name} is not text, nor a file of a known kind: if it is text, "
                "name its encoding with --encoding"
            )
        # One --encoding serves all files of a command, and some of those may be UTF-8.
        if found and found in (("utf-8", "utf-8-sig") if request.encoding else _UNICODE):
            return cls(path, found.replace("ascii", "utf-8"), size)
        trained = request.batch and request.like and request.like.code_page
        encoding = request.encoding or trained or _WESTERN
        code_page = None if codecs.lookup(encoding).name.startswith("utf") else encoding
        return cls(path, encoding, size, code_page, assumed=not (request.encoding or trained))

    @property
    def notes(self) -> list[str]:
        note = f"{self.path.name} is not UTF-8, and was read as cp1252: --encoding names another"
        return [note] if self.assumed else []

    def blocks(self, characters: int | None = None, skip: int = 0) -> Iterator[str]:
        """The text with line feeds for line ends, cut between lines and outside quotes.

        The first `skip` lines are left out.
        """
        name, done = self.path.name, 0
        with self.path.open("rb") as packed:
            file = io.TextIOWrapper(_unpacked(self.path, packed), self.encoding)
            try:
                for _ in range(skip):
                    file.readline()
                while block := file.read(characters or _CHARACTERS_A_BLOCK):
                    # Finding no quote is much faster than counting none.
                    block += _rest_of_row(name, file, block.count('"') if '"' in block else 0)
                    check_unpacking(name, packed.tell(), done := done + len(block))
                    if self.assumed and (odd := _NOT_WESTERN.search(block)):
                        raise InputError(
                            f'{name} is not UTF-8, and in cp1252 it would read "{odd[0]}": name '
                            "its encoding with --encoding, such as cp1251, cp932 or gbk, or "
                            "cp1252 if that is right"
                        )
                    yield block.removeprefix("\ufeff")
            except UnicodeError:
                raise InputError(
                    f"{name} is not {self.encoding} throughout: name its encoding with --encoding"
                ) from None

    def lines(self, skip: int = 0) -> Iterator[str]:
        for block in self.blocks(1 << 16, skip):
            yield from io.StringIO(block)


def _unpacked(path: Path, packed: IO[bytes]) -> IO[bytes]:
    file: IO[bytes] = compr[infer_compression(path.name)](packed, mode="rb")
    return file


def _rest_of_row(name: str, file: IO[str], quotes: int) -> str:
    """The rest of the line, and further lines while the number of `quotes` is odd."""
    lines, size = [], 0
    while size < LONGEST_LINE and (line := file.readline(LONGEST_LINE)):
        if len(line) == LONGEST_LINE:
            raise InputError(f"{name} has a line of over {LONGEST_LINE:,} bytes")
        lines.append(line)
        size, quotes = size + len(line), quotes + line.count('"')
        if quotes % 2 == 0:
            break
    return "".join(lines)
