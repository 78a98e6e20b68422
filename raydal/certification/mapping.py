"""Run a mapper on the workers: the restarts in batches, then one unit to finish each trial."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Generator, Tensor

from raydal.certification.mappers import Mapper
from raydal.certification.moments import Candidates
from raydal.certification.settings import CertifySettings
from raydal.cluster.runner import Runner
from raydal.errors import InputError
from raydal.nn.training import stream
from raydal.sampling import derive
from raydal.units import Failure, Unit, group_unit

UserMapper = Callable[[Tensor, Tensor, Generator], object]
"""A user's mapper: from samples `a` and `b` and a generator, to the (d, d) matrix T for which a ·
Tᵀ is distributed as `b`."""


def user_trial(mapper: UserMapper, a: Tensor, b: Tensor, generator: Generator) -> Tensor:
    """Call a user's mapper on copies of the samples, and check that it returned a (d, d) matrix."""
    returned, dim = mapper(a.clone(), b.clone(), generator), a.shape[1]
    try:
        found = torch.tensor(returned.tolist() if hasattr(returned, "tolist") else returned)
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"the mapper returned {type(returned).__name__}, not a matrix") from None
    if found.shape != (dim, dim):
        raise InputError(f"the mapper returned shape {tuple(found.shape)}, not {(dim, dim)}")
    return found.double()


def _when_read(results: Callable[[], list[Tensor]]) -> Iterator[Tensor]:
    """An iterator that waits for the `results` only when it is first read."""
    yield from results()


@dataclass
class MapUnits:
    """Runs a mapper as units.

    The mapper's random streams are independent of the hidden rotations.
    """

    runner: Runner
    mapper: Mapper | UserMapper
    settings: CertifySettings
    errors: list[str] = field(default_factory=list)
    """The messages of the exceptions that a user's mapper raised."""
    diverged: int = 0
    """The number of restarts that ended without a finite map."""

    def find_maps(
        self, stage: str, a: Tensor, others: Sequence[Tensor], *, rough: bool = False
    ) -> Iterable[Tensor]:
        """The map from `a` onto each of the `others`. It is NaN where a user's mapper raised.

        A built-in mapper's last units are deferred until the maps are read.
        """
        mapper, trials = self.mapper, [(b, self.stream(stage, t)) for t, b in enumerate(others)]
        if isinstance(mapper, Mapper):
            mapper = mapper.rough(a.shape[1]) if rough else mapper
            unit = partial(Unit, threadable=mapper.threadable)
            rows, orthogonal = min(map(len, others)), self.settings.whiten == "once"
            prepare = partial(mapper.prepare, a, rows, self.stream(stage, "first split"))
            shared = self.runner.defer([unit(f"{stage}: preparing", prepare)])
            restarts = self.restarts(stage, mapper, a, others)
            calls = [
                partial(mapper.finish, a, b, found, orthogonal, generator, *shared())
                for (b, generator), found in zip(trials, restarts, strict=True)
            ]
            last = [unit(f"{stage}: refining", call, mapper.finish_steps) for call in calls]
            return _when_read(self.runner.defer(last))
        calls = [partial(user_trial, mapper, a, b, generator) for b, generator in trials]
        units = [Unit(f"{stage}: your mapper", call, stored=False).attempted() for call in calls]
        results, failed = self.runner.run(units), torch.full((a.shape[1],) * 2, math.nan)
        self.errors += [each.cause for each in results if isinstance(each, Failure)]
        return [failed if isinstance(each, Failure) else each for each in results]

    def restarts(
        self, stage: str, mapper: Mapper, a: Tensor, others: Sequence[Tensor]
    ) -> list[Candidates]:
        """The results of all restarts from `a` onto each of the `others`."""
        count, values = self.settings.restarts, mapper.values(a.shape[1])
        groups = self.runner.groups(stage, count, values=values, copies=len(others))

        def unit(trial: int, group: list[int]) -> Unit[Candidates]:
            call = partial(mapper.restart, a, others[trial])
            generators = [self.stream(stage, trial, index) for index in group]
            whole = group_unit(f"{stage}: restarts", call, generators, mapper.restart_steps, True)
            return replace(whole, threadable=mapper.threadable)

        trials = [self.runner.defer([unit(t, each) for each in groups]) for t in range(len(others))]
        found = [Candidates.joined(results()) for results in trials]
        self.diverged += sum(int((~each.finite()).sum()) for each in found)
        return found

    def stream(self, *path: str | int) -> Generator:
        """The mapper's random stream with the name `path`."""
        return stream(derive(self.settings.seed, "mapper", *path))
