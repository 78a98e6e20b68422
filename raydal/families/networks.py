"""The families whose members read both domains with one network, which the run stores."""

from abc import abstractmethod
from functools import partial
from typing import TYPE_CHECKING, Literal

from raydal.families.contract import Family, Plan, RunUnits
from raydal.families.problem import Problem, View
from raydal.models.trees import MOST_CLASSES

if TYPE_CHECKING:
    from torch import Tensor

    from raydal.families.batch import Batch
    from raydal.nn.networks import MakeEncoder

WARM_UP = 0.3
"""The share of steps before ADDA starts: aligning untrained features mixes the classes."""


class NetworkFamily(Family):
    """Networks on one view of the rows, by default each domain's own standard units."""

    self_trains = False
    source_map: Literal["linear", "barycentric"] | None = None
    """The optimal-transport map that moves the source's rows onto the target before training."""
    perturbs_images = True
    encoder: "MakeEncoder | None" = None
    """A user's encoder, in place of the built-in one."""

    def view(self, problem: Problem) -> View:
        """What the members see of the rows."""
        return problem.in_own_units()

    def plan(self, problem: Problem, run: RunUnits) -> Plan:
        from raydal.families.shared_encoder import network_plan

        return network_plan(self, problem)


class AdaptingNetworks(NetworkFamily):
    """Networks that minimise a `loss` on both domains, beside the source's cross-entropy.

    A subclass needs a `name` and that loss. It then works on tables, on images, and on any
    pretrained `encoder`.
    """

    remark = "with a loss on the target"
    """What the protocol says of the training."""
    warm_up = 0.0
    """The share of the steps that learn from the source alone."""

    def view(self, problem: Problem) -> View:
        return problem.usual(ranks=False).noted(self.remark)

    def discriminator_inputs(self, features: int, classes: int) -> int:
        """The width of what the `loss` gives to the batch's discriminator."""
        return features

    @abstractmethod
    def loss(self, batch: "Batch") -> "Tensor":
        """What is added to the cross-entropy of one step."""


def _too_many_classes_for_trees(problem: Problem) -> bool:
    return len(problem.task.classes) > MOST_CLASSES


class SourceOnly(NetworkFamily):
    """Networks that learn from the source, with no adaptation. For images they are the baseline."""

    name = "source-only"
    adapts = perturbs_images = False

    def automatic(self, problem: Problem) -> bool:
        return problem.images or (_too_many_classes_for_trees(problem) and problem.same_units)

    def view(self, problem: Problem) -> View:
        return problem.as_given() if problem.images else problem.in_source_units()


class Standardised(NetworkFamily):
    """Networks that see each domain standardised by its own means and deviations."""

    name = "standardised"
    data = ("tables",)


class Ranked(Standardised):
    """Networks that see each value as its rank within its own domain's column."""

    name = "ranked"

    def view(self, problem: Problem) -> View:
        return problem.in_own_units(ranks=True)


class Linear(Standardised):
    """Networks that learn from the source under the linear optimal-transport map."""

    name = "linear"
    source_map = "linear"

    def view(self, problem: Problem) -> View:
        return problem.in_own_units().noted("the source mapped linearly")


class OptimalTransport(Standardised):
    """Networks that learn from the source's rows, moved onto the target by an exact plan."""

    name = "transport"
    source_map = "barycentric"

    def view(self, problem: Problem) -> View:
        return problem.in_own_units().noted("the source transported")


class Augmented(NetworkFamily):
    """Networks that learn from the source's images under random affine maps and gains."""

    name = "augmented"
    data = ("images",)

    def automatic(self, problem: Problem) -> bool:
        return not problem.backbone

    def view(self, problem: Problem) -> View:
        return problem.reframed()


class Shared(AdaptingNetworks):
    """ADDA with one encoder for both domains."""

    name = "shared"
    remark = "aligned by ADDA"
    warm_up = WARM_UP

    def automatic(self, problem: Problem) -> bool:
        return problem.images and not problem.backbone

    def view(self, problem: Problem) -> View:
        return problem.usual(ranks=True).noted(self.remark)

    def loss(self, batch: "Batch") -> "Tensor":
        from raydal.nn.discriminator import reverse_gradient

        latents = reverse_gradient(batch.features)[None].tensor_split([batch.sources], dim=1)
        game: Tensor = batch.discriminator(*latents, penalty_weight=1.0)
        return batch.settings.adversary * game


class WassersteinCritic(NetworkFamily):
    """Networks whose features and labels a critic of the second paper cannot tell by domain."""

    name = "critic"

    def view(self, problem: Problem) -> View:
        return problem.usual(ranks=False).noted("aligned against Wasserstein critics")

    def plan(self, problem: Problem, run: RunUnits) -> Plan:
        from raydal.families import critic, shared_encoder

        fit = partial(critic.train_against_critics, shared_encoder.recipe(self, problem))
        return super().plan(problem, run)._replace(fit=fit)


class SelfTrained(NetworkFamily):
    """Self-training in rounds: a fresh network learns from the source and the last one's labels."""

    name = "self-trained"
    self_trains = True

    def automatic(self, problem: Problem) -> bool:
        if problem.images:
            return not problem.backbone
        return _too_many_classes_for_trees(problem) and not problem.same_units

    def view(self, problem: Problem) -> View:
        return problem.usual(ranks=True).noted("self-trained")


class Own(Shared):
    """ADDA with one encoder for both domains, which the user's function makes."""

    name = "own"
    reusable = False

    def __init__(self, encoder: "MakeEncoder | None" = None) -> None:
        self.encoder = encoder

    def automatic(self, problem: Problem) -> bool:
        return False

    def unsuitable(self, problem: Problem) -> str | None:
        from raydal.nn.networks import Network, seeded

        if not self.encoder:
            return "needs an encoder, as module:function"
        if not (reason := super().unsuitable(problem)):
            with seeded(0):
                # This raises if the encoder does not fit the rows.
                Network(self.encoder, problem.source.x.shape[1:], len(problem.task.classes))
        return reason

    def view(self, problem: Problem) -> View:
        return problem.usual(ranks=False).noted(self.remark)


FAMILIES: list[Family] = [
    SourceOnly(),
    Standardised(),
    Ranked(),
    Linear(),
    OptimalTransport(),
    Augmented(),
    Shared(),
    WassersteinCritic(),
    SelfTrained(),
    Own(),
]
