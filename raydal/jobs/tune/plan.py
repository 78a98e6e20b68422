"""A config checked against its job, and the way to run each of its trials."""

import importlib.util
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, Self

from raydal.cluster.space import Range, Space
from raydal.cluster.units import Hardware, Pool
from raydal.errors import DivergedError, InputError, JobError, StorageError, listed
from raydal.jobs.job import Keeping, run_job
from raydal.jobs.own import find_function, split_own
from raydal.jobs.tune.adapting import Adapting
from raydal.jobs.tune.book import Book
from raydal.jobs.tune.certifying import Certifying
from raydal.jobs.tune.config import Bounds, Config
from raydal.jobs.tune.pooling import Pooling
from raydal.jobs.tune.subject import Subject, Values, Verdict
from raydal.settings import flattened

SUBJECTS: dict[str, type[Subject]] = {
    "adapt": Adapting,
    "certify": Certifying,
    "invariant": Pooling,
}

_SAMPLES = 10
_FIXED = dict.fromkeys(["threads", "checkpoint_seconds"], "it is the same for all workers")


@dataclass(frozen=True)
class Plan:
    subject: Subject
    space: Space
    rungs: list[dict[str, int]]
    """What each of a trial's runs changes. The last counts."""
    score: str

    @classmethod
    def of(cls, config: Config, subject: Subject, home: Path) -> Self:
        """`home` is where the user's modules are."""
        asha, score = config.asha, config.score or subject.SCORES[0]
        if score not in subject.SCORES:
            raise InputError(f'{config.job} has no score "{score}": use {listed(subject.SCORES)}')
        if config.family and not isinstance(subject, Adapting):
            raise InputError(f"{config.job} has no families")
        if config.search == "optuna" and not importlib.util.find_spec("optuna"):
            raise InputError("the search optuna needs Optuna: pip install optuna")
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
                raise InputError(f"{key} is given twice: the sweep cannot both fix and vary it")
            fixed = (_FIXED | dict(subject.FIXED)).items()
            if reason := next((why for name, why in fixed if fnmatch(key, name)), None):
                raise InputError(f"a sweep of {config.job} cannot vary {key}: {reason}")
        if "seeds" in config.space:
            raise InputError("seeds can grow with asha, but not vary: few members disagree less")
        for rung in rungs:
            subject.resolve(rung)

        axes = {key: _axis(key, given, subject) for key, given in config.space.items()}
        whole_grid = config.search == "grid" and all(isinstance(a, list) for a in axes.values())
        if whole_grid and (config.samples or 1) > 1:
            raise InputError("samples would repeat a grid without ranges: use search: random")
        names = axes.get(subject.ROLE, [getattr(subject.settings, subject.ROLE)])
        for name in (name for name in names if ":" in str(name) and name not in subject.own):
            subject.own[str(name)] = find_function(str(name), subject.ROLE, home=home)
        samples = 1 if whole_grid else config.samples or _SAMPLES
        halving = (len(rungs), asha.reduction) if asha else ()
        space = Space(axes, config.search, samples, subject.settings.seed, *halving)
        return cls(subject, space, rungs, score)

    def first_values(self) -> Values:
        """Those of one trial that it could have."""
        return {key: axis[0] for key, axis in self.space.axes.items()} | self.rungs[-1]

    def run(self, hardware: Hardware, book: Book, number: int, pool: Pool) -> Iterator[float]:
        """A trial's score at each rung. A fault ends it, and not the sweep."""
        values, sizes = book.start(number)
        for place, rung in enumerate(self.rungs, 1):
            keeping = Keeping(book, sizes, lambda sizes: book.note_groups(number, sizes))
            run, started = None, time.monotonic()
            try:
                job = self.subject.job(values | rung)
                run = run_job(
                    job, pool, hardware, keeping, lambda *news: book.advance(number, *news), started
                )
                verdict, sizes = self.subject.judge(job, run), run.record.group_sizes
            except StorageError:
                raise
            except DivergedError as error:
                verdict = Verdict({}, "diverged", str(error))
            except (InputError, JobError) as error:
                verdict = Verdict({}, "failed", str(error))
            except Exception as error:
                verdict = Verdict({}, "failed", f"{type(error).__name__}: {error}")
            score = None if verdict.fault else verdict.scores[self.score]
            book.record(number, run, verdict, score, place == len(self.rungs))
            yield math.inf if score is None else score
            if verdict.fault:
                return


def _axis(key: str, given: list[Any] | Bounds, subject: Subject) -> list[Any] | Range:
    """With its values as the settings read them: YAML takes 1e-3 for text."""

    def resolved(value: object) -> Any:
        if key == subject.ROLE:
            own, value = split_own(value, key)
            if own:
                # Partials, lambdas and closures share a name.
                while subject.own.setdefault(str(value), own) is not own:
                    value = f"{value}'"
        return flattened(subject.resolve({key: value}).model_dump(mode="json")).get(key, value)

    if isinstance(given, list):
        return list(map(resolved, given))
    low, high = resolved(given.low), resolved(given.high)
    if isinstance(low, bool) or not isinstance(low, int | float):
        raise InputError(f"{key} is no number, so it needs a list of values and not a range")
    if not (0 if given.log else -math.inf) < low < high:
        raise InputError(f"the range of {key} needs {'0 < ' * given.log}low < high")
    return Range(low, high, given.log, isinstance(low, int))
