"""Domain adaptation that says how far its result can be trusted."""

from typing import TYPE_CHECKING

from raydal.api.conditions import second_moment_conditions, third_moment_conditions
from raydal.api.jobs import adapt, assess, certify, demo, invariant, predict
from raydal.api.results import (
    Adaptation,
    Assessment,
    Certificate,
    Invariance,
    Prediction,
    Tuning,
    load,
)
from raydal.api.sweeps import tune
from raydal.data.topics import sample_topic_model
from raydal.errors import InputError, JobError

if TYPE_CHECKING:
    from raydal.api.estimator import AdaptClassifier

__all__ = [
    "AdaptClassifier",
    "Adaptation",
    "Assessment",
    "Certificate",
    "InputError",
    "Invariance",
    "JobError",
    "Prediction",
    "Tuning",
    "adapt",
    "assess",
    "certify",
    "demo",
    "invariant",
    "load",
    "predict",
    "sample_topic_model",
    "second_moment_conditions",
    "third_moment_conditions",
    "tune",
]


def __getattr__(name: str) -> "type[AdaptClassifier]":
    """scikit-learn is slow to import, and only the estimator needs it at once."""
    if name != "AdaptClassifier":
        raise AttributeError(f"module 'raydal' has no attribute {name!r}")
    from raydal.api.estimator import AdaptClassifier

    return AdaptClassifier
