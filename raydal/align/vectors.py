"""What `align` asks of its rows: numbers alone, and no gaps."""

from raydal.data.rows import Rows
from raydal.errors import InputError, listed


def check_vectors(domain: Rows) -> None:
    if domain.images:
        raise InputError(f"{domain.name} holds images, and align takes vectors: embed them first")
    kinds = zip(domain.names, domain.kinds, strict=True)
    if others := [name for name, kind in kinds if kind != "number"]:
        raise InputError(
            f"{domain.name} has columns that are not numbers: {listed(others)}. Name the rows' ids "
            "with --id, and leave out the rest with --drop"
        )
    if domain.gaps.any():
        names = [name for name, gaps in zip(domain.names, domain.gaps, strict=True) if gaps]
        raise InputError(f"{domain.name} lacks values in {listed(names)}: remove those rows")
