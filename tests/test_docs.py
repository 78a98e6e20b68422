import re
from functools import partial
from pathlib import Path

import pytest
from samples import SMALL, shifted

import raydal
from raydal import adapt
from raydal.jobs.adapt.settings import quick
from raydal.jobs.certify.settings import CertifySettings
from raydal.jobs.invariant.settings import InvariantSettings
from raydal.settings import flattened

ROOT = Path(__file__).parents[1]


def example(page, word):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return next(block for block in blocks if word in block)


def test_the_docs_name_every_setting():
    page = (ROOT / "docs/settings.md").read_text()
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", page))))
    for settings in (CertifySettings(), quick("", ""), InvariantSettings()):
        parts = {part for key in flattened(settings.model_dump()) for part in key.split(".")}
        assert parts - named == set()


def test_the_topic_model_example_runs():
    names = {}
    exec(example("docs/python.md", "topics"), names)
    assert names["found"].rank == 3


@pytest.mark.parametrize(
    ("page", "word"), [("README.md", "raydal.adapt("), ("docs/python.md", ".fit(")]
)
def test_the_examples_on_two_domains_run(page, word, monkeypatch):
    def quickly(*data, **options):
        return adapt(*data, **options | {"workers": 0, "seeds": 2, "settings": SMALL})

    monkeypatch.setattr(raydal, "adapt", quickly)
    monkeypatch.setattr("raydal.api.estimator.adapt", quickly)
    monkeypatch.setattr(raydal, "certify", partial(raydal.certify, workers=0))
    (x, y), (x_target, _) = shifted()
    names = {"X_source": x, "y_source": y, "X_target": x_target}
    exec(example(page, word), names)
    result = names["result"] if "result" in names else names["model"].result_
    assert result.predictions.num_rows == len(x_target)
