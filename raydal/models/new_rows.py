"""Predict new rows with a finished run, in this process."""

import dataclasses
import math
import os
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from raydal.data.readers import batches, check_options, require_roles
from raydal.data.roles import Request
from raydal.data.rows import Rows
from raydal.errors import InputError, listed
from raydal.models.drift import Monitor
from raydal.models.new_domains import DomainCount, with_new_domains
from raydal.models.predictor import Predictor
from raydal.records import Notice, notices
from raydal.runs.folder import Run
from raydal.runs.predictor import Embedder, PredictorRecord

if TYPE_CHECKING:
    from raydal.nn.networks import MakeEncoder

_VALUES_A_BATCH = 1 << 22
_MOST_ROWS_A_BATCH = 1 << 16
_NAMED = 3
_DEVICES = ("auto", "cpu", "cuda")

_built = weakref.WeakKeyDictionary[Run, dict[str, Predictor]]()
"""Each open run's predictor on each device, which takes far longer to build than a row does."""


def predictor_of(run: Run, encoder: "MakeEncoder | None" = None, device: str = "cpu") -> Predictor:
    """A run's predictor, which is built once for each device unless it has a user's encoder."""
    assert run.predictor
    built = {} if encoder else _built.setdefault(run, {})
    if device not in built:
        built[device] = Predictor(run.predictor, run.weights["models"], encoder, device)
    return built[device].in_format(None)


def like_the_run(record: PredictorRecord, request: Request, batch: int) -> Request:
    """The request that reads new rows in batches, as a run read its own."""
    reading = record.reading
    layout = reading.layout if record.domains else None
    return dataclasses.replace(
        request.for_files(),
        domain=layout.role("domain") if layout else None,
        time=layout.role("time") if layout else None,
        like=reading.layout,
        width=reading.coding.width if reading.coding else None,
        windows=reading.windows,
        batch=batch,
    )


def _embedding(embedder: Embedder, name: str | None, device: str) -> Callable[[Rows], Rows]:
    import torch

    from raydal.cluster.execution import Hardware
    from raydal.cluster.local import InProcess
    from raydal.cluster.runner import Runner
    from raydal.models.embedding import ImageFeatures
    from raydal.models.sentences import SentenceFeatures
    from raydal.nn.devices import chosen_device

    features = (ImageFeatures if embedder.reads == "images" else SentenceFeatures).of_run(
        embedder, name
    )
    threads, device = torch.get_num_threads(), chosen_device(device)
    runner = Runner(InProcess(device, threads), Hardware(1, device), threads)
    return partial(features, runner=runner)


class PredictJob:
    """Predicts batches of new rows, and counts how far they differ from the run's target."""

    def __init__(
        self, run: Run, encoder: "MakeEncoder | None", device: str, features: str | None
    ) -> None:
        if device not in _DEVICES:
            raise InputError(f"device cannot be {device!r}: choose from {listed(_DEVICES)}")
        if device == "cuda":
            from raydal.nn.devices import chosen_device

            chosen_device(device)
        self._predictor = predictor = predictor_of(run, encoder, device)
        embedder = predictor.record.reading.embedder
        if features and not embedder:
            raise InputError("the run used no pretrained model: leave out --features")
        self._embedded = (
            _embedding(embedder, features, device) if embedder else lambda domain: domain
        )
        self._notes: dict[str, None] = {}
        profile = predictor.profile
        self._monitor = Monitor(profile, predictor.implied_accuracy) if profile else None
        self._first_unfamiliar: list[object] = []
        known = predictor.record.domains
        self._domains = DomainCount(known) if known else None
        self.rows = 0

    def _read(self, data: object, request: Request, folder: Path) -> Iterator[Rows]:
        record = self._predictor.record
        size = min(max(1, _VALUES_A_BATCH // math.prod(record.shape)), _MOST_ROWS_A_BATCH)
        like = dataclasses.replace(like_the_run(record, request, size), id=request.id)
        for rows in batches(data, "the data", like, folder):
            check_options(request, [rows], [data])
            require_roles(request, labelled=rows, identified=rows)
            yield self._predictor.read(self._embedded(rows))

    def tables(
        self, data: object, request: Request, folder: Path, with_features: bool
    ) -> Iterator[pa.Table]:
        """The predictions for each batch of the rows that `data` names or holds."""
        read: Iterable[Rows] = self._read(data, request, folder)
        if (known := self._predictor.record.domains) and known.for_new:
            # A new domain's corrections need its rows first. A file is read twice, to save memory.
            read = read if isinstance(data, str | os.PathLike) else list(read)
            first = read if isinstance(read, list) else self._read(data, request, folder)
            self._predictor = with_new_domains(self._predictor, first)
        for domain in read:
            numbers = self._predictor.domain_numbers(domain)
            if self._domains and numbers is not None:
                self._domains.add(domain, numbers)
            self._notes |= dict.fromkeys(domain.notes)
            ids = np.arange(len(domain)) + self.rows if domain.ids is None else domain.ids
            self.rows += len(domain)
            batch = self._predictor.monitored(domain.x, numbers) if self._monitor else None
            outputs = batch.outputs if batch else self._predictor.probabilities(domain.x, numbers)
            table = self._predictor.table(outputs, ids)
            if with_features:
                z = np.ascontiguousarray(self._predictor.features(domain.x).T)
                names = [*table.column_names, *(f"z_{number}" for number in range(len(z)))]
                table = pa.table([*table.columns, *z], names)
            if self._monitor and batch:
                unfamiliar = self._monitor.add(batch)
                more = _NAMED - len(self._first_unfamiliar)
                self._first_unfamiliar += table["id"].filter(unfamiliar)[:more].to_pylist()
                table = table.append_column("unfamiliar", [unfamiliar])
            yield table

    @property
    def drifted(self) -> bool | None:
        if not (monitor := self._monitor):
            return None
        if monitor.drifted and self._domains and self._domains.only_some_targets:
            # Some targets may well differ from all together, but their rows are still among those.
            return monitor.unfamiliar_beyond_chance or None
        return monitor.drifted

    @property
    def other_domains(self) -> list[str]:
        return self._domains.other_domains if self._domains else []

    @property
    def drifted_columns(self) -> list[str]:
        """The columns behind a drift, the most important first. Images have none."""
        coding, monitor = self._predictor.record.reading.coding, self._monitor
        if not (coding and monitor and self.drifted):
            return []
        return [coding.inputs[number].name for number in monitor.culprits]

    @property
    def unfamiliar(self) -> int | None:
        return self._monitor.unfamiliar if self._monitor else None

    def notices(self) -> list[Notice]:
        found = [Notice(code="data", message=note) for note in self._notes]
        found += self._domains.notices() if self._domains else []
        if not (monitor := self._monitor):
            return found
        moved = self.drifted_columns
        where, some = f", in {listed(moved)}" if moved else "", listed(self._first_unfamiliar)
        return found + notices(
            {
                "drift": self.drifted
                and f"these rows have drifted from the run's target{where}. Its figures "
                "do not apply to them: run adapt with them as the target",
                "unfamiliar-rows": monitor.unfamiliar_beyond_chance
                and f"{monitor.unfamiliar:,} of {self.rows:,} rows are unlike those of the run's "
                f'target, such as those with the ids {some}. The column "unfamiliar" marks them',
            }
        )
