import subprocess
import sys
from functools import partial
from typing import NamedTuple

import safetensors.numpy
import torch

from raydal.nn.checkpoints import Tensors
from raydal.units import flatten, group_unit, map_arguments, unflatten


class Inner(NamedTuple):
    x: torch.Tensor
    words: list[str]


class Outer(NamedTuple):
    inner: Inner
    state: Tensors
    score: float | None


def test_a_typed_result_is_stored_as_arrays_and_comes_back_whole():
    given = Outer(Inner(torch.arange(3), ["é", ""]), {"a.b": torch.ones(1)}, None)
    stored = safetensors.numpy.load(safetensors.numpy.save(flatten(given, Outer)))
    found = unflatten(stored, Outer)
    assert (found.inner.x.tolist(), found.inner.words, found.score) == ([0, 1, 2], ["é", ""], None)
    assert {name: x.tolist() for name, x in found.state.items()} == {"a.b": [1]}


def test_halves_cover_a_groups_members_in_order():
    def leaves(unit):
        return [x for half in unit.halves for x in leaves(half)] or [unit.call()]

    assert leaves(group_unit("stage", list, range(5), 1, True)) == [[0], [1], [2], [3], [4]]


def test_arguments_are_mapped_inside_containers_but_not_inside_a_users_call():
    users = partial(max, 1)
    call = partial(print, [1, (2,)], Inner(3, [4]), users, end={"a": 5})
    mapped = map_arguments(lambda value: -value if isinstance(value, int) else value, call)
    assert (mapped.args, mapped.keywords) == (([-1, (-2,)], (-3, [-4]), users), {"end": {"a": -5}})


def test_arrays_stay_arrays_and_need_no_pytorch():
    code = """
import sys, numpy as np
from raydal.units import flatten, unflatten
x = np.arange(6.0).reshape(2, 3).T
x.flags.writeable = False
for value, kind in [(x, np.ndarray), ({"x": x}, dict[str, np.ndarray])]:
    (stored,) = flatten(value, kind).values()
    assert stored.flags.c_contiguous and (stored == x).all()
found = unflatten({"value": x}, np.ndarray)
assert found.flags.writeable and (found == x).all() and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
