"""Each later split's own principal components beside the first's, computed once as units."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

from raydal.certify.features import Features, with_near_ties
from raydal.certify.pairing import Pairing, pairing_with
from raydal.certify.splits import Split
from raydal.cluster.runner import Runner
from raydal.units import Unit


class OwnComponents:
    def __init__(
        self, parts: Sequence[Split], features: Features, dim: int, runner: Runner
    ) -> None:
        self._parts, self._features, self._dim, self._runner = parts, features, dim, runner
        self._found: Callable[[], list[Pairing]] | None = None

    def start(self) -> Callable[[], list[Pairing]]:
        """Defer the units, so that they run with the next ones."""
        if not self._found:
            features, (first, *others) = self._features, self._parts
            components = with_near_ties(features.components, self._dim, len(first.x))
            call = partial(pairing_with, components, self._dim, features.lossless)
            calls = (partial(call, part.x) for part in others)
            units = [Unit("principal components", each, threadable=True) for each in calls]
            self._found = self._runner.defer(units)
        return self._found

    @cached_property
    def wide(self) -> list[Pairing]:
        """In all `dim` dimensions."""
        return self.start()()

    @cached_property
    def kept(self) -> list[Pairing]:
        """In those of the certificate."""
        features = self._features
        count = with_near_ties(features.components, features.dim, len(self._parts[0].x)).rank
        return [each.leading(count, features.dim) for each in self.wide]
