"""Sweeps in this process. test_survival.py runs them under a `Tuner`."""

import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from samples import (
    CHEAP_CERTIFY,
    SMALL,
    SMALL_INVARIANT,
    certify,
    clusters,
    codes,
    results,
    shifted,
    table,
)

import raydal
from raydal import InputError
from raydal.certification.splits import cut, related
from raydal.cli.main import main
from raydal.cli.terminal import show
from raydal.sweeps.plan import Plan
from raydal.sweeps.summary import Outcome
from raydal.sweeps.tunable import TunableCertify
from raydal.sweeps.tune import Sweep

pytestmark = pytest.mark.usefixtures("blank_pages")

CONFIGS = Path(__file__).parents[2] / "tune_configs"
NEAR = [table(*clusters(0)), table(clusters(1)[0] + 0.3, clusters(1)[1])]


def config(space, data=NEAR, **more):
    fixed = SMALL | {"seeds": 2, "divergence.lr": 0.02}
    settings = {key: value for key, value in fixed.items() if key not in space}
    family = {} if "family" in space else {"family": ["source-only", "linear"]}
    return {"job": "adapt", "data": data, "space": space, "settings": settings, **family, **more}


def tune(given, **options):
    return raydal.tune(given, **{"workers": 0, **options})


def statuses(result):
    return [trial.status for trial in result.trials]


@pytest.mark.parametrize("score", ["womp", "divergence"])
def test_untrained_and_diverged_trials_score_worst_and_end_nothing(score):
    result = tune(config({"network.steps": [1, 100], "network.lr": [3e-3, 1e30]}, score=score))
    assert result.best == {"network.steps": 100, "network.lr": 3e-3}
    faults = [trial for trial in result.trials if trial.number != result.best_trial]
    assert {trial.score for trial in faults} == {None}
    assert "diverged" in statuses(result)
    assert all(trial.reason for trial in faults)


@pytest.mark.parametrize("score", ["womp", "divergence"])
def test_a_sweep_does_not_pick_zero_training_steps(score):
    result = tune(config({"family": ["mlp", "map"], "mlp.steps": [0]}, shifted(2000), score=score))
    assert result.best["family"] == "map"
    assert statuses(result)[0] in ("collapsed", "unaligned")


def test_a_sweep_without_a_score_says_why(capsys):
    result = tune(config({"network.lr": [1e30, 1e31]}))
    show(result, (), out="", verbose=False)
    opening = " ".join(capsys.readouterr().out.split())
    assert opening.startswith("Answer: No trial of 2 has a score.")
    assert result.trials[0].reason in opening[:400]


def test_an_encoder_reaches_only_the_trials_that_name_its_family():
    encoders = [lambda shape: torch.nn.Linear(shape[0], 8)]
    result = tune(config({"family": [["own", "linear"], "source-only"], "encoder": encoders}))
    trained = [{model.family for model in result.run(n).models} - {"combined"} for n in (0, 1)]
    assert trained == [{"own", "linear"}, {"source-only"}]


def test_each_trial_is_the_run_that_adapt_gives_and_target_labels_steer_nothing():
    given = config({"network.width": [8, 32]})
    result = tune(given)
    for trial in result.trials:
        settings = given["settings"] | trial.settings
        alone = raydal.adapt(*NEAR, family=given["family"], settings=settings, workers=0)
        assert results(result.run(trial.number)) == results(alone)
        assert trial.score == next(m.womp for m in alone.models if m.name == alone.predictor)
        assert trial.oracle_accuracy == alone.oracle_accuracy > 0.9
    assert result.best == min(result.trials, key=lambda trial: trial.score).settings

    wrong = tune(given | {"data": [NEAR[0], NEAR[1].assign(label=2 - NEAR[1].label)]})
    assert [t.score for t in wrong.trials] == [t.score for t in result.trials]
    assert max(trial.oracle_accuracy for trial in wrong.trials) < 0.5

    predictions = result.run().predictions
    result.save("first")
    Path("first").rename("moved")
    assert raydal.load("moved") == result
    for run in ("moved", Path("moved", result.best_run)):
        assert raydal.predict(run, NEAR[1]).predictions.drop_columns("unfamiliar") == predictions


