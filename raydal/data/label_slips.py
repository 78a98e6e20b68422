"""Tell a mistyped class from a new one."""

import re
from collections.abc import Sequence

from rapidfuzz.distance import OSA

from raydal.data.labels import label_key

_LONG_FROM = 8
"""A class of so many letters may have two slips. A slip is a wrong, lost, added or swapped one."""
_LONGEST_SUFFIX = 2
_MARKUP = re.compile(r"</?\w+>|[*`!?\"]|^['_]+|['_]+$")
_REMARK = re.compile(r"(?s)(?<=\w)(\s*[(,;/\n\t]| - ).*")


def likely_class(label: str, classes: Sequence[str]) -> str | None:
    """The one of the `classes` that the `label` nearly is, or None if it is a class of its own.

    "Yse", "Y" and "yes (unsure)" are slips for "yes". "Type C" beside "type A" is none, and nor
    is 4 beside 3.
    """
    text, bare = (str(label_key(each)) for each in (label, _REMARK.sub("", _MARKUP.sub("", label))))
    if same := [each for each in classes if str(label_key(each)) == bare]:
        return same[0]
    slips = {each: _slips(text, str(label_key(each))) for each in classes}
    fewest = min((count for count in slips.values() if count is not None), default=None)
    nearest = [each for each in classes if fewest is not None and slips[each] == fewest]
    # A label that is as near to several classes, and only in its end, continues their series.
    in_series = len(nearest) > 1 and all(str(label_key(n))[:-1] == text[:-1] for n in nearest)
    return nearest[0] if nearest and not in_series else None


def _slips(text: str, known: str) -> int | None:
    """How many slips turn `known` into `text`, or None if the difference means something."""
    if text == known * 2:
        return 1
    if re.findall(r"\d+", text) != re.findall(r"\d+", known) and re.search(r"\d", known):
        return None
    if len(known) == 1 or not any(map(str.isalpha, known)):
        return None
    words, known_words = (re.split(r"[\s_-]+", each) for each in (text, known))
    if len(words) == len(known_words) > 1:
        differing = [
            theirs for ours, theirs in zip(words, known_words, strict=True) if ours != theirs
        ]
        if len(differing) == 1 and len(differing[0]) <= _LONGEST_SUFFIX:
            return None
    if known.startswith(text):
        return 1
    most = 2 if len(known) >= _LONG_FROM else 1
    return distance if (distance := OSA.distance(text, known)) <= most else None
