"""Read tables of the predictions that a user's own models made, for `assess`.

A wide table has one column a model, or one a model and class. A long table has a column "model",
and a row for each model and item.
"""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from raydal import stats
from raydal.data.column_types import infer_type
from raydal.data.columns import Column
from raydal.data.identifiers import names_ids
from raydal.data.labels import codes, label_key, labels_of
from raydal.data.matching import role_columns
from raydal.data.readers import check_options, read_sheet
from raydal.data.roles import Layout, Request, StoredType, find, key
from raydal.data.rows import Rows, make_rows
from raydal.errors import InputError, listed, no_such

_SUM_WITHIN, _PREDICTS_FROM = 0.02, 0.65
_MODEL_NAME = (
    r"\b(p|m|y ?hat|pred\w*|prob\w*|score|confidence|model|clf|classifier|baseline|ensemble|forest"
    r"|v ?\d+|champion|challenger"
    r"|trees?|net|network|nn|mlp|cnn|svm|knn|lr|rf|gbm|lgbm|xgb\w*|\w*boost\w*|logistic|linear)\b"
)
_ATTRIBUTE_NAME = r"\b(sex|gender|male|female|smok\w+|married|is|has|was|had|flag)\b"
_PROBABILITY_WORD = re.compile(r"(?i)(^|[\W_]+)(p|prob|proba|probability|class)$")

Probabilities = NDArray[np.float64]
"""One model's class probabilities, of shape (rows, classes)."""


class PredictionTable(NamedTuple):
    """Several models' predictions for the rows of one domain."""

    domain: Rows
    """Rows of shape (rows, models × classes): the class probabilities, model after model."""
    models: list[str]
    classes: pa.Array
    features: Sequence[str] = ()
    """The columns that look like predictions, and were taken for features."""


def read_prediction_tables(
    source: object, target: object, request: Request
) -> tuple[PredictionTable, PredictionTable]:
    """Read the predictions for a labelled source and a target, which must have the same models."""
    first = _read(source, "the source", dataclasses.replace(request, needs_labels=True), None)
    layout = first.domain.layout
    second = _read(target, "the target", dataclasses.replace(request, like=layout), first)
    check_options(request, [first.domain, second.domain], [source, target])
    return first, second


def _read(
    data: object, name: str, request: Request, source: PredictionTable | None
) -> PredictionTable:
    sheet, table = read_sheet(data, name, request)
    name, notes = sheet.name, list(sheet.notes)
    if not sheet.named:
        raise InputError(f"{name} needs a header that names its models")
    columns = {column.name: column for column in sheet.columns(table)}
    names = list(columns)
    roles = role_columns(name, list(columns.values()), True, [None] * len(names), request, notes)
    truth, ids, model_column = (
        None if index is None else columns.pop(names[index])
        for index in (roles.get("label"), roles.get("id"), find("model", names))
    )
    for place in request.overrides(names):
        columns.pop(names[place], None)
    if source is None and truth is None:
        raise no_such(f"{name} has no column of true labels", request.label or "label", names)
    if source and request.id and ids is None:
        raise no_such(f"{name} has no column", request.id, names)
    labels = truth and labels_of(truth)
    if source:
        classes = source.classes
    else:
        classes = Rows(name=name, x=np.empty(0), labels=labels).classes().sort()
    if len(classes) < 2:
        raise InputError(f"{name} has fewer than two classes")

    found, rows = find_models(name, columns, classes, notes), np.arange(table.num_rows)
    if source and not model_column:
        found = {model: own for model, own in found.items() if model not in source.features}
    features = []
    if labels and not (source or model_column):
        features = features_among(found, columns, codes(labels, classes), name, notes)
        found = {model: own for model, own in found.items() if model not in features}
    if model_column:
        if len(found) > 1:
            several = f"several predictions a row: {listed(list(found))}"
            raise InputError(f'{name} has a column "model", and {several}')
        (stacked,), blocks = found.values(), _rows_by_model(model_column, ids)
        found = {model: stacked[own] for model, own in blocks.items()}
        rows = next(iter(blocks.values()))
        if truth:
            _check_labels_agree(truth, np.stack(list(blocks.values())))
    models = source.models if source else list(found)
    if odd := sorted(set(models) ^ set(found)):
        raise InputError(f"{name}: only one of the two tables has the models {listed(odd)}")
    domain = make_rows(
        name,
        np.concatenate([found[model] for model in models], axis=1),
        ids=ids and ids.names().take(rows),
        columns=tuple(f"{model}:{label}" for model in models for label in classes.to_pylist()),
        layout=Layout(
            columns=[
                StoredType(name=n, kind="label" if truth and n == truth.name else "unused")
                for n in names
            ],
            named=True,
        ),
        notes=tuple(notes),
    )
    labelled = dataclasses.replace(domain, labels=labels and labels.take(rows))
    return PredictionTable(domain=labelled, models=models, classes=classes, features=features)


