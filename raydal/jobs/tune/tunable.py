"""What a sweep needs of a job: how it makes a trial, and scores it without target labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from raydal.data.roles import Request
from raydal.data.rows import Rows
from raydal.errors import InputError
from raydal.jobs.job import Job
from raydal.runs.folder import Run
from raydal.runs.sweep import Outcome
from raydal.settings import JobSettings

Data = Sequence[object] | Mapping[str, object]
Values = Mapping[str, object]


S = TypeVar("S", bound=JobSettings)


@dataclass
class TunableJob(Generic[S]):
    """A job with its data, and the settings that all trials share."""

    SCORES: ClassVar[tuple[str, ...]]
    """The first is the default."""
    ROLE: ClassVar[str] = "encoder"
    """The setting that may name a user's function."""
    FIXED: ClassVar[Mapping[str, str]] = {}
    """Patterns of the settings that must not vary, with the reasons."""

    domains: Sequence[Rows]
    settings: S
    families: Sequence[object] = ()
    own: dict[str, Any] = field(default_factory=dict)
    """The user's functions and families by name. A trial's process could not import them."""

    @staticmethod
    def read(data: Data, request: Request, folder: Path) -> Sequence[Rows]:
        raise NotImplementedError

    @staticmethod
    def preset(name: str, domains: Sequence[Rows], changes: Values) -> S:
        raise NotImplementedError

    def resolve(self, values: Values) -> S:
        """A trial's settings. It refuses values that are wrong whatever the data."""
        return self.settings.changed(values)

    def job(self, values: Values) -> Job:
        raise NotImplementedError

    def score(self, job: Any, run: Run) -> Outcome:
        raise NotImplementedError

    def final(self, values: Values) -> Job | None:
        """A job to run with the best values, if their trial is not the result."""
        return None


def checked_count(data: Data, wanted: str, fits: bool) -> list[object]:
    if not fits:
        raise InputError(f"data must be {wanted}, and it lists {len(data)}")
    return list(data.values() if isinstance(data, Mapping) else data)
