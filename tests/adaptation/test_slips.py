"""Labels come back from a person as they went out, and a slip does not become a class."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

import raydal
from raydal.cli.main import main
from raydal.data.target_labels import likely_class

QUICK = {"family": "logistic", "seeds": 1, "workers": 0}


def table(seed, classes):
    rng = np.random.default_rng(seed)
    places = rng.integers(len(classes), size=120)
    columns = {
        "size": (4 * places + rng.normal(size=120)).round(2),
        "count": rng.integers(9, size=120),
    }
    return pd.DataFrame(columns | {"code": "007", "label": np.array(classes, object)[places]})


@pytest.mark.parametrize(
    ("label", "classes", "likely"),
    [
        *((slip, ["Yes", "No"], "Yes") for slip in ("Yse", "yess", "Ys", "Y", "yes!", "Yas")),
        *((slip, ["Yes", "No"], "Yes") for slip in ("**yes**", "<b>Yes</b>", "yes (unsure)")),
        ("N0", ["Yes", "No"], "No"),
        ("malingant", ["benign", "malignant"], "malignant"),
        ("maligantt", ["benign", "malignant"], "malignant"),
        ("not-ill", ["ill", "not ill"], "not ill"),
        ("tpye A", ["type A", "type B"], "type A"),
        ("11", ["0", "1"], "1"),
        ("Maybe", ["Yes", "No"], None),
        ("abnormal", ["normal", "borderline"], None),
        ("type C", ["type A", "type B"], None),
        ("classC", ["classA", "classB"], None),
        ("grade III", ["grade I", "grade II"], None),
        ("stage4", ["stage3", "other"], None),
        ("AB", ["A", "B", "O"], None),
        ("2", ["0", "1"], None),
    ],
)
def test_a_slip_is_told_from_a_new_class(label, classes, likely):
    assert likely_class(label, classes) == likely


def test_a_slip_is_refused_with_its_line_unless_it_is_declared_new(capsys):
    for seed, name in enumerate(["source.csv", "target.csv"]):
        table(seed, ["cat", "dog"]).to_csv(name, index=False)
    labels = table(1, ["cat", "dog"]).label[:30].rename_axis("id")
    labels.mask(labels.index == 7, "bat").to_csv("labels.csv")
    command = "adapt source.csv target.csv --target-labels labels.csv --family logistic --out run"
    assert main(command.split()) == 2
    said = capsys.readouterr().err
    assert (
        'labels.csv, line 9 (id 7): "bat" is not a class, and is probably a misspelling of "cat"'
        in said
    )
    assert main([*command.split(), "--new-class", "bat"]) == 0
    assert main(command.split()) == 0
    assert raydal.load("run").classes == ["bat", "cat", "dog"]


CLASSES = [
    ["+ve", "-ve", "'=x"],
    ["007", "1.10", "1.1"],
    ["NA", "None", "3-4"],
    [1, 20],
    [True, False],
]


@pytest.mark.parametrize("classes", CLASSES, ids=str)
def test_the_workbook_offers_the_classes_and_gives_each_back(classes):
    source, target = table(0, classes), table(1, classes)
    target.drop(columns="label").to_csv("target.csv", index=False)
    run = raydal.adapt(source, "target.csv", out="run", **QUICK)
    raydal.sample(run, "target.csv", rows=30, out="rows.xlsx")
    book = openpyxl.load_workbook("rows.xlsx")
    (choice,) = book.active.data_validations.dataValidation
    sheet, cells = choice.formula1.split("!")
    offered = {str(cell.value): cell.value for (cell,) in book[sheet][cells]}
    assert (sorted(offered.values()), str(choice.sqref)) == (sorted(classes), "B2:B31")
    for id, label, *own in book.active.iter_rows(min_row=2):
        assert [cell.value for cell in own] == target.iloc[id.value, :3].tolist()
        label.value = offered[str(target.label[id.value])]
    book.save("rows.xlsx")
    result = raydal.adapt(source, "target.csv", target_labels="rows.xlsx", out="run", **QUICK)
    stored = pd.read_parquet("run/labels.parquet")
    assert (result.classes, len(stored)) == (sorted(classes), 30)
    assert list(stored.label) == list(map(str, target.label[stored.row]))


def test_a_label_that_predict_guards_in_a_csv_comes_back_as_its_class():
    source, target = table(0, CLASSES[0]), table(1, CLASSES[0])
    raydal.predict(raydal.adapt(source, target, **QUICK), target, out="p.csv")
    written = pd.read_csv("p.csv")
    assert set(written.label) == {"'+ve", "'-ve", "''=x"}
    written[["id", "label"]][:30].to_csv("some.csv", index=False)
    assert raydal.adapt(source, target, target_labels="some.csv", **QUICK).classes == sorted(
        CLASSES[0]
    )
    target.assign(label=written.label).to_csv("next.csv", index=False)
    assert raydal.adapt("next.csv", target, **QUICK).classes == sorted(CLASSES[0])
