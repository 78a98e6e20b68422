"""JSON files: one object a line, an array of objects or of rows, or a shape that pandas writes."""

import json
import re
from collections.abc import Iterator
from typing import Any

from raydal.data.frames import mapping_sheet, records_sheet, rows_sheet
from raydal.data.roles import Request
from raydal.data.sheets import Sheet
from raydal.data.text import TextFile
from raydal.errors import InputError

_COMMENT = re.compile(r"(?m)^[ \t]*(//|#|```).*$")
_BETWEEN_VALUES = re.compile(r"[\s,\x1a]*")


def json_sheet(file: TextFile, request: Request) -> Sheet:
    name = file.path.name
    more: dict[str, Any] = {"notes": file.notes, "code_page": file.code_page}
    found = list(_values(name, _COMMENT.sub("", "".join(file.blocks()))))
    if not found:
        raise InputError(f"{name} is empty: check that it was saved whole")
    lines, values = zip(*found, strict=True)
    if len(values) > 1:
        more["place"] = lambda row: f"line {lines[row]}"
    elif isinstance(values[0], list):
        values = values[0]
    elif isinstance(values[0], dict) and ".json" in map(str.lower, file.path.suffixes):
        return mapping_sheet(name, values[0], request, **more)
    if values and isinstance(values[0], list):
        return rows_sheet(name, values, range(len(values[0])), **more)
    return records_sheet(name, values, **more)


def _values(name: str, text: str) -> Iterator[tuple[int, Any]]:
    """The JSON values that follow one another in the `text`, each with its first line."""
    decoder, line, start, end = json.JSONDecoder(), 1, 0, 0
    while (gap := _BETWEEN_VALUES.match(text, end)) and gap.end() < len(text):
        line, start = line + text.count("\n", start, gap.end()), gap.end()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise InputError(
                f"{name}, line {error.lineno} is not valid JSON: {error.msg}"
            ) from None
        yield line, value
