"""The jobs that a sweep can tune: how each makes a trial, and scores it without target labels."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from raydal.adaptation.members import COLLAPSED
from raydal.data.coding import complete_rows
from raydal.data.domain import Domain
from raydal.data.pixels import as_pixels
from raydal.data.readers import read, read_domains, read_pair, require_roles
from raydal.data.roles import Request
from raydal.errors import InputError
from raydal.identifiability.certificate import split_count
from raydal.jobs.adapt import choice
from raydal.jobs.adapt import settings as adapt
from raydal.jobs.adapt.job import AdaptJob
from raydal.jobs.certify import settings as certify
from raydal.jobs.certify.job import CertifyJob
from raydal.jobs.certify.splits import cut
from raydal.jobs.invariant import settings as invariant
from raydal.jobs.invariant.job import InvariantJob
from raydal.jobs.job import Job
from raydal.jobs.oracle import accuracy_interval
from raydal.runs.folder import Run
from raydal.runs.invariant import InvariantSummary
from raydal.runs.summaries import AdaptSummary
from raydal.runs.sweep import Fault
from raydal.seeds import derive
from raydal.settings import choose_preset

Values = Mapping[str, Any]

_VALIDATION = 0.2
_TUNING_DELTA = 0.25
"""Two trials, so that a first split is cut into no more than three."""


class Verdict(NamedTuple):
    scores: dict[str, float | None]
    """Lower is better."""
    fault: Fault | None = None
    reason: str | None = None
    oracle_accuracy: float | None = None


@dataclass
class Subject:
    """A job with its data, and the settings that all trials share."""

    SCORES: ClassVar[tuple[str, ...]]
    """The first is the default."""
    ROLE: ClassVar[str] = "encoder"
    """The setting that may name a user's function."""
    FIXED: ClassVar[Mapping[str, str]] = {}
    """The settings that must not vary, with the reasons."""

    domains: Sequence[Domain]
    settings: Any
    families: Sequence[str] = ()
    own: dict[str, Callable[..., Any]] = field(default_factory=dict)
    """The user's functions by name. A trial's process could not import them."""

    @staticmethod
    def read(data: Any, request: Request, folder: Path) -> Sequence[Domain]:
        raise NotImplementedError

    @staticmethod
    def preset(name: str, domains: Sequence[Domain], changes: Values) -> Any:
        raise NotImplementedError

    def resolve(self, values: Values) -> Any:
        """A trial's settings. It refuses values that are wrong whatever the data."""
        return self.settings.changed(values)

    def job(self, values: Values) -> Job:
        raise NotImplementedError

    def judge(self, job: Any, run: Run) -> Verdict:
        raise NotImplementedError

    def final(self, values: Values) -> Job | None:
        """A job to run with the best values, if their trial is not the result."""
        return None


def _counted(data: Any, wanted: str, fits: bool) -> list[Any]:
    if not fits:
        raise InputError(f"data must be {wanted}, and it lists {len(data)}")
    return list(data.values() if isinstance(data, Mapping) else data)


class Adapting(Subject):
    SCORES = ("womp", "divergence")

    @staticmethod
    def read(data: Any, request: Request, folder: Path) -> Sequence[Domain]:
        source, target = _counted(data, "a source and a target", len(data) == 2)
        return read_pair(source, target, request, folder)

    @staticmethod
    def preset(name: str, domains: Sequence[Domain], changes: Values) -> Any:
        return choose_preset(adapt.PRESETS, name)(*(d.name for d in domains)).changed(changes)

    def _families(self, values: Values) -> Sequence[str]:
        asked = values.get("family", self.families)
        return [*map(str, asked)] if isinstance(asked, list | tuple) else [str(asked)]

    def resolve(self, values: Values) -> Any:
        choice.check_names(self._families(values), own=True)
        return super().resolve({key: value for key, value in values.items() if key != "family"})

    def job(self, values: Values) -> Job:
        (source, target), settings = self.domains, self.resolve(values)
        own = self.own.get(settings.encoder)
        return AdaptJob(source, target, settings, self._families(values), own)

    def judge(self, job: AdaptJob, run: Run) -> Verdict:
        """A trial without a floor has a fault: its members would agree for nothing."""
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
        verdict = Verdict(scores, oracle_accuracy=summary.oracle_accuracy)
        if summary.accuracy_floor is not None:
            return verdict
        reason = "; ".join(each.message for each in summary.warnings if each.code == "no-floor")
        return verdict._replace(
            fault="collapsed" if COLLAPSED in reason else "unaligned", reason=reason
        )


