"""Checks that need no job: of the identifiability paper's moment conditions, and of a family."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from raydal.api.options import TaskName
from raydal.cluster.session import import_ray
from raydal.data.rows import make_rows
from raydal.errors import InputError
from raydal.packages import TRAINING, needs
from raydal.user_code import imported

if TYPE_CHECKING:
    from torch import Tensor

    from raydal.certification.conditions import SecondMomentConditions, ThirdMomentConditions

_FEWEST = 10


@needs("torch")
def second_moment_conditions(
    x: object, *, resamples: int = 200, seed: int = 0
) -> "SecondMomentConditions":
    """Check Proposition 3.2 on the rows of `x`: distinct eigenvalues, and skew along each axis.

    This is a diagnostic with bootstrap uncertainty, and not a certificate.

    Args:
        x: (rows, columns).
        resamples: The size of the bootstrap.
        seed: Its seed.

    Returns:
        Whether the proposition `holds`, with `eigenvalues`, `gap_noise` and `distinct` for the
        gaps, and `orders`, `odd_moments`, `standard_errors` and `skewed` for the axes.

    Examples:
        >>> raydal.second_moment_conditions(X_source).holds
        True
    """
    from raydal.certification.conditions import check_second_moments
    from raydal.nn.training import stream

    (rows,) = _checked([x], resamples)
    return check_second_moments(rows, resamples, stream(seed))


@needs("tensorly", "torch")
def third_moment_conditions(
    *views: object, resamples: int = 50, seed: int = 0
) -> "ThirdMomentConditions":
    """Check Proposition 3.3 on one array of rows, or on three exchangeable views of each item.

    One view is centred and whitened. Three are whitened by the mean of x ⊗ x′ over two views, as
    in Remark 3.4, so that a topic's share is 1 / weight² and the topic is weight × factor.
    This is a diagnostic with bootstrap uncertainty, and not a certificate.

    Args:
        views: One array or three, each (rows, columns).
        resamples: The size of the bootstrap.
        seed: Its seed.

    Returns:
        Whether the proposition `holds`, with `dim` and `rank`; the CP decomposition's `weights` and
        `factors`; `residual`, `noise` and `unique` (condition 2); `distinct` and
        `distinct_weights` (condition 3); and `pinned`, a basis that every symmetry leaves fixed.

    Examples:
        >>> raydal.third_moment_conditions(X_source).dim
        4
    """
    from raydal.certification.conditions import check_third_moments
    from raydal.certification.moments import MOST_DIM
    from raydal.nn.training import stream

    if len(views) not in (1, 3):
        raise InputError(f"give one view or three, not {len(views)}")
    rows = _checked(views, resamples)
    if len(rows) == 1 and rows[0].shape[1] > MOST_DIM:
        raise InputError(
            f"the third moment of {rows[0].shape[1]} columns is too large: keep {MOST_DIM} or fewer"
        )
    return check_third_moments(rows, resamples, stream(seed))


@needs(*TRAINING, "ray")
def check_family(family: object, task: TaskName | None = None) -> None:
    """Check on a small table that a family keeps the contract, and can be sent to workers.

    Args:
        family: Anything that `adapt` takes as one family.
        task: The kind of label to check it on. By default classes, unless it is a scikit-learn
            regressor.

    Raises:
        InputError: It does not, for the reason given. What the family raises is passed on.

    Examples:
        >>> from sklearn.naive_bayes import GaussianNB
        >>> raydal.check_family(GaussianNB())
    """
    import_ray()
    from raydal.adaptation.family_check import violation
    from raydal.cluster.shipping import pack
    from raydal.families.choice import resolve

    (found,) = resolve([imported(family, "family")])
    pack(f"the family {found.name}", found)
    if reason := violation(found, task=task):
        raise InputError(f"the family {found.name}: {reason}")


def _checked(views: Sequence[object], resamples: int) -> list["Tensor"]:
    import torch

    rows = [torch.tensor(make_rows("the data", view).x).flatten(1).double() for view in views]
    if any(view.isnan().any() for view in rows):
        raise InputError("the data has missing values: fill them, or remove their rows")
    if len({view.shape for view in rows}) > 1:
        raise InputError("the three views must have the same shape")
    if min(len(rows[0]), resamples) < _FEWEST:
        raise InputError(f"the bootstrap needs at least {_FEWEST} rows and {_FEWEST} resamples")
    if (rows[0] == rows[0][0]).all():
        raise InputError("all rows are the same: check how the data were saved")
    return rows
