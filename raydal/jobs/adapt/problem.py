"""The two domains as the families get them: checked, in one format, with no target labels."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from raydal.data.domain import Domain
from raydal.data.images import common_formats
from raydal.errors import InputError
from raydal.jobs.adapt.settings import FEWEST_ROWS, AdaptSettings
from raydal.nn.training import stream
from raydal.runs.summaries import Notice
from raydal.seeds import derive

_HELD_OUT_SHARE = 0.2
_MOST_HELD_OUT = 10_000
_MOST_CLASSES = 1000


class Side(NamedTuple):
    """A domain's rows, and the numbers of those that serve each purpose."""

    x: Tensor
    train: Tensor
    held_out: Tensor

    @classmethod
    def of(cls, x: Tensor, usable: Tensor, most: int | None, seed: int) -> "Side":
        order = usable[torch.randperm(len(usable), generator=stream(seed))]
        held_out = min(round(_HELD_OUT_SHARE * len(order)), _MOST_HELD_OUT)
        return cls(x, order[held_out:][:most], order[:held_out])

    def showing(self, x: Tensor) -> "Side":
        """The same rows, seen another way."""
        return self._replace(x=x.float())


@dataclass(frozen=True)
class Problem:
    source: Side
    labels: Tensor
    """Of all source rows."""
    target: Side
    classes: pa.Array
    same_features: bool
    """Whether a source model can read the target's rows as they are."""
    protocol: str
    target_format: dict[str, Tensor]
    """What a saved model must do to new target rows first."""
    notices: list[Notice]


def in_source_order(target: Domain, source: Domain) -> Domain:
    """The target with its columns ordered as the source's, if it has the same ones."""
    theirs, own = ([name.casefold() for name in d.columns or ()] for d in (source, target))
    if not own or sorted(own) != sorted(theirs) or len(set(own)) < len(own):
        return target
    order = [own.index(name) for name in theirs]
    x = np.ascontiguousarray(target.x[:, order])
    return dataclasses.replace(target, x=x, columns=source.columns)


def pose(source: Domain, target: Domain, settings: AdaptSettings) -> Problem:
    classes = source.classes()
    labels = torch.from_numpy(source.codes(classes))
    labelled = (labels >= 0).nonzero()[:, 0]
    _check(source, target, len(labelled), classes)

    x_source, x_target = torch.tensor(source.x), torch.tensor(target.x)
    steps, target_format = [], {}
    if source.images and target.images:
        formats = common_formats(x_source, x_target)
        x_source, x_target = formats[0](x_source), formats[1](x_target)
        steps = ["each domain's pixels divided by their largest value"] + [
            f"{domain.name} enlarged to {x.shape[2]} × {x.shape[3]}"
            for domain, x in [(source, x_source), (target, x_target)]
            if domain.x.shape[2:] != x.shape[2:]
        ]
        target_format = {name: torch.tensor(value) for name, value in formats[1]._asdict().items()}
    else:
        x_source, x_target = x_source.flatten(1), x_target.flatten(1)

    sides = [
        Side.of(x, usable, settings.rows, derive(settings.seed, "held out", name))
        for name, x, usable in [
            ("source", x_source, labelled),
            ("target", x_target, torch.arange(len(target))),
        ]
    ]
    for domain, side in zip((source, target), sides, strict=True):
        if (side.x[side.train] == side.x[side.train[0]]).all():
            raise InputError(f"{domain.name}: all training rows are the same")
    steps.append(f"members train on {len(sides[0].train):,} and {len(sides[1].train):,} rows")
    named_apart = bool(source.columns and target.columns and source.columns != target.columns)
    return Problem(
        sides[0],
        labels,
        sides[1],
        classes,
        x_source.shape[1:] == x_target.shape[1:] and not named_apart,
        "; ".join(steps),
        target_format,
        _notices(source, len(labelled)),
    )


def _notices(source: Domain, labelled: int) -> list[Notice]:
    notices = []
    if unused := len(source) - labelled:
        message = f"{unused:,} rows of {source.name} have no label, and are unused"
        notices.append(Notice(code="unlabelled-source-rows", message=message))
    if repeats := source.repeats():
        message = (
            f"{repeats:,} rows of {source.name} repeat an earlier row. If they are copies, "
            "the held-out source error is too low, and the floor too high: remove them"
        )
        notices.append(Notice(code="repeated-rows", message=message))
    return notices


def _check(source: Domain, target: Domain, labelled: int, classes: pa.Array) -> None:
    if len(classes) == 1:
        raise InputError(f'{source.name} has one class only, "{classes[0]}": it needs two or more')
    for domain, rows, kind in [(source, labelled, "labelled rows"), (target, len(target), "rows")]:
        if rows < FEWEST_ROWS:
            raise InputError(
                f"{domain.name} has too few {kind}: {rows}, where {FEWEST_ROWS} are the fewest"
            )
    if len(classes) > min(labelled / 2, _MOST_CLASSES):
        raise InputError(
            f"{source.name} has {len(classes):,} different labels in {labelled:,} rows: raydal "
            f"takes up to {_MOST_CLASSES:,} classes, with two rows or more a class on average"
        )
