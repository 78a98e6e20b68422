"""What a sweep needs of each job: how it makes a trial, and scores it without target labels."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from raydal import stats
from raydal.adaptation.backbone import fetched_weights
from raydal.adaptation.job import AdaptJob
from raydal.adaptation.summary import AdaptSummary
from raydal.certification.certificate import split_count
from raydal.certification.job import CertifyJob
from raydal.certification.settings import PRESETS as CERTIFY_PRESETS
from raydal.certification.settings import CertifySettings
from raydal.certification.splits import cut, related
from raydal.cluster.job import Job
from raydal.data.domains import domains_of
from raydal.data.pixels import as_pixels
from raydal.data.readers import read, read_domains, read_pair
from raydal.data.roles import Request
from raydal.data.rows import Rows
from raydal.errors import InputError
from raydal.families import choice
from raydal.families.networks import Own
from raydal.families.settings import PRESETS as ADAPT_PRESETS
from raydal.families.settings import AdaptSettings
from raydal.features.coding_choice import complete_rows
from raydal.invariance.job import InvariantJob
from raydal.invariance.problem import draw_splits
from raydal.invariance.settings import PRESETS as INVARIANT_PRESETS
from raydal.invariance.settings import InvariantSettings, resolved
from raydal.invariance.summary import InvariantSummary
from raydal.metrics import METRICS
from raydal.runs.folder import Run
from raydal.sampling import derive
from raydal.settings import JobSettings, choose_preset
from raydal.sweeps.summary import Fault, Outcome

Data = Sequence[object] | Mapping[str, object]
Values = Mapping[str, object]


S = TypeVar("S", bound=JobSettings)


@dataclass
class TunableJob(Generic[S]):
    """A job with its data, and the settings that all trials share."""

    SCORES: ClassVar[tuple[str, ...]]
    """The names of the job's scores. The first is the default."""
    ROLE: ClassVar[str] = "encoder"
    """The setting that may name a user's function."""
    FIXED: ClassVar[Mapping[str, str]] = {}
    """Patterns of the settings that must not vary, with the reasons."""

    domains: Sequence[Rows]
    settings: S
    families: Sequence[object] = ()
    own: dict[str, Any] = field(default_factory=dict)
    """The user's functions and families by name. A trial's process could not import them."""

    @staticmethod
    def read(data: Data, request: Request, folder: Path) -> Sequence[Rows]:
        raise NotImplementedError

    @staticmethod
    def preset(name: str, domains: Sequence[Rows], changes: Values) -> S:
        raise NotImplementedError

    @property
    def scores(self) -> tuple[str, ...]:
        """The `SCORES`, with any that only these data allow."""
        return self.SCORES

    def resolve(self, values: Values) -> S:
        """A trial's settings. It refuses values that are wrong whatever the data."""
        return self.settings.changed(values)

    def job(self, values: Values) -> Job:
        raise NotImplementedError

    def score(self, job: Any, run: Run) -> Outcome:
        raise NotImplementedError

    def final(self, values: Values) -> Job | None:
        """A job to run with the best values, if their trial is not the result."""
        return None


def checked_count(data: Data, wanted: str, fits: bool) -> list[object]:
    if not fits:
        raise InputError(f"data must be {wanted}, and it lists {len(data)}")
    return list(data.values() if isinstance(data, Mapping) else data)


