"""Turn the measurements of `invariant` into the records and warnings of its summary."""

import statistics
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from raydal.data.dependence import independent_rows
from raydal.errors import listed
from raydal.invariance.measures import has_true_labels
from raydal.invariance.model import Measurement
from raydal.invariance.problem import Problem
from raydal.invariance.summary import (
    CriticRecord,
    Distances,
    DomainRecord,
    Measures,
    Model,
    WeightChoice,
)
from raydal.invariance.training import Losses
from raydal.invariance.units import TrainedModel
from raydal.records import Notice
from raydal.stats import interval

_WIDE_INTERVAL = 0.2
"""An accuracy whose confidence interval is wider than this gets a warning."""
_BY_DOMAIN = {"accuracy", "validation_accuracy"}
_CURVE_POINTS = 100


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None


def _means(records: Sequence[object], fields: Iterable[str]) -> dict[str, Any]:
    """The mean of each of the `fields` over the records, ignoring None."""
    return {name: _mean(getattr(record, name) for record in records) for name in fields}


class RecordBuilder:
    """Builds the summary's records of models, critics and domains."""

    def __init__(self, problem: Problem, labels: Sequence[Tensor]) -> None:
        """`labels` holds the class numbers of each domain's held-out rows."""
        self._problem = problem
        self._names = [domain.name for domain in problem.domains]
        self._labels = [each[each >= 0] for each in labels]
        pairs = zip(self._names, labels, strict=True)
        self.pseudo_labelled = [name for name, each in pairs if not has_true_labels(each)]
        """The domains whose distances need predicted labels."""

    def model(self, trained: TrainedModel, measured: Measurement | None) -> Model:
        """The record of one model. `measured` is None if the model diverged."""
        identity: dict[str, Any] = {
            "name": trained.name,
            "critic": trained.critic,
            "fine_tuned": trained.fine_tuned,
            "diverged": not measured,
            "domain_weights": trained.result.weights,
        }
        if not measured:
            return Model(**identity, accuracy=dict.fromkeys(self._names), comparisons=[])
        counted = zip(self._names, measured.correct, self._labels, strict=True)
        accuracy = {
            name: correct / len(labels) if len(labels) else None
            for name, correct, labels in counted
        }
        return Model(
            **identity,
            accuracy=accuracy,
            mean_accuracy=_mean(accuracy.values()),
            min_accuracy=min((a for a in accuracy.values() if a is not None), default=None),
            **_means(measured.comparisons, Distances.model_fields),
            validation_accuracy=dict(zip(self._names, measured.validation, strict=True)),
            probe_accuracy=measured.probe,
            comparisons=measured.comparisons,
        )

    def critics(self, models: Sequence[Model]) -> list[CriticRecord]:
        """A record for each kind of critic, with and without fine-tuning: means over its seeds."""
        records = []
        for kind in dict.fromkeys((model.critic, model.fine_tuned) for model in models):
            critic, fine_tuned = kind
            alike = [m for m in models if (m.critic, m.fine_tuned) == kind and not m.diverged]
            least = [m.min_accuracy for m in alike if m.min_accuracy is not None]
            records.append(
                CriticRecord(
                    name=critic,
                    fine_tuned=fine_tuned,
                    seeds=len(alike),
                    **{field: self._domain_means(alike, field) for field in _BY_DOMAIN},
                    **_means(alike, Measures.model_fields.keys() - _BY_DOMAIN),
                    min_accuracy_range=(min(least), max(least)) if least else None,
                )
            )
        return records

    def _domain_means(self, models: Sequence[Model], field: str) -> Any:
        return {name: _mean(getattr(m, field)[name] for m in models) for name in self._names}

    def domains(self, predictor: Model) -> list[DomainRecord]:
        """A record for each domain, with the confidence interval of the predictor's accuracy."""
        problem, records = self._problem, []
        for domain, split, labels in zip(
            problem.domains, problem.splits, self._labels, strict=True
        ):
            accuracy = predictor.accuracy[domain.name]
            worth = independent_rows(domain, split.held_out[: len(labels)].numpy())
            records.append(
                DomainRecord(
                    name=domain.name,
                    rows=len(domain),
                    training_rows=len(split.train),
                    training_labels=len(split.shown),
                    held_out_labels=len(labels),
                    accuracy_interval=None if accuracy is None else interval(accuracy, worth),
                )
            )
        return records

    def notices(self, predictor: Model, models: Sequence[Model]) -> list[Notice]:
        """Warnings about diverged models, and about figures that rest on too little."""
        intervals = {each.name: each.accuracy_interval for each in self.domains(predictor)}
        at_chance = [
            name
            for name, labels in zip(self._names, self._labels, strict=True)
            if len(labels.unique()) > 1
            and (predictor.accuracy[name] or 0) <= int(labels.bincount().max()) / len(labels)
        ]
        warnings = {
            "diverged": (
                [model.name for model in models if model.diverged],
                "{} diverged in training, and count in no mean: lower --set lr",
            ),
            "unmeasured-domain": (
                [name for name, limits in intervals.items() if not limits],
                "{} has no held-out labels, so the mean and the least accuracy leave it out: "
                "label some of its rows",
            ),
            "few-held-out-labels": (
                [name for name, i in intervals.items() if i and i[1] - i[0] > _WIDE_INTERVAL],
                "the accuracy of {} rests on few held-out labels: see its interval, and label more",
            ),
            "predicted-labels": (
                self.pseudo_labelled,
                "the distances use predicted labels for {}, so they can be small even if the "
                "predictions are wrong: label more rows there",
            ),
            "accuracy-at-chance": (
                at_chance,
                "on {} the classifier is no better than always predicting the commonest class, so "
                "a small distance between the domains means nothing: add labels, or raise --set "
                "steps",
            ),
        }
        return [
            Notice(code=code, message=message.format(listed(names)))
            for code, (names, message) in warnings.items()
            if names
        ]


def unused_critics(choices: Sequence[WeightChoice]) -> list[Notice]:
    """A warning for each critic to which cross-validation gave a weight of 0."""
    message = (
        'the domains were not aligned: cross-validation could not rule out that the critic "{}", '
        "which aligns them, costs accuracy, so the model was trained without it. To align them "
        "anyway, pass --set critic.weight=0.6"
    )
    unused = (each.critic for each in choices if not each.weight)
    return [Notice(code="critic-unused", message=message.format(name)) for name in unused]


def curves(models: Sequence[TrainedModel]) -> pa.Table:
    """A table of each model's losses, averaged over up to a hundred spans of its training."""
    tables = []
    for model in models:
        history = model.result.history
        spans = history.tensor_split(min(_CURVE_POINTS, len(history)))
        means = torch.stack([span.mean(0) for span in spans]).T.numpy()
        columns = {
            "model": [model.name] * len(spans),
            "step": np.cumsum([*map(len, spans)]),
        }
        losses = (pa.array(values, mask=~np.isfinite(values)) for values in means)
        tables.append(pa.table(columns | dict(zip(Losses._fields, losses, strict=True))))
    return pa.concat_tables(tables)
