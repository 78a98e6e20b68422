"""A benchmark's runs, as the cases that the track record is fitted to."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

import raydal
from raydal.adaptation.mixing import Blend
from raydal.evaluate import trust
from raydal.shift.rules import Shift
from raydal.sweeps import replay
from raydal.sweeps.summary import Result
from raydal.track_record import Linear, Signals, TrackRecord

SHARES = np.linspace(0, 1, 21)
"""The weights of the rescaling members at which a blend's accuracy is measured."""


class Observation(NamedTuple):
    """What a run saw without target labels, and how accurate it really was."""

    confidence: float
    signals: Signals
    sampling_error: float
    bound: float | None
    """The floor before rows outside the source count. None if another check than that of the track
    record did not pass."""
    shift: Shift
    accuracy: float


@dataclass(frozen=True, eq=False)
class Case:
    """One run of the default families on a pair of tables, without target labels."""

    result: Result
    run: replay.Replay

    @property
    def data_set(self) -> str:
        return self.result.data_set

    @functools.cached_property
    def blend(self) -> Blend | None:
        return Blend.of(self.run.worst_case)

    @functools.cached_property
    def gains(self) -> np.ndarray:
        """The blend's gain on the baseline, at each of the `SHARES`."""
        assert self.blend
        outputs = (
            sum(weight * member.outputs for member, weight in self.blend.weights(share).items())
            for share in SHARES
        )
        accuracies = np.array([self.run.oracle.accuracy(each) for each in outputs])
        return accuracies - (self.result.oracle_baseline_accuracy or accuracies[0])

    def observed(self, rescaling: Linear) -> Observation | None:
        """The run as it is under this weighting of the rescaling members, if it has an estimate."""
        return _observed(self, rescaling.model_dump_json() if self.blend else None)

    def rescored(self, record: TrackRecord) -> Result:
        """The benchmark's result, had the run used this `record`."""
        found = self.run.evaluation(record)
        names = (
            "oracle_accuracy",
            "accuracy_floor",
            "accuracy_estimate",
            "estimate_range",
            "trust",
        )
        return self.result.model_copy(update={name: getattr(found, name) for name in names})


@functools.cache
def _observed(case: Case, rescaling: str | None) -> Observation | None:
    record = case.run.context.track_record
    assert record
    if rescaling:
        record = record.model_copy(update={"rescaling": Linear.model_validate_json(rescaling)})
    worst, candidates = case.run.ensemble(record)
    decisions = worst.context.task.decide(candidates[-1].outputs)
    confidence = worst.confidence(decisions)
    accuracy = case.run.oracle.accuracy(candidates[-1].outputs)
    if confidence is None or accuracy is None:
        return None
    assert worst.context.diagnosis
    verdict = trust.verdict(worst, decisions)
    passed = all(check.passed for check in verdict.checks if check.name != "track record")
    return Observation(
        confidence=confidence,
        signals=trust.signals(worst, confidence),
        sampling_error=trust.sampling_error(worst, confidence),
        bound=worst.floor(decisions) if passed else None,
        shift=worst.context.diagnosis.shift,
        accuracy=accuracy,
    )


def read_cases(folder: Path) -> list[Case]:
    """The benchmark's runs to which the track record applies."""
    paths = (
        (result, folder / str(result.run) / f"{replay.FILE}.safetensors")
        for result in raydal.load(folder).results
    )
    return [
        Case(result, replay.Replay.from_arrays(safetensors.numpy.load_file(path)))
        for result, path in paths
        if path.is_file()
    ]
