"""The units of the unmatched families. Each takes the rows of a view."""

import torch
from torch import Tensor

from raydal.adaptation import maps
from raydal.adaptation.adda import AddaSettings, train_adda
from raydal.adaptation.classifier import ClassifierSettings, train_classifier
from raydal.adaptation.maps import MapSettings
from raydal.adaptation.members import Outputs, measure
from raydal.adaptation.womp import WompSettings, train_womp
from raydal.nn.divergence import DivergenceSettings
from raydal.nn.pacing import Tick
from raydal.nn.training import infer, stream
from raydal.seeds import derive
from raydal.tensors import Tensors


def adda_group(
    tick: Tick,
    source: Tensor,
    labels: Tensor,
    target: Tensor,
    held_source: Tensor,
    held_labels: Tensor,
    held_target: Tensor,
    all_target: Tensor,
    classes: int,
    probe: DivergenceSettings,
    settings: AddaSettings,
    seeds: list[int],
) -> Tensors:
    generators, members = [stream(seed) for seed in seeds], len(seeds)
    model = train_adda(source, labels, target, classes, settings, generators, tick)
    read_source, read_target = (
        torch.nn.Sequential(encoder, model.classifier)
        for encoder in (model.source_encoder, model.target_encoder)
    )
    held_out = [
        Outputs(infer(read[0], x[: probe.rows], members), infer(read, x, members))
        for read, x in [(read_source, held_source), (read_target, held_target)]
    ]
    logits = infer(read_target, all_target, members)
    return measure(held_out[0], held_labels, held_out[1], logits, probe, generators, tick)._asdict()


def optima(tick: Tick, source: Tensor, target: Tensor, settings: MapSettings, seed: int) -> Tensors:
    return maps.optima(source, target, settings, stream(seed))._asdict()


def resampled_map(
    tick: Tick, source: Tensor, target: Tensor, known: Tensor, settings: MapSettings, seed: int
) -> Tensors:
    return {"map": maps.resampled_map(source, target, known, settings, stream(seed))}


def admissible_ties(
    tick: Tick, held_source: Tensor, held_target: Tensor, resampled: Tensor, ties: Tensor
) -> Tensors:
    return {"kept": maps.admissible(held_source, held_target, resampled, ties)}


def map_members(
    tick: Tick,
    source: Tensor,
    labels: Tensor,
    target: Tensor,
    held_source: Tensor,
    held_labels: Tensor,
    held_target: Tensor,
    all_target: Tensor,
    classes: int,
    probe: DivergenceSettings,
    settings: ClassifierSettings,
    matrices: Tensor,
    seed: int,
) -> Tensors:
    """Every map under one classifier of the source."""
    network = train_classifier(source, labels, classes, settings, stream(seed), tick)

    def logits(z: Tensor) -> Tensor:
        return infer(network, z, 1)[0]

    held_out = Outputs(
        *(y.expand(len(matrices), -1, -1) for y in (held_source, logits(held_source)))
    )
    mapped = held_target @ matrices.mT
    held_mapped = Outputs(mapped, torch.stack([logits(z) for z in mapped]))
    all_logits = torch.stack([logits(all_target @ t.T) for t in matrices])
    generators = [stream(derive(seed, index)) for index in range(len(matrices))]
    return measure(
        held_out, held_labels, held_mapped, all_logits, probe, generators, tick
    )._asdict()


def womp_model(
    tick: Tick,
    all_target: Tensor,
    rows: Tensor,
    probabilities: Tensor,
    settings: WompSettings,
    seed: int,
) -> Tensors:
    network = train_womp(all_target[rows], probabilities[:, rows], settings, stream(seed), tick)
    return {"probabilities": infer(network, all_target, 1)[0].softmax(1), **network.state_dict()}