def test_without_a_usable_trial_there_is_no_best_and_failed_ones_say_why():
    result = tune(config({"family": [["source-only"], "cnn"]}))
    assert (result.best, statuses(result)) == (None, ["unaligned", "failed"])
    assert "needs images" in result.trials[1].reason
    assert {"failed-trials", "no-best-trial"} <= set(codes(result))
    with pytest.raises(InputError, match="no best run"):
        raydal.predict(result, NEAR[1])


def test_finished_trials_are_kept_unless_damaged_and_more_seeds_reuse_their_members():
    given = config({"network.width": [8, 32]})
    first = tune(given, out="run")
    kept = Path("run/trials/000/summary.json").stat().st_mtime_ns
    Path("run/trials/001/models.safetensors").write_bytes(b"cut")
    with pytest.raises(InputError, match="has changed since raydal wrote it"):
        tune(given, out="run")
    Path("run/trials/001/models.safetensors").unlink()
    again = tune(given, out="run")
    assert (results(again), again.units.computed) == (results(first), 0)
    assert Path("run/trials/000/summary.json").stat().st_mtime_ns == kept
    assert again.run(1).predictor

    more = tune(given, out="run", settings={"seeds": 3})
    assert more.units.computed == 2 * 2
    assert len(more.run().models) > len(first.trials)
    with pytest.raises(InputError, match="holds a different job"):
        tune(config({"network.width": [8, 16]}), out="run")


def test_functions_of_one_name_stay_apart_and_their_trials_are_never_kept():
    def sweep(*widths):
        encoders = [lambda shape, w=width: torch.nn.Linear(shape[0], w) for width in widths]
        result = tune(config({"encoder": encoders}), out="run")
        weights = (result.run(trial)._run.weights["models"] for trial in (0, 1))
        return [len(each["own-0.encoder.0.bias"]) for each in weights]

    assert sweep(7, 9) == [7, 9]
    assert sweep(5, 6) == [5, 6]


def test_an_interrupted_second_run_leaves_no_summary_of_the_trials_that_it_replaced():
    given = config({"network.width": [8, 32]})
    tune(given, out="run")
    with pytest.raises(KeyboardInterrupt):
        tune(given, out="run", settings={"seeds": 3}, progress=interrupted_after(1))
    with pytest.raises(InputError, match="unfinished run"):
        raydal.load("run")


@pytest.fixture
def bowl(monkeypatch):
    """Trials that train nothing, and score by their distance from a planted rate of 0.01."""
    ran = []

    def run(plan, hardware, store, number, pool):
        values, _ = store.start(number)
        ran.append(number)
        for place, _ in enumerate(plan.rungs, 1):
            score = abs(np.log10(values["network.lr"]) + 2) + 1 / place
            store.record(number, None, Outcome({}), score, place == len(plan.rungs))
            yield score

    monkeypatch.setattr(Plan, "run", run)
    return ran


def interrupted_after(trials):
    def progress(stage, done, total):
        if (stage, done) == ("trials", trials):
            raise KeyboardInterrupt

    return progress


RATES = {"network.lr": {"low": "1e-6", "high": 1, "log": True}}


def test_grids_cross_their_lists_and_ranges_keep_their_kind(bowl):
    space = RATES | {"rounds": {"low": 1, "high": 3}, "network.width": [8, 9], "rows": [None, 50]}
    drawn = pd.DataFrame(t.settings for t in tune(config(space, samples=15)).trials)
    assert drawn.fillna(0).groupby(["network.width", "rows"]).size().tolist() == [15] * 4
    assert set(drawn.rounds) == {1, 2, 3}
    assert drawn["network.lr"].nunique() == 60
    assert 1e-4 < drawn["network.lr"].median() < 1e-2


@pytest.mark.parametrize("search", ["random", "optuna"])
def test_an_interrupted_search_goes_on_and_repeats_no_trial(search, bowl):
    given = config(RATES, search=search, samples=40)
    for trials in (3, 12):
        with pytest.raises(KeyboardInterrupt):
            tune(given, out="run", progress=interrupted_after(trials))
    result = tune(given, out="run")
    assert bowl == list(range(40))
    assert len({trial.settings["network.lr"] for trial in result.trials}) == 40
    late = np.median([trial.score - 1 for trial in result.trials[20:]])
    if search == "random":
        assert results(result) == results(tune(given))
        assert tune(given | {"samples": 45}, out="run").trials[:40] == result.trials
    else:
        # Random guesses lie 1.5 decades away, at the median.
        assert late < 1


