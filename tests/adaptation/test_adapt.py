"""`raydal.adapt` on domains whose relation is known."""

import numpy as np
import pandas as pd
import pytest
from samples import adapt, clusters, codes, results, shifted

import raydal
from raydal.families.settings import paper
from raydal.features.images import Framing


def without_oracles(value):
    if isinstance(value, dict):
        return {k: without_oracles(v) for k, v in value.items() if not k.startswith("oracle_")}
    return [without_oracles(v) for v in value] if isinstance(value, list) else value


def test_an_affine_shift_is_undone_and_the_floor_holds():
    source, target = shifted(3000)
    result = adapt(source, target)
    predictions = result.predictions.to_pandas()
    assert list(predictions) == ["id", "label", "confidence", "p_0", "p_1", "p_2"]
    assert result.oracle_accuracy == (predictions.label == target[1]).mean()
    assert result.oracle_source_only_accuracy < 0.6
    assert 0.9 < result.accuracy_floor <= result.oracle_accuracy
    assert result.accuracy_floor < 1 - result.models[-1].womp
    np.testing.assert_allclose(predictions.filter(like="p_").sum(axis=1), 1, atol=1e-5)


def test_where_a_symmetry_swaps_the_classes_the_floor_promises_nothing():
    rng = np.random.default_rng(0)

    def mirrored():
        labels = rng.integers(2, size=1500)
        return np.c_[
            (rng.exponential(size=1500) + 2) * (2 * labels - 1), rng.exponential(size=1500)
        ], labels

    result = adapt(mirrored(), mirrored())
    assert (result.accuracy_floor, result.trust) == (None, "doubtful")
    assert "can be told apart only by how common they are" in result.trust_reason


@pytest.mark.slow
def test_target_labels_change_nothing_but_the_oracle_fields():
    source, (x, labels) = shifted()
    targets = [(x, labels), (x, np.random.default_rng(0).permutation(labels)), x]
    true, shuffled, none = (adapt(source, t, family=None, seeds=2, out="{hash}") for t in targets)
    for other in (shuffled, none):
        assert without_oracles(results(other)) == without_oracles(results(true))
        assert other.predictions == true.predictions
        assert (other.folder, other.units.computed) == (true.folder, 0)
    assert shuffled.oracle_accuracy < true.oracle_accuracy
    assert (none.oracle_accuracy, none.oracle_source_only_accuracy) == (None, None)


def test_every_model_is_listed_and_the_better_half_is_kept():
    result = adapt(*shifted(), family=["mlp", "orthogonal"], seeds=6)
    for family in result.families:
        *members, trained = (model for model in result.models if model.family == family.name)
        assert (len(members), trained.kind) == (6, "womp-trained")
        best = sorted(members, key=lambda member: member.divergence)[:3]
        assert (
            {m.name for m in best}
            == {m.name for m in members if m.kept}
            == set(family.worst_case_set)
        )
        assert all(m.womp >= 1 - m.source_accuracy - 1e-9 for m in best)


@pytest.mark.parametrize(("seeds", "steps"), [(4, 1), (2, 100)], ids=["untrained", "one left"])
def test_agreement_that_means_nothing_gives_no_floor(seeds, steps):
    result = adapt(*shifted(), family="mlp", seeds=seeds, settings={"mlp.steps": steps})
    assert (result.accuracy_floor, result.accuracy_estimate) == (None, None)
    assert "no-floor" in codes(result)


def test_a_family_that_diverges_is_reported_and_the_others_go_on():
    wild = {"mlp.encoder_lr": 1e30, "mlp.classifier_lr": 1e30}
    result = adapt(*shifted(), family=["mlp", "map"], settings=wild)
    assert (result.predictor, codes(result)[0]) == ("map-womp", "diverged")
    with pytest.raises(raydal.JobError, match="every member diverged"):
        adapt(*shifted(), family="mlp", settings=wild)


def test_tables_keep_their_labels_and_ids_and_may_order_columns_freely():
    (x, labels), (x_target, labels_target) = clusters(0), clusters(1)
    names = np.array(["007", "[b]old", "né"])
    source = pd.DataFrame(x, columns=list("abcd")).assign(kind=names[labels])
    target = pd.DataFrame(x_target, columns=list("abcd"))[list("dcab")]
    target = target.assign(kind=names[labels_target], row=[f"{i:04}" for i in range(600)])
    target.loc[:99, "kind"] = None
    source.to_csv("source.csv")
    target.to_csv("target.csv", index=False)
    result = adapt("source.csv", "target.csv", label="kind", id="row")
    predictions = result.predictions.to_pandas()
    assert list(predictions.id) == list(target.row)
    assert result.oracle_accuracy == (predictions.label == target.kind)[100:].mean() > 0.9
    assert result.oracle_source_only_accuracy > 0.9
    assert (
        adapt((x, labels), x_target).predictions["confidence"] == result.predictions["confidence"]
    )


def test_domains_of_different_widths_have_no_source_only_model():
    source, (x, labels) = shifted(2000)
    result = adapt(
        source, (np.c_[x, x[:, :2] @ [[1, 2], [3, 4]]] * [1e-4, 1, 1, 1, 1e4, 1], labels)
    )
    assert result.oracle_source_only_accuracy is None
    assert result.oracle_accuracy > 0.9


