"""A sentence model's identity, its cache, its folder, and texts past its longest input."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import raydal
from raydal import InputError
from raydal.models.sentences import SentenceModel

library = pytest.importorskip("sentence_transformers")
FIXTURES = Path(__file__).parents[1] / "fixtures/format-2"
LETTERS = pd.read_csv(FIXTURES / "letters.csv").assign(note=lambda t: t.note.str.capitalize())


@pytest.fixture
def model():
    """It reads six words at a time."""
    return shutil.copytree(FIXTURES / "sentence-model", Path("models/small").absolute())


def adapt(model, **options):
    quick = {"family": "logistic", "seeds": 1, "workers": 0}
    return raydal.adapt(LETTERS, LETTERS, features=str(model), **quick, **options)


def swapped(tokenizer):
    words = tokenizer["model"]["vocab"]
    words["good"], words["poor"] = words["poor"], words["good"]


CHANGES = {
    "pooling": ("1_Pooling/config.json", lambda c: c.update(pooling_mode="cls")),
    "prompt": (
        "config_sentence_transformers.json",
        lambda c: c.update(prompts={"query": "box "}, default_prompt_name="query"),
    ),
    "casing": ("tokenizer_config.json", lambda c: c.update(do_lower_case=False)),
    "length": ("tokenizer_config.json", lambda c: c.update(model_max_length=6)),
    "vocabulary": ("tokenizer.json", swapped),
    "normalisation": ("config.json", lambda c: c.update(layer_norm_eps=0.1)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_any_change_to_the_vectors_is_noticed_and_is_not_served_from_the_cache(model, change):
    first = adapt(model)
    name, edit = CHANGES[change]
    edit(content := json.loads((model / name).read_text()))
    (model / name).write_text(json.dumps(content))
    with pytest.raises(InputError, match="have changed since the run"):
        raydal.predict(first, LETTERS)
    second = adapt(model)
    shutil.rmtree("cache")
    assert first.predictions != second.predictions == adapt(model).predictions


def test_the_run_holds_no_absolute_path_and_finds_its_model_from_anywhere(model, monkeypatch):
    Path("work").mkdir()
    monkeypatch.chdir("work")
    expected = adapt(model, out="run").predictions
    assert not any(b"models/small" in path.read_bytes() for path in Path("run").glob("*.*"))
    assert raydal.predict("run", LETTERS).predictions.drop_columns("unfamiliar") == expected
    moved = shutil.move(model, "elsewhere")
    with pytest.raises(InputError, match='"small" is not here: name it with --features'):
        raydal.predict("run", LETTERS)
    again = raydal.predict("run", LETTERS, features=moved).predictions
    assert again.drop_columns("unfamiliar") == expected


def test_a_long_text_is_the_mean_of_its_parts(model):
    parts = ["item today box price item box", "today good poor good price box"]
    own = library.SentenceTransformer(str(model), device="cpu").encode(parts)
    long, short = SentenceModel(str(model)).embed([" ".join(parts), parts[0]], "cpu", whole=True)
    np.testing.assert_allclose(short, own[0], atol=1e-6)
    np.testing.assert_allclose(*(x / np.linalg.norm(x) for x in (long, own.mean(0))), atol=1e-6)