def test_asha_stops_the_worse_trials_and_remembers_across_an_interrupt(bowl):
    asha = {"setting": "rows", "rungs": [50, 100, 200]}
    given = config({"network.lr": [1e-3, 1e-2, 1e-5, 1, 2e-2]}, asha=asha)
    with pytest.raises(KeyboardInterrupt):
        tune(given, out="run", progress=interrupted_after(2))
    result = tune(given, out="run")
    assert statuses(result) == ["done", "done", "stopped", "stopped", "done"]
    assert result.best == {"network.lr": 1e-2, "rows": 200}
    assert bowl == list(range(5))


def test_a_rung_of_more_seeds_trains_only_the_new_members():
    given = config({"network.width": [32]})
    del given["settings"]["seeds"]
    plain = tune(given, settings={"seeds": 3})
    climbed = tune(given | {"asha": {"setting": "seeds", "rungs": [2, 3]}})
    assert (climbed.trials, climbed.units.computed) == (plain.trials, plain.units.computed)


def test_a_mapper_is_tuned_on_the_first_split_alone():
    x = clusters(0, 18_000)[0]

    def stays(a, b, generator):
        return torch.eye(4)

    def sweep(rows):
        settings = {"restarts": 32, **CHEAP_CERTIFY}
        space = {"mapper": [stays, "moments"]}
        return tune({"job": "certify", "data": [rows], "space": space, "settings": settings})

    result, alone = sweep(x), certify(x)
    assert (result.best, statuses(result)) == ({"mapper": "moments"}, ["unaligned", "done"])
    assert results(result.run()) == results(alone)
    assert (alone.verdict, result.run(1).rows) == ("identifiable", 3000)

    (domain,) = TunableCertify.read([x], raydal.data.roles.Request(), Path())
    settings = TunableCertify.preset("quick", [domain], {})
    first = cut(related(domain, settings), settings)[0][0].origins.numpy()
    other = clusters(1, 18_000)[0]
    other[first] = x[first]
    assert sweep(other).trials == result.trials


@pytest.mark.parametrize("score", ["error", "divergence"])
def test_invariant_is_scored_without_held_out_or_hidden_labels(score):
    def sweep(domains):
        settings = {k: v for k, v in SMALL_INVARIANT.items() if k != "steps"} | {"labels": 200}
        given = {"job": "invariant", "space": {"steps": [1, 150]}, "settings": settings}
        return tune(given | {"data": domains, "score": score})

    result = sweep(NEAR)
    assert (result.best, statuses(result)) == ({"steps": 150}, ["collapsed", "done"])
    rows, errors, changed = result.run().predictions.to_pandas().groupby("domain"), [], []
    for (_, own), frame in zip(rows, NEAR, strict=True):
        role = own.role.to_numpy()
        assert ((role == "validation").sum(), (role == "labelled").sum()) == (40, 160)
        errors.append((own.label.to_numpy() != frame.label)[role == "validation"].mean())
        changed.append(
            frame.assign(label=frame.label.where(np.isin(role, ["validation", "labelled"]), 0))
        )
    assert result.trials[1].scores["error"] == pytest.approx(max(errors))
    assert [t.scores for t in sweep(changed).trials] == [t.scores for t in result.trials]


