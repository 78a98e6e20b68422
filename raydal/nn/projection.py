"""Principal components in float64, for rows of any type and number."""

from typing import NamedTuple

import torch
from torch import Tensor

from raydal.nn.products import gram

_VALUES_A_CHUNK, _MOST_VALUES_A_CHUNK, _USUAL_ROWS = 1 << 18, 1 << 22, 512
_NEGLIGIBLE_VARIANCE = 1e-11


def chunks(x: Tensor) -> tuple[Tensor, ...]:
    """The flattened rows, in pieces small enough to convert to float64 at little cost."""
    x = x.flatten(1)
    wide = min(_USUAL_ROWS, _MOST_VALUES_A_CHUNK // x.shape[1])
    return x.split(max(1, wide, _VALUES_A_CHUNK // x.shape[1]))


class Projection(NamedTuple):
    """x ↦ (x − mean) · matrix, on flattened rows."""

    mean: Tensor
    matrix: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        pieces, projected = chunks(x), self.matrix.new_empty(len(x), self.matrix.shape[1])
        for chunk, place in zip(pieces, projected.split(len(pieces[0])), strict=True):
            torch.mm(chunk - self.mean, self.matrix, out=place)
        return projected


class Components(NamedTuple):
    """The axes along which a sample varies, strongest first. Their number is its rank."""

    mean: Tensor
    scales: Tensor
    """(columns,): what each column was divided by."""
    axes: Tensor
    """(columns, rank), orthonormal in the scaled columns."""
    spreads: Tensor
    """(rank,): the standard deviation along each axis."""

    @property
    def rank(self) -> int:
        return len(self.spreads)

    def first(self, count: int) -> "Components":
        return self._replace(axes=self.axes[:, :count], spreads=self.spreads[:count])

    def whitening(self) -> Projection:
        return Projection(self.mean, self.axes / self.spreads / self.scales[:, None])

    def rotation(self) -> Projection:
        """Onto the axes, and scaled as a whole so that the mean variance is 1."""
        size = self.spreads.square().mean().sqrt()
        return Projection(self.mean, self.axes / size / self.scales[:, None])

    def colouring(self) -> Tensor:
        """(columns, rank): takes whitened rows z back to the columns, as mean + z · colouringᵀ."""
        return self.axes * self.spreads * self.scales[:, None]


class Spread(NamedTuple):
    """A sample's mean and covariance."""

    mean: Tensor
    covariance: Tensor

    @classmethod
    def of(cls, x: Tensor) -> "Spread":
        # Counting from one of the rows makes a constant column exactly 0, whatever its value.
        origin = x[0].flatten().double()
        offset = torch.stack([(chunk - origin).sum(0) for chunk in chunks(x)]).sum(0) / len(x)
        # Such columns, as in an image's borders or an unused channel, are left out of the products.
        differing = torch.stack([(chunk != x[0].flatten()).any(0) for chunk in chunks(x)]).any(0)
        varying = differing.nonzero()[:, 0]
        products = origin.new_zeros(len(varying), len(varying))
        for chunk in chunks(x):
            centred = (chunk.index_select(1, varying) - origin[varying]).sub_(offset[varying])
            products += gram(centred)
        covariance = origin.new_zeros(len(origin), len(origin))
        covariance[varying[:, None], varying] = products
        return cls(origin + offset, covariance / len(x))

    def deviations(self) -> Tensor:
        """Each column's standard deviation, and 1 for a constant column."""
        deviations = self.covariance.diagonal().sqrt()
        return deviations.where(deviations > 0, 1.0)

    def components(self, scales: Tensor | None = None) -> Components:
        """The principal components, after each column is divided by its scale."""
        scales = torch.ones_like(self.mean) if scales is None else scales
        varying = self.covariance.diagonal() > 0
        covariance = (self.covariance / scales / scales[:, None])[varying][:, varying]
        variances, vectors = (part.flip(-1) for part in torch.linalg.eigh(covariance))
        rank = int((variances > _NEGLIGIBLE_VARIANCE * variances[:1]).sum())
        axes = self.mean.new_zeros(len(self.mean), rank)
        axes[varying] = vectors[:, :rank]
        return Components(self.mean, scales, axes, variances[:rank].sqrt())
