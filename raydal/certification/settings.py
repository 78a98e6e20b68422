"""The settings of `certify`, and its presets."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from raydal.certification.features import MOST_GROWN_DIM
from raydal.certification.mappers import AdversarialMapper, Mapper, MomentMapper
from raydal.nn.settings import DivergenceSettings
from raydal.settings import SplittingSettings


class CertifySettings(SplittingSettings):
    dim: Annotated[int, Field(gt=0, le=MOST_GROWN_DIM)] | None = None
    """The number of principal components to keep. Unset, a rule chooses it from the first split."""
    delta: Annotated[float, Field(gt=0, lt=1)] = 0.05
    """The highest allowed probability of a false certificate."""
    restarts: PositiveInt = 128
    """Restarts of the mapper in a trial."""
    mapper: str = "moments"
    """`moments`, `adversarial`, another field that holds a `Mapper`, or `module:function`."""
    whiten: Literal["each", "once"] = "each"
    """Whiten each split by itself, or all by the first as Algorithm 1 does."""
    standardise: bool | None = None
    """Whether columns get unit variance before dimensions are dropped. Unset, they do not."""
    augment: PositiveInt | None = None
    """Certify this many random deformations of the images instead of the images themselves. The
    preset `paper` then takes 16,000 adversarial steps, with a discriminator learning rate of
    1e-4."""
    rival: bool = True
    """Whether to search for a rival map, and for the cause, when certification fails."""
    label_bound: bool = True
    """Whether to bound the share of labels that a symmetry can change, where there are labels."""
    diagnostics: bool = True
    """Whether to check the moment conditions."""
    moments: MomentMapper = MomentMapper()
    adversarial: AdversarialMapper = AdversarialMapper(
        steps=1000,
        batch=64,
        width=64,
        lr=2e-2,
        discriminator_lr=5e-3,
        gradient_penalty=0.1,
        average_decay=0.99,
        copies=4,
        divergence=DivergenceSettings(steps=200, width=64, lr=3e-3, rows=4000),
    )

    @property
    def mappers(self) -> dict[str, Mapper]:
        """The built-in mappers, by name."""
        return {name: value for name, value in self if isinstance(value, Mapper)}


def quick(augmented: bool) -> CertifySettings:
    """The default preset: the moment mapper, with each split whitened by itself."""
    return CertifySettings()


def paper(augmented: bool) -> CertifySettings:
    """The settings of section 5.1 and appendix B.1 of Gulrajani and Hashimoto (2022)."""
    mapper = AdversarialMapper(steps=16_000, discriminator_lr=1e-4) if augmented else None
    return CertifySettings(
        dim=32, mapper="adversarial", whiten="once", adversarial=mapper or AdversarialMapper()
    )


PRESETS = {"quick": quick, "paper": paper}
