"""From the figures of a certificate to its verdict, in words that one can act on."""

import math
from dataclasses import dataclass
from typing import Literal

from raydal.identifiability.certificate import NO_SYMMETRY_BELOW, TrialError, operator_bound
from raydal.identifiability.pairing import PASSES_AT_RMS, Movement
from raydal.identifiability.rival import AS_GOOD_WITHIN, NEAR_ALIGNS_AT, Evidence

Verdict = Literal["identifiable", "ambiguous", "undecided"]

_PASSES_AT_ERROR = NO_SYMMETRY_BELOW / (2 + NO_SYMMETRY_BELOW)
"""The ε at which 2ε / (1 − ε) reaches √3."""


@dataclass(frozen=True)
class Findings:
    errors: list[TrialError]
    movements: list[Movement]
    """Of the projection check; empty if there was none."""
    whiten_each: bool
    lossless: bool
    dim: int
    split_rows: int

    @property
    def bound(self) -> float:
        return operator_bound(self.errors, self.whiten_each)

    @property
    def passed(self) -> bool:
        return self.bound < NO_SYMMETRY_BELOW and all(m.passes for m in self.movements)


def decide(findings: Findings, evidence: Evidence | None) -> tuple[Verdict, str]:
    """The verdict and its reason."""
    if findings.passed and findings.whiten_each:
        features = (
            "The data have" if findings.lossless else f"The {findings.dim} kept features have"
        )
        return "identifiable", (
            f"{features} no affine symmetry but the identity, so at most one affine map can align "
            "another domain with them."
        )
    if findings.passed:
        return "undecided", (
            "With one whitening for all splits the trials bound orthogonal symmetries, but cannot "
            "rule them out. Use --whiten each for a verdict."
        )
    if evidence and evidence.ambiguous:
        return "ambiguous", (
            "A map far from the identity aligns held-out rows as well as one near it, so "
            "unlabelled data cannot choose between the two. Break the tie with a few target "
            "labels, or with what you know of the features."
        )
    return "undecided", _obstacle(findings, evidence)


def _obstacle(findings: Findings, evidence: Evidence | None) -> str:
    trials = list(
        zip(
            findings.errors,
            findings.movements or [Movement(0, 0)] * len(findings.errors),
            strict=True,
        )
    )
    more_rows = "Add rows, or lower --dim."
    if failed := sum(math.inf in (error.operator, moved.rms) for error, moved in trials):
        return (
            f"The mapper failed in {failed} of {len(trials)} trials: it returned no finite map, or "
            f"a split varies in fewer than {findings.dim} dimensions. Check the mapper, add rows, "
            "or lower --dim."
        )
    few = f"Too few rows: {findings.split_rows:,} a split"
    if findings.split_rows < 2 * findings.dim**2:
        return f"{few} cannot pin down a map in {findings.dim} dimensions. {more_rows}"
    if evidence and evidence.near > NEAR_ALIGNS_AT:
        return f"{few}, and not even a map near the identity aligns held-out rows. {more_rows}"
    if evidence and evidence.far - evidence.near - 2 * evidence.standard_error <= AS_GOOD_WITHIN:
        return f"{few} do not show whether a far map aligns as well as the identity. {more_rows}"

    missed = sum(e.operator >= _PASSES_AT_ERROR or not m.passes for e, m in trials)
    misses = f"missed the identity in {missed} of {len(trials)} trials"
    if findings.movements and all(moved.rms <= PASSES_AT_RMS for moved in findings.movements):
        return (
            f"The mapper {misses}, along a direction of little variance: that is a weak symmetry, "
            f"or too few rows to see that direction. {more_rows}"
        )
    worse = ", though the far maps that were found align worse" if evidence else ""
    return f"The mapper {misses}{worse}. Raise --restarts, add rows, or lower --dim."


def not_covered(findings: Findings, augmented: bool) -> list[str]:
    """What no verdict and no bound of this run speaks of."""
    gaps = ["non-linear maps", "whether a correct map exists at all"]
    if not findings.lossless:
        gaps.append("the dropped dimensions")
        kind = "non-orthogonal symmetries" if findings.movements else "symmetries"
        gaps.append(f"{kind} of the raw data, which the projection may have broken")
    if augmented:
        gaps.append("the original data: this certifies the augmented distribution")
    return gaps
