"""The fields of `predictor.json`: how a new row becomes its class probabilities."""

import math
from typing import Any, Literal

from raydal.data.limits import FEWEST_ROWS
from raydal.data.roles import Layout
from raydal.features.coding import Coding
from raydal.features.images import HEADROOM
from raydal.records import Label, Record
from raydal.runs.records import FORMAT_VERSION
from raydal.tasks.classification import Classification
from raydal.tasks.contract import Task
from raydal.tasks.regression import Regression


class Embedder(Record):
    """A pretrained model of timm, torchvision or sentence-transformers."""

    name: str
    sha256: str
    """The hash of its weights, which the run does not hold."""
    reads: Literal["images", "texts"] = "images"
    in_folder: bool = False
    """Whether the `name` is a folder's. The run holds no path that leads outside its project."""
    signature: str | None = None
    """The hash of a sentence model's vocabulary, prompts and longest input. Without one, the
    model is known by its weights alone."""
    probe: tuple[float, ...] = ()
    """Values of its vectors for some fixed texts, which show any other change to it."""
    whole_texts: bool = True
    """Whether a text past its longest input is embedded in parts. Otherwise it is cut off."""
    frozen: int | None = None
    """If the run fine-tuned the model: the blocks that stayed frozen, which alone embed images.
    The run's networks hold the later ones."""
    side: int | None = None
    """The side in pixels of the images that those blocks read."""


class ImageFormat(Record):
    scale: float
    """What pixels are divided by."""
    smaller_scales: tuple[float, ...] = ()
    """The scales of further domains, whose pixels are in other units."""
    shape: tuple[int, int, int]
    """The channels, height and width that the models read."""
    in_bytes: bool
    """Whether the target's pixels were bytes."""
    headroom: float = HEADROOM
    """New images may be this many times as bright as a domain's, and still be in its units."""


class Reading(Record):
    """What was done to the target before any family saw it. Each step is null if it was not."""

    layout: Layout | None = None
    windows: tuple[tuple[float, float], ...] = ()
    """The ranges of values that become 0 to 255, in images of more than 8 bits."""
    embedder: Embedder | None = None
    pixels: tuple[int, int, int] | None = None
    """The channels, height and width to which image files are decoded."""
    format: ImageFormat | None = None
    coding: Coding | None = None


class Part(Record):
    """One model of the mixture that predicts."""

    model: str = ""
    """The start of the names of the classifier's arrays."""
    family: str = ""
    """The start of the names of the step's arrays."""
    step: str | None = None
    """The tag of what is done to the rows first, such as `scaling`."""
    network: str
    """The tag of the classifier, such as `forest`, or `own` for a user's encoder."""
    width: int = 0
    hidden: int = 0
    """The width of the head's hidden layer, if it has one."""
    temperature: float = 1.0
    weight: float = 1.0


class KnownDomain(Record):
    """A domain of the source or the target, and what predicts its rows."""

    name: str
    target: bool
    parts: list[Part] | None = None
    """Null if the predictor's own parts do."""


class DomainsRecord(Record):
    """How the rows of a run with `--domain` or `--time` are predicted, by their domain."""

    known: list[KnownDomain]
    refined: list[int] | None = None
    """The places of the only domains that target labels correct. Null if they correct all."""
    for_new: list[Part] | None = None
    """The parts for a new domain, whose scalings and class shares are fitted to its own rows. Null
    if no such correction was chosen. A new domain of too few rows gets the predictor's own."""
    fewest_rows: int = FEWEST_ROWS
    most_rows: int = 5000
    """A domain's scalings and class shares are fitted to at most this many of its rows."""
    most_marked: int = 12
    """A refinement tells up to this many targets apart. More would each have too few labels."""
    late_from: float | None = None
    """The place in time past which a period is much later than anything that was measured."""
    last_labelled: str | None = None
    """The name of the last period that was learnt from."""


class NumbersRecord(Record):
    """What a predictor of numbers knows of its labels."""

    edges: tuple[float, ...]
    """The source's deciles."""
    never_negative: bool


class PredictorRecord(Record):
    format_version: int = FORMAT_VERSION
    classes: list[Label]
    """In the order of the networks' outputs."""
    shape: tuple[int, ...]
    """The shape of a row that has been read."""
    reading: Reading
    parts: list[Part]
    new_classes: int = 0
    """The number of trailing `classes` that only target labels have. The parts lack them."""
    domains: DomainsRecord | None = None
    numbers: NumbersRecord | None = None
    """Set if the labels are numbers. There are then no `classes`."""
    limit: float | None = None
    """The nonconformity up to which a label is in a row's interval or set, if rows get one."""
    shows_weighted: bool = True
    """Whether the predictions show the probabilities under any class weights. Otherwise they show
    the calibrated ones, and the weights only decide the label."""

    @staticmethod
    def fields_of(task: Task) -> dict[str, Any]:
        """The fields that store a task."""
        if not isinstance(task, Regression):
            return {"classes": list(task.classes)}
        return {
            "classes": [],
            "numbers": NumbersRecord(edges=task.edges, never_negative=task.least == 0),
        }

    @property
    def task(self) -> Task:
        if not self.numbers:
            return Classification(tuple(self.classes))
        return Regression(self.numbers.edges, 0.0 if self.numbers.never_negative else -math.inf)
