"""`Coding`, the map from a typed table to numbers, which a run stores and applies to new rows.

Numbers are imputed, categories are one-hot coded, dates become Fourier features, and free text
becomes TF-IDF features of word stems. The records hold every setting that this needs, so that
changing a constant elsewhere cannot change what a stored model computes.
"""

import functools
import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pydantic
import regex
from numpy.typing import NDArray

from raydal.data.calendar import Harmonics, Part, calendar
from raydal.data.columns import UNSPACED, category_keys
from raydal.data.limits import check_size
from raydal.data.matching import model_columns
from raydal.data.roles import Kind
from raydal.data.rows import Rows
from raydal.errors import InputError, listed, no_such

Stemmer = Literal["graphemes", "letters"]
"""The name of a way to cut text into stems: `stems` or `_letter_stems`. Runs store the name, so a
change to either way needs a new name."""


_TOKEN = regex.compile(
    rf"(?V1)(?P<unspaced>[{UNSPACED}]+)|[!?\p{{Extended_Pictographic}}]"
    rf"|[\p{{L}}\p{{N}}_--[{UNSPACED}]][\w\p{{N}}--[{UNSPACED}]]*"
)
_ONE_BY_ONE = "\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff"
_LETTERS = re.compile(f"[{_ONE_BY_ONE}!?]|[^\\W{_ONE_BY_ONE}]+")


def stems(text: str, length: int) -> set[str]:
    """Return the first `length` graphemes of each word, which is a stemmer for any language.

    A grapheme is a letter with its vowel signs and accents. In a script without spaces, each
    grapheme and each pair of neighbouring graphemes counts as a word.
    """
    found = set()
    for token in _TOKEN.finditer(text.lower()):
        if token["unspaced"]:
            each = regex.findall(r"\X", token[0])
            found |= {*each, *map("".join, itertools.pairwise(each))}
        else:
            found.add(_stem(token[0], length))
    return found


@functools.lru_cache(1 << 16)
def _stem(word: str, length: int) -> str:
    return "".join(regex.findall(r"\X", word)[:length])


def _letter_stems(text: str, length: int) -> set[str]:
    """Return the first `length` characters of each word, where a vowel sign ends a word."""
    return {token[:length] for token in _LETTERS.findall(text.lower())}


def tf_idf(
    texts: Sequence[str], weights: Mapping[str, float], stemmer: Stemmer, stem_length: int
) -> NDArray[np.float32]:
    """Return binary TF-IDF features of shape (texts, stems), with rows scaled to length 1.

    `weights` maps each stem of the vocabulary to its inverse document frequency.
    """
    places = {stem: place for place, stem in enumerate(weights)}
    x = np.zeros((len(texts), len(places)), np.float32)
    stems_of = stems if stemmer == "graphemes" else _letter_stems
    for row, text in zip(x, texts, strict=True):
        row[[places[stem] for stem in stems_of(text, stem_length) if stem in places]] = 1
    x *= np.array(list(weights.values()), np.float32)
    return np.asarray(x / np.linalg.norm(x, axis=1, keepdims=True).clip(1))


@functools.lru_cache(maxsize=1024)
def _places_by_key(levels: tuple[str, ...]) -> dict[str, int]:
    keys = category_keys(pa.array(levels, pa.string())).to_pylist()
    return {key: place for place, key in enumerate(keys)}


