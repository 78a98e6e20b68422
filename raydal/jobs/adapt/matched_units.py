"""The units of the matched families, whose members read both domains with one network."""

from functools import partial
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional as F

from raydal.adaptation.calibration import fit_temperature
from raydal.adaptation.familiarity import extra_error, places
from raydal.adaptation.members import Outputs, measure
from raydal.adaptation.network import Labelled, NetworkSettings, train_network
from raydal.adaptation.scaling import Scaling
from raydal.adaptation.self_training import self_train
from raydal.adaptation.shares import Evidence, target_shares
from raydal.adaptation.transport import barycentric_map, linear_map
from raydal.nn.divergence import DivergenceSettings
from raydal.nn.networks import MakeEncoder, Network, built_in, seeded
from raydal.nn.pacing import Tick
from raydal.nn.training import stream
from raydal.seeds import derive
from raydal.tensors import NETWORK, Tensors

Method = Literal["plain", "linear", "transport", "adversarial", "self-training"]

"""The start of the names of a member's own tensors in its result."""
SHARE_FOLDS = 3

_MOST_PLACES = 10_000
"""No fewer than a fold holds out."""
_MAPS = {"linear": linear_map, "transport": barycentric_map}


def member(
    tick: Tick,
    source: Tensor,
    labels: Tensor,
    weights: Tensor,
    train: Tensor,
    held_out: Tensor,
    target: Tensor,
    classes: int,
    method: Method,
    rounds: int,
    most_rows: int | None,
    settings: NetworkSettings,
    probe: DivergenceSettings,
    encoder: MakeEncoder | None,
    seed: int,
) -> Tensors:
    """`train` and `held_out` are numbers of source rows, and `weights` how much each row counts."""
    generator, seen = stream(seed), target[:most_rows]
    if method in _MAPS:
        source = _MAPS[method](source, weights, seen, generator)
    rows = Labelled(source[train], F.one_hot(labels[train], classes).float(), weights[train])
    make = encoder or partial(built_in, width=settings.width)
    fresh = partial(Network, make, source.shape[1:], classes)
    with seeded(derive(seed, "layers"), source.device):
        if method == "self-training":
            network = self_train(fresh, rows, seen, rounds, settings, generator, tick)
        else:
            rival = seen if method == "adversarial" else None
            network = train_network(fresh(), rows, settings, generator, tick, target=rival)
        outputs = [
            Outputs(network.latents(x[: probe.rows])[None], network.logits(x)[None])
            for x in (source[held_out], target[: max(len(held_out), probe.rows or 0)])
        ]
        logits = network.logits(target)[None]
        known, held, far = (
            places(network, x[:_MOST_PLACES]) for x in (rows.x, source[held_out], target)
        )
    wrong = outputs[0].logits[0].argmax(1) != labels[held_out]
    extra = extra_error(known, held, wrong, weights[held_out], far)
    measured = measure(
        outputs[0],
        labels[held_out],
        outputs[1],
        logits,
        probe,
        [generator],
        tick,
        weights=weights[held_out],
    )
    measured = measured._replace(extra_error=extra[None])
    return measured._asdict() | {NETWORK + k: v for k, v in network.state_dict().items()}


def class_weights(
    tick: Tick,
    source: Tensor,
    labels: Tensor,
    folds: Tensor,
    target: Tensor,
    classes: int,
    settings: NetworkSettings,
    seed: int,
) -> Tensors:
    """Each class's share in the target over that in the source: 1 unless the evidence is clear."""
    scaling, generator = Scaling.of(source), stream(seed)
    x, truth = scaling(source), F.one_hot(labels, classes).float()
    held_out, networks = torch.empty_like(truth), []
    for fold in range(SHARE_FOLDS):
        inside = folds % SHARE_FOLDS != fold
        with seeded(derive(seed, fold), x.device):
            network = Network(partial(built_in, width=settings.width), x.shape[1:], classes)
        rows = Labelled(x[inside], truth[inside], torch.ones(int(inside.sum())))
        networks.append(train_network(network, rows, settings, generator, tick))
        held_out[~inside] = network.logits(x[~inside])
    if not held_out.isfinite().all():
        return {"weights": torch.ones(classes)}
    temperature = fit_temperature(held_out[None], labels)

    def predict(rows: Tensor) -> Tensor:
        return torch.stack([(n.logits(rows) / temperature).softmax(1) for n in networks]).mean(0)

    evidence = Evidence(
        source, labels, (held_out / temperature).softmax(1), target, scaling, predict
    )
    usual = labels.bincount(minlength=classes) / len(labels)
    return {"weights": (target_shares(evidence) / usual).where(usual > 0, 1.0)}
