"""DANN, CDAN and MCC against their papers' formulas, written here row by row in NumPy."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import adapt, matched, pictures, streams
from scipy.special import expit, softmax
from scipy.stats import entropy

import raydal
from raydal.families.batch import Batch
from raydal.families.cdan import multilinear
from raydal.families.choice import BUILT_IN
from raydal.families.settings import NetworkSettings
from raydal.nn.discriminator import Discriminator

SOURCES, ROWS, WIDTH, CLASSES = 5, 8, 4, 3
NAMES = ["dann", "cdan", "mcc"]


def batch_for(name, seed, progress=0.2, **settings):
    rng = np.random.default_rng(seed)
    features, logits = (
        torch.tensor(rng.normal(0, 3, (ROWS, columns)), requires_grad=True)
        for columns in (WIDTH, CLASSES)
    )
    inputs = BUILT_IN[name].discriminator_inputs(WIDTH, CLASSES)
    discriminator = Discriminator(inputs, 6, streams(1)).double()
    return Batch(features, logits, SOURCES, progress, NetworkSettings(**settings), discriminator)


def arrays(batch):
    return batch.features.detach().numpy(), batch.logits.detach().numpy()


def source_probability(batch, x):
    layers = [p.detach().numpy()[0] for p in batch.discriminator.parameters()]
    for weight, bias in zip(layers[:4:2], layers[1:4:2], strict=True):
        x = np.maximum(0, x @ weight + bias)
    return expit(x @ layers[4] + layers[5])[:, 0]


def dann(batch, features):
    d = source_probability(batch, features)
    return -(np.log(d[:SOURCES]).mean() + np.log(1 - d[SOURCES:]).mean()) / 2


def cdan(batch, features):
    g = softmax(arrays(batch)[1], 1)
    d = source_probability(batch, np.array([*map(np.kron, features, g)]))
    w = 1 + np.exp(-entropy(g, axis=1))
    source = np.average(np.log(d[:SOURCES]), weights=w[:SOURCES])
    return -(source + np.average(np.log(1 - d[SOURCES:]), weights=w[SOURCES:])) / 2


@pytest.mark.parametrize(("name", "formula"), [("dann", dann), ("cdan", cdan)])
@given(seed=st.integers(0, 99), progress=st.floats(0, 1))
def test_an_adversarial_loss_is_the_papers_and_the_encoder_gets_its_reversed_gradient(
    name, formula, seed, progress
):
    batch = batch_for(name, seed, progress)
    features, loss = arrays(batch)[0], BUILT_IN[name].loss(batch)
    assert loss.item() == pytest.approx(formula(batch, features))
    loss.backward()
    step = 1e-7 * np.random.default_rng(seed).normal(size=features.shape)
    slope = (formula(batch, features + step) - formula(batch, features - step)) / 2
    found = (batch.features.grad.numpy() * step).sum()
    assert found == pytest.approx(-np.tanh(5 * progress) * slope, rel=1e-4, abs=1e-13)
    assert batch.logits.grad is None

    # The discriminator descends the loss itself, however early in the training.
    batch.discriminator.last.bias.data += 1e-6
    rise = formula(batch, features) - loss.item()
    assert batch.discriminator.last.bias.grad.item() == pytest.approx(rise / 1e-6, abs=1e-5)


@given(seed=st.integers(0, 99))
def test_the_class_confusion_is_the_papers(seed):
    batch = batch_for("mcc", seed, transfer=2)
    y = softmax(arrays(batch)[1][SOURCES:] / 2.5, 1)
    w = 1 + np.exp(-entropy(y, axis=1))
    confusion = y.T @ np.diag(len(y) * w / w.sum()) @ y
    confusion /= confusion.sum(1, keepdims=True)
    expected = np.abs(confusion[~np.eye(CLASSES, dtype=bool)]).sum() / CLASSES
    assert BUILT_IN["mcc"].loss(batch).item() == pytest.approx(2 * expected)


def test_the_randomised_map_keeps_the_inner_products_of_the_exact_one():
    torch.manual_seed(0)
    f, g = torch.rand(6, 128), (3 * torch.randn(6, 65)).softmax(1)
    joint = multilinear(f, g)
    assert joint.shape[1] == BUILT_IN["cdan"].discriminator_inputs(128, 65) == 1024
    exact = (f @ f.T) * (g @ g.T)
    assert (joint @ joint.T - exact).norm() < 0.25 * exact.norm()


def shortcut(seed, is_source):
    """Four columns tell the label in both domains, and one tells it better in the source alone."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(2, size=600)
    signs = 2 * labels[:, None] - 1
    last = signs + rng.normal(0, 0.1, (600, 1)) if is_source else rng.normal(0, 1, (600, 1))
    return np.hstack([signs + rng.normal(0, 1, (600, 4)), last]), labels


@pytest.mark.parametrize("name", NAMES)
def test_on_a_table_it_unlearns_a_shortcut_that_the_target_lacks(name):
    pair, steps = (shortcut(0, True), shortcut(1, False)), {"network.steps": 400}
    without = matched(*pair, name, steps | {"network.transfer": 0}, seeds=1)
    assert matched(*pair, name, steps, seeds=1).oracle_accuracy > without.oracle_accuracy + 0.05


@pytest.mark.parametrize("name", [*NAMES, "critic"])
def test_it_learns_from_images_and_its_run_predicts(name):
    result = adapt(pictures("a", count=30), pictures("b", 1), name, seeds=1)
    assert result.oracle_accuracy > 0.9
    assert raydal.predict(result, "b").predictions["label"].equals(result.predictions["label"])


def test_a_users_loss_steers_the_training():
    class AlwaysOneClass(raydal.AdaptingNetworks):
        name = "one-class"

        def loss(self, batch):
            return -20 * batch.logits[batch.sources :].log_softmax(1)[:, 0].mean()

    result = matched(shortcut(0, True), shortcut(1, False), AlwaysOneClass, seeds=1)
    assert result.predictions.to_pandas().label.value_counts(normalize=True).max() > 0.9
