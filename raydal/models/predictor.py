"""The one way from rows to probabilities, for the target and for any new rows."""

import copy
import itertools
import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeVar

import numpy as np
import pyarrow as pa
from threadpoolctl import threadpool_limits

from raydal import machine
from raydal.arrays import Arrays, RowFunction, in_chunks, normalised, prefixed, under
from raydal.data.columns import category_keys
from raydal.data.domains import domains_of
from raydal.data.pixels import as_pixels
from raydal.data.rows import Rows
from raydal.errors import InputError
from raydal.features.images import Format, Framing
from raydal.features.scaling import DomainScaling, Projection, Scaling
from raydal.model import Model
from raydal.models.class_shares import ClassShares
from raydal.models.classifier import Logistic, Perceptron
from raydal.models.drift import Batch, ImpliedAccuracy, Profile, TargetSpace
from raydal.models.recalibration import Recalibration
from raydal.models.refinement import Inputs, Refinement
from raydal.models.regressor import Regressor
from raydal.models.trees import Boosted, Forest
from raydal.runs.predictor import KnownDomain, Part, PredictorRecord

if TYPE_CHECKING:
    from raydal.nn.networks import MakeEncoder

M = TypeVar("M", bound=Model)

STEPS: dict[str, type[Model]] = {
    kind.tag: kind for kind in (Scaling, DomainScaling, Projection, Framing)
}
"""What can be done to rows before a classifier reads them, by its tag."""
CLASSIFIERS: dict[str, Any] = {
    kind.tag: kind for kind in (Boosted, Forest, Logistic, Perceptron, Regressor)
}
"""The models that need no PyTorch, by their tags. All others are in `networks.py`."""
REFINEMENTS: dict[str, type[Refinement | Recalibration]] = {
    "classification": Refinement,
    "regression": Recalibration,
}
"""What learns from target labels, by the task's name."""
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
    shares: ClassShares | None


