"""Which labels are numbers to predict, and which are classes."""

import numpy as np
import pyarrow as pa
import pytest

from raydal.data.quantities import are_quantities

RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("labels", "numbers"),
    [
        (RNG.normal(size=3000), True),
        (RNG.normal(45, 12, 3000).astype(int), True),
        (RNG.triangular(10, 90, 100, 5000).astype(int), True),
        (RNG.poisson(20, 3000), True),
        (RNG.choice(RNG.lognormal(10, 1, 100).astype(int), 3000), True),
        ([f"{each} kg" for each in RNG.integers(10**6, size=3000)], True),
        (RNG.integers(1, 11, 3000), False),
        (RNG.integers(100, size=3000), False),
        (RNG.zipf(1.5, 3000).clip(max=30), False),
        (RNG.choice(RNG.integers(10_000, 99_999, 40), 3000), False),
        ([f"class {each}x" for each in RNG.integers(40, size=3000)], False),
    ],
)
def test_amounts_and_counts_are_numbers_and_grades_and_codes_are_classes(labels, numbers):
    assert are_quantities(pa.array(labels)) is numbers
