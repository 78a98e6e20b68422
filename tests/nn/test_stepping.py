"""The tuned loops against autograd with torch.optim, and the GPU path as far as a CPU can go."""

import copy

import pytest
import torch
from samples import adapt, codes, results, shifted, streams
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from raydal.certification.mappers import AdversarialMapper
from raydal.cluster.execution import Hardware
from raydal.cluster.local import InProcess
from raydal.cluster.runner import Runner
from raydal.cluster.tensor_units import torch_state
from raydal.families.adda import train_adda
from raydal.families.settings import AdaptSettings
from raydal.nn import products, stepping
from raydal.nn.adam import Adam, ParameterGroup
from raydal.nn.checkpoints import Progress
from raydal.nn.classifier import train_classifier, train_womp
from raydal.nn.discriminator import ADAM_BETAS, Discriminator, reverse_gradient
from raydal.nn.divergence import divergence
from raydal.nn.encoders import OrthogonalEncoder
from raydal.nn.settings import ClassifierSettings, DivergenceSettings, WompSettings
from raydal.nn.stacked import StackedMLP
from raydal.nn.training import batches

(_SEEDED,) = streams(1)
X, Y = torch.randn(2, 90, 6, generator=_SEEDED)
IMAGES = torch.randn(90, 2, 8, 8, generator=_SEEDED)
LABELS, VOTES = X[:, :3].argmax(1), (3 * torch.randn(4, 90, 3, generator=_SEEDED)).softmax(2)
STEPS = 12
PROBE = DivergenceSettings(steps=STEPS, width=16, batch=8)
MAPPER = AdversarialMapper(steps=STEPS, batch=8, width=16, average_decay=0.5, divergence=PROBE)
WOMP = WompSettings(steps=STEPS, batch=8, width=16, anneal=True)
CLASSIFIER = ClassifierSettings(steps=STEPS, batch=8)


def adda(family, x):
    def train(device):
        settings = getattr(AdaptSettings(), family).changed({"steps": STEPS, "batch": 8})
        rows, labels = x.to(device), LABELS.to(device)
        return list(train_adda(rows, labels, rows + 1, 3, settings, streams(2)).parameters())

    return train


LOOPS = {
    "orthogonal": adda("orthogonal", X),
    "mlp": adda("mlp", X),
    "cnn": adda("cnn", IMAGES),
    "mapper": lambda on: list(MAPPER.restart(X.to(on), Y.to(on), streams(2))),
    "probe": lambda on: [divergence(X.to(on)[None], Y.to(on)[None], PROBE, streams(1))],
    "womp": lambda on: list(train_womp(X.to(on), VOTES.to(on), WOMP, *streams(1)).parameters()),
    "classifier": lambda on: list(
        train_classifier(X.to(on), LABELS.to(on), 3, CLASSIFIER, *streams(1)).parameters()
    ),
}


def run(name, device="cpu", progress=None):
    with (progress or Progress()).current():
        return LOOPS[name](device)


def descend(optimiser, loss):
    optimiser.zero_grad()
    loss.sum().backward()
    optimiser.step()


def test_adam_is_pytorchs():
    ours = StackedMLP([3, 4, 2], streams(2))
    theirs, adam = copy.deepcopy(ours), Adam(ParameterGroup(ours, 0.1, 0.01), betas=(0.5, 0.9))
    optimiser = torch.optim.Adam(theirs.parameters(), 0.1, (0.5, 0.9), weight_decay=0.01)
    for _ in range(5):
        for one, other in zip(ours.parameters(), theirs.parameters(), strict=True):
            one.grad = other.grad = torch.randn(one.shape, generator=_SEEDED)
        adam.step()
        optimiser.step()
    torch.testing.assert_close(list(ours.parameters()), list(theirs.parameters()))


@pytest.mark.parametrize(
    ("name", "settings", "width", "targets"),
    [("womp", WOMP, 16, VOTES), ("classifier", CLASSIFIER, 128, LABELS[None])],
)
def test_a_single_model_trains_as_with_autograd(name, settings, width, targets):
    network = StackedMLP([6, width, 3], generators := streams(1))
    optimiser = torch.optim.Adam(network.parameters(), settings.lr)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, STEPS)
    for _, (rows,) in zip(range(STEPS), batches(90, 8, generators, X.device), strict=False):
        logits = network(X[rows][None])[0]
        descend(optimiser, max(F.cross_entropy(logits, target[rows]) for target in targets))
        schedule.step()
    torch.testing.assert_close(run(name), list(network.parameters()))


def test_the_adversarial_mapper_trains_as_with_autograd():
    generators = streams(2)
    maps, discriminator = OrthogonalEncoder(6, 6, generators), Discriminator(6, 16, generators)
    players = [{"params": maps.parameters()}, {"params": discriminator.parameters()}]
    players[1]["weight_decay"] = MAPPER.discriminator_decay
    optimiser, average = torch.optim.Adam(players, 1e-3, ADAM_BETAS), maps.weight.detach().clone()
    draws = [batches(90, 8, generators, X.device) for _ in range(2)]
    for _, a_rows, b_rows in zip(range(STEPS), *draws, strict=False):
        skew = (maps.weight @ maps.weight.mT - torch.eye(6)).square().sum((1, 2))
        game = discriminator(Y[b_rows], reverse_gradient(maps(X[a_rows])), 1.0)
        descend(optimiser, game + 0.1 * skew)
        average = (average + maps.weight.detach()) / 2
    torch.testing.assert_close(run("mapper")[0], average.mT)


