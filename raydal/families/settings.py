"""The presets of `adapt`: the shared settings, and each built-in family's under its name."""

from typing import Any

import pydantic

from raydal.adaptation.settings import AdaptSettings
from raydal.ensemble.womp import WompSettings
from raydal.families.registry import BUILT_IN
from raydal.nn.divergence import DivergenceSettings

_PRESETS = {name: family.presets for name, family in BUILT_IN.items() if family.presets}
_FIELDS: dict[str, Any] = {name: (type(p["quick"]), p["quick"]) for name, p in _PRESETS.items()}
AllSettings = pydantic.create_model(
    "AllSettings", __base__=AdaptSettings, __module__=__name__, **_FIELDS
)


def quick(source: str, target: str) -> AdaptSettings:
    """Smaller batches and discriminators than the paper's, and fewer, bolder steps."""
    return AllSettings()


def paper(source: str, target: str) -> AdaptSettings:
    """B.2 to B.4, which treat MNIST and USPS apart from the other experiments."""
    own = {name: presets.get("paper", presets["quick"]) for name, presets in _PRESETS.items()}
    settings = AllSettings(adda=True, divergence=DivergenceSettings(), womp=WompSettings(), **own)
    if {name.partition(":")[0] for name in (source, target)} != {"mnist", "usps"}:
        return settings
    decays = {
        f"{family}.{network}_decay": 1e-3
        for family in ("orthogonal", "mlp", "cnn")
        for network in ("classifier", "discriminator")
    }
    unwhitened = {"orthogonal.whiten": False, "mlp.whiten": False}
    return settings.changed({"rows": 1800, **unwhitened, **decays, "cnn.classifier_decay": 1e-2})


PRESETS = {"quick": quick, "paper": paper}
