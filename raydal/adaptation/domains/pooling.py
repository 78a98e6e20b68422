"""Train on several domains: hold them out, fit the chosen candidates, and say what to expect."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from raydal.adaptation.domains import candidates
from raydal.adaptation.domains.candidates import POOLED
from raydal.adaptation.domains.holding_out import HeldOutDomains, Request
from raydal.adaptation.domains.splits import Domains
from raydal.adaptation.domains.storing import FinalModels
from raydal.adaptation.domains.votes import Blend, Voter
from raydal.adaptation.mixing import StoredModel
from raydal.adaptation.training import ByDomain, Outcome
from raydal.cluster.runner import Runner
from raydal.data.limits import FEWEST_ROWS
from raydal.data.rows import Rows
from raydal.errors import InputError
from raydal.evaluate import coverage
from raydal.evaluate.evaluation import Candidate, Ensemble
from raydal.evaluate.own_domains import Case, OwnDomains, domain_record
from raydal.evaluate.predictions import FamilyTraits, HeldOut, Predictions
from raydal.evaluate.summary import DomainRecord
from raydal.evaluate.worst_case import worst_case_sets
from raydal.families.choice import COMBINED
from raydal.families.contract import Family
from raydal.families.settings import AdaptSettings
from raydal.runs.predictor import DomainsRecord, KnownDomain, PredictorRecord
from raydal.shift.columns import columns_by_domain
from raydal.shift.domains import tree_divergence
from raydal.track_record import TrackRecord

if TYPE_CHECKING:
    from raydal.nn.networks import MakeEncoder

_PREDICTOR = "blend"
_CALIBRATING_DOMAINS = 20
_LATE_FROM = 2
"""New rows are much later if they lie this many times as far ahead as any period that was measured
or estimated."""


class Pooling:
    """A run with several labelled domains or several targets. The constructor checks the input."""

    def __init__(
        self,
        source: Rows,
        target: Rows,
        settings: AdaptSettings,
        families: Sequence[Family],
        labelled: np.ndarray | None,
    ) -> None:
        self._domains, self._settings = Domains(source, target, settings), settings
        self.prepared = self._domains.prepared(labelled)
        problem = self.prepared.problem
        self._quick = candidates.quick(
            problem.task,
            has_numbers=bool(problem.origins.has_units.any()),
            in_time_order=source.periods is not None,
        )
        self.asked = candidates.added(families, self._quick)
        for family in self.asked:
            if reason := family.unsuitable(problem):
                raise InputError(f"the family {family.name} {reason}")

    def run(self, record: TrackRecord, encoder: "MakeEncoder | None", runner: Runner) -> Outcome:
        domains, problem = self._domains, self.prepared.problem
        held_out = HeldOutDomains(domains, self._settings, record, runner)
        held_out.run(self._quick, self.asked)
        blends = {
            number: held_out.blend(number) for number in (*held_out.held_out, *domains.targets)
        }
        # The run cannot train for a domain that it has yet to see, and a few rows show no scale.
        last = domains.targets[-1]
        portable = [c for c in held_out.candidates if not c.recipe.targeted]
        for_new = held_out.blend(last, portable)
        for_any = held_out.blend(last, [each for each in portable if not each.needs_rows])
        chosen = [*(blends[number] for number in domains.targets), for_new, for_any]
        models = self._fit(held_out, chosen, encoder)

        cases = {number: held_out.case(number, blend) for number, blend in blends.items()}
        evidence = {number: [cases[n] for n in held_out.evidence(number)] for number in cases}
        records = [
            self._record(number, held_out, blends, cases, evidence.get(number, []), record)
            for number in range(len(domains.all))
        ]
        own = OwnDomains.of(
            {cases[n]: evidence[n] for n in domains.targets}, records, domains.goal, record
        )

        # The held-out domains have measured what related rows in the target can do.
        context = replace(
            problem.context,
            goal=domains.goal,
            independent_target_rows=len(problem.target.x),
            same_units=True,
            own_domains=own,
            failed_families=tuple(held_out.failures),
        )
        members = self._members(held_out, models, blends)
        (worst,) = worst_case_sets(list(members.values()), context)
        probabilities = np.zeros_like(next(iter(members.values())).target[0])
        for number in domains.targets:
            rows = problem.target.domains == number
            for voter, weight in held_out.votes[number].voters(blends[number]).items():
                probabilities[rows] += weight * members[voter].target[0, rows]
        blend = Candidate(
            _PREDICTOR, COMBINED, "the methods that did best on the held-out domains", probabilities
        )

        stored, known = self._stored(held_out, models, blends, for_new, for_any)
        horizon = max(each.horizon for each in cases.values())
        latest = domains.all[domains.labelled[-1]]
        if latest.period is not None:
            changes = {
                "late_from": latest.period + _LATE_FROM * horizon,
                "last_labelled": latest.name,
            }
            known = known.model_copy(update=changes)
        coded = {each.name: domains.coded(number) for number, each in enumerate(domains.all)}
        by_domain = ByDomain(
            predictor=known,
            domains=records,
            candidates=held_out.records(last),
            columns=columns_by_domain(coded, domains.codings[0]),
            class_weights=held_out.votes[domains.targets[0]].class_weights,
            held_out=[
                held_out.votes[n].held_out(blends[n]) for n in held_out.evidence(domains.targets[0])
            ],
        )
        plain = [
            each.target[0]
            for voter, each in members.items()
            if voter == Voter(POOLED, voter.family)
        ]
        return Outcome(
            predictions=list(members.values()),
            ensembles=[Ensemble(worst, [blend])],
            stored={_PREDICTOR: stored},
            baseline=np.mean(plain, 0),
            failures=held_out.failures,
            by_domain=by_domain,
        )

    def _fit(
        self, held_out: HeldOutDomains, blends: Sequence[Blend], encoder: "MakeEncoder | None"
    ) -> FinalModels:
        """Train pooling and every recipe of these blends, on the past of each target."""
        domains, problem = self._domains, self.prepared.problem
        chosen = [self._quick[0], *(candidate for blend in blends for candidate in blend)]
        pasts: dict[tuple[int, ...], tuple[int, ...]] = {}
        for number in domains.targets:
            past = domains.past(number)
            pasts[past] = (*pasts.get(past, ()), number)
        recipes = dict.fromkeys(each.recipe for each in chosen)
        requests = [Request(recipe, *each) for each in pasts.items() for recipe in recipes]
        record = PredictorRecord(
            **PredictorRecord.fields_of(problem.task),
            shape=problem.target.x.shape[1:],
            reading=self.prepared.reading,
            parts=[],
        )
        return FinalModels(held_out.fit(requests), held_out.votes, record, encoder)

    def _record(
        self,
        number: int,
        held_out: HeldOutDomains,
        blends: Mapping[int, Blend],
        cases: Mapping[int, Case],
        evidence: Sequence[Case],
        record: TrackRecord,
    ) -> DomainRecord:
        domain = self._domains.all[number]
        fields: dict[str, object] = {
            "labelled": len(self._domains.labelled_rows(number)),
            "target": number in self._domains.targets,
        }
        if number not in cases:
            return DomainRecord(name=domain.name, rows=len(domain.rows)).model_copy(update=fields)
        fields["blend"] = {each.name: weight for each, weight in blends[number].items()}
        fields |= held_out.votes[number].worst_case(blends[number])
        if number in held_out.held_out:
            fields |= self._row_figures(number, held_out, blends)
        return domain_record(cases[number], evidence, self._domains.goal, record).model_copy(
            update=fields
        )

    def _row_figures(
        self, number: int, held_out: HeldOutDomains, blends: Mapping[int, Blend]
    ) -> dict[str, object]:
        """A held-out domain's residuals, and the coverage of intervals or sets from the others."""
        task, fields = self._domains.task, dict[str, object]()
        level = self._settings.coverage or task.usual_coverage
        own = held_out.votes[number].held_out(blends[number]) if level else None
        others = held_out.evidence(number)[-_CALIBRATING_DOMAINS:]
        if level and own and others:
            samples = [held_out.votes[n].held_out(blends[n]) for n in others]
            fields["coverage"] = coverage.reached(task, own, coverage.limit(task, samples, level))
        if own and not task.classes:
            residuals = own.truth - task.decide(own.outputs)
            fields["residuals"] = np.quantile(residuals, [0.05, 0.25, 0.5, 0.75, 0.95]).tolist()
        return fields

    def _members(
        self, held_out: HeldOutDomains, models: FinalModels, blends: Mapping[int, Blend]
    ) -> dict[Voter, Predictions]:
        """The pooled families and those of the targets' blends, on the sample of all targets."""
        domains, target = self._domains, self.prepared.problem.target
        last, voters = domains.targets[-1], dict[Voter, float]()
        for number in domains.targets:
            voters |= held_out.votes[number].voters({self._quick[0]: 1.0, **blends[number]})
        like = held_out.votes[last].outputs[POOLED].target
        outputs = np.zeros((len(voters), len(target.x), like.shape[2]), like.dtype)
        for number in np.unique(np.asarray(target.domains)).tolist():
            x, rows = domains.coded(number), target.domains == number
            for voter, own in zip(voters, outputs, strict=True):
                parts = models.fitted_to(models.parts(number, {voter: 1.0}), number, x)
                own[rows] = models.outputs(parts, target.x[rows])
        recipes = {each.recipe.name: each.recipe for each in held_out.candidates}
        members = {}
        for voter, own in zip(voters, outputs, strict=True):
            fitted, name = held_out.votes[last].outputs[voter.recipe], models.name(last, voter)
            divergence = np.array([tree_divergence(fitted.held_out[voter.family], own)])
            members[voter] = Predictions(
                family=FamilyTraits(name, recipes[voter.recipe].families[voter.family].method),
                names=[name],
                held_out=[HeldOut(fitted.rows, fitted.held_out[voter.family])],
                target=own[None],
                divergence=divergence,
                score_divergence=divergence,
            )
        return members

    def _stored(
        self,
        held_out: HeldOutDomains,
        models: FinalModels,
        blends: Mapping[int, Blend],
        for_new: Blend,
        for_any: Blend,
    ) -> tuple[StoredModel, DomainsRecord]:
        """The parts for any rows, and those for each known domain and for new ones."""
        domains, last = self._domains, self._domains.targets[-1]
        general, portable = (
            models.parts(last, held_out.votes[last].voters(b)) for b in (for_any, for_new)
        )
        corrects, known = any(each.needs_rows for each in for_new), []
        for number, domain in enumerate(domains.all):
            parts = None
            if number in domains.targets:
                parts = models.parts(number, held_out.votes[number].voters(blends[number]))
            elif corrects and len(domains.labelled_rows(number)) >= FEWEST_ROWS:
                parts = portable
            parts = parts and models.fitted_to(parts, number, domains.coded(number))
            known.append(
                KnownDomain(name=domain.name, target=number in domains.targets, parts=parts)
            )
        record = DomainsRecord(known=known, for_new=portable if corrects else None)
        used = [*general, *(record.for_new or ()), *(p for each in known for p in each.parts or ())]
        return StoredModel(general, models.arrays(used)), record
