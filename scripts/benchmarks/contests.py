"""Each kind of training, as raydal runs it and as `usual.py` does, on random rows."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
import usual
from torch import Tensor, nn

from raydal.certification import settings as certify
from raydal.certification.moments import MomentObjective
from raydal.families import settings as adapt
from raydal.families.adda import encoders, train_adda, values_a_step
from raydal.invariance import settings as invariant
from raydal.invariance import training as invariance
from raydal.invariance.batches import TrainingRows, batches
from raydal.nn.backbones import cnn
from raydal.nn.checkpoints import current_progress
from raydal.nn.classifier import train_womp
from raydal.nn.discriminator import Discriminator
from raydal.nn.divergence import divergence
from raydal.nn.networks import Network
from raydal.nn.orthogonal import near_polar
from raydal.nn.training import stream, stream_on

_ROWS, _ENDLESS = 4000, 100_000
Train = Callable[[int], object]
"""It trains so many members, and counts each step, until the progress report raises."""


class Contest(NamedTuple):
    trainers: dict[str, Train]
    members: int
    """How many a job has."""
    values: int = 1
    """How many numbers one of them touches in a step."""


def _streams(count: int) -> list[torch.Generator]:
    return [stream(seed) for seed in range(count)]


def _for_ever(step: usual.Step) -> None:
    while True:
        step()
        current_progress().advance()


def _usual(make: Callable[[], nn.Module], batch: int, *data: Tensor) -> dict[str, Train]:
    device = data[0].device

    def draw(*members: int) -> Sequence[Tensor]:
        rows = torch.randint(_ROWS, (*members, batch), device=device)
        return [x[rows] for x in data]

    def train(way: Callable[..., usual.Step], members: int) -> None:
        _for_ever(way([make().to(device) for _ in range(members)], draw))

    return {"loop": partial(train, usual.loop), "vmap": partial(train, usual.vmapped)}


def _adda(family: str, settings: Any, device: str) -> Contest:
    shape = (2, 28, 28) if family == "cnn" else (settings.dim,)
    source, target = torch.randn(2, _ROWS, *shape, device=device)
    labels = torch.randint(10, (_ROWS,), device=device)
    latent = encoders(settings, shape, _streams(1)).latent
    encoder = {
        "orthogonal": lambda: nn.Linear(shape[0], latent, bias=False),
        "mlp": lambda: usual.mlp(shape[0], latent, latent),
        "cnn": lambda: usual.cnn(shape[0], settings.layers),
    }[family]

    def train(members: int) -> None:
        train_adda(source, labels, target, 10, settings, _streams(members))

    make = partial(usual.Adda, encoder, latent, settings)
    others = _usual(make, settings.batch, source, labels, target)
    return Contest({"raydal": train, **others}, 16, values_a_step(settings, shape))


def _probe(settings: Any, device: str) -> Contest:
    """Its validation rows are few, since the others have no validation."""
    settings = settings.changed({"steps": _ENDLESS, "patience": None, "rows": settings.batch})
    a, b = torch.randn(2, _ROWS, 64, device=device)

    def train(members: int) -> None:
        divergence(*(x.expand(members, -1, -1) for x in (a, b)), settings, _streams(members))

    others = _usual(partial(usual.Game, 64, settings.width, 0), settings.batch, a, b)
    values = Discriminator.values(64, settings.width, settings.batch)
    return Contest({"raydal": train, **others}, 16, values)


def _adversarial(mapper: Any, device: str) -> Contest:
    a, b = torch.randn(2, _ROWS, 32, device=device)

    def train(members: int) -> None:
        mapper.restart(a, b, _streams(members))

    others = _usual(partial(usual.Mapper, 32, mapper), mapper.batch, a, b)
    return Contest({"raydal": train, **others}, 128, mapper.values(32))


def _moments(mapper: Any, device: str) -> Contest:
    objective = MomentObjective(*torch.randn(2, _ROWS, 32, device=device).exp())
    climb = partial(usual.climb, objective.a, objective.b)

    def trainer(step: Callable[[Tensor], object]) -> Train:
        return lambda count: _for_ever(partial(step, objective.starts(_streams(count))))

    steps = {
        "raydal": lambda maps: near_polar(objective.gradient(maps)),
        "loop": lambda maps: [climb(t) for t in maps],
        "vmap": torch.func.vmap(climb),
    }
    return Contest({name: trainer(step) for name, step in steps.items()}, 128, mapper.values(32))


def _womp(settings: Any, device: str) -> Contest:
    x = torch.randn(_ROWS, 128, device=device)
    votes = torch.randn(_ROWS, 8, 10, device=device).softmax(2)

    def train(members: int) -> None:
        train_womp(x, votes.transpose(0, 1), settings, stream(0))

    loop = _usual(partial(usual.Womp, 128, settings.width), settings.batch, x, votes)["loop"]
    return Contest({"raydal": train, "loop": loop}, 1)


def _invariance(device: str) -> Contest:
    settings, shape = invariant.quick([], images=True), (3, 32, 32)
    x = torch.rand(_ROWS, *shape, device=device)
    labels = torch.randint(10, (_ROWS,), device=device)

    def train(members: int) -> None:
        network = Network(partial(cnn, width=settings.width), shape, 10, settings.hidden).to(device)
        rows = TrainingRows(x, labels, labels, lambda x: x)
        generator = stream_on(x.device, stream(0))
        drawn = batches([rows, rows], settings.batch, settings.labelled_batch, generator)
        invariance.train(network, drawn, [1, 1], _ENDLESS, settings, generator)

    def make() -> nn.Module:
        return usual.Invariant(cnn(shape, settings.width), settings)

    batch = 2 * (settings.batch + settings.labelled_batch)
    return Contest({"raydal": train, "loop": _usual(make, batch, x, labels)["loop"]}, 1)


def contests() -> Iterator[tuple[str, Callable[[str], Contest]]]:
    """Names, and functions of the device."""
    for preset in ("quick", "paper"):
        adapting, certifying = adapt.PRESETS[preset]("", ""), certify.PRESETS[preset](False)
        for family in ("orthogonal", "mlp", "cnn"):
            yield f"{family}/{preset}", partial(_adda, family, getattr(adapting, family))
        yield f"divergence/{preset}", partial(_probe, adapting.divergence)
        yield f"adversarial/{preset}", partial(_adversarial, certifying.adversarial)
        yield f"womp/{preset}", partial(_womp, adapting.womp)
    for width, batch in ((512, 128), (64, 64)):
        sized = adapt.PRESETS["quick"]("", "").mlp.changed(
            {"discriminator_width": width, "batch": batch}
        )
        yield f"mlp/{width}x{batch}", partial(_adda, "mlp", sized)
    yield "moments/quick", partial(_moments, certify.quick(False).moments)
    yield "invariance/quick", _invariance
