"""The ways of aligning columns, against closed forms and other libraries."""

import numpy as np
import pytest
import scipy.spatial
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st
from raydal.adaptation.correspondence import same_units
from raydal.adaptation.energy import energy
from samples import streams
from sklearn.datasets import load_digits

from raydal.evaluate.probes import extra_error
from raydal.families.pseudo_labels import neighbour_graph, pseudo_labels
from raydal.families.transport import barycentric_map, linear_map
from raydal.features.scaling import Scaling, moments
from raydal.nn.neighbours import several_nearest
from raydal.shift.domains import correlation_similarity


def normal(seed, *shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


@given(st.integers(0, 1000), st.floats(1e-6, 1e6), st.floats(-1e3, 1e3))
def test_scaling_removes_units_and_ranks_remove_any_rising_function(seed, scale, offset):
    x = normal(seed, 50, 3).double()
    moved, bent = (x + offset) * scale, x.exp() * scale
    torch.testing.assert_close(Scaling.of(moved)(moved), Scaling.of(x)(x))
    expected = scipy.stats.zscore(scipy.stats.rankdata(x, axis=0))
    np.testing.assert_allclose(
        Scaling.of(bent, ranks=True)(bent), 4 * np.arcsinh(expected / 4), atol=1e-5
    )


@given(st.integers(0, 1000), st.integers(30, 12_000), st.sampled_from([9999, -1e12]))
def test_a_wild_cell_barely_moves_a_scale(seed, rows, wild):
    x = normal(seed, rows, 2)
    spoilt = x.index_put((torch.tensor(3), torch.tensor(0)), torch.tensor(float(wild)))
    plain, found = Scaling.of(x), Scaling.of(spoilt)
    assert found.deviation[0] < plain.deviation[0] * (1 + 50 / rows)
    assert found.deviation[1] == pytest.approx(float(x[:, 1].std(correction=0)), rel=0.02)


def test_a_rare_flag_keeps_its_scale():
    x = (torch.arange(1000) < 2).float()[:, None]
    assert float(Scaling.of(x).deviation) == pytest.approx((0.002 * 0.998) ** 0.5)


def test_weights_count_like_copies():
    x, counts = normal(0, 20, 2), torch.arange(20) % 3
    copies = x.repeat_interleave(counts, 0).double()
    torch.testing.assert_close(moments(x, counts), (copies.mean(0), copies.std(0, correction=0)))


def test_the_linear_map_of_one_column_is_the_ratio_of_its_shrunk_spreads():
    source, target = 2 * normal(0, 500, 1), 7 * normal(1, 500, 1) + 3
    ratio = ((target.var(correction=0) + 1) / (source.var(correction=0) + 1)).sqrt()
    mapped = linear_map(source, torch.ones(500), target, streams(1)[0])(source)
    torch.testing.assert_close(mapped, (source - source.mean()) * ratio + target.mean())


def test_transport_finds_a_translation():
    source, shift = normal(0, 1000, 2), torch.tensor([3.0, -1])
    mapped = barycentric_map(source, torch.ones(1000), normal(1, 1000, 2) + shift, streams(1)[0])(
        source
    )
    assert (mapped - source - shift).norm(dim=1).mean() < 0.2


def test_the_energy_distance_is_scipys():
    a, b = normal(0, 1500, 1), normal(1, 1500, 1) + 1
    expected = scipy.stats.energy_distance(a[:, 0], b[:, 0]) ** 2 / torch.cdist(a, b).mean()
    assert energy(a, torch.ones(1500), b).distance == pytest.approx(float(expected), abs=2e-3)


@pytest.mark.parametrize("columns", [1, 20])
def test_the_energy_distances_noise_is_its_spread_between_samples_of_one_distribution(columns):
    weights = 1 + torch.arange(100) % 3
    found = [
        energy(normal(s, 100, columns), weights, normal(-s, 60, columns)) for s in range(1, 400)
    ]
    distances, noises = np.array(found).T
    assert noises.mean() == pytest.approx(distances.std(), rel=0.15)
    assert sum(each.differs for each in found) <= 8


def test_neighbours_are_scipys_and_mend_stray_guesses():
    x, side = normal(0, 200, 3), torch.arange(200) % 2
    x[:, 0] += 20 * side
    assert (
        several_nearest(x[:9], x, 4).tolist() == scipy.spatial.KDTree(x).query(x[:9], 4)[1].tolist()
    )
    stray = (torch.eye(2) * 0.6 + 0.2)[side]
    stray[:6] = stray[:6].flip(1)
    assert torch.equal(
        pseudo_labels(stray, neighbour_graph(x, 8), torch.tensor([0.5, 0.5])).argmax(1), side
    )


def test_columns_are_told_from_shuffled_ones_and_units_from_other_units():
    a, b = torch.tensor(load_digits().data)[torch.randperm(1797, generator=streams(1)[0])].chunk(2)
    assert correlation_similarity(a, 3 * b + 1, streams(1)[0]) == pytest.approx(1, abs=0.05)
    assert (
        abs(
            correlation_similarity(
                a, b[:, torch.randperm(64, generator=streams(1)[0])], streams(1)[0]
            )
        )
        < 0.1
    )
    assert correlation_similarity(normal(0, 500, 20), normal(1, 500, 20), streams(1)[0]) is None
    assert same_units(a, b[b[:, 20] > 8])
    assert not same_units(a, b + 3)


def test_the_extra_error_by_hand():
    """Only the furthest third is wrong, and three quarters of the target lie as far."""
    known, held_out = torch.zeros(1, 1), torch.arange(1.0, 10)[:, None]
    target = torch.tensor([[1.0], [8], [9], [30]])
    extra = extra_error(known, held_out, held_out[:, 0] > 6, torch.ones(9), target)
    assert float(extra) == pytest.approx(3 / 4 - 1 / 3)
