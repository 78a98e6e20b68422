"""`raydal.certify` on data whose symmetries are known."""

import re

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from planted import PLANTED, skewed
from samples import certify, clusters, codes, streams

import raydal
from raydal.certification.certificate import NO_SYMMETRY_BELOW
from raydal.certification.features import choose_features
from raydal.certification.settings import paper
from raydal.certification.splits import deform


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_symmetry_is_found_by_some_trial(rng, name):
    """Each trial lands on a symmetry with probability ½ or more, so 20 all miss once in 10⁶."""
    x = PLANTED[name](rng, 21 * 4000, True)
    # That holds for any mapper, so these trials can do without the slow refinement.
    result = certify(x, {"rival": False, "moments.mixtures": 0}, delta=2**-20)
    errors = result.trials["operator_error"].to_pylist()
    assert (len(errors), result.verdict) == (20, "undecided")
    assert max(errors) > 1


@pytest.mark.parametrize("name", PLANTED)
def test_its_asymmetric_twin_is_certified_with_room_to_spare(rng, name):
    """With 15,000 rows a split, the two most alike skews differ by about 7 standard errors."""
    result = certify(PLANTED[name](rng, 6 * 15_000, False), {"rival": False})
    assert result.verdict == "identifiable"
    assert result.bound < NO_SYMMETRY_BELOW / 2


def test_with_a_perfect_mapper_false_certificates_come_at_the_stated_rate():
    """Two symmetries and two trials: the rate is exactly a quarter."""

    def perfect(a, b, generator):
        def axes(x):
            skewed_axis = x.T @ x.square().sum(1)
            skewed_axis /= skewed_axis.norm()
            return torch.stack([skewed_axis, skewed_axis.flip(0) * torch.tensor([1, -1])], dim=1)

        return axes(b) @ axes(a).T

    verdicts = []
    for run in range(200):
        rng = np.random.default_rng(run)
        x = np.c_[rng.exponential(size=3000), rng.uniform(size=3000)]
        verdicts.append(certify(x, {"rival": False}, mapper=perfect, delta=0.25, seed=run).verdict)
    assert 32 <= verdicts.count("identifiable") <= 68


@pytest.mark.parametrize("whiten", ["each", "once"])
def test_a_gaussian_is_not_certified(rng, whiten):
    result = certify(rng.normal(size=(6000, 4)), whiten=whiten)
    assert result.verdict == "ambiguous"
    assert max(result.trials["operator_error"].to_pylist()) > 1


def test_one_whitening_gives_bounds_and_never_the_verdict():
    result = certify(clusters(0, 12_000), whiten="once")
    assert result.verdict == "undecided"
    assert "--whiten each" in result.reason
    assert result.bound == 2 * max(result.trials["operator_error"].to_pylist())
    assert result.bound <= result.column_bound < 1
    assert result.confidence == 31 / 32


def test_the_rival_is_the_planted_map_and_names_the_classes_it_swaps(rng):
    x, side = skewed(rng, 9000, 3), rng.integers(3, size=9000)
    x[:, 0] = np.where(side == 2, 0.3 * rng.normal(size=9000), x[:, 0] + 4)
    mirror = np.array([[-1.0, 0, 0], [2, 1, 0], [0, 0, 1]])
    x[:, 1] -= x[:, 0]
    x[side == 1] = x[side == 1] @ mirror.T
    result = certify((x + 10, np.array(["left", "right", "middle"])[side]), delta=0.01)
    assert result.verdict == "ambiguous"
    np.testing.assert_allclose(result.rival.matrix, mirror, atol=0.15)
    assert np.abs(result.rival(x + 10) - (x @ mirror.T + 10)).mean() < 0.15
    assert {(s.label, s.becomes) for s in result.evidence.swaps} == {
        ("left", "right"),
        ("right", "left"),
    }


def test_negation_is_found_though_it_leaves_no_third_moment(rng):
    x = (skewed(rng, 9000, 3) + 2) * rng.choice([-1, 1], (9000, 1))
    result = certify(x)
    assert result.verdict == "ambiguous"
    np.testing.assert_allclose(result.rival.matrix, -np.eye(3), atol=0.15)


def wide(rng, rows=24_000):
    """Four asymmetric dimensions, above a floor of noise in twelve more."""
    return np.c_[
        clusters(rng.integers(1000), rows)[0] * [2, 2, 2, 1], 0.1 * rng.normal(size=(rows, 12))
    ]


def lopsided(rng, rows):
    """Four dimensions, each so skewed that no rounding decides whether the mapper finds it."""
    return rng.gamma([0.25, 0.5, 1, 2], [16, 6, 2, 0.7], (rows, 4))


