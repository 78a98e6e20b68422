"""Where arrays become tensors: the running unit's device, and whether a GPU can be used."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from raydal.arrays import Arrays
from raydal.errors import InputError
from raydal.nn.checkpoints import Tensors, current_progress

_OUT_OF_MEMORY = (
    "out of memory",
    "_ALLOC_FAILED",
    "ALLOCATION_FAILED",
    "cudaErrorMemoryAllocation",
)
_DRIVERS = {"12": 525, "13": 580}
"""The oldest driver for each major version of CUDA."""


def on_device(x: np.ndarray) -> Tensor:
    """An array as a tensor on the running unit's device. On a CPU they may share their memory."""
    return torch.from_numpy(np.require(x, requirements=["C", "W"])).to(current_progress().device)


def as_arrays(tensors: Mapping[str, Tensor]) -> Arrays:
    """Contiguous arrays, as a run saves them."""
    return {name: np.asarray(x.numpy(force=True), order="C") for name, x in tensors.items()}


def as_tensors(arrays: Mapping[str, np.ndarray]) -> Tensors:
    """Tensors on the CPU. They are copies, since an array may be read-only or shared."""
    return {name: torch.from_numpy(np.array(x)) for name, x in arrays.items()}


def gpu_fault() -> str | None:
    """Why PyTorch cannot compute on a GPU in this process, if it cannot."""
    if not torch.cuda.is_available():
        driver = _DRIVERS.get((torch.version.cuda or "").partition(".")[0])
        needs = f" (its CUDA {torch.version.cuda} needs NVIDIA's driver {driver} or later)"
        return f"PyTorch finds no GPU{needs if driver else ''}"
    try:
        torch.ones(1, device="cuda").add(1).item()
    except RuntimeError as error:
        return f"PyTorch cannot use the GPU: {str(error).strip().splitlines()[0]}"
    return None


def chosen_device(asked: str) -> str:
    """`cpu` or `cuda` for this process, given one of those or `auto`."""
    if asked == "cpu" or not (fault := gpu_fault()):
        return "cpu" if asked == "cpu" else "cuda"
    if asked == "cuda":
        raise InputError(f"the device is cuda, but {fault}: use --device cpu")
    return "cpu"


def gpu_memory() -> int:
    """The bytes of the running unit's GPU. The driver may have none like its workers'."""
    here = on_device(np.zeros(1))
    return torch.cuda.get_device_properties(here.device).total_memory if here.is_cuda else 0


def is_out_of_memory(error: BaseException) -> bool:
    """Only PyTorch's own allocator has a type for it. CUDA, cuBLAS and cuDNN raise plain errors."""
    said = isinstance(error, RuntimeError) and any(each in str(error) for each in _OUT_OF_MEMORY)
    return said or isinstance(error, torch.OutOfMemoryError)
