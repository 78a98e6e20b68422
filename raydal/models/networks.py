"""The parts of a predictor that are for images or need PyTorch: all networks but perceptrons."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from raydal.arrays import Arrays
from raydal.data.rows import Rows
from raydal.errors import InputError
from raydal.features.images import Format, fitting_scale, largest_value
from raydal.nn.backbones import STORED
from raydal.nn.devices import as_tensors, chosen_device
from raydal.nn.fine_tuning import FineTuned
from raydal.nn.networks import MakeEncoder, Network, seeded, small_cnn
from raydal.nn.products import exact_float32
from raydal.runs.predictor import ImageFormat, Part, PredictorRecord

_ENCODERS = {"small-cnn": small_cnn, **STORED}
"""The built-in encoders by their tags. A tag stands for one architecture, which must not change."""
_OTHER_RANGE = 20
"""Pixels this many times larger or smaller than the target's are in other units, and refused."""


class Networks:
    """Stored networks that read the same rows, on a device."""

    def __init__(
        self,
        record: PredictorRecord,
        parts: Sequence[Part],
        states: Sequence[Arrays],
        encoder: MakeEncoder | None,
        device: str,
    ) -> None:
        self._device = chosen_device(device)
        with seeded(0, torch.device("cpu")):
            self._networks = [
                _network(record, part, state, encoder).to(self._device)
                for part, state in zip(parts, states, strict=True)
            ]

    @exact_float32()
    def __call__(self, x: np.ndarray) -> np.ndarray:
        """(networks, rows, classes) logits."""
        rows = torch.tensor(x).to(self._device)
        return torch.stack([each.logits(rows) for each in self._networks]).numpy(force=True)

    @exact_float32()
    def latents(self, x: np.ndarray) -> np.ndarray:
        """The (rows, width) output of the encoder, where there is only one network."""
        (network,) = self._networks
        return network.latents(torch.tensor(x).to(self._device)).numpy(force=True)


def _network(
    record: PredictorRecord, part: Part, state: Arrays, encoder: MakeEncoder | None
) -> Network:
    built_in = _ENCODERS.get(part.network)
    if part.network == "fine-tuned" and (model := record.reading.embedder):
        assert model.frozen is not None and model.side
        built_in = partial(FineTuned, name=model.name, frozen=model.frozen, side=model.side)
    if not built_in and part.network != "own":
        raise InputError(
            f'the run has a model that this raydal lacks, "{part.network}": upgrade it'
        )
    if not (make := partial(built_in, width=part.width) if built_in else encoder):
        raise InputError("the run was trained with your own encoder: give it again, as encoder")
    network = Network(make, record.shape, len(record.classes) - record.new_classes, part.hidden)
    try:
        network.load_state_dict(as_tensors(state))
    except RuntimeError:
        raise InputError(
            f"the weights of {part.model} do not fit this encoder: pass the one that the run had"
        ) from None
    return network


def checked_images(rows: Rows, stored: ImageFormat, settled: Format | None) -> tuple[Rows, Format]:
    """New images with any note, and the format that brings them to the `stored` one.

    An earlier batch may have `settled` the units for these, which may be darker.
    """
    if not rows.images or rows.x.shape[1] not in (1, stored.shape[0]):
        raise InputError(
            f"{rows.name} has rows of shape {rows.x.shape[1:]}, and the model reads "
            f"images of shape {stored.shape}"
        )
    largest, scales = largest_value(rows.x), [stored.scale, *stored.smaller_scales]
    format = settled or Format(fitting_scale(largest, scales, stored.headroom), stored.shape)
    if stored.smaller_scales:
        note = f"{rows.name}: its pixels are taken to reach {format.scale:g}, as one domain's did"
        rows = replace(rows, notes=(*rows.notes, note))
    both_bytes = rows.x.dtype == np.uint8 and stored.in_bytes
    if largest and not both_bytes and not 1 / _OTHER_RANGE < largest / format.scale < _OTHER_RANGE:
        raise InputError(
            f"{rows.name}'s pixels reach {largest:g}, and the run's reached {format.scale:g}: "
            "scale them alike"
        )
    return rows, format
