"""Domain adaptation that says how far its result can be trusted."""

from raydal.api.conditions import second_moment_conditions, third_moment_conditions
from raydal.api.jobs import adapt, certify, demo
from raydal.api.results import Adaptation, Certificate, load
from raydal.data.topics import sample_topic_model
from raydal.errors import InputError, JobError

__all__ = [
    "Adaptation",
    "Certificate",
    "InputError",
    "JobError",
    "adapt",
    "certify",
    "demo",
    "load",
    "sample_topic_model",
    "second_moment_conditions",
    "third_moment_conditions",
]
