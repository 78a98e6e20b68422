"""Split an image model between two of its blocks, so that the first part is computed only once."""

import sys
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import fx, nn

from raydal.errors import InputError

_LISTS = nn.Sequential, nn.ModuleList


class Split(NamedTuple):
    """`back(front(images))` is the model's output. The parts share the model's weights."""

    front: nn.Module
    """It gives (images, channels, height, width). A transformer's tokens are one such channel."""
    back: nn.Module
    shape: tuple[int, ...]
    """The shape of one image between the parts."""


def blocks(module: nn.Module) -> Iterator[nn.Module]:
    """The repeated units of a model, such as the eight residual blocks of a ResNet-18.

    A block stands in a list of modules, and has layers of its own. One that holds several blocks
    is a stage, and they count in its place.
    """
    for child in module.children():
        inner = list(blocks(child))
        has_layers = any(w.ndim > 1 for layer in child.children() for w in layer.parameters())
        listed = isinstance(module, _LISTS) and not isinstance(child, _LISTS)
        yield from [child] if listed and has_layers and len(inner) < 2 else inner


class _Tracer(fx.Tracer):
    """Follows a model's code down to its blocks, and no further."""

    def __init__(self, found: set[nn.Module]) -> None:
        # timm lists those of its functions that branch on a tensor's size, and cannot be followed.
        timm = sys.modules.get("timm.models")
        super().__init__(autowrap_functions=tuple(timm.get_notrace_functions()) if timm else ())
        self._blocks = found

    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return m in self._blocks or self._blocks.isdisjoint(m.modules())


def split(model: nn.Module, frozen: int, side: int) -> Split:
    """Split a model after `frozen` blocks. A negative number counts from the end.

    The model must be in evaluation mode, and take square colour images of this `side`.
    """
    found, images = set(blocks(model)), torch.zeros(1, 3, side, side)
    if abs(frozen) > len(found):
        raise InputError(
            f"backbone.frozen cannot be {frozen}: this model has {len(found)} blocks, and with 0 "
            "all of it is trained"
        )
    front, back = _parts(model, found, frozen) if frozen else (nn.Identity(), model)
    try:
        with torch.no_grad():
            between = front(images)
            back(between)
    except (RuntimeError, AssertionError, ValueError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"backbone.side cannot be {side} for this model: {cause}") from None
    if between.ndim == 3:
        front = nn.Sequential(front, nn.Unflatten(1, (1, -1)))
        back = nn.Sequential(nn.Flatten(1, 2), back)
    return Split(front, back, (1, *between.shape[1:])[-3:])


def _parts(model: nn.Module, found: set[nn.Module], frozen: int) -> tuple[nn.Module, nn.Module]:
    root = nn.Sequential(model)  # The optional arguments of its `forward` then keep their defaults.
    try:
        images, *nodes, output = _Tracer(found).trace(root).nodes
        ends = [n for n in nodes if n.op == "call_module" and root.get_submodule(n.target) in found]
        last = [images, *ends][frozen if frozen > 0 else frozen - 1]
        return _between(root, images, last), _between(root, last, output.args[0])
    except (fx.proxy.TraceError, TypeError, RuntimeError, IndexError):
        raise InputError(
            "this model cannot be split there, since its blocks do not form one chain: choose "
            "another backbone.frozen, or 0 to train all of it"
        ) from None


def _between(root: nn.Module, start: fx.Node, end: fx.Node) -> nn.Module:
    """The module that computes the node `end` from the node `start` alone."""
    graph = fx.Graph()
    copies = {start: graph.placeholder("x")}

    def copied(node: fx.Node) -> fx.Node:
        if node not in copies:
            if node.op == "placeholder":
                raise fx.proxy.TraceError("a value passes by the start")
            copies[node] = graph.node_copy(node, copied)
        return copies[node]

    graph.output(copied(end))
    return fx.GraphModule(root, graph)
