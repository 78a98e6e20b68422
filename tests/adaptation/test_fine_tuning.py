"""`--encoder` with a pretrained model, whose weights are planted where its library keeps them."""

import shutil
from pathlib import Path

import fit_image_record
import numpy as np
import pytest
import safetensors.numpy
import torch
import torchvision
from PIL import Image
from samples import adapt, clusters, pictures, read

import raydal
from raydal import track_record
from raydal.cli.main import main
from raydal.cluster.execution import Hardware
from raydal.cluster.local import InProcess
from raydal.cluster.runner import Runner
from raydal.models import embedding
from raydal.models.embedding import ImageFeatures

NAME, WEIGHTS = (
    "torchvision/mobilenet_v3_small",
    torchvision.models.MobileNet_V3_Small_Weights.DEFAULT,
)
BRIEF = {"network.steps": 25, "network.batch": 16, "backbone.side": 32, "divergence.steps": 5}


@pytest.fixture(autouse=True)
def model(monkeypatch):
    torch.manual_seed(0)
    model = torchvision.models.mobilenet_v3_small()
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    seen = [Image.open(path) for path in Path(pictures("seen", 2)).rglob("*.png")]
    prepare = WEIGHTS.transforms(crop_size=32, resize_size=37)
    model(torch.stack([*map(prepare, seen)]))  # This sets the batch norms.
    monkeypatch.setattr(torch.hub, "_hub_dir", str(Path("hub").absolute()))
    monkeypatch.setattr(torch.hub, "download_url_to_file", refuse)
    Path("hub/checkpoints").mkdir(parents=True)
    torch.save(model.state_dict(), Path("hub/checkpoints", Path(WEIGHTS.url).name))
    pictures("a", count=30), pictures("b", 1, size=(40, 30))
    return model.eval()


def refuse(*given, **more):
    raise OSError("no network")


def fine_tuned(family=None, more=None, **options):
    return adapt("a", "b", family, BRIEF | (more or {}), encoder=NAME, seeds=1, **options)


def test_the_frozen_blocks_and_the_rest_are_torchvisions_model_under_its_normalisation(model):
    runner, features = Runner(InProcess("cpu", 1), Hardware(1, "cpu"), 1), ImageFeatures(NAME, 4)
    maps = features(read("b"), runner)
    x = WEIGHTS.transforms()(Image.open("b/down/01.png"))[None]
    early = model.features[:5](x)[0]
    assert (torch.tensor(maps.x[13]) - early).norm() < 1e-3 * early.norm()
    whole = model.classifier[:-1](model.avgpool(model.features(x)).flatten(1))
    found = torch.tensor(features.completed(maps, runner)[13])
    assert (found - whole[0]).norm() < 1e-2 * whole.norm()


def test_the_default_embeds_each_image_once_and_its_run_predicts(monkeypatch):
    decoded, decode = [], embedding.decode
    monkeypatch.setattr(embedding, "decode", lambda *a: decoded.append(a[0]) or decode(*a))
    result = fine_tuned(
        more={"backbone.frozen": 1, "backbone.lr_factor": 1, "network.steps": 40}, out="run"
    )
    assert len(decoded) == len({*decoded}) == 60 + 24
    assert {"dann", "cdan", "mcc"} < {each.name for each in result.families}
    assert result.oracle_accuracy > 0.9
    assert result.protocol.startswith(f"{NAME} at 32 pixels, with 1 of its blocks frozen")
    assert result.basis is None  # The record is of other settings.
    shutil.rmtree("cache")
    found = raydal.predict(raydal.load("run"), "b").predictions
    np.testing.assert_allclose(found["confidence"], result.predictions["confidence"], atol=1e-4)


