"""adapt, sample, fill in, adapt again and predict."""

import csv
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from samples import codes, population
from sklearn import metrics

import raydal
from raydal.cli.main import main

SOURCE, TARGET = population(0, 800), population(1, 800)
FLIP = {"ill": "well", "well": "ill"}


def adapt(target=TARGET, labels=None, **options):
    return raydal.adapt(SOURCE, target, target_labels=labels, workers=0, **options)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return adapt(out=tmp_path_factory.mktemp("labels") / "run").folder


@pytest.fixture
def run(saved):
    return shutil.copytree(saved, "run")


def drawn(run, target, count=50):
    return target.label[raydal.sample(run, target, rows=count).rows["id"].to_pylist()].to_dict()


def test_two_rounds_through_files_reuse_the_members_and_give_a_true_interval(run, capsys):
    SOURCE.to_parquet("source.parquet"), TARGET.to_parquet("target.parquet")
    for name in ("first.csv", "second.csv"):
        assert main(["sample", run, "target.parquet", "--rows", "40", "--out", name]) == 0
        frame = pd.read_csv(name)
        assert frame.label.isna().all()
        pd.testing.assert_frame_equal(
            frame.iloc[:, 2:], TARGET.drop(columns="label").loc[frame.id].reset_index(drop=True)
        )
        # Sorted, in capitals, and saved by a spreadsheet that writes decimal commas.
        frame.assign(label=TARGET.label[frame.id].str.upper().to_numpy()).sort_values("age").to_csv(
            name, sep=";", decimal=",", index=False, float_format="%.3f"
        )
    assert "With all 80 labels" in (said := capsys.readouterr().out)
    flags = ["--target-labels", "first.csv", "--target-labels", "second.csv", "--out", run]
    assert main(["adapt", "source.parquet", "target.parquet", *flags]) == 0
    result = raydal.load(run)
    assert result.target_labels.model_dump(include={"rows", "counted", "sampling"}) == {
        "rows": 80,
        "counted": 80,
        "sampling": "drawn",
    }
    assert result.units.reused >= 15

    labelled = pd.concat(pd.read_csv(n, sep=";").id for n in ("first.csv", "second.csv"))
    predictions = raydal.predict(run, TARGET).predictions
    assert predictions.drop_columns("unfamiliar") == result.predictions
    assert raydal.predict(run, TARGET).trust == "measured"
    assert raydal.predict(run, TARGET).accuracy_interval == result.accuracy_interval
    assert result.target_labels.commonest == TARGET.label[labelled].value_counts().max()
    assert result.target_labels.right_after / 80 == pytest.approx(
        result.accuracy_estimate, abs=0.05
    )
    assert not any("label 50" in warning.message for warning in result.warnings)
    right = (predictions["label"].to_pandas() == TARGET.label).drop(labelled)
    low, high = result.accuracy_interval
    assert low < right.mean() == pytest.approx(result.oracle_accuracy)
    assert result.accuracy_floor < right.mean() < high
    assert result.families[-1].oracle_accuracy == pytest.approx(right.mean())
    assert int(said.split("about ")[-1].split()[0]) == pytest.approx(100 * (high - low), abs=4)
    assert not {*raydal.sample(run, TARGET, rows=720).rows["id"].to_pylist()} & {*labelled}


@pytest.mark.slow
def test_flipped_labels_refute_the_floor_and_are_learnt(run):
    target = TARGET.assign(label=TARGET.label.map(FLIP))
    assert adapt(target, out=run).trust == "supported"
    result = adapt(target, drawn(run, target), out=run)
    assert (result.trust, result.accuracy_floor) == ("doubtful", None)
    assert {model.accuracy_floor for model in result.models} == {None}
    assert result.oracle_accuracy > 0.7
    assert result.accuracy_interval[0] < result.oracle_accuracy < result.accuracy_interval[1]


@pytest.mark.slow
def test_evaluation_labels_steer_nothing_and_another_folder_knows_the_draw(run):
    labels = drawn(run, TARGET)
    one = adapt(labels=labels, out=run)
    other = adapt(TARGET.assign(label=TARGET.label.map(FLIP)), labels)
    assert (one.predictions, one.accuracy_interval) == (other.predictions, other.accuracy_interval)
    assert other.target_labels.sampling == "drawn"
    assert other.oracle_accuracy == pytest.approx(1 - one.oracle_accuracy)


def test_labels_that_the_rows_cannot_predict_do_not_flatter_the_interval(run):
    target = TARGET.assign(label=np.random.default_rng(0).choice(["ill", "well"], len(TARGET)))
    low, high = adapt(target, drawn(run, target, 200), out=run).accuracy_interval
    assert 0.35 < low < 0.5 < high < 0.65


