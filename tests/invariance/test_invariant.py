"""The `invariant` job, as users meet it."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from samples import SMALL_INVARIANT, clusters, codes, pictures, results, table
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from torch import nn

import raydal
from raydal import InputError, JobError
from raydal.cli.main import main
from raydal.invariance import model, units
from raydal.invariance.settings import PRESETS
from raydal.invariance.units import is_harmless
from raydal.nn.backbones import imagenet_resnet18

STEADY = {"steps": 1000, "lr": 3e-4, "width": 32}


def site(seed, rows=400, labelled=1.0, offset=0.0):
    """Three classes, and a fifth column that only says which site this is."""
    x, labels = clusters(seed, rows)
    rng = np.random.default_rng(seed)
    frame = table(np.c_[x, rng.normal(offset, size=rows)], np.array(["a", "b", "c"])[labels])
    return frame.assign(label=frame.label.where(rng.random(rows) < labelled))


def invariant(*domains, settings=None, **options):
    options = {"workers": 0, "critic": "class", **options}
    return raydal.invariant(*domains, settings=SMALL_INVARIANT | (settings or {}), **options)


def brief(*domains, settings=None, **options):
    return invariant(*domains, settings={"steps": 5, **(settings or {})}, **options)


@pytest.fixture(scope="module")
def sites():
    return {"north": site(0, 1000), "south": site(1, 1000, offset=8)}


@pytest.fixture(scope="module")
def compared(sites):
    critics = ["class", "joint", "marginal", "none"]
    return invariant(sites, critic=critics, labels=60, settings=STEADY)


def test_every_critic_hides_a_planted_batch_effect_and_keeps_the_classes(compared):
    *critics, none = compared.critics
    assert none.probe_accuracy > 0.9
    for critic in critics:
        assert critic.min_accuracy > 0.9
        assert critic.wasserstein < none.wasserstein / 2
        assert critic.wasserstein_normalised < none.wasserstein_normalised
        assert critic.probe_accuracy < none.probe_accuracy
    assert compared.probe_accuracy < 0.7
    assert compared.wasserstein_normalised < 1.3 * compared.wasserstein_floor
    assert compared.wasserstein == critics[0].wasserstein


def test_cross_validation_keeps_a_harmless_critic(sites):
    result = invariant(sites, settings={"critic.weight": None, "steps": 400})
    assert result.critic_weights[0].weight > 0
    assert "critic-unused" not in codes(result)


def test_cross_validation_drops_a_critic_that_costs_accuracy():
    # With other class shares, equal marginals need rows in the wrong class.
    sites = site(0, 600), site(1, 1800).query("label == 'a' or index < 60")
    options = {"critic": ["marginal", "none"], "settings": {"critic.weight": None}}
    result = invariant(*sites, **options)
    (choice,) = result.critic_weights
    assert choice.losses[-1] > choice.losses[0] + 0.02
    assert choice.weight < 0.6
    assert result.critics[0].mean_accuracy >= result.critics[1].mean_accuracy - 0.01


@pytest.mark.parametrize(
    ("rows", "gain", "harmless"),
    [(40, 0, False), (40, 0.05, True), (200, 0, True), (200, -0.02, False)],
)
def test_with_few_labels_a_critic_must_be_seen_to_help(rows, gain, harmless):
    plain = [torch.full((1000,), 0.3), torch.full((rows,), 0.3)]
    assert is_harmless([plain[0], plain[1] - gain], plain) == harmless


def test_a_weight_of_0_is_the_model_without_a_critic_and_says_so():
    result = brief(
        site(0, 30), site(1, 30), critic=["class", "none"], settings={"critic.weight": None}
    )
    assert result.critic_weights[0].weight == 0
    assert "critic-unused" in codes(result)
    assert result.critics[0].wasserstein == result.critics[1].wasserstein > 0


def test_a_domain_without_labels_keeps_its_critic():
    result = brief(site(0), site(1, labelled=0), settings={"critic.weight": None})
    assert not result.critic_weights
    assert any(result.curves["critics"].to_pylist())


def test_the_figures_follow_from_the_predictions_and_the_exported_features(compared, sites):
    saved, points = compared.predictions.to_pandas(), []
    for name, frame in sites.items():
        own = saved[saved.domain == name].reset_index(drop=True)
        held = own.role == "held-out"
        assert own.role.value_counts().to_dict() == {
            "unlabelled": 740,
            "held-out": 200,
            "labelled": 60,
        }
        assert compared.accuracy[name] == (own.label == frame.label)[held].mean()
        again = raydal.predict(compared, frame, with_features=True).predictions.to_pandas()
        np.testing.assert_allclose(again.filter(regex="^p_"), own.filter(regex="^p_"), atol=1e-5)
        points.append(np.c_[again.filter(regex="^z_"), pd.get_dummies(frame.label)][held])
    costs = cdist(*points)
    assert compared.wasserstein == pytest.approx(costs[linear_sum_assignment(costs)].mean(), 1e-4)
    (comparison,) = compared.comparisons
    assert comparison.theorem_1.bound >= compared.wasserstein
    assert comparison.theorem_2.bound >= comparison.theorem_2.risk_gap
    assert compared.min_accuracy == min(compared.accuracy.values())


def test_relevance_goes_to_the_columns_that_tell_the_class(compared):
    compared.save("run")
    columns = pd.read_parquet("run/columns.parquet").groupby("column").relevance.mean()
    assert set(columns.nlargest(2).index) == {"x0", "x1"}
    assert columns["x0"] + columns["x1"] > columns.sum() / 2
    assert raydal.load("run") == compared
    assert Path("run/relevance.png").read_bytes().startswith(b"\x89PNG")


def test_hidden_and_held_out_labels_steer_nothing(sites):
    settings = {"steps": 30, "fine_tune.epochs": 1}
    first = invariant(sites, labels=40, settings=settings)
    roles, changed = first.predictions.to_pandas().groupby("domain").role, {}
    for name, frame in sites.items():
        shown = roles.get_group(name).to_numpy() == "labelled"
        changed[name] = frame.assign(label=frame.label.where(shown, "new"))
    second = invariant(changed, labels=40, settings=settings)
    assert second.predictions == first.predictions
    assert second.min_accuracy == 0
    assert "unseen-classes" in codes(second)
    assert second.comparisons[0].theorem_1.bound is None


@pytest.mark.parametrize("place", [0, 1])
def test_a_domain_without_labels_is_labelled_and_not_measured(place):
    truth = site(1, offset=4)
    domains = [site(0, labelled=0.5)]
    domains.insert(place, truth.drop(columns="label"))
    result, name = invariant(domains, settings=STEADY), f"domain {place + 1}"
    predicted = result.predictions.to_pandas().query("domain == @name").label.to_numpy()
    assert (predicted == truth.label).mean() > 0.9
    assert result.accuracy[name] is None
    assert result.distance_labels == "predicted"
    assert result.comparisons[0].theorem_2 is None
    assert {"unlabelled-domain", "unmeasured-domain", "predicted-labels"} <= set(codes(result))


def test_three_domains_of_very_different_sizes_of_which_one_lacks_a_class():
    lacking = site(2, offset=-3).query("label != 'b'")
    result = invariant(site(0, 20_000, 0.05), site(1, 40, offset=3), lacking)
    assert result.min_accuracy > 0.85
    assert [each.domain for each in result.comparisons] == list(result.accuracy)
    assert result.wasserstein == pytest.approx(np.mean([c.wasserstein for c in result.comparisons]))
    assert result.warnings[0].message.startswith('domain 3 has no training label of "b"')
    assert "few-held-out-labels" in codes(result)


def test_copies_of_held_out_rows_are_not_trained_on():
    twice = pd.concat([site(0, 200)] * 2)
    roles = brief(twice, site(1)).predictions["role"].to_numpy()[:400].reshape(2, 200)
    assert set(roles[:, (roles == "held-out").any(0)].flat) == {"held-out", "unused"}


def test_many_copies_leave_most_rows_to_train_on_and_other_domains_lose_theirs_too():
    result = brief(pd.concat([site(0, 200)] * 20), site(0, 200))
    roles = result.predictions["role"].to_numpy().reshape(21, 200)
    held = (roles == "held-out").any(0)
    assert (roles[:20] == "held-out").sum() == (roles[20] == "held-out").sum() == 40
    assert set(roles[:, held].flat) == {"held-out", "unused"}
    assert set(roles[:, ~held].flat) == {"labelled"}
    assert "copies of a row are kept together" in result.warnings[0].message


@pytest.mark.parametrize("label", [None, -1])
def test_a_first_file_with_neither_header_nor_labels(label):
    counts = np.random.default_rng(0).integers(3, size=400)
    first, second = (site(seed).assign(x4=counts) for seed in (0, 1))
    first.drop(columns="label").to_csv("a.csv", header=False, index=False)
    second.assign(label=second.label.factorize()[0]).to_csv("b.csv", header=False, index=False)
    result = brief("a.csv", "b.csv", label=label)
    assert result.protocol.startswith("5 columns")
    assert [each.training_labels for each in result.domains] == [0, 320]


def test_every_array_file_has_its_labels_found_and_minus_one_is_pointed_out():
    for seed in (0, 1):
        x, labels = clusters(seed)
        np.savez(f"{seed}.npz", X=x, diagnosis=labels - 1)
    result = brief("0.npz", "1.npz")
    assert [each.training_labels for each in result.domains] == [480, 480]
    assert any("-1 counts as a class" in each.message for each in result.warnings)


def test_columns_go_by_name_and_labels_by_value():
    a, b = site(0).assign(kind=["p", "q"] * 200), site(1).assign(kind=["q", "r"] * 200)
    numbers = {"a": 1, "b": 2, "c": 3}
    a, b = (frame.assign(label=frame.label.map(numbers)) for frame in (a, b))
    plain = brief(a, b)
    other = brief(a, b.iloc[:, ::-1].assign(label=b.label.astype(str)).rename(columns=str.upper))
    assert other.predictions == plain.predictions
    assert plain.protocol.startswith("8 columns")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: f.drop(columns="x1"), 'columns do not match: domain 2 lacks "x1"'),
        (lambda f: f.rename(columns={"x1": "w"}), 'domain 2 lacks "x1", and domain 1 lacks "w"'),
        (lambda f: (f.iloc[:, :3].to_numpy(), f.label), "domain 1 has 5, and domain 2 has 3"),
        (lambda f: f.assign(x1=["p", "q"] * 200), "x1"),
        (lambda f: f[:19], "too few rows: 19"),
        (lambda f: np.zeros((30, 8, 8)), "domain 2 holds images, and domain 1 a table"),
        (lambda f: f.assign(label=f.x0), "continuous"),
    ],
)
def test_a_domain_that_does_not_fit_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        brief(site(0), change(site(1)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"critic": ["class", "jiont"]}, "critic.kind cannot be 'jiont'"),
        ({"encoder": "resnet18"}, "reads images, and these are tables"),
        ({"encoder": "resnet"}, "mlp, cnn, conv-large, resnet18 or module:function"),
        ({"settings": {"fine_tune.weights": "1,2,3"}}, "each of the 2 domains"),
        ({"labels": 0}, "labels cannot be 0"),
        ({"label": "clas"}, 'no column "clas"'),
    ],
)
def test_bad_options_are_refused(sites, options, message):
    with pytest.raises(InputError, match=message):
        brief(sites, **options)


def test_a_column_of_text_beside_a_plain_array_is_refused():
    with pytest.raises(InputError, match="is a category in domain 1, and a number"):
        brief(site(0).assign(x1=["p", "q"] * 200), site(1).iloc[:, :5].to_numpy())


def test_it_needs_two_domains_and_two_classes():
    with pytest.raises(InputError, match="two domains or more"):
        brief(site(0))
    with pytest.raises(InputError, match="has no labels"):
        brief(np.eye(30), np.eye(30))
    with pytest.raises(InputError, match="two classes or more"):
        brief(site(0).assign(label="a"), site(1).assign(label="a"))


def test_fine_tuning_weighs_the_doubtful_domain_more_unless_told():
    noisy = site(1).assign(x0=np.random.default_rng(0).normal(3, 3, 400), x1=4.0)
    losses = {"entropy": 0.1, "vat.weight": 1, "mixup": 1, "fine_tune.epochs": 1}
    result = invariant(site(0), noisy, settings=STEADY | losses)
    plain, tuned = result.models
    assert (plain.domain_weights, result.predictor) == ([1, 1], "class-0-tuned")
    assert 0.25 <= tuned.domain_weights[0] < 0.48
    assert sum(tuned.domain_weights) == pytest.approx(1)
    curves = result.curves.to_pandas().groupby("model").mean()
    assert (curves[["entropy", "vat", "mixup"]] > 0).all(axis=None)
    assert curves.critics["class-0-tuned"] == 0 != curves.critics["class-0"]
    told = brief(site(0), noisy, settings=losses | {"fine_tune.weights": "0.25,0.75"})
    assert told.models[1].domain_weights == [0.25, 0.75]


def test_a_diverged_seed_is_dropped_and_reported(sites, monkeypatch):
    train, calls = model.train, []

    def failing_first(network, *arguments):
        history = train(network, *arguments)
        calls.append(network)
        next(calls[0].parameters()).data.fill_(torch.nan)
        return history

    monkeypatch.setattr(model, "train", failing_first)
    result = brief(sites, seeds=2)
    assert (result.predictor, result.critics[0].seeds) == ("class-1", 1)
    assert result.models[0].wasserstein is None
    assert "diverged" in codes(result)
    calls.clear()
    with pytest.raises(JobError, match="every seed diverged"):
        brief(sites)


def test_more_seeds_reuse_the_first(sites):
    local = brief(sites, critic=["class", "none"], seeds=2)
    one = brief(sites, critic=["class", "none"], out="run")
    more = brief(sites, critic=["class", "none"], seeds=2, out="run")
    assert results(more) == results(local)
    assert (more.units.computed, more.units.reused) == (4, one.units.computed)


def make_encoder(shape):
    return nn.Sequential(nn.Linear(shape[0], 7), nn.BatchNorm1d(7), nn.Tanh())


def test_an_own_encoder_must_be_given_again(sites):
    brief(sites, encoder=make_encoder, out="run")
    with pytest.raises(InputError, match="give it again"):
        raydal.predict("run", sites["north"])
    found = raydal.predict("run", sites["north"], encoder=make_encoder, with_features=True)
    assert found.predictions.column_names[-2:] == ["z_5", "z_6"]


class Touchy(nn.Conv2d):
    """It views its rows flat, and has no gradient for them."""

    def forward(self, x):
        return super().forward(x.detach()).view(len(x), -1)


def test_an_encoder_that_defeats_lrp_still_gives_its_run():
    domains = [(np.random.default_rng(seed).random((30, 3, 8, 8)), [0, 1] * 15) for seed in (0, 1)]
    result = brief(*domains, encoder=lambda shape: Touchy(3, 2, 3), out="run")
    assert result.predictions.num_rows == 60
    assert "no-relevance" in codes(result)


@pytest.mark.parametrize("side", [10, 24])
def test_images_in_other_units_and_sizes_are_predicted_as_they_were_trained(side):
    grey = np.random.default_rng(0).random((40, side, side), np.float32)
    domains = {"files": pictures("photos", count=20), "floats": (grey, ["across", None] * 20)}
    result = invariant(domains, settings={"steps": 20})
    saved = result.predictions.to_pandas().groupby("domain")
    for name, data in (("files", "photos"), ("floats", grey)):
        again = raydal.predict(result, data).predictions
        np.testing.assert_allclose(again["p_down"], saved.get_group(name).p_down, atol=1e-5)
    assert result.protocol.startswith(f"images of 3 × {max(side, 16)}")


def test_the_paper_presets_have_the_papers_settings():
    digits, pacs = (["svhn", "mnist:train"], True), (["pacs:photo", "pacs:sketch"], True)
    one, two, three = (PRESETS[f"table-{n}"](*(pacs if n == 3 else digits)) for n in (1, 2, 3))
    assert (PRESETS["paper"](*digits), PRESETS["paper"](*pacs)) == (one, three)
    for each in (one, two, three):
        assert (each.batch, each.labelled_batch, each.width, each.hidden) == (128, 32, 256, 128)
        assert (each.lr, each.critic.lr, each.critic.weight) == (1e-4, 1e-4, 0.1)
        assert 20 <= each.epochs <= 50
        assert not (each.mixup or each.anneal or each.ramp or each.critic.balance)
    assert (one.encoder, one.labels, one.entropy, one.vat.weight) == ("resnet18", 3000, 0, 0)
    assert (two.encoder, two.entropy, *two.vat.model_dump().values()) == (
        "conv-large",
        1,
        1,
        pytest.approx(2.5 * 0.225, abs=0.01),
        pytest.approx(10 * 0.225, abs=0.1),
    )
    assert (two.fine_tune.epochs, two.fine_tune.weights) == (1, (0.75, 0.25))
    assert (three.labels, three.image_size, three.vat.radius) == (500, 224, None)
    assert (three.augment.operations, three.augment.magnitude) == (2, 5)
    assert PRESETS["paper"](["a.csv", "b.csv"], False).labels is None


@pytest.mark.parametrize("preset", ["table-1", "table-2", "table-3"])
def test_each_paper_preset_runs_for_a_few_steps(preset, monkeypatch):
    import timm

    weights = timm.create_model("resnet18", num_classes=0).state_dict()
    monkeypatch.setattr(units, "pretrained_weights", lambda name: weights)
    rng, labels = np.random.default_rng(0), np.arange(25) % 10
    shapes = [(1, 12, 12), (3, 16, 16)]
    domains = [(rng.integers(256, size=(25, *s), dtype=np.uint8), labels) for s in shapes]
    few = {"steps": 2, "batch": 4, "labelled_batch": 2, "umap": False}
    few |= {"image_size": 48} if preset == "table-3" else {}
    result = raydal.invariant(
        *domains, preset=preset, critic="class", settings=few, workers=0, out="run"
    )
    assert result.wasserstein > 0
    assert result.curves["step"].to_pylist()[:2] == [1, 2]
    assert Path("run/responses.png").is_file()
    if result.settings["pretrained"]:
        kept = result._run.weights["models"]["class-0.encoder.0.1.layer3.0.conv1.weight"]
        np.testing.assert_allclose(kept, weights["layer3.0.conv1.weight"], atol=1e-3)


def test_the_pretrained_encoder_reads_pixels_as_timm_prepares_them():
    import timm

    reference = timm.create_model("resnet18.a1_in1k", num_classes=0, zero_init_last=False).eval()
    config = timm.data.resolve_model_data_config(reference)
    mean, deviation = (torch.tensor(config[key])[:, None, None] for key in ("mean", "std"))
    encoder = imagenet_resnet18((3, 48, 48), 4, reference.state_dict()).eval()
    encoder[1].fc, x = torch.nn.Identity(), torch.rand(2, 3, 48, 48)
    torch.testing.assert_close(encoder(x), reference((x - mean) / deviation), atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_the_map_shows_the_sites_apart_before_training_and_mixed_after(sites):
    places = invariant(sites, settings=STEADY | {"umap": True}).umap.to_pandas()

    def among_their_own(stage):
        distances = cdist(*[places.filter(like=stage)] * 2) + np.diag([np.inf] * len(places))
        return (places.domain.to_numpy()[distances.argmin(1)] == places.domain).mean()

    assert among_their_own("before") > 0.9 > 0.75 > among_their_own("after")


def test_without_umap_the_rest_is_still_done(sites, monkeypatch):
    monkeypatch.setitem(sys.modules, "umap", None)
    result = brief(sites, settings={"umap": True})
    assert result.umap is None
    assert "no-umap" in codes(result)


def test_the_command_on_files_of_one_name_with_empty_cells(capsys):
    for seed, folder in enumerate(["a", "b"]):
        Path(folder).mkdir()
        frame = site(seed, labelled=0.4).rename(columns={"x0": r"$\bad{$ [red]"})
        frame.to_csv(f"{folder}/data.csv", index=False)
    flags = [f"--set={key}={value}" for key, value in SMALL_INVARIANT.items()]
    command = ["invariant", "a/data.csv", "b/data.csv", "--workers=0", "--out=run", *flags]
    assert main([*command, "--verbose"]) == 0
    assert 'The predictions come from the model "class-0"' in capsys.readouterr().out
    assert main([*command, "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary == json.loads(Path("run/summary.json").read_text())
    assert list(summary["accuracy"]) == ["data.csv (1)", "data.csv (2)"]
    assert [each["name"] for each in summary["critics"]] == ["class", "none"]
    assert main(["predict", "run", "b/data.csv", "--out=z.csv", "--with-features"]) == 0
    assert pd.read_csv("z.csv").filter(regex="^z_").shape == (400, SMALL_INVARIANT["width"])


def test_the_command_splits_one_table_by_a_column_and_predicts_rows_with_or_without_it(capsys):
    parts = {"north": site(0, 300), "south": site(1, 400, 0.5), "east": site(2, 200, 0)}
    rows = pd.concat(frame.assign(clinic=name) for name, frame in parts.items())
    rows = rows.sample(frac=1, random_state=0).reset_index(drop=True)
    rows.to_csv("all.csv", index=False)
    flags = [f"--set={key}={value}" for key, value in SMALL_INVARIANT.items()]
    command = ["invariant", "all.csv", "--critic=none", "--workers=0", "--out=run", *flags]
    assert main([*command, "--domain", "clinic"]) == 0
    assert "Trained one classifier for 3 domains" in capsys.readouterr().out

    result = raydal.load("run")
    assert {each.name: each.rows for each in result.domains} == rows.clinic.value_counts().to_dict()
    assert result.accuracy["east"] is None
    assert min(result.accuracy["north"], result.accuracy["south"]) > 0.8
    assert [each.name for each in result.columns if each.kind in ("number", "category")] == [
        f"x{number}" for number in range(5)
    ]
    own = result.predictions.to_pandas().sort_values("id")
    assert (own.id.tolist(), own.domain.tolist()) == (list(range(900)), rows.clinic.tolist())

    rows.drop(columns=["clinic", "label"]).to_csv("bare.csv", index=False)
    rows.assign(clinic="west").to_csv("elsewhere.csv", index=False)
    for new in ("all.csv", "bare.csv", "elsewhere.csv"):
        assert main(["predict", "run", new, "--out=new.csv"]) == 0
        found = pd.read_csv("new.csv")
        assert found.label.tolist() == own.label.tolist()
        np.testing.assert_allclose(found.confidence, own.confidence, atol=1e-5)

    capsys.readouterr()
    for words, cause in [
        (command, "needs two domains or more, not 1"),
        ([*command, "--domain=clinik"], 'no column "clinik"; the nearest is "clinic"'),
        (["invariant", "elsewhere.csv", "--domain=clinic"], '"clinic" has one value'),
    ]:
        assert main(words) == 2
        assert cause in capsys.readouterr().err
