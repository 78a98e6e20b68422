"""Every built-in family keeps the contract that users' families are held to."""

import pytest
from samples import SMALL

from raydal.adaptation.family_check import violation
from raydal.families.choice import BUILT_IN
from raydal.families.settings import AdaptSettings

QUICKLY = SMALL | {
    "network.steps": 60,
    "mlp.steps": 100,
    "orthogonal.steps": 300,
    "map.restarts": 4,
}


@pytest.mark.parametrize("name", [name for name in BUILT_IN if name != "own"])
def test_it_passes_the_check(name):
    assert violation(BUILT_IN[name], AdaptSettings(seeds=1).changed(QUICKLY)) is None