def test_a_class_that_the_source_lacks_is_learnt_and_named(run):
    target = TARGET.assign(label=TARGET.label.mask(TARGET.ward == "north", "away"))
    result = adapt(target, drawn(run, target), out=run)
    assert (result.classes, result.target_labels.new_classes) == (["away", "ill", "well"], ["away"])
    assert "new-classes" in codes(result)
    assert result.by_class[0].oracle_recall > 0.9
    assert raydal.predict(run, target).predictions.drop_columns("unfamiliar") == result.predictions


@pytest.mark.slow
def test_rows_chosen_by_hand_are_assumed_random_unless_they_plainly_are_not(run):
    least_sure = raydal.load(run).predictions["confidence"].to_pandas().nsmallest(60).index
    plain = adapt(labels=TARGET.label[:60].to_dict(), out=run)
    assert (plain.target_labels.sampling, "labels-not-random" in codes(plain)) == ("assumed", False)
    chosen = adapt(labels=TARGET.label[least_sure].to_dict(), out=(run := "other"))
    assert (chosen.target_labels.sampling, chosen.trust) == ("not-random", "unknown")
    assert "labels-not-random" in codes(chosen)
    both = adapt(labels=TARGET.label[least_sure].to_dict() | drawn(run, TARGET), out=run)
    assert 50 <= both.target_labels.counted < 60 < both.target_labels.rows == 110

    partly = adapt(TARGET.assign(label=TARGET.label[least_sure]))
    assert "oracle-not-random" in codes(partly)
    assert "oracle-not-random" not in codes(adapt(TARGET.assign(label=TARGET.label[:60])))


def test_drawn_rows_that_are_passed_over_are_said_but_a_round_may_stop_early(run):
    labels = list(drawn(run, TARGET).items())
    assert adapt(labels=dict(labels[:30]), out=run).target_labels.sampling == "drawn"
    result = adapt(labels=dict(labels[::2]), out=run)
    assert (result.target_labels.sampling, "labels-left-blank" in codes(result)) == (
        "assumed",
        True,
    )


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (TARGET.label[:3].to_dict(), "cover 3 rows"),
        (TARGET.label[:9].to_dict() | {9000: "ill"}, 'the id "9000" does not name'),
        (dict.fromkeys(range(9), "yes"), "no target label is a class of the source"),
        (pd.DataFrame({"id": [*range(9), 0], "label": ["ill"] * 9 + ["well"]}), "two labels"),
        (pd.DataFrame({"row": range(9), "label": "ill"}), 'has no column "id"'),
        (TARGET[:30].assign(id=range(30, 60)), "are not those that have their ids"),
        (TARGET[:30].assign(id=[*range(15), *range(29, 14, -1)]), "are not those"),
        (["ill"] * 9, "800 rows but 9 labels"),
        ("nowhere.csv", "there is no file"),
    ],
)
def test_bad_labels_are_refused_with_their_cause(labels, cause, run):
    before = Path(run, "summary.json").read_bytes()
    with pytest.raises(raydal.InputError, match=cause):
        adapt(labels=labels, out=run)
    assert Path(run, "summary.json").read_bytes() == before


def test_sample_refuses_to_lose_labels_or_to_draw_from_other_rows(run):
    Path("done.csv").write_text("id,label\n1,ill\n")
    for target, options, cause in [
        (TARGET, {"rows": 5, "out": "done.csv"}, "may hold your work"),
        (TARGET, {"rows": 5, "out": "rows.txt"}, ".csv or .xlsx"),
        (TARGET, {"rows": 801}, "800 are left"),
        (TARGET, {"rows": 0}, "cannot be 0"),
        (TARGET[:-1], {"rows": 5}, "799 rows"),
        (TARGET.sort_values("age"), {"rows": 5}, "another order"),
    ]:
        with pytest.raises(raydal.InputError, match=cause):
            raydal.sample(run, target, **options)
    assert raydal.sample(run, TARGET, rows=5).round == 1


def test_cells_stay_text_and_ids_are_found_as_a_spreadsheet_rewrites_them():
    ids = [f"{n:04}" if n % 2 else f"=A{n}" for n in range(100)]
    target = TARGET[:100].assign(id=ids, **{"@note": "=1+1 é"})
    first = adapt(target, family="logistic", drop="@note")
    raydal.sample(first, target, rows=20, out="a.xlsx")
    cells = [cell for row in openpyxl.load_workbook("a.xlsx").active for cell in row]
    assert "=1+1 é" in {cell.value for cell in cells}
    assert "f" not in {cell.data_type for cell in cells}

    assert codes(raydal.sample(first, target, rows=20, out="b.csv")) == ["ids-as-text"]
    text = Path("b.csv").read_text()
    assert text.startswith("\ufeff")
    _, *rows = every = list(csv.reader(text.splitlines()))
    assert not any(cell.startswith(("=", "@")) for row in every for cell in row)
    truth = dict(zip(ids, target.label, strict=True))
    typed = [f"{id.lstrip('0')},{truth[id.lstrip(chr(39))]}" for id, *_ in rows]
    Path("b.csv").write_text("\n".join(["ID,Label", *typed]))
    result = adapt(target, "b.csv", family="logistic", drop="@note")
    assert (result.target_labels.rows, result.oracle_rows) == (20, 80)


