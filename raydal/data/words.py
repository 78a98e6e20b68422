"""Free text as TF-IDF features of word stems."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u4e00-\u9fff"
"""Thai, kana and Han, which have no spaces between words: each character counts as one."""
MOST_STEMS = 1024
"""Features of all text columns together."""
WORD = f"[{_UNSPACED}]|[^\\s{_UNSPACED}]+"

_TOKEN = re.compile(f"[{_UNSPACED}!?]|[^\\W{_UNSPACED}]+")
_STEM_LETTERS = 5
_MOST_TEXTS = 20_000


def stems(text: str) -> set[str]:
    """The first letters of each word, which is a stemmer for any language."""
    return {token[:_STEM_LETTERS] for token in _TOKEN.findall(text.lower())}


def vocabulary(domains: Sequence[Sequence[str]], size: int) -> dict[str, float]:
    """Up to `size` of the first domain's stems, each with its inverse document frequency.

    Stems that are common in the other domains too come first, since only they carry over.
    """
    samples = [texts[:: math.ceil(len(texts) / _MOST_TEXTS)] for texts in domains]
    first, others = Counter[str](), Counter[str]()
    for number, texts in enumerate(samples):
        (others if number else first).update(s for text in texts for s in sorted(stems(text)))
    chosen = sorted(first, key=lambda stem: -first[stem] * (others[stem] + 0.1))[:size]
    total = sum(map(len, samples))
    return {stem: 1 + math.log(total / (first[stem] + others[stem])) for stem in chosen}


def tf_idf(texts: Sequence[str], weights: Mapping[str, float]) -> NDArray[np.float32]:
    """(texts, stems): the weights of the stems that each text has, scaled to length 1."""
    places = {stem: place for place, stem in enumerate(weights)}
    x = np.zeros((len(texts), len(places)), np.float32)
    for row, text in zip(x, texts, strict=True):
        row[[places[stem] for stem in stems(text) if stem in places]] = 1
    x *= np.array(list(weights.values()), np.float32)
    return np.asarray(x / np.linalg.norm(x, axis=1, keepdims=True).clip(1))
