"""The advice of `assess` is something that its user can do."""

import numpy as np
import pandas as pd

import raydal


def test_no_warning_advises_sample_which_needs_a_run_of_adapt():
    rng = np.random.default_rng(0)
    source, target = (pd.DataFrame(rng.random((200, 2)), columns=["one", "two"]) for _ in range(2))
    result = raydal.assess(source.assign(label=rng.integers(2, size=200)), target, workers=0)
    said = " ".join([str(result), *(each.message for each in result.warnings)])
    assert "assess again" in said
    assert "raydal sample" not in said
