"""Figures that accompany a certificate: the moment conditions, margins and swapped classes."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import torch
from torch import Tensor
from torch.nn import functional as F

from raydal.certification.conditions import check_second_moments, check_third_moments
from raydal.certification.summary import ClassSwap, Diagnostics, SecondMoments, ThirdMoments
from raydal.cluster.runner import Runner
from raydal.nn.checkpoints import Tensors
from raydal.nn.neighbours import nearest
from raydal.nn.training import stream
from raydal.sampling import derive
from raydal.units import Unit

_MOMENT_ROWS = 20_000
_RESAMPLES = 40
_QUERIES = 10_000
_ROWS_A_UNIT = 20_000


def second_moments(x: Tensor, seed: int) -> Tensors:
    """The unit that tests Proposition 3.2. Returns the result's arrays by name."""
    found = check_second_moments(x.cpu(), _RESAMPLES, stream(seed))
    fields = {**vars(found), "distinct": found.distinct, "skewed": found.skewed}
    return {name: torch.tensor(value) for name, value in fields.items()}


def third_moments(x: Tensor, seed: int) -> ThirdMoments:
    """The unit that tests Proposition 3.3."""
    found = check_third_moments([x.cpu()], _RESAMPLES, stream(seed))
    return ThirdMoments(
        holds=found.holds,
        rank=found.rank,
        terms=len(found.weights),
        residual=found.residual,
        noise=found.noise,
        unique=found.unique,
        distinct_weights=found.distinct_weights,
        pinned_dim=found.pinned.shape[1],
    )


def moment_conditions(
    parts: Iterable[Tensor], unwhiten: Tensor, seed: int, runner: Runner
) -> Callable[[], tuple[Diagnostics, pa.Table]]:
    """Start the tests of Propositions 3.2 and 3.3, and return a function that waits for them.

    `parts` are the independent whitened rows of each split, and `unwhiten` is the (d, d) matrix
    that restores their variances. The result is the summary's record, and a table of the principal
    axes.
    """
    z = torch.cat([part[:_MOMENT_ROWS].clone() for part in parts])[:_MOMENT_ROWS]
    third = partial(third_moments, z, derive(seed, "third_moments"))
    second = partial(second_moments, z @ unwhiten.T, derive(seed, "second_moments"))
    units: list[Unit[Any]] = [
        Unit("moment conditions", call, threadable=True) for call in (third, second)
    ]
    results = runner.defer(units)
    return lambda: _conditions(z, *results())


def _conditions(z: Tensor, third: ThirdMoments, second: Tensors) -> tuple[Diagnostics, pa.Table]:
    distinct, skewed = second["distinct"], second["skewed"]
    diagnostics = Diagnostics(
        rows=len(z),
        second_moments=SecondMoments(
            holds=bool(distinct.all() and skewed.all()) and len(skewed) == z.shape[1],
            gaps=len(distinct),
            distinct_gaps=int(distinct.sum()),
            axes=len(skewed),
            skewed_axes=int(skewed.sum()),
        ),
        third_moments=third,
    )
    axes = {
        "eigenvalue": second["eigenvalues"].numpy(),
        "gap_noise": pa.array([*second["gap_noise"].tolist(), None], pa.float64()),
        "distinct_from_next": pa.array([*distinct.tolist(), None], pa.bool_()),
        "order": second["orders"].numpy(),
        "odd_moment": second["odd_moments"].numpy(),
        "standard_error": second["standard_errors"].numpy(),
        "skewed": skewed.numpy(),
    }
    return diagnostics, pa.table(axes)


class LabelledRows(NamedTuple):
    """The labelled rows of all splits, in whitened features."""

    rows: Tensor
    """(labelled,): their positions among the rows of all splits."""
    z: Tensor
    labels: Tensor
    queries: Tensor
    """A random sample of positions in `z`, at which margins and swaps are measured."""

    @classmethod
    def of(cls, z: Tensor, labels: Tensor, seed: int) -> "LabelledRows | None":
        """Select the rows of `z` whose label is not −1.

        Returns None with fewer than two classes.
        """
        rows = (labels >= 0).nonzero()[:, 0]
        if len(labels[rows].unique()) < 2:
            return None
        queries = torch.randperm(len(rows), generator=stream(derive(seed, "queries")))[:_QUERIES]
        return cls(
            rows=rows, z=z if len(rows) == len(z) else z[rows], labels=labels[rows], queries=queries
        )

    def margins(self, runner: Runner) -> Callable[[], Tensor]:
        """Start the units that measure the queries' margins.

        The returned function waits for them.
        """
        queries = self.z[self.queries], self.labels[self.queries]
        blocks = zip(self.z.split(_ROWS_A_UNIT), self.labels.split(_ROWS_A_UNIT), strict=True)
        calls = (partial(margins, *queries, *block) for block in blocks)
        results = runner.defer([Unit("margins", call, threadable=True) for call in calls])
        return lambda: torch.stack(results()).amin(0)

    def swaps(self, mapped: Tensor, classes: Sequence[int | str]) -> list[ClassSwap]:
        """The classes whose rows, once `mapped`, land in another class more than in their own."""
        moves = _class_moves(self.z, self.labels, self.queries, mapped[self.rows[self.queries]])
        shares, destinations = moves.max(1)
        return [
            ClassSwap(label=classes[start], becomes=classes[end], share=round(share, 4))
            for start, (end, share) in enumerate(
                zip(destinations.tolist(), shares.tolist(), strict=True)
            )
            if share > moves[start, start]
        ]


def _class_moves(z: Tensor, labels: Tensor, queries: Tensor, mapped: Tensor) -> Tensor:
    """A (classes, classes) matrix: the share of each class that a map sends to each class.

    `mapped` holds the `queries` after the map, in the coordinates of `z`. A mapped row takes the
    class of its nearest neighbour.
    """
    classes = int(labels.max()) + 1
    pairs = labels[queries] * classes + labels[nearest(mapped, z)]
    counts = pairs.bincount(minlength=classes**2).view(classes, classes).double()
    return counts / counts.sum(1, keepdim=True).clamp(min=1)


def margins(queries: Tensor, query_labels: Tensor, rows: Tensor, labels: Tensor) -> Tensor:
    """The distance from each query to the nearest row with another label, both at unit norm.

    Section 5.1 of Gulrajani and Hashimoto (2022) compares the bound with this margin. The result is
    (queries,), and infinite where no row has another label.
    """
    queries, rows = F.normalize(queries, dim=1), F.normalize(rows, dim=1)
    distances = queries.new_full((len(queries),), torch.inf)
    for label in query_labels.unique():
        of_label, others = queries[query_labels == label], rows[labels != label]
        if len(others):
            differences = of_label - others[nearest(of_label, others)]
            distances[query_labels == label] = torch.linalg.vector_norm(differences, dim=1)
    return distances
