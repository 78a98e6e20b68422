"""The built-in families."""

import importlib

from raydal.families.contract import Family

# As module.Class, in the order in which a result lists them. Of the automatic ones that do not
# need the same columns, the first is the most general.
_FAMILIES = (
    "boosted.BoostedTrees",
    "forest.ExtraTrees",
    "logistic.LogisticRegression",
    "reweighted.Reweighted",
    "self_trained_logistic.SelfTrainedLogistic",
    "source_only.SourceOnly",
    "standardised.Standardised",
    "ranked.Ranked",
    "linear.Linear",
    "transport.OptimalTransport",
    "augmented.Augmented",
    "shared.Shared",
    "self_trained.SelfTrained",
    "own.Own",
    "map.Map",
    "cnn.CNN",
    "orthogonal.Orthogonal",
    "mlp.MLP",
)


def _make(path: str) -> Family:
    module, _, name = path.partition(".")
    family: Family = getattr(importlib.import_module(f"raydal.families.{module}"), name)()
    return family


BUILT_IN = {family.name: family for family in map(_make, _FAMILIES)}
BASELINE = BUILT_IN["source-only"]
