"""Small problems, and settings under which a whole job takes a second or two."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.special
import torch
from PIL import Image
from planted import skewed

import raydal
from raydal.api import running
from raydal.data import readers
from raydal.data.roles import Request
from raydal.nn.settings import QUICK_PROBE
from raydal.settings import JobSettings, Settings, flattened

SMALL = {
    "classifier.steps": 300,
    "network.steps": 100,
    "network.width": 32,
    "rounds": 1,
    "womp.steps": 300,
    "womp.width": 32,
    "divergence.steps": 40,
    "divergence.width": 16,
    "map.restarts": 16,
    **{f"{family}.steps": 30 for family in ("cnn", "mlp", "orthogonal")},
}
SMALL_INVARIANT = {
    "steps": 200,
    "lr": 1e-3,
    "width": 16,
    "hidden": 16,
    "critic.width": 32,
    "critic.weight": 0.6,
    "umap": False,
}
# SMALL's probe is too weak to tell which members align the domains.
DEFAULT_PROBE = {"divergence.steps": QUICK_PROBE.steps, "divergence.width": QUICK_PROBE.width}
CHEAP_CERTIFY = {"diagnostics": False, "moments.mixtures": 1}
_CENTRES = np.array([[0, 0, 0, 0], [7, 0, 0, 1], [1, 8, 0, 0]])
_SPREADS = np.array([[1, 1, 1, 1], [1, 1, 3, 1], [1, 1, 1, 3]])


def clusters(seed, rows=600):
    """Three skewed classes of unequal size, which have no symmetry."""
    rng = np.random.default_rng(seed)
    labels = rng.choice(3, rows, p=[0.55, 0.3, 0.15])
    return skewed(rng, rows, 4) * _SPREADS[labels] + _CENTRES[labels], labels


def embeddings(seed, rows, width=96):
    """Rows around 300 topics of unequal size, in directions of falling variance."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(300, width)) * (4 / (4 + np.arange(width))) ** 0.5
    topics = rng.choice(300, rows, p=rng.dirichlet(np.full(300, 0.7)))
    return centres[topics] + 0.1 * rng.normal(size=(rows, width)), topics


def population(seed, rows=1500):
    """Skewed numbers, a category and gaps, with labels that are right about four times in five."""
    rng = np.random.default_rng(seed)
    age, dose, noise = rng.gamma(4, size=rows), rng.lognormal(size=rows), rng.uniform(size=rows)
    ward = rng.choice(["north", "south", "east"], rows)
    odds = (age - 4) + 1.5 * np.log(dose) + (ward == "east")
    label = np.where(rng.uniform(size=rows) < scipy.special.expit(odds), "ill", "well")
    dose[rng.uniform(size=rows) < 0.1] = np.nan
    return pd.DataFrame({"age": age, "dose": dose, "noise": noise, "ward": ward, "label": label})


def shifted(rows=600):
    """A source, and a target that is seen through an unknown affine map."""
    x, labels = clusters(1, rows)
    return clusters(0, rows), (x @ np.random.default_rng(2).normal(size=(4, 4)) + 5, labels)


def adapt(source, target, family="map", settings=None, **options):
    options = {"workers": 0, "seeds": 4, **options}
    return raydal.adapt(source, target, family=family, settings=SMALL | (settings or {}), **options)


def matched(source, target, family=None, settings=None, **options):
    """With arrays as tables that name their columns, which spares the search for a map."""
    source, target = (table(*d) if isinstance(d, tuple) else d for d in (source, target))
    return adapt(source, target, family, settings, **{"seeds": 2, **options})


def table(x, labels=None):
    frame = pd.DataFrame(x).add_prefix("x")
    return frame if labels is None else frame.assign(label=labels)


def rescaled(rows=600):
    """A source, and a target with the same columns in other units."""
    x, labels = clusters(1, rows)
    return clusters(0, rows), (x * [0.1, 3, 1, 20] + [5, -30, 0, 2], labels)


def read(data, folder="data", **request):
    return readers.read(data, "the data", Request(**request), Path(folder))


def two_columns(source, target, name="c", **request):
    """A source and a target whose first column has these cells."""
    frames = (pd.DataFrame({name: cells}) for cells in (source, target))
    frames = (frame.assign(other=0.5, label=frame.index % 2) for frame in frames)
    return readers.read_pair(*frames, Request(**request), Path())


def new_rows(target, cells):
    """The values that a run on such a `target` reads from these cells of its first column."""
    frame = pd.DataFrame({target.layout.names[0]: cells}).assign(other=0.5)
    (rows,) = readers.batches(frame, "new", Request(like=target.layout, batch=10**6), Path())
    return rows.x[:, 0].tolist()


def pictures(folder, seed=0, count=12, size=(16, 16), suffix="png"):
    """Class folders of noisy images with a bright row or column."""
    rng = np.random.default_rng(seed)
    for label, number in itertools.product(["across", "down"], range(count)):
        pixels = rng.integers(60, size=(16, 16, 3), dtype=np.uint8)
        pixels[rng.integers(5, 9) :][:3] += 180
        image = Image.fromarray(pixels if label == "across" else pixels.swapaxes(0, 1))
        Path(folder, label).mkdir(parents=True, exist_ok=True)
        image.resize(size).save(Path(folder, label, f"{number:02}.{suffix}"))
    return folder


def certify(data, settings=None, **options):
    options = {"workers": 0, "restarts": 32, **options}
    return raydal.certify(data, settings=CHEAP_CERTIFY | (settings or {}), **options)


