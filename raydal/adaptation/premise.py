"""The checks of the floor's premise that rest on the diagnosis of the shift."""

from collections.abc import Sequence

import torch
from torch import Tensor

from raydal.adaptation.problem import Problem
from raydal.adaptation.shift import Shift
from raydal.constants import ClassPriors, Diagnosis, Estimate, Overlap
from raydal.ensemble import trust
from raydal.ensemble.ensemble import Ensemble
from raydal.ensemble.trust import Verdict
from raydal.errors import listed
from raydal.records import Label
from raydal.runs.summaries import Check, ShiftRecord


def verdict(problem: Problem, ensemble: Ensemble, classes: Sequence[Label]) -> Verdict:
    worst, rows = ensemble.worst_case, min(len(problem.labels), len(problem.target.x))
    predicted = ensemble.trained[-1].probabilities.argmax(1)
    shift = None if ensemble.independent else problem.shift
    shares = trust.class_shares(_expected(problem, shift), worst.vote.mean(0), rows, classes)
    if ensemble.independent:
        return Verdict([trust.uniqueness(worst, problem.priors), shares], len(classes), None)
    adapting = torch.tensor([member.adapts for member in ensemble.ids])
    diversity = trust.diversity(worst, predicted, adapting)
    if not shift:
        overlap = Check(
            name="overlap", passed=None, finding="the overlap of images is not measured"
        )
        return Verdict([overlap, shares, diversity], len(classes), None)
    error = worst.members.source_error.nan_to_num(1).min()
    if shares.passed and shift.kind == "batch" and 1 - error < ClassPriors.SEPARATE_CLASSES:
        finding = "rescaling takes the class shares to be the source's, which cannot be checked"
        shares = Check(name="class shares", passed=None, finding=finding)
    passed, finding, unsupported = _overlap(problem, shift, ensemble, rows)
    overlap = Check(name="overlap", passed=passed, finding=finding)
    checks = [overlap, *_categories(problem, shift, ensemble), shares, diversity]
    return Verdict(checks, len(classes), unsupported, 1 - float(error))


def _expected(problem: Problem, shift: Shift | None) -> Tensor:
    """The class shares that the explanation of the shift implies."""
    if not shift:
        return problem.priors
    totals = problem.labels.bincount(shift.full_importance.double()) * shift.class_weights
    return totals / totals.sum()


def _overlap(
    problem: Problem, shift: Shift, ensemble: Ensemble, rows: int
) -> tuple[bool | None, str, float | None]:
    """Whether the domains overlap as a kept member sees them, and the unsupported skill."""
    kept, moved = ensemble.kept_ids(), listed(problem.names(shift.moved))
    if shift.rescaled and not any(member.rescales for member in kept):
        if any(member.adapts for member in kept):
            return None, "the target needs rescaling, which the families may or may not do", None
        return False, "the target needs rescaling, and no model adapts to it", 1.0
    if shift.moved and not any(member.skips_moved for member in kept):
        doubt = max(shift.unsupported, Estimate.UNCHECKED)
        return False, f"the domains do not overlap in {moved}, which all models read", doubt
    if shift.moved and shift.unsupported > Overlap.MOST_UNSUPPORTED:
        finding = f"the domains do not overlap in {moved}, on which the labels depend"
        return False, finding, shift.unsupported
    if not shift.moved and shift.outside > Overlap.MOST_OUTSIDE:
        after = ", even after rescaling" * bool(shift.rescaled)
        finding = f"{shift.outside:.0%} of the target's rows are unlike any of the source's{after}"
        return False, finding, shift.unsupported
    if rows < Diagnosis.FEWEST_ROWS:
        return None, f"{rows} rows are too few to measure the domains' overlap", None
    how = f" but for {moved}" if shift.moved else " after rescaling" * bool(shift.rescaled)
    return True, f"the domains overlap{how}", shift.unsupported


def _categories(problem: Problem, shift: Shift, ensemble: Ensemble) -> list[Check]:
    skipped = shift.moved if any(member.skips_moved for member in ensemble.kept_ids()) else []
    shares = {column: share for column, share in problem.unseen.items() if column not in skipped}
    if not shares:
        return []
    worst = max(shares, key=shares.__getitem__)
    if shares[worst] <= Overlap.MOST_OUTSIDE:
        return [Check(name="categories", passed=True, finding="few categories are new")]
    name = listed(problem.names([worst]))
    finding = f"in {shares[worst]:.0%} of the target's rows, {name} has a value that is new"
    return [Check(name="categories", passed=False, finding=finding)]


def shift_record(
    problem: Problem, ensemble: Ensemble, classes: Sequence[Label]
) -> ShiftRecord | None:
    """The diagnosis by the columns' names, for the ensemble that predicts."""
    if ensemble.independent or not (shift := problem.shift):
        return None
    shares = zip(map(str, classes), (problem.priors * shift.class_weights).tolist(), strict=True)
    follows = [
        any(member.rescales for member in ensemble.ids) or not shift.rescaled,
        any(member.skips_moved for member in ensemble.ids) or not shift.moved,
        any(member.adapts for member in ensemble.ids),
    ]
    return ShiftRecord(
        kind=shift.kind,
        outside=shift.outside,
        class_shares=dict(sorted(shares)) if (shift.class_weights != 1).any() else None,
        rescaled=problem.names(shift.rescaled),
        moved=problem.names(shift.moved),
        left_out=problem.names(shift.left_out),
        applied=all(follows),
    )
