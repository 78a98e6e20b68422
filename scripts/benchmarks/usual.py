"""The same trainings written the usual way: torch.nn models, and autograd for every gradient."""

import copy
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from raydal.nn.discriminator import ADAM_BETAS

Draw = Callable[..., Sequence[Tensor]]
"""From the leading axes, if any, to a batch."""
Step = Callable[[], None]


def mlp(*widths: int) -> nn.Sequential:
    layers = [(nn.Linear(*sizes), nn.ReLU()) for sizes in itertools.pairwise(widths)]
    return nn.Sequential(*itertools.chain(*layers))[:-1]


def cnn(channels: int, layers: int) -> nn.Module:
    widths = itertools.pairwise([channels, *(16 << layer for layer in range(layers))])
    blocks = [(nn.Conv2d(*sizes, 5, stride=2, padding=2), nn.ReLU()) for sizes in widths]
    return nn.Sequential(*itertools.chain(*blocks), nn.Flatten())


def _reversed(x: Tensor) -> Tensor:
    return 2 * x.detach() - x


def _orthogonality(encoder: nn.Module) -> Tensor | float:
    if not isinstance(encoder, nn.Linear):
        return 0.0
    gram = encoder.weight @ encoder.weight.T
    return 0.1 * (gram - torch.eye(len(gram), device=gram.device)).square().sum()


class Game(nn.Module):
    """The discriminator's loss. Alone, it is the divergence probe."""

    def __init__(self, inputs: int, width: int, penalty: float) -> None:
        super().__init__()
        self.network, self.penalty, self.functional = mlp(inputs, width, width, 1), penalty, False

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        if self.penalty and self.functional:
            logits, pull_back = torch.func.vjp(self.network, a)
            (slope,) = pull_back(torch.ones_like(logits))
        else:
            logits = self.network(a.requires_grad_() if self.penalty else a)
            if self.penalty:
                (slope,) = torch.autograd.grad(logits.sum(), a, create_graph=True)
        loss = (F.softplus(-logits).mean() + F.softplus(self.network(b)).mean()) / 2
        return loss + self.penalty * slope.square().sum(1).mean() if self.penalty else loss


class Adda(nn.Module):
    def __init__(self, encoder: Callable[[], nn.Module], latent: int, settings: Any) -> None:
        super().__init__()
        self.source, self.target, self.classifier = encoder(), encoder(), mlp(latent, 128, 10)
        self.game = Game(latent, settings.discriminator_width, settings.gradient_penalty)

    def forward(self, source: Tensor, labels: Tensor, target: Tensor) -> Tensor:
        z = self.source(source)
        game = self.game(_reversed(z), _reversed(self.target(target)))
        penalties = _orthogonality(self.source) + _orthogonality(self.target)
        return F.cross_entropy(self.classifier(z), labels) + game + penalties


class Mapper(nn.Module):
    def __init__(self, dim: int, settings: Any) -> None:
        super().__init__()
        self.map = nn.Linear(dim, dim, bias=False)
        self.game = Game(dim, settings.width, settings.gradient_penalty)

    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return self.game(b, _reversed(self.map(a))) + _orthogonality(self.map)


class Womp(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.network = mlp(inputs, width, 10)

    def forward(self, x: Tensor, probabilities: Tensor) -> Tensor:
        logits = self.network(x)
        return torch.stack([F.cross_entropy(logits, p) for p in probabilities.unbind(1)]).max()


class Invariant(nn.Module):
    """Equation 9 on two domains, of which the first rows have the `labels`."""

    def __init__(self, encoder: nn.Module, settings: Any) -> None:
        super().__init__()
        self.encoder = encoder.to(memory_format=torch.contiguous_format)
        self.head = mlp(settings.width, settings.hidden, 10)
        self.critic = mlp(settings.width + 10, settings.critic.width, settings.critic.width, 10)
        for layer in self.critic[::2]:
            nn.utils.parametrizations.spectral_norm(layer)

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        z = self.encoder(x)
        logits = self.head(z)
        y = logits.softmax(1).detach()
        scores = (self.critic(torch.cat([_reversed(z), y], dim=1)) * y).sum(1)
        value = scores[::2].mean() - scores[1::2].mean()
        return F.cross_entropy(logits[: len(labels)], labels) - 0.1 * value


def loop(members: Sequence[nn.Module], draw: Draw) -> Step:
    optimisers = [torch.optim.Adam(each.parameters(), 1e-4, ADAM_BETAS) for each in members]

    def step() -> None:
        for member, optimiser in zip(members, optimisers, strict=True):
            optimiser.zero_grad()
            member(*draw()).backward()
            optimiser.step()

    return step


def vmapped(members: Sequence[nn.Module], draw: Draw) -> Step:
    """PyTorch's recipe for ensembles, with the fused Adam."""
    weights, _ = torch.func.stack_module_state(members)
    pattern = copy.deepcopy(members[0]).to("meta")
    for module in pattern.modules():
        module.functional = True
    losses = torch.func.vmap(partial(torch.func.functional_call, pattern))
    optimiser = torch.optim.Adam(weights.values(), 1e-4, ADAM_BETAS, fused=True)

    def step() -> None:
        optimiser.zero_grad()
        losses(weights, tuple(draw(len(members)))).sum().backward()
        optimiser.step()

    return step


def climb(a: Tensor, b: Tensor, t: Tensor) -> Tensor:
    """A step of the moment mapper, for one restart."""
    t = t.detach()
    score = torch.func.grad(lambda t: torch.einsum("abc,ia,jb,kc,ijk->", a, t, t, t, b))
    u, _, vt = torch.linalg.svd(score(t))
    return u @ vt