def test_dropped_dimensions_bring_the_projection_check(rng):
    result = certify(np.c_[lopsided(rng, 24_000), 0.1 * rng.normal(size=(24_000, 12))], dim=4)
    assert (result.verdict, result.dimensions_dropped) == ("identifiable", True)
    assert result.projection_bound < 0.1
    assert "the dropped dimensions" in result.not_covered


def test_a_symmetry_that_the_projection_breaks_is_not_certified(rng):
    """Swapping the two halves is a symmetry. Three components cut through a tied pair of them."""
    halves = [np.c_[clusters(seed, 18_000)[0][:, :2] * [3, 1], np.zeros(18_000)] for seed in (0, 1)]
    x = np.hstack(halves) + 0.1 * rng.normal(size=(18_000, 6))
    result = certify(x, dim=3, delta=0.002)
    assert result.verdict == "ambiguous"
    assert result.projection_bound > 1
    assert "projection-unchecked" in codes(certify(x, {"rival": False}, dim=3, whiten="once"))


def test_a_weak_symmetry_fails_the_check_of_the_worst_direction(rng):
    x = wide(rng)
    x[:, 3] = 0.5 * rng.choice([-1, 1], len(x)) + 0.1 * rng.normal(size=len(x))
    result = certify(x, dim=4, delta=0.002)
    assert result.projection_bound < 0.5 < 3 < result.direction_bound
    assert result.verdict == "undecided"


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(
    "spoil",
    [
        lambda x: x[np.argsort(x[:, 0])],
        lambda x: np.c_[x, np.full(len(x), 0.1), x[:, 1], x[:, 0] - x[:, 2]],
        lambda x: x * [1e-3, 1, 1e3] + [0, 1e7, 0],
        lambda x: (x * [1e-12, 1, 1e12]).astype(np.float32),
    ],
    ids=["sorted", "constant and repeated columns", "scales 1e6 apart", "scales 1e24 apart"],
)
def test_awkward_tables_get_the_right_answer(rng, spoil, symmetric):
    result = certify(spoil(PLANTED["reflection"](rng, 24_000, symmetric)), {"diagnostics": True})
    assert (result.dim, result.dimensions_dropped) == (3, False)
    assert result.verdict == ("ambiguous" if symmetric else "identifiable")


def test_mixed_units_may_not_decide_which_dimensions_are_dropped(rng):
    x = wide(rng, 600) * np.r_[1e6, np.ones(15)]
    with pytest.raises(raydal.InputError, match=r"column 0 ranges .* --set standardise=true"):
        certify(x, dim=4)
    assert certify(x, {"standardise": True, "rival": False}, dim=4).variance_kept < 0.5


@pytest.mark.parametrize(
    ("fifth", "dim", "kept", "note"),
    [
        (lambda x: np.zeros(len(x)), 5, 4, "4 dimensions are kept, not 5"),
        (lambda x: -x.sum(1), 5, 4, "4 dimensions are kept, not 5"),
        (lambda x: 1e-7 * np.sin(1e4 * x[:, 0]), 4, 4, "nearly constant.*column 4"),
    ],
    ids=["constant", "dependent", "nearly constant"],
)
def test_a_dimension_that_holds_nothing_is_noted_and_changes_nothing(rng, fifth, dim, kept, note):
    x = lopsided(rng, 12_000)
    result = certify(np.c_[x, fifth(x)], {"rival": False}, dim=dim)
    assert result.dim == kept
    assert result.bound < 1
    assert re.search(note, result.warnings[0].message)


def test_more_columns_than_rows_are_too_few_rows(rng):
    result = certify(rng.exponential(size=(120, 500)), {"diagnostics": True})
    assert result.verdict == "undecided"
    assert result.reason.startswith("Too few rows")


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (np.eye(30), {}, "too few rows: 6 splits need 10 each"),
        (np.ones((100, 3)), {}, "all rows of the first split are the same"),
        (clusters(0)[0], {"dim": 5}, "a row has only 4 values"),
        (clusters(0)[0], {"delta": 1}, "delta cannot be 1"),
        (clusters(0)[0], {"mapper": "magic"}, "moments, adversarial or module:function"),
        (clusters(0)[0], {"mapper": "nowhere:f"}, "cannot load the mapper nowhere:f"),
        (clusters(0)[0], {"group": np.arange(600) % 3}, "too few groups: 3"),
        (clusters(0)[0], {"group": "patient"}, 'no column "patient"'),
        (clusters(0)[0], {"settings": {"augment": 1000}}, "augment deforms images"),
        (clusters(0)[0], {"settings": {"restart": 3}}, 'the nearest is "restarts"'),
        (clusters(0)[0], {"mapper": lambda a, b, g: np.eye(2)}, r"shape \(2, 2\), not \(4, 4\)"),
    ],
)
def test_refusals(x, options, message):
    with pytest.raises(raydal.InputError, match=message):
        certify(x, **options)


