"""Trials of `certify`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from raydal.certify.certificate import split_count
from raydal.certify.job import CertifyJob
from raydal.certify.settings import PRESETS, CertifySettings
from raydal.certify.splits import cut, grouping
from raydal.data.pixels import as_pixels
from raydal.data.readers import read
from raydal.data.roles import Request
from raydal.data.rows import Rows
from raydal.features.coding_choice import complete_rows
from raydal.jobs.job import Job
from raydal.jobs.tune.tunable import Data, TunableJob, Values, checked_count
from raydal.runs.folder import Run
from raydal.runs.sweep import Outcome
from raydal.sampling import derive
from raydal.settings import choose_preset

_TUNING_DELTA = 0.25
"""Two trials, so that a first split is cut into no more than three."""


class TunableCertify(TunableJob[CertifySettings]):
    """Trials see the first split alone, so that the others stay fresh for the certificate."""

    SCORES = ("error",)
    ROLE = "mapper"
    FIXED = dict.fromkeys(["seed", "delta", "augment"], "it decides which rows the first split has")

    @staticmethod
    def read(data: Data, request: Request, folder: Path) -> Sequence[Rows]:
        (given,) = checked_count(data, "one domain", len(data) == 1)
        domain = read(given, "the data", request, folder)
        return [complete_rows(as_pixels(domain))[0]]

    @staticmethod
    def preset(name: str, domains: Sequence[Rows], changes: Values) -> CertifySettings:
        augmented = changes.get("augment") not in (None, "none")
        return choose_preset(PRESETS, name)(augmented).changed(changes)

    def job(self, values: Values) -> Job:
        (domain,), settings = self.domains, self.resolve(values)
        changes = {"delta": _TUNING_DELTA, "seed": derive(settings.seed, "tuning")}
        if settings.augment:
            # Another seed gives other draws, of which the certificate sees none.
            changes["augment"] = settings.augment // split_count(settings.delta)
        else:
            first, *_ = cut(domain, settings, grouping(domain, settings))
            domain = domain.take(first.origins.numpy())
        domain = replace(domain, name=f"the first split of {domain.name}", labels=None)
        settings = settings.changed(changes | {"rival": False, "diagnostics": False})
        return CertifyJob(domain, settings, self.own.get(settings.mapper))

    def score(self, job: CertifyJob, run: Run) -> Outcome:
        errors = run.tables["trials"]["operator_error"].to_pylist()
        if None in errors:
            return Outcome({"error": None}, "diverged", "the mapper found no finite map")
        if max(errors) >= 1:
            return Outcome({"error": max(errors)}, "unaligned", "the mapper missed the rotation")
        return Outcome({"error": max(errors)})

    def final(self, values: Values) -> Job:
        settings = self.resolve(values)
        return CertifyJob(self.domains[0], settings, self.own.get(settings.mapper))
