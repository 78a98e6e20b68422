"""Free text as TF-IDF features of word stems."""

import functools
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pydantic
import regex
from numpy.typing import NDArray

from raydal.data.calendar import Part, calendar
from raydal.data.columns import UNSPACED, category_keys
from raydal.data.limits import check_size
from raydal.data.matching import places
from raydal.data.roles import Kind
from raydal.data.rows import Rows
from raydal.errors import InputError, listed, no_such

Stemmer = Literal["graphemes", "letters"]


_TOKEN = regex.compile(
    rf"(?V1)(?P<unspaced>[{UNSPACED}]+)|[!?\p{{Extended_Pictographic}}]"
    rf"|[\p{{L}}\p{{N}}_--[{UNSPACED}]][\w\p{{N}}--[{UNSPACED}]]*"
)
_ONE_BY_ONE = "\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff"
_LETTERS = re.compile(f"[{_ONE_BY_ONE}!?]|[^\\W{_ONE_BY_ONE}]+")
_STEM_LENGTH = 5


def stems(text: str) -> set[str]:
    """The first five graphemes of each word, which is a stemmer for any language.

    A grapheme is a letter with its vowel signs and accents. Where a script has no spaces, each
    grapheme and each pair of neighbours stands for a word.
    """
    found = set()
    for token in _TOKEN.finditer(text.lower()):
        if token["unspaced"]:
            each = regex.findall(r"\X", token[0])
            found |= {*each, *map("".join, itertools.pairwise(each))}
        else:
            found.add(_stem(token[0]))
    return found


@functools.lru_cache(1 << 16)
def _stem(word: str) -> str:
    return "".join(regex.findall(r"\X", word)[:_STEM_LENGTH])


def _letter_stems(text: str) -> set[str]:
    """The stems of formats 1 and 2, in which a vowel sign ends a word."""
    return {token[:5] for token in _LETTERS.findall(text.lower())}


_STEMMERS: dict[Stemmer, Callable[[str], set[str]]] = {"graphemes": stems, "letters": _letter_stems}


def tf_idf(
    texts: Sequence[str], weights: Mapping[str, float], stemmer: Stemmer = "graphemes"
) -> NDArray[np.float32]:
    """(texts, stems): the weights of the stems that each text has, scaled to length 1."""
    places = {stem: place for place, stem in enumerate(weights)}
    x = np.zeros((len(texts), len(places)), np.float32)
    for row, text in zip(x, texts, strict=True):
        row[[places[stem] for stem in _STEMMERS[stemmer](text) if stem in places]] = 1
    x *= np.array(list(weights.values()), np.float32)
    return np.asarray(x / np.linalg.norm(x, axis=1, keepdims=True).clip(1))


@functools.lru_cache(maxsize=1024)
def _places_by_key(levels: tuple[str, ...]) -> dict[str, int]:
    keys = category_keys(pa.array(levels, pa.string())).to_pylist()
    return {key: place for place, key in enumerate(keys)}


class Input(pydantic.BaseModel):
    """One column that a model reads, and the numbers that it becomes."""

    model_config = pydantic.ConfigDict(frozen=True, use_attribute_docstrings=True)

    name: str
    place: int
    fill: float = 0.0
    """The value that a missing number or time is imputed with."""
    flags_gaps: bool = False
    """Whether a second feature says that a number was missing."""
    levels: tuple[str, ...] | None = None
    """A category's values, each coded one-hot. Any other value, and a gap, is 0 in all."""
    parts: tuple[Part, ...] | None = None
    """The parts of a date that are coded."""
    words: dict[str, float] | None = None
    """A text's word stems, with their inverse document frequencies."""
    stemmer: Stemmer = "graphemes"
    """How a text is cut into those stems."""

    @property
    def kind(self) -> Kind:
        if self.parts:
            return "date"
        return "category" if self.levels else "text" if self.words else "number"

    def detail(self, levels: Sequence[str]) -> str:
        """What it becomes, in a few words. `levels` are all that its column has."""
        if self.levels:
            others = f" of {len(levels):,}" * (len(levels) > len(self.levels))
            return f"{len(self.levels):,}{others} value{'s' * (len(levels) > 1)}"
        return f"{len(self.words):,} words" if self.words else ", ".join(self.parts or ())

    @property
    def features(self) -> list[str]:
        if self.parts:
            return [f"{self.name}: {part}" for part in calendar(np.empty(0), self.parts, 0)]
        values = [f"{self.name}={each}" for each in self.levels or self.words or ()]
        return values or [self.name, *[f"{self.name}: missing"] * self.flags_gaps]

    def positions(self, values: NDArray[Any], levels: Sequence[str]) -> NDArray[np.int64]:
        """For places in a domain's `levels`, those in its own: -1 for a gap or another value."""
        own = _places_by_key(self.levels or ())
        found = np.array([*(own.get(level, -1) for level in levels), -1])
        return found[np.fmax(values, -1).astype(int)]

    def __call__(self, values: NDArray[Any], levels: Sequence[str]) -> NDArray[Any]:
        """(rows, features), from one column of a typed table."""
        if self.levels:
            return np.equal.outer(self.positions(values, levels), np.arange(len(self.levels)))
        if self.parts:
            return np.stack(list(calendar(values, self.parts, self.fill).values()), axis=1)
        if self.words:
            texts = ["" if np.isnan(at) else levels[int(at)] for at in values]
            return tf_idf(texts, self.words, self.stemmer)
        gaps = np.isnan(values)
        return np.array([np.where(gaps, self.fill, values), *[gaps] * self.flags_gaps]).T