def test_copies_of_rows_are_kept_together_with_or_without_a_group(rng):
    table = pd.DataFrame(rng.normal(size=(100, 2)), columns=["a", "b"])
    table = table.assign(patient=[f"p{i}" for i in range(100)]).loc[np.repeat(range(100), 60)]
    in_order = certify(table[["a", "b"]], {"rival": False})
    assert (in_order.verdict, codes(in_order)) == ("undecided", ["related-rows"])
    shuffled = table[["a", "b"]].sample(frac=1, random_state=0)
    assert "related-rows" in codes(certify(shuffled, {"rival": False}))
    grouped = certify(table, group="patient")
    assert (grouped.verdict, codes(grouped)) == ("undecided", [])


def test_a_mapper_that_raises_fails_its_trials():
    def broken(a, b, generator):
        raise ZeroDivisionError("no luck")

    result = certify(clusters(0, 3000), mapper=broken)
    assert (result.verdict, result.bound, result.column_bound) == ("undecided", None, None)
    assert result.reason.startswith("The mapper failed in 5 of 5 trials")
    assert result.warnings[0].message == "the mapper raised ZeroDivisionError: no luck"


def test_a_mapper_cannot_draw_the_rotation_from_its_generator():
    from raydal.nn.orthogonal import haar

    result = certify(
        clusters(0), {"rival": False}, mapper=lambda a, b, g: haar(4, g), whiten="once"
    )
    assert min(result.trials["operator_error"].to_pylist()) > 0.5


def test_the_shares_beyond_the_bound_follow_the_margins():
    result = certify(clusters(0, 12_000))
    assert result.bound < result.margin
    assert 0 < result.share_beyond_twice_bound < result.share_beyond_bound < 1
    assert result.share_beyond_bound > 0.5
    unlabelled = certify(clusters(0, 12_000)[0])
    assert (unlabelled.bound, unlabelled.margin) == (result.bound, None)


def test_deformation_moves_ink_a_little_and_favours_no_side():
    images = torch.zeros(4000, 1, 28, 28, dtype=torch.uint8)
    images[:, :, 10:18, 12:16] = 200
    moved = deform(images, streams(1)[0]).double()
    mass = moved.sum((1, 2, 3))
    across = (moved.sum((1, 2)) * torch.arange(28)).sum(1) / mass
    assert across.mean() == pytest.approx(13.5, abs=0.1)
    assert 0.5 < across.std() < 2
    assert mass.mean() == pytest.approx(32 * 200, rel=0.1)
    assert mass.std() > 0.1 * mass.mean()


def test_augmentation_says_what_it_certifies():
    result = certify(
        "digits", {"augment": 6000, "rival": False, "label_bound": False}, dim=4, whiten="once"
    )
    assert (result.rows, result.augmented) == (6000, True)
    assert "this certifies the augmented distribution" in result.not_covered[-1]
    assert result.margin > 0


def test_the_paper_preset_is_the_papers():
    mapper = paper(augmented=False).adversarial
    assert (mapper.steps, mapper.width, mapper.gradient_penalty) == (8000, 512, 1)
    assert (mapper.discriminator_decay, mapper.average_decay) == (1e-5, 0.999)
    assert mapper.top_share * paper(False).restarts == 12
    assert (paper(True).adversarial.steps, paper(True).adversarial.discriminator_lr) == (16e3, 1e-4)
    few = {"adversarial.steps": 2, "adversarial.divergence.steps": 2}
    few |= {"rival": False, "label_bound": False}
    result = certify("digits", few, preset="paper", restarts=2)
    assert (result.dim, result.whiten, result.verdict) == (32, "once", "undecided")


@pytest.mark.slow
def test_mirrored_mnist_is_ambiguous_and_the_rival_is_the_mirror(real_data, rng):
    from raydal.data.named import NAMED

    images = NAMED["mnist"](real_data)[0][:36_000]
    images = np.where(rng.random((len(images), 1, 1)) < 0.5, images, images[:, :, ::-1])
    result = certify(images, dim=16, out="run")
    assert result.verdict == "ambiguous"
    rival, some = result.rival, images[:500]
    assert np.abs(rival(some) - some[:, :, ::-1]).mean() < 0.75 * np.abs(rival(some) - some).mean()
    assert Image.open("run/rival.png").size == (12 * 90, 3 * 90)


def test_later_splits_do_not_choose_the_coordinates(rng):
    x = torch.from_numpy(np.c_[lopsided(rng, 2000), np.zeros(2000)])
    unusual = x[1000:].clone()
    unusual[0, -1] = 1
    plain, other = (choose_features([x[:1000], y], None, None, str) for y in (x[1000:], unusual))
    assert (plain.lossless, other.lossless) == (True, False)
    torch.testing.assert_close(plain.kept.whitening(), other.kept.whitening(), rtol=0, atol=0)
