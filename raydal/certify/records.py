"""A certificate's findings as the fields and tables of its run."""

import math
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from raydal.certify import verdict
from raydal.certify.certificate import column_bound
from raydal.certify.features import Features
from raydal.certify.label_bound import label_bound
from raydal.certify.labels import LabelTrials
from raydal.certify.mapping import MapUnits
from raydal.certify.rival import Evidence, Rival
from raydal.certify.summary import ClassSwap, LabelClassifier, RivalEvidence
from raydal.records import Notice, notices


def label_figures(found: LabelTrials | None, features: Features, delta: float) -> dict[str, Any]:
    if not found:
        return {}
    bound, confidence = label_bound(found.changes, delta)
    classifier = LabelClassifier(
        dim=features.label_dim,
        accuracy=found.accuracy,
        commonest_share=found.commonest_share,
        confidence=confidence,
        changed=[trial.changed / trial.rows for trial in found.changes],
    )
    return {"label_bound": bound, "label_trials": classifier}


def rival_evidence(evidence: Evidence, swaps: list[ClassSwap] | None) -> RivalEvidence:
    near, far, error, moments = evidence
    return RivalEvidence(
        near_accuracy=near,
        far_accuracy=far,
        standard_error=error,
        near_mismatch=moments and moments.near,
        far_mismatch=moments and moments.far,
        swaps=swaps,
    )


def bounds(findings: verdict.Findings) -> dict[str, Any]:
    moved = [] if findings.dependent else findings.movements
    return {
        "bound": findings.bound,
        "column_bound": None if findings.dependent else column_bound(findings.errors, findings.dim),
        "projection_bound": 2 * max(m.rms for m in moved) if moved else None,
        "direction_bound": 2 * max(m.worst for m in moved) if moved else None,
    }


def margin_figures(margins: Tensor | None, bound: float) -> dict[str, Any]:
    names = ("margin", "share_beyond_bound", "share_beyond_twice_bound")
    if margins is None:
        return dict.fromkeys(names)
    figures = [margins.quantile(0.5), *((margins > k * bound).double().mean() for k in (1, 2))]
    return dict(zip(names, map(float, figures), strict=True))


def quantiles(margins: Tensor) -> pa.Table:
    shares = torch.arange(101).double() / 100
    return pa.table(
        {"quantile": shares.numpy(), "margin": margins.double().quantile(shares).numpy()}
    )


def trials_table(findings: verdict.Findings, rival: Rival | None) -> pa.Table:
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


def trial_notices(findings: verdict.Findings, mapping: MapUnits) -> list[Notice]:
    failures = [
        Notice(code="mapper-failed", message=f"the mapper raised {error}")
        for error in dict.fromkeys(mapping.errors)
    ]
    messages = {
        "diverged": mapping.diverged
        and f"{mapping.diverged:,} of the mapper's restarts diverged, and are left out: if many "
        "did, lower adversarial.lr",
        "projection-unchecked": not (findings.lossless or findings.whiten_each)
        and "dimensions were dropped by one PCA, which can hide a symmetry of the raw data: "
        "the bounds hold for the kept features only. --whiten each checks for that",
        "projection-failed": findings.bound < 2
        and not all(moved.passes for moved in findings.movements)
        and "the projection check failed: the bound and the shares beyond it hold for the kept "
        "features only, and not for the raw data. Go by the verdict",
    }
    return failures + notices(messages)
