from pathlib import Path

import numpy as np
import pytest
import scipy.stats
import torch
from planted import skewed
from samples import streams

from raydal.certification.likelihood import components_for, refine
from raydal.certification.mappers import MomentMapper
from raydal.certification.mixture import Mixture, Sample, fit_mixture
from raydal.certification.moments import Candidates, MomentObjective
from raydal.certification.settings import CertifySettings
from raydal.certification.splits import deform
from raydal.data.named import NAMED
from raydal.nn.orthogonal import haar
from raydal.nn.projection import Spread

ROTATION = torch.tensor([[-0.6, -0.8], [0.8, -0.6]])
REFLECTION = torch.tensor([[-0.6, 0.8], [0.8, 0.6]])


def pair(truth, rows):
    rng = np.random.default_rng(0)
    a, b = (torch.tensor(skewed(rng, rows, len(truth))).float() for _ in range(2))
    return a, b @ truth.float().T


def distance(found, truth):
    return float(torch.linalg.matrix_norm(found.double() - truth.double(), ord=2))


@pytest.mark.parametrize("truth", [ROTATION, REFLECTION], ids=["rotation", "reflection"])
def test_the_adversarial_mapper_recovers_a_known_map(truth):
    a, b = pair(truth, 4000)
    mapper = CertifySettings().adversarial.changed({"width": 32, "refine.width": 32, "copies": 1})
    found = mapper.finish(a, b, mapper.restart(a, b, streams(16)), True, streams(1)[0])
    assert distance(found, truth) < 0.15
    torch.testing.assert_close(found @ found.T, torch.eye(2).double())


@pytest.mark.parametrize("seed", range(4))
def test_the_moment_mapper_recovers_a_known_map(seed):
    truth = haar(4, streams(4)[seed])
    a, b = pair(truth, 8000)
    mapper = MomentMapper()
    found = mapper.finish(a, b, mapper.restart(a, b, streams(32)), True, streams(1)[0])
    assert distance(found, truth) < 0.15


def test_the_score_is_the_cosine_of_the_mapped_tensors():
    objective = MomentObjective(*pair(torch.eye(4), 500))
    t = haar(4, streams(1)[0]).float()
    mapped = torch.einsum("abc,ia,jb,kc->ijk", objective.a, t, t, t)
    expected = torch.cosine_similarity(mapped.flatten(), objective.b.flatten(), dim=0)
    torch.testing.assert_close(objective.ascend(t[None], 0).scores[0], expected)


def test_local_search_leaves_an_optimum_that_climbing_cannot():
    objective = MomentObjective(*pair(torch.eye(3), 20_000))
    swapped = objective.ascend(torch.eye(3)[[0, 2, 1]][None], 30)
    assert distance(swapped.maps[0], torch.eye(3)) > 1.5
    assert distance(objective.search(swapped, 30, streams(1)[0]).maps[0], torch.eye(3)) < 0.2


def test_refinement_reaches_a_map_that_is_not_orthogonal():
    truth = torch.tensor([[1.2, 0.2, 0], [0, 0.9, 0], [-0.1, 0, 1]])
    a, b = pair(truth, 10_000)
    (generator,) = streams(1)
    of_a, of_b = (
        [fit_mixture(Sample(x), components_for(*x.shape), generator) for _ in range(2)]
        for x in (a, b)
    )
    assert distance(refine(Sample(a), Sample(b), torch.eye(3), of_a, of_b, False), truth) < 0.07


def test_the_mixture_has_the_density_of_scipys_student_t():
    covariance, mean = np.array([[2.0, 0.5], [0.5, 1]]), np.array([1.0, -1])
    standardise = np.linalg.inv(np.linalg.cholesky(covariance)) @ np.c_[np.eye(2), -mean]
    mixture = Mixture(torch.tensor(standardise.T @ standardise)[None], torch.zeros(1).double())
    samples = np.random.default_rng(0).normal(size=(2, 50, 2)) * 3
    ours = [mixture.expect(Sample(torch.tensor(x))).log_likelihood for x in samples]
    theirs = [scipy.stats.multivariate_t(mean, covariance, df=4).logpdf(x).mean() for x in samples]
    assert ours[0] - ours[1] == pytest.approx(theirs[0] - theirs[1])


def test_failed_restarts_rank_last_and_copies_of_an_optimum_count_once():
    maps = torch.stack([torch.eye(2), -torch.eye(2), 0.99 * torch.eye(2), ROTATION])
    assert Candidates(maps, torch.tensor([1, 2, 3, torch.nan])).ranked().scores[-1].isnan()
    assert Candidates(maps[:3], torch.tensor([1.0, 2, 3])).distinct(5).scores.tolist() == [3, 2]


def test_the_restarts_reach_the_true_optimum_where_the_samples_disagree_on_the_axes():
    images = torch.tensor(NAMED["digits"](Path())[0]).float().reshape(-1, 1, 8, 8)
    reached = 0
    for generator in streams(10):
        rows = images[torch.randint(len(images), (6000,), generator=generator)]
        first, second = deform(rows, generator).chunk(2)
        whitening, truth = Spread.of(first).components().first(16).whitening(), haar(16, generator)
        a, b = whitening(first).float(), (whitening(second) @ truth.T).float()
        best = MomentObjective(a, b).ascend(truth.float()[None], 30).maps[0]
        found = MomentMapper().restart(a, b, [generator] * 256)
        reached += min(distance(t, best) for t in found.maps) < 0.6
    assert reached >= 4
