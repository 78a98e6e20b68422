"""A run's saved predictor, which labels its own target and any new rows alike."""

import itertools
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from raydal.adaptation.scaling import Scaling
from raydal.data.domain import Domain
from raydal.data.images import Format, Framing, fitting_scale, largest_value
from raydal.data.pixels import as_pixels
from raydal.errors import InputError
from raydal.nn.backbones import BACKBONES
from raydal.nn.networks import MakeEncoder, Network, built_in, seeded
from raydal.nn.projection import Projection
from raydal.nn.stacked import StackedMLP
from raydal.nn.training import in_chunks, infer, stream
from raydal.runs.predictor import Part, PredictorRecord
from raydal.runs.summaries import Label
from raydal.tensors import under

_STEPS: dict[str, Any] = {step.__name__: step for step in (Scaling, Projection, Framing)}
_VALUES_A_CHUNK = 1 << 20
_OTHER_RANGE = 20
"""Pixels this many times larger or smaller than the target's are in other units."""


def part_tensors(part: Part, step: Any, network: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """A part's tensors under the names by which a `Predictor` finds them."""
    owners = {part.family: step._asdict() if step else {}, part.model: network}
    return {f"{owner}.{k}": v for owner, tensors in owners.items() for k, v in tensors.items()}


class Predictor:
    def __init__(
        self,
        record: PredictorRecord,
        arrays: Mapping[str, NDArray[Any]],
        encoder: MakeEncoder | None = None,
    ) -> None:
        def tensors(name: str) -> dict[str, Tensor]:
            return {key: torch.tensor(value) for key, value in under(name + ".", arrays).items()}

        self.record = record
        self._format: Format | None = None
        self._steps = {
            part.family: _STEPS[part.step](**tensors(part.family))
            for part in record.parts
            if part.step
        }
        with seeded(0, torch.device("cpu")):
            self._networks = {p: self._network(p, tensors(p.model), encoder) for p in record.parts}

    def _network(
        self, part: Part, weights: dict[str, Tensor], encoder: MakeEncoder | None
    ) -> Network | StackedMLP:
        classes = len(self.record.classes)
        if part.network == "womp":
            stack = StackedMLP(
                [weights["layers.0.weight"].shape[1], part.width, classes], [stream(0)]
            )
            stack.load_state_dict(weights)
            return stack
        known = {"built-in": built_in, **BACKBONES}.get(part.network)
        make = partial(known, width=part.width) if known else encoder
        if make is None:
            raise InputError("the run was trained with your own encoder: give it again, as encoder")
        network = Network(make, self.record.shape, classes, part.hidden)
        try:
            network.load_state_dict(weights)
        except RuntimeError:
            raise InputError(f"the weights of {part.model} do not fit this encoder") from None
        return network

    def read(self, domain: Domain) -> Domain:
        """Rows, or their embeddings, as the run's target was read."""
        reading = self.record.reading
        if reading.pixels and domain.files:
            domain = as_pixels(domain, shape=reading.pixels)
        if reading.coding:
            if domain.files:
                raise InputError(f"{domain.name} holds images, and the model reads a table")
            return reading.coding(domain)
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

    def probabilities(self, x: NDArray[Any]) -> Tensor:
        """Of rows that have been `read`."""
        return self._apply(self._mixture, x)

    def features(self, x: NDArray[Any]) -> Tensor:
        """Likewise, where one network predicts."""
        (part,) = self.record.parts
        network = self._networks[part]
        assert isinstance(network, Network)
        return self._apply(lambda rows: network.latents(self._seen(part.family, rows)), x)

    def _apply(self, function: Callable[[Tensor], Tensor], x: NDArray[Any]) -> Tensor:
        format = self._format or (lambda rows: rows)
        with warnings.catch_warnings():
            # The rows may be a caller's read-only array, and are only read.
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            rows = torch.from_numpy(x)
        return in_chunks(lambda chunk: function(format(chunk)), rows, _VALUES_A_CHUNK)

    def _seen(self, family: str, x: Tensor) -> Tensor:
        return (self._steps[family](x) if family in self._steps else x).float()

    def _mixture(self, x: Tensor) -> Tensor:
        total = torch.zeros(len(x), len(self.record.classes))
        for family, parts in itertools.groupby(self.record.parts, lambda part: part.family):
            seen = self._seen(family, x)
            for part in parts:
                net = self._networks[part]
                logits = net.logits(seen) if isinstance(net, Network) else infer(net, seen, 1)[0]
                total += part.weight * (logits / part.temperature).softmax(1)
        return total


def predictions_table(probabilities: Tensor, classes: list[Label], ids: Any) -> pa.Table:
    """`classes` are in the order of the probabilities, and come sorted in the table."""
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