def _check_labels_agree(truth: Column, blocks: NDArray[np.int64]) -> None:
    """Refuse a long table in which two models' rows give one item different true labels."""
    labels = labels_of(truth).dictionary_encode().indices.fill_null(-1).to_numpy()[blocks]
    if (differ := labels != labels[0]).any():
        raise truth.refusal(
            int(blocks[differ][0]), "another model has another label for this row: make them agree"
        )


def _rows_by_model(model_column: Column, ids: Column | None) -> dict[str, NDArray[np.int64]]:
    """Return each model's rows of a long table, in the order of the first model's ids."""
    names = model_column.names().cast(pa.string())
    if names.null_count:
        raise model_column.refusal(
            pc.index(names.is_null(), True).as_py(), "the model is missing: fill in the cell"
        )
    blocks = {m.as_py(): np.flatnonzero(pc.equal(names, m)) for m in names.unique()}
    (first, wanted), *others = blocks.items()
    for model, rows in others:
        order = np.arange(len(rows))
        if ids:
            order = (
                pc.index_in(ids.names().take(wanted), ids.names().take(rows))
                .fill_null(-1)
                .to_numpy()
            )
        if len(rows) != len(wanted) or not np.array_equal(np.sort(order), np.arange(len(rows))):
            raise model_column.refusal(
                rows[0],
                f'"{model}" and "{first}" do not have the same rows, once each: make their '
                "ids agree",
            )
        blocks[model] = rows[order]
    return blocks


def features_among(
    found: Mapping[str, Probabilities],
    columns: Mapping[str, Column],
    truth: NDArray[np.int64],
    table: str,
    notes: list[str],
) -> list[str]:
    """Return the single columns among the models `found` that are features, such as a 0/1 `sex`.

    A name such as "forest" settles it. Otherwise a model must not be 0s and 1s among other features
    or be named like an attribute, nor predict the labels poorly beside one that does well.
    """
    single = [name for name in found if name in columns and found[name].shape[1] == 2]
    others = [c for c in columns.values() if not any(c.name.startswith(name) for name in found)]
    among_features = any(not (c.name_has(_MODEL_NAME) or names_ids(c.name)) for c in others)
    unnamed = [name for name in single if not columns[name].name_has(_MODEL_NAME)]
    binary = [name for name in unnamed if not (found[name] % 1).any()]
    features = [
        n
        for n in unnamed
        if (among_features and n in binary) or columns[n].name_has(_ATTRIBUTE_NAME)
    ]
    weak = [
        n
        for n in unnamed
        if not stats.auc(found[n][:, 1], truth == 1, truth == 0) >= _PREDICTS_FROM
    ]
    if among_features or {*found} - {*features, *weak}:
        features = [name for name in unnamed if name in (*features, *weak)]
    if len(features) == len(found):
        raise InputError(
            f"{table}: {listed(features)} may be features: name the model's column with --score"
        )
    if features:
        notes[:] = [note for note in notes if not any(f'"{name}"' in note for name in features)]
        notes.append(
            f'{table}: {listed(features)} are taken for features. For a model, put "model" in its '
            "name"
        )
    return features


