"""One table in the shapes that JSON, Parquet, folders and archives give it."""

import shutil
import uuid
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from samples import business_table, read

from raydal import InputError

TABLE = business_table(0, 60)


def assert_is_the_table(data):
    domain, expected = read(data), read(TABLE)
    assert (domain.columns, domain.levels) == (expected.columns, expected.levels)
    np.testing.assert_allclose(domain.x, expected.x)
    assert domain.labels == expected.labels


@pytest.mark.filterwarnings("ignore:.*epoch")
@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize("orient", [None, "index", "split", "records", "table"])
def test_every_shape_of_pandas_json_is_the_table(orient, indent):
    TABLE.to_json("t.json", orient=orient, indent=indent)
    assert_is_the_table("t.json")


@pytest.mark.parametrize("orient", ["dict", "list", "series", "split", "tight", "index"])
@pytest.mark.parametrize("index", [TABLE.index, "p" + TABLE.index.astype(str)])
def test_every_shape_of_a_frames_dict_is_the_table(orient, index):
    assert_is_the_table(TABLE.set_axis(index).to_dict(orient))


def test_json_may_have_comments_a_wrapper_or_bare_rows():
    records = TABLE.to_json(orient="records", date_format="iso")
    Path("t.json").write_text(f'// export\n{{"count": 60, "results": {records}}}')
    assert_is_the_table("t.json")
    Path("t.json").write_text("[[1.5, 2], [3.5, 4]]")
    assert read("t.json").x.tolist() == [[1.5, 2], [3.5, 4]]


@pytest.mark.parametrize("name", ["t.csv.zip", "t.csv.tar.gz", "csv.zip", "t.jsonl.zip"])
def test_an_archive_of_one_table_is_that_table(name):
    if "csv" in name:
        TABLE.to_csv(name, index=False)
    else:
        TABLE.to_json(name, orient="records", lines=True, date_format="iso")
    assert_is_the_table(name)


def test_an_archive_of_several_tables_asks_which():
    with zipfile.ZipFile("all.zip", "w") as archive:
        for name in ("README.txt", "__MACOSX/._train.csv", "train.csv", "test.csv"):
            archive.writestr(name, TABLE.to_csv(index=False))
    with pytest.raises(
        InputError, match=r'"test.csv", "train.csv": name one, like all.zip/test.csv'
    ):
        read("all.zip")
    assert_is_the_table("all.zip/train.csv")


def test_a_folder_of_parquet_parts_is_one_table_in_the_order_of_their_numbers():
    Path("t.parquet").mkdir()
    Path("t.parquet/_SUCCESS").touch()
    for number in range(12):
        TABLE[5 * number :][:5].to_parquet(f"t.parquet/part.{number}.parquet", index=False)
    assert_is_the_table("t.parquet")
    assert_is_the_table(shutil.make_archive("parts", "zip", ".", "t.parquet"))
    TABLE.to_parquet("t.parquet/target.parquet")
    with pytest.raises(InputError, match="holds several tables"):
        read("t.parquet")


def test_a_partitions_folder_gives_its_column():
    TABLE.to_parquet("parts", partition_cols=["label"])
    domain, ordered = read("parts"), TABLE.sort_values("label", kind="stable")
    assert (domain.labels.to_pylist(), domain.x[:, 0].tolist()) == (
        list(ordered.label),
        list(ordered.age),
    )


def test_parquets_rarer_types_are_read_or_named():
    ids = [uuid.UUID(int=n * 2**100) for n in range(20)]
    months = pd.period_range("2024-01", periods=2, freq="M").repeat(10)
    table = pa.table(pd.DataFrame({"span": pd.interval_range(0.5, 20.5), "month": months}))
    more = {
        "id": pa.array([each.bytes for each in ids], pa.uuid()),
        "blob": pa.array([b"\xff\xfe"] * 20),
        "address": pa.array([{"geo": {"lat": 1.5}}] * 20),
        "tags": pa.array([[("a", 1)]] * 20, pa.map_(pa.string(), pa.int8())),
    }
    for name, cells in more.items():
        table = table.append_column(name, cells)
    pyarrow.parquet.write_table(table, "t.parquet")
    domain = read("t.parquet")
    assert domain.ids.to_pylist() == list(map(str, ids))
    assert domain.x[0, domain.names.index("address.geo.lat")] == 1.5
    assert domain.x[0, domain.names.index("span.right")] == 1.5
    assert 'neither numbers nor text: "blob", "tags"' in domain.notes[-1]
    waits = pa.table({"wait": pa.array([pa.MonthDayNano([1, 2, 3 * 10**9])])})
    assert read(waits).x.tolist() == [[32 * 86_400 + 3]]