def streams(count):
    return [torch.Generator().manual_seed(seed) for seed in range(count)]


def codes(result):
    return [warning.code for warning in result.warnings]


def results(result):
    """The summary without what differs from one run of a job to the next."""
    return {k: v for k, v in result.summary.items() if k not in ("seconds", "units")}


def save_shifted():
    """The two domains as files, and the flags of a small job on them."""
    for name, (x, y) in zip(("source", "target"), shifted(), strict=True):
        np.savez(f"{name}.npz", X=x, y=y)
    return [f"--set={key}={value}" for key, value in SMALL.items()]


def tiny_jobs(monkeypatch, more=None):
    """Whatever a job's own settings say, it takes a few steps, in this process."""
    changed, placement = Settings.changed, running.placement
    tiny = SMALL | SMALL_INVARIANT | {"restarts": 8, "diagnostics": False, "rival": False}
    tiny |= {"steps": 10, "womp.steps": 20, "cnn.steps": 3, "network.steps": 30, **(more or {})}

    def shrunk(settings, changes):
        known = flattened(settings.model_dump()) if isinstance(settings, JobSettings) else {}
        fitting = {k: v for k, v in tiny.items() if k in known}
        seeds = {"seeds": 2} if "rounds" in known and known["seeds"] is None else {}
        return changed(settings, {**seeds, **changes, **fitting})

    monkeypatch.setattr(Settings, "changed", shrunk)
    monkeypatch.setattr(running, "placement", lambda given: placement({**given, "workers": 0}))


def business_table(seed, rows=300):
    """Numbers, gaps, categories, codes, dates and text. The city and a word decide the label."""
    rng = np.random.default_rng(seed)
    city, late = rng.choice(["Zürich", "Paris", "New York"], rows), rng.random(rows) < 0.4
    filler = rng.choice(["the", "parcel", "came", "box", "today", "shop", "price"], (rows, 5))
    notes = [
        " ".join([*words, "late"][: 5 + each]) for words, each in zip(filler, late, strict=True)
    ]
    return pd.DataFrame(
        {
            "age": rng.integers(18, 90, rows),
            "income": np.where(rng.random(rows) < 0.1, np.nan, rng.lognormal(8, 1, rows).round(2)),
            "city": city,
            "diagnosis": rng.choice(["401", "250.01", "786", "428", "V54"], rows),
            "day": pd.Timestamp(2023, 1, 1) + pd.to_timedelta(rng.integers(0, 700, rows), "D"),
            "note": notes,
            "label": np.where(late | (city == "Paris"), "upset", "content"),
        }
    )


def default_tables(**options):
    """`adapt` as it comes, which trains classical models alone, on tables with a changed unit."""
    source, target = population(0, 400), population(1, 400)
    return raydal.adapt(source, target.assign(age=12 * target.age), **options)


def every_table_network(**options):
    """`adapt` with each kind of network for tables, both probes and the WOMP-trained network."""
    families = ["source-only", "ranked", "linear", "transport", "shared", "self-trained"]
    brief = {"network.steps": 30, "classifier.steps": 100, "womp.steps": 50, "mlp.steps": 30}
    return matched(*rescaled(300), [*families, "mlp", "map"], brief, **options)


def whole_result(result):
    """All that a run of `adapt` holds and that must not depend on where it ran."""
    run = result._run
    weights = {name: (x.shape, x.tobytes()) for name, x in run.weights["models"].items()}
    return results(result), run.tables, run.predictor, weights


def sites(count=5, rows=300, offsets=0.0, priors=None, seed=0, column="site"):
    """Two classes whose `x0` lies 3 apart, at sites that each add an offset of their own to it."""
    rng, frames = np.random.default_rng(seed), []
    for number in range(count):
        label = rng.random(rows) < (0.5 if priors is None else priors[number])
        x = rng.normal(size=(rows, 3))
        x[:, 0] += 3 * label + offsets * number
        frame = pd.DataFrame(x, columns=["x0", "x1", "x2"]).round(4)
        name = number + 1 if column == "month" else f"{column} {number}"
        frames.append(frame.assign(**{column: name}, label=np.where(label, "ill", "well")))
    return pd.concat(frames, ignore_index=True)


def score_log(periods=10, rows=800, share=0.3, seed=0, strength=2.0):
    """A model's calibrated probabilities `p` of the label 1, by `month`. `age` drives them."""
    rng = np.random.default_rng(seed)
    age, noise = rng.normal(size=(2, periods * rows))
    p = 1 / (1 + np.exp(-strength * age - np.log(share / (1 - share))))
    label = (rng.random(len(p)) < p).astype(float)
    month = np.arange(periods).repeat(rows) + 1
    return pd.DataFrame({"month": month, "age": age, "noise": noise, "p": p, "label": label})


def shops(count=5, rows=300, levels=0.0, seed=0, column="shop"):
    """A label that is linear in `size` and `kind`. Its normal noise grows with `risk`.

    Each shop adds a level of its own, which no column shows.
    """
    rng, total = np.random.default_rng(seed), count * rows
    size, risk, kind = rng.normal(size=total), rng.random(total), rng.choice(["a", "b"], total)
    level = (levels * rng.normal(size=count)).repeat(rows)
    label = 3 * size + 2 * (kind == "a") + (0.2 + 1.6 * risk) * rng.normal(size=total) + level
    names = np.repeat([f"{column} {number}" for number in range(count)], rows)
    return pd.DataFrame({column: names, "size": size, "risk": risk, "kind": kind, "label": label})
