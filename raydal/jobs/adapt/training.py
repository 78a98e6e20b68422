"""The units of `adapt`. Each takes the rows of a view, with the numbers of those to train on."""

import torch
from torch import Tensor

from raydal.adaptation.adda import AddaSettings, train_adda
from raydal.adaptation.classifier import ClassifierSettings, train_classifier
from raydal.adaptation.members import Outputs, measure
from raydal.adaptation.womp import WompSettings, train_womp
from raydal.cluster.units import Tensors
from raydal.identifiability.moments import Candidates, Landscape
from raydal.jobs.adapt.settings import MapSettings
from raydal.nn.divergence import DivergenceSettings
from raydal.nn.training import Tick, infer, stream
from raydal.seeds import derive

MOST_TIES = 16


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
    """The best distinct maps from target to source that one search finds."""
    return _search(source, target, settings, seed, []).distinct(MOST_TIES)._asdict()


def resampled_map(
    tick: Tick, source: Tensor, target: Tensor, known: Tensor, settings: MapSettings, seed: int
) -> Tensors:
    """The best map of a bootstrap resample. The `known` optima compete with fresh restarts."""
    generator = stream(derive(seed, "resample"))
    source, target = (
        x[torch.randint(len(x), (len(x),), generator=generator)] for x in (source, target)
    )
    return {"map": _search(source, target, settings, seed, [known]).maps[0]}


def _search(
    source: Tensor, target: Tensor, settings: MapSettings, seed: int, known: list[Tensor]
) -> Candidates:
    landscape = Landscape(target, source)
    fresh = landscape.starts([stream(derive(seed, index)) for index in range(settings.restarts)])
    found = landscape.climb(torch.cat([fresh, *known]), settings.steps)
    return landscape.search(found, settings.steps, stream(seed))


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
    maps: Tensor,
    dim: int,
    seed: int,
) -> Tensors:
    """Every map under one classifier of the source's first `dim` components."""
    maps, held_source = maps[:, :dim], held_source[:, :dim]
    network = train_classifier(source[:, :dim], labels, classes, settings, stream(seed), tick)

    def logits(z: Tensor) -> Tensor:
        return infer(network, z, 1)[0]

    held_out = Outputs(*(y.expand(len(maps), -1, -1) for y in (held_source, logits(held_source))))
    mapped = held_target @ maps.mT
    held_mapped = Outputs(mapped, torch.stack([logits(z) for z in mapped]))
    all_logits = torch.stack([logits(all_target @ t.T) for t in maps])
    generators = [stream(derive(seed, index)) for index in range(len(maps))]
    return measure(
        held_out, held_labels, held_mapped, all_logits, probe, generators, tick
    )._asdict()


def source_only(
    tick: Tick,
    source: Tensor,
    labels: Tensor,
    all_target: Tensor,
    classes: int,
    settings: ClassifierSettings,
    seed: int,
) -> Tensors:
    network = train_classifier(source, labels, classes, settings, stream(seed), tick)
    return {"probabilities": infer(network, all_target, 1)[0].softmax(1)}


def womp_model(
    tick: Tick,
    all_target: Tensor,
    rows: Tensor,
    probabilities: Tensor,
    settings: WompSettings,
    seed: int,
) -> Tensors:
    network = train_womp(all_target[rows], probabilities[:, rows], settings, stream(seed), tick)
    weights = {name: weight.squeeze(0) for name, weight in network.state_dict().items()}
    return {"probabilities": infer(network, all_target, 1)[0].softmax(1), **weights}
