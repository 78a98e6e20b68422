"""MAP, run as units: all trials' restarts in groups, then one unit to finish each trial."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Generator, Tensor

from raydal.cluster.units import Unit
from raydal.errors import InputError
from raydal.identifiability.certificate import Trials
from raydal.identifiability.mappers import Mapper
from raydal.identifiability.moments import Candidates
from raydal.jobs.certify.settings import CertifySettings
from raydal.jobs.own import find_function
from raydal.jobs.runner import Runner
from raydal.nn.pacing import Tick
from raydal.nn.training import stream
from raydal.seeds import derive
from raydal.tensors import Tensors, as_text, from_text

OwnMapper = Callable[[Tensor, Tensor, Generator], Any]
"""From two samples and a generator to the matrix T for which a · Tᵀ is distributed as b."""


def find_mapper(settings: CertifySettings) -> Mapper | OwnMapper:
    if settings.mapper in ("moments", "adversarial"):
        return settings.moments if settings.mapper == "moments" else settings.adversarial
    return find_function(settings.mapper, "mapper", "moments, adversarial or ")


def restart_group(tick: Tick, mapper: Mapper, a: Tensor, b: Tensor, seeds: list[int]) -> Tensors:
    return mapper.restart(a, b, [stream(seed) for seed in seeds], tick)._asdict()


def finish_trial(
    tick: Tick,
    mapper: Mapper,
    a: Tensor,
    b: Tensor,
    maps: Tensor,
    scores: Tensor,
    orthogonal: bool,
    seed: int,
) -> Tensors:
    return {"map": mapper.finish(a, b, Candidates(maps, scores), orthogonal, stream(seed), tick)}


def own_trial(tick: Tick, mapper: OwnMapper, a: Tensor, b: Tensor, seed: int) -> Tensors:
    dim = a.shape[1]
    try:
        returned = mapper(a.clone(), b.clone(), stream(seed))
    except Exception as error:
        cause = from_text(f"{type(error).__name__}: {error}")
        return {"map": torch.full((dim, dim), math.nan), "error": cause}
    try:
        found = torch.tensor(
            returned.tolist() if hasattr(returned, "tolist") else returned
        ).double()
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"the mapper returned {type(returned).__name__}, not a matrix") from None
    if found.shape != (dim, dim):
        raise InputError(f"the mapper returned shape {tuple(found.shape)}, not {(dim, dim)}")
    return {"map": found}


@dataclass
class Mapping:
    """Solves trials on the runner. A mapper's seeds say nothing of the trials' rotations."""

    runner: Runner
    mapper: Mapper | OwnMapper
    settings: CertifySettings
    errors: list[str] = field(default_factory=list)
    """What a user's mapper raised."""
    diverged: int = 0
    """How many restarts came to no finite map."""

    def restarts(
        self, stage: str, mapper: Mapper, a: Tensor, others: Sequence[Tensor]
    ) -> Callable[[], list[Candidates]]:
        """They ride with the next wave."""
        values = mapper.values(a.shape[1])
        groups = self.runner.groups(
            stage, self.settings.restarts, values=values, copies=len(others)
        )
        units = [
            Unit(
                f"{stage}: restarts",
                restart_group,
                {
                    "mapper": mapper,
                    "a": a,
                    "b": b,
                    "seeds": [self.seed(stage, t, i) for i in group],
                },
                mapper.restart_ticks,
            )
            for t, b in enumerate(others)
            for group in groups
        ]
        later = self.runner.later(units)

        def collect() -> list[Candidates]:
            results = iter(later())
            found = [Candidates.joined(Candidates(**next(results)) for _ in groups) for _ in others]
            self.diverged += sum(int((~each.finite()).sum()) for each in found)
            return found

        return collect

    def solve(self, stages: dict[str, Trials]) -> list[list[Tensor]]:
        """The T of every trial, by stage. The stages share their waves, so that none idles."""
        if isinstance(self.mapper, Mapper):
            restarts = {
                stage: self.restarts(stage, self.mapper, trials.first, trials.others)
                for stage, trials in stages.items()
            }
            units = {k: self._refinements(k, trials, restarts[k]()) for k, trials in stages.items()}
        else:
            units = {stage: self._own_units(stage, trials) for stage, trials in stages.items()}
        results = self.runner.wave(units)
        self.errors += [as_text(r["error"]) for rs in results.values() for r in rs if "error" in r]
        return [trials.undisguised([r["map"] for r in results[k]]) for k, trials in stages.items()]

    def _refinements(self, stage: str, trials: Trials, found: Sequence[Candidates]) -> list[Unit]:
        shared = {"orthogonal": self.settings.whiten == "once"}
        return [
            Unit(f"{stage}: refining", finish_trial, trial | shared | candidates._asdict(), 3)
            for trial, candidates in zip(self._arguments(stage, trials), found, strict=True)
        ]

    def _own_units(self, stage: str, trials: Trials) -> list[Unit]:
        """The store could not tell when a user's code has changed."""
        arguments = self._arguments(stage, trials)
        return [Unit(f"{stage}: your mapper", own_trial, each, stored=False) for each in arguments]

    def _arguments(self, stage: str, trials: Trials) -> list[dict[str, Any]]:
        return [
            {"mapper": self.mapper, "a": trials.first, "b": b, "seed": self.seed(stage, trial)}
            for trial, b in enumerate(trials.others)
        ]

    def seed(self, *path: str | int) -> int:
        return derive(self.settings.seed, "mapper", *path)
