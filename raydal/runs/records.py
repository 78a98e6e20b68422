"""The fields of `job.json`, and those of `summary.json` that every job has."""

from typing import Annotated, Any

import pydantic

from raydal.data.roles import ColumnType
from raydal.records import Notice, Record

FORMAT_VERSION = 3

FileName = Annotated[str, pydantic.Field(pattern=r"^\w+\.\w+$")]
"""A name that cannot lead out of a run's folder."""
GroupSizes = dict[str, list[int]]
"""For each stage, the number of members in each of its groups."""


class UnitCount(Record):
    computed: int = 0
    """The units of work that were computed. A unit is a task for one worker."""
    reused: int = 0
    """The units that were read from the folder instead."""


class Summary(Record):
    format_version: int = FORMAT_VERSION
    """The version of the format in which the run was stored. All earlier ones still open."""
    job: str
    """The command."""
    seconds: float = 0.0
    """How long the job took."""
    warnings: list[Notice]
    units: UnitCount = UnitCount()
    """How many units of work were computed, and how many reused from the folder."""
    columns: list[ColumnType] = []
    """What each column of the job's tables was taken for."""

    def required_files(self) -> list[str]:
        """The files without which the run does not open."""
        return []


class DataRecord(Record):
    name: str
    shape: list[int]
    columns: list[str] | None
    sha256: str


class WorkerRecord(Record):
    """How many units a worker computed, and where."""

    name: str = ""
    host: str = ""
    node: int
    gpu: str | None
    units: int
    seconds: float = 0.0
    """The time of computing."""
    products: str = ""
    """The library and the precision of the matrix products in its stacked training steps."""


class Wave(Record):
    """Units that were handed out together, from and to so many seconds into the job."""

    start: float
    end: float
    stages: dict[str, list[float]]
    """The seconds of each unit, by its stage."""


class JobRecord(Record):
    """`job.json`: what was run, on what, and with what."""

    format_version: int = FORMAT_VERSION
    job: str
    hash: str
    settings: dict[str, Any]
    data: list[DataRecord]
    versions: dict[str, str]
    device: str | None = None
    skipped_ray: bool = False
    """Whether it ran in one process because that is quicker."""
    group_sizes: GroupSizes = {}
    workers: list[WorkerRecord] = []
    lost_nodes: list[str] = []
    """The hosts of the nodes that were lost while it ran."""
    waves: list[Wave] = []
    waited: float = 0.0
    """Seconds that the driver waited for them."""
    files: dict[FileName, str | None] = {}
    """The SHA-256 of each file that the result wrote, but this one, the summary and the report.
    Null if it is not known."""
    written: dict[FileName, list[str]] = {}
    """For each file but this one, the SHA-256 of what raydal last wrote there and of what that
    replaced. A file with another hash holds someone's work, and is never written over."""
    unhashed: list[FileName] = []
    """Files that raydal wrote without noting a hash. They are set aside, and not written over."""

    def hashes_of(self, name: str) -> list[str]:
        """The hashes by which raydal knows the file of this `name` for its own."""
        return [each for each in (self.files.get(name), *self.written.get(name, ())) if each]