GOOD = "job: adapt\ndata: [digits, digits]\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (GOOD + "spaec: {rounds: [1]}", 'has no key "spaec"; the nearest is "space"'),
        (GOOD + "space: {rounds: [1]}\nencoder: my:net", '"encoder" is a setting, so it goes'),
        (GOOD + "space: {cnn.layer: [1]}", 'no setting "cnn.layer"; the nearest is "cnn.layers"'),
        (GOOD + "space: {rounds: [1]}\nsettings: {cnn: {step: 1}}", 'nearest is "cnn.steps"'),
        (GOOD + "space: {rounds: {low: 1, hihg: 2}}", 'no key "hihg"; the nearest is "high"'),
        (GOOD + "space: {rounds: {low: 1}}", 'the range of rounds lacks the key "high"'),
        (GOOD + "space: {rounds: [1]}\nasha: {rung: [1]}", 'the nearest is "rungs"'),
        (GOOD + "space: {rounds: [1]}\nasha: {setting: sedes, rungs: [1, 2]}", 'is "seeds"'),
        (GOOD + "space: {rounds: [1]}\nasha: {setting: seeds, rungs: [2, 1]}", "must rise"),
        (GOOD + "space: {rounds: [1, -1]}", "rounds cannot be -1"),
        (GOOD + "space: {rounds: 2}", "rounds needs a list"),
        (GOOD + "space: {rounds: {low: 3, high: 2}}", "needs low < high"),
        (GOOD + "space: {mlp.whiten: {low: 0, high: 1}}", "is not a number"),
        (GOOD + "space: {family: [map, cnm]}", 'there is no family "cnm"'),
        (GOOD + "space: {rounds: [1]}\nsettings: {rounds: 2}", "rounds is given twice"),
        (GOOD + "space: {rounds: [1]}\nspace: {}", 'line 4: the key "space" comes twice'),
        (GOOD + "space: {rounds: [1]}\nscore: oracle_accuracy", 'no score "oracle_accuracy"'),
        (GOOD + "space: {rounds: [1]}\nsamples: 3", "would repeat a grid"),
        (GOOD + "space: {rounds: [1]}\nsearch: bayes", "search cannot be 'bayes'"),
        (GOOD + "space: [rounds", "sweep.yaml, line 3"),
        (GOOD + "space: !!python/object:os.system {}", "could not determine a constructor"),
        (GOOD + "space: {seeds: [2, 8]}", "few members disagree less"),
        (GOOD + "space: {divergence.steps: [1, 9]}", "a weaker probe would score better"),
        (GOOD + "space: {metric: [auc, accuracy]}", "different metrics cannot be compared"),
        (GOOD, 'lacks the key "space"'),
        ("job: adapt\ndata: digits\nspace: {rounds: [1]}", "a source and a target"),
        ("job: certify\ndata: digits\nspace: {seed: [1, 2]}", "cannot vary seed"),
        ("", "must hold keys and values"),
    ],
)
def test_a_wrong_config_is_refused_before_anything_starts(text, message, capsys, monkeypatch):
    monkeypatch.delattr(Sweep, "run")
    Path("sweep.yaml").write_text(text)
    assert main(["tune", "sweep.yaml"]) == 2
    assert message in capsys.readouterr().err


def test_the_command_finds_files_and_modules_beside_its_config(capsys):
    Path("else where").mkdir()
    for name, frame in zip("ab", NEAR, strict=True):
        frame.rename(columns={"label": "kind"}).to_csv(f"else where/{name}.csv", index=False)
    code = "from torch import nn\ndef make(shape): return nn.Linear(shape[0], 9)"
    Path("else where/beside.py").write_text(code)
    given = config({"encoder": ["beside:make"]}, ["a.csv", "b.csv"], label="kind")
    Path("else where/sweep.yaml").write_text(yaml.safe_dump(given))
    command = ["tune", "else where/sweep.yaml", "--workers=0", "--out=run"]
    assert main(command) == 0
    assert "Best of 1 trials of adapt: encoder=beside:make" in capsys.readouterr().out
    assert main([*command, "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == raydal.load("run").summary
    assert pd.read_parquet("run/trials.parquet").encoder.tolist() == ["beside:make"]


@pytest.mark.parametrize(
    ("path", "preset"), list(itertools.product(sorted(CONFIGS.iterdir()), ["quick", "paper"]))
)
def test_the_shipped_configs_fit_both_presets(path, preset, monkeypatch):
    rng, checked = np.random.default_rng(0), []

    def placeholder(folder):
        return rng.integers(256, size=(600, 28, 28), dtype=np.uint8), np.arange(600) % 10

    def run(sweep, *given):
        checked.append(sweep._plan.space.size)
        raise KeyboardInterrupt

    for name in ("mnist", "usps", "svhn", "colored-mnist:red", "colored-mnist:green"):
        monkeypatch.setitem(raydal.data.named.NAMED, name, placeholder)
    monkeypatch.setattr("raydal.invariance.units.pretrained_weights", lambda name: {})
    monkeypatch.setattr(Sweep, "run", run)
    with pytest.raises(KeyboardInterrupt):
        raydal.tune(path, preset=preset)
    assert checked[0] >= 3
