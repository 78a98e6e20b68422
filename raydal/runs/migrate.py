"""Bring what earlier formats stored up to the present one, in memory.

A stored model must go on reading new rows as it read its training rows. So where the readers
have changed, its `predictor.json` gains the fields that select the reading of its time.
"""

from typing import Any

Json = dict[str, Any]

_DATES_OF_FORMAT_2 = (
    r"^(?i)(\d{4}[-/. ]+\d+[-/., ]+\d+|(\d\d?|[a-z]+)[-/. ]+\w+[-/., ]+\d{4}"
    r"|\d\d?[-/. ]+(\d+|[a-z]{3})[-/., ]+\d\d|\d{4}-\d\d|)[T, ]*"
    r"([0-2]?\d:[0-5]\d(:[0-5]\d([.,]\d+)?)? ?([ap]m)? ?(Z|UTC|[-+]\d\d:?\d\d)?)?$"
)
"""Any other spelling was a missing value to its models."""


def migrated_predictor(stored: Json) -> Json:
    predictor = dict(stored)
    for version, step in _STEPS.items():
        if predictor["format_version"] == version:
            predictor |= {"format_version": version + 1, "reading": step(predictor["reading"])}
    return predictor


def _from_format_1(reading: Json) -> Json:
    """Format 1 listed a table's names and kinds apart, and recorded no units."""
    if not (layout := reading.get("layout")) or "kinds" not in layout:
        return reading
    roles = {layout.get("label"): "label", layout.get("id"): "id"}
    columns = [
        {"name": name, "kind": roles.get(name, kind.replace("text", "category")), "unit": None}
        for name, kind in zip(layout["names"], layout["kinds"], strict=True)
    ]
    return reading | {"layout": layout | {"columns": columns}}


def _from_format_2(reading: Json) -> Json:
    """Format 2 read stored cell values, cp1252, fewer dates, words without marks, and 16 bits."""
    changes: Json = {"windows": [[0, 65_535]]}
    if layout := reading.get("layout"):
        columns = [each | {"date_pattern": _DATES_OF_FORMAT_2} for each in layout["columns"]]
        changes["layout"] = layout | {"columns": columns, "as_shown": False, "code_page": "cp1252"}
    if coding := reading.get("coding"):
        inputs = [each | {"stemmer": "letters"} for each in coding["inputs"]]
        changes["coding"] = coding | {"inputs": inputs}
    if embedder := reading.get("embedder"):
        changes["embedder"] = embedder | {"whole_texts": False}
    return reading | changes


_STEPS = {1: _from_format_1, 2: _from_format_2}
