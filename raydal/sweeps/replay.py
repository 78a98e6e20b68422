"""Score a benchmark's run again under another track record, without training anything.

A benchmark stores its members' predictions as `members.safetensors`, with the labels of both
domains. Other runs do not, since those would reveal much of the source.
"""

import functools
import json
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pydantic

from raydal.adaptation.mixing import Component, mix
from raydal.arrays import Arrays, as_text, from_text
from raydal.evaluate.evaluation import Ensemble, evaluate
from raydal.evaluate.predictions import Context, Predictions
from raydal.evaluate.scores import Oracle
from raydal.evaluate.summary import Evaluation
from raydal.evaluate.worst_case import WorstCaseSet, worst_case_sets
from raydal.tasks.classification import Classification
from raydal.track_record import TrackRecord

FILE = "members"


@pydantic.with_config(pydantic.ConfigDict(arbitrary_types_allowed=True))
@dataclass(frozen=True)
class Replay:
    """All that follows the training of the default families for tables."""

    predictions: list[Predictions]
    context: Context
    oracle_truth: np.ndarray
    """The labels of the target rows that the members predicted."""

    def arrays(self) -> Arrays:
        """The stored form: JSON, in which a name stands for each array."""
        arrays: Arrays = {}

        def named(array: np.ndarray) -> object:
            arrays[name := str(len(arrays))] = np.ascontiguousarray(array)
            return {"array": name}

        fields = pydantic.TypeAdapter(Replay).dump_python(self, warnings=False)
        text = json.dumps(fields, default=named)
        return arrays | {"fields": from_text(text)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        def resolved(entry: dict[str, str]) -> object:
            return arrays[entry["array"]] if entry.keys() == {"array"} else entry

        fields = json.loads(as_text(arrays["fields"]), object_hook=resolved)
        fields["context"]["task"] = Classification(tuple(fields["context"]["task"]["classes"]))
        return pydantic.TypeAdapter(cls).validate_python(fields)

    @functools.cached_property
    def worst_case(self) -> WorstCaseSet:
        """The measured members, which no number of the track record changes."""
        (worst,) = worst_case_sets(self.predictions, self.context)
        return worst

    @property
    def oracle(self) -> Oracle:
        rows = np.arange(len(self.oracle_truth))
        return Oracle(self.context.task, self.oracle_truth, rows, np.ones(len(rows), bool))

    def ensemble(self, record: TrackRecord) -> Ensemble:
        """The members' mixtures under this `record`. The last one predicts."""
        worst = replace(self.worst_case, context=replace(self.context, track_record=record))
        return mix(worst, {each.name: Component([], each.outputs) for each in worst.members})[0]

    def evaluation(self, record: TrackRecord) -> Evaluation:
        """What the run would have said, except that its class priors stay as they were trained."""
        ensemble = self.ensemble(record)
        predictor = ensemble.candidates[-1]
        return evaluate([ensemble], predictor.name, predictor.outputs, self.oracle).evaluation