class Graph(TorchDispatchMode):
    """Like a CUDA graph, it notes operations with their buffers, and refuses to read a value."""

    def __init__(self):
        super().__init__()
        self.operations, self.overwritten, self.replays = [], [], 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags):
            raise RuntimeError(f"{func} waits for the device\nand more")
        for argument, value in zip(func._schema.arguments, args, strict=False):
            if argument.alias_info and argument.alias_info.is_write:
                self.overwritten += [(tensor, tensor.clone()) for tensor in tree_leaves(value)]
        result = func(*args, **kwargs or {})
        self.operations.append((func, args, kwargs or {}, result))
        return result

    @torch.inference_mode()
    def undo(self):
        for tensor, before in reversed(self.overwritten):
            tensor.copy_(before)

    @torch.inference_mode()
    def replay(self):
        self.replays += 1
        for func, args, kwargs, result in self.operations:
            for kept, new in zip(*map(tree_leaves, (result, func(*args, **kwargs))), strict=True):
                if kept is not None and kept.data_ptr() != new.data_ptr():
                    kept.copy_(new)


@pytest.fixture
def graphs(monkeypatch):
    made = []

    def capture(work):
        made.append(graph := Graph())
        try:
            with graph:
                work()
        finally:
            graph.undo()
        return graph.replay

    monkeypatch.setattr(stepping, "can_capture", lambda device: True)
    monkeypatch.setattr(stepping, "capture", capture)
    return made


@pytest.fixture(autouse=True)
def pytorchs_own_products(monkeypatch):
    """As on a GPU. A graph would not see NumPy's."""
    monkeypatch.setattr(products, "uses_openblas", lambda: False)


@pytest.mark.parametrize("name", LOOPS)
def test_replaying_a_recorded_step_changes_no_digit(name, request):
    eager = run(name)
    graphs = request.getfixturevalue("graphs")
    torch.testing.assert_close(run(name, "cpu", Progress()), eager, rtol=0, atol=0)
    assert {graph.replays for graph in graphs} == {STEPS - 3}


def test_a_step_that_cannot_be_captured_runs_as_it_is_with_a_warning(request, monkeypatch):
    whole = adapt(*shifted(), "mlp")
    request.getfixturevalue("graphs")
    step = Adam.step
    monkeypatch.setattr(Adam, "step", lambda *given: (step(*given), float(given[0].state[2])))
    fallen = adapt(*shifted(), "mlp")
    assert fallen.models == whole.models
    assert fallen.warnings[-1].message.endswith("waits for the device")
    assert codes(fallen) == [*codes(whole), "no-graph"]


@pytest.mark.parametrize("name", LOOPS)
def test_bfloat16_rounds_the_products_and_keeps_the_weights(name):
    exact, rounded = (run(name, "cpu", Progress(precision=p)) for p in ("float32", "bfloat16"))
    # Adam takes a full step on a gradient near 0, so single weights may part by much more.
    for ours, wanted in zip(rounded, exact, strict=True):
        assert (ours.dtype, ours.shape) == (wanted.dtype, wanted.shape)
        assert (ours - wanted).abs().mean() < 0.002
        assert ((ours - wanted).abs() > 0.03).double().mean() < 1e-4
    assert not rounded[0].equal(exact[0])


def test_the_precision_reaches_the_units_and_tf32_is_float32_to_a_cpu():
    plain, tf32, bfloat16 = (
        results(adapt(*shifted(), "mlp", {"precision": precision}))
        for precision in ("float32", "tf32", "bfloat16")
    )
    assert plain == tf32 != bfloat16


@pytest.mark.parametrize(
    ("workers", "gigabytes", "size"), [(1, 80, 128), (1, 2, 32), (64, 80, 11), (1, 0, 1)]
)
def test_groups_fit_a_gpus_memory_and_leave_no_worker_idle(workers, gigabytes, size, monkeypatch):
    def gpu_memory() -> int:
        return gigabytes << 30

    monkeypatch.setattr("raydal.nn.devices.gpu_memory", gpu_memory)
    runner = Runner(InProcess("cpu", 1), Hardware(workers, "cuda"), 1)
    groups = runner.groups("trials", 128, values=1 << 22, copies=5)
    assert max(map(len, groups)) == size
    assert [member for group in groups for member in group] == list(range(128))


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["float32", "tf32", "bfloat16"])
@pytest.mark.parametrize("name", LOOPS)
def test_a_cuda_graph_trains_as_eager_steps_do(name, precision):
    captured = run(name, "cuda", Progress(precision=precision))
    eager = run(name, "cuda", Progress(precision=precision, graphs=False))
    torch.testing.assert_close(captured, eager, atol=1e-4, rtol=0)


@pytest.mark.gpu
@pytest.mark.parametrize("family", ["self-trained", "cnn"])
def test_a_gpu_repeats_its_result_exactly(family):
    data = (IMAGES.repeat_interleave(4, 2).repeat_interleave(4, 3).sigmoid(), LABELS)
    first, second = (adapt(data, data, family, device="cuda", seeds=2) for _ in range(2))
    assert first.predictions == second.predictions


@pytest.mark.parametrize(("precision", "mode"), [("float32", "ieee"), ("tf32", "tf32")])
def test_a_gpus_precision_is_set_for_the_step_alone(precision, mode):
    def modes():
        return torch.backends.cuda.matmul.fp32_precision, torch.backends.cudnn.conv.fp32_precision

    before = modes()
    for _ in range(2):
        with torch_state(1), products.products_at(precision, torch.device("cuda")):
            assert modes() == (mode, mode)
            assert torch.backends.cudnn.allow_tf32 == (mode == "tf32")
    assert modes() == before
