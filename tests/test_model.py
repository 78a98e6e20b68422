"""How a model is stored, and the operations on arrays that models share."""

from dataclasses import dataclass

import numpy as np
import pytest
import safetensors.numpy
import scipy.special

from raydal import arrays
from raydal.model import Model
from raydal.models.drift import Profile, TargetSpace
from raydal.models.predictor import CLASSIFIERS, STEPS
from raydal.models.refinement import Refinement


@dataclass(frozen=True, eq=False)
class Inner(Model):
    matrix: np.ndarray
    power: int = 2


@dataclass(frozen=True, eq=False)
class Outer(Model):
    inner: Inner
    factor: float = 0.5


def test_nested_fields_and_constants_come_back_from_a_file():
    matrix = np.arange(6, dtype=np.float32).reshape(2, 3).T
    state = Outer(Inner(matrix, 3), 0.1).state()
    assert [*state] == ["inner.matrix", "inner.power", "factor"]
    again = Outer.from_state(safetensors.numpy.load(safetensors.numpy.save(state)))
    np.testing.assert_array_equal(again.inner.matrix, matrix, strict=True)
    assert (repr(again.inner.power), repr(again.factor)) == ("3", "0.1")


def test_a_constant_that_was_not_stored_is_not_filled_in():
    with pytest.raises(KeyError, match="power"):
        Inner.from_state({"matrix": np.eye(2)})


def test_the_tags_are_those_that_runs_have_stored():
    assert {"scaling", "projection", "framing"} <= {*STEPS}
    assert {"boosted", "forest", "logistic", "perceptron"} <= {*CLASSIFIERS}
    assert (TargetSpace.tag, Profile.tag, Refinement.tag) == ("space", "profile", "refinement")


def test_softmax_is_scipys_for_huge_logits_too():
    logits = np.random.default_rng(0).normal(size=(2, 5, 3)) + 1e4
    np.testing.assert_allclose(arrays.softmax(logits), scipy.special.softmax(logits, 2))
    assert arrays.normalised(np.array([[1, 3], [0, 0]])).tolist() == [[0.25, 0.75], [0, 0]]


@pytest.mark.parametrize(("rows", "sizes"), [(0, [0]), (20, [20]), (45, [20, 20, 5])])
def test_chunks_give_the_result_of_the_whole(rows, sizes):
    x, seen = np.arange(rows * 3).reshape(rows, 3), []
    found = arrays.in_chunks(lambda part: seen.append(len(part)) or part[:, :2] / 2, x, 60)
    assert (found.tolist(), seen) == ((x[:, :2] / 2).tolist(), sizes)
