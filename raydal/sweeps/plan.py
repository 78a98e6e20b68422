"""A config checked against its job, and how to run each of its trials."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, Self

from raydal.cluster.execution import Hardware, Pool
from raydal.cluster.job import Resumption, run_job
from raydal.errors import DivergedError, InputError, JobError, StorageError, listed
from raydal.packages import require
from raydal.settings import flattened
from raydal.sweeps.config import Bounds, Config
from raydal.sweeps.summary import Outcome
from raydal.sweeps.trials import Range, Space, TrialStore
from raydal.sweeps.tunable import TunableAdapt, TunableJob, Values
from raydal.user_code import find_function, imported, split_function

_SAMPLES = 10
_FIXED = dict.fromkeys(["threads", "checkpoint_seconds"], "it is the same for all workers")


@dataclass(frozen=True)
class Plan:
    tunable: TunableJob
    space: Space
    rungs: list[dict[str, int]]
    """The changes of settings at each of ASHA's rungs. The last is the full run."""
    score: str

    @classmethod
    def of(cls, config: Config, tunable: TunableJob, home: Path) -> Self:
        """The checked plan. `home` is where the user's modules are."""
        asha, score = config.asha, config.score or tunable.scores[0]
        if score not in tunable.scores:
            raise InputError(f'{config.job} has no score "{score}": use {listed(tunable.scores)}')
        if config.family and not isinstance(tunable, TunableAdapt):
            raise InputError(f"{config.job} has no families: remove 'family' from the config")
        if config.search == "optuna":
            require("tune", "optuna")
        if asha and sorted(set(asha.rungs)) != asha.rungs:
            raise InputError(f"asha.rungs must rise, and they are {asha.rungs}")
        rungs = [{asha.setting: value} for value in asha.rungs] if asha else [{}]
        varied = [*config.space, *rungs[0]]
        for key in varied:
            if (
                key in config.settings
                or varied.count(key) > 1
                or (key == "family" and config.family)
            ):
                raise InputError(
                    f"{key} is given twice: the sweep cannot both fix and vary it. Remove one"
                )
            fixed = (_FIXED | dict(tunable.FIXED)).items()
            if reason := next((why for name, why in fixed if fnmatch(key, name)), None):
                raise InputError(f"a sweep of {config.job} cannot vary {key}: {reason}")
        if "seeds" in config.space:
            raise InputError("seeds can grow with asha, but not vary: few members disagree less")
        families = config.space.get("family")
        for names in [config.family, *(families if isinstance(families, list) else [])]:
            for name in names if isinstance(names, list | tuple) else [names]:
                if not isinstance(name, str):
                    raise InputError("a sweep takes a family by its name, or as module:Name")
                if ":" in name:
                    tunable.own[name] = imported(name, "family", home)
        for rung in rungs:
            tunable.resolve(rung)

        axes = {key: _axis(key, given, tunable) for key, given in config.space.items()}
        whole_grid = config.search == "grid" and all(isinstance(a, list) for a in axes.values())
        if whole_grid and (config.samples or 1) > 1:
            raise InputError("samples would repeat a grid without ranges: use search: random")
        names = axes.get(tunable.ROLE, [getattr(tunable.settings, tunable.ROLE)])
        for name in (name for name in names if ":" in str(name) and name not in tunable.own):
            tunable.own[str(name)] = find_function(str(name), tunable.ROLE, home=home)
        samples = 1 if whole_grid else config.samples or _SAMPLES
        halving = (len(rungs), asha.reduction) if asha else ()
        space = Space(axes, config.search, samples, tunable.settings.seed, *halving)
        return cls(tunable, space, rungs, score)

    def first_values(self) -> Values:
        """The values of one trial that the sweep could have."""
        return {key: axis[0] for key, axis in self.space.axes.items()} | self.rungs[-1]

    def run(
        self, hardware: Hardware, store: TrialStore, number: int, pool: Pool
    ) -> Iterator[float]:
        """A trial's score at each rung. A fault ends it, and not the sweep."""
        values, sizes = store.start(number)
        for place, rung in enumerate(self.rungs, 1):
            resumption = Resumption(store, sizes, lambda sizes: store.note_groups(number, sizes))
            run, started = None, time.monotonic()
            try:
                job = self.tunable.job(values | rung)
                run = run_job(
                    job,
                    pool,
                    hardware,
                    resumption,
                    lambda *news: store.advance(number, *news),
                    started,
                )
                outcome, sizes = self.tunable.score(job, run), run.record.group_sizes
            except StorageError:
                raise
            except DivergedError as error:
                outcome = Outcome({}, "diverged", str(error))
            except (InputError, JobError) as error:
                outcome = Outcome({}, "failed", str(error))
            except Exception as error:
                outcome = Outcome({}, "failed", f"{type(error).__name__}: {error}")
            score = None if outcome.fault else outcome.scores[self.score]
            store.record(number, run, outcome, score, place == len(self.rungs))
            yield math.inf if score is None else score
            if outcome.fault:
                return


def _axis(key: str, given: list[object] | Bounds, tunable: TunableJob) -> list[object] | Range:
    """An axis, with its values as the settings read them: YAML takes 1e-3 for text."""

    def resolved(value: object) -> Any:
        if key == tunable.ROLE:
            own, value = split_function(value, key)
            if own:
                # Partials, lambdas and closures share a name.
                while tunable.own.setdefault(str(value), own) is not own:
                    value = f"{value}'"
        return flattened(tunable.resolve({key: value}).model_dump(mode="json")).get(key, value)

    if isinstance(given, list):
        return list(map(resolved, given))
    low, high = resolved(given.low), resolved(given.high)
    if isinstance(low, bool) or not isinstance(low, int | float):
        raise InputError(f"{key} is not a number, so it needs a list of values and not a range")
    if not (0 if given.log else -math.inf) < low < high:
        raise InputError(f"the range of {key} needs {'0 < ' if given.log else ''}low < high")
    return Range(low, high, given.log, isinstance(low, int))
