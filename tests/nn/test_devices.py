"""The GPU's path on a stand-in that refuses any mixing of devices, and GPUs that fail."""

import numpy as np
import pytest
import torch
from gpu_jobs import JOBS
from hypothesis import given
from hypothesis import strategies as st
from samples import SMALL, adapt, certify, clusters, codes, pictures, results, shifted
from stand_in_gpu import stand_in_gpu

import raydal
from raydal.cluster.tensor_units import torch_state
from raydal.families.choice import BUILT_IN
from raydal.nn import devices
from raydal.nn.networks import AdaptiveMaxPool

TINY = {"restarts": 8, "steps": 4, "network.steps": 20, "adversarial.refine.steps": 5} | {
    f"{name}.steps": 5 for name in ("adversarial", "mlp", "orthogonal", "cnn", "womp", "classifier")
}


@pytest.mark.parametrize(
    "mistake",
    [
        lambda x: x + torch.ones(3),
        lambda x: torch.cat([x[:1], torch.ones(3)]),
        lambda x: torch.ones(3)[x.long()],
        lambda x: torch.zeros(()).add_(x.sum()),
        lambda x: np.asarray(x * 2),
        lambda x: torch.nn.Linear(3, 1)(x),
        lambda x: torch.rand(3, device=x.device, generator=torch.Generator()),
    ],
)
def test_the_stand_in_refuses_what_cuda_would(mistake):
    with stand_in_gpu():
        x = torch.ones(3).to("cuda")
        assert (x[torch.arange(2)] * torch.tensor(2.0)).is_cuda
        assert x.cpu().is_cpu
        with pytest.raises((RuntimeError, AssertionError), match=r"GPU|CPU|device"):
            mistake(x)


QUICK_JOBS = ("certify", "invariant, tables", "invariant, images")


@pytest.mark.parametrize(
    "name", [n if n in QUICK_JOBS else pytest.param(n, marks=pytest.mark.slow) for n in JOBS]
)
def test_no_job_mixes_devices(name):
    with stand_in_gpu() as used:
        figures = JOBS[name]("cuda", TINY)
    assert "cuda" in set().union(*used.values()) or name == "adapt, trees and labels"
    if not name.startswith("certify"):
        assert figures["failures"] == 0
    if name.startswith("adapt"):
        assert figures["predict agrees"] > 0.99
    assert figures
    assert np.isfinite(list(figures.values())).all()


TRAINED_BY = {
    "map": ["train_classifier", "train_womp"],
    **{name: ["train_adda", "train_womp"] for name in ("cnn", "orthogonal", "mlp")},
}


@pytest.mark.parametrize("name", [name for name, each in BUILT_IN.items() if not each.classical])
def test_every_network_and_its_probes_compute_on_the_gpu(name):
    """A unit that forgot to move its arrays would mix no devices, and be slow in silence."""
    pair = clusters(0, 150), clusters(1, 150)
    if "tables" not in BUILT_IN[name].data:
        pair = pictures("a", count=20), pictures("b", 1)
    own = {"encoder": lambda shape: torch.nn.Linear(shape[0], 4)} if name == "own" else {}
    brief = {key: 5 for key in SMALL if key.endswith(".steps")}
    with stand_in_gpu() as used:
        result = adapt(*pair, name, brief, seeds=1, device="cuda", **own)
    assert "family-failed" not in codes(result)
    for function in ["divergence", *TRAINED_BY.get(name, ["minimise", "extra_error"])]:
        assert used[function] == {"cuda"}, function
    # The search for maps also has small products that are meant for the CPU.
    assert name != "map" or all("cuda" in used[each] for each in ("optima", "resampled_map"))


@given(height=st.integers(1, 12), width=st.integers(1, 12))
def test_pooling_by_slices_is_pytorchs(height, width):
    x = torch.randn(2, 3, height, width, generator=torch.Generator().manual_seed(0))
    ours = AdaptiveMaxPool(3).by_slices(x.requires_grad_())
    theirs = torch.nn.AdaptiveMaxPool2d(3)(x)
    assert ours.equal(theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in (ours, theirs)))


@pytest.mark.parametrize(
    ("error", "full"),
    [
        (torch.OutOfMemoryError("tried to allocate"), True),
        (RuntimeError("CUDA error: out of memory"), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate"), True),
        (RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"), True),
        (RuntimeError("CUDA error: an illegal memory access was encountered"), False),
        (ValueError("out of memory"), False),
    ],
)
def test_every_librarys_word_for_a_full_gpu_is_known(error, full):
    assert devices.is_out_of_memory(error) == full


def test_a_gpu_that_cannot_compute_is_refused_if_asked_for_and_else_left_alone(monkeypatch):
    result = adapt(*shifted(), "logistic", device="cpu")
    monkeypatch.setattr(devices, "gpu_fault", lambda: "PyTorch cannot use the GPU: no kernel image")
    assert devices.chosen_device("auto") == "cpu"
    with pytest.raises(raydal.InputError, match=r"the device is cuda, but .*no kernel image"):
        certify(clusters(0), device="cuda")
    with pytest.raises(raydal.InputError, match=r"the device is cuda, but .*no kernel image"):
        raydal.predict(result, clusters(0)[0], device="cuda")


@pytest.mark.parametrize("family", ["linear", "transport"])
def test_pot_is_given_no_tensor_since_it_would_then_open_a_gpu(family, monkeypatch):
    monkeypatch.setattr("ot.backend._BACKENDS", {})
    monkeypatch.setattr("ot.backend.TorchBackend.__init__", lambda self: 1 / 0)
    assert adapt(clusters(0), clusters(1), family, seeds=1, device="cpu").oracle_accuracy > 0.8


def test_a_callers_reduced_precision_neither_fails_a_unit_nor_reaches_it():
    def modes():
        return {getattr(torch.backends, name).matmul.fp32_precision for name in ("cuda", "mkldnn")}

    plain = results(certify(clusters(0), {"rival": False}))
    torch.backends.fp32_precision = "tf32"
    try:
        with torch_state(1):
            assert modes() == {"ieee"}
        assert results(certify(clusters(0), {"rival": False})) == plain
        assert modes() == {"tf32"}
    finally:
        torch.backends.fp32_precision = "none"
    assert modes() == {"none"}


def test_a_users_code_may_read_the_older_flag_and_predicting_rounds_nothing():
    seen = []

    class Reading(torch.nn.Flatten):
        def forward(self, x):
            cudnn = torch.backends.cudnn
            seen.append((cudnn.allow_tf32, cudnn.conv.fp32_precision))
            return super().forward(x)

    def encoder(shape):
        return torch.nn.Sequential(Reading(), torch.nn.Linear(shape[0], 8))

    result = adapt(clusters(0), clusters(1), "own", encoder=encoder, seeds=1)
    assert "family-failed" not in [each.code for each in result.warnings]
    seen.clear()
    raydal.predict(result, clusters(1)[0], encoder=encoder)
    assert seen[-1] == (False, "ieee")
    assert torch.backends.cudnn.allow_tf32
