"""The `align` job: check two spaces of vectors, fit the map, and save it with its verdict."""

import hashlib

import numpy as np
import torch
from torch import Tensor

from raydal.align import paired, unpaired
from raydal.align.mapping import space_arrays
from raydal.align.outcome import AlignSettings
from raydal.align.summary import AlignSummary
from raydal.align.vectors import check_vectors
from raydal.certify.growing import Pairs
from raydal.cluster.runner import Runner
from raydal.data.rows import Rows
from raydal.errors import InputError
from raydal.features.coding_choice import alone
from raydal.jobs.job import describe
from raydal.nn.training import stream
from raydal.records import data_notices
from raydal.runs.folder import Run
from raydal.runs.predictor import PredictorRecord, Reading
from raydal.sampling import derive

PRESETS = dict.fromkeys(["quick", "paper"], AlignSettings)

_MOST_COLUMNS = 4096


class AlignJob:
    def __init__(self, a: Rows, b: Rows, pairs: np.ndarray | None, settings: AlignSettings) -> None:
        for domain in (a, b):
            _check(domain, paired=pairs is not None)
        (a,), (coding,), self.columns, _ = alone(a)
        self.reading, self.notices = (
            Reading(layout=a.layout, coding=coding),
            data_notices(a.notes, b.notes),
        )
        self.domains, self.pairs, self.settings = (coding(a), b), pairs, settings
        digest = None if pairs is None else hashlib.sha256(pairs.tobytes()).hexdigest()
        self.record = describe("align", settings, (a, False), (b, False), pairs=digest)

    def run(self, runner: Runner) -> Run:
        (a, in_a, from_a), (b, in_b, from_b) = map(self._sample, range(2))
        outcome = (
            unpaired.align(a, b, self.settings, runner)
            if self.pairs is None
            else paired.align(a, b, Pairs(in_a, in_b), self.settings, runner)
        )
        assert outcome.map
        summary = AlignSummary(
            source=self.domains[0].name,
            target=self.domains[1].name,
            widths=(a.shape[1], b.shape[1]),
            rows=(len(a), len(b)),
            pairs=len(in_a),
            verdict=outcome.verdict,
            reason=outcome.reason,
            pairs_needed=outcome.pairs_needed,
            method=outcome.method,
            **outcome.figures,
            columns=self.columns,
            warnings=self.notices,
        )
        mean, matrix, offset = (each.double().contiguous().numpy() for each in outcome.map)
        arrays = {
            "mean": mean * from_a,
            "matrix": matrix * from_b / from_a,
            "offset": offset * from_b,
            **space_arrays(a.double().numpy() * from_a),
        }
        predictor = PredictorRecord(classes=[], shape=a.shape[1:], reading=self.reading, parts=[])
        return Run(summary, self.record, weights={"map": arrays}, predictor=predictor)

    def _sample(self, side: int) -> tuple[Tensor, Tensor, float]:
        """Shuffled rows in units of their spread, the paired ones' places there, and that unit."""
        x = self.domains[side].x
        known = np.zeros(0, np.int64) if self.pairs is None else self.pairs[:, side]
        order = torch.randperm(len(x), generator=stream(derive(self.settings.seed, "rows", side)))
        kept = np.isin(rows := order.numpy(), known) | (np.arange(len(x)) < self.settings.rows)
        places = np.empty(len(x), np.int64)
        places[rows[kept]] = np.arange(kept.sum())
        sample = torch.from_numpy(x[rows[kept]]).double()
        unit = float(sample.var(0).mean().sqrt()) or 1.0
        return (sample / unit).float(), torch.from_numpy(places[known]), unit


def _check(domain: Rows, *, paired: bool) -> None:
    check_vectors(domain)
    if domain.width > _MOST_COLUMNS:
        raise InputError(
            f"{domain.name} has {domain.width:,} columns, and align takes up to "
            f"{_MOST_COLUMNS:,}: reduce them first, as by PCA"
        )
    if not paired and len(domain) < unpaired.FEWEST_ROWS:
        raise InputError(
            f"{domain.name} has {len(domain)} rows, and without --pairs align needs "
            f"{unpaired.FEWEST_ROWS} at the least: add rows or pairs"
        )
    if (domain.x == domain.x[0]).all():
        raise InputError(f"all rows of {domain.name} are the same: check how it was saved")