class Certifying(Subject):
    """Trials see the first split alone, so that the others stay fresh for the certificate."""

    SCORES = ("error",)
    ROLE = "mapper"
    FIXED = dict.fromkeys(["seed", "delta", "augment"], "it decides which rows the first split has")

    @staticmethod
    def read(data: Any, request: Request, folder: Path) -> Sequence[Domain]:
        (given,) = _counted(data, "one domain", len(data) == 1)
        domain = read(given, "the data", request, folder)
        require_roles(request, labelled=domain, identified=domain)
        return [complete_rows(as_pixels(domain))]

    @staticmethod
    def preset(name: str, domains: Sequence[Domain], changes: Values) -> Any:
        augmented = changes.get("augment") not in (None, "none")
        return choose_preset(certify.PRESETS, name)(augmented).changed(changes)

    def job(self, values: Values) -> Job:
        (domain,), settings = self.domains, self.resolve(values)
        changes = {"delta": _TUNING_DELTA, "seed": derive(settings.seed, "tuning")}
        if settings.augment:
            # Another seed gives other draws, of which the certificate sees none.
            changes["augment"] = settings.augment // split_count(settings.delta)
        else:
            domain = domain.take(cut(domain, settings)[0].origins.numpy())
        domain = replace(domain, name=f"the first split of {domain.name}", labels=None)
        settings = settings.changed(changes | {"rival": False, "diagnostics": False})
        return CertifyJob(domain, settings, self.own.get(settings.mapper))

    def judge(self, job: CertifyJob, run: Run) -> Verdict:
        errors = run.tables["trials"]["operator_error"].to_pylist()
        if None in errors:
            return Verdict({"error": None}, "diverged", "the mapper found no finite map")
        if max(errors) >= 1:
            return Verdict({"error": max(errors)}, "unaligned", "the mapper missed the rotation")
        return Verdict({"error": max(errors)})

    def final(self, values: Values) -> Job:
        settings = self.resolve(values)
        return CertifyJob(self.domains[0], settings, self.own.get(settings.mapper))


class Pooling(Subject):
    """Trials of `invariant` set some training labels aside. Held-out labels steer nothing."""

    SCORES = ("error", "divergence")
    FIXED = dict.fromkeys(["validation", "held_out"], "it decides which rows give the score")

    @staticmethod
    def read(data: Any, request: Request, folder: Path) -> Sequence[Domain]:
        _counted(data, "two domains or more", len(data) > 1)
        return read_domains(data, request, folder)

    @staticmethod
    def preset(name: str, domains: Sequence[Domain], changes: Values) -> Any:
        make = choose_preset(invariant.PRESETS, name)
        settings = make([domain.name for domain in domains], domains[0].images)
        return settings.changed({"validation": _VALIDATION, "umap": False, **changes})

    def job(self, values: Values) -> Job:
        settings = self.resolve(values)
        job = InvariantJob(self.domains, settings, (), self.own.get(settings.encoder))
        if not any(len(split.validation) for split in job.problem.splits):
            raise InputError("no domain has labels enough to score a trial: raise validation")
        return job

    def judge(self, job: InvariantJob, run: Run) -> Verdict:
        summary = run.summary
        assert isinstance(summary, InvariantSummary)
        means, chance = summary.critics[-1], 1 / len(self.domains)
        accuracy = [means.validation_accuracy[domain.name] for domain in job.problem.domains]
        scores: dict[str, float | None] = {
            "error": 1 - min(each for each in accuracy if each is not None),
            "divergence": ((means.probe_accuracy or 0) - chance) / (1 - chance),
        }
        right = guessed = rows = 0.0
        for number, split in enumerate(job.problem.splits):
            counts = job.problem.labels(number, split.validation).bincount(minlength=1)
            rows += len(split.validation)
            right += len(split.validation) * (accuracy[number] or 0)
            guessed += int(counts.max())
        least, _ = accuracy_interval(right / rows, int(rows)) or (math.nan, math.nan)
        if least > guessed / rows:
            return Verdict(scores, oracle_accuracy=means.min_accuracy)
        reason = "it is not clearly better than guessing each domain's commonest class"
        return Verdict(scores, "collapsed", reason, means.min_accuracy)


SUBJECTS: dict[str, type[Subject]] = {
    "adapt": Adapting,
    "certify": Certifying,
    "invariant": Pooling,
}
