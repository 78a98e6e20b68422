"""`raydal.assess`, and the label-free scores, against plain NumPy."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from samples import codes

import raydal
from raydal.cli.main import main

CLASSES = np.array(["cat", "sea_lion", "[b]"])
ERRORS = {"good": 0.05, "fair": 0.1, "poor": 0.25}


def votes(seed, rows=500):
    """True classes, and each model's probabilities."""
    rng = np.random.default_rng(seed)
    truth, models = rng.integers(3, size=rows), {}
    for name, error in ERRORS.items():
        said = (truth + (rng.random(rows) < error) * rng.integers(1, 3, rows)) % 3
        models[name] = 0.6 * np.eye(3)[said] + 0.4 * rng.dirichlet(np.ones(3), rows)
    return truth, models


def hard(truth, models):
    return pd.DataFrame(
        {"label": CLASSES[truth]} | {k: CLASSES[p.argmax(1)] for k, p in models.items()}
    )


def wide(truth, models):
    columns = {f"{k}:{c}": p[:, n] for k, p in models.items() for n, c in enumerate(CLASSES)}
    return pd.DataFrame(columns).assign(label=CLASSES[truth])


def long(truth, models):
    parts = [
        pd.DataFrame(p, columns=CLASSES).add_prefix("p_").assign(model=k, label=CLASSES[truth])
        for k, p in models.items()
    ]
    return pd.concat([parts[0], *(part[::-1] for part in parts[1:])]).reset_index(names="id")


@pytest.mark.parametrize("form", [hard, wide, long])
def test_womp_is_the_papers_in_every_form_of_table(form):
    (truth, source), (hidden, target) = votes(0), votes(1)
    result = raydal.assess(form(truth, source), form(hidden, target))
    for model in result.models:
        said = target[model.name].argmax(1)
        risks = [
            (source[k].argmax(1) != truth).mean() + (p.argmax(1) != said).mean()
            for k, p in target.items()
        ]
        assert model.womp == pytest.approx(max(risks))
        assert (
            model.accuracy_floor
            < 1 - model.womp
            <= model.oracle_accuracy
            == (said == hidden).mean()
        )
        if form is not hard:
            p = target[model.name]
            assert model.entropy == pytest.approx(scipy.stats.entropy(p, axis=1).mean(), abs=1e-5)
            assert model.infomax == pytest.approx(
                scipy.stats.entropy(p.mean(0)) - model.entropy, abs=1e-5
            )
    assert result.accuracy_floor == max(model.accuracy_floor for model in result.models)
    assert result.predictions["label"].to_pylist() == list(
        CLASSES[target[result.predictor].argmax(1)]
    )


def test_the_command_saves_a_run_and_target_labels_steer_nothing(capsys):
    hard(*votes(0)).to_csv("s.csv")
    hard(*votes(1)).drop(columns="label").to_parquet("t.parquet")
    assert main(["assess", "s.csv", "t.parquet", "--out", "run", "--verbose"]) == 0
    assert "seeds of one method can share a mistake" in " ".join(capsys.readouterr().out.split())
    blind, seeing = raydal.load("run"), raydal.assess("s.csv", hard(*votes(1)))
    assert isinstance(blind, raydal.Assessment)
    assert (blind.oracle_accuracy, blind.accuracy_floor) == (None, seeing.accuracy_floor)


def test_copies_and_collapsed_models_vouch_for_nothing():
    source, target = (hard(*votes(n))[["label", "good"]].eval("copy = good") for n in (0, 1))
    assert raydal.assess(source, target).accuracy_floor is None
    result = raydal.assess(hard(*votes(0)), hard(*votes(1)).assign(fair="cat", poor="cat"))
    assert (result.accuracy_floor, codes(result)[0]) == (None, "collapsed")


def test_models_numbered_like_two_classes_are_not_one_models_probabilities():
    truth = np.arange(200) % 2
    frame = pd.DataFrame({"label": truth, "net_0": truth, "net_1": truth, "p": 0.2 + 0.6 * truth})
    result = raydal.assess(frame, frame)
    assert [(m.name, m.source_accuracy) for m in result.models] == [
        ("net_0", 1),
        ("net_1", 1),
        ("p", 1),
    ]


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        (hard(*votes(0)).drop(columns="label"), hard(*votes(1)), "no column of true labels"),
        (hard(*votes(0)), hard(*votes(1)).drop(columns="fair"), 'has the models "fair"'),
        (
            hard(*votes(0)),
            hard(*votes(1)).replace({"poor": {"cat": "dog"}}),
            '"dog" is not a class',
        ),
        (wide(*votes(0)).assign(**{"good:cat": 2.5}), wide(*votes(1)), "not probabilities"),
        (long(*votes(0))[:-1], long(*votes(1)), "do not have the same rows"),
        (hard(*votes(0, 10)), hard(*votes(1)), "too few labelled rows"),
    ],
)
def test_refusals(source, target, message):
    with pytest.raises(raydal.InputError, match=message):
        raydal.assess(source, target)
