"""The `certify` job: the trials, the projection check, the rival search, and the verdict."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from raydal.cluster.runner import Runner
from raydal.data.coding_choice import complete_rows
from raydal.data.domain import Domain
from raydal.data.pixels import as_pixels
from raydal.errors import InputError
from raydal.identifiability import verdict
from raydal.identifiability.certificate import TrialError, algorithm_1, column_bound
from raydal.identifiability.features import Features, choose_features, with_near_ties
from raydal.identifiability.pairing import Movement, Pairing, pairing_with
from raydal.identifiability.rival import Evidence, Rival
from raydal.identifiability.settings import CertifySettings
from raydal.jobs.certify import rival_examples, rivals
from raydal.jobs.certify.diagnostics import Labelled, moment_conditions
from raydal.jobs.certify.mapping import MapUnits, UserMapper
from raydal.jobs.job import describe
from raydal.jobs.user_code import find_function
from raydal.nn.training import stream
from raydal.preparation import splits
from raydal.preparation.splits import Split
from raydal.runs.folder import Run
from raydal.runs.summaries import (
    CertifySummary,
    ClassSwap,
    Notice,
    RivalEvidence,
    data_notices,
    notices,
)
from raydal.seeds import derive
from raydal.units import Unit


class CertifyJob:
    def __init__(
        self, domain: Domain, settings: CertifySettings, mapper: UserMapper | None = None
    ) -> None:
        domain, self.columns = complete_rows(as_pixels(domain))
        self.domain, self.settings = domain, settings
        built_in, choices = settings.mappers.get(settings.mapper), ", ".join(settings.mappers)
        self.mapper = (
            mapper or built_in or find_function(settings.mapper, "mapper", f"{choices} or ")
        )
        self.record = describe("certify", settings, (domain, True))
        self.classes, unusable = _classes(domain)
        self.notices = data_notices(domain) + unusable
        if settings.augment:
            splits.check_deformable(domain, settings.augment, settings)
        else:
            self.prepared = self._with_features(splits.cut(domain, settings))
            self.notices += splits.repeated_rows(domain)

    def _with_features(self, parts: list[Split]) -> tuple[list[Split], Features]:
        rows, settings = [part.x for part in parts], self.settings
        try:
            return parts, choose_features(
                rows, settings.dim, settings.standardise, self.domain.column
            )
        except InputError as error:
            raise InputError(f"{self.domain.name}: {error}") from None

    def run(self, runner: Runner) -> Run:
        settings, mapping = self.settings, MapUnits(runner, self.mapper, self.settings)
        parts, features = (
            self._with_features(
                splits.deformed(self.domain, settings.augment, settings, runner.each)
            )
            if settings.augment
            else self.prepared
        )
        whitened = [features.kept.whitening()(part.x) for part in parts]
        checked = settings.whiten == "each" and not features.lossless
        pairings = _pairings(parts, features, runner) if checked else None
        trials = self._trials("trials", whitened, mapping)
        projected = self._projection_check(parts, pairings(), mapping) if pairings else ()
        # These short units come last, and keep every worker busy while the trials end.
        labelled, conditions = self._labelled(parts, whitened), None
        if settings.diagnostics:
            rows = (z[part.independent] for z, part in zip(whitened, parts, strict=True))
            conditions = moment_conditions(rows, _unwhitening(features), settings.seed, runner)
        measured = labelled and labelled.margins(runner)
        findings = verdict.Findings(
            list(map(TrialError.of, trials)),
            list(projected),
            settings.whiten == "each",
            features.lossless,
            features.dim,
            len(parts[0].independent),
        )

        rival = None
        if settings.rival and not findings.passed:
            rival = _rival(
                parts, (pairings or _pairings(parts, features, runner))(), features, mapping
            )
        decision, reason = verdict.decide(findings, rival and rival.evidence)
        saved = rival if decision == "ambiguous" else None

        tables, diagnostics, swaps = {"trials": _trials_table(findings, rival)}, None, None
        if conditions:
            diagnostics, tables["axes"] = conditions()
        if saved and labelled and self.classes:
            mapped = torch.cat([saved.read(part.x).float() for part in parts])
            swaps = labelled.swaps(mapped, self.classes.to_pylist())
        margins = measured() if measured else None
        if margins is not None:
            tables["margins"] = _quantiles(margins)
        summary = CertifySummary(
            data=self.domain.name,
            verdict=decision,
            reason=reason,
            not_covered=verdict.not_covered(findings, bool(settings.augment)),
            confidence=1 - 2.0 ** -len(findings.errors),
            rows=sum(map(len, whitened)),
            splits=len(parts),
            augmented=bool(settings.augment),
            whiten=settings.whiten,
            dim=features.dim,
            dimensions_dropped=not features.lossless,
            variance_kept=features.variance_kept,
            **_bounds(findings),
            **_margins(margins, findings.bound),
            evidence=rival and _evidence(rival.evidence, swaps),
            diagnostics=diagnostics,
            columns=self.columns,
            warnings=[
                *self.notices,
                *(Notice(code="data", message=note) for note in features.notes),
                *_notices(findings, mapping),
            ],
        )
        weights, pictures = {}, {}
        if saved:
            weights["rival"] = rival_examples.weights(saved, features)
        if saved and self.domain.images:
            pictures["rival"] = rival_examples.picture(saved, features, parts[0].x)
        elif saved:
            tables["examples"] = rival_examples.examples(
                saved, features, parts[0], self.domain.columns
            )
        return Run(summary, self.record, tables, weights, pictures)

    def _trials(
        self, stage: str, samples: list[Tensor], mapping: MapUnits, *, rough: bool = False
    ) -> Iterator[Tensor]:
        rotations = stream(derive(self.settings.seed, "rotations", stage))
        find_maps = partial(mapping.find_maps, stage, rough=rough)
        return algorithm_1(
            samples, find_maps, rotations, whiten_each=self.settings.whiten == "each"
        )

    def _projection_check(
        self, parts: list[Split], pairings: list[Pairing], mapping: MapUnits
    ) -> Iterator[Movement]:
        own = [pairings[0].first, *(pairing.other for pairing in pairings)]
        samples = [pca.whitening()(part.x) for pca, part in zip(own, parts, strict=True)]
        # The splits' principal axes differ by far more than a rough map errs.
        maps = self._trials("projection check", samples, mapping, rough=True)
        return map(Pairing.movement, pairings, maps)

    def _labelled(self, parts: list[Split], whitened: list[Tensor]) -> Labelled | None:
        if self.classes is None:
            return None
        origins = torch.cat([part.origins for part in parts])
        labels = torch.from_numpy(self.domain.codes(self.classes))[origins]
        return Labelled.of(torch.cat([z.float() for z in whitened]), labels, self.settings.seed)


def _classes(domain: Domain) -> tuple[pa.Array | None, list[Notice]]:
    """The sorted classes, or a notice: only the margin needs labels."""
    if domain.labels is None:
        return None, []
    try:
        classes = domain.classes()
    except InputError as error:
        return None, [Notice(code="no-margin", message=f"{error}, so there is no margin")]
    if len(classes) < 2:
        message = f"{domain.name} has fewer than two classes, so there is no margin"
        return None, [Notice(code="no-margin", message=message)]
    return classes.sort(), []


def _pairings(
    parts: Sequence[Split], features: Features, runner: Runner
) -> Callable[[], list[Pairing]]:
    first = with_near_ties(features.components, features.dim, len(parts[0].x))
    calls = (partial(pairing_with, first, features.dim, features.lossless, p.x) for p in parts[1:])
    return runner.defer([Unit("principal components", c, threadable=True) for c in calls])


def _rival(
    parts: Sequence[Split], pairings: Sequence[Pairing], features: Features, mapping: MapUnits
) -> Rival | None:
    """The best rival map. None if no split is left to hold out, or one lacks a component."""
    if len(pairings) < 2 or not all(pairing.other.axes.any(0).all() for pairing in pairings):
        return None
    return rivals.search(parts, pairings, features, mapping)


def _evidence(evidence: Evidence, swaps: list[ClassSwap] | None) -> RivalEvidence:
    near, far, error = evidence
    return RivalEvidence(near_accuracy=near, far_accuracy=far, standard_error=error, swaps=swaps)


def _unwhitening(features: Features) -> Tensor:
    """The matrix from whitened features to the data's own geometry, up to a rotation."""
    return (
        torch.linalg.qr(features.kept.colouring()).R
        if features.lossless
        else features.kept.spreads.diag()
    )


