"""Bring what earlier formats stored up to the present one, in memory.

No other module knows that there were earlier formats. Each public function here is pure, and takes
one kind of file. A stored model must go on predicting as it did, so it gains the constants of its
time, and the fields that select how rows were read then. Those values are written out here, and
must never follow the constants elsewhere.
"""

from typing import Any

import numpy as np

from raydal.arrays import Arrays
from raydal.features.coding import Input

Json = dict[str, Any]

_FILES_OF_FORMAT_1 = (
    *(f"{name}.parquet" for name in ("trials", "axes", "margins", "examples", "predictions")),
    *(f"{name}.parquet" for name in ("calibration", "disagreement", "curves", "umap", "columns")),
    *(f"{name}.safetensors" for name in ("rival", "models", "relevance")),
    *(f"{name}.png" for name in ("rival", "umap", "relevance", "responses")),
    "predictor.json",
)
_DATES_OF_FORMAT_2 = (
    r"^(?i)(\d{4}[-/. ]+\d+[-/., ]+\d+|(\d\d?|[a-z]+)[-/. ]+\w+[-/., ]+\d{4}"
    r"|\d\d?[-/. ]+(\d+|[a-z]{3})[-/., ]+\d\d|\d{4}-\d\d|)[T, ]*"
    r"([0-2]?\d:[0-5]\d(:[0-5]\d([.,]\d+)?)? ?([ap]m)? ?(Z|UTC|[-+]\d\d:?\d\d)?)?$"
)
"""Any other spelling was a missing value to its models."""
_CONSTANTS_OF_FORMAT_2 = {
    ":space.": {"scaling.compress_from": 4.0, "most_columns": 1000, "least_variance": 0.01},
    ":profile.": {
        "unfamiliar_share": 0.005,
        "fewest_rows": 20,
        "matters_from": 0.1,
        "drifts_from": 0.0,
        "named_from": 0.0,
        "false_alarms": 0.001,
    },
    ":refinement.": {
        "least_probability": 0.01,
        "most_classes": 30,
        "forest.log_class_weights": 0.0,
    },
}


def job(stored: Json) -> Json:
    """`job.json`. Format 1 listed no files, and format 2 hashed neither summary nor report."""
    if stored["format_version"] > 2:
        return stored
    files = stored.get("files") or {}
    if stored["format_version"] == 1:
        files = dict.fromkeys(_FILES_OF_FORMAT_1)
    unhashed = ["summary.json", "report.html", *(name for name in files if not files[name])]
    return stored | {"format_version": 3, "files": files, "unhashed": unhashed}


def summary(stored: Json) -> Json:
    """`summary.json`. It keeps all its values, and its version, which tells a user its age."""
    added: Json = {}
    if stored["format_version"] == 1 and stored["job"] in ("adapt", "assess"):
        reason = "the run holds no checks of its floor"
        added = {"trust": "unknown", "trust_reason": reason, "checks": []}
    if stored["format_version"] <= 2 and stored.get("accuracy_interval"):
        added = {"basis": "labels"}
    if stored["format_version"] <= 2 and stored["job"] == "certify":
        finding, _, next_step = stored["reason"].partition(". ")
        added = {"finding": finding.removesuffix(".") + ".", "next_step": next_step}
    if stored["job"] == "benchmark":
        # Results once named no data set. It is the part of the pair's name before any colon.
        results = [
            {"data_set": each["name"].partition(":")[0].strip() or each["name"]} | each
            for each in stored["results"]
        ]
        stored = stored | {"results": results}
    return added | stored


def predictor(stored: Json) -> Json:
    """`predictor.json`, one format after another."""
    for version, step in ((1, _predictor_of_format_1), (2, _predictor_of_format_2)):
        if stored["format_version"] == version:
            stored = step(stored) | {"format_version": version + 1}
    return stored


