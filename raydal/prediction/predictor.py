"""The one way from rows to probabilities, for any rows."""

import copy
import itertools
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import pyarrow as pa

from raydal.arrays import Arrays, RowFunction, in_chunks, normalised, softmax, under
from raydal.data.pixels import as_pixels
from raydal.data.rows import Rows
from raydal.errors import InputError
from raydal.fitted.models import MODELS
from raydal.fitted.refinement import Inputs, Refinement
from raydal.fitted.space import TargetSpace
from raydal.fitted.steps import STEPS
from raydal.machine import cores
from raydal.prediction import drift
from raydal.records import Label
from raydal.runs.predictor import Part, PredictorRecord

if TYPE_CHECKING:
    from raydal.features.images import Format
    from raydal.nn.networks import MakeEncoder

SPACE, PROFILE, REFINEMENT, CLASS_WEIGHTS = ":space.", ":profile.", ":refinement.", ":class_weights"
"""How the names of the arrays start that belong to no part."""

_VALUES_A_CHUNK = 1 << 20
_VALUES_A_PART = 1 << 23
_FEWEST_ROWS_A_THREAD = 500
_all_cores = threading.Lock()
"""The limit on BLAS holds for the whole process, so calls that set it take turns."""


class _Family(NamedTuple):
    """The parts that read the same rows."""

    step: RowFunction
    logits: RowFunction
    temperatures: np.ndarray
    weights: np.ndarray

    def __call__(self, x: np.ndarray) -> np.ndarray:
        each = softmax(self.logits(self.step(x)) / self.temperatures[:, None, None])
        return np.asarray((self.weights[:, None, None] * each).sum(0))


