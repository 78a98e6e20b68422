"""Free text as TF-IDF features of word stems."""

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import numpy as np
import regex
from numpy.typing import NDArray

from raydal.data.limits import FEWEST_ROWS_A_VALUE

Stemmer = Literal["graphemes", "letters"]

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
"""The scripts that have no spaces between words."""
MOST_STEMS = 1024
"""Features of all text columns together."""
WORD = rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+"
"""For counting words. Where there are no spaces, each character counts as one."""

_TOKEN = regex.compile(
    rf"(?V1)(?P<unspaced>[{_UNSPACED}]+)|[!?\p{{Extended_Pictographic}}]"
    rf"|[\p{{L}}\p{{N}}_--[{_UNSPACED}]][\w\p{{N}}--[{_UNSPACED}]]*"
)
_ONE_BY_ONE = "\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff"
_LETTERS = re.compile(f"[{_ONE_BY_ONE}!?]|[^\\W{_ONE_BY_ONE}]+")
_STEM_LENGTH = 5
_MOST_TEXTS = 20_000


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


def vocabulary(domains: Sequence[Sequence[str]], size: int) -> dict[str, float]:
    """Up to `size` of the first domain's stems, each with its inverse document frequency.

    Stems that are common in the other domains too come first, since only they carry over. A stem
    that few texts have is left out.
    """
    samples = [texts[:: math.ceil(len(texts) / _MOST_TEXTS)] for texts in domains]
    first, others = Counter[str](), Counter[str]()
    for number, texts in enumerate(samples):
        (others if number else first).update(s for text in texts for s in sorted(stems(text)))
    common = (stem for stem in first if first[stem] + others[stem] >= FEWEST_ROWS_A_VALUE)
    chosen = sorted(common, key=lambda stem: -first[stem] * (others[stem] + 0.1))[:size]
    total = sum(map(len, samples))
    return {stem: 1 + math.log(total / (first[stem] + others[stem])) for stem in chosen}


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
