"""A saved run predicts the same whatever constants a later release chooses."""

import dataclasses
import importlib
import pkgutil

import numpy as np
import pytest
from samples import SMALL, business_table, pictures

import raydal
from raydal import features, models
from raydal.features.scaling import Scaling
from raydal.models.drift import ImpliedAccuracy, Profile, TargetSpace
from raydal.models.refinement import Refinement


def other(value):
    """A very different value, or the same one if it holds no numbers."""
    if type(value) is dict:
        return {key: other(each) for key, each in value.items()}
    if type(value) is tuple:
        return tuple(map(other, value))
    if type(value) is int:
        return max(2, value // 50) + (value == 2)
    return value * 7.5 + 0.01 if isinstance(value, float | np.ndarray) else value


def change_constants(monkeypatch):
    """Every number in a constant of `models` and `features`, and in a stored model's default."""
    changed = set()
    for package in (models, features):
        for found in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            module = importlib.import_module(found.name)
            for name in filter(str.isupper, [*vars(module)]):
                monkeypatch.setattr(module, name, other(getattr(module, name)))
                changed.add(name)
    for kind in (Scaling, TargetSpace, Profile, ImpliedAccuracy, Refinement):
        monkeypatch.setattr(kind.__init__, "__defaults__", other(kind.__init__.__defaults__))
        for field in dataclasses.fields(kind):
            if isinstance(field.default, int | float):
                monkeypatch.setattr(kind, field.name, other(field.default))
                monkeypatch.setattr(field, "default", other(field.default))
                changed.add(field.name)
    assert {
        "COMPRESS_FROM",
        "_KNOTS",
        "STEM_LENGTH",
        "most_columns",
        "least_probability",
    } <= changed
    assert Scaling(np.zeros(1), np.ones(1)).compress_from != 4


def table_run():
    source, target = business_table(0), business_table(1)
    families = ["boosted", "forest", "logistic", "ranked"]
    options = {
        "family": families,
        "target_labels": target.label[:30].to_dict(),
        "metric": "balanced-accuracy",
    }
    new = business_table(2, 100)
    return source, target, options, new.assign(age=np.where(new.index < 30, 400, new.age))


def image_run():
    source, target = pictures("source"), pictures("target", 1)
    return source, target, {"family": "augmented"}, pictures("new", 2, size=(24, 24))


@pytest.mark.parametrize("run", [table_run, image_run])
def test_no_constant_changes_a_saved_runs_predictions(run, monkeypatch):
    source, target, options, new = run()
    settings = SMALL | {"network.steps": 20, "network.batch": 16}
    raydal.adapt(source, target, seeds=1, settings=settings, workers=0, out="run", **options)
    before = raydal.predict("run", new)
    change_constants(monkeypatch)
    after = raydal.predict("run", new)
    assert (after.drifted, after.unfamiliar) == (before.drifted, before.unfamiliar)
    assert after.predictions.column_names == before.predictions.column_names
    for name in before.predictions.column_names:
        # The sizes of the chunks can change the last digit of a product.
        assert after.predictions[name].to_pylist() == pytest.approx(
            before.predictions[name].to_pylist(), abs=1e-6
        )