def _bounds(findings: verdict.Findings) -> dict[str, Any]:
    moved = findings.movements
    return {
        "bound": findings.bound,
        "column_bound": column_bound(findings.errors, findings.dim),
        "projection_bound": 2 * max(m.rms for m in moved) if moved else None,
        "direction_bound": 2 * max(m.worst for m in moved) if moved else None,
    }


def _margins(margins: Tensor | None, bound: float) -> dict[str, Any]:
    names = ("margin", "share_beyond_bound", "share_beyond_twice_bound")
    if margins is None:
        return dict.fromkeys(names)
    figures = [margins.quantile(0.5), *((margins > k * bound).double().mean() for k in (1, 2))]
    return dict(zip(names, map(float, figures), strict=True))


def _quantiles(margins: Tensor) -> pa.Table:
    shares = torch.arange(101).double() / 100
    return pa.table(
        {"quantile": shares.numpy(), "margin": margins.double().quantile(shares).numpy()}
    )


def _trials_table(findings: verdict.Findings, rival: Rival | None) -> pa.Table:
    columns = {
        "operator_error": [error.operator for error in findings.errors],
        "column_error": [error.column for error in findings.errors],
        "projection_error": [moved.rms for moved in findings.movements],
        "direction_error": [moved.worst for moved in findings.movements],
        "near_accuracy": rival.accuracies[:, 0].tolist() if rival else [],
        "far_accuracy": rival.accuracies[:, 1].tolist() if rival else [],
    }
    count = len(findings.errors)
    figures = {
        name: pa.array(
            [v if math.isfinite(v) else None for v in values or [math.nan] * count], "double"
        )
        for name, values in columns.items()
    }
    return pa.table({"trial": range(count), **figures})


def _notices(findings: verdict.Findings, mapping: MapUnits) -> list[Notice]:
    failures = [
        Notice(code="mapper-failed", message=f"the mapper raised {error}")
        for error in dict.fromkeys(mapping.errors)
    ]
    messages = {
        "diverged": mapping.diverged
        and f"{mapping.diverged:,} of the mapper's restarts diverged, and are left out",
        "projection-unchecked": not (findings.lossless or findings.whiten_each)
        and "dimensions were dropped by one PCA, which can hide a symmetry of the raw data: "
        "the bounds hold for the kept features only. --whiten each checks for that",
        "projection-failed": findings.bound < 2
        and not all(moved.passes for moved in findings.movements)
        and "the projection check failed: the bound and the shares beyond it hold for the kept "
        "features only, and not for the raw data",
    }
    return failures + notices(messages)
