"""The sparse text format of svmlight and LIBSVM, `label index:value ...`, read by scikit-learn."""

import io
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from raydal.data.limits import check_size
from raydal.data.roles import Layout, Request, StoredType
from raydal.data.rows import Rows, make_rows
from raydal.data.text import TextFile

_START = re.compile(r"(?m)\A(#.*\n|[-+\d.e ]*\n)*[-+\d.e; \t]*?(qid:\d+\s+)?\b\d+:[-+\d.eE]+(\s|$)")
"""Comments and rows of zeros, and then a row with an index and a value."""


def is_svmlight(file: TextFile) -> bool:
    return bool(_START.match(next(file.blocks(1 << 16), "")))


def read_svmlight(file: TextFile, request: Request) -> Iterator[Rows]:
    parts = map(_parse, file.blocks())
    for group in ([part] for part in parts) if request.batch else [list(parts)]:
        yield _domain(file, group, request)


def _parse(text: str) -> tuple[Any, Any]:
    from sklearn.datasets import load_svmlight_file  # slow to import

    # Some files have a second figure after the label, and some have no label.
    text = re.sub(r"(?m)^(?=[ \t]*\d+:)", "nan ", re.sub(r"(?m)^(\S+);\S+", r"\1", text))
    x, labels = load_svmlight_file(io.BytesIO(text.encode()), zero_based=True)
    return x, labels


def _domain(file: TextFile, parts: Sequence[tuple[Any, Any]], request: Request) -> Rows:
    """The dense rows. A file omits trailing zeros, so it takes the reference's indices."""
    like = request.like
    name, labels = file.path.name, np.concatenate([labels for _, labels in parts])
    first = 0 if any((part.indices == 0).any() for part, _ in parts) else 1
    end = max(part.shape[1] for part, _ in parts)
    if like and like.sparse:
        first, end = int(like.names[0]), int(like.names[-1]) + 1
    elif like:
        end = max(end, first + len(like.features))
    check_size(name, (len(labels), end - first))
    notes = list(file.notes)
    if any(((part.indices < first) | (part.indices >= end)).any() for part, _ in parts):
        notes.append(
            f"{name}: indices outside {first} to {end - 1}, the other file's, are left out"
        )
    for part, _ in parts:
        part.resize(part.shape[0], end)
    x = np.concatenate([part[:, first:].toarray() for part, _ in parts])
    columns = [StoredType(name=str(index), kind="number") for index in range(first, end)]
    layout = Layout(columns=columns, named=False, sparse=True)
    # The format needs a label, so files without any have one dummy.
    labelled = like is None or len(np.unique(labels)) > 1
    if request.needs_labels and not labelled and not np.isnan(labels[0]):
        notes.append(f"{name}: every row has the label {labels[0]:g}, which is taken for none")
    return make_rows(name, x, labels if labelled else None, layout=layout, notes=tuple(notes))