def test_the_usual_training_gets_the_range_that_the_fitting_script_tested(monkeypatch):
    # The pictures' last feature maps say nothing in a random network, unless it is this shallow.
    monkeypatch.setattr("raydal.nn.pretrained._torchvision_model", two_blocks)
    settings = {"encoder": NAME, "backbone.side": 16, "divergence.steps": 5}
    found = raydal.benchmark({"pair": ("a", "b")}, settings=settings, workers=0, out="out")
    run = found.run("pair")
    (case,) = fit_image_record.cases(Path("out"))
    expected = track_record.for_images().forecast(case.signals)
    assert run.estimate_range == pytest.approx(expected.range)
    assert run.accuracy_estimate == pytest.approx(expected.estimate)
    assert (run.basis, run.trust != "supported") == ("public-images", True)
    assert (run.accuracy_floor or 0) <= run.estimate_range[0] < run.oracle_accuracy
    assert "rough range" in str(run)


def two_blocks(name, pretrained):
    torch.manual_seed(0)
    layers = [torchvision.models.resnet.BasicBlock(3, 3) for _ in range(2)]
    return torch.nn.Sequential(*layers, torch.nn.Flatten())


@pytest.mark.parametrize("frozen", [0, -2])
def test_the_backbone_learns_at_its_own_rate(model, frozen):
    def moved(factor):
        more = {"backbone.frozen": frozen, "backbone.lr_factor": factor, "network.steps": 1}
        fine_tuned("mcc", more, out=f"run-{factor}")
        stored = safetensors.numpy.load_file(f"run-{factor}/models.safetensors")
        assert any("features.9." in name for name in stored) == (frozen == 0)
        (last,) = (x for name, x in stored.items() if name.endswith("features.12.0.weight"))
        return np.abs(last - model.features[12][0].weight.detach().numpy()).max()

    # Adam's first step moves each weight by its rate, which starts at a 25th of the highest.
    assert moved(0.5) == pytest.approx(0.5 * 3e-3 / 25, rel=0.02)
    assert moved(0) == 0


@pytest.mark.slow
def test_workers_get_the_weights_and_the_images_from_the_driver():
    """Only this process is pointed at the planted weights, and only it has the archive open."""
    shutil.make_archive("a", "gztar", "a")
    options = {"family": "mcc", "settings": BRIEF | {"encoder": NAME, "seeds": 1}}
    pairs = {"pair": ("a.tar.gz", "b")}
    here, there = (raydal.benchmark(pairs, workers=n, out=f"{n}", **options) for n in (0, 1))
    assert there.results[0].error is None
    assert there.results[0].accuracy_estimate == here.results[0].accuracy_estimate


def test_a_benchmark_compares_it_with_frozen_features_and_scores_the_choice_of_family(capsys):
    pictures("data/Office-31/amazon/images", count=30)
    for seed, domain in enumerate(["dslr", "webcam"], 1):
        pictures(f"data/Office-31/{domain}/images", seed)
    flags = [
        f"--set={k}={v}"
        for k, v in (BRIEF | {"encoder": NAME, "seeds": 1, "network.steps": 3}).items()
    ]
    families = ["--family=mcc", "--family=dann"]
    assert (
        main(
            [
                "benchmark",
                "office-31",
                "--data-dir=data",
                "--workers=0",
                "--out=out",
                *families,
                *flags,
            ]
        )
        == 0
    )
    results = raydal.load("out").results
    assert len({each.name for each in results}) == 6
    assert min(each.oracle_baseline_accuracy for each in results) > 0.7
    assert "InfoMax" in capsys.readouterr().out


def test_bad_input_names_its_cause():
    with pytest.raises(raydal.InputError, match='the nearest is "torchvision/resnet18"'):
        adapt("a", "b", None, encoder="torchvision/resnet81")
    with pytest.raises(raydal.InputError, match=r"cannot fetch the weights of .*: no network"):
        adapt("a", "b", None, encoder="torchvision/resnet18")
    with pytest.raises(raydal.InputError, match="give only one"):
        fine_tuned(features=NAME)
    with pytest.raises(raydal.InputError, match="needs images in both domains"):
        adapt(clusters(0), clusters(1), None, encoder=NAME)
