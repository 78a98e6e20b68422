import bz2
import functools
import gzip
import hashlib
import http.server
import struct
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from raydal import InputError
from raydal.data import named, readers
from raydal.data.domain import Roles

IMAGES = np.arange(4 * 28 * 28).reshape(4, 28, 28).astype(np.uint8)
LABELS = np.array([3, 1, 4, 1], np.uint8)


def read(data, folder="data", **roles):
    return readers.read(data, "the data", Roles(**roles), Path(folder))


def mnist_files(part):
    def idx(array):
        return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()

    return {f"{part}-images-idx3-ubyte": idx(IMAGES), f"{part}-labels-idx1-ubyte": idx(LABELS)}


def put(folder, files, packed):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        Path(folder, name + ".gz" * packed).write_bytes(
            gzip.compress(content) if packed else content
        )


@pytest.mark.parametrize("packed", [False, True])
def test_mnist_is_read_packed_or_unpacked_and_nothing_is_written(packed):
    put("data/MNIST/raw", mnist_files("train") | mnist_files("t10k"), packed)
    before = set(Path().rglob("*"))
    domain, green = read("mnist"), read("colored-mnist:green")
    np.testing.assert_array_equal(domain.x[:, 0], np.concatenate([IMAGES, IMAGES]))
    assert domain.labels.to_pylist() == [3, 1, 4, 1] * 2
    np.testing.assert_array_equal(green.x, np.stack([0 * IMAGES[2:], IMAGES[2:]], axis=1))
    assert set(Path().rglob("*")) == before


@pytest.mark.parametrize("packed", [False, True])
def test_a_cut_off_data_set_is_named(packed):
    put("data/MNIST/raw", mnist_files("t10k"), packed)
    path = next(Path("data/MNIST/raw").glob("*images*"))
    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(InputError, match=f"{path.name} is cut off"):
        read("mnist:test")


def test_usps_cut_at_a_lines_end_is_noticed():
    Path("data").mkdir()
    Path("data/usps.t.bz2").write_bytes(bz2.compress(b"1 1:0.5 256:-1\n" * 2007))
    assert read("usps:test").x[0, 0, 0, 0] == 0.75
    Path("data/usps.t").write_bytes(b"1 1:0.5 256:-1\n" * 2000)
    with pytest.raises(InputError, match="cut off"):
        read("usps:test")


@pytest.fixture
def site(monkeypatch):
    put("site", mnist_files("t10k"), packed=True)
    sums = {
        path.name: hashlib.md5(path.read_bytes()).hexdigest() for path in Path("site").iterdir()
    }
    handler = functools.partial(
        http.server.SimpleHTTPRequestHandler, directory=Path("site").absolute()
    )
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(named, "MNIST_SITE", f"http://127.0.0.1:{server.server_port}/")
        monkeypatch.setattr(named, "CHECKSUMS", sums)
        yield Path("site")
        server.shutdown()


def test_missing_files_are_downloaded(site):
    assert read("mnist:test").labels.to_pylist() == [3, 1, 4, 1]
    assert {p.name for p in Path("data/MNIST/raw").iterdir()} == {p.name for p in site.iterdir()}


def test_a_wrong_download_is_not_kept(site):
    (site / "t10k-images-idx3-ubyte.gz").write_text("<html>log in</html>")
    with pytest.raises(InputError, match="checksum is wrong"):
        read("mnist:test")
    assert not list(Path("data/MNIST/raw").iterdir())


def test_a_failed_download_names_the_files_and_their_place():
    with pytest.raises(InputError, match=r"fetch usps.bz2, usps.t.bz2 from http.* into data/USPS"):
        read("usps")


def test_the_real_data_sets(real_data):
    mnist, usps = read("mnist", real_data), read("usps", real_data)
    assert (mnist.x.shape, usps.x.shape) == ((70_000, 1, 28, 28), (9298, 1, 16, 16))
    assert mnist.labels[:5].to_pylist() == [5, 0, 4, 1, 9]
    assert usps.labels[:5].to_pylist() == [6, 5, 4, 7, 3]
    assert (usps.x.min(), usps.x.max()) == (0, 1)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.floats(-1e30, 1e30), min_size=3, max_size=3), st.text('07 ,"\n[é', min_size=1))
