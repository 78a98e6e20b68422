"""The one way from rows to probabilities, for the target and for any new rows."""

import copy
import itertools
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, NamedTuple, Self, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from raydal import machine
from raydal.arrays import Arrays, RowFunction, in_chunks, normalised, prefixed, under
from raydal.data.pixels import as_pixels
from raydal.data.rows import Rows
from raydal.errors import InputError
from raydal.features.images import Format, Framing
from raydal.features.scaling import Projection, Scaling
from raydal.model import Model
from raydal.models.classifier import Classifier, Logistic, Perceptron
from raydal.models.drift import Batch, ImpliedAccuracy, Profile, TargetSpace
from raydal.models.refinement import Inputs, Refinement
from raydal.models.trees import Boosted, Forest
from raydal.runs.predictor import Part, PredictorRecord
from raydal.tasks import Classification

if TYPE_CHECKING:
    from raydal.nn.networks import MakeEncoder

M = TypeVar("M", bound=Model)

STEPS: dict[str, type[Model]] = {kind.tag: kind for kind in (Scaling, Projection, Framing)}
"""What can be done to rows before a classifier reads them, by its tag."""
CLASSIFIERS: dict[str, type[Classifier]] = {
    kind.tag: kind for kind in (Boosted, Forest, Logistic, Perceptron)
}
"""The classifiers that need no PyTorch, by their tags. All others are in `networks.py`."""
CLASS_WEIGHTS = ":class_weights"
"""The name of the array by which a metric multiplies the probabilities."""
_VALUES_A_CHUNK = 1 << 20
_VALUES_A_PART = 1 << 23
_FEWEST_ROWS_A_THREAD = 500
_all_cores = threading.Lock()
"""The limit on BLAS holds for the whole process, so calls that set it take turns."""


def stored_part(
    form: Part, name: str, family: str, step: Model | None, state: Arrays, temperature: float = 1.0
) -> tuple[Part, Arrays]:
    """A classifier of this `form` as a named part of a predictor, with all its arrays."""
    fields = {
        "model": name,
        "family": family,
        "step": step and step.tag,
        "temperature": temperature,
    }
    arrays = prefixed(f"{family}.", step.state() if step else {}) | prefixed(f"{name}.", state)
    return form.model_copy(update=fields), arrays


def stored_whole(model: Model) -> Arrays:
    """The arrays of a model that belongs to the whole predictor, and to none of its parts."""
    return prefixed(f":{model.tag}.", model.state())


def loaded_whole(kind: type[M], arrays: Arrays) -> M | None:
    """The inverse of `stored_whole`, or None if the arrays hold no such model."""
    state = under(f":{kind.tag}.", arrays)
    return kind.from_state(state) if state else None


class _Family(NamedTuple):
    """The parts that read the same rows."""

    step: RowFunction
    scores: RowFunction
    """From the step's rows to (parts, rows, classes)."""
    temperatures: np.ndarray
    weights: np.ndarray


