"""Trials of `adapt`."""

import statistics
from collections.abc import Sequence
from pathlib import Path

from raydal.adaptation.settings import AdaptSettings
from raydal.data.readers import read_pair
from raydal.data.roles import Request
from raydal.data.rows import Rows
from raydal.ensemble.members import COLLAPSED
from raydal.families import choice
from raydal.families.own import Own
from raydal.families.settings import PRESETS
from raydal.jobs.adapt.job import AdaptJob
from raydal.jobs.job import Job
from raydal.jobs.tune.tunable import Data, TunableJob, Values, checked_count
from raydal.runs.folder import Run
from raydal.runs.summaries import AdaptSummary
from raydal.runs.sweep import Outcome
from raydal.settings import choose_preset


class TunableAdapt(TunableJob[AdaptSettings]):
    SCORES = ("womp", "divergence")
    FIXED = dict.fromkeys(["divergence.*"], "a weaker probe would score better")

    @staticmethod
    def read(data: Data, request: Request, folder: Path) -> Sequence[Rows]:
        source, target = checked_count(data, "a source and a target", len(data) == 2)
        return read_pair(source, target, request, folder)

    @staticmethod
    def preset(name: str, domains: Sequence[Rows], changes: Values) -> AdaptSettings:
        return choose_preset(PRESETS, name)(*(d.name for d in domains)).changed(changes)

    def _families(self, values: Values) -> list[object]:
        asked = values.get("family", self.families)
        names = asked if isinstance(asked, list | tuple) else [asked]
        return [self.own.get(str(name), str(name)) for name in names]

    def resolve(self, values: Values) -> AdaptSettings:
        choice.resolve(self._families(values))
        changes = {key: value for key, value in values.items() if key != "family"}
        # An encoder would add `own` to every trial, and win for the families that it is to beat.
        if "family" in values and Own.name not in self._families(values):
            changes["encoder"] = None
        return super().resolve(changes)

    def job(self, values: Values) -> Job:
        (source, target), settings = self.domains, self.resolve(values)
        own = self.own.get(str(settings.encoder))
        return AdaptJob(source, target, settings, self._families(values), own)

    def score(self, job: AdaptJob, run: Run) -> Outcome:
        """WOMP and the divergence. A trial whose members give no floor has a fault."""
        summary = run.summary
        assert isinstance(summary, AdaptSummary)
        models = {model.name: model for model in summary.models}
        predictor = models[summary.predictor]
        family = next(each for each in summary.families if each.name == predictor.family)
        divergences = [models[name].divergence or 0.0 for name in family.worst_case_set]
        scores = {
            "womp": predictor.womp,
            "divergence": statistics.fmean(divergences) if divergences else None,
        }
        outcome = Outcome(scores, oracle_accuracy=summary.oracle_accuracy)
        reason = "; ".join(each.message for each in summary.warnings if each.code == "no-floor")
        if summary.accuracy_floor is not None or not reason:
            return outcome
        return outcome._replace(
            fault="collapsed" if COLLAPSED in reason else "unaligned", reason=reason
        )
