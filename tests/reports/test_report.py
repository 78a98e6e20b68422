"""Every job's page, read as text, and once in a real browser."""

import base64
import html
import re
import shutil
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from planted import skewed
from playwright.sync_api import sync_playwright
from samples import SMALL, SMALL_INVARIANT, adapt, certify, clusters, codes, shifted, table
from sklearn.calibration import calibration_curve

import raydal
from raydal.cli.main import main
from raydal.reports import new_rows
from raydal.reports.adapt_figures import by_model, disagreement
from raydal.reports.figures import styled

CLASSES = np.array(["<script>alert(1)</script>", "$\\frac{a$ & [b]", "=猫\x07"])
COLUMN = '"><img src=x>$x^$'
JOBS = ["adapt", "unlabelled", "assess", "certify", "ambiguous", "invariant", "tune"]


def named(seed):
    x, labels = clusters(seed)
    return table(x + seed / 3, CLASSES[labels]).rename(columns={"x1": COLUMN})


def predictions(seed):
    rng, labels = np.random.default_rng(seed), CLASSES[clusters(seed)[1]]
    votes = (np.where(rng.random(600) < 0.9, labels, rng.permutation(labels)) for _ in range(3))
    return pd.DataFrame(dict(zip([COLUMN, "_b", "c"], votes, strict=True)) | {"label": labels})


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root, rng = tmp_path_factory.mktemp("runs"), np.random.default_rng(0)
    (x, y), (x_target, y_target) = shifted()
    source = x, CLASSES[y]
    adapt(source, (x_target, CLASSES[y_target]), ["map", "mlp"], out=root / "adapt")
    # A single member gives no floor, whatever it learns.
    adapt(source, x_target, "mlp", seeds=1, out=root / "unlabelled")
    raydal.assess(predictions(0), predictions(1), out=root / "assess")
    certify(clusters(0, 6000), {"diagnostics": True}, out=root / "certify")
    x = skewed(rng, 9000, 2)
    x[:, 1] = (x[:, 1] + 3) * rng.choice([-1, 1], 9000)
    mirrored = table(x, CLASSES[(x[:, 1] > 0) * 1]).rename(columns={"x1": COLUMN})
    certify(mirrored, delta=0.01, out=root / "ambiguous")
    domains = {CLASSES[0]: named(0), CLASSES[1]: named(1)}
    raydal.invariant(domains, settings=SMALL_INVARIANT, workers=0, out=root / "invariant")
    sweep = {
        "job": "adapt",
        "data": [named(0), named(1)],
        "settings": SMALL | {"seeds": 2, "divergence.lr": 0.02},
        "space": {"network.lr": [1e-3, 1e30], "family": [["source-only", "linear"]]},
    }
    raydal.tune(sweep, workers=0, out=root / "tune")
    return root


def page(folder):
    return (folder / "report.html").read_text()


def words_in_figures(text):
    drawings = map(base64.b64decode, re.findall(r"svg\+xml;base64,([^\"]+)", text))
    return {word.strip() for svg in drawings for word in ElementTree.fromstring(svg).itertext()}


@pytest.mark.parametrize("job", JOBS)
def test_a_page_stands_alone_and_is_rebuilt_from_a_moved_run_without_its_units(runs, job, capsys):
    text = page(runs / job)
    assert "no-report" not in codes(raydal.load(runs / job))
    assert len(sources := re.findall(r'<img src="(.{11})', text)) >= 1
    assert set(sources) == {"data:image/"}
    assert text.count("<img") == len(sources)
    assert not re.search("<script|<link|href=|\x07", text)

    shutil.copytree(runs / job, "moved", ignore=shutil.ignore_patterns("units", "report.html"))
    assert main(["report", "moved"]) == 0
    assert capsys.readouterr().out == "moved/report.html\n"
    assert page(Path("moved")) == text


def test_it_opens_with_the_answer(runs):
    def answer(job):
        return html.unescape(
            re.search('(?s)<dl class="answer .*?">(.*?)</dl>', page(runs / job))[1]
        )

    result = raydal.load(runs / "adapt")
    said = float(re.search(r"expect to be right on (\d+)%", answer("adapt"))[1])
    assert abs(100 * result.accuracy_estimate - said) <= 0.5
    assert "No range can be given" in answer("adapt")
    floor = float(re.search(r"(?s)accuracy floor.*?(\d\.\d+)", page(runs / "adapt"))[1])
    assert 0 <= result.accuracy_floor - floor < 0.001
    assert "no bound can be given" in page(runs / "unlabelled")
    assert not any(re.search(r"(?i)at least \d+%", page(runs / job)) for job in JOBS)
    assert "<dd>Ambiguous: " in answer("ambiguous")
    titles = re.findall("<h2>(.*?)</h2>", page(runs / "adapt"))
    assert titles[:3] == ["Adapted against unadapted", "What moved", "Which rows to check"]
    assert "network.lr=0.001" in answer("tune")
    assert "true accuracy" not in words_in_figures(page(runs / "unlabelled"))
    assert "true accuracy" in words_in_figures(page(runs / "adapt"))
    assert page(runs / "tune/trials/000").count("<h1>") == 1