class Predictor:
    """The mixture of stored models that a `PredictorRecord` describes.

    For each family, a row passes the family's step and then each of its classifiers. Their
    calibrated probabilities are summed with the parts' weights. A refinement by target labels and
    a metric's class weights follow, if the run has them. Only networks use the `device`.
    """

    def __init__(
        self,
        record: PredictorRecord,
        arrays: Arrays,
        encoder: "MakeEncoder | None" = None,
        device: str = "cpu",
    ) -> None:
        self.record, self._arrays, self._encoder, self._device = record, arrays, encoder, device
        self.task = Classification(tuple(record.classes))
        self.space = loaded_whole(TargetSpace, arrays)
        self.profile = loaded_whole(Profile, arrays)
        self.implied_accuracy = loaded_whole(ImpliedAccuracy, arrays)
        self._refinement = loaded_whole(Refinement, arrays)
        self._format: Format | None = None
        plain = all(part.network in CLASSIFIERS for part in record.parts)
        self._threadable = plain and len(record.shape) == 1
        families = itertools.groupby(record.parts, lambda part: part.family)
        self._families = [self._family(list(parts)) for _, parts in families]

    def _family(self, parts: list[Part]) -> _Family:
        first, states = parts[0], [under(f"{part.model}.", self._arrays) for part in parts]
        step: RowFunction = partial(np.asarray, dtype=np.float32)
        if first.step and first.step not in STEPS:
            raise InputError(
                f'the run has a step that this raydal lacks, "{first.step}": upgrade it'
            )
        if first.step:
            step = STEPS[first.step].from_state(under(f"{first.family}.", self._arrays))
        if kind := CLASSIFIERS.get(first.network):
            scores = kind.together([kind.from_state(state) for state in states])
        else:
            from raydal.models.networks import Networks

            scores = Networks(self.record, parts, states, self._encoder, self._device)
        temperatures, weights = np.array([(p.temperature, p.weight) for p in parts], np.float32).T
        return _Family(step, scores, temperatures, weights)

    def in_format(self, format: Format | None) -> Self:
        """This predictor for images in the given `format`, or else in the first that it reads."""
        other = copy.copy(self)
        other._format = format
        return other

    def read(self, rows: Rows) -> Rows:
        """The rows, or their embeddings, coded and formatted as the run's target was."""
        reading = self.record.reading
        if reading.pixels and rows.files:
            rows = as_pixels(rows, shape=reading.pixels)
        if reading.coding:
            if rows.files:
                raise InputError(f"{rows.name} holds images, and the model reads a table")
            return reading.coding(reading.coding.noted(rows))
        from raydal.models.networks import checked_images

        assert reading.format
        rows, self._format = checked_images(rows, reading.format, self._format)
        return rows

    def predict(self, rows: Rows) -> np.ndarray:
        """(rows, classes) for a whole domain. A table is coded in parts, as it may grow wide."""
        if not (coding := self.record.reading.coding):
            return self.probabilities(self.read(rows).x)
        size = max(1, _VALUES_A_PART // self.record.shape[0])
        parts = np.split(np.arange(len(rows)), range(size, len(rows), size))
        return np.vstack([self.probabilities(coding(rows.take(part)).x) for part in parts])

    def probabilities(self, x: np.ndarray) -> np.ndarray:
        """(rows, classes), for rows that have been `read`."""
        return self._apply(lambda rows: self._stages(rows)[-1], x)

    def features(self, x: np.ndarray) -> np.ndarray:
        """The latent features of rows that have been `read`, where one network predicts."""
        from raydal.models.networks import Networks

        ((step, network, _, _),) = self._families
        assert isinstance(network, Networks)
        return self._apply(lambda rows: network.latents(step(rows)), x)

    def inputs(self, x: np.ndarray) -> Inputs:
        """What a refinement reads of rows that have been `read`."""
        assert self.space
        return Inputs(self._apply(self._by_family, x), self._apply(self.space, x))

    def monitored(self, x: np.ndarray) -> Batch:
        """The predictions for rows that have been `read`, with all that shows drift in them."""
        assert self.space
        stages = self._apply(lambda rows: np.stack(self._stages(rows), 1), x)
        return Batch(self._apply(self.space.signals, x), *stages.swapaxes(0, 1))

    def _apply(self, function: RowFunction, x: np.ndarray) -> np.ndarray:
        if format := self._format:
            values = min(_VALUES_A_CHUNK, _VALUES_A_CHUNK * x[0].size // math.prod(format.shape))
            return in_chunks(lambda chunk: function(format.on_array(chunk)), x, values)
        apply = partial(in_chunks, function, values=_VALUES_A_CHUNK)
        if not self._threadable or len(x) < 2 * _FEWEST_ROWS_A_THREAD:
            return apply(x)
        # The pieces do not depend on the cores, and so neither do the last digits.
        size = max(_FEWEST_ROWS_A_THREAD, min(len(x) // 8, _VALUES_A_CHUNK // x.shape[1]))
        with _all_cores, threadpool_limits(1, "blas"), ThreadPoolExecutor(machine.cores()) as pool:
            return np.concatenate([*pool.map(apply, np.array_split(x, len(x) // size))])

    def _stages(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mixture's probabilities, those after any refinement, and those for the metric."""
        by_family = self._by_family(x)
        mixed = refined = by_family.sum(1)
        if self._refinement and self.space:
            refined = self._refinement(Inputs(by_family, self.space(x)))
        weights = self._arrays.get(CLASS_WEIGHTS)
        return mixed, refined, refined if weights is None else normalised(refined * weights)

    def _by_family(self, x: np.ndarray) -> np.ndarray:
        """(rows, families, classes): the terms of the mixture."""
        terms = np.zeros((len(x), len(self._families), len(self.record.classes)), np.float32)
        known = len(self.record.classes) - self.record.new_classes
        for place, family in enumerate(self._families):
            outputs = self.task.outputs(family.scores(family.step(x)), family.temperatures)
            terms[:, place, :known] = (family.weights[:, None, None] * outputs).sum(0)
        return terms
