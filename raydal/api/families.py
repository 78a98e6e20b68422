"""`check_family`, for the authors of families."""

from raydal.cluster.session import import_ray
from raydal.errors import InputError
from raydal.jobs.user_code import imported


def check_family(family: object) -> None:
    """Check on a small table that a family keeps the contract, and can be sent to workers.

    Args:
        family: Anything that `adapt` takes as one family.

    Raises:
        InputError: It does not, for the reason given. What the family raises is passed on.

    Examples:
        >>> from sklearn.naive_bayes import GaussianNB
        >>> raydal.check_family(GaussianNB())
    """
    import_ray()
    from raydal.cluster.shipping import pack
    from raydal.families.check import violation
    from raydal.families.choice import resolve

    (found,) = resolve([imported(family, "family")])
    pack(f"the family {found.name}", found)
    if reason := violation(found):
        raise InputError(f"the family {found.name}: {reason}")