def test_labelled_rows_outside_the_members_sample_are_learnt_from(monkeypatch):
    monkeypatch.setattr("raydal.adaptation.preparation._SAMPLE_ROWS", (200, 200))
    target = TARGET.assign(label=TARGET.label.map(FLIP))
    assert adapt(target, target.label[:80].to_dict(), family="logistic").oracle_accuracy > 0.7


def test_the_estimator_takes_a_label_or_none_for_each_row():
    flipped = TARGET.label.map(FLIP)
    model = raydal.AdaptClassifier(family="logistic", workers=0).fit(
        SOURCE.drop(columns="label"),
        SOURCE.label,
        X_target=(x := TARGET.drop(columns="label")),
        target_labels=flipped.where(flipped.index < 60),
    )
    assert 0.5 < model.accuracy_interval_[0] < model.score(x, flipped)


@pytest.mark.slow
def test_a_rare_class_is_ranked_and_the_balanced_metric_finds_it():
    def rare(seed):
        rng = np.random.default_rng(seed)
        y = rng.uniform(size=4000) < 0.03
        return rng.normal(size=(4000, 3)) + 0.8 * y[:, None], y.astype(int)

    plain = raydal.adapt(rare(0), rare(1), workers=0, out="run")
    assert "unequal-classes" in codes(plain)
    assert not {"floor-at-chance", "collapsed"} & {*codes(plain)}
    balanced = raydal.adapt(rare(0), rare(1), metric="balanced-accuracy", workers=0, out="run")
    assert balanced.units.computed == 0
    assert balanced.oracle_balanced_accuracy > 0.7 > 0.6 > plain.oracle_balanced_accuracy
    assert balanced.accuracy_floor < balanced.oracle_accuracy
    for result in (plain, balanced):
        y, found, own = rare(1)[1], result.predictions, result.by_class[1]
        assert own.oracle_auc == pytest.approx(metrics.roc_auc_score(y, found["p_1"]))
        assert own.oracle_recall == pytest.approx(metrics.recall_score(y, found["label"]))
        assert own.auc == pytest.approx(own.oracle_auc, abs=0.08)
        assert result.accuracy_estimate == pytest.approx(result.oracle_accuracy, abs=0.03)
        assert result.balanced_accuracy_estimate == pytest.approx(
            metrics.balanced_accuracy_score(y, found["label"]), abs=0.06
        )


@pytest.mark.parametrize("group", ["patient", None], ids=["drawn groups", "copies"])
def test_rows_that_were_labelled_together_are_held_out_together(group):
    def patients(seed):
        rng = np.random.default_rng(seed)
        frame = pd.DataFrame(rng.normal(size=(130, 8)), columns=list("abcdefgh"))
        frame = frame.assign(label=rng.choice(["ill", "well"], 130), patient=range(130))
        return pd.concat([frame] * 3, ignore_index=True)

    source, target = patients(0), patients(1)
    options = {"family": "logistic", "workers": 0} | (
        {"group": group} if group else {"drop": "patient"}
    )
    first = raydal.adapt(source, target, out="run", **options)
    chosen = target.patient[list(drawn(first, target, 40))] if group else range(40)
    labels = target.label[target.patient.isin(chosen)].to_dict()
    result = raydal.adapt(source, target, target_labels=labels, out="run", **options)
    assert result.accuracy_interval[0] < 0.5 < result.accuracy_interval[1]


def test_a_shared_id_moves_no_other_label_and_evaluation_labels_stay_hidden():
    target = TARGET[:200].assign(id=[*range(1, 200), 199]).rename(columns={"label": "state"})
    options = {"label": "state", "family": "logistic", "workers": 0}
    source, unlabelled = SOURCE.rename(columns={"label": "state"}), target.drop(columns="state")
    rows = raydal.sample(raydal.adapt(source, unlabelled, **options), target, rows=200).rows
    assert "state" not in rows.column_names
    assert {"1", "198", "row 198", "row 199"} <= {*rows["id"].to_pylist()}
    by_id = dict(zip(target.id[:60], target.state, strict=False))
    by_place = target.state.where(target.index < 60)
    results = (raydal.adapt(source, target, target_labels=x, **options) for x in (by_id, by_place))
    assert next(results).predictions == next(results).predictions
    with pytest.raises(raydal.InputError, match='"199" does not name one'):
        raydal.adapt(source, target, target_labels=by_id | {199: "ill"}, **options)


def test_another_folder_sees_a_row_that_was_passed_over(run):
    labels = list(drawn(run, TARGET).items())
    result = adapt(labels=dict(labels[:12] + labels[13:]))
    assert (result.target_labels.counted, "labels-left-blank" in codes(result)) == (49, True)
