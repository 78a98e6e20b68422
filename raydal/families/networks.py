"""The families whose members read both domains with one network, which the run stores."""

from functools import partial
from typing import TYPE_CHECKING, Literal

from raydal.families.contract import Family, Plan, RunUnits
from raydal.families.problem import Problem, View
from raydal.models.trees import MOST_CLASSES

if TYPE_CHECKING:
    from raydal.nn.networks import MakeEncoder


class NetworkFamily(Family):
    """Networks on one view of the rows, by default each domain's own standard units."""

    training: Literal["supervised", "adversarial", "self-trained"] = "supervised"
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

        return network_plan(
            problem,
            self.view(problem),
            training=self.training,
            source_map=self.source_map,
            encoder=self.encoder,
            perturbed=self.perturbs_images or not problem.images,
        )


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
        return True

    def view(self, problem: Problem) -> View:
        return problem.reframed()


class Shared(NetworkFamily):
    """ADDA with one encoder for both domains."""

    name = "shared"
    training = "adversarial"

    def automatic(self, problem: Problem) -> bool:
        return problem.images

    def view(self, problem: Problem) -> View:
        return problem.usual(ranks=True).noted("aligned by ADDA")


class WassersteinCritic(NetworkFamily):
    """Networks whose features and labels a critic of the second paper cannot tell by domain."""

    name = "critic"
    data = ("tables",)

    def view(self, problem: Problem) -> View:
        return problem.usual(ranks=False).noted("aligned against Wasserstein critics")

    def plan(self, problem: Problem, run: RunUnits) -> Plan:
        from raydal.families import critic, shared_encoder
        from raydal.nn.networks import built_in

        rows, shape = len(problem.source.train()), problem.source.x.shape[1:]
        settings = shared_encoder.with_defaults(problem.settings.network, rows, shape)
        fit = partial(
            critic.train_against_critics, partial(built_in, width=settings.width), settings
        )
        return super().plan(problem, run)._replace(fit=fit)


class SelfTrained(NetworkFamily):
    """Self-training in rounds: a fresh network learns from the source and the last one's labels."""

    name = "self-trained"
    training = "self-trained"

    def automatic(self, problem: Problem) -> bool:
        return problem.images or (_too_many_classes_for_trees(problem) and not problem.same_units)

    def view(self, problem: Problem) -> View:
        return problem.usual(ranks=True).noted("self-trained")


class Own(NetworkFamily):
    """ADDA with one encoder for both domains, which the user's function makes."""

    name = "own"
    training = "adversarial"
    reusable = False

    def __init__(self, encoder: "MakeEncoder | None" = None) -> None:
        self.encoder = encoder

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
        return problem.usual(ranks=False).noted("aligned by ADDA")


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