@pytest.mark.slow
def test_images_of_two_sizes_and_depths_meet_in_one_format():
    from sklearn.datasets import load_digits

    images, labels = load_digits().images, load_digits().target
    larger = np.kron(images[900:], np.ones((2, 2)))[..., None].repeat(3, 3) * 15
    settings = {"cnn.steps": 400, "cnn.encoder_lr": 1e-3, "rows": 500}
    result = adapt(
        (images[:900], labels[:900]), (larger.astype(np.uint8), labels[900:]), "cnn", settings
    )
    assert (
        "the source enlarged to 16 × 16; the models see 900 source rows and 897 target rows, "
        "and train on at most 500" in result.protocol
    )
    assert result.predictions.num_rows == len(larger)
    assert result.oracle_source_only_accuracy > 0.7
    assert min(model.source_accuracy for model in result.models[:-1]) > 0.8


def test_framing_undoes_a_planted_zoom_and_shift():
    patches = np.random.default_rng(0).random((200, 1, 1, 1))
    small, large = np.ones((2, 200, 1, 32, 32), np.float32)
    small[:, :, 4:12, 16:24], large[:, :, 8:24, 8:24] = patches, patches
    assert np.abs(Framing.fit(large, like=small)(large) - small).mean() < 0.003


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (clusters(0)[0], {}, "the source has no labels"),
        ((clusters(0)[0], np.full(600, "cat")), {}, 'one class only, "cat"'),
        ((clusters(0)[0], np.linspace(0, 1, 600)), {"task": "classification"}, "continuous"),
        (
            (clusters(0)[0], np.arange(600)),
            {"task": "classification"},
            "600 different labels in 600 rows",
        ),
        ((clusters(0)[0], [0, 1]), {}, "600 rows but 2 labels"),
        ((np.ones((600, 2)), clusters(0)[1]), {}, "all training rows are the same"),
        (clusters(0, 12), {}, "too few labelled rows: 12"),
        (clusters(0), {"family": "cnn"}, "cnn needs images"),
        (clusters(0), {"family": "svm"}, 'no family "svm"'),
        (clusters(0), {"seeds": 0}, "seeds cannot be 0"),
        (clusters(0), {"seeds": 2, "settings": {"seeds": 3}}, "seeds is given twice"),
    ],
)
def test_refusals(source, options, message):
    with pytest.raises(raydal.InputError, match=message):
        adapt(source, clusters(1)[0], **options)


def test_the_paper_preset_is_the_papers():
    def row(s):
        rates = (s.encoder_lr, s.classifier_lr, s.discriminator_lr)
        return (s.steps, *rates, s.gradient_penalty, s.classifier_decay, s.discriminator_decay)

    usps, colored = paper("mnist", "usps"), paper("colored-mnist:red", "colored-mnist:green")
    assert row(usps.orthogonal) == (40_000, 1e-3, 1e-3, 1e-3, 10, 1e-3, 1e-3)
    assert row(usps.mlp) == (20_000, 1e-4, 1e-4, 1e-3, 10, 1e-3, 1e-3)
    assert row(usps.cnn) == (10_000, 1e-5, 1e-4, 1e-4, 1, 1e-2, 1e-3)
    assert row(colored.mlp)[-2:] == (0, 0)
    assert (usps.rows, usps.mlp.whiten, colored.rows, colored.mlp.whiten) == (
        1800,
        False,
        None,
        True,
    )
    assert (usps.mlp.dim, usps.mlp.latent, usps.cnn.layers, usps.cnn.reframe) == (128, 64, 2, False)
    assert (usps.divergence.steps, usps.divergence.lr, usps.divergence.batch) == (5000, 3e-4, 128)
    assert (usps.womp.steps, usps.womp.width, usps.cnn.discriminator_width) == (10_000, 512, 512)


@pytest.mark.slow
def test_the_paper_preset_runs_on_mnist_and_usps(real_data):
    few = {
        f"{part}.steps": 2
        for part in ("cnn", "mlp", "orthogonal", "classifier", "network", "womp", "divergence")
    }
    families = ["cnn", "mlp", "orthogonal"]
    result = adapt(
        "mnist:test", "usps:test", families, few, preset="paper", seeds=2, data_dir=real_data
    )
    assert "usps:test enlarged to 28 × 28" in result.protocol
    assert [family.name for family in result.families] == families


def test_domains_that_no_linear_map_relates_get_no_floor_from_the_maps():
    (x, labels), rng = clusters(0), np.random.default_rng(0)
    result = adapt((np.c_[x, rng.exponential(size=(600, 6))], labels), rng.uniform(size=(600, 10)))
    assert result.accuracy_floor is None
    assert "matches the third moments poorly" in result.warnings[0].message


def test_the_paper_preset_trains_the_papers_adda_when_no_family_is_named():
    few = {f"{name}.steps": 2 for name in ("orthogonal", "mlp", "womp", "divergence")}
    options = {"preset": "paper", "seeds": 2, "workers": 0}
    result = raydal.adapt(clusters(0), clusters(1)[0], settings=few, **options)
    assert {model.family for model in result.models} == {"orthogonal", "mlp"}
