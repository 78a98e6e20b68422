"""The demo's three jobs, on the digits that ship with scikit-learn."""

from functools import partial
from pathlib import Path

import numpy as np
import torch

from raydal.adaptation.job import AdaptJob
from raydal.certification.job import CertifyJob
from raydal.certification.settings import PRESETS as CERTIFY_PRESETS
from raydal.certification.settings import CertifySettings
from raydal.cluster.job import Job
from raydal.data.named import NAMED
from raydal.data.rows import make_rows
from raydal.families.settings import PRESETS as ADAPT_PRESETS
from raydal.families.settings import AdaptSettings
from raydal.nn.orthogonal import haar
from raydal.nn.training import stream
from raydal.sampling import derive
from raydal.settings import Settings


class DemoSettings(Settings):
    adapt: AdaptSettings
    certify: CertifySettings


_FOR_FEW_ROWS = {
    "adapt.map.restarts": 32,
    "adapt.classifier.steps": 1500,
    "adapt.womp.steps": 1000,
    "certify.dim": 3,
    "certify.label_bound": False,
    "certify.diagnostics": False,
}
"""`quick` suits tens of thousands of rows."""
_DEFORMED = {"certify.augment": 18_000}
"""1,797 rows are too few for a certificate."""
_MIRRORED_DELTA = 0.01
"""At the usual δ, up to one demo in 32 would certify the digits that have a symmetry."""


def _preset(name: str) -> DemoSettings:
    usual = DemoSettings(
        adapt=ADAPT_PRESETS[name]("digits", "rotated digits"), certify=CERTIFY_PRESETS[name](False)
    )
    return usual.changed({**_DEFORMED, **(_FOR_FEW_ROWS if name == "quick" else {})})


PRESETS = {name: partial(_preset, name) for name in CERTIFY_PRESETS}


def demo_jobs(settings: DemoSettings) -> dict[str, Job]:
    """Adapt to digits seen through a rotation; certify the digits, and then with their mirrors."""
    images, labels = NAMED["digits"](Path())
    x = images.reshape(len(images), -1).astype(float)
    generator = stream(derive(settings.adapt.seed, "demo"))
    plain, hidden = (half.numpy() for half in torch.randperm(len(x), generator=generator).chunk(2))
    source = make_rows("digits", x[plain], labels[plain])
    rotated = x[hidden] @ haar(x.shape[1], generator).numpy()
    target = make_rows("rotated digits", rotated, labels[hidden])
    digits = make_rows("digits", images, labels)
    both_ways = np.concatenate([images, images[..., ::-1]]), np.tile(labels, 2)
    stricter = settings.certify.changed({"delta": min(settings.certify.delta, _MIRRORED_DELTA)})
    return {
        "adapt": AdaptJob(source, target, settings.adapt, ["map"]),
        "certify": CertifyJob(digits, settings.certify),
        "certify-mirrored": CertifyJob(make_rows("mirrored digits", *both_ways), stricter),
    }