@pytest.mark.parametrize(
    ("trust", "words", "tone"),
    [("doubtful", "do not rely on them", "bad"), ("unknown", "measure the accuracy", "open")],
)
def test_new_rows_are_advised_against_only_if_a_check_of_their_run_failed(trust, words, tone):
    answer = new_rows.predicted(100, False, trust, None)
    assert (words in answer.trust, answer.tone) == (True, tone)


def test_users_names_stay_text(runs):
    assert {COLUMN, "_b"} <= words_in_figures(page(runs / "assess"))
    assert COLUMN in html.unescape(page(runs / "ambiguous"))
    assert CLASSES[1] in html.unescape(page(runs / "invariant"))


def test_the_evidence_agrees_with_the_predictions(runs):
    result = raydal.load(runs / "adapt")
    rows = result.predictions.to_pandas()
    right = rows.label == CLASSES[shifted()[1][1]]
    bins = pd.read_parquet(runs / "adapt/calibration.parquet").set_index("model")
    own = bins.loc[result.predictor].dropna()
    accuracy, confidence = calibration_curve(right, rows.confidence, n_bins=10, pos_label=True)
    assert own.oracle_accuracy.tolist() == pytest.approx(accuracy)
    assert own.oracle_confidence.tolist() == pytest.approx(confidence, abs=1e-5)
    least = rows.loc[rows.confidence.idxmin()]
    assert (
        f'<tbody>\n<tr><th scope="row">{least.id}</th>'
        in page(runs / "adapt").split("least sure")[1]
    )

    pairs = pd.read_parquet(runs / "assess/disagreement.parquet").set_index(["model", "other"])
    assert pairs.share["_b", "c"] == pytest.approx(
        (predictions(1)["_b"] != predictions(1).c).mean()
    )

    moves = pd.read_parquet(runs / "ambiguous/examples.parquet")
    mirrored = moves[moves.column == COLUMN]
    assert moves.column[0] == COLUMN
    assert mirrored.after.tolist() == pytest.approx((-mirrored.before).tolist(), abs=0.4)


def test_the_heat_maps_labels_are_apart_and_inside_it():
    sizes = {"a-family-with-a-long-name-indeed": 40, "b": 1, "c": 1, "d": 16, "e": 1}
    models = [
        SimpleNamespace(name=f"{family}{n}", family=family)
        for family, size in sizes.items()
        for n in range(size)
    ]
    names = np.repeat([model.name for model in models], len(models))
    with styled():
        figure = disagreement(pa.table({"model": names, "share": np.ones(len(names))}), models)
        figure.draw_without_rendering()
    heat, bar = figure.axes
    for labels in (heat.get_xticklabels(), heat.get_yticklabels(), [bar.yaxis.label]):
        boxes = [label.get_window_extent() for label in labels]
        assert all(box.count_overlaps(boxes) == 1 for box in boxes)
        assert all(figure.bbox.count_contains(box.corners()) == 4 for box in boxes)


def test_the_dashed_line_is_in_view_however_far_the_models_are():
    far = SimpleNamespace(family="f", kind="member", kept=True, womp=0.9, oracle_accuracy=0.95)
    (axes,) = by_model([far], "womp").axes
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    assert left + bottom < 1 < right + top


@pytest.mark.parametrize(("format", "start"), [("pdf", b"%PDF"), ("png", b"\x89PNG")])
def test_figures_can_be_saved_for_a_paper(runs, format, start):
    raydal.report(runs / "certify", figures="figures", format=format)
    files = {path.stem: path.read_bytes()[:4] for path in Path("figures").glob("[!.]*")}
    assert files == dict.fromkeys(["trials", "margins", "eigenvalue-gaps", "odd-moments"], start)


def test_a_result_that_is_saved_later_has_its_page_and_a_failed_drawing_loses_nothing(monkeypatch):
    result = raydal.assess(predictions(0), predictions(1))
    result.save("later")
    assert result.predictor in html.unescape(page(Path("later")))
    monkeypatch.setattr("raydal.reports.adapt_figures.confidences", lambda curves: 1 / 0)
    result.save("later")
    assert (codes(raydal.load("later"))[-1], raydal.load("later").models) == (
        "no-report",
        result.models,
    )
    assert not Path("later/report.html").exists()


def test_in_a_browser_every_page_fits_a_phone_and_shows_its_figures(runs):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server", "--disable-quic"]
    with sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=browser, args=offline).new_page()
        events = []
        for kind in ("dialog", "pageerror", "console"):
            tab.on(kind, lambda event: events.append(event))
        for job in JOBS:
            tab.goto((runs / job / "report.html").as_uri())
            for width in (1280, 360):
                tab.set_viewport_size({"width": width, "height": 740})
                assert tab.evaluate("document.documentElement.scrollWidth") <= width
                assert tab.locator(".answer").bounding_box()["y"] < 200
            assert tab.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
        tab.goto((runs / "invariant/report.html").as_uri())
        assert tab.get_by_role("rowheader", name=CLASSES[0]).first.is_visible()
        assert not events
