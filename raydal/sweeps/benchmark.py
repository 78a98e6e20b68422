"""The `benchmark` job: each family on each pair, as units whose finished runs are kept."""

import collections
import contextlib
import inspect
import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from raydal import track_record
from raydal.adaptation.backbone import fetched_weights
from raydal.adaptation.summary import AdaptSummary
from raydal.arrays import Arrays, under
from raydal.cluster.job import describe
from raydal.cluster.placement import Placement
from raydal.cluster.runner import Runner
from raydal.data.limits import FEWEST_TARGET_LABELS, MOST_TARGET_LABELS
from raydal.errors import InputError, JobError
from raydal.families.choice import COMBINED, resolve
from raydal.families.settings import AdaptSettings
from raydal.progress import ProgressCallback
from raydal.records import data_notices, notices
from raydal.runs import folder as folders
from raydal.runs.files import FileStore
from raydal.runs.folder import Run
from raydal.runs.locations import Location
from raydal.runs.privacy import Privacy
from raydal.runs.records import UnitCount
from raydal.runs.store import Store
from raydal.sweeps.benchmark_units import adapt_files, baseline_scores
from raydal.sweeps.pairs import Pair
from raydal.sweeps.summary import DEFAULT, BenchmarkSummary, FamilyScores, Result
from raydal.sweeps.tracking import Entry, Log
from raydal.units import Failure, Unit, flatten, unflatten
from raydal.user_code import imported

_COLUMNS = {
    **dict.fromkeys(["name", "data_set", "source", "target", "family"], pa.string()),
    **dict.fromkeys(["repeat", "labels"], pa.int64()),
    **dict.fromkeys(["oracle_accuracy", "oracle_baseline_accuracy"], pa.float64()),
    **dict.fromkeys(["accuracy_floor", "accuracy_estimate"], pa.float64()),
    **dict.fromkeys(["estimate_range", "accuracy_interval"], pa.list_(pa.float64())),
    **dict.fromkeys(["oracle_error", "error_estimate"], pa.float64()),
    **dict.fromkeys(["oracle_baseline_errors", "error_range"], pa.list_(pa.float64())),
    **dict.fromkeys(["oracle_coverage", "mean_size"], pa.float64()),
    **dict.fromkeys(["task", "trust", "shift"], pa.string()),
    "seconds": pa.float64(),
    **dict.fromkeys(["error", "run"], pa.string()),
}
_SETTINGS = {"name", "data_set", "source", "target", "family", "repeat", "labels"}
_BASELINE_DRAWS = 3
"""The most repeats in which the baseline is refitted to random labels. Their mean is shown."""


class _Entry(NamedTuple):
    """A run to make for each budget of labels."""

    blanks: list[Result]
    unit: Unit[Arrays]
    version: object
    """All that its result depends on, beyond raydal's code and the device."""
    reusable: bool
    """Whether the `version` can be relied on. A user's code may change in ways unseen."""


