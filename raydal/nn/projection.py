"""Principal components in float64, for rows of any type and number."""

from typing import NamedTuple

import torch
from torch import Tensor

from raydal.nn.products import gram, product

_VALUES_A_CHUNK, _MOST_VALUES_A_CHUNK, _USUAL_ROWS = 1 << 18, 1 << 22, 1024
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
            place.copy_(product(chunk.to(self.mean.dtype) - self.mean, self.matrix))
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
        # Constant columns, as in an image's borders or an unused channel, stay exact at no cost.
        x = x.flatten(1)
        varying = (x.amin(0) != x.amax(0)).nonzero()[:, 0]
        mean = x[0].to(torch.float64, copy=True)
        means, products = [], mean.new_zeros(len(varying), len(varying))
        # Each chunk is centred by itself, so that one pass is as exact as two (Chan et al. 1979).
        for chunk in chunks(x):
            rows = chunk.index_select(1, varying).double().sub_(mean[varying])
            means.append(rows.mean(0))
            products += gram(rows.sub_(means[-1]))
        sizes = mean.new_tensor([len(chunk) for chunk in chunks(x)])
        offset = sizes @ torch.stack(means) / len(x)
        products += gram((torch.stack(means) - offset) * sizes.sqrt()[:, None])
        covariance = mean.new_zeros(len(mean), len(mean))
        covariance[varying[:, None], varying] = products
        return cls(mean.index_add(0, varying, offset), covariance / len(x))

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
