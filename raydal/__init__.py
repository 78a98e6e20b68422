"""Rows adaptation that says how far its result can be trusted."""

import importlib
from typing import TYPE_CHECKING

from raydal.errors import InputError, JobError

if TYPE_CHECKING:
    from raydal.api.alignments import align
    from raydal.api.benchmarks import benchmark
    from raydal.api.conditions import second_moment_conditions, third_moment_conditions
    from raydal.api.estimator import AdaptClassifier
    from raydal.api.families import check_family
    from raydal.api.jobs import adapt, assess, certify, demo, invariant
    from raydal.api.predictions import predict
    from raydal.api.reports import report
    from raydal.api.results import (
        Adaptation,
        Alignment,
        Assessment,
        Benchmark,
        Certificate,
        Invariance,
        Prediction,
        Tuning,
        load,
    )
    from raydal.api.samples import Sample, sample
    from raydal.api.sweeps import tune
    from raydal.certify.topics import sample_topic_model

__all__ = [
    "AdaptClassifier",
    "Adaptation",
    "Alignment",
    "Assessment",
    "Benchmark",
    "Certificate",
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
_API = ("results", "predictions", "jobs", "samples", "reports", "sweeps", "benchmarks")
_HOMES = (
    *(f"api.{m}" for m in (*_API, "alignments", "conditions", "families")),
    "certify.topics",
    "api.estimator",
)


def __getattr__(name: str) -> object:
    """Names load when they are first used, so that `raydal --help` and workers start quickly."""
    for home in _HOMES if name in __all__ else ():
        if hasattr(module := importlib.import_module(f"raydal.{home}"), name):
            return getattr(module, name)
    raise AttributeError(f"module 'raydal' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