def _predictor_of_format_1(stored: Json) -> Json:
    """Format 1 listed a table's names and kinds apart, and recorded no units."""
    if not (layout := stored["reading"].get("layout")) or "kinds" not in layout:
        return stored
    roles = {layout.get("label"): "label", layout.get("id"): "id"}
    columns = [
        {"name": name, "kind": roles.get(name, kind.replace("text", "category")), "unit": None}
        for name, kind in zip(layout["names"], layout["kinds"], strict=True)
    ]
    return stored | {"reading": stored["reading"] | {"layout": layout | {"columns": columns}}}


def _predictor_of_format_2(stored: Json) -> Json:
    """Format 2 named steps by their classes, and one tag stood for two kinds of network.

    It read stored cell values, cp1252, fewer dates, words without marks, and 16 bits as they are.
    """
    reading = stored["reading"] | {"windows": [[0, 65_535]]}
    if layout := reading.get("layout"):
        columns = [each | {"date_pattern": _DATES_OF_FORMAT_2} for each in layout["columns"]]
        reading["layout"] = layout | {"columns": columns, "as_shown": False, "code_page": "cp1252"}
    if coding := reading.get("coding"):
        constants = {"stemmer": "letters", "stem_length": 5, "harmonics": [3, 2, 1, 2]}
        reading["coding"] = coding | {"inputs": [each | constants for each in coding["inputs"]]}
    if embedder := reading.get("embedder"):
        reading["embedder"] = embedder | {"whole_texts": False}
    if format := reading.get("format"):
        reading["format"] = format | {"headroom": 2.0}
    steps = {
        "Scaling": "scaling",
        "GapScaling": "scaling",
        "Projection": "projection",
        "Framing": "framing",
    }
    networks = {
        "womp": "perceptron",
        "built-in": "small-cnn" if len(stored["shape"]) > 1 else "perceptron",
    }
    parts = [
        part
        | {
            "step": steps.get(part.get("step")),
            "network": networks.get(part["network"], part["network"]),
        }
        for part in stored["parts"]
    ]
    return stored | {"reading": reading, "parts": parts}


def arrays(stored: Arrays, stored_predictor: Json) -> Arrays:
    """A `.safetensors` file, given `predictor.json` as it was stored beside it.

    Formats 1 and 2 stored no constants, and left out arrays that had no effect.
    """
    if stored_predictor["format_version"] > 2:
        return stored
    found, added = dict(stored), dict[str, Any]()
    for part in stored_predictor["parts"]:
        family, model = part["family"], part["model"]
        if f"{family}.deviation" in found:
            added[f"{family}.compress_from"] = 4.0
            added[f"{family}.missing_flag"] = stored.get(f"{family}.gap_flag", np.empty(0, int))
            found.pop(f"{family}.gap_flag", None)
        if part["network"] in ("boosted", "forest", "logistic"):
            added[f"{model}.log_class_weights"] = 0.0
    for prefix, constants in _CONSTANTS_OF_FORMAT_2.items():
        if any(name.startswith(prefix) for name in stored):
            added |= {prefix + name: value for name, value in constants.items()}
    if ":profile.edges" in found:
        # Any signal that moved was drift.
        columns = _columns_of_signals(stored_predictor, found[":profile.edges"].shape[1])
        added |= {":profile.columns": columns, ":profile.importances": np.ones(columns[-1] + 1)}
    if ":space.axes" in found:
        for old, new in {
            "mean": "mean",
            "deviation": "deviation",
            "gap_flag": "missing_flag",
        }.items():
            added[f":space.scaling.{new}"] = found.pop(f":space.{old}")
        added[":space.scaling.knots"] = np.empty(0)
    return {name: np.asarray(value) for name, value in added.items()} | found


def _columns_of_signals(stored_predictor: Json, signals: int) -> np.ndarray:
    """The number of the column behind each signal of a profile. The last is the novelty."""
    if not (coding := predictor(stored_predictor)["reading"].get("coding")):
        return np.arange(signals)
    widths = [len(Input(**each).features) for each in coding["inputs"]]
    return np.arange(len(widths) + 1).repeat([*widths, 1])