class TunableAdapt(TunableJob[AdaptSettings]):
    """Trials of `adapt` are scored by the figures that `evaluate` put in their summaries."""

    SCORES = ("womp", "divergence")
    FIXED = dict.fromkeys(["divergence.*"], "a weaker probe would score better") | dict.fromkeys(
        ["metric", "positive", "cost"], "scores by different metrics cannot be compared"
    )

    @staticmethod
    def read(data: Data, request: Request, folder: Path) -> Sequence[Rows]:
        alone = len(data) == 1 and bool(request.domain or request.time)
        source, *target = checked_count(data, "a source and a target", alone or len(data) == 2)
        return read_pair(source, target[0] if target else None, request, folder)

    @property
    def scores(self) -> tuple[str, ...]:
        """Held-out domains measure what WOMP only bounds."""
        held_out = self.domains[0].has_domains and len(domains_of(self.domains[0])) > 1
        return ("held-out", *self.SCORES) if held_out else self.SCORES

    @staticmethod
    def preset(name: str, domains: Sequence[Rows], changes: Values) -> AdaptSettings:
        return choose_preset(ADAPT_PRESETS, name)(*(d.name for d in domains)).changed(changes)

    def _families(self, values: Values) -> list[object]:
        asked = values.get("family", self.families)
        names = asked if isinstance(asked, list | tuple) else [asked]
        return [self.own.get(str(name), str(name)) for name in names]

    def resolve(self, values: Values) -> AdaptSettings:
        choice.resolve(self._families(values))
        changes = {key: value for key, value in values.items() if key != "family"}
        settings = super().resolve(changes)
        if name := settings.pretrained:
            if name not in self.own:
                self.own[name] = fetched_weights(settings, *self.domains)
        # An encoder would add `own` to every trial, and win for the families that it is to beat.
        elif "family" in values and Own.name not in self._families(values):
            settings = settings.changed({"encoder": None})
        return settings

    def job(self, values: Values) -> Job:
        (source, target), settings = self.domains, self.resolve(values)
        own = self.own.get(str(settings.encoder))
        if settings.pretrained:
            return AdaptJob(source, target, settings, self._families(values), weights=own)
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
        if measured := [each.measured for each in summary.domains if each.measured is not None]:
            mean = statistics.fmean(measured)
            scores["held-out"] = mean if METRICS[summary.metric].is_loss else 1 - mean
        outcome = Outcome(scores, oracle_accuracy=summary.oracle_accuracy, metric=summary.metric)
        if measured or not family.no_floor:
            return outcome
        reason = "; ".join(each.message for each in summary.warnings if each.code == "no-floor")
        reason = reason or f"its models' agreement is no evidence ({family.no_floor})"
        fault: Fault = "collapsed" if family.no_floor == "collapsed" else "unaligned"
        return outcome._replace(fault=fault, reason=reason)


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
        if request.domain or request.time:
            raise InputError("certify reads one domain: leave out --domain and --time")
        domain = read(given, "the data", request, folder)
        return [complete_rows(as_pixels(domain))[0]]

    @staticmethod
    def preset(name: str, domains: Sequence[Rows], changes: Values) -> CertifySettings:
        augmented = changes.get("augment") not in (None, "none")
        return choose_preset(CERTIFY_PRESETS, name)(augmented).changed(changes)

    def job(self, values: Values) -> Job:
        (domain,), settings = self.domains, self.resolve(values)
        changes = {"delta": _TUNING_DELTA, "seed": derive(settings.seed, "tuning")}
        if settings.augment:
            # Another seed gives other draws, of which the certificate sees none.
            changes["augment"] = settings.augment // split_count(settings.delta)
        else:
            (first, *_), _ = cut(related(domain, settings), settings)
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


_VALIDATION = 0.2


class TunableInvariant(TunableJob[InvariantSettings]):
    """Trials of `invariant` set some training labels aside. Held-out labels steer nothing."""

    SCORES = ("error", "divergence")
    FIXED = dict.fromkeys(
        ["validation", "held_out*", "seed", "labels", "rows"],
        "it decides which rows give the score",
    ) | {"features": "it decides the preset's other values"}

    @staticmethod
    def read(data: Data, request: Request, folder: Path) -> Sequence[Rows]:
        checked_count(data, "two domains or more", len(data) > 1 or bool(request.domain))
        if request.time:
            raise InputError("invariant knows no order in time: pass the column as --domain")
        return read_domains(data, request, folder)

    @staticmethod
    def preset(name: str, domains: Sequence[Rows], changes: Values) -> InvariantSettings:
        changes = {"validation": _VALIDATION, "umap": False, **changes}
        names = [domain.name for domain in domains]
        return resolved(choose_preset(INVARIANT_PRESETS, name), names, domains[0].images, changes)

    def job(self, values: Values) -> Job:
        settings = self.resolve(values)
        job = InvariantJob(self.domains, settings, (), self.own.get(str(settings.encoder)))
        if not any(len(split.validation) for split in draw_splits(self.domains, settings)):
            raise InputError("no domain has labels enough to score a trial: raise validation")
        return job

    def score(self, job: InvariantJob, run: Run) -> Outcome:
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
        least, _ = stats.interval(right / rows, rows)
        if least > guessed / rows:
            return Outcome(scores, oracle_accuracy=means.min_accuracy)
        reason = "it is not clearly better than guessing each domain's commonest class"
        return Outcome(scores, "collapsed", reason, means.min_accuracy)


TUNABLE_JOBS: dict[str, type[TunableJob]] = {
    "adapt": TunableAdapt,
    "certify": TunableCertify,
    "invariant": TunableInvariant,
}
