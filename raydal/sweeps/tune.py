"""From a plan to a finished sweep: its trials, and the best of them."""

import contextlib
import hashlib
import json
import secrets
import time
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import pyarrow as pa

from raydal.cluster.job import Job, Resumption, describe, run_job
from raydal.cluster.placement import Placement, Workers
from raydal.cluster.session import import_ray
from raydal.progress import ProgressCallback
from raydal.records import Notice, data_notices, notices
from raydal.runs import folder as folders
from raydal.runs.folder import Run
from raydal.runs.locations import Location
from raydal.runs.privacy import Privacy
from raydal.runs.store import code_version
from raydal.sweeps.config import Config
from raydal.sweeps.plan import Plan
from raydal.sweeps.summary import Trial, TuneSummary
from raydal.sweeps.tracking import Log
from raydal.sweeps.trials import Space, TrialStore

_WORKERS_A_TRIAL = 4
_FINAL = "certificate"


class Sweep:
    """A sweep. Its constructor checks the data against one trial, before Ray starts."""

    def __init__(self, config: Config, plan: Plan) -> None:
        self._config, self._plan, tunable = config, plan, plan.tunable
        tunable.job(plan.first_values())
        search = {
            "job": config.job,
            "family": config.family,
            "space": {
                k: a if isinstance(a, list) else a._asdict() for k, a in plan.space.axes.items()
            },
            "search": config.search,
            "asha": config.asha and config.asha.model_dump(),
            "score": plan.score,
        }
        target = tunable.domains[-1] if config.job == "adapt" else None
        data = ((domain, domain is not target) for domain in tunable.domains)
        self.record = describe("tune", tunable.settings, *data, sweep=search)

    def _version(self, device: str) -> str:
        """A hash of all that a finished trial's run depends on, beyond the job's identity."""
        tunable = self._plan.tunable
        if tunable.own:
            return secrets.token_hex()  # Nothing can tell whether a user's code has changed.
        settings = tunable.settings.model_dump(exclude={"checkpoint_seconds"})
        rows = [
            (d.name, d.digest(labels=True), d.ids and d.ids.to_pylist()) for d in tunable.domains
        ]
        parts = [code_version(), device, settings, rows]
        return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()

    def run(
        self,
        folder: Location,
        placement: Placement,
        progress: ProgressCallback | None,
        illustrate: Callable[[Run], Run],
        privacy: Privacy,
        log: Log,
    ) -> Run:
        plan, started = self._plan, time.monotonic()
        with (
            folders.claim(folder, self.record, privacy) as earlier,
            placement.workers_for(plan.tunable.settings.threads) as workers,
        ):
            import_ray()
            from raydal.sweeps.search import sweep

            if not earlier:
                folders.write_record(folder, self.record)
            device = workers.hardware.device
            store = TrialStore(folder, plan.space, self._version(device), illustrate, progress, log)
            at_once = self._config.parallel or _trials_at_once(plan.space, workers.hardware.workers)
            each = workers.shared(min(at_once, plan.space.size))
            sweep(plan.space, store, partial(plan.run, each.hardware), each)

            trials = store.trials()
            done = [trial for trial in trials if trial.status == "done"]
            best = min(done, key=lambda trial: trial.score or 0.0, default=None)
            values = best and best.settings | plan.rungs[-1]
            if final := plan.tunable.final(values) if values else None:
                certificate = illustrate(_run_final(final, workers, store, progress))
                store.count(folders.save(certificate, folder / _FINAL).summary.units)
            summary = TuneSummary(
                seconds=round(time.monotonic() - started, 2),
                units=store.units(),
                warnings=data_notices(*(each.notes for each in plan.tunable.domains))
                + _notices(trials),
                tuned=self._config.job,
                scored_by=plan.score,
                best=values,
                best_trial=best and best.number,
                best_run=_FINAL if final else best and best.run,
                trials=trials,
            )
            record = workers.with_losses(self.record.model_copy(update={"device": device}))
            tables = {"trials": _table(trials, plan.tunable.scores)}
            return folders.save(illustrate(Run(summary, record, tables, privacy=privacy)), folder)


def _trials_at_once(space: Space, workers: int) -> int:
    """With two at once, one trains while the other prepares. That would change what some try."""
    in_any_order = space.method != "optuna" and space.rungs == 1
    return max(workers // _WORKERS_A_TRIAL, 2 if in_any_order and workers % 2 == 0 else 1)


def _run_final(
    job: Job, workers: Workers, store: TrialStore, progress: ProgressCallback | None
) -> Run:
    with contextlib.closing(workers.pool()) as pool:
        return run_job(job, pool, workers.hardware, Resumption(store), progress, time.monotonic())


def _notices(trials: Sequence[Trial]) -> list[Notice]:
    failed = [trial for trial in trials if trial.status == "failed"]
    messages = {
        "failed-trials": failed
        and f"{len(failed)} of {len(trials)} trials failed, and the same command tries them "
        f"again. Trial {failed[0].number}: {failed[0].reason}",
        "no-best-trial": all(trial.status != "done" for trial in trials)
        and "no trial ended without a fault, so there is no best one: see the reasons in "
        "trials.parquet",
    }
    return notices(messages)


def _table(trials: Sequence[Trial], scores: Sequence[str]) -> pa.Table:
    def column(values: list[object]) -> pa.Array:
        try:
            return pa.array(values)
        except pa.ArrowException:
            return pa.array([v if isinstance(v, str) else json.dumps(v) for v in values])

    def figures(values: Iterable[float | None]) -> pa.Array:
        return pa.array(values, pa.float64())

    return pa.table(
        {
            "trial": [trial.number for trial in trials],
            **{key: column([t.settings[key] for t in trials]) for key in trials[0].settings},
            "status": [trial.status for trial in trials],
            "score": figures(trial.score for trial in trials),
            **{name: figures(trial.scores.get(name) for trial in trials) for name in scores},
            "oracle_accuracy": figures(trial.oracle_accuracy for trial in trials),
        }
    )
