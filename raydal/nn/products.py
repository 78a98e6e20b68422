"""Matrix products by the fastest library for this processor, at the precision of training."""

import contextlib
import functools
import math
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raydal import machine
from raydal.settings import Precision

_SMALLEST_IN_BFLOAT16 = 256
"""Rows and width. For a smaller network, converting takes what the products gain."""

_bfloat16_from = ContextVar[float]("bfloat16_from", default=math.inf)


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
    large = (
        ", and bfloat16 for wide discriminators" if precision == "auto" and has_bfloat16() else ""
    )
    return f"float32 by {'OpenBLAS' if uses_openblas() else 'PyTorch'}{large}"


def in_training_type(x: Tensor, width: int) -> Tensor:
    """The rows `x`, as bfloat16 if this step trains layers of that `width` in it."""
    return x.bfloat16() if min(x.shape[-2], width) >= _bfloat16_from.get() else x


def product(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, for matrices or stacks of them. Autograd may not see it."""
    reduced = a.dtype == torch.bfloat16 or torch.is_autocast_enabled("cpu")
    if uses_openblas() and a.is_cpu and not reduced:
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
def _float32_as(mode: str, *backends: Any) -> Iterator[None]:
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
def convolutions_as(mode: str) -> Iterator[None]:
    """`_float32_as` for cuDNN. Reading its older flag raises unless all three settings agree."""
    cudnn: Any = torch.backends.cudnn
    allowed, before = True, (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision)
    with contextlib.suppress(RuntimeError):
        allowed = cudnn.allow_tf32
    cudnn.allow_tf32 = mode == "tf32"
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = mode
    try:
        yield
    finally:
        cudnn.allow_tf32 = allowed
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = before


@contextlib.contextmanager
def exact_float32() -> Iterator[None]:
    """No product or convolution in here is rounded, whatever the caller has allowed."""
    backends: Any = torch.backends
    others = backends.cuda.matmul, backends.mkldnn.matmul, backends.mkldnn.conv
    with _float32_as("ieee", *others), convolutions_as("ieee"):
        yield


@contextlib.contextmanager
def products_at(precision: Precision, device: torch.device) -> Iterator[None]:
    """The precision of a training step. Nothing else is ever computed in here."""
    with contextlib.ExitStack() as stack:
        if device.type == "cuda":
            mode = "ieee" if precision == "float32" else "tf32"
            stack.enter_context(_float32_as(mode, torch.backends.cuda.matmul))
            stack.enter_context(convolutions_as(mode))
        elif precision == "auto" and has_bfloat16():
            stack.callback(_bfloat16_from.reset, _bfloat16_from.set(_SMALLEST_IN_BFLOAT16))
        if precision == "bfloat16":
            stack.callback(_bfloat16_from.reset, _bfloat16_from.set(0))
            stack.enter_context(torch.autocast(device.type, torch.bfloat16, cache_enabled=False))
        yield
