"""A run's saved predictor: the one way from rows to probabilities, for any rows."""

import functools
import itertools
import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import get_args

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from raydal import drift
from raydal.data.domain import Domain
from raydal.data.images import Format, Framing, fitting_scale, largest_value
from raydal.data.pixels import as_pixels
from raydal.errors import InputError
from raydal.learners import LEARNERS, Learner
from raydal.learners.refinement import Inputs, Refinement
from raydal.nn.backbones import BACKBONES
from raydal.nn.networks import MakeEncoder, Network, built_in, seeded
from raydal.nn.projection import Projection
from raydal.nn.scaling import GapScaling, Scaling
from raydal.nn.space import TargetSpace
from raydal.nn.stacked import StackedMLP
from raydal.nn.training import in_chunks, infer, stream
from raydal.runs.predictor import Part, PredictorRecord
from raydal.runs.summaries import Label
from raydal.tensors import Tensors, prefixed, under

Step = Scaling | GapScaling | Projection | Framing
"""What is done to rows before a network reads them."""

SPACE, PROFILE, REFINEMENT, CLASS_WEIGHTS = ":space.", ":profile.", ":refinement.", ":class_weights"
"""How the names of the tensors start that belong to no part."""

_STEPS: dict[str, type[Step]] = {step.__name__: step for step in get_args(Step)}
_VALUES_A_CHUNK = 1 << 20
_VALUES_A_PART = 1 << 23
_OTHER_RANGE = 20
"""Pixels this many times larger or smaller than the target's are in other units."""


def stored(
    form: Part, model: str, family: str, step: Step | None, state: Tensors, temperature: float = 1.0
) -> tuple[Part, Tensors]:
    """A network of this `form` as a named part, and its tensors as a `Predictor` finds them."""
    names = {"model": model, "family": family, "step": step and type(step).__name__}
    tensors = prefixed(f"{family}.", step._asdict() if step else {}) | prefixed(f"{model}.", state)
    return form.model_copy(update=names | {"temperature": temperature}), tensors