def find_models(
    table: str, columns: Mapping[str, Column], classes: pa.Array, notes: list[str]
) -> dict[str, Probabilities]:
    """Find the models among a table's columns, and return each one's probabilities by its name."""
    found, rest, unused = {}, dict(columns), []
    for start, group in by_class(list(columns), classes).items():
        if (probabilities := _probabilities([columns[n] for n in group], len(classes))) is not None:
            found[_PROBABILITY_WORD.sub("", start) or "model"] = probabilities
            rest = {name: column for name, column in rest.items() if name not in group}
    for name, column in rest.items():
        # A model's labels say nothing more beside its probabilities.
        redundant = key(name) in ("prediction", "pred", "confidence") and found
        probabilities = (
            None
            if redundant or name.startswith(("unnamed ", "__index"))
            else _single_column(column, classes, notes.append)
        )
        if probabilities is None:
            unused.append(name)
        else:
            found.setdefault(name, probabilities)
    if not found:
        raise InputError(
            f"{table} has no predicted labels, nor probabilities in columns like p_{classes[0]}"
        )
    if unused:
        notes.append(f"{table}: left out as no predictions: {listed(unused)}")
    return found


def by_class(names: Sequence[str], classes: pa.Array) -> dict[str, list[str]]:
    """Group column names such as p_cat and p_dog by their prefix, if they cover all classes."""
    places = {label_key(label): place for place, label in enumerate(classes.to_pylist())}
    groups: dict[str, dict[int, str]] = {}
    for name in names:
        for cut in (0, *(mark.end() for mark in re.finditer(r"[\W_]|(?<=[A-Za-z])(?=\d)", name))):
            if (place := places.get(label_key(name[cut:]))) is not None:
                groups.setdefault(re.sub(r"[\W_]+$", "", name[:cut]), {})[place] = name
                break
    return {s: [g[p] for p in sorted(g)] for s, g in groups.items() if len(g) == len(classes)}


def _probabilities(group: Sequence[Column], classes: int) -> Probabilities | None:
    """Read columns as one model's probabilities, or return None if they are separate models.

    Models called m0 and m1 are named like the probabilities of the classes 0 and 1.
    """
    if any(infer_type([column])[0] != "number" for column in group):
        return None
    x = np.stack([column.numbers() for column in group], axis=1)
    good = (np.abs(x.sum(1) - 1) <= _SUM_WITHIN) & (x >= 0).all(1)
    if good.all():
        return np.asarray(x / x.sum(1, keepdims=True))
    if good.mean() < 0.9 and (
        not np.nan_to_num(x % 1).any() or (classes == 2 and np.nanmin(x) >= 0 and np.nanmax(x) <= 1)
    ):
        return None
    raise group[0].refusal(
        int(good.argmin()),
        "this model's figures are not probabilities that sum to 1: give predict_proba, or labels",
    )


def _single_column(
    column: Column, classes: pa.Array, note: Callable[[str], None]
) -> Probabilities | None:
    """Read a column of predicted labels or of P(class 1) as probabilities, or else return None."""
    if not column.is_flat:
        return None
    labels = labels_of(column)
    keys = [label_key(label) for label in classes.to_pylist()]
    if pa.types.is_floating(labels.type) and set(keys) in ({0, 1}, {-1, 1}):
        positive = labels.to_numpy(zero_copy_only=False)
        if np.nanmin(positive) >= 0 and np.nanmax(positive) <= 1:
            if np.isnan(positive).any():
                raise column.refusal(
                    int(np.isnan(positive).argmax()),
                    "the prediction is missing: fill it in, or remove the row",
                )
            note(f'column "{column.name}" is read as the probability of class 1')
            return np.stack([positive if label == 1 else 1 - positive for label in keys], axis=1)
    places = codes(labels, classes)
    known = (places >= 0) & (places < len(classes))
    if known.mean() <= 0.5:
        return None
    if not known.all():
        row = int(known.argmin())
        cause = (
            "the prediction is missing: fill it in, or remove the row"
            if places[row] < 0
            else f'"{labels[row]}" is not a class of the source'
        )
        raise column.refusal(row, cause)
    return np.asarray(np.eye(len(classes))[places])
