"""Each way to multiply, whatever this machine's processor would choose."""

import copy
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from planted import skewed
from samples import adapt, certify, shifted, streams

from raydal import machine
from raydal.certification.moments import third_moment
from raydal.nn import products
from raydal.nn.adam import one_cycle
from raydal.nn.discriminator import Discriminator
from raydal.nn.orthogonal import haar, near_polar, polar

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("words", "described"),
    [
        ("GenuineIntel avx2 avx512f", "float32 by PyTorch"),
        (
            "GenuineIntel avx512f amx_bf16",
            "float32 by PyTorch, and bfloat16 for wide discriminators",
        ),
        ("AuthenticAMD avx2", "float32 by PyTorch"),
        (
            "AuthenticAMD avx512f avx512_bf16",
            "float32 by OpenBLAS, and bfloat16 for wide discriminators",
        ),
        ("", "float32 by PyTorch"),
    ],
)
def test_the_processor_chooses(words, described, monkeypatch):
    monkeypatch.setattr(machine, "processor", lambda: frozenset(words.split()))
    monkeypatch.setattr(torch.backends.mkl, "is_available", lambda: True)
    for name in ("uses_openblas", "has_bfloat16"):
        monkeypatch.setattr(products, name, getattr(products, name).__wrapped__)
    assert products.described("auto", "cpu") == described
    assert "bfloat16" not in products.described("float32", "cpu")


def test_jobs_agree_under_either_library_and_record_theirs(monkeypatch):
    found = []
    for openblas in (False, True):
        monkeypatch.setattr(products, "uses_openblas", lambda answer=openblas: answer)
        result = adapt(*shifted(), "mlp", {"precision": "float32"}, out=f"{openblas}")
        errors = [model.source_accuracy or 0 for model in result.models]
        found.append([*errors, certify(skewed(np.random.default_rng(0), 12_000, 3)).bound])
        (worker,) = json.loads(Path(f"{openblas}/job.json").read_text())["workers"]
        assert worker["products"] == f"float32 by {'OpenBLAS' if openblas else 'PyTorch'}"
    assert found[1] == pytest.approx(found[0], abs=0.02)


def test_a_product_of_float32_is_not_rounded_within_a_training_step_or_outside(monkeypatch):
    monkeypatch.setattr(products, "has_bfloat16", lambda: True)
    a, b = torch.randn(2, 1, 256, 256, generator=streams(1)[0])

    def error():
        return float((products.product(a, b) - a.double() @ b.double()).std())

    for precision in ("auto", "float32"):
        with products.products_at(precision, CPU):
            assert error() < 1e-4
    assert error() < 1e-4


@pytest.mark.parametrize("openblas", [False, True])
@pytest.mark.parametrize("penalty", [0, 10])
def test_bfloat16_is_for_the_training_steps_of_wide_discriminators(openblas, penalty, monkeypatch):
    monkeypatch.setattr(products, "has_bfloat16", lambda: True)
    monkeypatch.setattr(products, "uses_openblas", lambda: openblas)
    a, b = torch.randn(2, 2, 128, 8, generator=streams(1)[0])

    def error(precision, width):
        """The largest of any gradient, relative to autograd's in float64."""
        model = Discriminator(8, width, streams(2))
        exact, x = copy.deepcopy(model).double(), torch.cat([a + 1, b], dim=1)
        rows = x.double().requires_grad_()
        exact(*rows.chunk(2, dim=1), penalty).sum().backward()
        with torch.no_grad(), products.products_at(precision, CPU):
            found = [model.manual_backward(x, penalty, inputs=True)]
        found += [layer.weight.grad for layer in model.children()]
        wanted = [rows.grad, *(layer.weight.grad for layer in exact.children())]
        assert {gradient.dtype for gradient in found} == {torch.float32}
        return max((f - w).norm() / w.norm() for f, w in zip(found, wanted, strict=True))

    assert 1e-3 < error("auto", 256) < 0.1
    assert 1e-3 < error("bfloat16", 64) < 0.1
    assert error("auto", 255) < 1e-3
    assert error("float32", 256) < 1e-3
    assert products.in_training_type(torch.zeros(256, 8), 256).dtype == torch.float32


@given(dim=st.integers(1, 20), seed=st.integers(0, 1000))
def test_the_polar_factor_by_products_is_that_of_the_svd(dim, seed):
    generator = torch.Generator().manual_seed(seed)
    spreads = 10 ** (5 - 3 * torch.rand(dim, generator=generator))
    matrix = (haar(dim, generator) * spreads @ haar(dim, generator))[None]
    torch.testing.assert_close(near_polar(matrix.float()), polar(matrix).float(), atol=2e-3, rtol=0)


@given(dim=st.integers(1, 6), rows=st.integers(1, 40))
def test_the_third_moment_is_the_mean_of_the_cubes(dim, rows):
    x = torch.randn(rows, dim, generator=streams(1)[0], dtype=torch.float64)
    torch.testing.assert_close(third_moment(x), torch.einsum("ni,nj,nk->ijk", x, x, x) / rows)


def test_the_cycle_of_learning_rates_is_pytorchs():
    optimiser = torch.optim.SGD([torch.zeros(1)])
    theirs = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2, 50, pct_start=0.15)
    for step in range(49):
        assert one_cycle(2, step, 50) == pytest.approx(theirs.get_last_lr()[0], abs=1e-4)
        optimiser.step()
        theirs.step()
