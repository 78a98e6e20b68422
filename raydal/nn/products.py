"""Matrix products by the fastest library for this processor, at the precision of training."""

import contextlib
import functools
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raydal import machine
from raydal.settings import Precision

_SMALLEST_IN_BFLOAT16 = 256
"""Of a product's three sizes. Below it, converting the factors takes what the product gains."""

_large_in_bfloat16 = ContextVar("large_in_bfloat16", default=False)


@functools.cache
def uses_openblas() -> bool:
    """PyTorch multiplies by Intel's MKL, which leaves AVX-512 unused on AMD's processors."""
    return {"AuthenticAMD", "avx512f"} <= machine.processor() and torch.backends.mkl.is_available()


@functools.cache
def has_bfloat16() -> bool:
    return bool({"avx512_bf16", "amx_bf16"} & machine.processor())


def described(precision: Precision, device: str) -> str:
    """How a worker multiplies in training, as a run records it."""
    if device == "cuda":
        return f"{'tf32' if precision == 'auto' else precision} by cuBLAS"
    if precision == "bfloat16":
        return "bfloat16 by PyTorch"
    large = ", and bfloat16 for large products" * (precision == "auto" and has_bfloat16())
    return f"float32 by {'OpenBLAS' if uses_openblas() else 'PyTorch'}{large}"


def product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, for matrices or stacks of them. Autograd may not see it."""
    if _large_in_bfloat16.get() and min(*a.shape[-2:], b.shape[-1]) >= _SMALLEST_IN_BFLOAT16:
        return (a.bfloat16() @ b.bfloat16()).to(a.dtype)
    if uses_openblas() and a.is_cpu and not torch.is_autocast_enabled("cpu"):
        with np.errstate(all="ignore"):
            return torch.from_numpy(np.matmul(a.detach().numpy(), b.detach().numpy()))
    return a.bmm(b) if a.ndim == b.ndim == 3 else a @ b


def gram(x: Tensor) -> Tensor:
    """`x.T @ x`. NumPy sees that it is symmetric, and computes half of it."""
    if not x.is_cpu:
        return x.T @ x
    with np.errstate(all="ignore"):
        return torch.from_numpy(x.numpy().T @ x.numpy())


@contextlib.contextmanager
def float32_as(mode: str, *backends: Any) -> Iterator[None]:
    """Whether PyTorch's `backends` may round float32 to `tf32`, or must keep to `ieee`."""
    backends = tuple(backend for backend in backends if backend.fp32_precision != mode)
    before = [backend.fp32_precision for backend in backends]
    try:
        for backend in backends:
            backend.fp32_precision = mode
        yield
    finally:
        for backend, earlier in zip(backends, before, strict=True):
            # One that followed PyTorch's general setting must go on following it.
            backend.fp32_precision = "none"
            if backend.fp32_precision != earlier:
                backend.fp32_precision = earlier


@contextlib.contextmanager
def products_at(precision: Precision, device: torch.device) -> Iterator[None]:
    """The precision of a training step. Nothing else is ever computed in here."""
    with contextlib.ExitStack() as stack:
        if device.type == "cuda":
            backends: Any = torch.backends
            mode = "ieee" if precision == "float32" else "tf32"
            stack.enter_context(float32_as(mode, backends.cuda.matmul, backends.cudnn.conv))
        elif precision == "auto" and has_bfloat16():
            stack.callback(_large_in_bfloat16.reset, _large_in_bfloat16.set(True))
        if precision == "bfloat16":
            stack.enter_context(torch.autocast(device.type, torch.bfloat16, cache_enabled=False))
        yield
