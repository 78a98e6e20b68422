"""The predictions of an `invariant` run, their relevance maps, and a UMAP of the features."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from raydal.arrays import Arrays
from raydal.cluster.runner import Runner
from raydal.data.labels import codes
from raydal.data.limits import FEWEST_ROWS_A_VALUE
from raydal.errors import MissingPackageError
from raydal.features.images import Format
from raydal.invariance.model import explain, map_features
from raydal.invariance.relevance import COLOURS, colored_digits
from raydal.invariance.units import ModelUnits, TrainedModel
from raydal.models.predictor import Predictor
from raydal.nn.checkpoints import Tensors
from raydal.nn.devices import as_arrays
from raydal.nn.neighbours import local_means
from raydal.nn.networks import MakeEncoder
from raydal.packages import require
from raydal.records import Notice, notices
from raydal.runs.predictor import PredictorRecord
from raydal.tasks.classification import Classification
from raydal.units import Failure, Unit

R = TypeVar("R")

_ROWS_A_UNIT, _VALUES_A_UNIT = 100_000, 1 << 26
_EXPLAINED_IMAGES, _EXPLAINED_ROWS = 8, 200
_MAPPED_ROWS = 3000
_ROLES = ("unused", "unlabelled", "labelled", "held-out", "validation")
"""What a row was used for. A row that has several roles is given the last of them."""


def predict_rows(
    record: PredictorRecord,
    arrays: Arrays,
    encoder: MakeEncoder | None,
    x: Tensor,
    format: Format | None,
) -> Tensor:
    """The unit that computes (rows, classes) probabilities with the stored predictor."""
    predictor = Predictor(record, arrays, encoder, x.device.type).in_format(format)
    return torch.from_numpy(predictor.probabilities(x.numpy(force=True)))


class Explanations:
    """The outputs that describe the run's predictor.

    The constructor submits their units, the slowest first, and `tables` and `arrays` wait for them.
    An explanation that fails gives a warning, and does not end the job.
    """

    def __init__(
        self,
        training: ModelUnits,
        trained: TrainedModel,
        record: PredictorRecord,
        arrays: Arrays,
        runner: Runner,
    ) -> None:
        self._problem, self._runner, self._stored = training.problem, runner, not training.own
        problem, model = training.problem, training.model(trained)
        self._failures: dict[str, str] = {}
        """Why an explanation is missing, by the code of its warning."""
        self._mapped = [x.first(_MAPPED_ROWS // len(problem.domains)) for x in training.held_out]
        umap = None
        if training.settings.umap:
            try:
                require("it", "umap")
            except MissingPackageError as error:
                self._failures["no-umap"] = str(error)
            else:
                umap = partial(map_features, model, self._mapped, training.seed(trained.number))
        self._coordinates = self._attempt("UMAP", "no-umap", umap)

        size = min(_ROWS_A_UNIT, _VALUES_A_UNIT // torch.Size(problem.shape).numel() + 1)
        predict = partial(predict_rows, record, arrays, training.own)
        calls = (
            partial(predict, torch.tensor(domain.x[start : start + size]), problem.format(number))
            for number, domain in enumerate(problem.domains)
            for start in range(0, len(domain), size)
        )
        self._probabilities = runner.defer(
            [Unit("predicting", c, stored=self._stored) for c in calls]
        )

        self._explained = [rows.read(rows.x[:_EXPLAINED_ROWS]) for rows in training.held_out]
        if not problem.scaling:
            # The run keeps and shows these images, so each is the mean of a few similar ones.
            self._explained = [
                local_means(x, _EXPLAINED_IMAGES, FEWEST_ROWS_A_VALUE) for x in self._explained
            ]
        self._examples = self._attempt(
            "relevance", "no-relevance", partial(explain, model, torch.cat(self._explained))
        )
        self._grid = self._digit_grid()
        self._responses = self._attempt(
            "responses", "no-responses", self._grid and partial(explain, model, *self._grid)
        )

    def _attempt(self, stage: str, code: str, call: partial[R] | None) -> Callable[[], R | None]:
        """Submit an optional unit. The returned function gives its result, or None if it failed."""
        units = [Unit(stage, call, stored=self._stored).attempted()] if call else []
        collect = self._runner.defer(units)

        def result() -> R | None:
            if not isinstance(found := next(iter(collect()), None), Failure):
                return found
            self._failures[code] = found.cause
            return None

        return result

    def _digit_grid(self) -> tuple[Tensor, Tensor] | None:
        """Figure 4's coloured digits and their classes, if the data are digits in colour."""
        shape, digits = self._problem.shape, codes(pa.array(range(10)), self._problem.classes)
        if len(shape) != 3 or shape[0] != 3 or (digits == len(self._problem.classes)).any():
            return None
        images = torch.from_numpy(colored_digits(*shape[1:])).flatten(0, 1)
        return images / 255, torch.from_numpy(digits).repeat(len(COLOURS))

    def tables(self) -> dict[str, pa.Table]:
        """The tables `predictions`, `umap` if it was computed, and `columns` for tabular data."""
        tables = {"predictions": self._predictions(torch.cat(self._probabilities()))}
        if coordinates := self._coordinates():
            tables["umap"] = self._map(tables["predictions"], coordinates)
        if self._problem.scaling and (examples := self._examples()):
            tables["columns"] = self._by_column(examples.relevance)
        return tables

    def _predictions(self, probabilities: Tensor) -> pa.Table:
        """A table with the domain, role and prediction of every row."""
        domains, roles = self._problem.domains, []
        ids = [pa.array(np.arange(len(d))) if d.ids is None else d.ids for d in domains]
        if len({each.type for each in ids}) > 1:
            ids = [each.cast(pa.string()) for each in ids]
        for domain, split in zip(domains, self._problem.splits, strict=True):
            roles.append(np.zeros(len(domain), int))
            by_role = split.train, split.shown, split.held_out, split.validation
            for role, rows in enumerate(by_role, 1):
                roles[-1][rows.numpy()] = role
        table = Classification.of(self._problem.classes).table(
            probabilities.numpy(), pa.concat_arrays(ids)
        )
        table = table.add_column(0, "domain", self._names([*map(len, domains)]))
        return table.add_column(2, "role", pa.array(_ROLES).take(np.hstack(roles)))

    def _map(self, predictions: pa.Table, coordinates: Tensors) -> pa.Table:
        """A table of held-out rows with their UMAP coordinates before and after training."""
        starts = itertools.accumulate(map(len, self._problem.domains), initial=0)
        domains = zip(self._problem.splits, self._mapped, starts, strict=False)
        rows = torch.cat([split.held_out[: len(rows.x)] + start for split, rows, start in domains])
        table = predictions.select(["domain", "id", "label"]).take(rows.numpy())
        for stage in ("before", "after"):
            for axis, values in zip("xy", coordinates[stage].T.numpy(), strict=True):
                table = table.append_column(f"{stage}_{axis}", pa.array(values))
        return table

    def _names(self, counts: Sequence[int]) -> pa.Array:
        """A column that repeats each domain's name by its entry in `counts`."""
        names = pa.array([domain.name for domain in self._problem.domains])
        return names.take(np.repeat(np.arange(len(names)), counts))

    def _by_column(self, relevance: Tensor) -> pa.Table:
        """A table of each column's share of the absolute relevance, in each domain."""
        sizes = torch.stack(
            [r.abs().mean(0) for r in relevance.split([*map(len, self._explained)])]
        )
        shares = sizes / sizes.sum(1, keepdim=True).clamp_min(torch.finfo(sizes.dtype).tiny)
        return pa.table(
            {
                "domain": self._names([shares.shape[1]] * len(shares)),
                "column": self._problem.domains[0].names * len(shares),
                "relevance": shares.flatten().numpy(),
            }
        )

    def arrays(self) -> dict[str, dict[str, np.ndarray]]:
        """The images that were explained, and their relevance."""
        if self._problem.scaling or not (examples := self._examples()):
            return {}
        counts = torch.tensor([*map(len, self._explained)])
        domains = torch.arange(len(counts)).repeat_interleave(counts)
        tensors = {"images": torch.cat(self._explained), "domains": domains, **examples._asdict()}
        if self._grid and (responses := self._responses()):
            grid = {"grid": self._grid[0], "responses": responses.relevance}
            tensors |= {name: x.unflatten(0, (len(COLOURS), -1)) for name, x in grid.items()}
        return {"relevance": as_arrays(tensors)}

    def notices(self) -> list[Notice]:
        """Warnings about explanations that failed. Call this after `tables` and `arrays`."""
        umap, lrp = self._failures.get("no-umap"), self._failures.get("no-relevance")
        messages = {
            "no-umap": umap and f"there is no map of the features: {umap}",
            "no-relevance": lrp
            and f"the relevance of the inputs (LRP) could not be computed: {lrp}",
        }
        return notices(messages)
