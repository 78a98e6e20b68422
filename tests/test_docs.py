import re
from functools import partial
from pathlib import Path

from samples import SMALL, shifted

import raydal
from raydal.jobs.adapt.settings import quick
from raydal.jobs.certify.settings import CertifySettings
from raydal.settings import dotted_keys

ROOT = Path(__file__).parents[1]


def last_example(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[-1]


def test_the_docs_name_every_setting():
    page = (ROOT / "docs/settings.md").read_text()
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", page))))
    for settings in (CertifySettings(), quick("", "")):
        parts = {part for key in dotted_keys(settings.model_dump()) for part in key.split(".")}
        assert parts - named == set()


def test_the_topic_model_example_runs():
    names = {}
    exec(last_example("docs/python.md"), names)
    assert names["found"].rank == 3


def test_the_readmes_example_runs(monkeypatch):
    monkeypatch.setattr(raydal, "adapt", partial(raydal.adapt, workers=0, seeds=2, settings=SMALL))
    monkeypatch.setattr(raydal, "certify", partial(raydal.certify, workers=0))
    (x, y), (x_target, _) = shifted()
    names = {"X_source": x, "y_source": y, "X_target": x_target}
    exec(last_example("README.md"), names)
    assert names["result"].predictions.num_rows == len(x_target)
