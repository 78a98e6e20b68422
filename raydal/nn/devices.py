"""Whether PyTorch can use a GPU, and the errors of one that is full."""

import functools

import torch

from raydal.errors import InputError

_OUT_OF_MEMORY = (
    "out of memory",
    "_ALLOC_FAILED",
    "ALLOCATION_FAILED",
    "cudaErrorMemoryAllocation",
)


@functools.cache
def gpu_fault() -> str | None:
    """Why PyTorch cannot compute on a GPU in this process, if it cannot."""
    if not torch.cuda.is_available():
        return "PyTorch finds no GPU"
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


def is_out_of_memory(error: BaseException) -> bool:
    """Only PyTorch's own allocator has a type for it. CUDA, cuBLAS and cuDNN raise plain errors."""
    said = isinstance(error, RuntimeError) and any(each in str(error) for each in _OUT_OF_MEMORY)
    return said or isinstance(error, torch.OutOfMemoryError)
