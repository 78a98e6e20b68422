"""The parts of a predictor that need PyTorch: image steps, and all networks but perceptrons."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from raydal.arrays import Arrays
from raydal.data.rows import Rows
from raydal.errors import InputError
from raydal.features.images import Format, Framing, fitting_scale, largest_value
from raydal.nn.backbones import STORED
from raydal.nn.devices import chosen_device
from raydal.nn.networks import MakeEncoder, Network, built_in, seeded
from raydal.runs.predictor import ImageFormat, Part, PredictorRecord
from raydal.tensors import as_tensors

_OTHER_RANGE = 20
"""Pixels this many times larger or smaller than the target's are in other units."""


def on_array(function: Format | Framing, x: np.ndarray) -> np.ndarray:
    return function(torch.tensor(x)).numpy(force=True)


def framed(x: np.ndarray, **framing: np.ndarray) -> np.ndarray:
    return on_array(Framing(**as_tensors(framing)), x)


class Networks:
    """Networks that read the same rows, on a device."""

    def __init__(
        self,
        record: PredictorRecord,
        parts: Sequence[tuple[Part, Arrays]],
        encoder: MakeEncoder | None,
        device: str,
    ) -> None:
        self._device = device = chosen_device(device)
        with seeded(0, torch.device("cpu")):
            self._networks = [_network(record, *each, encoder).to(device) for each in parts]

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """(networks, rows, classes) logits."""
        rows = torch.tensor(x).to(self._device)
        return torch.stack([each.logits(rows) for each in self._networks]).numpy(force=True)

    def latents(self, x: np.ndarray) -> np.ndarray:
        """Those of the only network."""
        (network,) = self._networks
        return network.latents(torch.tensor(x).to(self._device)).numpy(force=True)


def _network(
    record: PredictorRecord, part: Part, state: Arrays, encoder: MakeEncoder | None
) -> Network:
    known = {"built-in": built_in, **STORED}.get(part.network)
    if not (make := partial(known, width=part.width) if known else encoder):
        raise InputError("the run was trained with your own encoder: give it again, as encoder")
    network = Network(make, record.shape, len(record.classes) - record.new_classes, part.hidden)
    try:
        network.load_state_dict(as_tensors(state))
    except RuntimeError:
        raise InputError(
            f"the weights of {part.model} do not fit this encoder: pass the one that the run had"
        ) from None
    return network


def checked_images(
    domain: Rows, stored: ImageFormat, settled: Format | None
) -> tuple[Rows, Format]:
    """The images with any note, and the format that brings them to the `stored` one.

    Earlier rows may have `settled` the units for these, which may be darker.
    """
    if not domain.images or domain.x.shape[1] not in (1, stored.shape[0]):
        raise InputError(
            f"{domain.name} has rows of shape {domain.x.shape[1:]}, and the model reads "
            f"images of shape {stored.shape}"
        )
    largest, scales = largest_value(domain.x), [stored.scale, *stored.smaller_scales]
    scale, _ = format = settled or Format(fitting_scale(largest, scales), stored.shape)
    if stored.smaller_scales:
        note = f"{domain.name}: its pixels are taken to reach {scale:g}, as one domain's did"
        domain = replace(domain, notes=(*domain.notes, note))
    alike = (domain.x.dtype == np.uint8) and stored.in_bytes
    if largest and not alike and not scale / _OTHER_RANGE < largest < scale * _OTHER_RANGE:
        raise InputError(
            f"{domain.name}'s pixels reach {largest:g}, and the run's reached {scale:g}: "
            "scale them alike"
        )
    return domain, format
