"""The sparse text format of svmlight and LIBSVM: `label index:value ...`."""

import io
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from raydal.data.domain import Domain, make_domain
from raydal.data.limits import check_size
from raydal.data.roles import Layout, Request
from raydal.data.text import TextFile, blocks
from raydal.errors import InputError

_LINE = re.compile(r"\s*[-+\d.e;]*(\s+qid:\d+)?(\s*\b\d+:[^\s:,;]+)+\s*(#.*)?\s*")


def is_svmlight(file: TextFile) -> bool:
    lines = (line for line in file.lines() if line.strip() and not line.startswith("#"))
    head = [" ".join(line.split(maxsplit=10)[:10]) for line in itertools.islice(lines, 10)]
    return 2 * sum(bool(_LINE.fullmatch(line)) for line in head) > len(head)


def read_svmlight(file: TextFile, request: Request) -> Iterator[Domain]:
    parts = _parts(file)
    for group in ([part] for part in parts) if request.batch else [list(parts)]:
        yield _domain(file, group, request)


def _parse(text: str) -> tuple[Any, Any]:
    from sklearn.datasets import load_svmlight_file  # slow to import

    # Some files have a second figure after the label, and some have no label.
    text = re.sub(r"(?m)^(\S+);\S+", r"\1", text)
    text = re.sub(r"(?m)^(?=[ \t]*\d+:)", "nan ", text)
    x, labels = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
    return x, labels


def _parts(file: TextFile) -> Iterator[tuple[Any, Any]]:
    done = 0
    for block in blocks(file.lines()):
        try:
            part = _parse(block)
        except (ValueError, OverflowError):
            for number, line in enumerate(block.split("\n"), done + 1):
                try:
                    _parse(line)
                except (ValueError, OverflowError) as error:
                    raise InputError(f"{file.path.name}, line {number}: {error}") from None
            raise
        yield part
        done += block.count("\n")


def _domain(file: TextFile, parts: Sequence[tuple[Any, Any]], request: Request) -> Domain:
    """The dense rows. A file omits trailing zeros, so it takes the reference's indices."""
    like = request.like
    name, labels = file.path.name, np.concatenate([labels for _, labels in parts])
    first = 0 if any((part.indices == 0).any() for part, _ in parts) else 1
    end = max(part.shape[1] for part, _ in parts)
    if like and like.sparse:
        first, end = int(like.names[0]), int(like.names[-1]) + 1
    elif like:
        end = max(end, first + like.kinds.count("number"))
    check_size(name, (len(labels), end - first))
    notes = file.notes()
    if any(((part.indices < first) | (part.indices >= end)).any() for part, _ in parts):
        notes.append(
            f"{name}: indices outside {first} to {end - 1}, the other file's, are left out"
        )
    for part, _ in parts:
        part.resize(part.shape[0], end)
    x = np.concatenate([part[:, first:].toarray() for part, _ in parts])
    names = tuple(map(str, range(first, end)))
    layout = Layout(names=names, kinds=("number",) * len(names), named=False, sparse=True)
    # The format needs a label, so files without any have one dummy.
    labelled = like is None or len(np.unique(labels)) > 1
    if request.needs_labels and not labelled and not np.isnan(labels[0]):
        notes.append(f"{name}: every row has the label {labels[0]:g}, which is taken for none")
    return make_domain(name, x, labels if labelled else None, layout=layout, notes=tuple(notes))