class Predictor:
    """The mixture of stored models that a `PredictorRecord` describes.

    For each family, a row passes the family's step and then each of its classifiers. Their
    calibrated probabilities are summed with the parts' weights. A refinement by target labels and
    a metric's class weights follow, if the run has them. Only networks use the `device`.

    With `--domain` or `--time`, each known domain may have parts of its own. The methods then take
    each row's `domains`, as `domain_numbers` gives them.
    """

    def __init__(
        self,
        record: PredictorRecord,
        arrays: Arrays,
        encoder: "MakeEncoder | None" = None,
        device: str = "cpu",
    ) -> None:
        self.record, self._arrays, self._encoder, self._device = record, arrays, encoder, device
        self.task = record.task
        self.space = loaded_whole(TargetSpace, arrays)
        self.profile = loaded_whole(Profile, arrays)
        self.implied_accuracy = loaded_whole(ImpliedAccuracy, arrays)
        self._refinement = loaded_whole(REFINEMENTS[self.task.name], arrays)
        self._format: Format | None = None
        self._scores: dict[tuple[str, ...], RowFunction] = {}
        """The classifiers by their names. Domains share them, and they are slow to load."""
        known, most = (
            (record.domains.known, record.domains.most_marked) if record.domains else ([], 0)
        )
        targets = [number for number, each in enumerate(known) if each.target]
        self._marked = np.array(targets if 1 < len(targets) <= most else [])
        """The targets that a refinement can tell apart, and so correct each in its own way."""
        self._domain = -1
        self._use(record.parts)

    def _use(self, parts: Sequence[Part]) -> None:
        plain = all(part.network in CLASSIFIERS for part in parts)
        self._threadable = plain and len(self.record.shape) == 1
        families = itertools.groupby(parts, lambda part: part.family)
        self._families = [self._family(list(own)) for _, own in families]

    def _family(self, parts: list[Part]) -> _Family:
        first, own = parts[0], under(f"{parts[0].family}.", self._arrays)
        step: RowFunction = partial(np.asarray, dtype=np.float32)
        if first.step and first.step not in STEPS:
            raise InputError(
                f'the run has a step that this raydal lacks, "{first.step}": upgrade it'
            )
        if first.step:
            step = STEPS[first.step].from_state(own)
        if (names := tuple(part.model for part in parts)) not in self._scores:
            self._scores[names] = self._classifiers(parts)
        temperatures, weights = np.array(
            [(p.temperature, p.weight) for p in parts], self.task.dtype
        ).T
        shares = loaded_whole(ClassShares, own)
        return _Family(step, self._scores[names], temperatures, weights, shares)

    def _classifiers(self, parts: list[Part]) -> RowFunction:
        states = [under(f"{part.model}.", self._arrays) for part in parts]
        if kind := CLASSIFIERS.get(parts[0].network):
            scores: RowFunction = kind.together([kind.from_state(state) for state in states])
            return scores
        from raydal.models.networks import Networks

        return Networks(self.record, parts, states, self._encoder, self._device)

    def with_parts(self, parts: Sequence[Part], arrays: Arrays | None = None) -> Self:
        """This predictor with other parts, which may need some further `arrays`."""
        other = copy.copy(self)
        other._arrays = self._arrays | arrays if arrays else self._arrays
        other._use(parts)
        return other

    def fitted_to(
        self, parts: Sequence[Part], x: np.ndarray, prefix: str
    ) -> tuple[list[Part], Arrays]:
        """The `parts` with their scalings and class shares fitted to one domain's coded rows.

        The names of their families, and of the arrays that those need, get a `prefix`.
        """
        arrays: Arrays = {}
        names = dict.fromkeys(part.family for part in parts)
        for name, family in zip(names, self.with_parts(parts)._families, strict=True):
            own = under(f"{name}.", self._arrays)
            if isinstance(family.step, DomainScaling):
                own |= family.step.fitted_to(x).state()
            if family.shares:
                outputs = normalised(self._term(family._replace(shares=None), x))
                own |= stored_whole(family.shares.fitted_to(outputs))
            arrays |= prefixed(f"{prefix}{name}.", own)
        return [p.model_copy(update={"family": prefix + p.family}) for p in parts], arrays

    def with_new_domain(self, name: str, x: np.ndarray) -> Self:
        """This predictor, with the corrections for a new domain fitted to its coded rows."""
        domains = self.record.domains
        assert domains and domains.for_new
        parts, arrays = self.fitted_to(domains.for_new, x, f"{len(domains.known)}/")
        known = [*domains.known, KnownDomain(name=name, target=False, parts=parts)]
        other = self.with_parts(self.record.parts, arrays)
        changes = {"domains": domains.model_copy(update={"known": known})}
        other.record = self.record.model_copy(update=changes)
        return other

    def domain_numbers(self, rows: Rows) -> np.ndarray | None:
        """Each row's place among the known domains, or −1. None for a run that knows no domains.

        Rows that do not name their domain are taken to be the target's, if there is only one.
        """
        if not self.record.domains:
            return None
        known, numbers = self.record.domains.known, np.full(len(rows), -1)
        targets = [number for number, each in enumerate(known) if each.target]
        if len(targets) == 1 and not rows.has_domains:
            return np.full(len(rows), targets[0])
        found = domains_of(rows)
        names = [each.name for each in known] + [each.name for each in found]
        keys = category_keys(pa.array(names)).to_pylist()
        # A target may be more rows of a labelled domain. It comes later, and so counts.
        places = {key: number for number, key in enumerate(keys[: len(known)])}
        for domain, key in zip(found, keys[len(known) :], strict=True):
            numbers[domain.rows] = places.get(key, -1)
        return numbers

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
        if not reading.format:
            return rows  # They are a backbone's feature maps, which have no format to differ in.
        from raydal.models.networks import checked_images

        rows, self._format = checked_images(rows, reading.format, self._format)
        return rows

    def predict(self, rows: Rows) -> np.ndarray:
        """(rows, classes) for a whole domain. A table is coded in parts, as it may grow wide."""
        if not (coding := self.record.reading.coding):
            return self.probabilities(self.read(rows).x)
        size = max(1, _VALUES_A_PART // self.record.shape[0])
        parts = np.split(np.arange(len(rows)), range(size, len(rows), size))
        batches = (rows.take(part) for part in parts)
        return np.vstack([self.probabilities(coding(b).x, self.domain_numbers(b)) for b in batches])

    def probabilities(self, x: np.ndarray, domains: np.ndarray | None = None) -> np.ndarray:
        """(rows, classes), for rows that have been `read`."""
        return self._by_domain(lambda its, rows: its._stages(rows)[-1], x, domains)

    def table(self, outputs: np.ndarray, ids: pa.Array | np.ndarray) -> pa.Table:
        """The predictions as a user gets them, from the result of `probabilities`."""
        weights = self._arrays.get(CLASS_WEIGHTS)
        calibrated = (
            outputs if weights is None else normalised(outputs / weights).astype(np.float32)
        )
        table = self.task.table(
            outputs if self.record.shows_weighted else calibrated, ids, self.task.decide(outputs)
        )
        if self.record.limit is not None:
            for name, column in self.task.regions(calibrated, self.record.limit).items():
                table = table.append_column(name, column)
        return table

    def coarsely(self, x: np.ndarray) -> np.ndarray:
        """The probabilities of the task's strata, which measure the columns' importances."""
        return self.task.coarsened(self.probabilities(x))

    def features(self, x: np.ndarray) -> np.ndarray:
        """The latent features of rows that have been `read`, where one network predicts."""
        from raydal.models.networks import Networks

        ((step, network, *_),) = self._families
        assert isinstance(network, Networks)
        return self._apply(lambda rows: network.latents(step(rows)), x)

    def inputs(self, x: np.ndarray, domains: np.ndarray | None = None) -> Inputs:
        """What a refinement reads of rows that have been `read`."""
        each = (
            self._by_domain(part, x, domains)
            for part in (Predictor._by_family, Predictor._features)
        )
        return Inputs(*each)

    def monitored(self, x: np.ndarray, domains: np.ndarray | None = None) -> Batch:
        """The predictions for rows that have been `read`, with all that shows drift in them."""
        assert self.space
        stages = self._by_domain(lambda its, rows: np.stack(its._stages(rows), 1), x, domains)
        return Batch(self._apply(self.space.signals, x), *stages.swapaxes(0, 1))

    def _by_domain(
        self,
        function: Callable[["Predictor", np.ndarray], np.ndarray],
        x: np.ndarray,
        domains: np.ndarray | None,
    ) -> np.ndarray:
        """Apply a function of a predictor and some rows to each domain's rows, with its parts."""
        if domains is None or not self.record.domains:
            return self._apply(partial(function, self), x)
        found = []
        for number in np.unique(domains).tolist():
            parts = number >= 0 and self.record.domains.known[number].parts
            its = self.with_parts(parts or self.record.parts)
            its._domain = number
            found.append(its._apply(partial(function, its), x[domains == number]))
        return np.asarray(np.concatenate(found)[domains.argsort(kind="stable").argsort()])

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
        only = self.record.domains.refined if self.record.domains else None
        if self._refinement and (only is None or self._domain in only):
            refined = self._refinement(Inputs(by_family, self._features(x)))
        weights = self._arrays.get(CLASS_WEIGHTS)
        return mixed, refined, refined if weights is None else normalised(refined * weights)

    def _by_family(self, x: np.ndarray) -> np.ndarray:
        """(rows, families, classes): the terms of the mixture."""
        # A family lacks the last classes if only later periods or target labels have them.
        terms = np.stack([self.task.widened(self._term(each, x)) for each in self._families], 1)
        if not self.record.domains:
            return terms
        # Domains may have different families. So each marked one has a single term of its own.
        own = self._marked == self._domain
        return np.asarray(terms.sum(1, keepdims=True) * np.append(own, not own.any())[:, None])

    def _features(self, x: np.ndarray) -> np.ndarray:
        """The rows in the target's own space, and which of the marked domains they are of."""
        assert self.space
        return np.hstack([self.space(x), np.tile(self._marked == self._domain, (len(x), 1))])

    def _term(self, family: _Family, x: np.ndarray) -> np.ndarray:
        outputs = self.task.outputs(family.scores(family.step(x)), family.temperatures)
        term = np.asarray((family.weights[:, None, None] * outputs).sum(0), self.task.dtype)
        return family.shares(term) * family.weights.sum() if family.shares else term
