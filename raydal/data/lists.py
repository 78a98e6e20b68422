"""Parse cells that spell a list of numbers, as `to_csv` writes a column of embeddings."""

import pyarrow as pa
import pyarrow.compute as pc

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|nan|NaN|None|null"
_WRAPPERS = [
    (r"^(?:array|tensor)\((\[[^\]]*\])[^\]]*\)$", r"\1"),
    (r"np\.\w+\(([^)]*)\)", r"\1"),
    (r"^\(([^\[\]]*, [^\[\]]*)\)$", r"[\1]"),  # Not (6,792.50), which is an accountant's minus.
    (r"^\{([^\[\]]*)\}$", r"[\1]"),
]
"""What NumPy, PyTorch, a tuple and PostgreSQL put around the numbers."""
_LIST = rf"^\[\s*(?:{_NUMBER})(?:[,;\s]+(?:{_NUMBER}))*[,\s]*\]$"
SHORTENED = r"^(?:array\(|tensor\()?\[[-+\d.eE,\s]+\.\.\.[-+\d.eE,\s]+\]"
"""A long array as NumPy prints it, with dots in place of most numbers."""


def parse_lists(cells: pa.Array) -> pa.Array:
    """Text as lists of floats, with null for a cell that is no such list."""
    for pattern, replacement in _WRAPPERS:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    lists = pc.if_else(pc.match_substring_regex(cells, _LIST), cells, None)
    spaced = pc.replace_substring_regex(pc.utf8_trim(lists, "[], \t\n"), "None|null", "nan")
    return pc.split_pattern_regex(spaced, r"[,;\s]+").cast(pa.list_(pa.float64()))