class Predictor:
    """The mixture that `record` describes, on the device of its `tensors`."""

    def __init__(
        self, record: PredictorRecord, tensors: Tensors, encoder: MakeEncoder | None = None
    ) -> None:
        self.record = record
        self._format: Format | None = None
        self._steps = {
            part.family: kind(*(tensors[f"{part.family}.{name}"] for name in kind._fields))
            for part in record.parts
            if (kind := _STEPS.get(part.step or ""))
        }
        own, refinement = under(SPACE, tensors), under(REFINEMENT, tensors)
        self.space = TargetSpace(**own) if own else None
        self._refinement = Refinement(refinement) if refinement else None
        self._class_weights = tensors.get(CLASS_WEIGHTS)
        with seeded(0, torch.device("cpu")):
            self._networks = {
                part: self._network(part, under(f"{part.model}.", tensors), encoder)
                for part in record.parts
            }

    def _network(
        self, part: Part, state: Tensors, encoder: MakeEncoder | None
    ) -> nn.Module | Learner:
        if learner := LEARNERS.get(part.network):
            return learner(state)
        classes = len(self.record.classes) - self.record.new_classes
        network: nn.Module
        known = {"built-in": built_in, **BACKBONES}.get(part.network)
        if part.network == "womp":
            network = StackedMLP(
                [state["layers.0.weight"].shape[1], part.width, classes], [stream(0)]
            )
        elif make := partial(known, width=part.width) if known else encoder:
            network = Network(make, self.record.shape, classes, part.hidden)
        else:
            raise InputError("the run was trained with your own encoder: give it again, as encoder")
        try:
            network.load_state_dict(state)
        except RuntimeError:
            raise InputError(f"the weights of {part.model} do not fit this encoder") from None
        return network.to(next(iter(state.values())).device)

    def read(self, domain: Domain) -> Domain:
        """The rows, or their embeddings, coded and formatted as the run's target was."""
        reading = self.record.reading
        if reading.pixels and domain.files:
            domain = as_pixels(domain, shape=reading.pixels)
        if reading.coding:
            if domain.files:
                raise InputError(f"{domain.name} holds images, and the model reads a table")
            return reading.coding(reading.coding.noted(domain))
        assert reading.format
        if not domain.images or domain.x.shape[1] not in (1, reading.format.shape[0]):
            raise InputError(
                f"{domain.name} has rows of shape {domain.x.shape[1:]}, and the model reads "
                f"images of shape {reading.format.shape}"
            )
        largest, scales = (
            largest_value(domain.x),
            [reading.format.scale, *reading.format.smaller_scales],
        )
        # The first rows settle the units for all that follow, which may be darker.
        self._format = self._format or Format(fitting_scale(largest, scales), reading.format.shape)
        scale = self._format.scale
        if reading.format.smaller_scales:
            note = f"{domain.name}: its pixels are taken to reach {scale:g}, as one domain's did"
            domain = replace(domain, notes=(*domain.notes, note))
        alike = (domain.x.dtype == np.uint8) and reading.format.in_bytes
        if largest and not alike and not scale / _OTHER_RANGE < largest < scale * _OTHER_RANGE:
            raise InputError(
                f"{domain.name}'s pixels reach {largest:g}, and the run's reached {scale:g}: "
                "scale them alike"
            )
        return domain

    def predict(self, domain: Domain) -> Tensor:
        """(rows, classes) for a whole domain. A table is coded in parts, as it may grow wide."""
        if not (coding := self.record.reading.coding):
            return self.probabilities(self.read(domain).x)
        size = max(1, _VALUES_A_PART // self.record.shape[0])
        parts = np.split(np.arange(len(domain)), range(size, len(domain), size))
        return torch.cat([self.probabilities(coding(domain.take(rows)).x) for rows in parts])

    def probabilities(self, x: np.ndarray | Tensor, format: Format | None = None) -> Tensor:
        """(rows, classes), for rows that have been `read`, or for images in the given `format`."""
        return self._apply(self._mixture, x, format)

    def features(self, x: np.ndarray) -> Tensor:
        """The latents of rows that have been `read`, where one network predicts."""
        (part,) = self.record.parts
        network = self._networks[part]
        assert isinstance(network, Network)
        return self._apply(lambda rows: network.latents(self._seen(part.family, rows)), x)

    def _apply(
        self,
        function: Callable[[Tensor], Tensor],
        x: np.ndarray | Tensor,
        format: Format | None = None,
    ) -> Tensor:
        with warnings.catch_warnings():
            # The rows may be a caller's read-only array, and are only read.
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            rows = torch.as_tensor(x)
        values = _VALUES_A_CHUNK
        if not (format := format or self._format):
            return in_chunks(function, rows, values)
        values = min(values, values * rows[0].numel() // math.prod(format.shape))
        return in_chunks(lambda chunk: function(format(chunk)), rows, values)

    def _seen(self, family: str, x: Tensor) -> Tensor:
        return (self._steps[family](x) if family in self._steps else x).float()

    def inputs(self, x: Tensor) -> Inputs:
        """What a refinement reads of rows that have been `read`."""
        assert self.space
        return Inputs(self._apply(self._by_family, x), self._apply(self.space.features, x))

    def signals(self, x: np.ndarray) -> Tensor:
        """What shows drift in rows that have been `read`."""
        assert self.space
        return self._apply(partial(drift.signals, self.space), x)

    def _mixture(self, x: Tensor) -> Tensor:
        by_family = self._by_family(x)
        found = by_family.sum(1)
        if self._refinement and self.space:
            found = self._refinement(Inputs(by_family, self.space.features(x)))
        if self._class_weights is None:
            return found
        return nn.functional.normalize(found * self._class_weights, p=1)

    def _by_family(self, x: Tensor) -> Tensor:
        """(rows, families, classes): the terms of the mixture."""
        terms = []
        for family, parts in itertools.groupby(self.record.parts, lambda part: part.family):
            seen = self._seen(family, x)
            each = (p.weight * (self._logits(p, seen) / p.temperature).softmax(1) for p in parts)
            terms.append(functools.reduce(torch.add, each))
        return nn.functional.pad(torch.stack(terms, 1), (0, self.record.new_classes))

    def _logits(self, part: Part, x: Tensor) -> Tensor:
        net = self._networks[part]
        return net.logits(x) if isinstance(net, Network | Learner) else infer(net, x, 1)[0]


def predict_rows(
    record: PredictorRecord,
    tensors: Tensors,
    encoder: MakeEncoder | None,
    x: Tensor,
    format: Format | None,
) -> Tensor:
    """`Predictor.probabilities`, as the function of a unit."""
    return Predictor(record, tensors, encoder).probabilities(x, format)


def predictions_table(
    probabilities: Tensor, classes: list[Label], ids: pa.Array | np.ndarray
) -> pa.Table:
    """Each row's id, label, confidence, and probabilities of the `classes` in sorted order."""
    confidence, predicted = probabilities.max(1)
    by_class = zip(classes, probabilities.T.contiguous().numpy(), strict=True)
    return pa.table(
        {
            "id": ids,
            "label": pa.array(classes).take(predicted.numpy()),
            "confidence": confidence.numpy(),
            **{f"p_{label}": column for label, column in sorted(by_class, key=lambda c: c[0])},
        }
    )