class BenchmarkJob:
    """Runs `adapt` for each pair, family, repeat and budget of labels, and the baselines."""

    def __init__(
        self,
        pairs: Sequence[Pair],
        settings_for: Callable[[Pair], AdaptSettings],
        families: Sequence[object],
        repeats: int,
        labels: Sequence[int] = (),
        notes: Sequence[str] = (),
    ) -> None:
        if repeats < 1:
            raise InputError(f"repeats cannot be {repeats}: it should be 1 or more")
        self._pairs, self._repeats, self._budgets = pairs, repeats, sorted({0, *labels})
        for budget in filter(None, self._budgets):
            _check_budget(budget, pairs)
        self._notes = notes
        self._settings = [settings_for(pair) for pair in pairs]
        self._fitted = list(map(_track_record, self._settings, pairs))
        # The pairs share one encoder, which must suit them all.
        domains = (domain for pair in pairs for domain in (pair.source, pair.target))
        self._weights = fetched_weights(self._settings[0], *domains)
        self._families = _named(families or [DEFAULT])
        data = ((domain, True) for pair in pairs for domain in (pair.source, pair.target))
        listing = {"pairs": [pair.name for pair in pairs], "family": list(self._families)}
        self.record = describe("benchmark", self._settings[0], *data, benchmark=listing)

    def run(
        self,
        folder: Location,
        placement: Placement,
        progress: ProgressCallback | None,
        illustrate: Callable[[Run], Run],
        privacy: Privacy,
        log: Log,
    ) -> Run:
        started, threads = time.monotonic(), self._settings[0].threads
        with (
            folders.claim(folder, self.record, privacy) as earlier,
            placement.workers_for(threads, lazily=True) as workers,
            contextlib.closing(workers.pool()) as pool,
        ):
            if not earlier:
                folders.write_record(folder, self.record)
            files = FileStore(folder / "units")
            runner = Runner(
                pool, workers.hardware, threads, progress=progress, log=files, started=started
            )
            results = self._results(folder, Store(files), runner, log)
            summary = BenchmarkSummary(
                seconds=round(time.monotonic() - started, 2),
                units=UnitCount(computed=runner.computed.total(), reused=runner.reused),
                warnings=data_notices(self._notes) + runner.notices() + notices(_messages(results)),
                results=results,
            )
            record = workers.with_losses(self.record.model_copy(update=runner.work()))
            table = pa.Table.from_pylist([dict(each) for each in results], pa.schema(_COLUMNS))
            run = Run(summary, record, {"results": table}, privacy=privacy)
            return folders.save(illustrate(run), folder)

    def _results(self, folder: Location, store: Store, runner: Runner, log: Log) -> list[Result]:
        """Finished runs are reused: those of users' families only after an interruption."""
        entries = list(self._entries(runner.hardware.device))
        keys = [store.key(entry.version, runner.hardware.device) for entry in entries]
        if (folder / "summary.json").exists():
            for key in itertools.compress(keys, (not entry.reusable for entry in entries)):
                store.remove(key)
            folders.unfinish(folder)
        results = [
            _finished(folder, e, store.get(key)) for e, key in zip(entries, keys, strict=True)
        ]
        pending = [number for number, found in enumerate(results) if not found]
        runner.reused += len(entries) - len(pending)
        for place, files in runner.each([entries[number].unit.attempted() for number in pending]):
            entry = entries[number := pending[place]]
            if isinstance(files, Failure):
                cause = files.message if files.error == JobError.__name__ else files.cause
                failed = {"error": cause, "run": None}
                results[number] = [blank.model_copy(update=failed) for blank in entry.blanks]
                continue
            for blank in entry.blanks:
                inner, own = folder / str(blank.run), under(f"{blank.labels}/", files)
                folders.save_contents({name: x.tobytes() for name, x in own.items()}, inner)
            summaries = {name: x for name, x in files.items() if name.endswith("summary.json")}
            store.put(keys[number], summaries)
            results[number] = _finished(folder, entry, summaries)
            _track(results[number], number * len(self._budgets), log)
        baselines = self._baselines(store, runner)
        whole = [
            _with_baseline(result, baselines.get((result.name, result.labels)))
            for result in itertools.chain(*results)
        ]
        _track(whole, 0, log)
        return whole

    def _entries(self, device: str) -> Iterator[_Entry]:
        runs = itertools.product(enumerate(self._pairs), enumerate(self._families.items()))
        for (p, pair), (f, (name, families)) in runs:
            for repeat, settings in enumerate([self._settings[p]] * self._repeats):
                seeded = settings.changed({"seed": settings.seed + repeat})
                inner, budgets = f"runs/{p}_{f}_{repeat}", self._budgets
                blanks = [
                    Result(
                        name=pair.name,
                        data_set=pair.data_set,
                        source=pair.given[0],
                        target=pair.given[1],
                        task="regression" if pair.source.has_quantities else "classification",
                        family=name,
                        repeat=repeat,
                        labels=n,
                        run=f"{inner}_{n}" if n else inner,
                    )
                    for n in budgets
                ]
                given = pair.source, pair.target, seeded, families, budgets, device
                code = [*map(_source_code, families)]
                version = inner, budgets, self.record.hash, seeded, code, self._fitted[p]
                own_encoder = seeded.encoder and not seeded.pretrained
                reusable = all(isinstance(each, str) for each in families) and not own_encoder
                call = partial(adapt_files, *given, self._fitted[p], self._weights)
                unit = Unit("runs", call, stored=False, uses_torch=False)
                yield _Entry(blanks, unit, version, reusable)

    def _baselines(self, store: Store, runner: Runner) -> dict[tuple[str, int], list[float]]:
        """The scores of the baseline, for each pair's name and budget that has one."""
        calls = {
            (pair.name, budget, draw): partial(
                baseline_scores,
                pair.source,
                pair.target,
                s.changed({"seed": s.seed + draw}),
                budget,
                self._weights,
            )
            for pair, s in zip(self._pairs, self._settings, strict=True)
            for budget in self._budgets
            for draw in range(min(self._repeats, _BASELINE_DRAWS) if budget else 1)
        }
        keys = {which: store.key("baseline", self.record.hash, which) for which in calls}
        found = {which: store.get(key) for which, key in keys.items()}
        pending = [which for which in calls if not found[which]]
        kind: Any = list[float]
        units = [
            Unit("baselines", calls[which], stored=False, uses_torch=False).attempted()
            for which in pending
        ]
        for place, own in runner.each(units):
            if not isinstance(own, Failure):
                found[pending[place]] = arrays = flatten(own, kind)
                store.put(keys[pending[place]], arrays)
        scores = collections.defaultdict(list)
        for (name, budget, _), stored in found.items():
            if stored and (known := unflatten(stored, kind)):
                scores[name, budget].append(known)
        return {which: np.mean(draws, 0).tolist() for which, draws in scores.items()}


