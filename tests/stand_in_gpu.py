"""A GPU for machines that have none. It computes on the CPU, and refuses what CUDA would."""

import collections
import contextlib
import traceback
from types import SimpleNamespace
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from raydal.nn import devices

GPU = torch.device("cuda", 0)
_SHAPE_ONLY = {"view_as", "expand_as", "reshape_as", "_has_compatible_shallow_copy_type"}
_PRODUCTS = {"matmul", "__matmul__", "mm", "bmm", "addmm", "baddbmm", "linear", "conv2d", "cdist"}


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls) if _names_gpu(device) else torch.Generator()

    def __init__(self, device="cpu"):
        super().__init__()


def _names_gpu(device):
    return isinstance(device, str | torch.device) and torch.device(device).type == "cuda"


def _holder(x):
    """Views share their storage, and so their device."""
    return x if x.is_sparse else x.untyped_storage()


def _on_gpu(x):
    return isinstance(x, Tensor) and getattr(_holder(x), "on_gpu", False)


def _placed(result, on_gpu):
    for x in tree_leaves(tuple(result) if isinstance(result, tuple) else result):
        if on_gpu and isinstance(x, Tensor):
            _holder(x).on_gpu = True
    return result


def _moved(x, *arguments, **options):
    """`Tensor.to`."""
    device = options.pop("device", None)
    places = [a for a in (*arguments, device) if isinstance(a, str | torch.device | Tensor)]
    on_gpu = _names_gpu(places[0]) or _on_gpu(places[0]) if places else _on_gpu(x)
    result = x.to(*("cpu" if _names_gpu(a) else a for a in arguments), **options)
    return _placed(result.clone() if result is x and on_gpu != _on_gpu(x) else result, on_gpu)


class _Mode(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.devices = collections.defaultdict(set)

    def _note(self, device):
        for frame, _ in traceback.walk_stack(None):
            if frame.f_globals.get("__name__", "").startswith("raydal."):
                self.devices[frame.f_code.co_name].add(device)

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        first = _on_gpu(args[0]) if args else False
        if name == "__get__":
            answers = {"device": GPU, "is_cuda": True, "is_cpu": False} if first else {}
            field = getattr(func.__self__, "__name__", "")
            return answers[field] if field in answers else _placed(func(*args), first)
        if name in ("to", "cpu"):
            return _moved(*args, *["cpu"] * (name == "cpu"), **kwargs)
        if name in ("numpy", "__array__") and first:
            assert kwargs.get("force"), "NumPy cannot read a tensor on the GPU"
            return func(*args, **kwargs).copy()
        if name in ("copy_", "__set__", "_parse_to", "__deepcopy__", *_SHAPE_ONLY):
            return _placed(func(*args, **kwargs), first)

        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        if first and name in ("__getitem__", "__setitem__", "index_put"):
            tensors = [args[0], *(x for x in args[2:] if isinstance(x, Tensor))]
        on_gpu = any(map(_on_gpu, tensors))
        if on_gpu and not all(_on_gpu(x) or x.ndim == 0 for x in tensors):
            raise RuntimeError(f"{name} mixes the GPU's tensors with the CPU's")
        if name in _PRODUCTS:
            self._note("cuda" if on_gpu else "cpu")
        if on_gpu and args and isinstance(args[0], Tensor) and not first and name.endswith("_"):
            assert name.startswith("__") and not name.startswith("__i"), f"{name} on the CPU"
        if kwargs.get("device") is not None:
            on_gpu, kwargs["device"] = _names_gpu(kwargs["device"]), "cpu"
        if (generator := kwargs.get("generator")) and isinstance(generator, Generator) != on_gpu:
            raise RuntimeError(f"{name} draws on another device than its generator's")
        return _placed(func(*args, **kwargs), on_gpu)


@contextlib.contextmanager
def stand_in_gpu():
    """Gives the devices on which each function of raydal has multiplied matrices, by its name."""
    fork_rng = torch.random.fork_rng
    stand_ins = {
        "torch.cuda.default_generators": (Generator(GPU),),
        "torch.cuda.manual_seed": lambda seed: None,
        "torch.cuda.get_device_properties": lambda device: SimpleNamespace(total_memory=16 << 30),
        "torch.random.fork_rng": lambda gpus: fork_rng([]),
        "raydal.nn.training.Generator": Generator,
        "raydal.nn.stepping.can_capture": lambda device: False,
    }
    with contextlib.ExitStack() as stack:
        for name, value in stand_ins.items():
            stack.enter_context(mock.patch(name, value))
        stack.enter_context(mock.patch.object(devices, "gpu_fault", lambda: None))
        yield stack.enter_context(_Mode()).devices