class Coding(pydantic.BaseModel):
    """The map from a typed table to finite numbers."""

    model_config = pydantic.ConfigDict(frozen=True)

    inputs: tuple[Input, ...]
    width: int
    named: bool

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(name for column in self.inputs for name in column.features)

    def __call__(self, domain: Rows) -> Rows:
        x, found = domain.x.reshape(len(domain), -1), self.places(domain)
        numeric = all(column.kind == "number" and not column.flags_gaps for column in self.inputs)
        if numeric and found == list(range(x.shape[1])) and not domain.gaps.any():
            return replace(domain, x=x)
        features, start = self.features, 0
        exact = any(column.kind in ("number", "date") for column in self.inputs)
        check_size(f"{domain.name}, as numbers,", (len(x), len(features)))
        coded = np.empty((len(x), len(features)), np.float64 if exact else np.float32)
        for column, place in zip(self.inputs, found, strict=True):
            block = column(x[:, place], domain.levels_at(place))
            coded[:, start : start + block.shape[1]] = block
            start += block.shape[1]
        return replace(domain, x=coded, columns=features, levels={}, layout=None)

    def table(self, domain: Rows) -> pa.Table:
        """The columns that it reads, uncoded and with their gaps."""
        x, columns = domain.x.reshape(len(domain), -1), {}
        for column, place in zip(self.inputs, self.places(domain), strict=True):
            cells = pa.array(x[:, place].astype(float), from_pandas=True)
            if column.parts:
                cells = cells.cast(pa.int64()).cast(pa.timestamp("s"))
            elif column.levels or column.words:
                levels = pa.array(domain.levels_at(place), pa.string())
                cells = pa.DictionaryArray.from_arrays(cells.cast(pa.int32()), levels)
            columns[column.name] = cells.dictionary_decode() if column.words else cells
        return pa.table(columns)

    def noted(self, domain: Rows) -> Rows:
        """The uncoded domain, with notes of the cells that the coding cannot keep."""
        pairs = list(zip(self.inputs, self.places(domain), strict=True))
        imputed = [c.name for c, at in pairs if c.kind == "number" and domain.gaps[at]]
        unknown = [c.name for c, at in pairs if c.levels and {*domain.levels_at(at)} - {*c.levels}]
        rare = "categories that are rare or absent in training count as none"
        return domain.noted(
            f"missing cells get the median, in: {listed(imputed)}" if imputed else None,
            f"{rare}, in: {listed(unknown)}" if unknown else None,
        )

    def places(self, domain: Rows) -> list[int]:
        """Where the `domain` has each input."""
        names = [column.name for column in self.inputs]
        reordered = domain.named and set(names) <= set(domain.names)
        if (self.named and domain.named) or (reordered and len(domain.names) == self.width):
            found = places(names, domain.names)
        elif len(domain.names) == self.width:
            found = [column.place for column in self.inputs]
        else:
            raise InputError(
                f"{domain.name} has {domain.width:,} columns, and the model reads {self.width:,}"
            )
        for column, place in zip(self.inputs, found, strict=True):
            if place is None:
                raise no_such(f"{domain.name} has no column", column.name, domain.names)
            if domain.kinds[place] != column.kind and not domain.is_empty(place):
                held = (
                    f"holds {domain.kinds[place]} values, and the model reads {column.kind} values"
                )
                raise InputError(f"{domain.name}, {domain.column(place)} {held}")
        return [place for place in found if place is not None]