def _track(results: Sequence[Result], first: int, log: Log) -> None:
    """Log the results, which have the numbers from `first` on."""
    for number, result in enumerate(results, first):
        name = f"{result.family} on {result.name}, repeat {result.repeat}"
        entry = Entry(
            number=number,
            name=f"{name}, {result.labels} labels" if result.labels else name,
            settings=result.model_dump(include=_SETTINGS),
            figures={name: value for name, value in result if isinstance(value, float)},
            status="failed" if result.error else "done",
            notes=result.model_dump(include={"trust", "shift"}),
        )
        log(entry)


def _track_record(settings: AdaptSettings, pair: Pair) -> track_record.TrackRecord:
    """A folder holds a record for each data set, such as one that was fitted without it."""
    path = settings.track_record
    if path and Path(path).expanduser().is_dir():
        return track_record.read(Path(path, f"{pair.data_set}.json"))
    return track_record.read(path)


def _check_budget(budget: int, pairs: Sequence[Pair]) -> None:
    if not FEWEST_TARGET_LABELS <= budget <= MOST_TARGET_LABELS:
        limits = f"from {FEWEST_TARGET_LABELS} to {MOST_TARGET_LABELS:,}"
        raise InputError(f"labels cannot be {budget:,}: it should be 0, or {limits}")
    for pair in pairs:
        if pair.target.labels is None or pair.target.labels.null_count:
            raise InputError(
                f'--labels needs every target row to have one, and "{pair.name}" lacks some'
            )


def _named(families: Sequence[object]) -> dict[str, list[object]]:
    """What `adapt` gets for each name. An unknown or a repeated name is refused."""
    distinct = {each if isinstance(each, str) else id(each): each for each in families}
    given = [imported(each, "family") for key, each in distinct.items() if key != DEFAULT]
    names = [family.name for family in resolve(given)]
    if DEFAULT in names:
        raise InputError(f'the name "{DEFAULT}" is taken: give your family another')
    own = {name: [each] for name, each in zip(names, given, strict=True)}
    return ({DEFAULT: []} if DEFAULT in distinct else {}) | own


def _source_code(family: object) -> str:
    """A built-in family's name, or the module that defines a user's, with its parameters."""
    if isinstance(family, str):
        return family
    parameters = repr(family) if hasattr(family, "get_params") else ""
    try:
        return parameters + inspect.getsource(inspect.getmodule(family) or type(family))
    except (OSError, TypeError):
        return repr(family)


def _finished(folder: Location, entry: _Entry, stored: Arrays | None) -> list[Result]:
    """The results, if the runs' folders still have the summaries stored for this version."""
    results = []
    for blank in entry.blanks if stored else ():
        path = folder / str(blank.run) / "summary.json"
        summary = stored and stored[f"{blank.labels}/summary.json"].tobytes()
        if not (summary and path.is_file() and path.read_bytes() == summary):
            return []
        results.append(_result(blank, summary))
    return results


def _result(blank: Result, content: bytes) -> Result:
    run = AdaptSummary.model_validate_json(content)
    figures = ("oracle_accuracy", "accuracy_floor", "accuracy_estimate", "estimate_range")
    own = {"oracle_baseline_accuracy": run.oracle_source_only_accuracy}
    own |= {
        name: getattr(run, name) for name in (*figures, "accuracy_interval", "trust", "seconds")
    }
    if mae := run.metrics.get("mae"):
        own |= {"oracle_error": mae.oracle_value, "error_estimate": mae.estimate}
    if run.coverage:
        own |= {"oracle_coverage": run.coverage.oracle_reached, "mean_size": run.coverage.mean_size}
    others = {"shift": run.shift and run.shift.kind, "error_range": mae and mae.range}
    models = (m for m in run.models if m.kind == "womp-trained" and m.family != COMBINED)
    scores = [FamilyScores(**m.model_dump(include={*FamilyScores.model_fields})) for m in models]
    return blank.model_copy(update=own | others | {"families": scores})


def _with_baseline(result: Result, scores: Sequence[float] | None) -> Result:
    if not scores:
        return result
    if result.task == "regression":
        return result.model_copy(update={"oracle_baseline_errors": tuple(scores)})
    return result.model_copy(update={"oracle_baseline_accuracy": scores[0]})


def _messages(results: Sequence[Result]) -> Mapping[str, object]:
    failed = [result for result in results if result.error]
    unlabelled = {
        r.name for r in results if (r.oracle_accuracy, r.oracle_error, r.error) == (None,) * 3
    }
    return {
        "failed-runs": failed
        and f"{len(failed)} of {len(results)} runs failed, and the same command tries them again. "
        f"The first was {failed[0].family} on {failed[0].name}: {failed[0].error}",
        "no-labels": unlabelled
        and f"{len(unlabelled)} of the targets have no labels to score by, and so no accuracy: "
        "add their label column",
    }