class Predictor:
    """The mixture that `record` describes. Only its `Networks` use the `device`."""

    def __init__(
        self,
        record: PredictorRecord,
        arrays: Arrays,
        encoder: "MakeEncoder | None" = None,
        device: str = "cpu",
    ) -> None:
        self.record, self._arrays, self._encoder, self._device = record, arrays, encoder, device
        self._format: Format | None = None
        self._threadable = len(record.shape) == 1 and all(p.network in MODELS for p in record.parts)
        families = itertools.groupby(record.parts, lambda part: part.family)
        self._families = [self._family(list(parts)) for _, parts in families]
        space, profile, refinement = (under(n, arrays) for n in (SPACE, PROFILE, REFINEMENT))
        self.space = TargetSpace(**space) if space else None
        self.profile = drift.Profile(**profile) if profile else None
        self._refinement = Refinement(refinement) if refinement else None

    def _family(self, parts: list[Part]) -> _Family:
        first, states = parts[0], [under(f"{part.model}.", self._arrays) for part in parts]
        convolutional = first.network == "built-in" and len(self.record.shape) > 1
        logits: RowFunction
        if first.network in MODELS and not convolutional:
            logits = MODELS[first.network](states)
        else:
            from raydal.prediction.networks import Networks

            pairs = list(zip(parts, states, strict=True))
            logits = Networks(self.record, pairs, self._encoder, self._device)
        temperatures, weights = np.array([(p.temperature, p.weight) for p in parts], np.float32).T
        return _Family(self._step(first), logits, temperatures, weights)

    def _step(self, part: Part) -> RowFunction:
        if not part.step:
            return partial(np.asarray, dtype=np.float32)
        # A user's family may have a name that starts with another's and a dot.
        arrays = {k: v for k, v in under(f"{part.family}.", self._arrays).items() if "." not in k}
        if part.step in STEPS:
            return partial(STEPS[part.step], **arrays)
        from raydal.prediction.networks import framed

        return partial(framed, **arrays)

    def in_format(self, format: "Format | None") -> Self:
        """This predictor for images in the given `format`, or else in the first it reads."""
        other = copy.copy(self)
        other._format = format
        return other

    def read(self, domain: Rows) -> Rows:
        """The rows, or their embeddings, coded and formatted as the run's target was."""
        reading = self.record.reading
        if reading.pixels and domain.files:
            domain = as_pixels(domain, shape=reading.pixels)
        if reading.coding:
            if domain.files:
                raise InputError(f"{domain.name} holds images, and the model reads a table")
            return reading.coding(reading.coding.noted(domain))
        from raydal.prediction.networks import checked_images

        assert reading.format
        domain, self._format = checked_images(domain, reading.format, self._format)
        return domain

    def predict(self, domain: Rows) -> np.ndarray:
        """(rows, classes) for a whole domain. A table is coded in parts, as it may grow wide."""
        if not (coding := self.record.reading.coding):
            return self.probabilities(self.read(domain).x)
        size = max(1, _VALUES_A_PART // self.record.shape[0])
        parts = np.split(np.arange(len(domain)), range(size, len(domain), size))
        return np.vstack([self.probabilities(coding(domain.take(rows)).x) for rows in parts])

    def probabilities(self, x: np.ndarray) -> np.ndarray:
        """(rows, classes), for rows that have been `read`."""
        return self._apply(self._mixture, x)

    def features(self, x: np.ndarray) -> np.ndarray:
        """The latents of rows that have been `read`, where one network predicts."""
        from raydal.prediction.networks import Networks

        ((step, network, _, _),) = self._families
        assert isinstance(network, Networks)
        return self._apply(lambda rows: network.latents(step(rows)), x)

    def inputs(self, x: np.ndarray) -> Inputs:
        """What a refinement reads of rows that have been `read`."""
        assert self.space
        return Inputs(self._apply(self._by_family, x), self._apply(self.space.features, x))

    def signals(self, x: np.ndarray) -> np.ndarray:
        """What shows drift in rows that have been `read`."""
        assert self.space
        return self._apply(partial(drift.signals, self.space), x)

    def _apply(self, function: RowFunction, x: np.ndarray) -> np.ndarray:
        if format := self._format:
            from raydal.prediction.networks import on_array

            values = min(_VALUES_A_CHUNK, _VALUES_A_CHUNK * x[0].size // math.prod(format.shape))
            return in_chunks(lambda chunk: function(on_array(format, chunk)), x, values)
        apply = partial(in_chunks, function, values=_VALUES_A_CHUNK)
        if not self._threadable or len(x) < 2 * _FEWEST_ROWS_A_THREAD:
            return apply(x)
        from threadpoolctl import threadpool_limits

        # The pieces do not depend on the cores, and so neither do the last digits.
        size = max(_FEWEST_ROWS_A_THREAD, min(len(x) // 8, _VALUES_A_CHUNK // x.shape[1]))
        with _all_cores, threadpool_limits(1, "blas"), ThreadPoolExecutor(cores()) as threads:
            return np.concatenate([*threads.map(apply, np.array_split(x, len(x) // size))])

    def _mixture(self, x: np.ndarray) -> np.ndarray:
        by_family = self._by_family(x)
        found: np.ndarray = by_family.sum(1)
        if self._refinement and self.space:
            found = self._refinement(Inputs(by_family, self.space.features(x)))
        weights = self._arrays.get(CLASS_WEIGHTS)
        return found if weights is None else normalised(found * weights)

    def _by_family(self, x: np.ndarray) -> np.ndarray:
        """(rows, families, classes): the terms of the mixture."""
        terms = np.zeros((len(x), len(self._families), len(self.record.classes)), np.float32)
        for place, family in enumerate(self._families):
            terms[:, place, : terms.shape[2] - self.record.new_classes] = family(x)
        return terms


def predictions_table(
    probabilities: np.ndarray, classes: list[Label], ids: pa.Array | np.ndarray
) -> pa.Table:
    """Each row's id, label, confidence, and probabilities of the `classes` in sorted order."""
    by_class = zip(classes, np.ascontiguousarray(probabilities.T), strict=True)
    return pa.table(
        {
            "id": ids,
            "label": pa.array(classes).take(probabilities.argmax(1)),
            "confidence": probabilities.max(1),
            **{f"p_{label}": column for label, column in sorted(by_class, key=lambda c: c[0])},
        }
    )