def test_every_kind_of_input_gives_the_same_domain(values, text):
    x, labels = np.array([values, [1, 2, 3]]).T, [f"a{text}a", "b", f"a{text}a"]
    table = pd.DataFrame(x, columns=["u", "v"], index=[5, 3, 9]).assign(label=labels)
    table.to_csv("t.csv", encoding="utf-8-sig", lineterminator="\r\n")
    table.to_csv("t.tsv", sep="\t", index=False)
    table.to_parquet("t.parquet")
    np.savez("t.npz", X=np.asfortranarray(x.astype(">f8")), y=labels)
    tensor = torch.tensor(x, requires_grad=True)
    for data in [
        "t.csv",
        "t.tsv",
        Path("t.parquet"),
        "t.npz",
        table,
        (tensor, labels),
        (table[["u", "v"]], table.label),
    ]:
        domain = read(data)
        np.testing.assert_array_equal(domain.x, x)
        assert domain.labels.to_pylist() == labels


@pytest.mark.parametrize(
    "content",
    [
        b"ID , a, b, Label\n x, 1, 2, cat \n   \n,,,\ny,3,4,dog\n\n",
        b"sep=;\r\nid;a;;b;label\r\nx;1;;2;cat\r\ny;3;;4;dog",
        "id\ta\tb\tlabel\nx\t1\t2\tcat\ny\t3\t4\tdog\n".encode("utf-16"),
        b'\n,,,\n"id","a","b","label"\n"x","1","2","cat"\n"y","3e0","+4.","dog"\n',
    ],
)
def test_untidy_tables_read_like_tidy_ones(content):
    Path("t.csv").write_bytes(content)
    domain = read("t.csv")
    assert (domain.columns, domain.x.tolist()) == (("a", "b"), [[1, 2], [3, 4]])
    assert (domain.ids.to_pylist(), domain.labels.to_pylist()) == (["x", "y"], ["cat", "dog"])


def test_images_have_their_channels_first():
    assert read(np.zeros((2, 5, 6))).x.shape == (2, 1, 5, 6)
    assert read(np.zeros((2, 5, 6, 3))).x.shape == (2, 3, 5, 6)
    assert read(np.zeros((2, 3, 5, 6))).x.shape == (2, 3, 5, 6)


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["3", "10"], [3, 10]),
        (["3.0", ""], [3, None]),
        (["03", "3"], ["03", "3"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
    ],
)
def test_labels_keep_their_spelling(cells, labels):
    Path("t.csv").write_text("a,label\n" + "".join(f"1,{cell}\n" for cell in cells))
    assert read("t.csv").labels.to_pylist() == labels


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"a,age\n1,2\n\n3,4O\n", 't.csv, line 4, column "age": "4O" is not a number'),
        (b"a,b\n1,\n", 'line 2, column "b": the value is missing'),
        (b"a,b\n1,-inf\n", 'line 2, column "b": the value is infinite'),
        (b"a,b\n1,2\n3", "line 3: 1 cells, where the first line"),
        (b"a,a\n1,2\n", 'two columns called "a"'),
        (b"1.5,2\n3,4\n", "add a line of column names"),
        (b"a,b\n", "has no rows"),
        (b"", "is empty"),
        (b"Report,,\na,b,c\n1,2,3\n", "column 2 has no name"),
        (b"a;b\n1,5;2\n", "write numbers like -1234.5"),
        (b"\xe9,b\n1,2\n", "not UTF-8"),
    ],
)
def test_bad_tables_are_refused_with_the_place(content, message):
    Path("t.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read("t.csv")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"data": np.eye(2)}, 'no array "X"; it holds data'),
        ({"X": np.array([[1, np.inf]])}, "row 0, column 1: the value is infinite"),
        ({"X": np.array([[1], [np.nan]])}, r"row 1, column 0: the value is missing"),
        ({"X": np.array([[{}]])}, "allow_pickle=False"),
        ({"X": np.ones(3)}, r"the shape is \(3,\)"),
        ({"X": np.eye(2) * 1j}, "not real numbers"),
        ({"X": np.eye(2), "y": np.eye(2)}, "not one a row"),
    ],
)
def test_bad_arrays_are_refused(arrays, message):
    np.savez("t.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read("t.npz")
