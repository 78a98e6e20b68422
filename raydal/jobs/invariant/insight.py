"""What the predictor is asked beyond its measures: all labels, relevance, and a map of features."""

import importlib.util
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from raydal.cluster.units import Unit
from raydal.data.colored_digits import COLOURS, colored_digits
from raydal.data.domain import codes
from raydal.jobs.invariant import units
from raydal.jobs.invariant.training import Trained, Training, by_domain
from raydal.jobs.predictor import predictions_table
from raydal.runs.summaries import Notice
from raydal.tensors import Tensors, as_text

Results = dict[str, list[Tensors]]

_ROWS_A_UNIT, _VALUES_A_UNIT = 100_000, 1 << 26
_EXPLAINED_IMAGES, _EXPLAINED_ROWS = 8, 200
_MAPPED_ROWS = 3000
_ROLES = ("unused", "unlabelled", "labelled", "held-out", "validation")
"""After the first, in the order of a split's fields. Later ones win."""


class Insight:
    def __init__(self, training: Training, model: Trained) -> None:
        self._training, self._model, self._problem = training, model, training.problem
        self._classes = self._problem.classes.to_pylist()
        self._can_map = importlib.util.find_spec("umap") is not None
        most = _EXPLAINED_ROWS if self._problem.scaling else _EXPLAINED_IMAGES
        held_out = enumerate(training.held_out["x"])
        self._explained = [training.blueprint.prepare(domain, x[:most]) for domain, x in held_out]
        self._mapped = [x[: _MAPPED_ROWS // len(training.domains)] for x in training.held_out["x"]]
        self._digit_grid = self._colored_digits()

    def _colored_digits(self) -> Tensors | None:
        shape, digits = self._problem.shape, codes(pa.array(range(10)), self._problem.classes)
        if len(shape) != 3 or shape[0] != 3 or (digits == len(self._classes)).any():
            return None
        images = torch.from_numpy(colored_digits(*shape[1:])).flatten(0, 1)
        return {"x": images / 255, "classes": torch.from_numpy(digits).repeat(len(COLOURS))}

    def units(self) -> dict[str, list[Unit]]:
        """The slowest comes first."""
        training, network = self._training, self._model.network
        batches = {}
        if training.settings.umap and self._can_map:
            tensors = by_domain(x=self._mapped) | training.start | network
            arguments = {"seed": training.seed(self._model.number), **tensors}
            batches["umap"] = [training.unit("UMAP", units.map_features, arguments)]
        size = min(_ROWS_A_UNIT, _VALUES_A_UNIT // torch.Size(self._problem.shape).numel() + 1)
        batches["labels"] = [
            training.unit(
                "predicting",
                units.classify,
                {"domain": number, "x": self._problem.x(number, rows), **network},
            )
            for number, domain in enumerate(self._problem.domains)
            for rows in torch.arange(len(domain)).split(size)
        ]
        x = torch.cat(self._explained)
        asked = {
            "examples": {"x": x, "classes": torch.full((len(x),), -1)},
            "grid": self._digit_grid,
        }
        for name, rows in asked.items():
            if rows:
                batches[name] = [training.unit("relevance", units.explain, rows | network)]
        return batches

    def tables(self, results: Results) -> dict[str, pa.Table]:
        predictions = self._predictions(torch.cat([r["probabilities"] for r in results["labels"]]))
        tables = {"predictions": predictions}
        if places := _made("umap", results):
            tables["umap"] = self._map(predictions, places)
        if self._problem.scaling and (examples := _made("examples", results)):
            tables["columns"] = self._by_column(examples["relevance"])
        return tables

    def _predictions(self, probabilities: Tensor) -> pa.Table:
        domains, roles = self._problem.domains, []
        ids = [pa.array(np.arange(len(d))) if d.ids is None else d.ids for d in domains]
        if len({each.type for each in ids}) > 1:
            ids = [each.cast(pa.string()) for each in ids]
        for domain, split in zip(domains, self._problem.splits, strict=True):
            roles.append(np.zeros(len(domain), int))
            for role, rows in enumerate(split[:4], 1):
                roles[-1][rows.numpy()] = role
        table = predictions_table(probabilities, self._classes, pa.concat_arrays(ids))
        table = table.add_column(0, "domain", self._names([*map(len, domains)]))
        return table.add_column(2, "role", pa.array(_ROLES).take(np.hstack(roles)))

    def _map(self, predictions: pa.Table, places: Tensors) -> pa.Table:
        starts = itertools.accumulate(map(len, self._problem.domains), initial=0)
        domains = zip(self._problem.splits, self._mapped, starts, strict=False)
        rows = torch.cat([split.held_out[: len(x)] + start for split, x, start in domains])
        table = predictions.select(["domain", "id", "label"]).take(rows.numpy())
        for stage in ("before", "after"):
            for axis, values in zip("xy", places[stage].T.numpy(), strict=True):
                table = table.append_column(f"{stage}_{axis}", pa.array(values))
        return table

    def _names(self, counts: Sequence[int]) -> pa.Array:
        """Each domain's name, so many times."""
        names = pa.array([domain.name for domain in self._problem.domains])
        return names.take(np.repeat(np.arange(len(names)), counts))

    def _by_column(self, relevance: Tensor) -> pa.Table:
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

    def arrays(self, results: Results) -> dict[str, dict[str, NDArray[Any]]]:
        """The images that were explained, and their relevance."""
        if self._problem.scaling or not (examples := _made("examples", results)):
            return {}
        counts = torch.tensor([*map(len, self._explained)])
        tensors = {
            "images": torch.cat(self._explained),
            "domains": torch.arange(len(counts)).repeat_interleave(counts),
            **examples,
        }
        if self._digit_grid and (responses := _made("grid", results)):
            grid = {"grid": self._digit_grid["x"], "responses": responses["relevance"]}
            tensors |= {name: x.unflatten(0, (len(COLOURS), -1)) for name, x in grid.items()}
        return {"relevance": {name: x.contiguous().numpy() for name, x in tensors.items()}}

    def notices(self, results: Results) -> list[Notice]:
        causes = {
            name: as_text(result[units.FAILURE])
            for name, (result, *_) in results.items()
            if units.FAILURE in result
        }
        if self._training.settings.umap and not self._can_map:
            causes["umap"] = "it needs UMAP: pip install umap-learn"
        lacks = [("umap", "no-umap", "map of the features"), ("examples", "no-relevance", "LRP")]
        return [
            Notice(code=code, message=f"there is no {what}: {causes[name]}")
            for name, code, what in lacks
            if name in causes
        ]


def _made(name: str, results: Results) -> Tensors | None:
    return next((each for each in results.get(name, []) if units.FAILURE not in each), None)
