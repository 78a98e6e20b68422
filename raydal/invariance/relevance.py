"""Layer-wise relevance propagation (LRP) with the γ rule, as in Andéol et al. (2021), C.2.

Each layer keeps its value, but takes the gradient of its γ-weighted copy, scaled to that value.
Gradient × input is then the rule's relevance, in any network of linear layers, piecewise linear
activations, pooling and sums. `colored_digits` draws the inputs that the paper's Figure 4 explains.
"""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_weights

GAMMA = 0.25

_Layer = nn.Conv2d | nn.Linear

COLOURS = (
    ("#f0f0f0", "#202020"),
    ("#202020", "#e0e0e0"),
    ("#f0f0f0", "#b03030"),
    ("#c03030", "#e0d8c8"),
    ("#f0e060", "#2848a0"),
    ("#207838", "#d8d8d8"),
)
"""The pairs of digit colour and background colour."""
_CANVAS = 128


def _plain(network: nn.Module, kind: type[nn.Module]) -> list[nn.Module]:
    """The network's layers of one `kind`, except subclasses that override its `forward`."""
    return [layer for layer in network.modules() if type(layer).forward is kind.forward]


def gammas_by_depth(network: nn.Module, gamma: float = GAMMA) -> dict[nn.Module, float]:
    """Assign γ to the first half of the convolutions, or of the linear layers if there are none.

    In Conv-Large those are the paper's layers 1 to 17. All other layers have γ = 0.
    """
    layers = _plain(network, nn.Conv2d) or _plain(network, nn.Linear)
    return dict.fromkeys(layers[: math.ceil(len(layers) / 2)], gamma)


def relevance(
    network: nn.Module, x: Tensor, classes: Tensor, gammas: Mapping[nn.Module, float]
) -> Tensor:
    """Each input value's contribution to the logit of its row's class, in the shape of `x`."""
    x = x.detach().requires_grad_()
    with torch.enable_grad(), _with_rules(network.eval(), gammas):
        (gradient,) = torch.autograd.grad(network(x).gather(1, classes[:, None]).sum(), x)
    return (x * gradient).detach()


def _gamma_rule(layer: _Layer, a: Tensor, weight: Tensor, bias: Tensor, gamma: float) -> Tensor:
    """The layer's output on activations `a`, with a gradient that follows the γ rule."""
    linear: Callable[..., Tensor] = (
        layer._conv_forward if isinstance(layer, nn.Conv2d) else F.linear
    )
    z = linear(a, weight, bias)
    # The contributions a · w that are positive, and so those that agree with the sign of z.
    positive = linear(a.relu(), weight.relu(), bias.relu()) + linear(
        (-a).relu(), (-weight).relu(), None
    )
    favoured = z + gamma * positive.where(z > 0, z - positive)
    return favoured * (z / favoured.where(favoured != 0, 1)).detach()


@contextlib.contextmanager
def _with_rules(network: nn.Module, gammas: Mapping[nn.Module, float]) -> Iterator[None]:
    """Apply the γ rule by forward hooks.

    Batch norm that directly follows a layer is folded into it.
    """
    made: dict[Tensor, tuple[_Layer, Tensor]] = {}

    def after_layer(layer: _Layer, inputs: Sequence[Tensor], _: Tensor) -> Tensor:
        bias = layer.weight.new_zeros(len(layer.weight)) if layer.bias is None else layer.bias
        z = _gamma_rule(layer, inputs[0], layer.weight, bias, gammas[layer])
        made[z] = layer, inputs[0]
        return z

    def after_norm(norm: nn.BatchNorm2d, inputs: Sequence[Tensor], output: Tensor) -> Tensor:
        # An activation in place returns the same tensor, at a later version.
        if inputs[0] not in made or inputs[0]._version:
            return output
        if norm.running_mean is None or norm.running_var is None:
            return output
        layer, a = made[inputs[0]]
        statistics = norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        folded = fuse_conv_bn_weights(layer.weight, layer.bias, *statistics)
        return _gamma_rule(layer, a, *folded, gammas[layer])

    with contextlib.ExitStack() as hooks:
        for layer in filter(gammas.get, gammas):
            hooks.enter_context(layer.register_forward_hook(after_layer))
        # Batch norm of any number of axes has this one forward method.
        for norm in _plain(network, nn.BatchNorm2d):
            hooks.enter_context(norm.register_forward_hook(after_norm))
        yield


def colored_digits(height: int, width: int) -> NDArray[np.uint8]:
    """Draw the ten digits in colours like SVHN's, as (colours, 10, 3, height, width) bytes."""
    font, images = ImageFont.load_default(_CANVAS), []
    for (figure, ground), digit in itertools.product(COLOURS, "0123456789"):
        image = Image.new("RGB", (_CANVAS, _CANVAS), ground)
        middle = _CANVAS / 2, _CANVAS / 2
        ImageDraw.Draw(image).text(middle, digit, figure, font, "mm", stroke_width=3)
        images.append(np.asarray(image.resize((width, height))).transpose(2, 0, 1))
    return np.stack(images).reshape(len(COLOURS), 10, 3, height, width)
