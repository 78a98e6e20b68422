"""The formulas of a track record by hand, and its file."""

import json
import tomllib
from pathlib import Path

import pytest
import scipy.special
from evaluate.by_hand import RECORD
from pytest import approx

from raydal import InputError, track_record
from raydal.track_record import Linear, Signals


def test_a_line_ignores_the_figures_that_it_has_no_weight_for():
    assert Linear(constant=1, weights={"a": 2, "b": -3})(a=5, b=1, c=100) == 8


@pytest.mark.parametrize(("sensitivity", "belief"), [(0, 0), (0.4, 0.25), (0.8, 1), (1e9, 1)])
def test_the_belief_in_priors_grows_with_the_square_of_the_sensitivity(sensitivity, belief):
    assert RECORD.belief_in_priors(sensitivity) == approx(belief)


@pytest.mark.parametrize("closer", [-1e6, -1, 0, 0.5, 2, 1e6])
def test_the_rescaling_weight_is_logistic(closer):
    assert RECORD.rescaling_weight(closer) == approx(scipy.special.expit(2 * closer - 1))


@pytest.mark.parametrize(
    ("confidence", "estimate", "low", "high"),
    [
        (0.8, 0.73, 0.37, 0.91),
        (0.97, 0.9, 0.54, 1),
        (0.3, 0.23, 0, 0.41),
        (0.05, 0, 0, 0.18),
        (1.2, 1, 0.64, 1),
    ],
)
def test_the_forecast_stays_within_0_and_1(confidence, estimate, low, high):
    """The overconfidence is 0.02 + 0.05, and the spread is 0.01 + 0.05 + 0.03 + 0.03."""
    signals = Signals(outputs_moved=0.1, shares_moved=0.2, confidence_fell=0.15)
    found = RECORD.forecast(confidence, signals, sampling_error=0.03)
    assert (found.estimate, *found.range, found.spread) == approx((estimate, low, high, 0.12))


def test_the_shipped_record_is_package_data_as_the_script_writes_it():
    project = tomllib.loads(Path(__file__).parents[1].joinpath("pyproject.toml").read_text())
    path = Path(track_record.__file__).with_suffix(".json")
    assert path.name in project["tool"]["setuptools"]["package-data"]["raydal"]
    assert track_record.read().model_dump_json(indent=2) + "\n" == path.read_text()


def test_a_file_is_read_from_the_home_folder_too(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("own.json").write_text(RECORD.model_dump_json())
    assert track_record.read("own.json") == track_record.read("~/own.json") == RECORD


def changed(**changes):
    return json.dumps(RECORD.model_dump() | changes).encode()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        *(
            (each, "give a file that fit-track-record wrote")
            for each in (b"", b"{}", b"[1]", b"\xff")
        ),
        (changed(below=-1), "below cannot be -1"),
        (changed(above=float("inf")), "above cannot be inf"),
        (changed(priors_believed_from=0), "priors_believed_from cannot be 0"),
        (
            changed(spread={"constant": float("nan"), "weights": {}}),
            "spread.constant cannot be nan",
        ),
        (changed(spread={"constant": -0.1, "weights": {}}), "may be negative"),
        (changed(spread={"constant": 0, "weights": {"shares_moved": -1}}), "may be negative"),
        (changed(spread={"constant": 0, "weights": {"output_moved": 1}}), 'only "outputs_moved"'),
        (changed(rescaling={"constant": 0, "weights": {"shares_moved": 1}}), 'only "rows_closer"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_in_one_line(content, message):
    Path("own.json").write_bytes(content)
    with pytest.raises(InputError, match=f"^own.json is no track record: .*{message}") as refusal:
        track_record.read("own.json")
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("path", "cause"), [("gone.json", "No such file"), (".", "Is a directory")]
)
def test_a_file_that_cannot_be_read_is_named(path, cause):
    with pytest.raises(InputError, match=f"^cannot read the track record {path}: {cause}"):
        track_record.read(path)
