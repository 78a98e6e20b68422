"""Run the candidates with each labelled domain held out, and choose among them by the results."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from raydal.adaptation.domains import candidates, fitting
from raydal.adaptation.domains.candidates import POOLED, SLOW, Candidate, Recipe
from raydal.adaptation.domains.fitting import Fitted
from raydal.adaptation.domains.splits import Domains, Split
from raydal.adaptation.domains.votes import Blend, Outputs, Votes
from raydal.adaptation.summary import CandidateRecord
from raydal.cluster.runner import Runner
from raydal.data.limits import FEWEST_ROWS
from raydal.errors import JobError
from raydal.evaluate import observing, selection
from raydal.evaluate.observing import HeldOutRows
from raydal.evaluate.own_domains import Case, evidence_for
from raydal.families.choice import BUILT_IN
from raydal.families.contract import Family
from raydal.families.settings import AdaptSettings
from raydal.track_record import TrackRecord
from raydal.units import Failure

_SLOW_FROM_GAIN, _SLOW_FROM_LOSS = 0.03, 0.1
"""The slow families are tried if own scales gain this much, and a new domain still costs this much
accuracy. Then the domains differ in a way that can be aligned, and scaling has not done it all."""
_TRIAL_DOMAINS, _TRIAL_LEAD, _SLOW_STEPS = 3, 0.01, 1000
"""They first meet only a few domains, and go on if they lead the best candidate there."""


class Request(NamedTuple):
    """A recipe to train for some domains, which have the same `training` domains."""

    recipe: Recipe
    training: tuple[int, ...]
    domains: tuple[int, ...]

    def each(self) -> list["Request"]:
        """The requests that need models of their own."""
        if not self.recipe.targeted:
            return [self]
        return [self._replace(domains=(number,)) for number in self.domains]


class HeldOutDomains:
    """The candidates, and what their models say of each held-out domain and each target."""

    def __init__(
        self, domains: Domains, settings: AdaptSettings, record: TrackRecord, runner: Runner
    ) -> None:
        self._domains = domains
        self._settings = settings
        self._record = record
        self._runner = runner
        self._folds = domains.folds()
        self.held_out = sorted(number for _, numbers in self._folds for number in numbers)
        self.candidates: list[Candidate] = []
        """Those that ran on every held-out domain."""
        self.votes: dict[int, Votes] = {}
        self.failures: dict[str, str] = {}
        """The error of each family that failed and is left out, by its name."""
        self._dropped: list[Candidate] = []

    def run(self, quick: Sequence[Candidate], asked: Sequence[Family]) -> None:
        """Run the `quick` candidates, the `asked` families, and any slow ones that may gain."""
        self._hold_out(quick, self.held_out)
        self.candidates = list(quick)
        # Only the first target's past may steer what is tried, since all targets share the folds.
        first = self._domains.targets[0]
        evidence, blend = self.evidence(first), self.blend(first)
        own_scales = sum(w for each, w in blend.items() if each.recipe.own_scales) > 0.5
        further = [candidates.of_family(each, own_scales=own_scales) for each in asked]
        if own_scales and self._much_to_gain(blend, evidence):
            slow = (BUILT_IN[name] for name in SLOW if BUILT_IN[name] not in asked)
            tried = [candidates.of_family(f, own_scales=True, steps=_SLOW_STEPS) for f in slow]
            further += self._promising(
                tried, max(blend, key=blend.__getitem__), evidence[-_TRIAL_DOMAINS:]
            )
        self._hold_out(further, self.held_out)
        self.candidates += [each for each in further if each.name not in self.failures]

    def _much_to_gain(self, blend: Blend, evidence: Sequence[int]) -> bool:
        def errors(votes: Votes) -> list[float]:
            pooled = votes.outputs[POOLED]
            within = pooled.task.loss(pooled.task.decide(votes.on_training(blend)), pooled.truth)
            each = [votes.worst_case(own)["error"] for own in ({self.candidates[0]: 1.0}, blend)]
            return [*each, within.mean()]

        pooled, blended, within = np.mean([errors(self.votes[n]) for n in evidence], 0)
        unit = 1 if self._domains.task.has_accuracy else 3 * pooled
        return bool(
            pooled - blended > _SLOW_FROM_GAIN * unit and blended - within > _SLOW_FROM_LOSS * unit
        )

    def _promising(
        self, tried: Sequence[Candidate], best: Candidate, numbers: Sequence[int]
    ) -> list[Candidate]:
        self._hold_out(tried, numbers)
        tried = [each for each in tried if each.name not in self.failures]
        means = self._scores([best, *tried], numbers)[0].mean(0)
        kept = list(itertools.compress(tried, means[1:] > means[0] + _TRIAL_LEAD))
        self._dropped = [each for each in tried if each not in kept]
        return kept

    def _hold_out(self, tried: Iterable[Candidate], numbers: Sequence[int]) -> None:
        recipes = dict.fromkeys(each.recipe for each in tried)
        requests = [
            Request(recipe, training, wanted)
            for training, held_out in self._folds
            for recipe in recipes
            if (wanted := tuple(n for n in held_out if n in numbers and not self._has(n, recipe)))
        ]
        self.fit(requests)

    def _has(self, number: int, recipe: Recipe) -> bool:
        return number in self.votes and recipe.name in self.votes[number].outputs

    def fit(self, requests: Sequence[Request]) -> Mapping[Request, list[Fitted]]:
        """Train the models of each request, and add their results to the `votes`."""
        requests = [each for request in requests for each in request.each()]
        keys = dict.fromkeys(each[1:] for each in requests)
        splits = {key: self._split(*key) for key in keys}
        units = [
            fitting.unit(each.recipe, splits[each[1:]], self._settings, number).attempted()
            for each in requests
            for number in range(splits[each[1:]].models)
        ]
        results, found = iter(self._runner.run(units)), {}
        for request in requests:
            own = list(itertools.islice(results, splits[request[1:]].models))
            fitted = [each for each in own if isinstance(each, Fitted)]
            if failure := next((each for each in own if isinstance(each, Failure)), None):
                if (
                    request.recipe in (each.recipe for each in self.candidates)
                    or not self.candidates
                ):
                    raise JobError(f"the candidate {request.recipe.name} failed: {failure.cause}")
                self.failures[request.recipe.name] = failure.cause
            else:
                self._add(request, splits[request[1:]], fitted)
                found[request] = fitted
        return found

    def _split(self, training: tuple[int, ...], numbers: tuple[int, ...]) -> Split:
        final = numbers[0] in self._domains.targets
        return self._domains.final(numbers) if final else self._domains.fold(training, numbers)

    def _add(self, request: Request, split: Split, results: Sequence[Fitted]) -> None:
        for place, number in enumerate(request.domains):
            if number not in self.votes:
                truth = self._domains.truth(number)
                self.votes[number] = Votes(request.training, truth, self._domains.goal)
            votes, own = self.votes[number], np.asarray(split.target.domains) == number
            outputs = Outputs.of(results, own, split.training, self._domains.task)
            votes.outputs[request.recipe.name] = outputs
            if request.recipe.name == POOLED:
                votes.distance = results[0].distances[place]
                votes.unfilled = results[0].unfilled[place]

    def evidence(self, number: int) -> list[int]:
        """The other held-out domains that may speak for a domain."""
        periods = [self._domains.all[each].period for each in self.held_out]
        places = evidence_for(self._domains.all[number].period, periods)
        return [self.held_out[place] for place in places if self.held_out[place] != number]

    def _scores(
        self, among: Sequence[Candidate], numbers: Sequence[int]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The (domains, candidates) metric and Brier score, and each domain's scored rows."""
        scores = np.array([[self.votes[n].scores(each) for each in among] for n in numbers])
        scores = scores.reshape(len(numbers), len(among), 2)
        rows = np.array([len(self._domains.labelled_rows(n)) for n in numbers])
        return scores[..., 0], scores[..., 1], rows

    def blend(self, number: int, among: Sequence[Candidate] | None = None) -> Blend:
        """The candidates that predict a domain, chosen without its own labels or later ones."""
        among = self.candidates if among is None else among
        if len(self._domains.all[number].rows) < FEWEST_ROWS:
            among = [each for each in among if not each.needs_rows]
        weights = selection.blend(*self._scores(among, self.evidence(number)))
        return {
            each: weight for each, weight in zip(among, weights.tolist(), strict=True) if weight
        }

    def case(self, number: int, blend: Blend) -> Case:
        """A domain as that blend meets it."""
        domain, votes = self._domains.all[number], self.votes[number]
        found, rows = votes.probabilities(blend), len(domain.rows)
        task = self._domains.task
        training = HeldOutRows(votes.on_training(blend), votes.outputs[POOLED].truth)
        belief = task.believed(votes.weighted(found), found)
        return Case(
            name=domain.name,
            rows=rows,
            figures=observing.all_figures(self._domains.goal, belief, votes.truth, rows),
            public=observing.by_record(task, found, training, votes.distance, self._record),
            period=domain.period,
            distance=votes.distance,
            horizon=self._domains.horizon(number, votes.training),
            unfilled=votes.unfilled,
        )

    def records(self, target: int) -> list[CandidateRecord]:
        """What each candidate gained on the domains that speak for a target."""
        blend, evidence, found = self.blend(target), self.evidence(target), []
        for candidate in [*self.candidates, *self._dropped]:
            met = [n for n in evidence if self._has(n, candidate.recipe)]
            metric, _, rows = self._scores([self.candidates[0], candidate], met)
            gain = error = None
            if met:
                gain, error = (x.item() for x in selection.mean_and_error(np.diff(metric), rows))
            found.append(
                CandidateRecord(
                    name=candidate.name,
                    domains=len(met),
                    gain=gain,
                    standard_error=0.0 if candidate.name == POOLED else error,
                    weight=blend.get(candidate, 0.0),
                )
            )
        return found
