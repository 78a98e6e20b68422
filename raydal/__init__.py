"""Domain adaptation that says how far its result can be trusted."""

import importlib
from typing import TYPE_CHECKING

from raydal.errors import InputError, JobError

if TYPE_CHECKING:
    from raydal.api.checks import check_family, second_moment_conditions, third_moment_conditions
    from raydal.api.estimator import AdaptClassifier, AdaptRegressor
    from raydal.api.jobs import adapt, align, assess, benchmark, certify, demo, invariant, tune
    from raydal.api.results import (
        Adaptation,
        Alignment,
        Assessment,
        Benchmark,
        Certificate,
        Comparison,
        Invariance,
        Prediction,
        Sample,
        Tuning,
        load,
    )
    from raydal.api.runs import predict, report, sample
    from raydal.certification.topics import sample_topic_model
    from raydal.families.networks import AdaptingNetworks

__all__ = [
    "AdaptClassifier",
    "AdaptRegressor",
    "Adaptation",
    "AdaptingNetworks",
    "Alignment",
    "Assessment",
    "Benchmark",
    "Certificate",
    "Comparison",
    "InputError",
    "Invariance",
    "JobError",
    "Prediction",
    "Sample",
    "Tuning",
    "adapt",
    "align",
    "assess",
    "benchmark",
    "certify",
    "check_family",
    "demo",
    "invariant",
    "load",
    "predict",
    "report",
    "sample",
    "sample_topic_model",
    "second_moment_conditions",
    "third_moment_conditions",
    "tune",
]
_HOMES = (
    "api.jobs",
    "api.runs",
    "api.results",
    "api.checks",
    "certification.topics",
    "api.estimator",
    "families.networks",
)
"""The modules that define those names, the quickest to import first."""


def __getattr__(name: str) -> object:
    """Names load when they are first used, so that `raydal --help` and workers start quickly."""
    for home in _HOMES if name in __all__ else ():
        if hasattr(module := importlib.import_module(f"raydal.{home}"), name):
            return getattr(module, name)
    raise AttributeError(f"module 'raydal' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
