"""The `certify` job: the trials, the projection check, the rival search, and the verdict."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import pyarrow as pa
import torch
from torch import Tensor

from raydal.certification import records, splits, verdict
from raydal.certification.certificate import TrialError, algorithm_1
from raydal.certification.diagnostics import LabelledRows, moment_conditions
from raydal.certification.features import Features, choose_features
from raydal.certification.label_bound import label_trials
from raydal.certification.mapping import MapUnits, UserMapper
from raydal.certification.pairing import OwnComponents, Pairing, own_whitenings
from raydal.certification.rival import search_for_rival
from raydal.certification.sample_size import forecast_sample_size, mostly_discrete
from raydal.certification.settings import CertifySettings
from raydal.certification.splits import Split
from raydal.certification.summary import CertifySummary
from raydal.cluster.job import describe
from raydal.cluster.runner import Runner
from raydal.data.pixels import as_pixels
from raydal.data.rows import Rows
from raydal.errors import InputError
from raydal.features.coding_choice import complete_rows
from raydal.nn.training import stream
from raydal.records import Notice, data_notices
from raydal.runs.folder import Run
from raydal.sampling import derive
from raydal.user_code import find_function


class CertifyJob:
    """Certify one data set. The constructor checks the input, and `run` does the work."""

    def __init__(
        self, domain: Rows, settings: CertifySettings, mapper: UserMapper | None = None
    ) -> None:
        domain, self.columns = complete_rows(splits.related(as_pixels(domain), settings))
        self.domain, self.settings = domain, settings
        built_in, choices = settings.mappers.get(settings.mapper), ", ".join(settings.mappers)
        self.mapper = (
            mapper or built_in or find_function(settings.mapper, "mapper", f"{choices} or ")
        )
        given = replace(domain, groups=None) if domain.relation else domain
        self.record = describe("certify", settings, (given, True))
        self.classes, unusable = _classes(domain)
        self.notices = data_notices(domain.notes) + unusable
        self.dependent = False
        if settings.augment:
            splits.check_deformable(domain, settings.augment, settings)
        else:
            parts, self.dependent = splits.cut(domain, settings)
            self.prepared = self._with_features(parts)
            self.notices += splits.dependence_notices(domain)

    def _with_features(self, parts: list[Split]) -> tuple[list[Split], Features]:
        """The splits, with the features that are chosen from the first of them."""
        rows, settings = [part.x for part in parts], self.settings
        try:
            return parts, choose_features(
                rows, settings.dim, settings.standardise, self.domain.column
            )
        except InputError as error:
            raise InputError(f"{self.domain.name}: {error}") from None

    def run(self, runner: Runner) -> Run:
        """Run the trials and the checks, decide the verdict, and return what the run stores."""
        settings, mapping = self.settings, MapUnits(runner, self.mapper, self.settings)
        parts, features = (
            self._with_features(
                splits.deformed(self.domain, settings.augment, settings, runner.each)
            )
            if settings.augment
            else self.prepared
        )
        whitened = [features.kept.whitening()(part.x) for part in parts]
        check_projection = settings.whiten == "each" and not features.lossless
        bound_labels = self.classes is not None and settings.label_bound and not self.dependent
        dim = features.label_dim if bound_labels else features.dim
        pairings = OwnComponents(parts, features, dim, runner)
        if check_projection or bound_labels:
            pairings.start()
        trials = self._trials("trials", whitened, mapping)
        projected = (
            self._projection_check(parts, pairings.kept, mapping) if check_projection else ()
        )
        # These short units come last, and keep every worker busy while the trials end.
        labelled, conditions = self._labelled(parts, whitened), None
        if settings.diagnostics:
            rows = (z[part.independent] for z, part in zip(whitened, parts, strict=True))
            conditions = moment_conditions(rows, _unwhitening(features), settings.seed, runner)
        pending_margins = labelled and labelled.margins(runner)
        maps, own_maps = list(trials), list(projected)
        findings = verdict.Findings(
            errors=list(map(TrialError.of, maps)),
            movements=list(map(Pairing.movement, pairings.kept, own_maps))
            if check_projection
            else [],
            whiten_each=settings.whiten == "each",
            lossless=features.lossless,
            dim=features.dim,
            split_rows=len(parts[0].independent),
            rows=sum(map(len, whitened)),
            dependent=self.dependent,
            discrete=mostly_discrete(self.domain),
        )
        label_results = None
        if bound_labels:
            own_maps = own_maps or self._own_maps(parts, pairings.kept, maps, mapping)
            label_results = label_trials(
                parts, self._codes(), features, pairings.wide, own_maps, mapping
            )

        rival, forecast = None, None
        explain_failure = settings.rival and not (findings.passed or self.dependent)
        if explain_failure and all(pairing.full_rank for pairing in pairings.kept):
            # A trial's maps are tested on the other trials' splits, so it takes two trials.
            if len(parts) > 2:
                rival = search_for_rival(parts, pairings.kept, features, mapping)
            forecast = forecast_sample_size(self.domain, parts, pairings.kept[0], rival, mapping)
        decision = verdict.decide(findings, rival and rival.evidence, forecast)
        saved = rival if decision.verdict == "ambiguous" else None

        tables, diagnostics, swaps = {"trials": records.trials_table(findings, rival)}, None, None
        if conditions:
            diagnostics, tables["axes"] = conditions()
        if saved and labelled and self.classes:
            mapped = torch.cat([saved.read(part.x).float() for part in parts])
            swaps = labelled.swaps(mapped, self.classes.to_pylist())
        margins = pending_margins() if pending_margins else None
        if margins is not None:
            tables["margins"] = records.quantiles(margins)
        summary = CertifySummary(
            data=self.domain.name,
            reason=decision.reason,
            **decision._asdict(),
            not_covered=verdict.not_covered(findings, bool(settings.augment)),
            confidence=1 - 2.0 ** -len(findings.errors),
            rows=findings.rows,
            splits=len(parts),
            augmented=bool(settings.augment),
            whiten=settings.whiten,
            dim=features.dim,
            dimensions_dropped=not features.lossless,
            variance_kept=features.variance_kept,
            **records.bounds(findings),
            **records.margin_figures(margins, findings.bound),
            **records.label_figures(
                label_results() if label_results else None, features, settings.delta
            ),
            evidence=rival and records.rival_evidence(rival.evidence, swaps),
            diagnostics=diagnostics,
            columns=self.columns,
            warnings=[
                *self.notices,
                *(Notice(code="data", message=note) for note in features.notes),
                *records.trial_notices(findings, mapping),
            ],
        )
        weights, pictures = {}, {}
        if saved:
            weights["rival"] = records.rival_weights(saved, features)
        if saved and self.domain.images:
            pictures["rival"] = records.rival_picture(saved, features, parts[0].x)
        elif saved:
            tables["examples"] = records.rival_examples(
                saved, features, parts[0], self.domain.columns
            )
        return Run(summary, self.record, tables, weights, pictures)

    def _trials(
        self, stage: str, samples: list[Tensor], mapping: MapUnits, *, rough: bool = False
    ) -> Iterator[Tensor]:
        """Start Algorithm 1 on whitened `samples`. Each `stage` draws its own rotations."""
        rotations = stream(derive(self.settings.seed, "rotations", stage))
        find_maps = partial(mapping.find_maps, stage, rough=rough)
        return algorithm_1(
            samples, find_maps, rotations, whiten_each=self.settings.whiten == "each"
        )

    def _projection_check(
        self, parts: list[Split], pairings: list[Pairing], mapping: MapUnits
    ) -> Iterator[Tensor]:
        """Start Algorithm 1 again, with each split in its own whitened principal components."""
        samples = [
            whiten(part.x) for whiten, part in zip(own_whitenings(pairings), parts, strict=True)
        ]
        # The splits' principal axes differ by far more than a rough map errs.
        return self._trials("projection check", samples, mapping, rough=True)

    def _own_maps(
        self, parts: list[Split], pairings: list[Pairing], maps: list[Tensor], mapping: MapUnits
    ) -> list[Tensor]:
        """Maps between the splits' own components, for a run without a projection check.

        With one whitening for all splits the main trials could hide a symmetry, so new ones are
        run. Otherwise their maps only need a change of coordinates.
        """
        if self.settings.whiten == "once":
            return list(
                self._projection_check(
                    parts, pairings, replace(mapping, mapper=self.settings.moments)
                )
            )
        return [each.back().pinverse() @ t for each, t in zip(pairings, maps, strict=True)]

    def _codes(self) -> Tensor:
        """The class number of each row of the data, or −1 where it has no label."""
        return torch.from_numpy(self.domain.codes(self.classes))

    def _labelled(self, parts: list[Split], whitened: list[Tensor]) -> LabelledRows | None:
        if self.classes is None:
            return None
        labels = self._codes()[torch.cat([part.origins for part in parts])]
        return LabelledRows.of(torch.cat([z.float() for z in whitened]), labels, self.settings.seed)


def _classes(domain: Rows) -> tuple[pa.Array | None, list[Notice]]:
    """The sorted classes, or None and a warning if the labels are unusable. Labels are optional."""
    if domain.labels is None:
        return None, []
    try:
        classes = domain.classes()
    except InputError as error:
        cause = str(error)
    else:
        if len(classes) >= 2:
            return classes.sort(), []
        cause = f"{domain.name} has fewer than two classes"
    message = (
        f"{cause}, so there is no margin or label bound: name a column of classes with --label"
    )
    return None, [Notice(code="no-margin", message=message)]


def _unwhitening(features: Features) -> Tensor:
    """The matrix from whitened features to the data's own geometry, up to a rotation."""
    return (
        torch.linalg.qr(features.kept.colouring()).R
        if features.lossless
        else features.kept.spreads.diag()
    )