class Input(pydantic.BaseModel):
    """One column that a model reads, and how it is coded as numbers.

    A category has `levels`, a date has `parts`, a text has `words`, and a number has none of them.
    """

    model_config = pydantic.ConfigDict(frozen=True, use_attribute_docstrings=True)

    name: str
    place: int
    """The column's index among the features of the training table."""
    fill: float = 0.0
    """The value that a missing number or time is imputed with."""
    flags_gaps: bool = False
    """Whether a number gets a second feature, which is 1 where the number is missing."""
    levels: tuple[str, ...] | None = None
    """The category's one-hot coded values. Any other value, or a missing one, is 0 in all."""
    parts: tuple[Part, ...] | None = None
    """The parts of a date that are coded."""
    harmonics: Harmonics = (3, 2, 1, 2)
    """The numbers of sine and cosine pairs for a date's weekday, month, day and hour."""
    words: dict[str, float] | None = None
    """The text's vocabulary of word stems, with their inverse document frequencies."""
    stemmer: Stemmer = "graphemes"
    """How a text is cut into stems."""
    stem_length: int = 5
    """The most graphemes, or letters, in a stem."""

    @property
    def kind(self) -> Kind:
        if self.parts:
            return "date"
        return "category" if self.levels else "text" if self.words else "number"

    def detail(self, levels: Sequence[str]) -> str:
        """Describe the coding in a few words. `levels` are all values that the column has."""
        if self.levels:
            count = f"{len(self.levels):,}"
            if len(levels) > len(self.levels):
                return f"{len(levels):,} values, {count} common enough to use"
            return f"{count} values" if len(levels) > 1 else f"{count} value"
        return f"{len(self.words):,} words" if self.words else ", ".join(self.parts or ())

    @property
    def features(self) -> list[str]:
        """The names of the coded features."""
        if self.parts:
            parts = calendar(np.empty(0), self.parts, self.harmonics, 0)
            return [f"{self.name}: {part}" for part in parts]
        if values := self.levels or self.words:
            return [f"{self.name}={each}" for each in values]
        return [self.name, f"{self.name}: missing"] if self.flags_gaps else [self.name]

    def positions(self, values: NDArray[Any], levels: Sequence[str]) -> NDArray[np.int64]:
        """Convert indices into a table's `levels` to indices into this input's, or -1 for none."""
        own = _places_by_key(self.levels or ())
        found = np.array([*(own.get(level, -1) for level in levels), -1])
        return found[np.fmax(values, -1).astype(int)]

    def __call__(self, values: NDArray[Any], levels: Sequence[str]) -> NDArray[Any]:
        """Code one column of a typed table, with its `levels`, as an array (rows, features)."""
        if self.levels:
            return np.equal.outer(self.positions(values, levels), np.arange(len(self.levels)))
        if self.parts:
            features = calendar(values, self.parts, self.harmonics, self.fill)
            return np.stack(list(features.values()), axis=1)
        if self.words:
            texts = ["" if np.isnan(at) else levels[int(at)] for at in values]
            return tf_idf(texts, self.words, self.stemmer, self.stem_length)
        missing = np.isnan(values)
        imputed = np.where(missing, self.fill, values)
        return np.array([imputed, missing] if self.flags_gaps else [imputed]).T


class Coding(pydantic.BaseModel):
    """The map from a typed table to finite numbers: the features of all `inputs`, side by side."""

    model_config = pydantic.ConfigDict(frozen=True, use_attribute_docstrings=True)

    inputs: tuple[Input, ...]
    width: int
    """The number of features in the training table, including any that no input reads."""
    named: bool
    """Whether the training table had a header, so that columns can be found by name."""

    @property
    def features(self) -> tuple[str, ...]:
        """The names of all coded features, in order."""
        return tuple(name for column in self.inputs for name in column.features)

    def __call__(self, domain: Rows) -> Rows:
        """Return the rows with their coded features as `x`."""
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
        """Return the columns that the inputs read as an Arrow table, uncoded and not imputed."""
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
        """Return the uncoded rows, with notes on the missing values and unknown categories."""
        pairs = list(zip(self.inputs, self.places(domain), strict=True))
        imputed = [c.name for c, at in pairs if c.kind == "number" and domain.gaps[at]]
        unknown = [c.name for c, at in pairs if c.levels and {*domain.levels_at(at)} - {*c.levels}]
        rare = "categories that were too rare in training are all read as one other category"
        return domain.noted(
            f"missing cells get the median, in: {listed(imputed)}" if imputed else None,
            f"{rare}, in: {listed(unknown)}" if unknown else None,
        )

    def places(self, domain: Rows) -> list[int]:
        """Return each input's column in `domain`, or refuse if it is absent or of another type."""
        names = [column.name for column in self.inputs]
        positions = [column.place for column in self.inputs]
        found = model_columns(domain, names, positions, width=self.width, named=self.named)
        for column, place in zip(self.inputs, found, strict=True):
            if place is None:
                raise no_such(f"{domain.name} has no column", column.name, domain.names)
            if domain.kinds[place] != column.kind and not domain.is_empty(place):
                held = (
                    f"holds {domain.kinds[place]} values, and the model reads {column.kind} values"
                )
                raise InputError(f"{domain.name}, {domain.column(place)} {held}")
        return [place for place in found if place is not None]
