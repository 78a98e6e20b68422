"""From the final models of a run with domains to the parts that predict each domain."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from raydal.adaptation.domains.fitting import Fitted
from raydal.adaptation.domains.holding_out import Request
from raydal.adaptation.domains.votes import Voter, Votes
from raydal.arrays import Arrays, prefixed, under
from raydal.models.predictor import Predictor, stored_whole
from raydal.runs.predictor import Part, PredictorRecord

if TYPE_CHECKING:
    from raydal.nn.networks import MakeEncoder


class FinalModels:
    """The arrays of all final models. Domains share classifiers, and have their own scalings."""

    def __init__(
        self,
        results: Mapping[Request, Sequence[Fitted]],
        votes: Mapping[int, Votes],
        record: PredictorRecord,
        encoder: "MakeEncoder | None",
    ) -> None:
        self._arrays: Arrays = {}
        self._parts: dict[tuple[int, Voter], list[Part]] = {}
        for request, fitted in results.items():
            prefix, recipe = f"{request.domains[0]}/", request.recipe.name
            for each in fitted:
                self._arrays |= prefixed(prefix, each.arrays)
            correction = stored_whole(votes[request.domains[0]].outputs[recipe].correction)
            for family, own in enumerate(zip(*(each.parts for each in fitted), strict=True)):
                plain = prefix + own[0].family
                corrected = f"{plain}-corrected"
                self._arrays |= prefixed(
                    f"{corrected}.", under(f"{plain}.", self._arrays) | correction
                )
                for corrects, name in ((False, plain), (True, corrected)):
                    changes = {"family": name, "weight": 1 / len(own)}
                    parts = [
                        p.model_copy(update=changes | {"model": prefix + p.model}) for p in own
                    ]
                    for number in request.domains:
                        self._parts[number, Voter(recipe, family, corrects)] = parts
        self._predictor = Predictor(record, self._arrays, encoder)

    def name(self, target: int, voter: Voter) -> str:
        return self._parts[target, voter][0].family.partition("/")[2]

    def parts(self, target: int, voters: Mapping[Voter, float]) -> list[Part]:
        """A target's weighted models, before any domain's scaling or class shares are fitted."""
        return [
            part.model_copy(update={"weight": weight * part.weight})
            for voter, weight in voters.items()
            for part in self._parts[target, voter]
        ]

    def fitted_to(self, parts: Sequence[Part], number: int, x: np.ndarray) -> list[Part]:
        """The parts for the domain of this number, whose coded rows are `x`."""
        found, arrays = self._predictor.fitted_to(parts, x, f"domain {number}/")
        self._arrays |= arrays
        return found

    def outputs(self, parts: Sequence[Part], x: np.ndarray) -> np.ndarray:
        return self._predictor.with_parts(parts).probabilities(x)

    def arrays(self, parts: Sequence[Part]) -> Arrays:
        """The arrays that these parts need."""
        starts = tuple({f"{name}." for part in parts for name in (part.model, part.family)})
        return {name: x for name, x in self._arrays.items() if name.startswith(starts)}
